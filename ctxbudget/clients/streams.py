"""Follow a reply as the caller reads it, and record the call when it ends, however it ends."""

import contextlib
import os
import re
import weakref
from collections.abc import AsyncIterator, Iterator
from typing import Any

from ctxbudget.clients.call import Call
from ctxbudget.clients.sse import DONE, Splitter, data_of, parsed
from ctxbudget.formats.parts import JSON
from ctxbudget.formats.tree import obj
from ctxbudget.steps import Job, run, run_async

_NULL_USAGE = re.compile(rb',\s*"usage"\s*:\s*null|"usage"\s*:\s*null\s*,')


class Progress:
    """How far one streamed reply has got. It is recorded as abandoned if `owner` is collected first."""

    def __init__(self, call: Call, owner: object = None) -> None:
        self.call = call
        self.body: JSON = {}
        self.output = self.done = False
        self._process = os.getpid()
        if owner is not None:
            self.tie_to(owner)

    def tie_to(self, owner: object) -> None:
        """Close when `owner` is collected."""
        weakref.finalize(owner, self.close)

    def see(self, event: JSON) -> None:
        """Take in one event."""
        progress = self.call.fmt.fold(self.body, event)
        if _error_in(event):
            self.call.finish("failed", self.call.read(self.body), error="error event in the stream")
        self.output |= progress == "output"
        self.done = progress == "done"

    def end(self) -> Job[None]:
        """The stream has no more events."""
        if self.done or not self.call.fmt.ends_with_event:
            yield from self.call.succeed(self.body)
        else:
            self.call.finish("failed", self.call.read(self.body), error="the stream ended early")

    def close(self) -> None:
        """The caller has let go of the stream."""
        if os.getpid() == self._process:
            self.call.finish("ok" if self.body.get("finished") else "abandoned", self.call.read(self.body))

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        """Record whatever interrupts the block."""
        try:
            yield
        except GeneratorExit:
            self.close()
            raise
        except BaseException as error:
            self.call.end_with(error, self.call.read(self.body))
            raise


def _error_in(event: JSON) -> Any:
    return event.get("error") or obj(event.get("response")).get("error") or (event.get("type") == "error" and event)


class Tap:
    """Stands between an httpx response and the SDK that reads it, so the SDK keeps its own stream types.

    Args:
        events: The body is server-sent events, and not one JSON document.
        hide_usage: Usage was asked for on the caller's behalf, so its traces are taken out again.
    """

    def __init__(self, call: Call, response: Any, *, events: bool, hide_usage: bool = False) -> None:
        self.call, self.events, self.hide_usage = call, events, hide_usage
        self.progress = Progress(call, response)
        self._pulling = False
        self._document = bytearray()
        self._response = response
        self._own = {name: getattr(response, name) for name in ("iter_bytes", "aiter_bytes", "close", "aclose")}
        self._resent: Any = None
        vars(response).update(iter_bytes=self._read, aiter_bytes=self._aread, close=self._close, aclose=self._aclose)

    def _rejection(self, event: JSON) -> str | None:
        """An error that comes before any output, and that a second request might therefore get past."""
        error = not self.progress.output and _error_in(event)
        return str(error) if error else None

    def _pass(self, raw: bytes, data: bytes, event: JSON) -> bytes:
        """Take in an event, and give what the caller should see of it."""
        if not self.events:
            self._document += raw
        elif data == DONE:
            self.progress.done = True
        elif event:
            self.progress.see(event)
        if self.hide_usage and "usage" in event:
            return b"" if event["usage"] and not event.get("choices") else _NULL_USAGE.sub(b"", raw)
        return raw

    def _pieces(self, splitter: Splitter, chunk: bytes | None) -> Iterator[tuple[bytes, bytes, JSON]]:
        if not self.events:
            yield chunk or b"", b"", {}
            return
        for raw in splitter.feed(chunk):
            data = data_of(raw)
            yield raw, data, parsed(data)

    def _end(self) -> Job[None]:
        return self.progress.end() if self.events else self.call.succeed(parsed(bytes(self._document)))

    def _switch(self, result: Any) -> bool:
        """Go on with the response of a second request, if one was sent. The first is then ours to close."""
        if result is not None:
            self._resent, self.progress.body, self._pulling = http_response(result), {}, True
        return result is not None

    def _read(self, *args: Any, **keywords: Any) -> Iterator[bytes]:
        source, splitter = self._own["iter_bytes"](*args, **keywords), Splitter()
        with self.progress.reading():
            while source:
                self._pulling = True
                chunk = next(source, None)
                self._pulling = False
                source = source if chunk is not None else None
                for raw, data, event in self._pieces(splitter, chunk):
                    if (rejection := self._rejection(event)) and self._switch(run(self.call.again(rejection))):
                        self._own["close"]()
                        source, splitter = self._resent.iter_bytes(), Splitter()
                        break
                    shown = self._pass(raw, data, event)
                    if self.progress.done:
                        run(self._end())
                    if shown:
                        yield shown
            run(self._end())

    async def _aread(self, *args: Any, **keywords: Any) -> AsyncIterator[bytes]:
        source, splitter = self._own["aiter_bytes"](*args, **keywords), Splitter()
        with self.progress.reading():
            while source:
                self._pulling = True
                chunk = await anext(source, None)
                self._pulling = False
                source = source if chunk is not None else None
                for raw, data, event in self._pieces(splitter, chunk):
                    if (rejection := self._rejection(event)) and self._switch(
                        await run_async(self.call.again(rejection))
                    ):
                        await self._own["aclose"]()
                        source, splitter = self._resent.aiter_bytes(), Splitter()
                        break
                    shown = self._pass(raw, data, event)
                    if self.progress.done:
                        await run_async(self._end())
                    if shown:
                        yield shown
            await run_async(self._end())

    def _release(self) -> None:
        """httpx closes a response itself at the end of its body, which is not the caller letting go."""
        if not self._pulling:
            self.progress.close()
            for name in self._own:  # The cycle through them would keep the request's body until a full collection.
                vars(self._response).pop(name, None)

    def _close(self) -> None:
        self._release()
        if self._resent and not self._pulling:
            self._resent.close()
        self._own["close"]()

    async def _aclose(self) -> None:
        self._release()
        if self._resent and not self._pulling:
            await self._resent.aclose()
        await self._own["aclose"]()


def http_response(result: Any) -> Any:
    """The httpx response behind what an SDK returned, or None for a parsed reply."""
    fields = getattr(result, "__dict__", {})
    candidates = (fields.get("http_response"), fields.get("response"), result)
    return next((each for each in candidates if hasattr(type(each), "iter_raw")), None)


def watch(call: Call, result: Any, *, stream: bool, hide_usage: bool = False) -> Job[Any]:
    """Record the call now or, if its reply is still to be read, when that has been. Gives `result` back."""
    response = http_response(result)
    if response is None:
        yield from call.succeed(result)
    elif not stream and response.is_closed:
        yield from call.succeed(parsed(response.content))
    else:
        Tap(call, response, events=stream, hide_usage=hide_usage)
    return result
