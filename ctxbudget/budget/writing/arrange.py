"""Prepare a request before it is cut: offer the recall tool, redeem its tickets, and reorder chunks."""

import copy
from dataclasses import replace

from ctxbudget.budget.writing.tickets import redeem_tickets
from ctxbudget.config.budget import Budget
from ctxbudget.core import markers, recall
from ctxbudget.core.message import Message
from ctxbudget.core.parts import CITATIONS, JSON
from ctxbudget.core.tree import at, patched
from ctxbudget.counters.local import CountedRequest

_RECALL_OF_ROOM, _LONGEST_RECALL = 5, 8000
"""One recall gives at most a fifth of the room, or of a ceiling that holds it."""


def with_recall_tool(request: CountedRequest, budget: Budget) -> CountedRequest:
    """With `offer_recall`, add the tool."""
    if not _lacks_recall(request, budget) or why_recall_is_withheld(request, budget):
        return request
    name = "ctxbudget_recall" if "recall" in _functions(request) else "recall"
    definition = request.fmt.tool_definition(name, recall.DESCRIPTION, copy.deepcopy(recall.SCHEMA))
    offered = request.with_tool(definition, budget)
    return replace(offered, settings=replace(offered.settings, offers_recall=True)) if offered.recall_name else request


def why_recall_is_withheld(request: CountedRequest, budget: Budget) -> str:
    """Why `offer_recall` does not add the tool where it otherwise would, with what to do. "" if it does."""
    if not _lacks_recall(request, budget):
        return ""
    if "recall" in request.conversation.thrown_away:
        return (
            "the program throws away calls of a tool that it does not know. Add `ctxbudget mcp`, or `ctxbudget.recall`"
        )
    # A request that is over one of these limits goes to a server with a higher one.
    if full := {len(request.head.functions), len(request.head.tools)}.intersection(request.fmt.tool_limits):
        return f"the request has {min(full)} tools, which is the most that some servers take. Send one fewer"
    return ""


def _lacks_recall(request: CountedRequest, budget: Budget) -> bool:
    """A program that runs no tools of its own could not go on after a call of it."""
    may_add = budget.offer_recall and budget.mode == "trim" and not request.held
    return may_add and not request.recall_name and bool(_functions(request))


def _functions(request: CountedRequest) -> frozenset[str]:
    return request.head.functions | request.conversation.defines


def arrange(request: CountedRequest, budget: Budget) -> CountedRequest:
    """The request as the budget would have it. No ticket goes out in any mode."""
    items = request.items
    if request.conversation.has_tickets or request.settings.offers_recall:
        ceilings = budget.ceilings_for(request.model, room := budget.room(request.model))
        limits = (room, ceilings.get("tool_results") or ceilings.get("history"))
        tokens = min(_LONGEST_RECALL, *(each // _RECALL_OF_ROOM for each in limits if each is not None))
        items = redeem_tickets(request, tokens, may_cut=budget.mode == "trim")
    if budget.reorder_retrieval and budget.mode == "trim" and not request.settings.asks_for_summary:
        items = [_reordered(item, message) for item, message in zip(items, request.messages, strict=True)]
    return request if items is request.items else request.with_items(items, budget)


def without_citations(request: CountedRequest, budget: Budget) -> CountedRequest:
    """For when the positions of its sources cannot be kept. A reply with no citations beats one with wrong ones."""
    if not (sources := request.fmt.sources) or CITATIONS not in request.conversation.loads:
        return request
    return request.with_items(list(map(sources.without_citations, request.items)), budget)


def with_transcript_as_document(request: CountedRequest, budget: Budget) -> CountedRequest:
    """Some agents ask for a summary with their whole history in one message. As a document it can lose its middle."""
    index, items = request.conversation.newest_user_message, request.items.copy()
    texts = [part for part in request.fmt.read(items[index]).parts if part.kind == "text" and part.path]
    if longest := max(texts, key=lambda part: len(part.text), default=None):
        items[index] = patched(items[index], {longest.path: markers.retrieval(longest.text)})
    return request.with_items(items, budget)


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
