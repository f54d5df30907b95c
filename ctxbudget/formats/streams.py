"""Follow a streamed reply, event by event, while its bytes pass on to the caller."""

from collections import deque
from typing import Any

from ctxbudget.core.parts import JSON
from ctxbudget.formats.base import Format
from ctxbudget.formats.sse import END


class ReplyStream:
    """How far one streamed reply has got.

    Args:
        hide_usage: Usage was asked for on the caller's behalf, so its traces are taken out again.

    Attributes:
        body: What `Format.read_reply` needs of the events so far.
        error: The error that an event reported.
        paused: That error came before any output, so a second request might get past it. Its bytes, and any
            after them, are held back until the next `feed`.
        done: The closing event has come.
    """

    def __init__(self, fmt: Format, content_type: str = "", *, hide_usage: bool = False) -> None:
        self._fmt, self._framing, self._hide_usage = fmt, fmt.framing(content_type), hide_usage
        self._pending: deque[bytes] = deque()
        self._has_output = False
        self.body: JSON = {}
        self.error: Any = None
        self.paused = self.done = False

    def feed(self, chunk: bytes | None) -> bytes:
        """Take in bytes, or None at their end, and give those that the caller should see."""
        self._pending += self._framing.feed(chunk)
        shown, self.paused = [], False
        while self._pending:
            event = self._framing.decode(self._pending[0])
            had_error, had_output = self.error, self._has_output
            self.see(event)
            if self.error and not had_error and not had_output:
                self.paused = True
                break
            raw = self._pending.popleft()
            shown.append(self._fmt.without_usage(raw, event) if self._hide_usage else raw)
        return b"".join(shown)

    def see(self, event: JSON) -> None:
        """Take in one event that is already decoded."""
        if event is END:
            self.done = True
        elif event:
            progress = self._fmt.fold(self.body, event)
            self.error = self.error or self._fmt.error_in(event)
            self._has_output |= progress == "output"
            self.done |= progress == "done"

    @property
    def has_final_usage(self) -> bool:
        """Whether nothing that is still to come could change the bill."""
        return self.done or bool(self.body.get("finished"))
