"""The seam for `anthropic`, on every platform."""

import functools
from collections.abc import Callable
from typing import Any, ClassVar

from ctxbudget.budget.enforcer import Enforcer
from ctxbudget.clients.generated import Request
from ctxbudget.formats.parts import JSON


class AnthropicRequest(Request):
    """By `_request`, the body is plain data with `extra_body` merged in.

    The SDK's middleware would not do: it runs once per attempt, and `with_options(middleware=...)` removes it.
    """

    method = "_request"
    routes: ClassVar[dict[str, str]] = {"/v1/messages": "anthropic.messages"}

    def asker(self) -> Callable[[JSON], Any]:
        return functools.partial(self.post_for_count, "/v1/messages/count_tokens")


def wrap(client: Any, enforcer: Enforcer) -> Any:
    """A copy of an Anthropic client that enforces a budget."""
    from anthropic import _models

    return AnthropicRequest.wrap(client, enforcer, getattr(_models, "FinalRequestOptions", None))
