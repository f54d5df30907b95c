"""What every store does with summaries and learned facts, and the store that keeps them in this process."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable
from urllib.parse import parse_qs

from ctxbudget.budget.store.counters import MemoryCounters
from ctxbudget.core.cache import Cache
from ctxbudget.core.errors import InvalidBudget

_DEFAULT_TTL = 7 * 24 * 3600


@runtime_checkable
class Store(Protocol):
    """Bytes by key. A store may forget anything, and must not raise."""

    def get_many(self, keys: Sequence[str]) -> list[bytes | None]:
        """The value of each key."""

    def set_many(self, values: dict[str, bytes]) -> None:
        """Keep values."""

    def add(self, key: str, value: bytes) -> bytes:
        """Keep a value unless the key has one, atomically, and give the one that stands."""


class MemoryStore:
    """The default. Summaries were paid for, so the churn of other entries does not push them out."""

    def __init__(self) -> None:
        self.counters = MemoryCounters()
        self._learned: Cache[bytes] = Cache(4 << 20)
        self._added: Cache[bytes] = Cache(32 << 20)

    def get_many(self, keys: Sequence[str]) -> list[bytes | None]:
        """The value of each key."""
        return [self._learned.get(key) or self._added.get(key) for key in keys]

    def set_many(self, values: dict[str, bytes]) -> None:
        """Keep values."""
        for key, value in values.items():
            # Copied, because a serializer's output may hold on to a far larger buffer.
            self._learned.put(key, bytes(memoryview(value)), len(key) + len(value))

    def add(self, key: str, value: bytes) -> bytes:
        """Keep a value unless the key has one, and give the one that stands."""
        return self._added.add(key, value, len(key) + len(value))


def ttl_in(query: str) -> int:
    """The seconds for which an unused entry is kept, given the query of a store's URL."""
    ttl = parse_qs(query).get("ttl", [str(_DEFAULT_TTL)])[0]
    if not ttl.isdecimal() or not int(ttl):
        raise InvalidBudget("store: `ttl` must be a positive number of seconds.")
    return int(ttl)
