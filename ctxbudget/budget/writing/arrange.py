"""Prepare a request before it is cut: redeem its recall tickets, and reorder its chunks if asked to."""

from ctxbudget.budget.writing.tickets import redeem_tickets
from ctxbudget.config.budget import Budget
from ctxbudget.core import markers
from ctxbudget.core.message import Message
from ctxbudget.core.parts import JSON
from ctxbudget.core.tree import at, patched
from ctxbudget.counters.local import CountedRequest

_RECALL_OF_ROOM, _LONGEST_RECALL = 5, 8000
"""One recall gives at most a fifth of the room, or of a ceiling that holds it."""


def arrange(request: CountedRequest, budget: Budget) -> CountedRequest:
    """The request as the budget would have it."""
    items = request.items
    if request.head.recall_tool:
        ceilings = budget.ceilings_for(request.model, room := budget.room(request.model))
        limits = (room, ceilings.get("tool_results") or ceilings.get("history"))
        items = redeem_tickets(request, min(_LONGEST_RECALL, *(n // _RECALL_OF_ROOM for n in limits if n is not None)))
    if budget.reorder_retrieval:
        items = [_reordered(item, message) for item, message in zip(items, request.messages, strict=True)]
    return request if items is request.items else request.with_items(items, budget)


def _best_at_both_ends(chunks: list[markers.Span]) -> list[markers.Span]:
    """The best chunk first, the second best last, and so on inwards. Without scores, the order given ranks them."""
    if all(chunk.score is None for chunk in chunks):
        chunks = [chunk._replace(score=-rank) for rank, chunk in enumerate(chunks)]
    ranked = sorted(chunks, key=lambda chunk: float("inf") if chunk.score is None else -chunk.score)
    return ranked[::2] + ranked[1::2][::-1]


def _reordered(item: JSON, message: Message) -> JSON:
    if message.role == "system" or not message.traits.marked:
        return item
    slots = [c for piece in message.pieces for c in (piece, *piece.chunks) if c.kind == "chunk" and c.span is not None]
    texts = {path: markers.spans(at(item, path)) for path in {slot.path for slot in slots}}
    chunks = _best_at_both_ends([texts[slot.path][slot.span or 0] for slot in slots])
    for slot, chunk in zip(slots, chunks, strict=True):
        texts[slot.path][slot.span or 0] = chunk
    reordered: JSON = patched(item, {path: markers.joined(spans) for path, spans in texts.items()})
    return reordered
