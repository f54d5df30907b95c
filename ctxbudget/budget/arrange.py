"""Apply the opt-in placement settings to a request, before it is checked."""

from ctxbudget import markers
from ctxbudget.config.budget import Budget
from ctxbudget.counters.local import Counted
from ctxbudget.formats.parts import JSON
from ctxbudget.formats.tree import at, replaced
from ctxbudget.policies import notes
from ctxbudget.policies.placement import best_at_both_ends, reminder_positions
from ctxbudget.policies.turns import Turn


def arrange(counted: Counted, budget: Budget) -> list[int]:
    """Rearrange `counted`, and give the indexes of the reminders that were added to it."""
    items, turns = counted.items, counted.turns
    if budget.reorder_retrieval:
        items = [_reordered(item, turn) for item, turn in zip(items, turns, strict=True)]
    positions = set(reminder_positions(turns, budget.repeat_pinned_every)) if budget.repeat_pinned_every else set()
    arranged: list[JSON] = []
    added: list[int] = []
    pins: dict[str, None] = {}
    for index, (item, turn) in enumerate(zip(items, turns, strict=True)):
        arranged.append(item)
        for piece in turn.pieces if positions else ():
            if piece.kind == "pinned":
                pins[markers.spans(at(item, piece.path))[piece.span or 0].text] = None
        if index + 1 in positions:
            added.append(len(arranged))
            arranged.append(counted.fmt.note(notes.REMINDER.format("\n\n".join(pins))))
    counted.use(arranged, added)
    return added


def _reordered(item: JSON, turn: Turn) -> JSON:
    if turn.role == "system" or not turn.marked:
        return item
    slots = [c for piece in turn.pieces for c in (piece, *piece.chunks) if c.kind == "chunk" and c.span is not None]
    texts = {slot.path: markers.spans(at(item, slot.path)) for slot in slots}
    chunks = best_at_both_ends([texts[slot.path][slot.span or 0] for slot in slots])
    for slot, chunk in zip(slots, chunks, strict=True):
        texts[slot.path][slot.span or 0] = chunk
    for path, spans in texts.items():
        item = replaced(item, path, markers.joined(spans))
    return item
