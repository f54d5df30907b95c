"""The seam for `openai`, Azure and Bedrock included."""

from typing import Any

from ctxbudget.budget.enforcer import Enforcer
from ctxbudget.clients.generated import Request
from ctxbudget.core.parts import JSON
from ctxbudget.core.server import Server
from ctxbudget.core.tree import obj

SUMMARY_API = "openai.chat"


class OpenAIRequest(Request):
    """A call of `request`, where `extra_body` is still apart from the body."""

    method = "request"
    apis = ("openai.chat", "openai.responses")

    def merged_body(self) -> JSON:
        from openai import Omit

        merged = {**obj(self.options.json_data), **(self.options.extra_json or {})}
        return {key: value for key, value in merged.items() if not isinstance(value, Omit)}


def wrap(client: Any, enforcer: Enforcer) -> Any:
    """A copy of an OpenAI client that enforces a budget."""
    from openai import _models

    return OpenAIRequest.wrap(client, enforcer, getattr(_models, "FinalRequestOptions", None))


def server_of(client: Any) -> Server:
    """Where a client's calls go."""
    return Server.at(str(client.base_url), type(client).__name__)


def create(client: Any, model: str, body: JSON, *, once: bool = False) -> Any:
    """Make one call in SUMMARY_API. If only `once`, the SDK does not retry it."""
    client = client.with_options(max_retries=0) if once else client
    return client.chat.completions.create(model=model, messages=body["messages"], extra_body=body)
