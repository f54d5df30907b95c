"""Serve one request that runs a model."""

import asyncio
import contextlib

import aiohttp
from aiohttp import web
from multidict import CIMultiDict
from yarl import URL

from ctxbudget.budget.effects import COUNT_TIMEOUT, SUMMARY_TIMEOUT
from ctxbudget.budget.enforcer import Enforcer
from ctxbudget.budget.exchange.context import Destination
from ctxbudget.budget.exchange.follower import Follower, Source
from ctxbudget.core.parts import JSON
from ctxbudget.core.tree import dump, parsed
from ctxbudget.formats import format_named
from ctxbudget.formats.agents import asks_for_summary, session_in_headers
from ctxbudget.formats.base import Route
from ctxbudget.formats.rejections import HTTPStatusError
from ctxbudget.ledger.tags import tags
from ctxbudget.proxy.admission import OWN_HEADERS, Target, scope_of, tags_of
from ctxbudget.proxy.bodies import read_body
from ctxbudget.proxy.relay import ABOUT_THE_BYTES, Downstream, passed_on

_FIRST_FAILURE = 300
"""A redirect is handed to the client like an error, and never followed."""


class ModelCall:
    """Does the network effects of an `Exchange` with the caller's own headers, and relays the reply as it comes."""

    def __init__(
        self,
        enforcer: Enforcer,
        session: aiohttp.ClientSession,
        target: Target,
        route: Route,
        client: Downstream,
        summary_model: str | None,
    ) -> None:
        self._session, self._url, self._client, self._fmt = session, target.url, client, format_named(route.api)
        self._via = target.via
        destination = Destination(
            route,
            target.base,
            scope_of(client.request),
            summary_model=summary_model,
            session=session_in_headers(client.request.headers),
            reads_summary_prompts=True,
        )
        with tags(**tags_of(client.request)):
            self._driver = enforcer.begin(destination)
        self._driver.send, self._driver.count, self._driver.ask = self._send, self._count, self._summarize
        self._exchange = self._driver.exchange
        self._original: tuple[bytes, JSON] = b"", {}
        self._response: aiohttp.ClientResponse | None = None

    async def serve(self) -> web.StreamResponse:
        """Make the call. An upstream's error is the reply, and the budget's own is raised."""
        client, exchange = self._client, self._exchange
        self._original = await read_body(client.request, client.patience)
        facts = {"asks_for_summary": True} if asks_for_summary(client.request.headers) else {}
        try:
            response = await self._driver.arun(exchange.send(self._original[1], **facts), plans=True)
            reply = await client.begin(response.status, self._reply_headers(response))
            self._driver.send = self._send_again
            async for chunk in Follower(self._driver, response, self._source_of):
                await client.write(chunk)
        except HTTPStatusError as error:
            response, data = error.response
            reply = await client.begin(response.status, self._reply_headers(response))
            await client.write(data)
        finally:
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
        return headers

    def _source_of(self, response: aiohttp.ClientResponse) -> Source:
        """Gemini can also stream one JSON array, so a document's chunks too are passed on at once."""
        kind = response.content_type  # Some servers give a stream the wrong one, or none.
        is_stream = kind == "text/event-stream" or (self._original[1].get("stream") is True and "json" not in kind)
        return Source(response.content.iter_any(), kind if is_stream else None)

    async def _post(self, url: URL, body: JSON) -> aiohttp.ClientResponse:
        """Post a body with the caller's headers. If it is the caller's own, so are its bytes."""
        data, original = self._original
        is_unchanged = url == self._url and body == original
        dropped: tuple[str, ...] = () if is_unchanged else ABOUT_THE_BYTES
        if url != self._url:
            dropped = (*ABOUT_THE_BYTES, "accept", "idempotency-key")
        headers = passed_on(self._client.request.headers, dropped)
        headers["Accept-Encoding"] = "identity"  # The reply is read here, and a compressor may hold a stream back.
        response = await self._session.post(
            url, data=data if is_unchanged else dump(body), headers=headers, allow_redirects=False, proxy=self._via
        )
        if response.status >= _FIRST_FAILURE:
            async with response:
                raise HTTPStatusError(response.status, error := await response.read(), (response, error))
        return response

    async def _send(self, body: JSON) -> aiohttp.ClientResponse:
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
        url = self._url.with_path(path).with_query(self._url.without_query_params("alt").query)
        async with asyncio.timeout(seconds), await self._post(url, body) as response:
            return parsed(await response.read())

    async def _count(self, path: str, body: JSON) -> JSON:
        return await self._ask(path, body, COUNT_TIMEOUT)

    async def _summarize(self, model: str, body: JSON) -> JSON:
        path = self._fmt.path_for(self._url.path, model, is_same=model == self._original[1].get("model", ""))
        return await self._ask(path, body, SUMMARY_TIMEOUT)
