"""The seam that the OpenAI and Anthropic SDKs share, as they come from one generator.

A copy of the client is given a subclass that overrides the method below all resources and above retries,
signing and URL rewriting. The SDKs build copies from the class, so `with_options` keeps it.
"""

import contextlib
import copy
import inspect
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, ClassVar
from urllib.parse import urlsplit

from ctxbudget.budget.caps.allowances import api_keys, key_fingerprints
from ctxbudget.budget.effects import COUNT_TIMEOUT, SUMMARY_TIMEOUT, Job
from ctxbudget.budget.enforcer import Enforcer
from ctxbudget.budget.exchange.context import Destination
from ctxbudget.budget.exchange.driver import Driver
from ctxbudget.clients.resources import adapting_members
from ctxbudget.clients.seam import ORIGINAL, moved, require_method, subclass, unwrapped
from ctxbudget.clients.streams import watch
from ctxbudget.clients.unread import files_in, refuse_marked_batch, size_of
from ctxbudget.core.parts import JSON
from ctxbudget.core.tree import obj
from ctxbudget.formats import format_named, route_of
from ctxbudget.formats.base import Route
from ctxbudget.formats.rejections import HTTPStatusError
from ctxbudget.formats.unbudgeted import WEBSOCKET, is_upload, other_route

_OPTION_FIELDS = {"method", "url", "headers", "params", "json_data", "extra_json", "post_parser", "files"}
_PER_REPLY_HEADERS = ("x-stainless-raw-response", "____stainless_override_cast_to", "accept", "idempotency-key")
_CREDENTIALS = ("api_key", "auth_token", "aws_access_key")
_sending: ContextVar[Driver | None] = ContextVar("ctxbudget_sending", default=None)
"""The driver of the call that the SDK is sending, for the hooks on its retries and its reply."""


class Request:
    """One call of the overridden method.

    Attributes:
        method: Its name.
        apis: The formats that this SDK sends.
    """

    method: ClassVar[str]
    apis: ClassVar[tuple[str, ...]]

    def __init__(
        self,
        enforcer: Enforcer,
        client: Any,
        forward: Callable[[Any], Any],
        options: Any,
        destination: Destination,
        *,
        stream: bool,
    ) -> None:
        self.client, self.forward, self.options, self.stream = client, forward, options, stream
        self.body = self.merged_body()
        self.driver, self._is_other = enforcer.begin(destination), destination.route.other is not None
        self.driver.send, self.driver.count, self.driver.ask = self._send, self._count, self._ask
        self._parsed: list[Any] = []

    @classmethod
    def wrap(cls, client: Any, enforcer: Enforcer, options_type: Any) -> Any:
        """A copy of the client whose model calls go through this class."""
        base = type(client)
        sdk = next((owner for owner in base.__mro__ if owner.__name__.endswith("APIClient")), base)
        require_method(client, sdk, "post", "path", calls="request")
        require_method(
            client, sdk, "request", "cast_to", "options", calls=None if cls.method == "request" else cls.method
        )
        require_method(client, sdk, cls.method, "cast_to", "options")
        if not set(getattr(options_type, "model_fields", ())) >= _OPTION_FIELDS:
            raise moved(client, "its request options have other fields")

        def intercepted(self: Any, cast_to: Any, options: Any, keywords: JSON) -> "Request | None":
            def forward(sent: Any) -> Any:
                return getattr(base, cls.method)(self, cast_to, sent, **keywords)

            if (route := cls.route_for(options)) is None:
                return None
            if not enforcer.has_a_say_in(destination := _destination_of(self, route, options.headers or {})):
                return None
            return cls(enforcer, self, forward, options, destination, stream=bool(keywords.get("stream")))

        def hook(self: Any, cast_to: Any, options: Any, **keywords: Any) -> Any:
            if (request := intercepted(self, cast_to, options, keywords)) is None:
                return getattr(base, cls.method)(self, cast_to, options, **keywords)
            with request.outcome():
                return request.driver.run(request.watch(request.driver.run(request.send())))

        async def async_hook(self: Any, cast_to: Any, options: Any, **keywords: Any) -> Any:
            if (request := intercepted(self, cast_to, options, keywords)) is None:
                return await getattr(base, cls.method)(self, cast_to, options, **keywords)
            with request.outcome():
                result = await request.driver.arun(request.send(), plans=True)
                return await request.driver.arun(request.watch(result))

        def before_retry(self: Any, **keywords: Any) -> Any:
            if (driver := _sending.get()) and (error := _error_before_retry(keywords)):
                driver.run(driver.exchange.retry(error))
            return base._sleep_for_retry(self, **keywords)

        async def async_before_retry(self: Any, **keywords: Any) -> Any:
            if (driver := _sending.get()) and (error := _error_before_retry(keywords)):
                await driver.arun(driver.exchange.retry(error))
            return await base._sleep_for_retry(self, **keywords)

        def process_response(self: Any, **keywords: Any) -> Any:
            if driver := _sending.get():
                driver.exchange.note_headers(keywords["response"].headers)
            return base._process_response(self, **keywords)

        is_async = inspect.iscoroutinefunction(sdk.request) or sdk.__name__.startswith("Async")  # type: ignore[attr-defined]
        members: JSON = {cls.method: async_hook if is_async else hook, ORIGINAL: lambda self: _copy_as(self, base)}
        members |= adapting_members(base, _of_a_websocket)
        members |= {"_sleep_for_retry": async_before_retry if is_async else before_retry}
        wrapped = _copy_as(client, subclass(base, _process_response=process_response, **members))
        if type(wrapped.copy()) is not type(wrapped):
            raise moved(client, "its copies would not keep the budget")
        return wrapped

    @classmethod
    def route_for(cls, options: Any) -> Route | None:
        """What a request is, or None if it is free. An upload that must not go out is refused here."""
        path = urlsplit(options.url).path
        route = route_of(path) if options.method.lower() == "post" else None
        if route and route.api in cls.apis and isinstance(options.json_data or options.extra_json, dict):
            return route
        for file in files_in(options.files) if is_upload(path) else ():
            refuse_marked_batch(file)
        return other_route(options.method, path)

    def outcome(self) -> contextlib.AbstractContextManager[Any]:
        """What stands around the call, to turn our errors into the SDK's."""
        return contextlib.nullcontext()

    def send(self) -> Job[Any]:
        """Make the call, and give what the SDK returned."""
        exchange = self.driver.exchange
        facts = {"file_bytes": sum(map(size_of, files_in(self.options.files)))} if self._is_other else self.facts()
        try:
            return (yield from exchange.send(self.body, **facts))
        except Exception:
            if self._parsed:  # `parse()` raised over a reply that was billed.
                yield from exchange.succeed(self._parsed[0])
            raise

    def watch(self, result: Any) -> Job[Any]:
        """Follow what the SDK returned to its end."""
        return watch(self.driver, result, stream=self.stream)

    def facts(self) -> dict[str, bool]:
        """Fields of `Settings` that the headers show."""
        return {}

    def merged_body(self) -> JSON:
        """The body as it would reach the wire."""
        return obj(self.options.json_data)

    def _send(self, body: JSON) -> Any:
        """Hand the SDK this body in place of the caller's."""
        options = copy.copy(self.options)
        if not self._is_other or body != self.body:
            options.json_data, options.extra_json = body, None
        if callable(parse := options.post_parser) and not self.stream:
            kept = self._parsed

            def noting(reply: Any) -> Any:
                kept.append(reply)
                return parse(reply)

            options.post_parser = noting
        with self._reporting_retries():
            result = self.forward(options)
        return self._awaited(result) if inspect.isawaitable(result) else result

    async def _awaited(self, result: Any) -> Any:
        with self._reporting_retries():
            return await result

    @contextlib.contextmanager
    def _reporting_retries(self) -> Iterator[None]:
        token = _sending.set(self.driver)
        try:
            yield
        finally:
            _sending.reset(token)

    def _count(self, path: str, body: JSON) -> Any:
        return self._post(self.client, path, body, timeout=COUNT_TIMEOUT, max_retries=0)

    def _ask(self, model: str, body: JSON) -> Any:
        path, fmt = self.options.url.partition("?")[0], format_named(self.driver.exchange.api)
        whole = f"{str(self.client.base_url).rstrip('/')}/{path.lstrip('/')}"  # The base URL may name a deployment.
        other = fmt.path_for(whole, model, is_same=model == self.body.get("model"))
        once = {"max_retries": 0} if self.driver.exchange.has_caps else {}  # The unwrapped client's would not count.
        return self._post(
            unwrapped(self.client), path if other == whole else other, body, timeout=SUMMARY_TIMEOUT, **once
        )

    def _post(self, client: Any, path: str, body: JSON, **options: Any) -> Any:
        """Post with the call's own headers and query."""
        headers = {k: v for k, v in (self.options.headers or {}).items() if k.lower() not in _PER_REPLY_HEADERS}
        options |= {"headers": headers, "params": self.options.params}
        if security := getattr(self.options, "security", None):
            options["security"] = security
        query = self.options.url.partition("?")[2]
        return client.post(f"{path}?{query}" if query else path, body=body, cast_to=object, options=options)


def _error_before_retry(keywords: JSON) -> BaseException | None:
    """The SDK waits for its retry while it handles the error, or else is given the server's answer."""
    error = sys.exception()
    response: Any = keywords.get("response") or getattr(error, "response", None)
    return HTTPStatusError(response.status_code, b"") if getattr(response, "is_error", False) else error


def _destination_of(client: Any, route: Route, headers: JSON) -> Destination:
    """That of a client's call with these headers. A client for a cloud may add its credential only as it sends."""
    credentials = (getattr(client, name, None) for name in _CREDENTIALS)
    keys = api_keys({**client._custom_headers, **headers}, client.auth_headers) or key_fingerprints(*credentials)
    return Destination(route, str(client.base_url), client=type(client).__name__, keys=keys)


def _of_a_websocket(resource: Any) -> Destination:
    return _destination_of(resource._client, WEBSOCKET, {})


def _copy_as(client: Any, kind: type) -> Any:
    """Resources bind their client's methods when first used, so the copy must be fresh."""
    fresh = client.copy()
    fresh.__class__ = kind
    return fresh
