"""Pass requests and replies on as they are."""

import asyncio
from collections.abc import AsyncIterator, Collection

import aiohttp
from aiohttp import web
from multidict import CIMultiDict, CIMultiDictProxy

from ctxbudget.core.errors import InvalidRequest
from ctxbudget.formats.batches import UploadGuard
from ctxbudget.proxy.admission import OWN_HEADERS, Target

_HOP_BY_HOP = {
    "connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection", "te", "trailer",
    "transfer-encoding", "upgrade", "host", "expect",
}  # fmt: skip
ABOUT_THE_BYTES = ("content-length", "content-encoding", "content-md5", "content-digest")
"""Headers that are wrong once a body has been decoded or changed."""
_CONNECT_SECONDS, _SILENT_SECONDS = 30, 3600
"""A model may think for a long time before it says anything."""
LONGEST_HEADER = 64 << 10
"""Bytes, either way. Bearer tokens can pass aiohttp's own limit of 8 KB."""


def open_session() -> aiohttp.ClientSession:
    """A client that adds nothing of its own: no cookies, no credentials from the environment, no default headers."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        max_field_size=LONGEST_HEADER,
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=("User-Agent", "Accept", "Accept-Encoding", "Content-Type"),
        timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS, sock_read=_SILENT_SECONDS),
    )


def passed_on(headers: CIMultiDictProxy[str], without: Collection[str] = ()) -> CIMultiDict[str]:
    """The headers that are for the other end."""
    dropped = {*_HOP_BY_HOP, *without, *map(str.strip, headers.get("Connection", "").lower().split(","))}
    return CIMultiDict(
        (name, value)
        for name, value in headers.items()
        if name.lower() not in dropped and not name.lower().startswith(OWN_HEADERS)
    )


class Downstream:
    """The reply to one client.

    Attributes:
        reply: None until it has begun. From then on, an error can only be shown by breaking the connection.
    """

    def __init__(self, request: web.BaseRequest, patience: float) -> None:
        self.request, self.patience = request, patience
        self.reply: web.StreamResponse | None = None

    async def opening_of_json(self, size: int) -> bytes:
        """The first bytes of the request's body: at least this many, if it has them and may be a JSON object."""
        opening = b""
        async with asyncio.timeout(self.patience):
            while len(opening) < size and opening.lstrip()[:1] in (b"", b"{") and not self.request.content.at_eof():
                opening += await self.request.content.readany()
        return opening

    async def begin(self, status: int, headers: CIMultiDict[str]) -> web.StreamResponse:
        """Send the status and the headers."""
        self.reply = web.StreamResponse(status=status, headers=headers)
        await self.reply.prepare(self.request)
        return self.reply

    async def write(self, data: bytes) -> None:
        """Send more of the body at once."""
        if data and self.reply is not None:
            async with asyncio.timeout(self.patience):
                await self.reply.write(data)


async def relay(
    session: aiohttp.ClientSession,
    target: Target,
    client: Downstream,
    opening: bytes,
    added: dict[str, str],
    *,
    is_upload: bool = False,
) -> web.StreamResponse:
    """Serve a request with no budget. Neither body is held or decoded.

    Args:
        opening: What has been read of its body.
        added: Headers for the reply.
        is_upload: It is broken off before any marker in a batch file.
    """
    request, guard = client.request, UploadGuard()

    async def upload() -> AsyncIterator[bytes]:
        yield opening
        while chunk := await asyncio.wait_for(request.content.readany(), client.patience):
            if is_upload:
                guard.feed(chunk)
            yield chunk

    sending = session.request(
        request.method,
        target.url,
        headers=passed_on(request.headers),
        data=upload() if request.body_exists else None,
        allow_redirects=False,
        proxy=target.via,
        auto_decompress=False,
    )
    try:
        response = await sending
    except aiohttp.ClientError as error:
        raise error.__cause__ if isinstance(error.__cause__, InvalidRequest) else error from None
    async with response:
        (headers := passed_on(response.headers)).update(added)
        reply = await client.begin(response.status, headers)
        async for chunk in response.content.iter_any():
            await client.write(chunk)
    return reply
