"""Split a byte stream into server-sent events without changing a byte of it."""

import json
import re
from collections.abc import Iterator
from typing import Any

from ctxbudget.formats.parts import JSON
from ctxbudget.formats.tree import obj

MAX_EVENT_BYTES = 64 << 20
DONE = b"[DONE]"
_BLANK_LINE = re.compile(rb"(?>\r\n|\r|\n){2}")


class Splitter:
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


def data_of(event: bytes) -> bytes:
    """An event's data field."""
    lines = event.removeprefix(b"\xef\xbb\xbf").splitlines()
    return b"\n".join(line[5:] for line in lines if line.startswith(b"data:")).strip()


def parsed(data: bytes | str | None) -> JSON:
    """The JSON object in some data. Anything else is the SDK's to report, and is an empty one here."""
    try:
        value: Any = json.loads(data or "{}")
    except (ValueError, RecursionError):
        return {}
    return obj(value)
