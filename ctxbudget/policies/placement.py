"""Where chunks and reminders stand. Both depend only on what came before, so neither moves a cached prefix."""

from collections.abc import Iterator

from ctxbudget.core.markers import Span
from ctxbudget.core.message import Message


def best_at_both_ends(chunks: list[Span]) -> list[Span]:
    """The best chunk first, the second best last, and so on inwards. Without scores, the order given ranks them."""
    if all(chunk.score is None for chunk in chunks):
        chunks = [chunk._replace(score=-rank) for rank, chunk in enumerate(chunks)]
    ranked = sorted(chunks, key=lambda chunk: float("inf") if chunk.score is None else -chunk.score)
    return ranked[::2] + ranked[1::2][::-1]


def reminder_positions(messages: list[Message], every: int) -> Iterator[int]:
    """Where pinned text is repeated: at the end of a call, once `every` tokens follow its last copy."""
    since: int | None = None
    for index, message in enumerate(messages):
        if message.traits.marked and any(piece.kind == "pinned" for piece in message.pieces):
            since = 0
        elif since is not None:
            since += message.size.tokens
            following = (messages[i].role for i in range(index + 1, len(messages)) if messages[i].role != "system")
            if since >= every and message.role in ("user", "results") and next(following, "model") == "model":
                since = 0
                yield index + 1
