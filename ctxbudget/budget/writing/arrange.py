"""Prepare a request before it is cut: redeem its recall tickets, and apply the opt-in placement settings."""

from ctxbudget.budget.writing.tickets import redeem_tickets
from ctxbudget.config.budget import Budget
from ctxbudget.core import markers
from ctxbudget.core.message import Message
from ctxbudget.core.parts import JSON
from ctxbudget.core.tree import at, patched
from ctxbudget.counters.local import CountedRequest
from ctxbudget.policies import notes
from ctxbudget.policies.placement import best_at_both_ends, reminder_positions

_RECALL_OF_ROOM, _LONGEST_RECALL = 5, 8000
"""One recall gives at most a fifth of the room, or of a ceiling that holds it."""


def arrange(request: CountedRequest, budget: Budget) -> tuple[CountedRequest, list[int]]:
    """The request as the budget would have it, and the indexes of the messages that were added to it."""
    items = request.items
    if request.head.recall_tool:
        ceilings = budget.ceilings_for(request.model, room := budget.room(request.model))
        limits = (room, ceilings.get("tool_results") or ceilings.get("history"))
        items = redeem_tickets(request, min(_LONGEST_RECALL, *(n // _RECALL_OF_ROOM for n in limits if n is not None)))
    if budget.reorder_retrieval:
        items = [_reordered(item, message) for item, message in zip(items, request.messages, strict=True)]
    added: list[int] = []
    if budget.repeat_pinned_every:
        items, added = _with_reminders(request, items, budget.repeat_pinned_every)
    return (request, []) if items is request.items else (request.with_items(items, budget, added), added)


def _with_reminders(request: CountedRequest, items: list[JSON], every: int) -> tuple[list[JSON], list[int]]:
    """A reminder joins a user message, or follows results after a turn of the model's. See `layout.py`."""
    fmt, positions = request.fmt, set(reminder_positions(request.messages, every))
    arranged: list[JSON] = []
    added: list[int] = []
    pins: dict[str, None] = {}
    for index, (item, message) in enumerate(zip(items, request.messages, strict=True)):
        arranged.append(item)
        for piece in message.pieces if positions else ():
            if piece.kind == "pinned":
                pins[markers.spans(at(item, piece.path))[piece.span or 0].text] = None
        if index + 1 in positions:
            reminder = fmt.note(notes.REMINDER.format("\n\n".join(pins)))
            if message.role == "user":
                arranged[-1] = item | {fmt.content_key: fmt.joined([item, reminder])[fmt.content_key]}
            else:
                added += [len(arranged), len(arranged) + 1]
                arranged += [fmt.model_note(notes.MODEL_GOES_ON), reminder]
    return arranged, added


def _reordered(item: JSON, message: Message) -> JSON:
    if message.role == "system" or not message.traits.marked:
        return item
    slots = [c for piece in message.pieces for c in (piece, *piece.chunks) if c.kind == "chunk" and c.span is not None]
    texts = {path: markers.spans(at(item, path)) for path in {slot.path for slot in slots}}
    chunks = best_at_both_ends([texts[slot.path][slot.span or 0] for slot in slots])
    for slot, chunk in zip(slots, chunks, strict=True):
        texts[slot.path][slot.span or 0] = chunk
    reordered: JSON = patched(item, {path: markers.joined(spans) for path, spans in texts.items()})
    return reordered
