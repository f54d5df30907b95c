"""The seam for Gemini's Interactions API, which goes straight to the SDK's httpx clients.

It stands below the SDK's retries, so each attempt has its own record.
"""

import functools
import json
from collections.abc import Callable
from typing import Any

from ctxbudget.budget.caps.allowances import key_fingerprints
from ctxbudget.budget.enforcer import Enforcer
from ctxbudget.budget.exchange.context import Destination
from ctxbudget.budget.exchange.driver import Driver
from ctxbudget.clients.seam import view
from ctxbudget.clients.streams import watch
from ctxbudget.clients.unread import refuse_marked_batch
from ctxbudget.core.parts import JSON
from ctxbudget.core.tree import parsed
from ctxbudget.formats import format_named
from ctxbudget.formats.rejections import HTTPStatusError
from ctxbudget.formats.unbudgeted import is_upload, other_route

_API = "gemini.interactions"


def _destination(enforcer: Enforcer, request: Any) -> tuple[Destination, JSON] | None:
    """That of a request with its body, or None if it goes out untouched. Hosted agents manage their own context."""
    path, content = request.url.path, getattr(request, "_content", b"")  # A stream is left unread.
    if is_upload(path):
        refuse_marked_batch(content)
        return None
    route = format_named(_API).route(path) if request.method == "POST" else None
    if not (route and (body := parsed(content)).get("model")):
        route, body = other_route(request.method, path), {}
    if route is None:
        return None
    destination = Destination(route, request.url.host, keys=key_fingerprints(request.headers.get("x-goog-api-key")))
    return (destination, body) if enforcer.has_a_say_in(destination) else None


def _is_streamed(request: Any, body: JSON) -> bool:
    return bool(body.get("stream")) or request.url.params.get("stream") == "true"


def _with_body(request: Any, original: JSON, body: JSON) -> Any:
    if body == original:
        return request
    headers = [(name, value) for name, value in request.headers.multi_items() if name != "content-length"]
    content = json.dumps(body).encode()
    return type(request)(request.method, request.url, headers=headers, content=content, extensions=request.extensions)


def _unstreamed(request: Any, body: JSON) -> Any:
    """A plain call with the same address and credentials."""
    headers = [
        (name, value) for name, value in request.headers.multi_items() if name not in ("content-length", "accept")
    ]
    return type(request)(
        "POST", request.url.copy_remove_param("alt"), headers=headers, json=body, extensions=request.extensions
    )


def _json_of(response: Any) -> JSON:
    if response.is_error:
        raise HTTPStatusError(response.status_code, response.content, response)
    return parsed(response.content)


def _begin(
    enforcer: Enforcer, destination: Destination, forward: Callable[[JSON], Any], ask: Callable[[str, JSON], Any]
) -> Driver:
    driver = enforcer.begin(destination)
    driver.send, driver.ask = forward, ask
    return driver


def _guarded(http: Any, enforcer: Enforcer) -> Any:
    def send(self: Any, request: Any, **keywords: Any) -> Any:
        if (found := _destination(enforcer, request)) is None:
            return http.send(request, **keywords)
        destination, body = found

        def forward(sent: JSON) -> Any:
            response = http.send(_with_body(request, body, sent), **keywords)
            if response.is_error:
                raise HTTPStatusError(response.status_code, response.read(), response)
            return response

        driver = _begin(
            enforcer, destination, forward, lambda _, asked: _json_of(http.send(_unstreamed(request, asked)))
        )
        try:
            return driver.run(watch(driver, driver.run(driver.exchange.send(body)), stream=_is_streamed(request, body)))
        except HTTPStatusError as error:
            return error.response  # The SDK raises its own error for it.

    return view(http, send=send)


def _guarded_async(http: Any, enforcer: Enforcer) -> Any:
    async def send(self: Any, request: Any, **keywords: Any) -> Any:
        if (found := _destination(enforcer, request)) is None:
            return await http.send(request, **keywords)
        destination, body = found

        async def forward(sent: JSON) -> Any:
            response = await http.send(_with_body(request, body, sent), **keywords)
            if response.is_error:
                raise HTTPStatusError(response.status_code, await response.aread(), response)
            return response

        async def ask(_: str, asked: JSON) -> JSON:
            return _json_of(await http.send(_unstreamed(request, asked)))

        driver = _begin(enforcer, destination, forward, ask)
        try:
            response = await driver.arun(driver.exchange.send(body), plans=True)
        except HTTPStatusError as error:
            return error.response
        return await driver.arun(watch(driver, response, stream=_is_streamed(request, body)))

    return view(http, send=send)


def guarded_http_clients(api: Any, enforcer: Enforcer) -> dict[str, property]:
    """Properties that give the Interactions client guarded views of the API client's httpx clients."""

    @functools.cache
    def guarded(name: str) -> Any:
        guard = _guarded if name == "_httpx_client" else _guarded_async
        return guard(getattr(api, name) or _own_async_client(), enforcer)

    return {name: property(lambda _, name=name: guarded(name)) for name in ("_httpx_client", "_async_httpx_client")}  # type: ignore[misc]


def _own_async_client() -> Any:
    """With a caller's aiohttp session the SDK has no httpx client, and Interactions would make an unguarded one."""
    import httpx2

    return httpx2.AsyncClient(follow_redirects=True)
