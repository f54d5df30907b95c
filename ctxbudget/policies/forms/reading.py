"""Read a dropped step for the recap: divide its texts into excerpts, and rank those within the step.

A reading is made once, and shared by later cuts. Nothing in it is changed afterwards.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from ctxbudget.core.tools import changes_something
from ctxbudget.policies.forms import priorities
from ctxbudget.policies.forms.outline import CODE_BLOCK, SHORT, Excerpt, Outline
from ctxbudget.policies.forms.priorities import names_in
from ctxbudget.policies.forms.rows import as_rows

GLANCE = 80
"""The reach, in characters at each end of a result, that gives only its outcome. Its names are then not looked for."""
_AN_END, _LINES_AT_AN_END = 600, 5
"""The characters, and the lines, at each end of a result in which an agent's wrapping or a warning may stand."""
_MANY_RESULTS = 4
_CALL, _USUAL_CALL = 2.3, 200
"""The priority of a call that takes this many characters with its outcome. A shorter one has more."""
_REACH_OF_WRITTEN, _WRITTEN_FACTOR = 1400, 6
"""More of what the model wrote is read than of a result, as more of that is kept."""


class DroppedCall(NamedTuple):
    """A call with its result. A command that was written as text has no `tool`.

    Attributes:
        arguments: The small ones, as they are to be shown.
        written: The large ones, by name.
        failed: The result was flagged so.
        is_excerpt: `result` is only what a stored history has left of it.
        made, alike: For one from an earlier recap, how often it had been made, and how often with this result.
    """

    tool: str
    arguments: str
    written: dict[str, str]
    result: str
    failed: bool = False
    ref: str = ""
    made: int = 0
    alike: int = 1
    is_excerpt: bool = False

    @property
    def shown(self) -> str:
        """The call as the recap writes it."""
        return f"{self.tool}({', '.join(filter(None, [self.arguments, *(f'{name}=...' for name in self.written)]))})"


class DroppedStep(NamedTuple):
    """One response, or what an earlier recap says of one.

    Attributes:
        number: That which an earlier recap gave it.
        tokens_before: By how much it is older than the step in which that recap stood.
        models_names, tools_names: The loose names that such a recap had in each role.
        unlisted: How many of its calls cannot be listed.
    """

    words: str = ""
    calls: Sequence[DroppedCall] = ()
    number: int | None = None
    tokens_before: int = 0
    models_names: Sequence[str] = ()
    tools_names: Sequence[str] = ()
    unlisted: int = 0


class CallReading(NamedTuple):
    """A call as it could be shown. All else of it needs `head`, which needs the outcome.

    Attributes:
        call: Without its texts, which `result` and `written` stand for.
        subject: Equal for calls of one tool with the same arguments, and `answer` for those with the same result too.
        commands: For a command that was written as text, its excerpts among the model's words.
        lines: The other excerpts that are worth showing, and `code` those that the model wrote.
        names: Those in its result.
        shows: The lines that its outcome has.
        ends: The first and last lines of that, by which those are found that many results share.
    """

    call: DroppedCall
    subject: int
    answer: int
    head: Excerpt
    has_failed: bool
    result: Outline
    written: dict[str, Outline]
    commands: list[Excerpt]
    lines: list[Excerpt]
    code: list[Excerpt]
    names: list[str]
    changes: bool
    shows: frozenset[str]
    ends: frozenset[str]


class StepReading(NamedTuple):
    """A step as it could be shown.

    Attributes:
        step: Without its texts.
        used, said: The names in the model's calls, and in its words.
    """

    step: DroppedStep
    words: Outline
    calls: list[CallReading]
    used: list[str]
    said: list[str]

    def memory_bytes(self) -> int:
        """About how much memory it takes."""
        outlines = [self.words, *(each for call in self.calls for each in (call.result, *call.written.values()))]
        names = len(self.used) + len(self.said) + sum(len(call.names) for call in self.calls)
        return 80 * names + sum(500 + 400 * len(each.excerpts) + len(each.root.text) for each in outlines)


def read(step: DroppedStep, reach: int, shared: Collection[str] = ()) -> StepReading:
    """Read a step, and `reach` characters at each end of its results. `shared` are lines that many results have."""
    words = Outline(step.words, _REACH_OF_WRITTEN + _WRITTEN_FACTOR * reach, kind="reply")
    priorities.rank_words(words)
    calls = [_read_call(call, words, reach, shared) for call in step.calls]
    used = names_in("\n".join(text for call in step.calls for text in (call.arguments, *call.written.values())))
    return StepReading(step._replace(words="", calls=()), words, calls, used, names_in(step.words))


def _read_call(call: DroppedCall, words: Outline, reach: int, shared: Collection[str]) -> CallReading:
    text, commands = (
        as_rows(call.result) if len(call.result) > SHORT else call.result,
        [] if call.tool else _commands(words),
    )
    shared = () if call.failed or priorities.exits_with_failure(text) else [each for each in shared if each in text]
    result = Outline(text, reach + sum(map(len, shared)), kind="lines" if shared else "result")
    outcome = priorities.rank_result(result, shared)
    written = {
        name: Outline(text, _REACH_OF_WRITTEN + _WRITTEN_FACTOR * reach, kind="argument")
        for name, text in call.written.items()
    }
    for name, outline in written.items():
        priorities.rank_written(outline.excerpts, name)
    line = f"> {call.shown} [step 10; {call.ref}]" if call.tool else f"10 {call.ref}"  # Only its length matters.
    head = Excerpt(
        line + result.root.text * (not result.root.total), end=1, needs=[result.root, *outcome], is_head=True
    )
    head.needs += [each for command in commands[-1:] for each in (command, *command.parts[:1])]
    if not call.arguments:  # Then only its input says what it was about.
        head.needs += [each for outline in written.values() for each in outline.excerpts[:2] if not each.total]
    head.priority = _CALL * math.sqrt(_USUAL_CALL / (len(head.text) + sum(len(each.text) for each in head.needs)))
    wholes = [*commands, *(outline.root for outline in written.values())]
    for part in (result.root, *wholes):
        part.needs.append(head)
    excerpts = (each for outline in (result, *written.values()) for each in outline.excerpts)
    subject = hash((call.tool, call.arguments, *call.written.values()))
    return CallReading(
        call=call._replace(result="", written=dict.fromkeys(written, "")),
        subject=subject,
        answer=hash((subject, call.result, call.failed)),
        head=head,
        has_failed=call.failed or any(each.fails for each in outcome),
        result=result,
        written=written,
        commands=[each for command in commands for each in (command, *command.parts)],
        lines=[each for each in excerpts if each.priority and each not in outcome] if reach > GLANCE else [],
        code=[line for each in wholes for line in each.parts],
        names=names_in(call.result) if reach > GLANCE or not result.root.total else [],
        changes=changes_something(
            call.tool, ", ".join([call.arguments, *(f"{k}={v[:SHORT]}" for k, v in call.written.items())])
        ),
        shows=frozenset(line.strip() for each in (result.root, *outcome) for line in each.text.split("\n")),
        ends=frozenset(
            map(
                str.strip,
                [*text[:_AN_END].split("\n")[:_LINES_AT_AN_END], *text[-_AN_END:].split("\n")[-_LINES_AT_AN_END:]],
            )
        ),
    )


def _commands(words: Outline) -> list[Excerpt]:
    """The blocks of code in a reply or, if it has none, its last line."""
    return [each for each in words.root.parts if each.is_code or CODE_BLOCK.match(each.text)] or words.root.parts[-1:]


def shared_lines(readings: Iterable[StepReading]) -> set[str]:
    """The lines that the results of several different calls have, such as a warning at each start of a program."""
    ends = {call.subject: call.ends for reading in readings for call in reading.calls}
    times = Counter(line for lines in ends.values() for line in lines)
    return {line for line, count in times.items() if line and count >= _MANY_RESULTS}
