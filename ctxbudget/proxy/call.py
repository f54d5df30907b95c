"""Serve one request that runs a model."""

import asyncio
import contextlib
from decimal import Decimal
from urllib.parse import quote

import aiohttp
from aiohttp import web
from multidict import CIMultiDict
from yarl import URL

from ctxbudget.budget.effects import COUNT_TIMEOUT, SUMMARY_TIMEOUT
from ctxbudget.budget.exchange.driver import Driver
from ctxbudget.budget.exchange.follower import Follower, Source
from ctxbudget.budget.exchange.other_calls import FetchExchange, MeteredExchange
from ctxbudget.core.money import dollars
from ctxbudget.core.parts import JSON
from ctxbudget.core.tree import dump, parsed
from ctxbudget.formats import format_named
from ctxbudget.formats.agents import asks_for_summary
from ctxbudget.formats.event_stream import AWS_EVENT_STREAM
from ctxbudget.formats.rejections import HTTPStatusError
from ctxbudget.ledger.cap_use import CapUse
from ctxbudget.proxy.admission import OWN_HEADERS, Target
from ctxbudget.proxy.bodies import FORM, Body, read_body
from ctxbudget.proxy.relay import ABOUT_THE_BYTES, Downstream, passed_on
from ctxbudget.proxy.turns import Share

LEFT_HEADER = f"{OWN_HEADERS}left"
_FIRST_FAILURE = 300
"""A redirect is handed to the client like an error, and never followed."""


class ModelCall:
    """Does the network effects of an `Exchange` with the caller's own headers, and relays the reply as it comes."""

    def __init__(
        self, driver: Driver, session: aiohttp.ClientSession, target: Target, client: Downstream, share: Share
    ) -> None:
        self._driver, self._exchange, self._session, self._client = driver, driver.exchange, session, client
        self._url, self._via, self._share = target.url, target.via, share
        driver.send, driver.count, driver.ask = self._send, self._count, self._summarize
        self._original, self._waiting = Body(b"", {}, 0), contextlib.ExitStack()
        self._response: aiohttp.ClientResponse | None = None

    async def serve(self) -> web.StreamResponse:
        """Make the call. An upstream's error is the reply, and the budget's own is raised."""
        client, exchange = self._client, self._exchange
        facts: JSON = {"asks_for_summary": True} if asks_for_summary(client.request.headers) else {}
        with contextlib.ExitStack() as waiting:
            takes_form = isinstance(exchange, MeteredExchange) and client.request.content_type == FORM
            if client.request.body_exists or not isinstance(exchange, FetchExchange):
                self._original = await read_body(client.request, client.patience, self._share, waiting, takes_form)
            facts |= {"file_bytes": self._original.size} if takes_form else {}
            self._waiting, self._driver.limiter = waiting.pop_all(), self._share.limiter(self._original.size)
        try:
            response = await self._driver.arun(exchange.send(self._original.parsed, **facts), plans=True)
            reply = await client.begin(response.status, self._reply_headers(response))
            self._driver.send = self._send_again
            async for chunk in Follower(self._driver, response, self._source_of):
                await client.write(chunk)
        except HTTPStatusError as error:
            response, data = error.response
            reply = await client.begin(response.status, self._reply_headers(response))
            await client.write(data)
        finally:
            self._waiting.close()
            self._driver.run(exchange.abandon())  # It records nothing unless the client has gone.
            self._driver.send = self._driver.count = self._driver.ask = None
            if self._response:
                self._response.release()
        return reply

    def _reply_headers(self, response: aiohttp.ClientResponse) -> CIMultiDict[str]:
        headers = passed_on(response.headers, ABOUT_THE_BYTES)
        if plan := self._exchange.plan:
            figures = {"requested": plan.before.tokens, "tokens": plan.after.tokens, "room": plan.room}
            headers.update({f"{OWN_HEADERS}{name}": str(figure) for name, figure in figures.items()})
            headers[f"{OWN_HEADERS}full"] = f"{plan.after.tokens / max(plan.room, 1):.2f}"
        if caps := self._exchange.caps:
            headers[LEFT_HEADER] = ", ".join(map(_left, caps))
        return headers

    def _source_of(self, response: aiohttp.ClientResponse) -> Source:
        """Gemini can also stream one JSON array, so a document's chunks too are passed on at once."""
        kind = response.content_type  # Some servers give a stream the wrong one, or none.
        is_stream = kind in ("text/event-stream", AWS_EVENT_STREAM) or (
            self._original.parsed.get("stream") is True and "json" not in kind
        )
        return Source(response.content.iter_any(), kind if is_stream else None)

    async def _post(self, url: URL, body: JSON, *, is_ours: bool = False) -> aiohttp.ClientResponse:
        """Post a body with the caller's headers. If it is the caller's own, so are its bytes."""
        data, original, _ = self._original
        is_unchanged = url == self._url and body == original
        dropped: tuple[str, ...] = () if is_unchanged else ABOUT_THE_BYTES
        if is_ours:
            dropped = (*ABOUT_THE_BYTES, "accept", "idempotency-key")
        headers = passed_on(self._client.request.headers, dropped)
        headers["Accept-Encoding"] = "identity"  # The reply is read here, and a compressor may hold a stream back.
        method, sent = self._client.request.method, (data or None) if is_unchanged else dump(body)
        response = await self._session.request(
            method, url, data=sent, headers=headers, allow_redirects=False, proxy=self._via
        )
        if response.status >= _FIRST_FAILURE:
            async with response:
                raise HTTPStatusError(response.status, error := await response.read(), (response, error))
        if not is_ours:
            self._exchange.note_headers(response.headers)
        return response

    async def _send(self, body: JSON) -> aiohttp.ClientResponse:
        # What is left to do is brief, and must not wait for this caller's next requests to be cut.
        self._waiting.close()
        self._driver.limiter = self._share.limiter(0)
        if self._response:
            self._response.close()
        self._response = await self._post(self._url, body)
        return self._response

    async def _send_again(self, body: JSON) -> aiohttp.ClientResponse | None:
        """The status has gone out, so if a second request fails too, the first one's error has to do."""
        with contextlib.suppress(HTTPStatusError):
            return await self._send(body)
        return None

    async def _ask(self, path: str, body: JSON, seconds: float) -> JSON:
        """A call of our own, beside the caller's. It is never streamed."""
        url = self._url.with_path(path, encoded=True).with_query(self._url.without_query_params("alt").query)
        async with asyncio.timeout(seconds), await self._post(url, body, is_ours=True) as response:
            return parsed(await response.read())

    async def _count(self, path: str, body: JSON) -> JSON:
        return await self._ask(path, body, COUNT_TIMEOUT)

    async def _summarize(self, model: str, body: JSON) -> JSON:
        fmt = format_named(self._exchange.api)
        path = fmt.path_for(self._url.raw_path, model, is_same=model == self._original.parsed.get("model", ""))
        return await self._ask(path, fmt.body_beside(self._original.parsed, body), SUMMARY_TIMEOUT)


def _left(use: CapUse) -> str:
    """Such as `cost=12.5;per=tenant;period=day;resets=2027-01-01T00:00:00Z`."""
    resets = use.resets and f"{use.resets:%Y-%m-%dT%H:%M:%SZ}"
    fields = {use.unit: dollars(Decimal(use.left)), "per": use.per, "period": use.period, "resets": resets}
    return ";".join(
        f"{name}={quote(str(value), safe=':', errors='replace')}" for name, value in fields.items() if value
    )
