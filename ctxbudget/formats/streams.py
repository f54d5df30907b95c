"""Follow a streamed reply, event by event, while its chunks pass on to the caller."""

import contextlib
import json
import math
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from ctxbudget.core.parts import JSON
from ctxbudget.core.tree import leaves
from ctxbudget.formats.base import Format
from ctxbudget.formats.sse import END, MAX_EVENT_BYTES, Framing

_WRITTEN_UNDER = frozenset({
    "content", "text", "delta", "thinking", "reasoning", "reasoning_content", "arguments", "partial_json", "input",
})  # fmt: skip
"""The keys under which streams have what the model writes."""
_SIGNS_OF_OUTPUT = _WRITTEN_UNDER | {"name", "refusal", "data", "url"}
_BYTES_PER_TOKEN = 2
"""Prose has about four, and digits and code have more than this."""


class SdkEvents:
    """A `Framing` for an SDK that gives one event at a time. `decode` reads one of its objects."""

    def __init__(self, decode: Callable[[Any], JSON]) -> None:
        self.decode = decode

    def feed(self, chunk: Any) -> Iterator[Any]:
        """The chunk itself."""
        return iter(() if chunk is None else (chunk,))


class ReplyStream:
    """How far one streamed reply has got.

    Args:
        framing: What divides it into events. With none, it is one JSON document that arrives in parts.
        hide_usage: Usage was asked for on the caller's behalf, so its traces are taken out of the bytes again.
        measures: Keep `tokens_seen`, which takes time.

    Attributes:
        tokens_seen: No fewer than the model has written into the events so far.
        has_text: The model has written anything into them, be it a call or reasoning.
        body: What `Format.reply` needs of the reply so far.
        error: The error that an event reported.
        paused: That error came before any output, so a second request might get past it. Its event, and any
            after it, are held back until `resume`.
        done: The closing event, or the end of the document, has come.
    """

    def __init__(
        self, fmt: Format, framing: Framing | SdkEvents | None, *, hide_usage: bool = False, measures: bool = False
    ) -> None:
        self._fmt, self._framing, self._hide_usage = fmt, framing, hide_usage
        self._pending: deque[tuple[Any, JSON]] = deque()
        self._document = bytearray()
        self._has_output, self._measures, self.tokens_seen = False, measures, 0
        self.body: Any = {}
        self.error: Any = None
        self.paused = self.done = self.has_text = False

    def feed(self, chunk: Any) -> list[Any]:
        """Take in a chunk, or None at the end, and give the chunks that the caller should see."""
        if self._framing is None:
            return self._feed_document(chunk)
        self._pending += ((raw, self._framing.decode(raw)) for raw in self._framing.feed(chunk))
        return self.resume()

    def resume(self) -> list[Any]:
        """The chunks that are waiting, as far as a new error."""
        shown, self.paused = [], False
        while self._pending:
            raw, event = self._pending[0]
            is_untouched = not self.error and not self._has_output
            self._see(event)
            if self.error and is_untouched:
                self.paused = True
                break
            self._pending.popleft()
            shown.append(self._fmt.without_usage(raw, event) if self._hide_usage else raw)
        return shown if isinstance(self._framing, SdkEvents) else list(filter(None, [b"".join(shown)]))

    def pause_at(self, error: Any) -> bool:
        """Take in an error that an SDK raised in place of an event, if no output has come yet."""
        if not self._has_output:
            self.error, self.paused = error, True
        return self.paused

    def _see(self, event: JSON) -> None:
        if event is END:
            self.done = True
        elif event:
            stage = self._fmt.fold(self.body, event)
            self.error = self.error or self._fmt.error_in(event)
            self._has_output |= stage == "output" and not self.error
            self.has_text = self.has_text or has_text(event)
            self.tokens_seen += _tokens_in(event) if self._measures else 0
            self.done |= stage == "done"

    def _feed_document(self, chunk: bytes | None) -> list[bytes]:
        if chunk is not None:
            self._document += chunk if len(self._document) <= MAX_EVENT_BYTES else b""
            return [chunk]
        with contextlib.suppress(ValueError, RecursionError):  # That is for the caller to report.
            self.body = json.loads(self._document)
            self.has_text = has_text(self.body)
        self.done = True
        return []

    @property
    def has_final_usage(self) -> bool:
        """Whether nothing that is still to come could change the bill."""
        return self.done or bool(self.body.get("finished"))

    @property
    def has_events(self) -> bool:
        """Whether it comes as the model writes it. A document comes only once that is done."""
        return self._framing is not None

    @property
    def was_rejected(self) -> bool:
        """Whether it reported an error before any output."""
        return bool(self.error) and not self._has_output


def has_text(reply: Any) -> bool:
    """Whether a reply, or one of its events, holds anything that the model wrote. A call may have only its name."""
    return any(text.strip() for path, text in leaves(reply) if path and path[-1] in _SIGNS_OF_OUTPUT)


def _tokens_in(event: JSON) -> int:
    written = sum(len(text.encode(errors="replace")) for path, text in leaves(event) if path[-1] in _WRITTEN_UNDER)
    return math.ceil(written / _BYTES_PER_TOKEN)
