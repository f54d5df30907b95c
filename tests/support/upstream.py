"""The fake provider on a loopback port, and a proxy before it."""

import asyncio
import contextlib
import threading

import httpx2
from aiohttp import web

from ctxbudget import Enforcer
from ctxbudget.proxy.command import upstreams_in
from ctxbudget.proxy.server import serving
from ctxbudget.proxy.settings import ProxySettings


@contextlib.contextmanager
def in_thread(manager):
    """Enter an async context on a loop of its own."""
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        yield asyncio.run_coroutine_threadsafe(manager.__aenter__(), loop).result()
    finally:
        asyncio.run_coroutine_threadsafe(manager.__aexit__(None, None, None), loop).result(20)
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


@contextlib.asynccontextmanager
async def listening(handler):
    server = web.Server(handler, handler_cancellation=True, auto_decompress=False, max_field_size=1 << 16)
    listener = await asyncio.get_running_loop().create_server(server, "127.0.0.1", 0, backlog=1024)
    yield f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
    listener.close()
    await server.shutdown(0.1)


def handler_for(provider):
    async def handle(request):
        data = await request.content.read()
        response = provider(
            httpx2.Request(request.method, str(request.url), headers=list(request.headers.items()), content=data)
        )
        return web.Response(
            status=response.status_code, body=response.read(), content_type=response.headers["content-type"]
        )

    return handle


@contextlib.contextmanager
def proxied(handler, budget, *, store=None, **keys):
    """Gives the proxy's URL and its records. Every upstream is the handler."""
    records = []
    with in_thread(listening(handler)) as upstream:
        settings = ProxySettings(upstreams=dict.fromkeys(upstreams_in({}), upstream), **keys)
        with in_thread(serving(Enforcer(budget, on_call=records.append, store=store), settings)) as url:
            yield url, records
