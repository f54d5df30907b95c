"""The store for a fleet."""

import itertools
import logging
import time
from collections.abc import Callable, Sequence
from typing import Any

from ctxbudget.budget.store.entries import MemoryStore, ttl_in
from ctxbudget.budget.store.keys import PREFIX
from ctxbudget.budget.store.redis_connection import ERRORS, Connection
from ctxbudget.budget.store.redis_counters import RedisCounters
from ctxbudget.core.backoff import Backoff
from ctxbudget.core.cache import Cache

logger = logging.getLogger("ctxbudget")

_TIMEOUT, _COUNTERS_TIMEOUT = 0.25, 2
"""Seconds. A call can do without an entry, but is refused without its counters."""
_FULL_FOR_LEARNED, _FULL_FOR_PAID = 0.8, 0.95
"""Where there are caps, the shares of `maxmemory` from which entries stay in this process. A Redis that is full
either refuses the counters or evicts them."""
_WRITES_BETWEEN_LOOKS = 20
_OWNER = f"{PREFIX}owner:"
"""A sorted set has the keys of one owner's entries, each under the time at which it was last noted."""


class RedisStore:
    """Shared between processes. Entries expire unless used. If Redis is down or full, memory stands in."""

    def __init__(self, url: str) -> None:
        self._ttl, self._redis = ttl_in(url.partition("?")[2]), Connection(url, _TIMEOUT)
        self._patient = Connection(url, _COUNTERS_TIMEOUT)
        self.counters = RedisCounters(self._patient)
        self._local = MemoryStore()
        self._unsaved: Cache[bool] = Cache(2 << 20)
        self._backoff, self._warned = Backoff(2, 30), Backoff(60, 3600)
        self._fill, self._writes = 0.0, itertools.count()

    def _has_room(self, most: float) -> bool:
        """Whether a write would leave enough to the counters."""
        if self.counters.are_in_use and next(self._writes) % _WRITES_BETWEEN_LOOKS == 0:
            self._fill = self._redis.fill()
        if self._fill > most and not self._warned.waiting:
            logger.warning("Redis is nearly full, so its rest is kept for caps. Using this process's memory.")
            self._warned.failed()
        return self._fill <= most

    def _run(self, queue: Callable[[Any], object]) -> list[Any]:
        """The replies to one pipeline of commands: none while Redis is down, and an exception for each it refuses."""
        if self._backoff.waiting:
            return []
        try:
            pipeline = self._redis.client.pipeline(transaction=False)
            queue(pipeline)
            replies: list[Any] = pipeline.execute(raise_on_error=False)
        except ERRORS as error:
            logger.warning("Redis did not answer (%s). Using this process's memory for now.", type(error).__name__)
            self._backoff.failed()
            return []
        self._backoff.worked()
        refusal = next((reply for reply in replies if isinstance(reply, Exception)), None)
        if refusal and not self._warned.waiting:
            logger.warning("Redis refused a command (%s). Using this process's memory.", type(refusal).__name__)
            self._warned.failed()
        return replies

    def get_many(self, keys: Sequence[str]) -> list[bytes | None]:
        """The value of each key. Reading an entry renews it."""
        shared = self._run(lambda pipeline: [pipeline.getex(key, ex=self._ttl) for key in keys])
        found = itertools.zip_longest(shared, self._local.get_many(keys), self._unsaved.get_many(keys))
        return [value if isinstance(value, bytes) and not (newer and local) else local for value, local, newer in found]

    def set_many(self, values: dict[str, bytes]) -> None:
        """Keep values."""
        self._local.set_many(values)

        def write(pipeline: Any) -> None:
            for key, value in values.items() if self._has_room(_FULL_FOR_LEARNED) else ():
                pipeline.set(key, value, ex=self._ttl)

        replies = self._run(write)
        for key, reply in itertools.zip_longest(values, replies):
            self._unsaved.put(key, reply is not True, len(key))  # What Redis still has there is then out of date.

    def add(self, key: str, value: bytes) -> bytes:
        """Keep a value unless the key has one, and give the one that stands."""

        def write(pipeline: Any) -> None:
            if self._has_room(_FULL_FOR_PAID):
                pipeline.set(key, value, ex=self._ttl, nx=True)
            pipeline.get(key)

        replies = self._run(write)
        shared = replies[-1] if replies and isinstance(replies[-1], bytes) else None
        local = self._local.add(key, shared or value)
        return shared or local

    def note_owners(self, keys: Sequence[str], owners: Sequence[str]) -> None:
        """As for `KnowsOwners`. The list outlasts its entries, since to read one renews it."""
        self._local.note_owners(keys, owners)
        now, lifetime = time.time(), 2 * self._ttl
        saved = [key for key, is_unsaved in zip(keys, self._unsaved.get_many(keys), strict=True) if not is_unsaved]

        def write(pipeline: Any) -> None:
            for name in (_OWNER + owner for owner in owners if saved):
                pipeline.zadd(name, dict.fromkeys(saved, now))
                pipeline.zremrangebyscore(name, "-inf", now - lifetime)
                pipeline.expire(name, lifetime)

        self._run(write)

    def forget(self, owners: Sequence[str]) -> int:
        """As for `KnowsOwners`."""
        self._local.forget(owners)
        client, names = self._patient.client, [_OWNER + owner for owner in owners]
        keys = set.intersection(*({key for key, _ in client.zscan_iter(name, count=1000)} for name in names))
        pipeline = client.pipeline(transaction=False)
        for key in keys:
            pipeline.delete(key)
        for name, key in itertools.product(names, keys):
            pipeline.zrem(name, key)
        return sum(pipeline.execute()[: len(keys)])
