"""Hand each request to what serves it, and turn an error into a reply."""

import asyncio
import logging
from collections.abc import Mapping
from urllib.parse import quote, unquote

import aiohttp
from aiohttp import web

from ctxbudget.budget.enforcer import Enforcer
from ctxbudget.budget.exchange import loops
from ctxbudget.budget.exchange.context import Destination
from ctxbudget.budget.exchange.driver import Driver
from ctxbudget.budget.exchange.other_calls import UnreadExchange
from ctxbudget.core.errors import (
    BudgetExceeded,
    CapReached,
    CtxBudgetError,
    InvalidBudget,
    InvalidRequest,
    StoreUnavailable,
    describe,
)
from ctxbudget.core.parts import JSON
from ctxbudget.formats import format_named, route_of
from ctxbudget.formats.agents import session_in_headers
from ctxbudget.formats.base import Format, OtherCall, Route
from ctxbudget.formats.unbudgeted import BYTES_LOOKED_AT, is_upload, other_route, seems_to_write
from ctxbudget.ledger.tags import tags
from ctxbudget.proxy import admission
from ctxbudget.proxy.admission import METRICS_PATH, OWN_HEADERS, Rejected, Target
from ctxbudget.proxy.call import ModelCall
from ctxbudget.proxy.metrics import CONTENT_TYPE, Metrics
from ctxbudget.proxy.relay import Downstream, relay
from ctxbudget.proxy.settings import HEALTH, ProxySettings
from ctxbudget.proxy.turns import Shares
from ctxbudget.proxy.watcher import Watcher

logger = logging.getLogger("ctxbudget")

_READY_PATH = "/ready"
_Bound = Mapping[str, str] | None
"""As `check_caller` gives it."""


class Handler:
    """Serves every request."""

    def __init__(
        self,
        enforcer: Enforcer,
        settings: ProxySettings,
        session: aiohttp.ClientSession,
        watcher: Watcher,
        metrics: Metrics,
    ) -> None:
        self._enforcer, self._settings, self._session = enforcer, settings, session
        self._watcher, self._metrics, self._shares = watcher, metrics, Shares()
        self._store_check: asyncio.Task[None] | None = None

    async def __call__(self, request: web.BaseRequest) -> web.StreamResponse:
        if request.path in (f"/{HEALTH}", _READY_PATH) and "Origin" not in request.headers:
            return await self._readiness() if request.path == _READY_PATH else web.json_response({"status": "ok"})
        client, fmt = Downstream(request, self._settings.patience), format_named("openai.chat")
        try:
            bound = admission.check_caller(request, self._settings)
            if request.path == METRICS_PATH:
                return await self._metrics_page(bound)
            target = admission.target_of(request, self._settings)
            path = _plain_path(target)
            route = route_of(path) if request.method == "POST" else None
            if request.headers.get("Expect", "").lower() == "100-continue":
                await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            fmt = format_named(route.api) if route else fmt
            keys = admission.keys_of(request)
            if route is None or admission.is_signed(request):
                route = other_route(request.method, path)
            if route is None:
                return await relay(self._session, target, client, b"", {}, is_upload=is_upload(path))
            driver = self._begin(request, target, route, bound, keys)
            if route.other and _is_only_relayed(route.other, request, has_caps=driver.exchange.has_caps):
                return await self._relay(client, target, driver, route.other)
            self._watcher.calls += not route.other or route.other.kind != "fetch"
            is_tenant = bound is not None
            caller = request.headers[admission.TOKEN] if is_tenant else (keys, driver.exchange.tags.get("tenant"))
            return await ModelCall(driver, self._session, target, client, self._shares.of(caller)).serve()
        except Exception as error:
            status, body = self._reply_to(error, fmt)
        if client.reply is not None:  # To end the reply in good order would pass half of it off as whole.
            if request.transport:
                request.transport.abort()
            return client.reply
        reply = web.json_response(body, status=status, headers={"x-should-retry": "false"} if status == 400 else None)
        if not request.content.at_eof():
            reply.force_close()
        return reply

    def _begin(
        self, request: web.BaseRequest, target: Target, route: Route, bound: _Bound, keys: tuple[str, ...]
    ) -> Driver:
        models = self._settings.summary_models
        destination = Destination(
            route,
            target.base,
            admission.scope_of(request),
            summary_model=models.get(target.name) or models.get(""),
            session=session_in_headers(request.headers),
            reads_summary_prompts=True,
            keys=keys,
            bound_tags=bound or {},
        )
        with tags(**admission.tags_of(request, bound, self._settings, self._enforcer.budget)):
            return self._enforcer.begin(destination)

    async def _relay(self, client: Downstream, target: Target, driver: Driver, call: OtherCall) -> web.StreamResponse:
        """Pass on a request unread, unless caps forbid that, and say so if it runs a model."""
        opening, path, headers = await client.opening_of_json(BYTES_LOOKED_AT), _plain_path(target), {}
        exchange, only_reads = driver.exchange, call.kind == "embeddings"
        is_in_doubt = call.kind in ("unknown", "conversation")
        is_model_call = not is_in_doubt or exchange.has_caps or seems_to_write(path, opening)
        if is_model_call and isinstance(exchange, UnreadExchange):
            reason = f"{call.name} is signed" if route_of(path) else f"the proxy cannot read {call.name}"
            self._watcher.calls += 1
            if not only_reads:
                await driver.arun(exchange.pass_unbudgeted(reason))
            self._watcher.passed_unbudgeted(reason)
            headers[f"{OWN_HEADERS}unbudgeted"] = reason
        return await relay(self._session, target, client, opening, headers)

    async def _readiness(self) -> web.Response:
        """Probes need no token, so those that come together share one check."""
        if self._store_check is None or self._store_check.done():
            self._store_check = asyncio.create_task(loops.compute(self._enforcer.reservations.counters.check))
        try:
            await asyncio.shield(self._store_check)
        except Exception as error:
            return web.json_response({"status": f"the store does not answer ({describe(error)})"}, status=503)
        return web.json_response({"status": "ok"})

    async def _metrics_page(self, bound: _Bound) -> web.Response:
        if bound is not None:
            raise Rejected(403, "The metrics are for the holder of CTXBUDGET_TOKEN.")
        return web.Response(body=await loops.compute(self._metrics.page), headers={"Content-Type": CONTENT_TYPE})

    def _reply_to(self, error: Exception, fmt: Format) -> tuple[int, JSON]:
        """Only a refusal that a shorter history could cure is put as an overflow, on which clients compact."""
        if isinstance(error, BudgetExceeded):
            self._watcher.refused((error.section, error.cause), error)
            if error.is_final:
                return 400, fmt.stop_body(
                    "max_cost_exceeded", f"This call could cost more than `max_cost`. {error.remedy}"
                )
            return 400, fmt.refusal_body(error)
        if isinstance(error, CapReached):
            self._watcher.refused(error.cap, error)
            return 400, fmt.stop_body("cap_reached", str(error))
        if isinstance(error, InvalidBudget | InvalidRequest | StoreUnavailable):
            self._watcher.refused(type(error).__name__, error)
        status, message = _explain(error)
        return status, fmt.error_body(status, f"ctxbudget: {message}")


def _is_only_relayed(call: OtherCall, request: web.BaseRequest, *, has_caps: bool) -> bool:
    """Whether there is nothing to do with a call's body or its reply."""
    if call.kind == "batch":
        return admission.is_signed(request)
    return call.kind == "unknown" or not has_caps


def _plain_path(target: Target) -> str:
    """The path as a lenient server would read it, so that no spelling of it gets around the budget."""
    path = target.url.raw_path  # Only Bedrock has a slash inside a segment, in a model's ARN.
    segments = path.split("/") if "/model/" in path else unquote(path).split("/")
    return "/" + "/".join(quote(unquote(each), safe=":@") for each in segments if each)


def _explain(error: Exception) -> tuple[int, str]:
    """A status and a message. Those of other libraries' errors may quote a URL or a prompt, so they are left out."""
    if isinstance(error, Rejected):
        return error.status, str(error)
    if isinstance(error, CtxBudgetError):
        return 503 if isinstance(error, StoreUnavailable) else 400, str(error)
    if isinstance(error, aiohttp.ClientConnectorError):
        return 502, f"Cannot connect to the upstream at {error.host}:{error.port} ({describe(error.os_error)})."
    if isinstance(error, aiohttp.ClientError | TimeoutError | ConnectionError):
        return 504 if isinstance(error, TimeoutError) else 502, f"The upstream did not answer ({describe(error)})."
    logger.error("A request failed inside the proxy (%s).", describe(error))
    return 500, f"The request failed inside the proxy ({describe(error)})."
