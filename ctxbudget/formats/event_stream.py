"""Split AWS's binary event stream, in which Bedrock sends a reply, into events without changing a byte of it."""

import base64
import binascii
import re
from collections.abc import Iterator

from ctxbudget.core.parts import JSON
from ctxbudget.core.tree import parsed, string
from ctxbudget.formats.sse import MAX_EVENT_BYTES

AWS_EVENT_STREAM = "application/vnd.amazon.eventstream"
# A frame is its length, the length of its headers, a checksum, the headers, a payload and another checksum.
_NUMBER = 4
_PRELUDE = 3 * _NUMBER
_EVENT_TYPE = re.compile(rb":event-type\x07\x00(.)(\w+)", re.DOTALL)
"""The header's name, the type of a string, two bytes of length, and the value."""


class AwsEventStream:
    """A `Framing`. The SDK checks the checksums, so what is not a frame is only passed on."""

    def __init__(self) -> None:
        self._pending = bytearray()

    def feed(self, chunk: bytes | None) -> Iterator[bytes]:
        """The frames that a chunk completes. None is the end of the stream."""
        self._pending += chunk or b""
        while len(self._pending) >= (1 if chunk is None else _NUMBER):
            length = int.from_bytes(self._pending[:_NUMBER])
            if not _PRELUDE < length <= MAX_EVENT_BYTES:
                length = len(self._pending)
            if length > len(self._pending) and chunk is not None:
                return
            frame = bytes(self._pending[:length])
            del self._pending[:length]
            yield frame

    def decode(self, raw: bytes) -> JSON:
        """The event in a frame. An exception reads as the error event of Anthropic's own API."""
        start = _PRELUDE + int.from_bytes(raw[_NUMBER : 2 * _NUMBER])
        headers, payload = raw[_PRELUDE:start], parsed(raw[start:-_NUMBER])
        if b":exception-type" in headers or b":error-code" in headers:
            return {"type": "error", "error": payload or {"type": "api_error"}}
        if "bytes" not in payload:  # Converse names its event in a header, where boto3 makes that the key.
            name = _EVENT_TYPE.search(headers)
            return {name[2][: name[1][0]].decode(): payload} if name else {}
        try:
            return parsed(base64.b64decode(string(payload.get("bytes")).encode(errors="replace")))
        except binascii.Error:
            return {}
