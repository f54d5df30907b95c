"""Follow an httpx response as an SDK reads it, and record the call when it ends, however it ends."""

from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from ctxbudget.budget.effects import Job
from ctxbudget.budget.exchange.driver import Driver
from ctxbudget.budget.exchange.follower import Follower, Source, abandon_with
from ctxbudget.core.tree import parsed


class Tap:
    """Stands between an httpx response and the SDK that reads it, so the SDK keeps its own stream types.

    Args:
        events: The body is a stream of events, and not one JSON document.
    """

    def __init__(self, driver: Driver, response: Any, *, events: bool) -> None:
        self._driver, self._response, self._events = driver, response, events
        self._own = {name: getattr(response, name) for name in ("iter_bytes", "aiter_bytes", "close", "aclose")}
        self._follower: Follower | None = None
        self._resent: Any = None
        abandon_with(response, driver)
        vars(response).update(iter_bytes=self._read, aiter_bytes=self._aread, close=self._close, aclose=self._aclose)

    def _follow(self, chunks: Any, read_again: Callable[[], Any]) -> Follower:
        def source_of(result: Any) -> Source:
            response = http_response(result)
            self._resent = None if response is self._response else response
            content_type = response.headers.get("content-type", "") if self._events else None
            return Source(read_again() if self._resent else chunks, content_type)

        self._follower = Follower(self._driver, self._response, source_of)
        return self._follower

    def _read(self, *args: Any, **keywords: Any) -> Iterator[bytes]:
        def read_again() -> Iterator[bytes]:
            self._own["close"]()
            yield from self._resent.iter_bytes()

        with self._driver.recording_errors():
            yield from self._follow(self._own["iter_bytes"](*args, **keywords), read_again)

    async def _aread(self, *args: Any, **keywords: Any) -> AsyncIterator[bytes]:
        async def read_again() -> AsyncIterator[bytes]:
            await self._own["aclose"]()
            async for chunk in self._resent.aiter_bytes():
                yield chunk

        with self._driver.recording_errors():
            async for chunk in self._follow(self._own["aiter_bytes"](*args, **keywords), read_again):
                yield chunk

    def _lets_go(self) -> bool:
        """Whether a close is the caller's. httpx also closes a response itself, at the end of its body."""
        if self._follower and self._follower.is_waiting:
            return False
        # The cycles through these would keep the request's body until a full collection.
        self._follower = None
        for name in self._own:
            vars(self._response).pop(name, None)
        return True

    def _close(self) -> None:
        if self._lets_go():
            self._driver.run(self._driver.exchange.abandon())
            if self._resent:
                self._resent.close()
        self._own["close"]()

    async def _aclose(self) -> None:
        if lets_go := self._lets_go():
            # Not awaited: a stream is often closed because its task is being cancelled.
            self._driver.run(self._driver.exchange.abandon())
            if self._resent:
                await self._resent.aclose()
        await self._own["aclose"]()
        if lets_go:
            await self._driver.wait_for_callbacks()


def http_response(result: Any) -> Any:
    """The httpx response behind what an SDK returned, or None for a parsed reply."""
    fields = getattr(result, "__dict__", {})
    candidates = (fields.get("http_response"), fields.get("response"), result)
    return next((each for each in candidates if hasattr(type(each), "iter_raw")), None)


def watch(driver: Driver, result: Any, *, stream: bool) -> Job[Any]:
    """Record the call now or, if its reply is still to be read, when that has been. Gives `result` back."""
    response = http_response(result)
    if driver.exchange.finished:
        return result
    if response is None:
        yield from driver.exchange.succeed(result)
    elif not stream and response.is_closed:
        yield from driver.exchange.succeed(parsed(response.content))
    else:
        Tap(driver, response, events=stream)
    return result
