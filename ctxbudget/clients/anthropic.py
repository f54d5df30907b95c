"""The seam for `anthropic`, on every platform."""

import contextlib
from collections.abc import Iterator
from typing import Any

from ctxbudget.budget.enforcer import Enforcer
from ctxbudget.budget.exchange.exchange import NeedsHistory
from ctxbudget.clients.generated import Request
from ctxbudget.core.parts import JSON
from ctxbudget.core.server import Server
from ctxbudget.core.tree import obj

SUMMARY_API = "anthropic.messages"
_HELPER = "x-stainless-helper"


class AnthropicRequest(Request):
    """By `_request`, the body is plain data with `extra_body` merged in.

    The SDK's middleware would not do: it runs once per attempt, and `with_options(middleware=...)` removes it.
    """

    method = "_request"
    apis = ("anthropic.messages",)

    def facts(self) -> dict[str, bool]:
        """The SDK's tool runner and thread helper leave the history on the server, but keep a copy."""
        helper = any(
            "message-thread" in str(value) for name, value in (self.options.headers or {}).items() if name == _HELPER
        )
        return {"replayable": helper and obj(self.body.get("thread")).get("type") == "continue"}

    @contextlib.contextmanager
    def outcome(self) -> Iterator[None]:
        """Those helpers answer a lost thread by sending the whole history under a new one. Nothing is sent for this."""
        try:
            yield
        except NeedsHistory:
            import anthropic
            import httpx2

            reason = "ctxbudget needs the whole conversation to keep it within its budget."
            body = {
                "error": {"type": "not_found_error", "message": reason, "details": {"error_code": "thread_not_found"}}
            }
            response = httpx2.Response(404, json=body, request=httpx2.Request("POST", self.client.base_url))
            raise anthropic.NotFoundError(reason, response=response, body=body) from None


def wrap(client: Any, enforcer: Enforcer) -> Any:
    """A copy of an Anthropic client that enforces a budget."""
    from anthropic import _models

    return AnthropicRequest.wrap(client, enforcer, getattr(_models, "FinalRequestOptions", None))


def server_of(client: Any) -> Server:
    """Where a client's calls go."""
    return Server.at(str(client.base_url), type(client).__name__)


def create(client: Any, model: str, body: JSON, *, once: bool = False) -> Any:
    """Make one call in SUMMARY_API. If only `once`, the SDK does not retry it."""
    client = client.with_options(max_retries=0) if once else client
    return client.messages.create(
        model=model, messages=body["messages"], max_tokens=body["max_tokens"], extra_body=body
    )
