"""Level 2: the provider's count endpoint, reached through the caller's own client."""

import functools
from collections.abc import Callable
from typing import Any

from ctxbudget.backoff import Backoff
from ctxbudget.formats.parts import JSON
from ctxbudget.formats.tree import number, obj
from ctxbudget.lru import Cache
from ctxbudget.steps import Job, Step

TIMEOUT = 3.0
"""Seconds to wait for a count. It is asked once, with no retry."""

Ask = Callable[[JSON], Any]
"""Posts a body to the count endpoint and gives the reply's JSON, or an awaitable of it."""


def describe(error: BaseException) -> str:
    """An error's type and HTTP status. Its message is left out, because it may quote the prompt."""
    status = getattr(error, "status_code", None) or getattr(error, "code", None)
    return f"{type(error).__name__} {status}" if isinstance(status, int) else type(error).__name__


class Endpoints:
    """Which count endpoints are worth asking just now."""

    def __init__(self) -> None:
        self._backoffs: Cache[Backoff] = Cache(1 << 18)

    def _backoff(self, key: str) -> Backoff:
        return self._backoffs.get(key) or self._backoffs.add(key, Backoff(30, 900), 200)

    def available(self, key: str) -> bool:
        """False for a while after a failure."""
        return not self._backoff(key).waiting

    def count(self, key: str, ask: Ask, body: JSON, events: list[str]) -> Job[int | None]:
        """The provider's count, or None with the failure noted in `events`."""
        try:
            reply = obj((yield Step(functools.partial(ask, body))))
            tokens, failure = number(reply.get("input_tokens") or reply.get("totalTokens")), "no count in the reply"
        except Exception as error:
            tokens, failure = 0, describe(error)
        if tokens:
            self._backoff(key).worked()
            return tokens
        self._backoff(key).failed()
        events.append(f"count_endpoint_failed: {failure}")
        return None
