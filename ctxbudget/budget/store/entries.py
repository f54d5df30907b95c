"""What every store does with summaries and learned facts, and the store that keeps them in this process."""

import itertools
from collections.abc import Sequence
from typing import Protocol, runtime_checkable
from urllib.parse import parse_qs

from ctxbudget.budget.store.counters import MemoryCounters
from ctxbudget.core.cache import Cache
from ctxbudget.core.errors import InvalidBudget

_DEFAULT_TTL = 7 * 24 * 3600
_FEWEST_OWNED = 1000
"""From this many keys on, the owners of entries that are gone are dropped each time that the number doubles."""


@runtime_checkable
class Store(Protocol):
    """Bytes by key. A store may forget anything, and must not raise."""

    def get_many(self, keys: Sequence[str]) -> list[bytes | None]:
        """The value of each key."""

    def set_many(self, values: dict[str, bytes]) -> None:
        """Keep values."""

    def add(self, key: str, value: bytes) -> bytes:
        """Keep a value unless the key has one, atomically, and give the one that stands."""


@runtime_checkable
class KnowsOwners(Protocol):
    """A store that can delete what one tenant's calls have left. An owner is from `keys.owners_of`."""

    def note_owners(self, keys: Sequence[str], owners: Sequence[str]) -> None:
        """Note that entries belong to each of these, besides any others. It must not raise."""

    def forget(self, owners: Sequence[str]) -> int:
        """Delete the entries that belong to all of these, and give their number. It raises if the store is down."""


class MemoryStore:
    """The default. Summaries were paid for, so the churn of other entries does not push them out."""

    def __init__(self) -> None:
        self.counters = MemoryCounters()
        self._learned: Cache[bytes] = Cache(4 << 20)
        self._added: Cache[bytes] = Cache(32 << 20)
        self._owners: dict[str, frozenset[str]] = {}
        self._pruned_at = _FEWEST_OWNED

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

    def note_owners(self, keys: Sequence[str], owners: Sequence[str]) -> None:
        """As for `KnowsOwners`."""
        for key in filter(self._has, keys):
            self._owners[key] = self._owners.get(key, frozenset()).union(owners)
        if len(self._owners) > self._pruned_at:
            for key in itertools.filterfalse(self._has, self._owners.copy()):
                self._owners.pop(key, None)
            self._pruned_at = max(2 * len(self._owners), _FEWEST_OWNED)

    def forget(self, owners: Sequence[str]) -> int:
        """As for `KnowsOwners`."""
        keys = [key for key, found in self._owners.copy().items() if found.issuperset(owners)]
        deleted = sum(map(self._has, keys))
        for key in keys:
            self._owners.pop(key, None)
            for cache in (self._learned, self._added):
                while key in cache:  # Each of its generations may have the key.
                    cache.take(key)
        return deleted

    def _has(self, key: str) -> bool:
        return key in self._learned or key in self._added


def ttl_in(query: str) -> int:
    """The seconds for which an unused entry is kept, given the query of a store's URL."""
    ttl = parse_qs(query).get("ttl", [str(_DEFAULT_TTL)])[0]
    if not ttl.isdecimal() or not int(ttl):
        raise InvalidBudget("store: `ttl` must be a positive number of seconds.")
    return int(ttl)
