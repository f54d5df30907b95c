"""Share the room that is left among fresh retrieval and the newest results."""

import bisect
from collections.abc import Callable

from ctxbudget.policies import weights
from ctxbudget.policies.draft import Draft, Entry
from ctxbudget.policies.rules import Reason
from ctxbudget.policies.turns import Piece
from ctxbudget.policies.weights import ALARM, Weight

MIN_SHORTENED = 32
"""The fewest tokens that are worth keeping of a text, with the note of what is missing."""


def _cut_to(piece: Piece, tokens: int) -> Weight:
    share = tokens / max(weights.tokens(piece.weight), 1)
    return weights.weigh(piece.section, tokens, max(int(weights.upper(piece.weight) * share), tokens))


def _largest(most: int, over: Callable[[int], int]) -> int:
    """The largest size up to `most` that is not over, or less than MIN_SHORTENED."""
    return MIN_SHORTENED - 1 + bisect.bisect_left(range(MIN_SHORTENED, most + 1), True, key=lambda n: bool(over(n)))


def choose_chunks(draft: Draft, wanted: dict[Entry, Weight], limits: int, reason: Reason) -> None:
    """Keep the best of the wanted chunks, whole, that fit. If none does, shorten the best.

    Args:
        wanted: The chunks in the order that they stand, each with the most that it may weigh.
        limits: The `bias` of the hard limits.
    """
    ranked = sorted(wanted, key=lambda entry: float("inf") if entry[1].score is None else -entry[1].score)
    # A result that is smaller than its note is better left as it is.
    least = {e: e[1].stub if weights.tokens(e[1].stub) <= weights.tokens(wanted[e]) else wanted[e] for e in ranked}
    empty = draft.weight + sum(least[entry] - draft.size(*entry) for entry in ranked) + limits
    sizes, total = dict(least), empty
    for entry in ranked:
        more = wanted[entry] - least[entry]
        if not (empty + more) & ALARM:
            if (total + more) & ALARM:
                break
            sizes[entry], total = wanted[entry], total + more
    if total == empty and ranked:
        best = ranked[0]
        tokens = _largest(
            weights.tokens(wanted[best]) - 1, lambda n: (empty - least[best] + _cut_to(best[1], n)) & ALARM
        )
        if tokens >= MIN_SHORTENED:
            sizes[best] = _cut_to(best[1], tokens)
    for (index, piece), size in sizes.items():
        if size == draft.size(index, piece):
            continue
        if size == piece.weight:
            draft.put_back(index, piece)
        elif size == piece.stub:
            draft.edit(index, piece, "cleared" if piece.kind == "result" else "dropped", size, reason)
        else:
            draft.edit(index, piece, "shortened", size, reason)


def shorten_results(draft: Draft, results: list[Entry], limits: int, reason: Reason, most: int | None = None) -> None:
    """Shorten results to the greatest common length that fits, or to `most`. Shorter ones are left alone."""
    rest = draft.weight - sum(draft.size(*entry) for entry in results) + limits

    def sizes(tokens: int) -> list[Weight]:
        return [_cut_to(p, tokens) if weights.tokens(p.weight) > tokens else p.weight for _, p in results]

    if most is None:
        longest = max((weights.tokens(piece.weight) for _, piece in results), default=0)
        most = _largest(longest - 1, lambda tokens: (rest + sum(sizes(tokens))) & ALARM)
    for (index, piece), size in zip(results, sizes(max(most, MIN_SHORTENED)), strict=True):
        if size not in (piece.weight, draft.size(index, piece)):
            draft.edit(index, piece, "shortened", size, reason)
