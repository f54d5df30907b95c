"""The recap of dropped steps: the calls with their outcomes, and what the model said among them.

Each word keeps its role. The calls and what they returned are for the head of a result, and the model's words for a
turn of its own. Where the model wrote its commands as text, their output is for the user role, in which it came.
"""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from ctxbudget.core import markers, notes
from ctxbudget.core.size import Size
from ctxbudget.policies.forms import priorities
from ctxbudget.policies.forms.outline import Excerpt, quoted
from ctxbudget.policies.forms.reading import CallReading, StepReading
from ctxbudget.policies.forms.selection import by_priority, choose, largest_that_fits, loose_names

_FAILED_FACTOR, _STALE_FACTOR = 1.4, 0.5
_CHANGE_FACTOR = 8
"""A read can be repeated, but what a call has changed cannot be seen again."""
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


class Placing(NamedTuple):
    """A step that has been read, the number of the gap that it is in, and how old it is."""

    reading: StepReading
    gap: int
    tokens_since: int


class Turn(NamedTuple):
    """Text for the model's role, or else for the user's."""

    is_models: bool
    text: str


class Recap(NamedTuple):
    """The list of calls, or "" if none is listed, and the turns in each gap."""

    calls: str
    turns: dict[int, list[Turn]]


def merged(turns: list[Turn]) -> list[Turn]:
    """With neighbours of one role made one."""
    runs = itertools.groupby(turns, lambda turn: turn.is_models)
    return [Turn(is_models, markers.unmarked("\n\n".join(turn.text for turn in run))) for is_models, run in runs]


def recency_of(tokens_since: int, recap: Size) -> float:
    """How much a step still counts, from 1 down."""
    return 1 / (1 + tokens_since / (_HALF_LIFE * recap.tokens))


def weight_of(*, changes: bool, has_failed: bool) -> float:
    """By how much a call counts for more than one that only read."""
    return (_CHANGE_FACTOR if changes else 1) * (_FAILED_FACTOR if has_failed else 1)


class RecapWriter:
    """Ranks all that could be shown of some steps.

    Args:
        refs_tool: The name of the recall tool, or "".
        numbers_all: Even a step that is alone in its gap is given its number.
    """

    def __init__(self, steps: list[Placing], refs_tool: str, size: Size, *, numbers_all: bool = False) -> None:
        self._size, self._refs_tool, self._steps = size, refs_tool, list(_numbered(steps))
        calls = [call for step in steps for call in step.reading.calls]
        self._made = Counter(each.subject for each in calls if not each.call.made)
        self._made.update({each.subject: each.call.made for each in calls if each.call.made})
        self._alike = Counter[int]()
        for each in calls:
            self._alike[each.answer] += each.call.alike
        self._excerpted = {each.subject for each in calls if each.call.is_excerpt}
        unlisted = sum(step.reading.step.unlisted for step in steps)
        self._tool_calls = sum(each.call.alike for each in calls if each.call.tool) + unlisted
        self._numbered_gaps = {gap for gap, n in Counter(step.gap for step in steps).items() if n > 1 or numbers_all}
        self._in_results = {name for each in calls for name in each.names}
        for reading in (step.reading for step in steps):
            has_tools = any(each.call.tool for each in reading.calls)
            self._in_results.update(reading.step.tools_names, reading.used if has_tools else ())
        lines, names = _ranked(steps, size)
        self._lines, self._names = by_priority(lines), sorted(names, key=names.__getitem__, reverse=True)
        self._ranked = sorted(self._lines + self._names, key=(lines | names).__getitem__, reverse=True)

    def write(self, measure: Callable[[Recap], Size], measures: tuple[str, ...]) -> Recap:
        """The best of it that fits."""
        return largest_that_fits(self._written, measure, self._size, measures)

    def _written(self, characters: float) -> Recap:
        shown, left = choose(self._lines, characters * _NOT_FOR_NAMES)
        shown, _ = choose(self._ranked, left + characters * (1 - _NOT_FOR_NAMES), beside=shown)
        names = [each.text for each in self._names if each in shown]
        listed = [
            (n, each) for n, step in self._steps for each in step.reading.calls if each.head in shown and each.call.tool
        ]
        calls = "".join(f"\n{line}" for n, each in listed for line in _lines_of(each, self._note(each, n), shown))
        turns: dict[int, list[Turn]] = defaultdict(list)
        for number, step in self._steps:
            turns[step.gap] += self._turns_of(number, step, shown)
        last, visible = self._steps[-1][1].gap, calls + "".join(turn.text for each in turns.values() for turn in each)
        if self._tool_calls:
            calls += loose_names(filter(self._in_results.__contains__, names), visible)
            refs = notes.RECAP_REFS.format(self._refs_tool) if self._refs_tool else ""
            heading = notes.RECAP.format(sum(self._alike[each.answer] for _, each in listed), self._tool_calls, refs)
            calls = calls and f"{heading}{calls}\n{notes.RECAP_END}"
        else:
            for is_models in (True, False):
                own = (name for name in names if (name in self._in_results) != is_models)
                listing = loose_names(own, visible).strip()
                turns[last] += [Turn(is_models, listing)] * bool(listing)
        return Recap(calls, {gap: own for gap, own in turns.items() if own})

    def _note(self, reading: CallReading, number: int) -> str:
        """What stands in brackets after a call."""
        call, times, same = reading.call, self._made[reading.subject], self._alike[reading.answer]
        some = f"at least {same}" if reading.subject in self._excerpted else same  # Excerpts of one result may differ.
        repeats = [f"made {times} times, {'each' if same == times else some} with this result"] * (times > 1)
        return "; ".join(
            [f"step {number}"] * bool(call.tool)
            + ["failed"] * call.failed
            + repeats
            + [f"ref {call.ref}"] * bool(call.ref)
        )

    def _turns_of(self, number: int, step: Placing, shown: set[Excerpt]) -> Iterator[Turn]:
        words, calls = step.reading.words, step.reading.calls
        if words.root in shown:
            label = f"{notes.STEP.format(number)} " if calls or step.gap in self._numbered_gaps else ""
            yield Turn(True, label + words.show(shown))
        for each in (each for each in calls if each.head in shown and not each.call.tool):
            note = self._note(each, number)
            yield Turn(False, f"[{note}]\n" * bool(note) + each.result.show(shown))


def _ranked(steps: list[Placing], size: Size) -> tuple[dict[Excerpt, float], dict[Excerpt, float]]:
    """The priority of each excerpt and of each loose name, the newest first."""
    lines, worth, code, later = dict[Excerpt, float](), defaultdict[str, float](float), list[Excerpt](), set[int]()
    for reading, _, tokens_since in reversed(steps):
        recency = recency_of(tokens_since + reading.step.tokens_before, size)
        lines.update((each, each.priority * math.sqrt(recency)) for each in reading.words.excerpts)
        for call in reversed(reading.calls):
            if call.answer in later:  # It was made again with the same result, and is shown there.
                lines.update(dict.fromkeys(call.commands, 0))
                continue
            own = recency * (_STALE_FACTOR if call.subject in later else 1)
            later |= {call.subject, call.answer}
            weight = weight_of(changes=call.changes, has_failed=call.has_failed)
            lines[call.head] = call.head.priority * weight * math.sqrt(own)
            lines.update((each, each.priority * own) for each in call.lines)
            code += call.code
            alone = min(_NAMES_IN_A_SHORT_RESULT / max(len(call.names), 1), _ONLY_NAME_FACTOR)
            _add(worth, call.names, (_SEEN_NAME * own) ** 2 * alone)
        _add(worth, (*reading.step.models_names, *reading.step.tools_names), (_SEEN_NAME * recency) ** 2)
        _add(worth, dict.fromkeys(reading.used + reading.said), recency**2)
    times = Counter(each.text.strip() for each in code)
    lines.update((each, lines.get(each, 0) * _REWRITTEN_FACTOR) for each in code if times[each.text.strip()] > 1)
    return lines, {Excerpt(name, end=1): _priority_of(name, value) for name, value in worth.items()}


def _add(worth: dict[str, float], names: Iterable[str], more: float) -> None:
    for name in names:
        worth[name] += more


def _priority_of(name: str, worth: float) -> float:
    return _NAME * (_ID_FACTOR if priorities.is_id(name) else 1) * math.sqrt(worth) / (len(name) + _COMMA)


def _numbered(steps: list[Placing]) -> Iterator[tuple[int, Placing]]:
    last = 0
    for step in steps:
        yield (number := step.reading.step.number or last + 1), step
        last = max(last, number)


def _lines_of(call: CallReading, note: str, shown: set[Excerpt]) -> Iterator[str]:
    yield f"> {call.call.shown} [{note}]"
    quotations = {name: each for name, each in call.written.items() if each.root in shown and each.root.total}
    for name, outline in quotations.items():
        yield f"{name}:\n{quoted(outline.show(shown))}"
    yield "returned:\n" * bool(quotations) + (quoted(call.result.show(shown)) or "(no output)")
