"""Fresh retrieval: the chunks of the system prompt, the newest user message and the newest results.

They get the room that is left once all else is settled, in whole chunks, the best first.
"""

import bisect
from dataclasses import dataclass, field, replace

from ctxbudget.core.cut import Reason
from ctxbudget.core.size import NOTHING, Caps, Size
from ctxbudget.policies.draft import Draft, Placed
from ctxbudget.policies.reducers import REDUCERS
from ctxbudget.policies.shortening import MIN_SHORTENED, most_tokens


def _rank(placed: Placed) -> float:
    return float("inf") if placed[1].score is None else -placed[1].score


def _least(placed: Placed, wanted: Size, draft: Draft) -> Size:
    """A chunk that is smaller than its note is better left as it is."""
    least = REDUCERS[placed[1].kind].least(placed[1], draft.rules)
    return least if least.tokens <= wanted.tokens else wanted


@dataclass(slots=True)
class SystemChunks:
    """The system prompt's chunks, best first.

    They are chosen anew in every turn, so each choice looks only at those near the line between kept and dropped.

    Attributes:
        whole: All before this rank are sent whole.
        dropped: All from this rank on are dropped.
        full_size, least_size, size: Of them all if none were cut, if all were, and now.
    """

    ranked: list[Placed] = field(default_factory=list)
    whole: int = 0
    dropped: int = 0
    full_size: Size = NOTHING
    least_size: Size = NOTHING
    size: Size = NOTHING

    def add(self, placed: Placed, draft: Draft) -> None:
        """Take in a chunk. All are added before the first call, so copies can share `ranked`."""
        bisect.insort(self.ranked, placed, key=_rank)
        self.whole = self.dropped = len(self.ranked)
        self.size = self.full_size = self.full_size + placed[1].size
        self.least_size += _least(placed, placed[1].size, draft)

    def open_ranks(self, draft: Draft, caps: Caps, most: Size, least: Size, *, reopen: bool) -> range:
        """The ranks that a choice could change, if the request would be between two sizes without changing them."""
        start, end = self.whole, self.dropped
        for placed in self.ranked[start:end]:
            most += placed[1].size - draft.size_of(placed)
            least += _least(placed, placed[1].size, draft) - draft.size_of(placed)
        while start and not caps.allow(most):
            start -= 1
            most -= self._gain(start, draft)
        # A chunk that would not fit even alone does not end the choice, and so does not end the range.
        alone = least - self.size + self.least_size + Size.total(self._lost(draft))
        while reopen and end < len(self.ranked) and caps.allow(least):
            if caps.allow(alone + (gain := self._gain(end, draft))):
                least += gain
            end += 1
        return range(start, end)

    def _gain(self, rank: int, draft: Draft) -> Size:
        placed = self.ranked[rank]
        return placed[1].size - _least(placed, placed[1].size, draft)

    def _lost(self, draft: Draft) -> list[Size]:
        undecided = self.ranked[self.whole : self.dropped]
        return [draft.size_of(placed) - _least(placed, placed[1].size, draft) for placed in undecided]

    def chosen(self, ranks: range, draft: Draft, change: Size) -> None:
        """Note a choice among some ranks, which changed the size by this much."""
        self.size += change
        self.whole = next((rank for rank in ranks if self.ranked[rank] in draft.edits), ranks.stop)
        self.dropped = next((rank + 1 for rank in reversed(ranks) if draft.has_text(self.ranked[rank])), self.whole)


@dataclass(slots=True)
class FreshRetrieval:
    """The fresh chunks, by where they stand."""

    in_system: SystemChunks = field(default_factory=SystemChunks)
    in_question: list[Placed] = field(default_factory=list)
    in_results: list[Placed] = field(default_factory=list)

    def copy(self) -> "FreshRetrieval":
        """One that can be changed without changing this."""
        return FreshRetrieval(replace(self.in_system), self.in_question.copy(), self.in_results.copy())

    def size(self, draft: Draft) -> Size:
        """What they take now."""
        return self.in_system.size + draft.size_of_all(self.in_question + self.in_results)

    def is_empty(self, draft: Draft, *, reopen: bool) -> bool:
        """Whether there is nothing to choose from."""
        in_system = self.in_system.ranked if reopen else self.in_system.dropped
        return not in_system and not self._wanted(draft, self.in_question + self.in_results, reopen=reopen)

    def growth(self, draft: Draft, *, reopen: bool) -> Size:
        """By how much they would grow if there were room. Unless the choice is reopened, what was cut stays so."""
        if not reopen:
            return NOTHING
        wanted = self._wanted(draft, self.in_question + self.in_results, reopen=True)
        return self.in_system.full_size + Size.total(wanted.values()) - self.size(draft)

    @staticmethod
    def _wanted(draft: Draft, chunks: list[Placed], *, reopen: bool) -> dict[Placed, Size]:
        if reopen:
            return {placed: placed[1].size for placed in chunks if draft.counts(placed)}
        return {placed: draft.size_of(placed) for placed in chunks if draft.has_text(placed)}

    def choose(self, draft: Draft, caps: Caps, reason: Reason, *, reopen: bool) -> None:
        """Keep the best chunks, whole, that fit. If none does, shorten the best."""
        system, others = self.in_system, self._wanted(draft, self.in_question + self.in_results, reopen=reopen)
        without_others = draft.size - draft.size_of_all(list(others))
        most = without_others + Size.total(others.values())
        least = without_others + Size.total(_least(placed, size, draft) for placed, size in others.items())
        ranks = system.open_ranks(draft, caps, most, least, reopen=reopen)
        near = system.ranked[ranks.start : ranks.stop]
        before = draft.size_of_all(near)
        wanted = self._wanted(draft, near, reopen=reopen) | others
        # The chunks above the range stay whole, but whether a chunk fits on its own is judged without them.
        above = system.size - system.least_size - before + Size.total(_least(p, p[1].size, draft) for p in near)
        for placed, size in _sizes(draft, wanted, caps, above).items():
            _resize(draft, placed, size, reason)
        system.chosen(ranks, draft, draft.size_of_all(near) - before)


def _sizes(draft: Draft, wanted: dict[Placed, Size], caps: Caps, already_kept: Size) -> dict[Placed, Size]:
    """The size that each of the wanted chunks gets."""
    ranked = sorted(wanted, key=_rank)
    sizes = {placed: _least(placed, wanted[placed], draft) for placed in ranked}
    total = draft.size + Size.total(sizes[placed] - draft.size_of(placed) for placed in ranked)
    empty = total - already_kept
    for placed in ranked:
        more = wanted[placed] - sizes[placed]
        if caps.allow(empty + more):
            if not caps.allow(total + more):
                break
            sizes[placed], total = wanted[placed], total + more
    if total == empty and ranked:
        best, piece = ranked[0], ranked[0][1]
        rest = empty - sizes[best]
        tokens = most_tokens(
            wanted[best].tokens - 1, lambda n: caps.allow(rest + piece.size.shrunk_to(piece.section, n))
        )
        if tokens >= MIN_SHORTENED:
            sizes[best] = piece.size.shrunk_to(piece.section, tokens)
    return sizes


def _resize(draft: Draft, placed: Placed, size: Size, reason: Reason) -> None:
    piece, reducer = placed[1], REDUCERS[placed[1].kind]
    if size == draft.size_of(placed):
        return
    if size == piece.size:
        draft.put_back(placed)
    else:
        draft.edit(placed, reducer.action if size == reducer.least(piece, draft.rules) else "shortened", size, reason)
