"""The one loop that reads a streamed reply, for every SDK and for the proxy."""

import os
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple, Self

from ctxbudget.budget.effects import Job
from ctxbudget.budget.exchange.driver import Driver
from ctxbudget.core.parts import JSON


class Source(NamedTuple):
    """A reply to read: a sync or an async iterator of its chunks. The rest is as for `Exchange.open_stream`."""

    chunks: Any
    content_type: str | None = None
    decode: Callable[[Any], JSON] | None = None


class Follower:
    """Iterates over the chunks that the caller should see, sync or async as its source does.

    It sends the call again if the stream opens with an error that can be mended. The call is recorded before its
    last chunk is given, as a caller may hang up on that. What a cancelled read means is for the caller to record.

    Args:
        reply: The answer to `Send`.
        source_of: How to read such an answer.

    Attributes:
        is_waiting: It is asking its source for a chunk.
    """

    def __init__(self, driver: Driver, reply: Any, source_of: Callable[[Any], Source]) -> None:
        self._driver, self._exchange, self._source_of = driver, driver.exchange, source_of
        self._shown: deque[Any] = deque()
        self.is_waiting = False
        self._open(reply)

    def _open(self, reply: Any) -> None:
        self._chunks, content_type, decode = self._source_of(reply)
        self._stream, self._has_more = self._exchange.open_stream(content_type, decode), True

    def _take(self, chunk: Any) -> bool:
        """Take in a chunk, or None at the end, and say whether `_settle` has anything to do."""
        stream, self._has_more, self.is_waiting = self._stream, chunk is not None, False
        self._shown += stream.feed(chunk)
        return bool(chunk is None or stream.done or stream.error) and not self._exchange.finished

    def _reopen(self) -> Job[bool]:
        """Send a mended request, if there is one, and read its reply from now on."""
        if (second := (yield from self._exchange.send_again())) is not None:
            self._open(second)
        return second is not None

    def _settle(self) -> Job[None]:
        if self._stream.paused:
            if (yield from self._reopen()):
                return
            self._shown += self._stream.resume()
        yield from self._exchange.end_stream()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        with self._driver.recording_errors(Exception):
            while self._has_more and not self._shown:
                self.is_waiting = True
                try:
                    chunk = next(self._chunks, None)
                except Exception as error:
                    if not (self._exchange.pause_if_rejected(error) and self._driver.run(self._reopen())):
                        raise
                    continue
                if self._take(chunk):
                    self._driver.run(self._settle())
        if not self._shown:
            raise StopIteration
        return self._shown.popleft()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        with self._driver.recording_errors(Exception):
            while self._has_more and not self._shown:
                self.is_waiting = True
                try:
                    chunk = await anext(self._chunks, None)
                except Exception as error:
                    if not (
                        self._exchange.pause_if_rejected(error) and await self._driver.arun(self._reopen(), plans=True)
                    ):
                        raise
                    continue
                if self._take(chunk):
                    await self._driver.arun(self._settle(), plans=self._stream.paused)
        if not self._shown:
            raise StopAsyncIteration
        return self._shown.popleft()


def abandon_with(owner: object, driver: Driver) -> None:
    """Record the call as abandoned if `owner` is collected before the reply ends. A forked copy records nothing."""
    process = os.getpid()
    weakref.finalize(owner, lambda: os.getpid() == process and driver.run(driver.exchange.abandon()))
