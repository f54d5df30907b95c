"""A cache bounded in bytes."""

import os
import threading
import time
import weakref
from collections.abc import Hashable, Iterable
from typing import Any, Generic, Literal, TypeVar

from ctxbudget.core.errors import InvalidBudget

V = TypeVar("V")
_ENTRY_BYTES = 200
_SMALL, _GENERATION_SECONDS = 16 << 20, 600
"""A generation of more than these bytes also ends after this long. So a large bound is only used by live traffic."""
_SETTING, _DEFAULT_MEGABYTES = "CTXBUDGET_CACHE_MB", 640
_SHARES = {"messages": 0.4, "replays": 0.3, "cut_parts": 0.08, "written": 0.22}
"""Each step of a conversation of 100,000 tokens uses 0.6, 0.46 and 0.1 MB of the first three. By default, one
generation of each holds that for 200 of them. The last is used only by cuts and new questions."""
_instances: "weakref.WeakSet[Cache[Any]]" = weakref.WeakSet()


class Cache(Generic[V]):
    """Keeps what was used recently, in two generations.

    A hit in the recent one is a bare dict look-up with no lock and no reordering, which is what a call with
    hundreds of messages can afford. When it has taken half of the bytes, it replaces the older generation.
    """

    def __init__(self, max_bytes: int) -> None:
        self._recent: dict[Hashable, tuple[V, int]] = {}
        self._older: dict[Hashable, tuple[V, int]] = {}
        self._half, self._bytes, self._since = max_bytes // 2, 0, time.monotonic()
        self._lock = threading.RLock()
        _instances.add(self)

    def __contains__(self, key: Hashable) -> bool:
        return key in self._recent or key in self._older

    def get(self, key: Hashable) -> V | None:
        """The value, if it is still here."""
        if entry := self._recent.get(key):
            return entry[0]
        if key not in self._older:
            return None
        with self._lock:
            if entry := self._recent.get(key) or self._older.pop(key, None):
                self.put(key, entry[0], entry[1] - _ENTRY_BYTES)
        return entry[0] if entry else None

    def get_many(self, keys: Iterable[Hashable]) -> list[V | None]:
        """The value of each key."""
        recent = self._recent.get
        return [entry[0] if (entry := recent(key)) else self.get(key) for key in keys]

    def take(self, key: Hashable) -> V | None:
        """The value, which is no longer kept. Only one thread gets it."""
        with self._lock:
            if entry := self._recent.pop(key, None):
                self._bytes -= entry[1]
            entry = self._older.pop(key, None) if entry is None else entry
        return entry[0] if entry else None

    def put(self, key: Hashable, value: V, size: int) -> None:
        """Keep a value that takes about `size` bytes."""
        if (size := size + _ENTRY_BYTES) > self._half:
            return
        with self._lock:
            if replaced := self._recent.get(key):
                self._bytes -= replaced[1]
            now = time.monotonic()
            if self._bytes + size > self._half or (self._bytes > _SMALL and now > self._since + _GENERATION_SECONDS):
                self._older, self._recent, self._bytes, self._since = self._recent, {}, 0, now
            self._recent[key] = value, size
            self._bytes += size

    def add(self, key: Hashable, value: V, size: int) -> V:
        """Keep a value unless the key has one, and give the one that stands."""
        with self._lock:
            if (existing := self.get(key)) is not None:
                return existing
            self.put(key, value, size)
            return value

    def clear(self) -> None:
        """Forget everything."""
        with self._lock:
            self._recent, self._older, self._bytes = {}, {}, 0


def share_of_total(name: Literal["messages", "replays", "cut_parts", "written"]) -> int:
    """The bytes for one of the process's large caches."""
    megabytes = os.environ.get(_SETTING) or str(_DEFAULT_MEGABYTES)
    if not megabytes.isdecimal():
        raise InvalidBudget(f"{_SETTING}: give a whole number of megabytes, such as 256; got {megabytes!r:.60}.")
    return int((int(megabytes) << 20) * _SHARES[name])


def clear_all() -> None:
    """Forget what every cache holds, as if the process were new. For tests and benchmarks."""
    for cache in _instances:
        cache.clear()


def _renew_locks() -> None:
    """A thread that held a lock at a fork does not exist in the child."""
    for cache in _instances:
        cache._lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_locks)
