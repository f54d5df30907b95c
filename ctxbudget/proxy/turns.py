"""Share the proxy's threads and memory, so that no caller's large requests hold up another's, or its own small ones."""

import bisect
import contextlib
import weakref
from collections.abc import Hashable, Iterator

import anyio

from ctxbudget.proxy.admission import Rejected

_LANE_ENDS = (64 << 10, 768 << 10)
"""Bytes. Requests wait only behind those of a like size."""
_THREADS_BY_LANE = (8, 2, 1)
"""A small request mostly waits for the store. Each large one slows all others, as they share one interpreter."""
MAX_WAITING_BYTES = 256 << 20
"""Of one caller's requests that have not been sent on yet."""


class Share:
    """That of one caller. Its large and compressed bodies take turns at `parsing`."""

    def __init__(self) -> None:
        self._limiters = [anyio.CapacityLimiter(threads) for threads in _THREADS_BY_LANE]
        self._waiting_bytes, self.parsing = 0, anyio.CapacityLimiter(1)

    def limiter(self, size: int) -> anyio.CapacityLimiter:
        """Where a request of this many bytes waits for a thread."""
        return self._limiters[bisect.bisect(_LANE_ENDS, size)]

    @contextlib.contextmanager
    def holding(self, size: int) -> Iterator[None]:
        """Count bytes as waiting for the length of the block."""
        if self._waiting_bytes + size > MAX_WAITING_BYTES:
            raise Rejected(429, f"This caller has over {MAX_WAITING_BYTES >> 20} MB of requests waiting here.")
        self._waiting_bytes += size
        try:
            yield
        finally:
            self._waiting_bytes -= size


class Shares:
    """That of each caller with a request under way."""

    def __init__(self) -> None:
        self._shares: weakref.WeakValueDictionary[Hashable, Share] = weakref.WeakValueDictionary()

    def of(self, caller: Hashable) -> Share:
        """It lasts as long as it is held."""
        return self._shares.get(caller) or self._shares.setdefault(caller, Share())
