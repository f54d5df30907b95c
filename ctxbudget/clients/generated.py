"""The seam that the OpenAI and Anthropic SDKs share, as they come from one generator.

A copy of the client is given a subclass that overrides the method below all resources and above retries,
signing and URL rewriting. The SDKs build copies from the class, so `with_options` keeps it.
"""

import copy
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, ClassVar

from ctxbudget.budget.enforcer import Enforcer
from ctxbudget.clients.call import Call
from ctxbudget.clients.seam import ORIGINAL, moved, require_method, subclass
from ctxbudget.clients.streams import watch
from ctxbudget.counters.provider import TIMEOUT
from ctxbudget.formats.parts import JSON
from ctxbudget.formats.tree import obj, string
from ctxbudget.steps import Job, run, run_async

_OPTION_FIELDS = {"method", "url", "headers", "params", "json_data", "extra_json", "post_parser"}
_PER_REPLY_HEADERS = ("x-stainless-raw-response", "____stainless_override_cast_to", "accept")


class Request(ABC):
    """One call of the overridden method.

    Attributes:
        method: Its name.
        routes: The format of each path that runs a model.
    """

    method: ClassVar[str]
    routes: ClassVar[dict[str, str]]

    def __init__(
        self, enforcer: Enforcer, client: Any, forward: Callable[[Any], Any], options: Any, *, stream: bool
    ) -> None:
        self.client, self.forward, self.options, self.stream = client, forward, options, stream
        self.path, _, self.query = options.url.partition("?")
        self.body = self.merged_body()
        self.call = Call(enforcer, self.routes[self.path], string(self.body.get("model")), self.send)
        self.hide_usage = False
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

            routed = options.method.lower() == "post" and options.url.partition("?")[0] in cls.routes
            if not routed or not isinstance(options.json_data or options.extra_json, dict):
                return None
            return cls(enforcer, self, forward, options, stream=bool(keywords.get("stream")))

        def hook(self: Any, cast_to: Any, options: Any, **keywords: Any) -> Any:
            if (request := intercepted(self, cast_to, options, keywords)) is None:
                return getattr(base, cls.method)(self, cast_to, options, **keywords)
            with request.outcome():
                return run(request.job())

        async def async_hook(self: Any, cast_to: Any, options: Any, **keywords: Any) -> Any:
            if (request := intercepted(self, cast_to, options, keywords)) is None:
                return await getattr(base, cls.method)(self, cast_to, options, **keywords)
            with request.outcome():
                return await run_async(request.job())

        is_async = inspect.iscoroutinefunction(sdk.request) or sdk.__name__.startswith("Async")  # type: ignore[attr-defined]
        members = {cls.method: async_hook if is_async else hook, ORIGINAL: lambda self: _copy_as(self, base)}
        wrapped = _copy_as(client, subclass(base, **members))
        if type(wrapped.copy()) is not type(wrapped):
            raise moved(client, "its copies would not keep the budget")
        return wrapped

    def outcome(self) -> AbstractContextManager[Any]:
        """What stands around the call, to record the error that ends it."""
        return self.call

    def job(self) -> Job[Any]:
        """Make the call, and give what the SDK returned."""
        call = self.call
        try:
            result = yield from call.start(self.body, str(self.client.base_url), self.asker(), **self.facts())
        except Exception:
            if self._parsed:  # `parse()` raised over a reply that was billed.
                yield from call.succeed(self._parsed[0])
            raise
        return (yield from watch(call, result, stream=self.stream, hide_usage=self.hide_usage))

    def facts(self) -> dict[str, bool]:
        """Fields of the `Envelope` that the path or the headers show."""
        return {}

    def merged_body(self) -> JSON:
        """The body as it would reach the wire."""
        return obj(self.options.json_data)

    def send(self, body: JSON) -> Any:
        """Hand the SDK this body in place of the caller's."""
        options = copy.copy(self.options)
        options.json_data, options.extra_json = body, None
        if callable(parse := options.post_parser) and not self.stream:
            kept = self._parsed

            def noting(reply: Any) -> Any:
                kept.append(reply)
                return parse(reply)

            options.post_parser = noting
        return self.forward(options)

    @abstractmethod
    def asker(self) -> Callable[[JSON], Any] | None:
        """What posts to this API's count endpoint, if it has one."""

    def post_for_count(self, path: str, body: JSON) -> Any:
        """Post with the call's own headers and query, once and briefly."""
        headers = {k: v for k, v in (self.options.headers or {}).items() if k.lower() not in _PER_REPLY_HEADERS}
        options = {"headers": headers, "params": self.options.params, "timeout": TIMEOUT, "max_retries": 0}
        if security := getattr(self.options, "security", None):
            options["security"] = security
        return self.client.post(
            f"{path}?{self.query}" if self.query else path, body=body, cast_to=object, options=options
        )


def _copy_as(client: Any, kind: type) -> Any:
    """Resources bind their client's methods when first used, so the copy must be fresh."""
    fresh = client.copy()
    fresh.__class__ = kind
    return fresh
