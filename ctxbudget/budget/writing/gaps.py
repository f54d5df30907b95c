"""Write what stands where steps were dropped: the recap, a note, carried text and the summary."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from ctxbudget.budget.writing.dropped import read_step
from ctxbudget.budget.writing.messages import MessageWriter
from ctxbudget.budget.writing.texts import Texts, remembered
from ctxbudget.core import markers, notes, own_notes
from ctxbudget.core.size import TOKENS, UPPER, Size
from ctxbudget.core.steps import Step
from ctxbudget.policies.draft import Draft
from ctxbudget.policies.forms.recap import DroppedStep, Recap, RecapWriter, Turn

_STEPS_RECAPPED = 1000
"""So that the work of one cut is bounded however long the conversation is."""
_LATER_MESSAGES = 40
"""Those after the last dropped step whose names count as having been used."""


class Gap(NamedTuple):
    """What stands for a run of dropped steps, and the first cache breakpoint in them, which lasts longest.

    One that stands `apart` shares no message with the caller's text, so that it is known for ours if it comes back.
    """

    turns: list[Turn]
    cache_mark: Any
    apart: bool = False


def write_gaps(texts: Texts, draft: Draft, summary: str | None) -> tuple[dict[int, list[Gap]], str]:
    """The gaps by the index of the message that they go before, and the list of calls for `draft.host`."""
    runs = [list(run) for is_dropped, run in itertools.groupby(draft.order, draft.dropped.__contains__) if is_dropped]
    recap, messages = _recap(texts, draft, runs), draft.messages
    gaps: dict[int, list[Gap]] = defaultdict(list)
    for number, run in enumerate(runs):
        indexes = [index for step in run for index in step.indexes if index in draft.gone]
        turns, mark = (
            recap.turns.get(number, []),
            next(filter(None, (messages[i].traits.cache_mark for i in indexes)), None),
        )
        carried = list(_carried(texts, draft, run))
        summaries = [notes.SUMMARY.format(summary)] if summary and run is runs[-1] else []
        # No user message may stand between a response that has to open its turn and the rest of that turn.
        opener = next((each for each, end in draft.openers.items() if each.start < run[0].start < end), None)
        before = opener.start if opener and opener not in draft.dropped else run[0].start
        previous, following = (
            draft.order[place : place + 1] for place in (draft.steps[run[0]] - 1, draft.steps[run[-1]] + 1)
        )
        before_user = before == run[0].start and [each.kind for each in following] == ["user"]
        omitted, calls = _omitted(texts, run, indexes)
        count = notes.counted(omitted, "message")
        missing = f"{count} with {notes.counted(calls, 'tool call')}" if calls else count
        is_minor = number and [each.kind for each in previous] == ["user"] and run is not runs[-1]
        note = notes.FURTHER_GAP.format(count) if is_minor else notes.HISTORY.format(missing)
        if not (omitted or turns or carried or summaries or mark):  # Only a filler from a stored history has gone.
            gaps[before].append(Gap([], None))
        elif before_user and turns and turns[-1].is_models and not (carried or summaries or mark):
            gaps[before].append(Gap(merged(turns + [Turn(True, notes.EXCERPTED.format(count))] * (omitted > 1)), None))
        elif texts.for_storing and not (is_minor and not carried):
            gaps[before] += [Gap(merged(turns), None), Gap([Turn(False, "\n\n".join([note, *summaries]))], mark, True)]
            gaps[before] += [Gap([Turn(False, "\n\n".join(carried))], None)] if carried else []
        else:
            gaps[before].append(Gap(merged(turns + [Turn(False, each) for each in (note, *carried, *summaries)]), mark))
    return gaps, recap.calls


def _omitted(texts: Texts, run: list[Step], indexes: list[int]) -> tuple[int, int]:
    """The messages and the calls that a gap stands for. A note from a stored history counts as what it stood for."""
    earlier = [index for index in indexes if texts.request.messages[index].appearance in ("note", "summary")]
    counts = [own_notes.omitted_by(texts.words(index)) for index in earlier]
    calls = sum(len(step.uses) for step in run) + sum(calls for _, calls in counts)
    return len(indexes) - len(earlier) + sum(messages for messages, _ in counts), calls


def merged(turns: list[Turn]) -> list[Turn]:
    """With neighbours of one role made one."""
    runs = itertools.groupby(turns, lambda turn: turn.is_models)
    return [Turn(is_models, markers.unmarked("\n\n".join(turn.text for turn in run))) for is_models, run in runs]


def _carried(texts: Texts, draft: Draft, steps: list[Step]) -> Iterator[str]:
    for index, piece in (each for step in steps if draft.lasting for each in draft.pieces_of(step)):
        if (index, piece) in draft.lasting and index in draft.gone:
            text = MessageWriter(texts, index).carried(piece, draft.edits.get((index, piece)))
            yield notes.USER_WROTE + text if piece.kind == "words" and not piece.key else text


def _recap(texts: Texts, draft: Draft, runs: list[list[Step]]) -> Recap:
    steps = [(gap, step) for gap, run in enumerate(runs) for step in run if step.kind == "model"][-_STEPS_RECAPPED:]
    if not (draft.recap and steps):
        return Recap("", {})
    request, start, end = texts.request, steps[0][1].start, steps[-1][1].end
    later_end = min(draft.cut_points[-1].position if draft.cut_points else end, end + _LATER_MESSAGES)
    has_own_ceiling = "tool_results" in dict(draft.rules.ceilings)
    measures = (TOKENS, UPPER, "tool_results", "history") if has_own_ceiling else (TOKENS, UPPER)

    def measure(recap: Recap) -> Size:
        turns = [turn for each in recap.turns.values() for turn in merged(each)]
        in_turns = request.counter.text("\n".join(turn.text for turn in turns)) + draft.rules.notes.turn * len(turns)
        return in_turns + request.counter.parts(request.fmt.result_parts(recap.calls), "tool_results") * bool(
            recap.calls
        )

    def write() -> Recap:
        dropped, since = list[DroppedStep](), 0
        for gap, step in reversed(steps):
            dropped += reversed(read_step(texts, step, gap, since, has_host=bool(draft.host)))
            since += sum(request.messages[index].size.tokens for index in step.indexes)
        later = texts.names_used(end, max(later_end, end))
        if not dropped:
            return Recap("", {})
        return RecapWriter(dropped[::-1], later, texts.recall_tool, draft.recap).write(measure, measures)

    which = hash(tuple((gap, step.start - start) for gap, step in steps))
    key = texts.hash_of(start, max(later_end, end)), which, draft.recap, bool(draft.host), measures
    return remembered(key, write, lambda _: 8 * draft.recap.tokens)
