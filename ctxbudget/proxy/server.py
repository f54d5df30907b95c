"""Listen, and stop without cutting a call short."""

import asyncio
import contextlib
import logging
import os
from collections.abc import AsyncIterator

from aiohttp import web

from ctxbudget.budget.enforcer import Enforcer
from ctxbudget.proxy.handler import Handler
from ctxbudget.proxy.metrics import Metrics
from ctxbudget.proxy.relay import LONGEST_HEADER, open_session
from ctxbudget.proxy.settings import CannotServe, ProxySettings
from ctxbudget.proxy.watcher import Watcher

logger = logging.getLogger("ctxbudget")
_SILENT = logging.Logger("ctxbudget.aiohttp", logging.CRITICAL + 1)  # noqa: LOG001
"""For aiohttp, which would log the line of a malformed request, and with it a key in the query."""
_DRAIN_SECONDS, _POLL_SECONDS, _LAST_WRITES_SECONDS = 300, 0.05, 5
_BACKLOG = 1024


class _Connections:
    """Follows what each connection is doing.

    Attributes:
        silent: Those on which no request has begun yet.
    """

    def __init__(self, handler: Handler) -> None:
        self._handler, self._is_draining = handler, False
        self._busy: set[web.RequestHandler] = set()
        self.silent: set[web.RequestHandler] = set()

    async def serve(self, request: web.BaseRequest) -> web.StreamResponse:
        connection = request.protocol
        self.silent.discard(connection)
        self._busy.add(connection)
        try:
            reply = await self._handler(request)
        finally:
            self._busy.discard(connection)
        if self._is_draining:
            reply.force_close()
        return reply

    async def drain(self, server: web.Server) -> None:
        """Close idle connections, and wait for the others. aiohttp's own way stops reading bodies that are arriving."""
        self._is_draining = True
        for connection in set(server.connections) - self._busy:
            connection.close()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_DRAIN_SECONDS):
                while self._busy:
                    await asyncio.sleep(_POLL_SECONDS)
        server.pre_shutdown()
        await server.shutdown(_LAST_WRITES_SECONDS)


@contextlib.asynccontextmanager
async def serving(enforcer: Enforcer, settings: ProxySettings, watcher: Watcher | None = None) -> AsyncIterator[str]:
    """Serve within the block, which is given the proxy's URL. Calls that are under way at its end are finished."""
    loop = asyncio.get_running_loop()
    async with open_session() as session:
        enforcer.sinks.callbacks.append(metrics := Metrics(settings.metric_tags, enforcer))
        connections = _Connections(Handler(enforcer, settings, session, watcher or Watcher(logger.warning), metrics))
        server = web.Server(
            connections.serve,
            handler_cancellation=True,
            auto_decompress=False,
            max_field_size=LONGEST_HEADER,
            access_log=None,
            logger=_SILENT,
            keepalive_timeout=settings.patience,
        )

        def close_if_silent(connection: web.RequestHandler) -> None:
            if connection in connections.silent:
                connections.silent.remove(connection)
                connection.force_close()

        def accept() -> web.RequestHandler:
            connections.silent.add(connection := server())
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
            await connections.drain(server)
            enforcer.sinks.callbacks.remove(metrics)
