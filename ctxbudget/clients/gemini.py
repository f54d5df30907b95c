"""The seam for `google-genai`: a view of its API client, whose four request methods stand above retries and auth."""

import contextlib
import functools
import importlib.util
import inspect
import itertools
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from ctxbudget.budget.caps.allowances import api_keys
from ctxbudget.budget.effects import COUNT_TIMEOUT, Job
from ctxbudget.budget.enforcer import Enforcer
from ctxbudget.budget.exchange.context import Destination
from ctxbudget.budget.exchange.driver import Driver
from ctxbudget.budget.exchange.follower import Follower, Source, abandon_with
from ctxbudget.clients.gemini_interactions import guarded_http_clients
from ctxbudget.clients.resources import adapting_members
from ctxbudget.clients.seam import ENFORCER, ORIGINAL, moved, require_method, subclass, unwrapped, view
from ctxbudget.core.errors import UnsupportedClient
from ctxbudget.core.parts import JSON
from ctxbudget.core.server import Server
from ctxbudget.core.tree import obj, parsed
from ctxbudget.formats import format_named
from ctxbudget.formats.base import Route
from ctxbudget.formats.call_terms import call_terms
from ctxbudget.formats.unbudgeted import WEBSOCKET, other_route

SUMMARY_API = "gemini.generate"
_METHODS = ("request", "request_streamed", "async_request", "async_request_streamed")


def _destination(enforcer: Enforcer, api: Any, http_method: str, path: str, options: Any) -> Destination | None:
    """That of a call, or None if it goes out untouched."""
    route = format_named(SUMMARY_API).route(path.partition("?")[0]) or other_route(http_method, path)
    if route is None:
        return None
    found = _destination_of(api, route, obj(options).get("headers") or getattr(options, "headers", None) or {})
    return found if enforcer.has_a_say_in(found) else None


def _destination_of(api: Any, route: Route, headers: JSON) -> Destination:
    keys = api_keys(headers, {"x-goog-api-key": api.api_key})
    return Destination(route, str(api._http_options.base_url), client="Vertex" if api.vertexai else "", keys=keys)


def _of_a_websocket(resource: Any) -> Destination:
    return _destination_of(resource._api_client, WEBSOCKET, {})


def _begin(
    enforcer: Enforcer, api: Any, method: str, destination: Destination, arguments: tuple[str, str, JSON, Any]
) -> tuple[Driver, Job[Any]]:
    """The driver of one call of a method of the API client, and the job that sends it."""
    from google.genai import _common, types

    http_method, path, body, options = arguments
    hidden = {key: value for key, value in body.items() if key.startswith("_")} if destination.route.other else {}
    plain_method = method.removesuffix("_streamed")
    options = types.HttpOptions.model_validate(options or {})
    body = {key: value for key, value in body.items() if not key.startswith("_")}
    if extra := api._http_options.extra_body if options.extra_body is None else options.extra_body:
        _common.recursive_dict_update(body, extra)
    options = options.model_copy(update={"extra_body": {}})

    def count(count_path: str, counted: JSON) -> Any:
        # The SDK would pass our timeout on as the server's deadline, which may not be under ten seconds.
        headers = {**(options.headers or {}), "X-Server-Timeout": "10"}
        once = {"timeout": int(COUNT_TIMEOUT * 1000), "retry_options": types.HttpRetryOptions(attempts=1)}
        brief = options.model_copy(update={**once, "headers": headers})
        return _json_of(getattr(api, plain_method)("post", count_path, counted, brief))

    def ask(model: str, asked: JSON) -> Any:
        own = format_named(SUMMARY_API).path_for(path.partition("?")[0], model, is_same=False)
        return _json_of(getattr(paying, plain_method)("post", own, asked, options))

    driver = enforcer.begin(destination)
    paying = _reporting_retries(api, driver) if driver.exchange.has_caps else api
    forward = getattr(paying, method)
    forward = functools.partial(_begun, forward) if method == "request_streamed" else forward
    driver.send, driver.count = lambda sent: forward(http_method, path, hidden | sent, options), count
    driver.ask = ask
    return driver, driver.exchange.send(body)


def _reporting_retries(api: Any, driver: Driver) -> Any:
    """A view of the API client that tells the driver when it sends a request again, as `retry_options` may ask."""
    failures: list[Exception] = []

    @contextlib.contextmanager
    def attempt() -> Iterator[None]:
        try:
            yield
        except Exception as error:
            failures.append(error)
            raise

    def once(_: Any, *arguments: Any, **keywords: Any) -> Any:
        if failures:
            driver.run(driver.exchange.retry(failures.pop()))
        with attempt():
            return api._request_once(*arguments, **keywords)

    async def async_once(_: Any, *arguments: Any, **keywords: Any) -> Any:
        if failures:
            await driver.arun(driver.exchange.retry(failures.pop()))
        with attempt():
            return await api._async_request_once(*arguments, **keywords)

    return view(api, _request_once=once, _async_request_once=async_once)


def _json_of(response: Any) -> Any:
    """That of a response, or an awaitable of it."""

    async def awaited() -> JSON:
        return parsed((await response).body)

    return awaited() if inspect.isawaitable(response) else parsed(response.body)


def _begun(request_streamed: Callable[..., Iterator[Any]], *arguments: Any) -> Iterator[Any]:
    """The SDK sends nothing until a stream is first read, and a rejection must come while it can still be mended."""
    chunks = request_streamed(*arguments)
    return itertools.chain(list(itertools.islice(chunks, 1)), chunks)


def _reply_in(response: Any, destination: Destination) -> Any:
    """Vectors and pictures are not parsed a second time."""
    return response.body if destination.route.other else parsed(response.body)


def _source_of(chunks: Any) -> Source:
    return Source(chunks, decode=lambda chunk: parsed(chunk.body))


async def _followed(driver: Driver, chunks: AsyncIterator[Any]) -> AsyncIterator[Any]:
    with driver.recording_errors():
        async for chunk in Follower(driver, chunks, _source_of):
            yield chunk


def _hooked(api: Any, enforcer: Enforcer) -> Any:
    def request(self: Any, http_method: str, path: str, request_dict: JSON, http_options: Any = None) -> Any:
        if not (destination := _destination(enforcer, api, http_method, path, http_options)):
            return api.request(http_method, path, request_dict, http_options)
        driver, send = _begin(enforcer, api, "request", destination, (http_method, path, request_dict, http_options))
        response = driver.run(send)
        driver.run(driver.exchange.succeed(_reply_in(response, destination)))
        return response

    async def async_request(
        self: Any, http_method: str, path: str, request_dict: JSON, http_options: Any = None
    ) -> Any:
        if not (destination := _destination(enforcer, api, http_method, path, http_options)):
            return await api.async_request(http_method, path, request_dict, http_options)
        driver, send = _begin(
            enforcer, api, "async_request", destination, (http_method, path, request_dict, http_options)
        )
        response = await driver.arun(send, plans=True)
        await driver.arun(driver.exchange.succeed(_reply_in(response, destination)))
        return response

    def request_streamed(self: Any, http_method: str, path: str, request_dict: JSON, http_options: Any = None) -> Any:
        if not (destination := _destination(enforcer, api, http_method, path, http_options)):
            yield from api.request_streamed(http_method, path, request_dict, http_options)
            return
        driver, send = _begin(
            enforcer, api, "request_streamed", destination, (http_method, path, request_dict, http_options)
        )
        with driver.recording_errors():
            yield from Follower(driver, driver.run(send), _source_of)

    async def async_request_streamed(
        self: Any, http_method: str, path: str, request_dict: JSON, http_options: Any = None
    ) -> Any:
        if not (destination := _destination(enforcer, api, http_method, path, http_options)):
            return await api.async_request_streamed(http_method, path, request_dict, http_options)
        driver, send = _begin(
            enforcer, api, "async_request_streamed", destination, (http_method, path, request_dict, http_options)
        )
        chunks = _followed(driver, await driver.arun(send, plans=True))
        abandon_with(chunks, driver)
        return chunks

    hooks = dict(zip(_METHODS, (request, request_streamed, async_request, async_request_streamed), strict=True))
    return view(api, **hooks, **guarded_http_clients(api, enforcer), **{ORIGINAL: lambda _: api, ENFORCER: enforcer})


def server_of(client: Any) -> Server:
    """Where a client's calls go."""
    return Server.at(str(client._api_client._http_options.base_url), "Vertex" if client._api_client.vertexai else "")


def create(client: Any, model: str, body: JSON, *, once: bool = False) -> Any:
    """Make one call in SUMMARY_API. If only `once`, the SDK does not retry it."""
    config = {"systemInstruction": body["systemInstruction"], **body["generationConfig"]}
    options = {"extra_body": terms} if (terms := call_terms(body)) else {}
    options |= {"retry_options": {"attempts": 1}} if once else {}
    config |= {"http_options": options} if options else {}
    return client.models.generate_content(model=model, contents=body["contents"], config=config)


def _needs_newer_sdk(_: Any) -> None:
    raise UnsupportedClient("A budget on Interactions needs google-genai 3.12 or later.")


def wrap(client: Any, enforcer: Enforcer) -> Any:
    """A Gemini client, or its `.aio`, that shares this one's connections and enforces a budget."""
    api = unwrapped(getattr(client, "_api_client", None))
    if not all(hasattr(api, name) for name in ("_http_options", "_httpx_client", "_async_httpx_client", "vertexai")):
        raise moved(client, "its API client is missing or has other attributes")
    for name in _METHODS:
        require_method(client, type(api), name, "http_method", "path", "request_dict", "http_options")
    hooked = _hooked(api, enforcer)
    members: dict[str, Any] = {"__del__": lambda _: None, ORIGINAL: lambda _: client}
    members |= adapting_members(type(client), _of_a_websocket)
    # Early releases send Interactions through a client of their own, which would pass the budget by.
    is_early = importlib.util.find_spec("google.genai._gaos") is None
    members |= {"interactions": property(_needs_newer_sdk)} if is_early else {}
    if hasattr(client, "aio"):
        require_method(client, type(client), "__init__", calls="_get_api_client")
        wrapped = subclass(type(client), _get_api_client=staticmethod(lambda *_, **__: hooked), **members)()
        if is_early:
            wrapped.aio.__class__ = subclass(type(wrapped.aio), interactions=members["interactions"])
    else:
        wrapped = subclass(type(client), **members)(hooked)
    if getattr(wrapped.models, "_api_client", None) is not hooked:
        raise moved(client, "its models do not use the API client that it is given")
    return wrapped
