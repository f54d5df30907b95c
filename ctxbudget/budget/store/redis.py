"""The store for a fleet."""

import itertools
import logging
from collections.abc import Callable, Sequence
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from ctxbudget.budget.store.entries import MemoryStore, ttl_in
from ctxbudget.budget.store.redis_counters import RedisCounters
from ctxbudget.core.backoff import Backoff
from ctxbudget.core.cache import Cache
from ctxbudget.core.errors import InvalidBudget

logger = logging.getLogger("ctxbudget")

_TIMEOUT, _COUNTERS_TIMEOUT = 0.25, 2
"""Seconds. A call can do without an entry, but is refused without its counters."""


def _client(url: str, timeout: float) -> Any:
    try:
        client = redis.Redis.from_url(
            url, socket_timeout=timeout, socket_connect_timeout=timeout, retry=Retry(NoBackoff(), 0)
        )
    except ValueError as error:
        raise InvalidBudget(f"store: the Redis URL cannot be used: {error}") from None
    client.connection_pool.connection_kwargs.pop("ttl", None)
    # The URL may be the app's own, and ask for text.
    client.connection_pool.connection_kwargs["decode_responses"] = False
    return client


class RedisStore:
    """Shared between processes. Entries expire unless used. If Redis is down or full, memory stands in."""

    def __init__(self, url: str) -> None:
        self._ttl, self._redis = ttl_in(url.partition("?")[2]), _client(url, _TIMEOUT)
        self.counters = RedisCounters(_client(url, _COUNTERS_TIMEOUT))
        self._local = MemoryStore()
        self._unsaved: Cache[bool] = Cache(2 << 20)
        self._backoff, self._warned = Backoff(2, 30), Backoff(60, 3600)

    def _run(self, queue: Callable[[Any], object]) -> list[Any]:
        """The replies to one pipeline of commands: none while Redis is down, and an exception for each it refuses."""
        if self._backoff.waiting:
            return []
        try:
            pipeline = self._redis.pipeline(transaction=False)
            queue(pipeline)
            replies: list[Any] = pipeline.execute(raise_on_error=False)
        except (redis.RedisError, OSError) as error:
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
        replies = self._run(lambda pipeline: [pipeline.set(key, value, ex=self._ttl) for key, value in values.items()])
        for key, reply in itertools.zip_longest(values, replies):
            self._unsaved.put(key, reply is not True, len(key))  # What Redis still has there is then out of date.

    def add(self, key: str, value: bytes) -> bytes:
        """Keep a value unless the key has one, and give the one that stands."""
        replies = self._run(lambda pipeline: pipeline.set(key, value, ex=self._ttl, nx=True).get(key))
        shared = replies[1] if replies and isinstance(replies[1], bytes) else None
        local = self._local.add(key, shared or value)
        return shared or local
