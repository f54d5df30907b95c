"""Leave alone something that has just failed."""

import time
from collections.abc import Hashable

from ctxbudget.core.cache import Cache


class Backoff:
    """A wait that doubles with each failure in a row, after `grace` failures that are tried again at once."""

    def __init__(self, first: float, longest: float, grace: int = 0) -> None:
        self._first, self._longest, self._grace = first, longest, grace
        self._failures, self._until = 0, 0.0

    @property
    def waiting(self) -> bool:
        """Whether it is too early to try again."""
        return time.monotonic() < self._until

    def failed(self) -> None:
        """Note a failure. Those of calls that were already under way count as one."""
        if not self.waiting:
            self._failures += 1
            if (doublings := self._failures - self._grace - 1) >= 0:
                self._until = time.monotonic() + min(self._first * 2 ** min(doublings, 20), self._longest)

    def worked(self) -> None:
        """Note a success."""
        self._failures = 0


class Backoffs:
    """A `Backoff` for each of many things, in bounded memory."""

    def __init__(self, first: float, longest: float, grace: int = 0) -> None:
        self._settings = first, longest, grace
        self._failing: Cache[Backoff] = Cache(1 << 19)

    def waiting(self, key: Hashable) -> bool:
        """Whether it is too early to try this again."""
        backoff = self._failing.get(key)
        return backoff is not None and backoff.waiting

    def failed(self, key: Hashable) -> None:
        """Note a failure."""
        self._failing.add(key, Backoff(*self._settings), 300).failed()

    def worked(self, key: Hashable) -> None:
        """Note a success."""
        if backoff := self._failing.get(key):
            backoff.worked()
