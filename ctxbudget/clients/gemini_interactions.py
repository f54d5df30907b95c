"""The seam for Gemini's Interactions API, which goes straight to the SDK's httpx clients.

It stands below the SDK's retries, so each attempt has its own record.
"""

import functools
import json
from typing import Any

from ctxbudget.budget.enforcer import Enforcer
from ctxbudget.clients.call import Call
from ctxbudget.clients.seam import view
from ctxbudget.clients.sse import parsed
from ctxbudget.clients.streams import watch
from ctxbudget.formats.parts import JSON
from ctxbudget.formats.tree import string
from ctxbudget.steps import Job, run, run_async


class HTTPStatusError(Exception):
    """An error response, on its way back to the SDK, which raises its own error for it."""

    def __init__(self, response: Any) -> None:
        super().__init__(response.text)
        self.response, self.status_code = response, response.status_code


def _body_of(request: Any) -> JSON | None:
    """The body of a request that runs a model. Hosted agents manage their own context."""
    if request.method != "POST" or not request.url.path.endswith("/interactions"):
        return None
    body = parsed(request.content)
    return body if body.get("model") else None


def _with_body(request: Any, original: JSON, body: JSON) -> Any:
    if body == original:
        return request
    headers = [(name, value) for name, value in request.headers.multi_items() if name != "content-length"]
    content = json.dumps(body).encode()
    return type(request)(request.method, request.url, headers=headers, content=content, extensions=request.extensions)


def _job(call: Call, request: Any, body: JSON) -> Job[Any]:
    try:
        response = yield from call.start(body, request.url.host)
    except HTTPStatusError as error:
        call.end_with(error)
        return error.response
    return (yield from watch(call, response, stream=bool(body.get("stream"))))


def _guarded(http: Any, enforcer: Enforcer) -> Any:
    def send(self: Any, request: Any, **keywords: Any) -> Any:
        if (body := _body_of(request)) is None:
            return http.send(request, **keywords)

        def forward(sent: JSON) -> Any:
            response = http.send(_with_body(request, body, sent), **keywords)
            if response.is_error:
                response.read()
                raise HTTPStatusError(response)
            return response

        with Call(enforcer, "gemini.interactions", string(body["model"]), forward) as call:
            return run(_job(call, request, body))

    return view(http, send=send)


def _guarded_async(http: Any, enforcer: Enforcer) -> Any:
    async def send(self: Any, request: Any, **keywords: Any) -> Any:
        if (body := _body_of(request)) is None:
            return await http.send(request, **keywords)

        async def forward(sent: JSON) -> Any:
            response = await http.send(_with_body(request, body, sent), **keywords)
            if response.is_error:
                await response.aread()
                raise HTTPStatusError(response)
            return response

        with Call(enforcer, "gemini.interactions", string(body["model"]), forward) as call:
            return await run_async(_job(call, request, body))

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
