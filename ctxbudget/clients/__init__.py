"""One seam per SDK. No SDK is imported until one of its clients is passed in."""

import contextlib
import importlib
import re
from types import ModuleType
from typing import Any, TypeVar, Unpack

from ctxbudget.budget.enforcer import Enforcer, Options
from ctxbudget.clients import langchain
from ctxbudget.clients.seam import ENFORCER, enforcer_of, unwrapped
from ctxbudget.config.budget import Budget
from ctxbudget.config.keys import Mode
from ctxbudget.core.errors import InvalidBudget, UnsupportedClient

Client = TypeVar("Client")

_SDKS = {
    "openai._base_client": "openai",
    "anthropic._base_client": "anthropic",
    "google.genai.client": "gemini",
    "botocore.client": "bedrock",
}
OLDEST = {"openai": ("openai", "2.14"), "anthropic": ("anthropic", "2.3"), "gemini": ("google-genai", "1.56")}
"""By seam, its SDK's package and the oldest release that is tested. The extras in pyproject.toml have the same."""


def _check_version(sdk: str) -> None:
    if sdk not in OLDEST:
        return
    from importlib.metadata import PackageNotFoundError, version  # It is slow to import, and not always needed.

    package, floor = OLDEST[sdk]
    with contextlib.suppress(PackageNotFoundError):  # A frozen app may have no metadata.
        installed, needed = ([int(part) for part in re.findall(r"\d+", each)] for each in (version(package), floor))
        if installed < needed:
            raise UnsupportedClient(f"ctxbudget needs {package} {floor} or later, but {version(package)} is installed.")


def seam_for(client: object) -> ModuleType:
    """The module for a client's SDK, with `wrap`, `server_of`, and `create` to make one call in its `SUMMARY_API`."""
    if sdk := next((_SDKS[base.__module__] for base in type(client).__mro__ if base.__module__ in _SDKS), None):
        _check_version(sdk)
        return importlib.import_module(f"{__name__}.{sdk}")
    package = (client.__name__ if isinstance(client, ModuleType) else type(client).__module__).partition(".")[0]
    raise UnsupportedClient(
        "Expected a client from openai, anthropic, google-genai or boto3, such as openai.OpenAI(), "
        f"not {type(client).__name__} from {package}. For any other client, point its base URL at `ctxbudget serve`, "
        "or use ctxbudget.Enforcer."
    )


def _is_litellm(client: Any) -> bool:
    if isinstance(client, ModuleType):
        return client.__name__ == "litellm"
    return any(base.__module__ == "litellm.router" for base in type(client).__mro__)


def _enforcer_for(client: object, budget: Budget | Enforcer, mode: Mode | None, options: Options) -> Enforcer:
    earlier = enforcer_of(client)
    if isinstance(budget, Enforcer):
        if mode:
            raise InvalidBudget("mode: set it in the Enforcer's budget, not in wrap() beside it.")
        if options:
            raise InvalidBudget(f"{', '.join(options)}: pass options to the Enforcer, not to wrap() beside it.")
        return budget.with_sinks_of(earlier) if earlier else budget
    if misplaced := [name for name in options if name in Budget.model_fields and name not in Options.__annotations__]:
        raise InvalidBudget(f"{misplaced[0]}: is a key of the budget. Pass budget.replace({misplaced[0]}=...).")
    budget = budget.replace(mode=mode) if mode and isinstance(budget, Budget) else budget
    return Enforcer(budget, **(earlier.options | options if earlier else options))


def wrap(client: Client, budget: Budget | Enforcer, *, mode: Mode | None = None, **options: Unpack[Options]) -> Client:
    """A client of the same class that enforces a budget on every model call. The one passed in is not changed.

    Args:
        client: An official OpenAI, Anthropic, Gemini or Bedrock client, a LangChain chat model around one, or
            LiteLLM's module or `Router`.
            If it is wrapped already, this budget takes the place of that one, and options that are not given stay.
        budget: The limits, or an `Enforcer` to share with other clients.
        mode: In place of the budget's own.
        **options: As for `Enforcer`.

    Raises:
        UnsupportedClient: Nothing could be enforced on this client.
    """
    return _wrap(client, _enforcer_for(client, budget, mode, options))


def _wrap(client: Client, enforcer: Enforcer) -> Client:
    packages = {base.__module__.partition(".")[0] for base in type(client).__mro__}
    wrapped: Any
    if "langchain_core" in packages:
        wrapped = langchain.wrap(client, packages, lambda each: _wrap(each, enforcer))
    elif _is_litellm(original := unwrapped(client)):
        wrapped = importlib.import_module(f"{__name__}.litellm").wrap(original, enforcer)
    else:
        wrapped = seam_for(client).wrap(unwrapped(client), enforcer)
    setattr(type(wrapped), ENFORCER, enforcer)  # Each seam makes a class for this one client and its copies.
    result: Client = wrapped
    return result
