"""Write a draft's cuts into the provider's own messages, and count the result."""

import functools
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import orjson

from ctxbudget.budget.writing.gap_notes import gap_notes
from ctxbudget.budget.writing.layout import Layout
from ctxbudget.budget.writing.pieces import PieceCutter
from ctxbudget.budget.writing.texts import Texts
from ctxbudget.core import markers
from ctxbudget.core.arguments import OMITTED_KEY
from ctxbudget.core.cache import Cache
from ctxbudget.core.conversation import Conversation
from ctxbudget.core.count import Count, apportion
from ctxbudget.core.message import Message, Piece
from ctxbudget.core.parts import JSON
from ctxbudget.core.size import Size
from ctxbudget.core.tree import as_text, dump, plain
from ctxbudget.counters.local import CountedRequest
from ctxbudget.counters.messages import MARKER_BYTES, MessageCounter
from ctxbudget.counters.profile import Profile
from ctxbudget.formats.base import Format
from ctxbudget.policies import notes
from ctxbudget.policies.draft import DROPPED, HIDDEN, PRESENT, Draft, Edit
from ctxbudget.policies.replay import Decision
from ctxbudget.policies.rules import NoteSizes


@dataclass(frozen=True)
class Outgoing:
    """A request as it would be sent, counted locally.

    Attributes:
        items: The messages in `body`. Item 0 stands for the top-level system prompt.
        sources: For each message, its index in the request that came in, if it has one.
        lacks_summary: Room is set aside for a summary that has not been written.
    """

    body: JSON
    count: Count
    conversation: Conversation
    items: list[JSON]
    sources: list[int | None]
    decision: Decision | None = None
    lacks_summary: bool = False


_BYTES_PER_ORIGINAL, _BYTES_PER_ITEM = 100, 900
"""What a cached cut part holds in memory besides its JSON."""


class _CutPart(NamedTuple):
    """The messages up to the last cut, as they are sent. They stay the same until the next cut.

    Attributes:
        originals: The messages that it replaces.
        rewritten: The positions of the items that are not the caller's own.
        corrections: By section, how far their recount is from what the draft expected.
    """

    originals: list[Message]
    sources: list[int | None]
    messages: list[Message]
    rewritten: list[int]
    corrections: dict[str, int]


# The rewritten items are kept as JSON, so that no two plans share an object that a caller could change.
cut_parts: Cache[tuple[_CutPart, bytes]] = Cache(32 << 20)


@functools.lru_cache(maxsize=512)
def note_sizes(fmt: Format, profile: Profile, recall_tool: str) -> NoteSizes:
    """What the fixed notes take in a format and model, with their fields at their longest."""
    counter, tokens, name = MessageCounter(fmt, profile), 999_999, "a1b2c3d4"
    ref = notes.REF.format(recall_tool, f"{name}.99") if recall_tool else ""

    def message(item: JSON) -> Size:
        return counter.message(item, dump(item), fmt.read(item)).size

    return NoteSizes(
        history=message(fmt.note(notes.HISTORY)) + message(fmt.model_note(notes.MODEL_TURN)),
        further_gap=counter.text(f"\n\n{notes.FURTHER_GAP}\n\n"),
        result=counter.parts(fmt.result_parts(notes.RESULT_DIGEST.format(tokens, ref)), "history"),
        retrieval=counter.parts(fmt.result_parts(notes.RETRIEVAL), "history"),
        arguments=counter.text(as_text({OMITTED_KEY: notes.ARGUMENTS.format("old_text, new_text", tokens, ref)})),
        attachment=counter.text(notes.ATTACHMENT.format(ref)),
        quotation=counter.text(notes.QUOTED_MESSAGE.format(speaker="assistant", tag=name, text="")),
        excerpt=counter.text('> read_file(path="src/billing/invoice_v2.py")\n>  returned "order_id": "A-48213"\n' * 20),
    )


def rewrite(texts: Texts, decision: Decision | None, summary: str | None = None) -> Outgoing:
    """The request with its cuts made and its markers taken out. What is not cut is shared, never copied or changed."""
    request, items = texts.request, texts.request.items.copy()
    for index in request.conversation.marked:
        if decision is None or decision.draft.states[index] != DROPPED:
            items[index] = markers.unmarked_json(items[index])
    if decision is None:
        return Outgoing(_assemble(request, items), request.count, request.conversation, items, list(range(len(items))))
    draft = decision.draft
    part, new_items = _cut_part(texts, draft, summary if draft.summary else None)
    rest = range(len(part.originals), len(items))
    sources, messages = [*part.sources, *rest], part.messages + request.messages[rest.start :]
    sent = [items[index or 0] for index in sources]
    for position, item in zip(part.rewritten, new_items, strict=True):
        sent[position] = item
    if request.conversation.needs_repair:
        sources, sent, messages = _repaired(request, sources, sent, messages)
    # Marked messages are counted as they are sent: a repeated pin is plain text there.
    marked = (
        [position for position, each in enumerate(messages) if each.traits.marked]
        if request.conversation.marked
        else []
    )
    for position, message in zip(marked, request.counter.messages([sent[each] for each in marked]), strict=True):
        messages[position] = message
    conversation = request.conversation.with_messages(messages)
    size = request.head.size_for(conversation) + conversation.size
    count = Count(size.tokens, size.upper, _sections(draft, part, size.tokens), complete=request.count.complete)
    return Outgoing(
        _assemble(request, sent), count, conversation, sent, sources, decision, bool(draft.summary and not summary)
    )


def _assemble(request: CountedRequest, items: list[JSON]) -> JSON:
    body = request.fmt.assemble(request.body, items)
    # Markers can be anywhere else too, such as in a stored prompt's variables.
    counted = {request.fmt.messages_key, request.fmt.system_key_in(body), *(() if request.head.marked else ("tools",))}
    others = {key: value for key, value in body.items() if key not in counted and not isinstance(value, int | float)}
    return body | markers.unmarked_json(plain(others)) if _has_marker(others) else body


def _has_marker(value: JSON) -> bool:
    try:
        return MARKER_BYTES in orjson.dumps(value, default=lambda _: None)
    except TypeError:  # Lone surrogates, or runaway nesting.
        return MARKER_BYTES in dump(value)


def _repaired(
    request: CountedRequest, sources: list[int | None], sent: list[JSON], messages: list[Message]
) -> tuple[list[int | None], list[JSON], list[Message]]:
    """The same three lists, once the provider's rules on what surrounds a cut are met."""
    known = {id(item): message for item, message in zip(sent, messages, strict=True)}
    placed = request.fmt.repair(request.items, list(zip(sources, sent, strict=True)))
    changed = [item for _, item in placed if id(item) not in known]
    known.update(zip(map(id, changed), request.counter.messages(changed.copy()), strict=True))
    return [index for index, _ in placed], [item for _, item in placed], [known[id(item)] for _, item in placed]


def _sections(draft: Draft, part: _CutPart, total: int) -> dict[str, int]:
    """The draft's split by section, which alone knows the markers, brought to the recounted total."""
    sections = {name: max(n + part.corrections.get(name, 0), 0) for name, n in draft.size.sections().items()}
    sections["history"] = max(sections["history"] + total - sum(sections.values()), 0)
    return sections if sum(sections.values()) == total else apportion(sections, total)


def _cut_part(texts: Texts, draft: Draft, summary: str | None) -> tuple[_CutPart, list[JSON]]:
    """The cut part and its rewritten items, from the cache if an earlier call had the same cuts."""
    request = texts.request
    key = draft.revision, hash(summary), request.counter.context
    if (cached := cut_parts.get(key)) and cached[0].originals == request.messages[: len(cached[0].originals)]:
        return cached[0], orjson.loads(cached[1])
    part, items = _write_cut_part(texts, draft, summary)
    try:
        data = orjson.dumps(items)
    except TypeError:  # Lone surrogates or bytes, which would not come back as they are.
        return part, items
    cut_parts.put(
        key,
        (part, bytes(memoryview(data))),
        len(data) + _BYTES_PER_ORIGINAL * len(part.originals) + _BYTES_PER_ITEM * len(items),
    )
    return part, items


def _write_cut_part(texts: Texts, draft: Draft, summary: str | None) -> tuple[_CutPart, list[JSON]]:
    request, states, layout = texts.request, draft.states, Layout(texts.request)
    changed, notes_before = _changed_messages(texts, draft), gap_notes(texts, draft, summary)
    end = max([*changed, states.rfind(DROPPED)]) + 1
    if notes_before:  # The next user message may have to be joined to the last note, or kept apart from it.
        roles = ((index, request.messages[index]) for index in range(states.rfind(DROPPED) + 1, len(states)))
        speaker = next(
            (index for index, each in roles if each.role == "user" or each.is_plain_reply),
            0,
        )
        end = max(end, speaker + 1 if request.messages[speaker].role == "user" else 0)
    for index in range(end):
        if index in notes_before:
            layout.add_note(notes_before[index])
        # A system message that is no longer shown goes with the reply that followed it.
        if states[index] == PRESENT or (states[index] == HIDDEN and states[index + 1] != DROPPED):
            layout.add(index, changed.get(index, request.items[index]), is_own=index not in changed)
    rewritten = {position: slot for position, slot in enumerate(layout.slots) if not slot.is_own}
    items = [
        markers.unmarked_json(request.fmt.joined(each.items)) if len(each.items) > 1 else each.items[0]
        for each in rewritten.values()
    ]
    sources = [slot.source for slot in layout.slots]
    messages = [request.messages[index or 0] for index in sources]
    corrections: dict[str, int] = defaultdict(int)
    for (position, slot), message in zip(rewritten.items(), request.counter.messages(items), strict=True):
        messages[position] = message
        if slot.source is not None and len(slot.items) == 1:
            # A digest or a shortened text comes out a little under its allowance.
            expected = draft.sizes[slot.source]
            section = max(("retrieval", "tool_results", "history", "system"), key=expected.__getitem__)
            corrections[section] += message.size.tokens - expected.tokens
    return _CutPart(request.messages[:end], sources, messages, list(rewritten), corrections), items


def _changed_messages(texts: Texts, draft: Draft) -> dict[int, JSON]:
    """The messages that are sent, but not as they came."""
    request = texts.request
    edits: dict[int, dict[Piece, Edit]] = {index: {} for index in draft.thinking_removed}
    for (index, piece), edit in draft.edits.items():
        edits.setdefault(index, {})[piece] = edit
    changed = {
        index: PieceCutter(texts, index).message(own, without_thinking=index in draft.thinking_removed)
        for index, own in edits.items()
        if draft.states[index] != DROPPED
    }
    for placed, quoted in draft.brought_back.items():
        if draft.has_text(placed):
            question = changed.get(placed[0]) or markers.unmarked_json(request.items[placed[0]])
            changed[placed[0]] = request.fmt.joined([request.fmt.note(texts.quoted(quoted, placed[0])), question])
    return changed
