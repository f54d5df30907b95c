"""Give the room that is left to fresh retrieval and to oversized results.

The replay counts neither beyond a small claim, so no history goes for their sake. They are fitted only for the call
that is sent. They stand at its end, so that the next call, which fits them anew, loses little of the cache.
"""

import bisect
import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ctxbudget.core.message import Placed
from ctxbudget.core.size import NOTHING, Caps, Size
from ctxbudget.policies.cuts import CutPrompt, Edit, Move, editing
from ctxbudget.policies.forms.sizes import SHORTEST, least_size
from ctxbudget.policies.prompt import chunks_in
from ctxbudget.policies.rules import reason_for


class Ranking(NamedTuple):
    """The index of the question, and what puts chunks in order. That takes their text, which policies do not have."""

    asked: int
    best_first: Callable[[list[Placed]], list[Placed]]


def fit_fresh(now: CutPrompt, oversized: list[Placed], caps: Caps, added: Size, ranking: Ranking) -> CutPrompt:
    """The prompt that is sent. The replay has already taken out all reasoning that this could make invalid.

    Args:
        added: What the call's question brings back.
    """
    if now.fresh and (over := caps.passed_by(now.size + added + Size.total(now.fresh.values()))):
        like = Edit(None, NOTHING, reason_for(over[0]), ranking.asked)
        now = _with(now, _choose_chunks(now, ranking.best_first(list(now.fresh)), now.size + added, caps, like))
    if oversized:
        size = now.size + added + Size.total(now.fresh.values())
        now = _with(now, shorten_evenly(now, size, oversized, caps, now.cuts.edits[oversized[0]]))
    return now


def _with(now: CutPrompt, moves: Iterator[Move]) -> CutPrompt:
    edits = {**now.cuts.edits, **{placed: edit for move in moves for placed, edit in move.edits.items()}}
    return now.changed(edits={placed: edit for placed, edit in edits.items() if edit})


def most_tokens(most: int, fits: Callable[[int], bool]) -> int:
    """The largest number of tokens up to `most` that fits, or less than SHORTEST."""
    return SHORTEST - 1 + bisect.bisect_left(range(SHORTEST, most + 1), True, key=lambda tokens: not fits(tokens))


def shorten_evenly(now: CutPrompt, size: Size, pieces: list[Placed], caps: Caps, like: Edit) -> Iterator[Move]:
    """Give pieces the greatest common length at which a prompt that now has some size fits. Shorter ones are whole.

    Args:
        like: An edit with the reason and the question that theirs are to have.
    """
    rest = size - now.total(each for placed in pieces for each in (placed, *chunks_in(placed)))
    wholes = {placed: Size.total(each.size for each in (placed[1], *placed[1].chunks)) for placed in pieces}

    def at_most(tokens: int, placed: Placed) -> Size:
        whole = wholes[placed]
        return whole.shrunk_to(placed[1].section, tokens) if whole.tokens > tokens else whole

    longest = max((whole.tokens for whole in wholes.values()), default=0)
    most = most_tokens(longest, lambda tokens: caps.allow(rest + Size.total(at_most(tokens, each) for each in pieces)))
    for placed in pieces:
        if (shortened := at_most(max(most, SHORTEST), placed)) == wholes[placed]:
            yield from [editing(placed, None)] if placed in now.cuts.edits else []
        elif shortened != now.size_of(placed):
            yield editing(placed, like._replace(action="shortened", size=shortened))


def _choose_chunks(now: CutPrompt, ranked: list[Placed], settled: Size, caps: Caps, like: Edit) -> Iterator[Move]:
    """Keep the best chunks, whole, that fit. One that would not fit even alone gets what the others leave."""
    prompt, fresh, kept, total = now.prompt, now.fresh, set[Placed](), settled
    too_large = [each for each in ranked if not caps.allow(settled + fresh[each])]
    for placed in (each for each in ranked if caps.allow(settled + fresh[each])):
        more = fresh[placed] + prompt.size_of(placed) * bool(placed[1].note_section)  # The note stays for the others.
        if not caps.allow(total + (more if kept else fresh[placed])):
            break
        kept.add(placed)
        total += more
    for placed in (each for each in ranked if each not in kept):
        yield editing(placed, Edit(*least_size(placed[1], prompt.rules.notes), like.reason))
    if too_large and (too_large[0] == ranked[0] or len(kept) + len(too_large) == len(ranked)):
        piece, rest = too_large[0][1], total - prompt.size_of(too_large[0]) * (len(ranked) == 1)
        sized = functools.partial(piece.size.shrunk_to, piece.section)
        if (tokens := most_tokens(piece.size.tokens - 1, lambda n: caps.allow(rest + sized(n)))) >= SHORTEST:
            yield editing(too_large[0], like._replace(action="shortened", size=sized(tokens)))
