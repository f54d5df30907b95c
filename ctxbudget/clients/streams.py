"""Follow a reply as the caller reads it, and record the call when it ends, however it ends."""

import os
import weakref
from collections.abc import AsyncIterator, Iterator
from typing import Any

from ctxbudget.budget.effects import Job
from ctxbudget.budget.exchange.driver import Driver
from ctxbudget.core.tree import parsed


def abandon_with(owner: object, driver: Driver) -> None:
    """Record the call as abandoned if `owner` is collected before the reply ends. A forked copy records nothing."""
    process = os.getpid()
    weakref.finalize(owner, lambda: os.getpid() == process and driver.run(driver.exchange.abandon()))


class Tap:
    """Stands between an httpx response and the SDK that reads it, so the SDK keeps its own stream types.

    Args:
        events: The body is a stream of events, and not one JSON document.
    """

    def __init__(self, driver: Driver, response: Any, *, events: bool) -> None:
        self._driver, self._exchange, self._response = driver, driver.exchange, response
        self._stream = self._open(response) if events else None
        self._document = bytearray()
        self._pulling = False
        self._own = {name: getattr(response, name) for name in ("iter_bytes", "aiter_bytes", "close", "aclose")}
        self._resent: Any = None
        abandon_with(response, driver)
        vars(response).update(iter_bytes=self._read, aiter_bytes=self._aread, close=self._close, aclose=self._aclose)

    def _open(self, response: Any) -> Any:
        return self._exchange.open_stream(response.headers.get("content-type", ""))

    def _feed(self, chunk: bytes | None) -> bytes:
        """Take in a chunk, or None at the end, and give what the caller should see of it."""
        self._pulling = False
        if self._stream:
            return bytes(self._stream.feed(chunk))
        self._document += chunk or b""
        return chunk or b""

    def _switch(self, result: Any) -> bool:
        """Go on with the response of a second request, if one was sent. The first is then ours to close."""
        if result is not None:
            self._resent, self._pulling = http_response(result), True
            self._stream = self._open(self._resent)
        return result is not None

    def _has_ended(self, chunk: bytes | None) -> bool:
        ended = chunk is None or bool(self._stream and (self._stream.done or self._stream.error))
        return ended and not self._exchange.finished

    def _end(self) -> Job[Any]:
        return self._exchange.end_stream() if self._stream else self._exchange.succeed(parsed(bytes(self._document)))

    def _read(self, *args: Any, **keywords: Any) -> Iterator[bytes]:
        source, driver = self._own["iter_bytes"](*args, **keywords), self._driver
        chunk: bytes | None = b""
        with driver.recording_errors():
            while chunk is not None:
                self._pulling = True
                shown = self._feed(chunk := next(source, None))
                if self._stream and self._stream.paused:
                    if self._switch(driver.run(self._exchange.send_again())):
                        self._own["close"]()
                        source, chunk, self._pulling = self._resent.iter_bytes(), b"", False
                    shown += self._feed(b"")
                if self._has_ended(chunk):
                    driver.run(self._end())
                if shown:
                    yield shown

    async def _aread(self, *args: Any, **keywords: Any) -> AsyncIterator[bytes]:
        source, driver = self._own["aiter_bytes"](*args, **keywords), self._driver
        chunk: bytes | None = b""
        with driver.recording_errors():
            while chunk is not None:
                self._pulling = True
                shown = self._feed(chunk := await anext(source, None))
                if self._stream and self._stream.paused:
                    if self._switch(await driver.arun(self._exchange.send_again(), plans=True)):
                        await self._own["aclose"]()
                        source, chunk, self._pulling = self._resent.aiter_bytes(), b"", False
                    shown += self._feed(b"")
                if self._has_ended(chunk):
                    await driver.arun(self._end())
                if shown:
                    yield shown

    def _lets_go(self) -> bool:
        """Whether a close is the caller's. httpx also closes a response itself, at the end of its body."""
        if not self._pulling:
            for name in self._own:  # The cycle through them would keep the request's body until a full collection.
                vars(self._response).pop(name, None)
        return not self._pulling

    def _close(self) -> None:
        if self._lets_go():
            self._driver.run(self._exchange.abandon())
            if self._resent:
                self._resent.close()
        self._own["close"]()

    async def _aclose(self) -> None:
        if lets_go := self._lets_go():
            # Not awaited: a stream is often closed because its task is being cancelled.
            self._driver.run(self._exchange.abandon())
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
    if response is None:
        yield from driver.exchange.succeed(result)
    elif not stream and response.is_closed:
        yield from driver.exchange.succeed(parsed(response.content))
    else:
        Tap(driver, response, events=stream)
    return result
