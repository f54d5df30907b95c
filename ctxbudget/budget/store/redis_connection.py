"""Reach a Redis that may be one server or a cluster, which only its answers show."""

import functools
import re
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.exceptions import RedisClusterException
from redis.retry import Retry

from ctxbudget.core.errors import InvalidBudget

ERRORS = (redis.RedisError, RedisClusterException, OSError)
_PASSING = re.compile("ClusterDown|MasterDown|TryAgain|OutOfMemory|BUSY|LOADING")
"""Errors that say nothing of what kind of server it is."""
_NOT_FOR_THE_CLIENT = re.compile(r"(?<=[?&])(?:ttl|decode_responses)=[^&]*&?")
"""One option is ours. The other would give text for bytes, and is there if the URL is the app's own."""


class Connection:
    """It connects when it is first used. Until it has, each of its properties may raise one of ERRORS."""

    def __init__(self, url: str, timeout: float) -> None:
        self._url = _NOT_FOR_THE_CLIENT.sub("", url)
        self._options: dict[str, Any] = {"socket_timeout": timeout, "socket_connect_timeout": timeout}
        try:
            self._server = redis.Redis.from_url(self._url, retry=Retry(NoBackoff(), 0), **self._options)
        except ValueError as error:
            raise InvalidBudget(f"store: the Redis URL cannot be used: {error}") from None

    @functools.cached_property
    def has_slots(self) -> bool:
        """Whether the keys of one script have to share a hash slot. That is also so behind a cluster's proxy."""
        try:
            self._server.eval("return 1", 2, "ctxbudget:a", "ctxbudget:b")
        except redis.ResponseError as error:
            if _PASSING.search(said := f"{type(error).__name__} {error}"):
                raise
            return "slot" in said.lower()
        return False

    @functools.cached_property
    def client(self) -> Any:
        """For a cluster, one that sends each command to the node that has its key."""
        server: Any = self._server
        if not (self.has_slots and server.info("cluster").get("cluster_enabled")):
            return server
        return redis.RedisCluster.from_url(self._url, retry=Retry(NoBackoff(), 0), **self._options)

    def fill(self) -> float:
        """The share of its `maxmemory` that the fullest node uses. It is 0 with no limit, or where none is told."""
        client = self.client
        nodes = map(client.get_redis_connection, client.get_primaries()) if client is not self._server else [client]
        try:
            figures = [node.info("memory") for node in nodes]
        except redis.ResponseError:
            return 0
        return max((each["used_memory"] / each["maxmemory"] for each in figures if each.get("maxmemory")), default=0)
