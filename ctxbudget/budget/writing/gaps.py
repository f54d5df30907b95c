"""Write what stands where steps were dropped: the recap, a note, carried text and the summary."""

import itertools
import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from ctxbudget.budget.writing.messages import MessageWriter
from ctxbudget.budget.writing.texts import Texts, remembered
from ctxbudget.core import markers
from ctxbudget.core.arguments import split_arguments
from ctxbudget.core.parts import FAILED
from ctxbudget.core.size import TOKENS, UPPER, Size
from ctxbudget.core.steps import Step, ToolUse
from ctxbudget.core.tree import as_text
from ctxbudget.policies import notes
from ctxbudget.policies.draft import Draft
from ctxbudget.policies.forms.outline import CODE_BLOCK
from ctxbudget.policies.forms.recap import DroppedCall, DroppedStep, Recap, RecapWriter, Turn

_STEPS_RECAPPED = 1000
"""So that the work of one cut is bounded however long the conversation is."""
_LATER_MESSAGES = 40
"""Those after the last dropped step whose names count as having been used."""
_LONGEST_IN_A_CALL = 100
"""Characters from which an argument of several lines is quoted below its call."""


class Gap(NamedTuple):
    """What stands for a run of dropped steps, and the first cache breakpoint in them, which lasts longest."""

    turns: list[Turn]
    cache_mark: Any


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
        extras = list(_carried(texts, draft, run))
        if summary and run is runs[-1]:
            extras.append(notes.SUMMARY.format(summary))
        # No user message may stand between a response that has to open its turn and the rest of that turn.
        opener = next((each for each, end in draft.openers.items() if each.start < run[0].start < end), None)
        before = opener.start if opener and opener not in draft.dropped else run[0].start
        previous, following = (
            draft.order[place : place + 1] for place in (draft.steps[run[0]] - 1, draft.steps[run[-1]] + 1)
        )
        before_user = before == run[0].start and [each.kind for each in following] == ["user"]
        missing = count = notes.counted(len(indexes), "message")
        if calls := sum(len(step.uses) for step in run):
            missing += f" with {notes.counted(calls, 'tool call')}"
        if before_user and turns and turns[-1].is_models and not (extras or mark):
            turns = turns + [Turn(True, notes.EXCERPTED.format(count))] * (len(indexes) > 1)
        else:
            is_minor = number and [each.kind for each in previous] == ["user"] and run is not runs[-1]
            note = notes.FURTHER_GAP.format(count) if is_minor else notes.HISTORY.format(missing)
            turns = turns + [Turn(False, text) for text in (note, *extras)]
        gaps[before].append(Gap(merged(turns), mark))
    return gaps, recap.calls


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
        dropped, since = [], 0
        for gap, step in reversed(steps):
            dropped.append(_read(texts, step, gap, since, has_host=bool(draft.host)))
            since += sum(request.messages[index].size.tokens for index in step.indexes)
        later = texts.names_used(end, max(later_end, end))
        return RecapWriter(dropped[::-1], later, request.recall_tool, draft.recap).write(measure, measures)

    which = hash(tuple((gap, step.start - start) for gap, step in steps))
    key = texts.hash_of(start, max(later_end, end)), which, draft.recap, bool(draft.host), measures
    return remembered(key, write, lambda _: 8 * draft.recap.tokens)


def _read(texts: Texts, step: Step, gap: int, tokens_since: int, *, has_host: bool) -> DroppedStep:
    messages, conversation = texts.request.messages, texts.request.conversation
    words = "\n".join(texts.words(i) for i in step.indexes if messages[i].role == "model" and messages[i].has_words)
    calls = [call for use in step.uses if has_host and (call := _call(texts, use))]
    if step.has_results and not step.uses and words:
        output = "\n".join(texts.words(index) for index in step.indexes if conversation.is_tool_output(index))
        command = "".join(CODE_BLOCK.findall(words)) or words.rstrip().rpartition("\n")[2]
        calls = [DroppedCall("", command, {}, output, ref=texts.ref(step.start) * bool(texts.request.recall_tool))]
    return DroppedStep(gap, tokens_since, words, calls)


def _call(texts: Texts, use: ToolUse) -> DroppedCall | None:
    """None for a call whose outcome cannot be shown."""
    if not use.result or use.result.position is None:
        return None
    call, result = texts.parts(use.called_at)[use.call.position], texts.parts(use.answered_at)[use.result.position]
    arguments, inline = split_arguments(call), []
    written = arguments.large_texts() if call.text else {}
    for name, value in (arguments.small or {}).items():
        if len(text := as_text(value)) > _LONGEST_IN_A_CALL and "\n" in text:
            written[name] = text
        else:
            inline.append(f"{name}={_in_quotes(text) if isinstance(value, str) else text}")
    is_retrieval = use.result.piece and use.result.piece.section == "retrieval"
    return DroppedCall(
        call.name,
        "\\n".join(markers.unmarked(", ".join(inline)).splitlines()),
        {name: markers.unmarked(text) for name, text in written.items()},
        notes.RETRIEVAL if is_retrieval else texts.result(result),
        result.value == FAILED,
        texts.ref(use.called_at, use.call.position) if texts.request.recall_tool else "",
    )


def _in_quotes(text: str) -> str:
    """Verbatim where some kind of quotation mark allows that, so that the model can copy it."""
    mark = next((each for each in ('"', "'", "`") if each not in text), None)
    return f"{mark}{text}{mark}" if mark else json.dumps(text, ensure_ascii=False)
