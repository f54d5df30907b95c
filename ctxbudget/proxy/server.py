"""Listen, hand each request to what serves it, and stop without cutting a call short."""

import asyncio
import contextlib
import logging
import os
from collections.abc import AsyncIterator

import aiohttp
from aiohttp import web

from ctxbudget.budget.enforcer import Enforcer
from ctxbudget.core.errors import BudgetExceeded, CtxBudgetError, InvalidBudget, describe
from ctxbudget.formats import FORMATS, route_of
from ctxbudget.proxy.admission import Rejected, check_caller, target_of
from ctxbudget.proxy.call import ModelCall
from ctxbudget.proxy.relay import LONGEST_HEADER, Downstream, open_session, relay
from ctxbudget.proxy.settings import HEALTH, CannotServe, Settings
from ctxbudget.proxy.watcher import Watcher

logger = logging.getLogger("ctxbudget")
_SILENT = logging.Logger("ctxbudget.aiohttp", logging.CRITICAL + 1)  # noqa: LOG001
"""For aiohttp, which would log the line of a malformed request, and with it a key in the query."""
_DRAIN_SECONDS = 300
_BACKLOG = 1024


class _Handler:
    """Serves every request.

    Attributes:
        silent: The connections on which no request has begun yet.
    """

    def __init__(
        self, enforcer: Enforcer, settings: Settings, session: aiohttp.ClientSession, watcher: Watcher
    ) -> None:
        self._watcher = watcher
        self._enforcer, self._settings, self._session = enforcer, settings, session
        self.silent: set[web.RequestHandler] = set()

    async def __call__(self, request: web.BaseRequest) -> web.StreamResponse:
        self.silent.discard(request.protocol)
        if request.path == f"/{HEALTH}" and "Origin" not in request.headers:
            return web.json_response({"status": "ok"})
        settings, client, fmt = self._settings, Downstream(request, self._settings.patience), FORMATS["openai.chat"]
        try:
            check_caller(request, settings)
            target = target_of(request, settings)
            route = route_of(target.url.path.rstrip("/")) if request.method == "POST" else None
            if request.headers.get("Expect", "").lower() == "100-continue":
                await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            if route is None:
                return await relay(self._session, target, client)
            self._watcher.calls += 1
            fmt, models = FORMATS[route.api], settings.summary_models
            summary_model = models.get(target.name) or models.get("")
            return await ModelCall(self._enforcer, self._session, target, route, client, summary_model).serve()
        except BudgetExceeded as refusal:
            self._watcher.refused((refusal.section, refusal.cause), refusal)
            status, body = 400, fmt.refusal_body(refusal)
        except Exception as error:
            if isinstance(error, InvalidBudget):
                self._watcher.refused("budget", error)
            status, message = _explain(error)
            body = fmt.error_body(status, f"ctxbudget: {message}")
        if client.reply is not None:  # To end the reply in good order would pass half of it off as whole.
            if request.transport:
                request.transport.abort()
            return client.reply
        reply = web.json_response(body, status=status)
        if not request.content.at_eof():
            reply.force_close()
        return reply


def _explain(error: Exception) -> tuple[int, str]:
    """A status and a message. Those of other libraries' errors may quote a URL or a prompt, so they are left out."""
    if isinstance(error, Rejected):
        return error.status, str(error)
    if isinstance(error, CtxBudgetError):
        return 400, str(error)
    if isinstance(error, aiohttp.ClientConnectorError):
        return 502, f"Cannot connect to the upstream at {error.host}:{error.port} ({describe(error.os_error)})."
    if isinstance(error, aiohttp.ClientError | TimeoutError | ConnectionError):
        return 504 if isinstance(error, TimeoutError) else 502, f"The upstream did not answer ({describe(error)})."
    logger.error("A request failed inside the proxy (%s).", describe(error))
    return 500, f"The request failed inside the proxy ({describe(error)})."


@contextlib.asynccontextmanager
async def serving(enforcer: Enforcer, settings: Settings, watcher: Watcher | None = None) -> AsyncIterator[str]:
    """Serve within the block, which is given the proxy's URL. Calls that are under way at its end are finished."""
    loop = asyncio.get_running_loop()
    async with open_session() as session:
        handler = _Handler(enforcer, settings, session, watcher or Watcher(logger.warning))
        server = web.Server(
            handler,
            handler_cancellation=True,
            auto_decompress=False,
            max_field_size=LONGEST_HEADER,
            access_log=None,
            logger=_SILENT,
            keepalive_timeout=settings.patience,
        )

        def close_if_silent(connection: web.RequestHandler) -> None:
            if connection in handler.silent:
                handler.silent.remove(connection)
                connection.force_close()

        def accept() -> web.RequestHandler:
            handler.silent.add(connection := server())
            loop.call_later(settings.patience, close_if_silent, connection)
            return connection

        try:
            listener = await loop.create_server(accept, settings.host, settings.port, backlog=_BACKLOG)
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            raise CannotServe(f"Cannot listen on {settings.host}, port {settings.port}: {cause}.") from None
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        try:
            yield f"http://{host}:{listener.sockets[0].getsockname()[1]}"
        finally:
            listener.close()
            server.pre_shutdown()
            await server.shutdown(_DRAIN_SECONDS)
