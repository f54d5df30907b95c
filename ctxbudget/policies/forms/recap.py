"""The recap of dropped steps: the calls with their outcomes, and what the model said among them.

Each word keeps its role. The calls and what they returned are for the head of a result, and the model's words for a
turn of its own. Where the model wrote its commands as text, their output is for the user role, in which it came.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ctxbudget.core import notes
from ctxbudget.core.size import Size
from ctxbudget.policies.forms import priorities
from ctxbudget.policies.forms.outline import CODE_BLOCK, Excerpt, Outline, quoted
from ctxbudget.policies.forms.priorities import names_in
from ctxbudget.policies.forms.selection import by_priority, choose, largest_that_fits, loose_names

_CALL, _USUAL_CALL = 2.3, 200
"""The priority of a call that takes this many characters with its outcome. A shorter one has more."""
_FAILED_FACTOR, _STALE_FACTOR = 1.4, 0.5
_RARE_FACTOR = 4
"""The most by which a call counts for more as its tool is rare. The one refund matters more than the fiftieth read."""
_HALF_LIFE = 8
"""Priorities halve at this age, which is the tokens of conversation since over those of the recap. Those of
calls and of the model's words fall more slowly."""
_NAME = 380
"""The priority of a loose name that the model has just used, times its length."""
_NOT_FOR_NAMES = 0.35
"""This share of the recap goes to calls and lines, however many names there are."""
_SEEN_NAME, _NAMES_IN_A_SHORT_RESULT, _ONLY_NAME_FACTOR = 0.3, 12, 4
"""What a name in a short result is worth, where one that the model has just used is worth 1. With fewer
names beside it, it is worth more, up to that factor."""
_ID_FACTOR, _COMMA = 2, 6
"""How much more an id is worth, and the characters that a name costs besides its own."""
_REWRITTEN_FACTOR = 2.2
"""For a line of code that the model wrote twice. It is likely to write it again."""
_LEAST_REACH, _REACH = 100, 4
"""The characters read at each end of a result: the first, and up to the second for each token of an equal share."""
_REACH_OF_WRITTEN, _WRITTEN_FACTOR = 1400, 6
"""More of what the model wrote is read, as more of that is kept."""


class DroppedCall(NamedTuple):
    """A call with its result. A command that was written as text has no `tool`.

    Attributes:
        arguments: The small ones, as they are to be shown.
        written: The large ones, by name.
        failed: The result was flagged so.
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


class DroppedStep(NamedTuple):
    """One response. `gap` is the number of the gap that it is in, and `tokens_since` how old it is.

    Attributes:
        number: That which an earlier recap gave it.
        models_names, tools_names: The loose names that such a recap had in each role.
        unlisted: How many calls it did not list.
    """

    gap: int
    tokens_since: int
    words: str
    calls: list[DroppedCall]
    number: int | None = None
    models_names: Sequence[str] = ()
    tools_names: Sequence[str] = ()
    unlisted: int = 0


class Turn(NamedTuple):
    """Text for the model's role, or else for the user's."""

    is_models: bool
    text: str


class Recap(NamedTuple):
    """The list of calls, or "" if none is listed, and the turns in each gap."""

    calls: str
    turns: dict[int, list[Turn]]


@dataclass
class _Entry:
    """A call as it could be shown. All else of it needs `head`, which needs the outcome."""

    call: DroppedCall
    head: Excerpt
    result: Outline
    written: dict[str, Outline]
    note: str


@dataclass
class _RankedStep:
    number: int
    gap: int
    words: Outline
    entries: list[_Entry] = field(default_factory=list)


class RecapWriter:
    """Ranks all that could be shown of some steps.

    Args:
        refs_tool: The name of the recall tool, or "".
        numbers_all: Even a step that is alone in its gap is given its number.
    """

    def __init__(self, steps: list[DroppedStep], refs_tool: str, size: Size, *, numbers_all: bool = False) -> None:
        self._size, self._refs_tool, self._numbers_all = size, refs_tool, numbers_all
        self._reach = _REACH * size.tokens // max(len(steps), 1)
        self._reach_of_written = _REACH_OF_WRITTEN + _WRITTEN_FACTOR * self._reach
        calls = [call for step in steps for call in step.calls]
        self._made = Counter(_subject(call) for call in calls if not call.made)
        self._made.update({_subject(call): call.made for call in calls if call.made})
        self._alike = Counter[tuple[object, str, bool]]()
        for call in calls:
            self._alike[_subject(call), call.result, call.failed] += call.alike
        self._of_tool = Counter(call.tool for call in calls)
        self._tool_calls = sum(call.alike for call in calls if call.tool) + sum(step.unlisted for step in steps)
        self._steps_in = Counter(step.gap for step in steps)
        self._repeated = set[object]()
        self._name_worth: dict[str, float] = defaultdict(float)
        self._in_results: set[str] = set()
        self._excerpts: list[Excerpt] = []
        self._code: list[Excerpt] = []
        self._steps = [self._rank(number, step) for number, step in reversed(list(_numbered(steps)))][::-1]
        times = Counter(each.text.strip() for each in self._code)
        for line in self._code:
            line.priority *= _REWRITTEN_FACTOR if times[line.text.strip()] > 1 else 1
        names = [Excerpt(name, end=1, priority=self._priority_of(name)) for name in self._name_worth]
        self._names = sorted(names, key=lambda each: -each.priority)
        self._lines = by_priority(self._excerpts)
        self._ranked = sorted(self._lines + self._names, key=lambda each: -each.priority)

    def write(self, measure: Callable[[Recap], Size], measures: tuple[str, ...]) -> Recap:
        """The best of it that fits."""
        return largest_that_fits(self._written, measure, self._size, measures)

    # Ranking, from the newest step back

    def _rank(self, number: int, step: DroppedStep) -> _RankedStep:
        recency = 1 / (1 + step.tokens_since / (_HALF_LIFE * self._size.tokens))
        ranked = _RankedStep(number, step.gap, Outline(step.words, self._reach_of_written, kind="reply"))
        priorities.rank_words(ranked.words)
        self._offer(ranked.words.excerpts, math.sqrt(recency))
        for call in reversed(step.calls):
            ranked.entries[:0] = self._entry(call, ranked, recency)
        for name in (*step.models_names, *step.tools_names):
            self._name_worth[name] += (_SEEN_NAME * recency) ** 2
        self._in_results.update(step.tools_names)
        used = names_in("\n".join(text for call in step.calls for text in (call.arguments, *call.written.values())))
        said = names_in(step.words)
        for name in dict.fromkeys(used + said):
            self._name_worth[name] += recency**2
        self._in_results.update(used if any(call.tool for call in step.calls) else ())
        return ranked

    def _entry(self, call: DroppedCall, ranked: _RankedStep, recency: float) -> list[_Entry]:
        """Empty for a call that was later made again with the same result."""
        subject, commands = _subject(call), [] if call.tool else _commands(ranked.words)
        if (key := (subject, call.result, call.failed)) in self._repeated:
            for excerpt in (each for command in commands for each in (command, *command.parts)):
                excerpt.priority = 0
            return []
        recency *= _STALE_FACTOR if subject in self._repeated else 1
        self._repeated |= {subject, key}
        names = names_in(call.result)
        self._in_results.update(names)
        for name in names:
            self._name_worth[name] += (_SEEN_NAME * recency) ** 2 * min(
                _NAMES_IN_A_SHORT_RESULT / len(names), _ONLY_NAME_FACTOR
            )
        reach = _LEAST_REACH + int(self._reach * recency)
        result = Outline(call.result, reach)
        outcome = priorities.rank_result(result)
        notes_on_it = [f"step {ranked.number}"] * bool(call.tool) + ["failed"] * call.failed
        if (times := self._made[subject]) > 1:
            same = self._alike[key]
            notes_on_it.append(f"made {times} times, {'each' if same == times else same} with this result")
        note = "; ".join(notes_on_it + [f"ref {call.ref}"] * bool(call.ref))
        line = f"> {_shown_call(call)} [{note}]" if call.tool else f"{ranked.number} {note}"
        head = Excerpt(line + result.root.text * (not result.root.total), end=1, needs=[result.root, *outcome])
        head.needs += [each for command in commands[-1:] for each in (command, *command.parts[:1])]
        written = {name: Outline(text, self._reach_of_written, kind="argument") for name, text in call.written.items()}
        for name, outline in written.items():
            priorities.rank_written(outline.excerpts, name)
        self._code += [line for each in (*commands, *(o.root for o in written.values())) for line in each.parts]
        if not call.arguments:  # Then only its input says what it was about.
            head.needs += [each for outline in written.values() for each in outline.excerpts[:2] if not each.total]
        for part in (result.root, *commands, *(outline.root for outline in written.values())):
            part.needs.append(head)
        for excerpt in outcome:
            excerpt.priority = 0
        failed = call.failed or any(each.fails for each in outcome)
        length = len(head.text) + sum(len(each.text) for each in head.needs)
        rarity = min(math.sqrt(self._of_tool.total() / len(self._of_tool) / self._of_tool[call.tool]), _RARE_FACTOR)
        head.priority = _CALL * math.sqrt(_USUAL_CALL / length) * max(rarity, 1) * (_FAILED_FACTOR if failed else 1)
        self._offer([head], math.sqrt(recency))
        self._offer([*result.excerpts, *(each for o in written.values() for each in o.excerpts)], recency)
        return [_Entry(call, head, result, written, note)]

    def _priority_of(self, name: str) -> float:
        factor = _ID_FACTOR if priorities.is_id(name) else 1
        return _NAME * factor * math.sqrt(self._name_worth[name]) / (len(name) + _COMMA)

    def _offer(self, excerpts: list[Excerpt], weight: float) -> None:
        for excerpt in excerpts:
            excerpt.priority *= weight
        self._excerpts += excerpts

    # Writing

    def _written(self, characters: float) -> Recap:
        shown, left = choose(self._lines, characters * _NOT_FOR_NAMES)
        shown, _ = choose(self._ranked, left + characters * (1 - _NOT_FOR_NAMES), beside=shown)
        names = [each.text for each in self._names if each in shown]
        entries = [
            entry for ranked in self._steps for entry in ranked.entries if entry.head in shown and entry.call.tool
        ]
        calls = "".join(f"\n{line}" for entry in entries for line in _lines_of(entry, shown))
        turns: dict[int, list[Turn]] = defaultdict(list)
        for ranked in self._steps:
            turns[ranked.gap] += self._turns_of(ranked, shown)
        last, visible = self._steps[-1].gap, calls + "".join(turn.text for each in turns.values() for turn in each)
        if self._tool_calls:
            calls += loose_names(filter(self._in_results.__contains__, names), visible)
            refs = notes.RECAP_REFS.format(self._refs_tool) if self._refs_tool else ""
            listed = sum(self._alike[_subject(each.call), each.call.result, each.call.failed] for each in entries)
            calls = calls and f"{notes.RECAP.format(listed, self._tool_calls, refs)}{calls}\n{notes.RECAP_END}"
        else:
            for is_models in (True, False):
                own = (name for name in names if (name in self._in_results) != is_models)
                listing = loose_names(own, visible).strip()
                turns[last] += [Turn(is_models, listing)] * bool(listing)
        return Recap(calls, {gap: own for gap, own in turns.items() if own})

    def _turns_of(self, ranked: _RankedStep, shown: set[Excerpt]) -> Iterator[Turn]:
        if ranked.words.root in shown:
            label = (
                f"{notes.STEP.format(ranked.number)} "
                if self._steps_in[ranked.gap] > 1 or ranked.entries or self._numbers_all
                else ""
            )
            yield Turn(True, label + ranked.words.show(shown))
        for entry in ranked.entries:
            if entry.head in shown and not entry.call.tool:
                yield Turn(False, f"[{entry.note}]\n" * bool(entry.note) + entry.result.show(shown))


def _numbered(steps: list[DroppedStep]) -> Iterator[tuple[int, DroppedStep]]:
    last = 0
    for step in steps:
        yield (number := step.number or last + 1), step
        last = max(last, number)


def _subject(call: DroppedCall) -> object:
    return call.tool, call.arguments, *call.written.values()


def _shown_call(call: DroppedCall) -> str:
    return f"{call.tool}({', '.join(filter(None, [call.arguments, *(f'{name}=...' for name in call.written)]))})"


def _commands(words: Outline) -> list[Excerpt]:
    """The blocks of code in a reply or, if it has none, its last line."""
    return [each for each in words.root.parts if each.is_code or CODE_BLOCK.match(each.text)] or words.root.parts[-1:]


def _lines_of(entry: _Entry, shown: set[Excerpt]) -> Iterator[str]:
    yield f"> {_shown_call(entry.call)} [{entry.note}]"
    quotations = {
        name: outline for name, outline in entry.written.items() if outline.root in shown and outline.root.total
    }
    for name, outline in quotations.items():
        yield f"{name}:\n{quoted(outline.show(shown))}"
    yield "returned:\n" * bool(quotations) + (quoted(entry.result.show(shown)) or "(no output)")
