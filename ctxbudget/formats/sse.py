"""Split a byte stream into server-sent events without changing a byte of it."""

import re
from collections.abc import Iterator
from typing import Protocol

from ctxbudget.core.parts import JSON
from ctxbudget.core.tree import parsed

MAX_EVENT_BYTES = 64 << 20
END: JSON = {}
"""Stands for the `[DONE]` that closes some streams. It is told by identity."""
_BLANK_LINE = re.compile(rb"(?>\r\n|\r|\n){2}")


class Framing(Protocol):
    """How a stream's bytes divide into events."""

    def feed(self, chunk: bytes | None) -> Iterator[bytes]:
        """The events that a chunk completes, as they came. None is the end of the stream."""

    def decode(self, raw: bytes) -> JSON:
        """The object in an event, or an empty one."""


class ServerSentEvents:
    """Gives back exactly the bytes that it is fed, one event at a time."""

    def __init__(self) -> None:
        self._pending = bytearray()

    def feed(self, chunk: bytes | None) -> Iterator[bytes]:
        """The events that a chunk completes. None is the end of the stream."""
        pending, start = self._pending, 0
        searched = max(len(pending) - 3, 0)
        pending += chunk or b""
        while blank := _BLANK_LINE.search(pending, max(start, searched)):
            yield bytes(pending[start : (start := blank.end())])
        del pending[:start]
        if pending and (chunk is None or len(pending) > MAX_EVENT_BYTES):
            rest, self._pending = bytes(pending), bytearray()
            yield rest

    def decode(self, raw: bytes) -> JSON:
        """The object in an event's data field."""
        data = data_of(raw)
        return END if data == b"[DONE]" else parsed(data)


def data_of(event: bytes) -> bytes:
    """An event's data field."""
    lines = event.removeprefix(b"\xef\xbb\xbf").splitlines()
    return b"\n".join(line[5:] for line in lines if line.startswith(b"data:")).strip()
