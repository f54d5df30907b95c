"""Reach the methods of an SDK's resources, such as `client.beta.messages`, that its requests do not show.

A stream may be sent long after it was asked for, and a websocket never passes the client's method for requests.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from ctxbudget.budget.exchange.context import Destination
from ctxbudget.clients.lazy import as_asked
from ctxbudget.clients.seam import enforcer_of, subclass
from ctxbudget.clients.unread import admit

DestinationOf = Callable[[Any], Destination]
"""That of a websocket, given the resource that opens it."""


def adapting_members(owner: type, destination_of: DestinationOf) -> dict[str, Any]:
    """Members for a subclass of a wrapped client or of one of its resources."""
    members: dict[str, Any] = {}
    for name, member in {name: each for base in reversed(owner.__mro__) for name, each in vars(base).items()}.items():
        if name.startswith("_"):
            continue
        if isinstance(member, functools.cached_property):
            members[name] = functools.cached_property(_adapting(member.func, destination_of))
        elif isinstance(member, property) and not member.fset and member.fget:
            members[name] = property(_adapting(member.fget, destination_of))
        elif inspect.isfunction(member) and name.endswith("stream"):
            members[name] = as_asked(member)
        elif inspect.isfunction(member) and name == "connect":
            members[name] = _admitting(member, destination_of)
        elif inspect.isfunction(member) and name == "create" and owner.__name__.endswith("Chats"):
            members[name] = _adapting(member, destination_of)
    return members


def _adapting(getter: Callable[..., Any], destination_of: DestinationOf) -> Callable[..., Any]:
    """A wrapped client makes its own resources, so they can be changed in place."""

    @functools.wraps(getter)
    def adapting(*values: Any, **keywords: Any) -> Any:
        value = getter(*values, **keywords)
        kind: type = type(value)
        if _is_a_resource(kind) and not hasattr(kind, "_ctxbudget_adapted"):
            value.__class__ = _adapted(kind, destination_of)
            if kind.__name__.endswith("WithStreamingResponse"):  # Its methods are attributes of each instance.
                vars(value).update({name: as_asked(each) for name, each in vars(value).items() if callable(each)})
        return value

    return adapting


def _is_a_resource(kind: type) -> bool:
    """Of Gemini's, only those matter that have a lazy stream or a websocket, or lead to one."""
    package, _, module = kind.__module__.rpartition(".")
    if package == "google.genai":
        return module in ("client", "models", "chats", "live", "live_music")
    return ".resources." in kind.__module__ or kind.__name__.endswith("WithStreamedResponse")


@functools.cache
def _adapted(kind: type, destination_of: DestinationOf) -> type:
    return subclass(kind, _ctxbudget_adapted=True, **adapting_members(kind, destination_of))


def _admitting(connect: Callable[..., Any], destination_of: DestinationOf) -> Callable[..., Any]:
    @functools.wraps(connect)
    def admitting(resource: Any, *values: Any, **keywords: Any) -> Any:
        if enforcer := enforcer_of(getattr(resource, "_client", resource)):
            admit(enforcer, destination_of(resource))
        return connect(resource, *values, **keywords)

    return admitting
