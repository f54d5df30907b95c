"""Serve one request that runs a model."""

import asyncio
import contextlib
import json

import aiohttp
from aiohttp import web
from multidict import CIMultiDict
from yarl import URL

from ctxbudget.budget.effects import COUNT_TIMEOUT
from ctxbudget.budget.enforcer import Enforcer
from ctxbudget.budget.exchange.context import Destination
from ctxbudget.budget.summaries.model_summarizer import ModelSummarizer
from ctxbudget.core.parts import JSON
from ctxbudget.core.tree import dump, parsed
from ctxbudget.formats import format_named
from ctxbudget.formats.base import Route
from ctxbudget.formats.rejections import HTTPStatusError
from ctxbudget.ledger.tags import tags
from ctxbudget.proxy.admission import OWN_HEADERS, Target, scope_of, tags_of
from ctxbudget.proxy.bodies import MAX_BYTES, read_body
from ctxbudget.proxy.relay import ABOUT_THE_BYTES, Downstream, passed_on

_SUMMARY_SECONDS = 120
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
        self._summary_model, request = summary_model or "", client.request
        summarizer = ModelSummarizer(self._fmt, summary_model, self._summarize) if summary_model else None
        with tags(**tags_of(request)):
            self._driver = enforcer.begin(Destination(route, target.base, scope_of(request)), summarizer=summarizer)
        self._driver.send, self._driver.count = self._send, self._count
        self._exchange = self._driver.exchange
        self._original: tuple[bytes, JSON] = b"", {}
        self._response: aiohttp.ClientResponse | None = None

    async def serve(self) -> web.StreamResponse:
        """Make the call. An upstream's error is the reply, and the budget's own is raised."""
        client, exchange = self._client, self._exchange
        self._original = await read_body(client.request, client.patience)
        # GitHub Copilot's agent marks the requests in which it asks for a summary of its own history.
        wants_summary = client.request.headers.get("x-interaction-type") == "conversation-compaction"
        facts = {"verbatim": True} if wants_summary else {}
        try:
            response = await self._driver.arun(exchange.send(self._original[1], **facts), plans=True)
            reply = await client.begin(response.status, self._reply_headers(response))
            is_stream = response.content_type == "text/event-stream"
            await (self._relay_events(response) if is_stream else self._relay_document(response))
        except HTTPStatusError as error:
            response, data = error.response
            reply = await client.begin(response.status, self._reply_headers(response))
            await client.write(data)
        finally:
            self._driver.run(exchange.abandon())  # It records nothing unless the client has gone.
            self._driver.send = self._driver.count = self._driver.summarize = None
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

    async def _next_chunk(self, response: aiohttp.ClientResponse) -> bytes:
        """More of a reply, or nothing at its end. If the upstream breaks off, the call has failed."""
        try:
            return await response.content.readany()
        except (aiohttp.ClientError, TimeoutError):
            with self._driver.recording_errors():
                raise

    async def _relay_events(self, response: aiohttp.ClientResponse) -> None:
        """The call is recorded before its last event goes out, as a client may hang up on that."""
        driver, exchange = self._driver, self._exchange
        stream, has_more = exchange.open_stream(), True
        while has_more:
            has_more = bool(chunk := await self._next_chunk(response))
            shown = stream.feed(chunk or None)
            if stream.paused:
                # The status has gone out, so if the second request fails too, the first one's error has to do.
                with contextlib.suppress(HTTPStatusError):
                    if second := await driver.arun(exchange.send_again(), plans=True):
                        response, stream, has_more = second, exchange.open_stream(), True
                shown += stream.feed(b"")
            if (not has_more or stream.done or stream.error) and not exchange.finished:
                await driver.arun(exchange.end_stream())
            await self._client.write(shown)

    async def _relay_document(self, response: aiohttp.ClientResponse) -> None:
        """Gemini can also stream one JSON array, so this too passes each chunk on at once."""
        document = bytearray()
        while chunk := await self._next_chunk(response):
            document += chunk if len(document) <= MAX_BYTES else b""
            await self._client.write(chunk)
        try:
            reply = json.loads(document)
        except (ValueError, RecursionError):
            reply = {}
        await self._driver.arun(self._exchange.succeed(reply))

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

    async def _ask(self, path: str, body: JSON, seconds: float) -> JSON:
        """A call of our own, beside the caller's. It is never streamed."""
        url = self._url.with_path(path).with_query(self._url.without_query_params("alt").query)
        async with asyncio.timeout(seconds), await self._post(url, body) as response:
            return parsed(await response.read())

    async def _count(self, path: str, body: JSON) -> JSON:
        return await self._ask(path, body, COUNT_TIMEOUT)

    async def _summarize(self, body: JSON) -> JSON:
        return await self._ask(self._fmt.path_for(self._url.path, self._summary_model), body, _SUMMARY_SECONDS)
