"""The seam for `openai`, Azure and Bedrock included."""

import functools
import inspect
from collections.abc import Awaitable, Callable
from typing import Any, ClassVar

from ctxbudget.budget.enforcer import Enforcer
from ctxbudget.clients.generated import Request
from ctxbudget.formats.parts import JSON
from ctxbudget.formats.tree import obj
from ctxbudget.lru import Cache

_no_stream_usage: Cache[bool] = Cache(1 << 16)
"""Servers that have rejected `stream_options`."""


class OpenAIRequest(Request):
    """A call of `request`, where `extra_body` is still apart from the body."""

    method = "request"
    routes: ClassVar[dict[str, str]] = {
        "/chat/completions": "openai.chat",
        "/responses": "openai.responses",
        "/responses/compact": "openai.responses",
    }

    def facts(self) -> dict[str, bool]:
        return {"verbatim": True} if self.path == "/responses/compact" else {}

    def merged_body(self) -> JSON:
        from openai import Omit

        merged = {**obj(self.options.json_data), **(self.options.extra_json or {})}
        return {key: value for key, value in merged.items() if not isinstance(value, Omit)}

    def asker(self) -> Callable[[JSON], Any] | None:
        return functools.partial(self.post_for_count, "/responses/input_tokens") if self.path == "/responses" else None

    def send(self, body: JSON) -> Any:
        """A Chat stream reports usage only when asked, so ask, unless the caller has said either way."""
        settings, server = obj(body.get("stream_options")), str(self.client.base_url)
        chat_stream = self.stream and self.path == "/chat/completions"
        self.hide_usage = chat_stream and settings.get("include_usage") is None and not _no_stream_usage.get(server)
        if not self.hide_usage:
            return super().send(body)
        try:
            result = super().send({**body, "stream_options": {**settings, "include_usage": True}})
        except Exception as error:
            return self._without_usage(error, body)
        return self._awaited(result, body) if inspect.isawaitable(result) else result

    async def _awaited(self, result: Awaitable[Any], body: JSON) -> Any:
        try:
            return await result
        except Exception as error:
            return await self._without_usage(error, body)

    def _without_usage(self, error: Exception, body: JSON) -> Any:
        """What we added must not be what breaks the request."""
        ours = "stream_options" in str(error) or "include_usage" in str(error)
        if not ours or getattr(error, "status_code", None) not in (400, 422):
            raise error
        _no_stream_usage.put(str(self.client.base_url), True, 100)
        self.hide_usage = False
        return super().send(body)


def wrap(client: Any, enforcer: Enforcer) -> Any:
    """A copy of an OpenAI client that enforces a budget."""
    from openai import _models

    return OpenAIRequest.wrap(client, enforcer, getattr(_models, "FinalRequestOptions", None))
