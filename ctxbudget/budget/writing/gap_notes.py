"""Write what stands in the gaps: the note, the record of calls, carried text and the summary."""

from collections.abc import Iterator

from ctxbudget.budget.writing.pieces import PieceCutter
from ctxbudget.budget.writing.texts import Texts, remembered
from ctxbudget.core import markers
from ctxbudget.core.arguments import split_arguments
from ctxbudget.core.conversation import Group
from ctxbudget.core.parts import JSON
from ctxbudget.policies import notes
from ctxbudget.policies.digests.record import Step, record
from ctxbudget.policies.digests.sentences import Source
from ctxbudget.policies.draft import DROPPED, Draft
from ctxbudget.policies.gaps import Gap

# So that the work of one cut is bounded however long the conversation is.
_STEPS_RECORDED = 1000
_LONGEST_READ = 200_000
_LONG_TEXT_AGE, _LONG_TEXT = 2, 1000
"""Beyond this age, in rooms, a result or argument of more than this many characters is not read for the record."""
_ROOM_OF_RECORDS = 4
"""About how many times a full record the room is. The room itself may change while the record may not."""


def gap_notes(texts: Texts, draft: Draft, summary: str | None) -> dict[int, JSON]:
    """The user message for each gap, by the index of the message that it goes before. The last has the summary."""
    request, gaps, lines = texts.request, list(draft.gaps), _record_lines(texts, draft)
    heading, made = _heading(texts), {}
    for gap in gaps:
        dropped = [index for index in gap.indexes if draft.states[index] == DROPPED]
        paragraphs = [notes.HISTORY if gap.is_major else notes.FURTHER_GAP]
        if heading and any(index in lines for index in dropped):
            paragraphs[0], heading = f"{paragraphs[0]}\n{heading}", ""
        for index in dropped:
            if index in lines:
                paragraphs[-1] += "\n" + "\n".join(lines[index])
            paragraphs += _carried(texts, draft, index)
        if summary and gap is gaps[-1]:
            paragraphs.append(notes.SUMMARY.format(summary))
        made[gap.before] = request.fmt.note(markers.unmarked("\n\n".join(paragraphs)), _cache_mark(texts, gap, draft))
    return made


def _heading(texts: Texts) -> str:
    tool = texts.request.head.recall_tool
    return notes.RECORD.format(notes.RECORD_REFS.format(tool) if tool else "")


def _cache_mark(texts: Texts, gap: Gap, draft: Draft) -> object:
    """The first breakpoint in a gap, which is the one that lasts longest."""
    marks = (texts.request.messages[index].traits.cache_mark for index in gap.indexes if draft.states[index] == DROPPED)
    return next(filter(None, marks), None)


def _carried(texts: Texts, draft: Draft, index: int) -> Iterator[str]:
    for piece in texts.request.messages[index].pieces if draft.outliving else ():
        placed = index, piece
        if draft.is_carried(placed) and (text := PieceCutter(texts, index).carried(piece, draft.edits.get(placed))):
            yield notes.USER_WROTE + text if piece.kind == "words" else text


def _record_lines(texts: Texts, draft: Draft) -> dict[int, list[str]]:
    """The record, by the index of the message that each line is about."""
    if not draft.record:
        return {}
    request, size = texts.request, draft.record
    groups = sorted((group for group in draft.gaps.drops if group.kind == "model"), key=lambda group: group.start)
    groups, heading = groups[-_STEPS_RECORDED:], _heading(texts)

    def write() -> dict[int, list[str]]:
        steps = list(_steps(texts, groups, room=size.tokens * _ROOM_OF_RECORDS))[::-1]
        said = (text for index in range(groups[-1].end) for _, text in _tool_output(texts, index, groups[0].start))
        return record(steps, Source("\n.\n".join(said)), size, lambda text: request.counter.text(f"{heading}\n{text}"))

    messages = hash((*request.conversation.identities[: groups[-1].end], *[group.start for group in groups]))
    return remembered(("record", messages, size, heading, request.counter.context), write, lambda _: 8 * size.tokens)


def _tool_output(texts: Texts, index: int, start: int) -> Iterator[tuple[str, str]]:
    """The system prompt's documents may change with each question, and the record must not."""
    is_read = index >= start - 1 and texts.request.messages[index].role not in ("system", "model")
    return texts.tool_output(index) if is_read else iter(())


def _steps(texts: Texts, groups: list[Group], room: float) -> Iterator[Step]:
    """The calls and replies in some groups, newest first."""
    messages, has_refs, tokens_since = texts.request.messages, bool(texts.request.head.recall_tool), 0
    for group in reversed(groups):
        indexes, age = range(group.start, group.end), tokens_since / room
        tokens_since += sum(messages[index].size.tokens for index in indexes)
        if not group.calls_tools and not any(messages[index].sign for index in indexes):
            continue
        steps = list(_steps_of(texts, indexes, age))
        for step in steps:
            step.ref = step.ref if has_refs else ""
            step.written, step.result = step.written[:_LONGEST_READ], step.result[:_LONGEST_READ]
            if age > _LONG_TEXT_AGE:
                step.written, step.result = (text * (len(text) <= _LONG_TEXT) for text in (step.written, step.result))
        yield from reversed(steps)


def _steps_of(texts: Texts, indexes: range, age: float) -> Iterator[Step]:
    """One group's calls, each with its result. Results without an id answer the calls in order."""
    messages, reply = texts.request.messages, None
    calls: list[tuple[str, Step]] = []
    for index in indexes:
        if messages[index].role == "model":
            if (words := texts.words(index)) and not reply:
                yield (reply := Step(index, age, written=words, ref=texts.ref(index)))
            for position, part in enumerate(texts.parts(index)):
                if part.kind == "call":
                    arguments, ref = split_arguments(part), texts.ref(index, position)
                    step = Step(index, age, part.name, arguments.small or {}, arguments.large_text(), ref=ref)
                    calls.append((part.id, step))
                    yield step
        elif messages[index].role in ("user", "results"):
            by_id = {call: step for call, step in calls if call}
            unnamed = iter([step for _, step in calls if not step.result])
            for call, text in texts.tool_output(index):
                if answered := by_id.get(call) or next(unnamed, reply):
                    answered.result += text
