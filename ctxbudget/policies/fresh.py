"""Give the room that is left to fresh retrieval and to oversized results.

The replay counts neither beyond a small claim, so no history goes for their sake. They are fitted only for the call
that is sent. They stand at its end, so that the next call, which fits them anew, loses little of the cache.
"""

import bisect
import functools
from collections.abc import Callable

from ctxbudget.core.cut import Reason
from ctxbudget.core.message import Placed
from ctxbudget.core.size import NOTHING, Caps, Size
from ctxbudget.policies.draft import Draft
from ctxbudget.policies.forms.sizes import SHORTEST, least_size
from ctxbudget.policies.rules import reason_for


def fit_fresh(draft: Draft, oversized: list[Placed], caps: Caps) -> None:
    """Fit a copy of the replay's draft. Its `revision` stays that of the cuts that last."""
    if not oversized and caps.allow(draft.size):
        return
    lasting, edits = (draft.revision, draft.last_changed, draft.changed_at_call), draft.edits.copy()
    draft.signed = []  # The replay has already taken out all reasoning that this could make invalid.
    if over := caps.passed_by(draft.size):
        _choose_chunks(draft, caps, reason_for(over[0]))
    draft.aside = NOTHING
    draft.fresh.clear()
    if oversized:
        shorten_evenly(draft, oversized, caps, draft.edits[oversized[0]].reason)
    draft.refitted = [each for each in edits | draft.edits if edits.get(each) != draft.edits.get(each)]
    draft.revision, draft.last_changed, draft.changed_at_call = lasting


def most_tokens(most: int, fits: Callable[[int], bool]) -> int:
    """The largest number of tokens up to `most` that fits, or less than SHORTEST."""
    return SHORTEST - 1 + bisect.bisect_left(range(SHORTEST, most + 1), True, key=lambda tokens: not fits(tokens))


def shorten_evenly(draft: Draft, pieces: list[Placed], caps: Caps, reason: Reason) -> None:
    """Give pieces the greatest common length that fits. Shorter ones are sent whole."""
    chunks = [(index, chunk) for index, piece in pieces for chunk in piece.chunks if (index, chunk) not in draft.fresh]
    rest = draft.settled - draft.total([*pieces, *chunks])
    wholes = [Size.total(each.size for each in (piece, *piece.chunks)) for _, piece in pieces]

    def sizes(tokens: int) -> list[Size]:
        sections = (piece.section for _, piece in pieces)
        return [
            whole.shrunk_to(section, tokens) if whole.tokens > tokens else whole
            for whole, section in zip(wholes, sections, strict=True)
        ]

    longest = max((whole.tokens for whole in wholes), default=0)
    most = most_tokens(longest, lambda tokens: caps.allow(rest + Size.total(sizes(tokens))))
    for placed, whole, size in zip(pieces, wholes, sizes(max(most, SHORTEST)), strict=True):
        if size == whole:
            draft.restore(placed)
        elif size != draft.size_of(placed):
            draft.edit(placed, "shortened", size, reason)


def _choose_chunks(draft: Draft, caps: Caps, reason: Reason) -> None:
    """Keep the best chunks, whole, that fit. If none does, shorten the best."""
    ranked = sorted(draft.fresh, key=lambda each: float("inf") if each[1].score is None else -each[1].score)
    kept, empty = set(), draft.settled
    total = empty
    for placed in ranked:
        if caps.allow(empty + draft.fresh[placed]):  # One that would not fit even alone does not end the choice.
            if not caps.allow(total + draft.fresh[placed]):
                break
            kept.add(placed)
            total += draft.fresh[placed]
    for placed in ranked:
        if placed not in kept:
            draft.edit(placed, *least_size(placed[1], draft.rules.notes), reason)
    if ranked and not kept:
        rest, piece = draft.size - draft.size_of(ranked[0]), ranked[0][1]
        sized = functools.partial(piece.size.shrunk_to, piece.section)
        if (tokens := most_tokens(piece.size.tokens - 1, lambda n: caps.allow(rest + sized(n)))) >= SHORTEST:
            draft.edit(ranked[0], "shortened", sized(tokens), reason)
