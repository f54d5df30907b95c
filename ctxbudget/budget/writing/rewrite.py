"""Write the cuts of a call into the provider's own messages, and count the result."""

import functools
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import orjson

from ctxbudget.budget.writing.additions import with_additions
from ctxbudget.budget.writing.choice import Choice
from ctxbudget.budget.writing.gaps import write_gaps
from ctxbudget.budget.writing.layout import Layout
from ctxbudget.budget.writing.messages import MessageWriter
from ctxbudget.budget.writing.texts import Texts
from ctxbudget.core import notes
from ctxbudget.core.arguments import OMITTED_KEY
from ctxbudget.core.cache import Cache, share_of_total
from ctxbudget.core.conversation import Conversation
from ctxbudget.core.count import Count
from ctxbudget.core.message import Message, Piece, Placed
from ctxbudget.core.parts import JSON, Path
from ctxbudget.core.size import Size
from ctxbudget.core.tree import as_text, dump, plain
from ctxbudget.counters.local import CountedRequest, treated
from ctxbudget.counters.messages import MARKER_BYTES, MessageCounter
from ctxbudget.counters.profile import Profile
from ctxbudget.formats.base import Format
from ctxbudget.formats.opaque import unmarked_json
from ctxbudget.policies.cuts import Edit
from ctxbudget.policies.rules import NoteSizes

_BYTES_PER_ORIGINAL, _BYTES_PER_ITEM = 100, 900
"""What a cached cut part holds in memory besides its JSON."""


@dataclass(frozen=True)
class Outgoing:
    """A request as it would be sent, counted locally.

    Attributes:
        items: The messages in `body`. Item 0 stands for the top-level system prompt.
        sources: For each message, its index in the request that came in, if it has one.
        choice: Its cuts, if it has any.
        lacks_summary: Room is set aside for a summary that has not been written.
    """

    body: JSON
    count: Count
    conversation: Conversation
    items: list[JSON]
    sources: list[int | None]
    choice: Choice | None = None
    lacks_summary: bool = False


class _CutPart(NamedTuple):
    """The messages up to the last cut, as they are sent. They stay the same until the next cut.

    Attributes:
        originals: The messages that it replaces, from the start of the dialogue on.
        rewritten: The positions of the items that are not the caller's own.
    """

    originals: list[Message]
    sources: list[int | None]
    messages: list[Message]
    rewritten: list[int]


# The rewritten items are kept as JSON, so that no two plans share an object that a caller could change.
cut_parts: Cache[tuple[_CutPart, bytes]] = Cache(share_of_total("cut_parts"))


@functools.lru_cache(maxsize=512)
def note_sizes(fmt: Format, profile: Profile, recall_tool: str) -> NoteSizes:
    """What the fixed notes take in a format and model, with their fields at their longest."""
    counter, tokens, missing = MessageCounter(fmt, profile), 999_999, "999 messages with 999 tool calls"
    ref = notes.REF.format(recall_tool, "a1b2c3d4.99") if recall_tool else ""

    def message(item: JSON) -> Size:
        return counter.message(item, dump(item), fmt.read(item)).size

    return NoteSizes(
        history=message(fmt.note(notes.HISTORY.format(missing))) + message(fmt.model_note(notes.MODEL_TURN, [])),
        further_gap=counter.text(f"\n\n{notes.FURTHER_GAP.format('999 messages')}\n\n"),
        turn=message(fmt.model_note(notes.MODEL_TURN, [])),
        result=counter.parts(fmt.result_parts(notes.RESULT_DIGEST.format(tokens, ref)), "history"),
        retrieval=counter.parts(fmt.result_parts(notes.RETRIEVAL), "history"),
        arguments=counter.text(as_text({OMITTED_KEY: notes.ARGUMENTS.format("old_text, new_text", tokens, ref)})),
        attachment=counter.text(notes.ATTACHMENT.format(ref)),
        excerpt=counter.text('> read_file(path="src/billing/invoice_v2.py")\n| "order_id": "A-48213"\n' * 20),
    )


def rewrite(texts: Texts, choice: Choice | None, summary: str | None = None) -> Outgoing:
    """The request with its cuts made and its markers taken out. What is not cut is shared, never copied or changed."""
    request, conversation = texts.request, texts.request.conversation
    items = request.items[: choice.prompt.position if choice else None]
    marked = [index for index in conversation.marked if index < len(items) and not (choice and choice.drops(index))]
    for index in marked:
        items[index] = unmarked_json(items[index])
    if choice is None:
        return Outgoing(_assemble(request, items), request.count, conversation, items, list(range(len(items))))
    start, has_summary = conversation.dialogue_start, bool(choice.cuts.stand_in.summary)
    end = _end_of_cuts(choice, start)
    part, new_items = _cut_part(texts, choice, range(start, end), summary if has_summary else None)
    sources = [*range(start), *part.sources, *range(end, len(items))]
    messages = request.messages[:start] + part.messages + request.messages[end : len(items)]
    sent = [items[index or 0] for index in sources]
    for position, item in zip(part.rewritten, new_items, strict=True):
        sent[start + position] = item
    # From here on, an item that is not among these has been changed, and is counted anew.
    counted = {id(item): (item, each) for item, each in zip(sent, messages, strict=True) if not each.traits.marked}
    for index, item in _edited(texts, choice, {i for i, _ in choice.refitted if not start <= i < end}).items():
        sent[sources.index(index)] = item
    sourced = list(zip(sources, sent, strict=True))
    sourced = with_additions(texts, choice, sourced) if choice.cuts.reminders or choice.brought_back else sourced
    sourced = request.fmt.repair(request.items, sourced) if conversation.needs_repair else sourced
    sources, sent = [index for index, _ in sourced], [item for _, item in sourced]
    recounted = iter(_counted(request, [each for each in sourced if id(each[1]) not in counted]))
    messages = [counted[id(item)][1] if id(item) in counted else next(recounted) for item in sent]
    conversation = treated(conversation.with_messages(messages), request.counter, sent)
    size = request.overhead + conversation.size
    count = Count(size.tokens, size.upper, _sections(texts, size, choice, marked), complete=request.count.complete)
    return Outgoing(_assemble(request, sent), count, conversation, sent, sources, choice, has_summary and not summary)


def history_to_store(request: CountedRequest, choice: Choice, summary: str | None) -> list[JSON]:
    """A request's items with the cuts of its dialogue made, and its markers kept."""
    texts, start = Texts(request, for_storing=True), request.conversation.dialogue_start
    part, new_items = _write_cut_part(texts, choice, range(start, len(request.items)), summary)
    sources = [*range(start), *part.sources]
    items = [request.items[index or 0] for index in sources]
    for position, item in zip(part.rewritten, new_items, strict=True):
        items[start + position] = item
    if request.conversation.needs_repair:
        return [item for _, item in request.fmt.repair(request.items, list(zip(sources, items, strict=True)))]
    return items


def _assemble(request: CountedRequest, items: list[JSON]) -> JSON:
    body = request.fmt.assemble(request.body, items)
    # Markers can be anywhere else too, such as in a stored prompt's variables.
    counted = {request.fmt.messages_key, request.fmt.system_key_in(body), *(() if request.head.marked else ("tools",))}
    others = {key: value for key, value in body.items() if key not in counted and not isinstance(value, int | float)}
    return body | unmarked_json(plain(others)) if _has_marker(others) else body


def _has_marker(value: JSON) -> bool:
    try:
        return MARKER_BYTES in orjson.dumps(value, default=lambda _: None)
    except TypeError:  # Lone surrogates, or runaway nesting.
        return MARKER_BYTES in dump(value)


def _counted(request: CountedRequest, sourced: list[tuple[int | None, JSON]]) -> list[Message]:
    """Count changed messages, each given with its index. The result of a retrieval tool is still retrieval."""
    messages = request.counter.messages([item for _, item in sourced])
    for position, (index, item) in enumerate(sourced):
        kinds = [each.piece and each.piece.section for each in request.messages[index or 0].results]
        if "retrieval" in kinds:
            messages[position] = request.counter.treated(
                item, tuple("retrieval" if each == "retrieval" else "" for each in kinds)
            )
    return messages


def _sections(texts: Texts, recounted: Size, choice: Choice, marked: list[int]) -> dict[str, int]:
    """The sections of what is sent. It was counted without its markers, so marked text is moved to its own section."""
    sections, messages = recounted.sections(), choice.prompt.messages
    pieces = [(index, piece) for index in marked if not choice.prompt.hides(index) for piece in messages[index].pieces]
    for placed in (*pieces, *choice.cuts.carried):
        host = "system" if messages[placed[0]].role == "system" else "history"
        piece = placed[1]
        if piece.is_marked and not choice.prompt.is_expired_mark(placed):
            tokens = min(_tokens_sent(texts, placed, choice.cuts.edits.get(placed)), sections[host])
            sections[host] -= tokens
            sections[piece.section] += tokens
    return sections


def _tokens_sent(texts: Texts, placed: Placed, edit: Edit | None) -> int:
    """Those of a marked span. One that is shortened to whole passages may fall short of the size that it was given."""
    index, piece = placed
    if edit and edit.action == "shortened" and piece.span is not None:
        return texts.request.counter.text(MessageWriter(texts, index).carried(piece, edit)).tokens
    return (edit.size if edit else piece.size)[piece.section]


def _end_of_cuts(choice: Choice, start: int) -> int:
    """The message from which on all are sent as they came, but for what is fresh."""
    prompt, cuts, host = choice.prompt, choice.lasting, choice.lasting.stand_in.host
    dropped = prompt.steps[cuts.gaps[-1][-1]].end if cuts.gaps else 0
    last = max(dropped - 1, host[0] if host else 0, *choice.cuts.unsigned, *[index for index, _ in cuts.edits])
    step = prompt.step_at(last)  # The note on a call's input may head its result.
    end = max(step.end if step else last + 1, start)
    # The next user message may have to be joined to the last note, or kept apart from it.
    for index in range(dropped, prompt.position) if dropped else ():
        if (message := prompt.messages[index]).role == "user" or message.is_plain_reply:
            return max(end, index + 1) if message.role == "user" else end
    return end


def _cut_part(texts: Texts, choice: Choice, indexes: range, summary: str | None) -> tuple[_CutPart, list[JSON]]:
    """The cut part and its rewritten items, from the cache if an earlier call had the same cuts."""
    refitted = [each for each in choice.refitted.items() if each[0][0] in indexes]
    key = choice.lasting, choice.cuts.unsigned, indexes, summary, dump(texts.model_note("")), *refitted
    if (cached := cut_parts.get(key)) and cached[0].originals == texts.request.messages[indexes.start : indexes.stop]:
        return cached[0], orjson.loads(cached[1])
    part, items = _write_cut_part(texts, choice, indexes, summary)
    try:
        data = orjson.dumps(items)
    except TypeError:  # Lone surrogates or bytes, which would not come back as they are.
        return part, items
    size = len(data) + _BYTES_PER_ORIGINAL * len(indexes) + _BYTES_PER_ITEM * len(items)
    cut_parts.put(key, (part, bytes(memoryview(data))), size)
    return part, items


def _write_cut_part(texts: Texts, choice: Choice, indexes: range, summary: str | None) -> tuple[_CutPart, list[JSON]]:
    request, layout, key = texts.request, Layout(texts), texts.request.fmt.content_key
    gaps, recap = write_gaps(texts, choice, summary)
    changed = _edited(texts, choice, indexes, recap)
    for gap in (each for at_one_place in gaps.values() for each in at_one_place if each.stubs):
        if (host := gap.stubs_after) is not None:
            item = changed.get(host) or unmarked_json(request.items[host])
            changed[host] = item | {key: request.fmt.joined([item, {key: gap.stubs}])[key]}
    users = (index for index in range(max(gaps, default=0), 0, -1) if request.messages[index].role == "user")
    request_at_the_cut = next((index for index in users if not choice.drops(index)), None)
    for index in indexes:
        for gap in gaps.get(index, ()):
            layout.add_gap(gap)
        # A system message that is no longer shown goes with the reply that followed it.
        if not choice.drops(index + 1 if choice.prompt.hides(index) else index):
            item = changed.get(index, request.items[index])
            layout.add(index, item, is_own=index not in changed, ends_slot=index == request_at_the_cut)
    rewritten = {position: slot.items for position, slot in enumerate(layout.slots) if not slot.is_own}
    items = [unmarked_json(request.fmt.joined(each)) if each[1:] else each[0] for each in rewritten.values()]
    sources = [slot.source for slot in layout.slots]
    messages = [request.messages[index or 0] for index in sources]
    sourced = [(sources[position], item) for position, item in zip(rewritten, items, strict=True)]
    for position, message in zip(rewritten, _counted(request, sourced), strict=True):
        messages[position] = message
    return _CutPart(request.messages[indexes.start : indexes.stop], sources, messages, list(rewritten)), items


def _edited(texts: Texts, choice: Choice, indexes: Collection[int], recap: str = "") -> dict[int, JSON]:
    """The messages among some that are sent, but not as they came."""
    edits: dict[int, dict[Piece, Edit]] = defaultdict(dict)
    prefaces: dict[int, dict[Path, str]] = defaultdict(dict)
    for (index, piece), edit in choice.cuts.edits.items() if indexes else ():
        if index in indexes and not choice.drops(index):
            edits[index][piece] = edit
    for use in (use for step in choice.steps if edits for use in step.uses if use.called_at in edits):
        call, result = use.call.arguments, use.result and use.result.piece
        if call and result and call in (own := edits[use.called_at]):
            writer = MessageWriter(texts, use.called_at)
            if writer.is_free_text(call):
                prefaces[use.answered_at][result.path] = writer.digest_of_call(call, own[call])
    if recap and (host := choice.cuts.stand_in.host):
        prefaces[host[0]][host[1].path] = "\n".join(filter(None, (recap, prefaces[host[0]].get(host[1].path))))
    unsigned = {index for index in choice.cuts.unsigned if index in indexes} if indexes else set()
    return {
        index: MessageWriter(texts, index).message(edits[index], prefaces[index], without_thinking=index in unsigned)
        for index in sorted({*edits, *prefaces, *unsigned})
    }
