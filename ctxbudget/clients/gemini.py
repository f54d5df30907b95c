"""The seam for `google-genai`: a view of its API client, whose four request methods stand above retries and auth."""

import functools
import inspect
import itertools
import re
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from ctxbudget.budget.enforcer import Enforcer
from ctxbudget.clients.call import Call
from ctxbudget.clients.gemini_interactions import guarded_http_clients
from ctxbudget.clients.seam import ORIGINAL, moved, require_method, subclass, view
from ctxbudget.clients.sse import parsed
from ctxbudget.clients.streams import Progress
from ctxbudget.counters.provider import TIMEOUT
from ctxbudget.formats.parts import JSON
from ctxbudget.steps import Job, run, run_async

_GENERATE = re.compile(r"(.*):(?:generateContent|streamGenerateContent)(?:\?.*)?")
_METHODS = ("request", "request_streamed", "async_request", "async_request_streamed")
_VERTEX_COUNTED = ("contents", "systemInstruction", "tools", "generationConfig")


class _Request:
    """One generateContent call. `forward` is the SDK's own method for it, and `post` that for a plain request."""

    def __init__(
        self, enforcer: Enforcer, api: Any, forward: Any, post: Any, path: str, body: JSON, options: Any
    ) -> None:
        from google.genai import _common, types

        self.api, self.post, self.resource = api, post, path.partition(":")[0]
        options = types.HttpOptions.model_validate(options or {})
        self.body = {key: value for key, value in body.items() if not key.startswith("_")}
        if extra := api._http_options.extra_body if options.extra_body is None else options.extra_body:
            _common.recursive_dict_update(self.body, extra)
        self.options = options.model_copy(update={"extra_body": {}})
        model = self.resource.rpartition("models/")[2]
        self.call = Call(enforcer, "gemini.generate", model, lambda sent: forward("post", path, sent, self.options))

    def start(self) -> Job[Any]:
        uncountable = self.api.vertexai and self.body.get("cachedContent")
        return self.call.start(self.body, str(self.api._http_options.base_url), None if uncountable else self._ask)

    def whole(self) -> Job[Any]:
        response = yield from self.start()
        yield from self.call.succeed(parsed(response.body))
        return response

    def _ask(self, body: JSON) -> Any:
        from google.genai import types

        if self.api.vertexai:
            body = {key: value for key, value in body.items() if key in _VERTEX_COUNTED}
        else:
            body = {"generateContentRequest": {"model": self.resource, **body}}
        # The SDK would pass our timeout on as the server's deadline, which may not be under ten seconds.
        headers = {**(self.options.headers or {}), "X-Server-Timeout": "10"}
        once = {"timeout": int(TIMEOUT * 1000), "retry_options": types.HttpRetryOptions(attempts=1), "headers": headers}
        response = self.post("post", f"{self.resource}:countTokens", body, self.options.model_copy(update=once))
        return _body_of(response) if inspect.isawaitable(response) else parsed(response.body)


async def _body_of(response: Any) -> JSON:
    return parsed((await response).body)


def _begun(request_streamed: Callable[..., Iterator[Any]], *arguments: Any) -> Iterator[Any]:
    """The SDK sends nothing until a stream is first read, and a rejection must come while it can still be mended."""
    chunks = request_streamed(*arguments)
    return itertools.chain(list(itertools.islice(chunks, 1)), chunks)


async def _followed(progress: Progress, chunks: AsyncIterator[Any]) -> AsyncIterator[Any]:
    with progress.reading():
        async for chunk in chunks:
            progress.see(parsed(chunk.body))
            yield chunk
        await run_async(progress.end())


def _hooked(api: Any, enforcer: Enforcer) -> Any:
    def request(self: Any, http_method: str, path: str, request_dict: JSON, http_options: Any = None) -> Any:
        if not _GENERATE.fullmatch(path):
            return api.request(http_method, path, request_dict, http_options)
        made = _Request(enforcer, api, api.request, api.request, path, request_dict, http_options)
        with made.call:
            return run(made.whole())

    async def async_request(
        self: Any, http_method: str, path: str, request_dict: JSON, http_options: Any = None
    ) -> Any:
        if not _GENERATE.fullmatch(path):
            return await api.async_request(http_method, path, request_dict, http_options)
        made = _Request(enforcer, api, api.async_request, api.async_request, path, request_dict, http_options)
        with made.call:
            return await run_async(made.whole())

    def request_streamed(self: Any, http_method: str, path: str, request_dict: JSON, http_options: Any = None) -> Any:
        if not _GENERATE.fullmatch(path):
            yield from api.request_streamed(http_method, path, request_dict, http_options)
            return
        forward = functools.partial(_begun, api.request_streamed)
        made = _Request(enforcer, api, forward, api.request, path, request_dict, http_options)
        with (progress := Progress(made.call)).reading():
            for chunk in run(made.start()):
                progress.see(parsed(chunk.body))
                yield chunk
            run(progress.end())

    async def async_request_streamed(
        self: Any, http_method: str, path: str, request_dict: JSON, http_options: Any = None
    ) -> Any:
        if not _GENERATE.fullmatch(path):
            return await api.async_request_streamed(http_method, path, request_dict, http_options)
        made = _Request(enforcer, api, api.async_request_streamed, api.async_request, path, request_dict, http_options)
        with made.call:
            chunks = _followed(progress := Progress(made.call), await run_async(made.start()))
        progress.tie_to(chunks)
        return chunks

    hooks = dict(zip(_METHODS, (request, request_streamed, async_request, async_request_streamed), strict=True))
    return view(api, **hooks, **guarded_http_clients(api, enforcer))


def wrap(client: Any, enforcer: Enforcer) -> Any:
    """A Gemini client, or its `.aio`, that shares this one's connections and enforces a budget."""
    api = getattr(client, "_api_client", None)
    if not all(hasattr(api, name) for name in ("_http_options", "_httpx_client", "_async_httpx_client", "vertexai")):
        raise moved(client, "its API client is missing or has other attributes")
    for name in _METHODS:
        require_method(client, type(api), name, "http_method", "path", "request_dict", "http_options")
    hooked = _hooked(api, enforcer)
    members = {"__del__": lambda _: None, ORIGINAL: lambda _: client}
    if hasattr(client, "aio"):
        require_method(client, type(client), "__init__", calls="_get_api_client")
        wrapped = subclass(type(client), _get_api_client=staticmethod(lambda *_, **__: hooked), **members)()
    else:
        wrapped = subclass(type(client), **members)(hooked)
    if getattr(wrapped.models, "_api_client", None) is not hooked:
        raise moved(client, "its models do not use the API client that it is given")
    return wrapped
