"""How deep a cut must go so that the conversation costs no more than it would uncut.

A cut writes what it leaves to the cache again, and later calls repay that by reading less. So an early cut, or one
that follows cuts which have not yet paid off, leaves less than `compact_to`.
"""

from dataclasses import dataclass

from ctxbudget.core.size import Size
from ctxbudget.policies.draft import Draft

_READ, _WRITE = 0.1, 1.25
"""The usual prices of a cached token and of one that is written to the cache, where a plain one costs 1."""
_SHORT, _TO_COME = 22, 0.9
"""Most conversations end within the first many calls. For each call beyond those, this many more are expected."""
_CALLS_BETWEEN_CUTS, _OF_ALL_CALLS = 7, 0.1
"""A cut should last that many calls or, while that is less, this share of those so far. Then even in a small room
most of each prompt comes from the cache."""


@dataclass(slots=True)
class Bill:
    """What a conversation's cuts have saved so far.

    Attributes:
        whole: Its tokens without any cuts. Retrieval is left out throughout, as it comes and goes anyway.
    """

    whole: int
    calls: int = 0
    saved: float = 0

    def add_call(self, draft: Draft, previous: int) -> None:
        """Take in a call, which followed one with `previous` messages."""
        self.calls += 1
        self.saved += _READ * max(self.whole - draft.size.tokens + draft.size["retrieval"], 0)
        if (first := min(draft.touched, default=previous)) < previous:
            again = Size.total(draft.sizes[index] for index in range(first, previous) if index not in draft.gone)
            again += draft.recap * (first in draft.gone)
            self.saved -= (_WRITE - _READ) * (again.tokens - again["retrieval"])
        draft.touched.clear()

    def growth_between_cuts(self, floor: int) -> float:
        """The tokens that a cut should leave free."""
        return (self.whole - floor) * min(_CALLS_BETWEEN_CUTS / max(self.calls, 1), _OF_ALL_CALLS)

    def affordable(self, floor: int) -> float:
        """The tokens that a cut may leave beside those that it cannot touch."""
        saving = _READ * _TO_COME * max(self.calls - _SHORT, 0)
        return (self.saved + saving * (self.whole - floor)) / (_WRITE - _READ + saving)
