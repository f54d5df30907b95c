"""What every seam needs: to check that the SDK is still built as it expects, and to subclass it."""

import inspect
from typing import Any

from ctxbudget.budget.enforcer import Enforcer
from ctxbudget.core.errors import UnsupportedClient

ORIGINAL = "_ctxbudget_original"
"""On a wrapped client's class: what undoes the wrapping."""
ENFORCER = "_ctxbudget_enforcer"
"""On a wrapped client's class: its enforcer."""


def moved(client: object, what: str) -> UnsupportedClient:
    """The error for an SDK that is not built as expected."""
    return UnsupportedClient(
        f"Cannot enforce a budget on this {type(client).__name__}: {what}. The SDK's internals have moved. "
        "Install a version that this release of ctxbudget supports, or upgrade ctxbudget."
    )


def require_method(client: object, owner: type, name: str, *parameters: str, calls: str | None = None) -> None:
    """Fail unless a class has a method that begins with these parameters and, if given, goes through `calls`."""
    method = getattr(owner, name, None)
    if not callable(method):
        raise moved(client, f"{owner.__name__}.{name} is missing")
    signature = inspect.signature(method).parameters
    passes_all = any(parameter.kind is parameter.VAR_POSITIONAL for parameter in signature.values())
    if not passes_all and tuple(signature)[1 : len(parameters) + 1] != parameters:
        raise moved(client, f"{owner.__name__}.{name} takes other arguments")
    if (
        calls
        and not passes_all
        and calls not in getattr(getattr(inspect.unwrap(method), "__code__", None), "co_names", ())
    ):
        raise moved(client, f"{owner.__name__}.{name} no longer calls {calls}")


def subclass(base: type, **members: Any) -> type:
    """A subclass that passes for its base: SDKs build their User-Agent from the class's name."""
    return type(base.__name__, (base,), {"__module__": base.__module__, "__doc__": base.__doc__, **members})


def view(original: Any, **members: Any) -> Any:
    """An object with the same state as `original`, and these members in place of its own.

    The state is shared, so refreshed credentials and connection pools stay one. Only the original closes them
    when it is collected, and the view keeps it alive until then.
    """
    viewed: Any = object.__new__(subclass(type(original), __del__=lambda _: None, _ctxbudget_keeps=original, **members))
    viewed.__dict__ = vars(original)
    return viewed


def unwrapped(client: Any) -> Any:
    """The client with no budget on it."""
    undo = getattr(type(client), ORIGINAL, None)
    return undo(client) if undo else client


def enforcer_of(client: Any) -> Enforcer | None:
    """That of a wrapped client. For the `.aio` of a wrapped Gemini client, only its API client knows."""
    inner = getattr(client, "__dict__", {}).get("_api_client")
    return getattr(type(client), ENFORCER, None) or getattr(type(inner), ENFORCER, None)
