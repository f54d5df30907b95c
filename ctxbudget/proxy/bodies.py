"""Read the body of a model call, within limits on its size and on time."""

import asyncio
import contextlib
import gzip
import io
import json
import re
import zlib
from collections.abc import Callable
from typing import NamedTuple

import pydantic_core
import zstandard
from aiohttp import web

from ctxbudget.budget.exchange import loops
from ctxbudget.core.parts import JSON
from ctxbudget.proxy.admission import Rejected
from ctxbudget.proxy.turns import Share

MAX_BYTES = 64 << 20
"""Before and after decompression."""
MAX_VALUES = 2_000_000
"""Each value of JSON takes up to a hundred times its bytes once parsed, and parsing stalls every other call."""
_QUICK_BYTES = 1 << 20
"""A plain body up to this size is parsed sooner than it could be handed to a thread and back."""
FORM = "multipart/form-data"
_FIELD = re.compile(rb'; ?name="?(\w{1,40})"?\r\n(?:[^\r\n]{1,200}\r\n){0,3}\r\n([^\r]{0,32000}+)')
_TOO_LARGE = f"The request is larger than this proxy's limit of {MAX_BYTES >> 20} MB."
_DECODERS: dict[str, Callable[[bytes], bytes]] = {
    "identity": lambda data: data,
    "gzip": lambda data: gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_BYTES + 1),
    "deflate": lambda data: zlib.decompressobj().decompress(data, MAX_BYTES + 1),
    "zstd": lambda data: zstandard.ZstdDecompressor().stream_reader(data, read_across_frames=True).read(MAX_BYTES + 1),
}


class Body(NamedTuple):
    """A body as it came, the object in it, and its size once decompressed."""

    data: bytes
    parsed: JSON
    size: int


async def read_body(
    request: web.BaseRequest, patience: float, share: Share, waiting: contextlib.ExitStack, is_form: bool = False
) -> Body:
    """Read a request's body. Its bytes count against the caller's share until `waiting` is closed.

    Of a form, the short fields of text are read.
    """
    encoding = request.headers.get("Content-Encoding", "identity").lower()
    if encoding not in _DECODERS:
        raise Rejected(415, f"This proxy reads these values of Content-Encoding: {', '.join(_DECODERS)}.")
    if (request.content_length or 0) > MAX_BYTES:
        raise Rejected(413, _TOO_LARGE)
    chunks, size = [], 0
    try:
        async with asyncio.timeout(patience):
            async for chunk in request.content.iter_any():
                waiting.enter_context(share.holding(len(chunk)))
                chunks.append(chunk)
                if (size := size + len(chunk)) > MAX_BYTES:
                    raise Rejected(413, _TOO_LARGE)
    except TimeoutError:
        raise Rejected(408, f"The request's body took more than {patience:g} seconds to arrive.") from None
    data = b"".join(chunks)
    if is_form:
        return Body(data, {name.decode(): text.decode(errors="replace") for name, text in _FIELD.findall(data)}, size)
    if encoding == "identity" and size <= _QUICK_BYTES:
        return _parse(data, encoding)
    # What is compressed may be of any size, but parsing is brief, so it need not wait for large requests to be cut.
    body = await loops.compute(_parse, data, encoding, limiter=share.parsing)
    waiting.enter_context(share.holding(max(body.size - size, 0)))
    return body


def _parse(data: bytes, encoding: str) -> Body:
    try:
        if len(decoded := _DECODERS[encoding](data)) > MAX_BYTES:
            raise Rejected(413, _TOO_LARGE)
        if len(decoded) > MAX_VALUES and sum(map(decoded.count, (b",", b"{", b"["))) > MAX_VALUES:
            raise Rejected(413, f"The request has more than this proxy's limit of {MAX_VALUES:,} commas and brackets.")
        body = _loads(decoded)
    except (ValueError, RecursionError, OSError, EOFError, zlib.error, zstandard.ZstdError) as error:
        raise Rejected(400, f"The request's body cannot be read as JSON ({type(error).__name__}).") from None
    if not isinstance(body, dict):
        raise Rejected(400, "The request's body is not a JSON object.")
    return Body(data, body, len(decoded))


def _loads(data: bytes) -> object:
    """Parsing is the largest part of a call's work here, and pydantic's parser is the quicker by far."""
    try:
        return pydantic_core.from_json(data, cache_strings="keys")
    except ValueError:  # It takes no lone surrogate, which JavaScript writes when a string is cut inside an emoji.
        return json.loads(data)
