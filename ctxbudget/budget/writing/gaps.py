"""Write what stands where steps were dropped: the recap, a note, carried text and the summary."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from ctxbudget.budget.writing.dropped import write_recap
from ctxbudget.budget.writing.messages import MessageWriter
from ctxbudget.budget.writing.texts import Texts
from ctxbudget.core import notes, own_notes
from ctxbudget.core.parts import JSON
from ctxbudget.core.steps import Step
from ctxbudget.formats.opaque import unmarked_json
from ctxbudget.policies.cuts import CutPrompt
from ctxbudget.policies.forms.recap import Turn, merged


class Gap(NamedTuple):
    """What stands for a run of dropped steps, and the first cache breakpoint in them, which lasts longest.

    Attributes:
        stubs: Those of their citable sources. They go before the last note or, if the gap stands elsewhere than the
            steps did, at the end of the message with the index `stubs_after`.
    """

    turns: list[Turn]
    cache_mark: Any
    stubs: list[JSON]
    stubs_after: int | None


def write_gaps(texts: Texts, now: CutPrompt, summary: str | None) -> tuple[dict[int, list[Gap]], str]:
    """The gaps by the index of the message that they go before, and the list of calls for the recap's host."""
    runs = [now.prompt.steps[gap.start : gap.stop] for gap in now.cuts.gaps]
    recap = write_recap(texts, now)
    gaps: dict[int, list[Gap]] = defaultdict(list)
    for number, run in enumerate(runs):
        indexes = [index for step in run for index in step.own]
        mark = next(filter(None, (texts.request.messages[index].traits.cache_mark for index in indexes)), None)
        # No user message may stand between a response that has to open its turn and the rest of that turn.
        opener = next((each for each, end in now.prompt.openers.items() if each.start < run[0].start < end), None)
        before = opener.start if opener and now.sends(opener) else run[0].start
        place = _Place(
            after_user=_kind_at(now, run[0].place - 1) == "user",
            before_user=before == run[0].start and _kind_at(now, run[-1].place + 1) == "user",
            is_first_or_last=run is runs[0] or run is runs[-1],
        )
        summaries = [notes.SUMMARY.format(summary)] if summary and run is runs[-1] else []
        stubs = [] if texts.for_storing else _stubs(texts, indexes)
        extras = _Extras(list(_carried(texts, now, run)), summaries, bool(mark or stubs))
        turns = _turns(recap.turns.get(number, []), _omitted(texts, run, indexes), place, extras, texts.for_storing)
        gaps[before].append(Gap(turns, mark, stubs, None if before == run[0].start else run[0].start - 1))
    return gaps, recap.calls


def _stubs(texts: Texts, indexes: list[int]) -> list[JSON]:
    fmt, messages, stubs = texts.request.fmt, texts.request.messages, []
    for index in (each for each in indexes if messages[each].traits.stubs):
        stubs += fmt.stubs_for(
            texts.request.items[index].get(fmt.content_key), keeps_titles=messages[index].role == "user"
        )
    return list(unmarked_json(stubs))


class _Place(NamedTuple):
    after_user: bool
    before_user: bool
    is_first_or_last: bool


class _Extras(NamedTuple):
    """What only a note in the user role can hold."""

    carried: list[str]
    summaries: list[str]
    has_breakpoint_or_stubs: bool


def _kind_at(now: CutPrompt, place: int) -> str:
    return now.prompt.steps[place].kind if 0 <= place < len(now.prompt.steps) else ""


def _turns(recap: list[Turn], omitted: tuple[int, int], place: _Place, extras: _Extras, is_stored: bool) -> list[Turn]:
    """A gap's part of the recap, and its notes. Stored ones stand alone, to be known when they come back."""
    (messages, calls), count = omitted, notes.counted(omitted[0], "message")
    if not (messages or recap or any(extras)):  # Only a filler from a stored history has gone.
        # A turn of the model's that has stayed still needs one of the user's before it.
        return [] if place.after_user or place.before_user else [Turn(False, notes.USER_TURN)]
    if is_stored:
        recap = [
            each if each.is_models or own_notes.is_note(each.text) else Turn(False, notes.OUTPUT + each.text)
            for each in recap
        ]
    missing = f"{count} with {notes.counted(calls, 'tool call')}" if calls else count
    is_minor = place.after_user and not place.is_first_or_last
    note = notes.FURTHER_GAP.format(count) if is_minor else notes.HISTORY.format(missing)
    if place.before_user and not any(extras):  # The model's turn before that message can say it all.
        if recap and (is_stored or recap[-1].is_models):
            return merged([*recap, Turn(True, notes.EXCERPTED.format(count))] if messages > 1 or is_stored else recap)
        if is_stored and place.after_user:
            return [Turn(True, note)]
    if not is_stored:
        return merged(recap + [Turn(False, each) for each in (note, *extras.carried, *extras.summaries)])
    alone = ("\n\n".join([note, *extras.summaries]), "\n\n".join(extras.carried))
    return merged(recap) + [Turn(False, each) for each in alone if each]


def _omitted(texts: Texts, run: list[Step], indexes: list[int]) -> tuple[int, int]:
    """The messages and the calls that a gap stands for. A note from a stored history counts as what it stood for."""
    messages, calls, gone = 0, sum(len(step.uses) for step in run), set(indexes)
    for step in run:
        first = texts.request.messages[step.start]
        if first.appearance == "excerpts":
            messages += own_notes.excerpted_from(texts.words(step.start))
        elif first.appearance in ("note", "summary"):
            more = own_notes.omitted_by(texts.words(step.start))
            messages, calls = messages + more[0], calls + more[1]
        elif not (texts.has_own_notes and not step.uses and own_notes.has_step_number(texts.words(step.start))):
            messages += len(gone.intersection(step.indexes))  # A turn of a recap is in the count of its note.
    return messages, calls


def _carried(texts: Texts, now: CutPrompt, steps: list[Step]) -> Iterator[str]:
    for index, piece in (each for step in steps if now.cuts.carried for each in step.pieces):
        if (index, piece) in now.cuts.carried:
            text = MessageWriter(texts, index).carried(piece, now.cuts.edits.get((index, piece)))
            yield notes.USER_WROTE + text if piece.kind == "words" and not piece.key else text
