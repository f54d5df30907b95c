"""One seam per SDK. No SDK is imported until one of its clients is passed in."""

import importlib
from typing import Any, TypeVar, Unpack

from ctxbudget.budget.enforcer import Enforcer, Options
from ctxbudget.clients import langchain
from ctxbudget.clients.seam import unwrapped
from ctxbudget.config.budget import Budget
from ctxbudget.errors import InvalidBudget, UnsupportedClient

Client = TypeVar("Client")

_SDKS = {"openai._base_client": "openai", "anthropic._base_client": "anthropic", "google.genai.client": "gemini"}


def sdk_of(client: object) -> str:
    """The name of the seam for a client."""
    if sdk := next((_SDKS[base.__module__] for base in type(client).__mro__ if base.__module__ in _SDKS), None):
        return sdk
    raise UnsupportedClient(
        "Expected a client from openai, anthropic or google-genai, such as openai.OpenAI(), "
        f"not {type(client).__name__}. For any other client, use ctxbudget.Enforcer."
    )


def wrap(client: Client, budget: Budget | Enforcer, **options: Unpack[Options]) -> Client:
    """A client of the same class that enforces a budget on every model call. The one passed in is not changed.

    Args:
        client: An official OpenAI, Anthropic or Gemini client, sync or async, or a LangChain chat model around one.
            If it is wrapped already, this budget takes the place of that one.
        budget: The limits, or an `Enforcer` to share with other clients.
        **options: As for `Enforcer`.

    Raises:
        UnsupportedClient: Nothing could be enforced on this client.
    """
    if isinstance(budget, Enforcer) and options:
        raise InvalidBudget(f"{', '.join(options)}: pass options to the Enforcer, not to wrap() beside it.")
    enforcer = budget if isinstance(budget, Enforcer) else Enforcer(budget, **options)
    packages = {base.__module__.partition(".")[0] for base in type(client).__mro__}
    wrapped: Any
    if "langchain_core" in packages:
        wrapped = langchain.wrap(client, packages, lambda each: wrap(each, enforcer))
    else:
        wrapped = importlib.import_module(f"{__name__}.{sdk_of(client)}").wrap(unwrapped(client), enforcer)
    result: Client = wrapped
    return result
