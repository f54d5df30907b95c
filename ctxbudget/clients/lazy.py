"""Keep a call's tags and overrides where an SDK sends it only once its stream is entered or read."""

import contextlib
import functools
import inspect
from collections.abc import AsyncGenerator, Callable, Generator
from typing import Any

from ctxbudget.budget.overrides import InForce
from ctxbudget.clients.seam import subclass

_IN_FORCE = "_ctxbudget_in_force"
_END = object()


def as_asked(method: Callable[..., Any]) -> Callable[..., Any]:
    """A method that gives a generator or a context manager, whose work is then done as if where it was called."""

    @functools.wraps(method)
    def asking(*values: Any, **keywords: Any) -> Any:
        return _bound(method(*values, **keywords), InForce())

    @functools.wraps(method)
    async def async_asking(*values: Any, **keywords: Any) -> Any:
        return _bound(await method(*values, **keywords), InForce())

    return async_asking if inspect.iscoroutinefunction(method) else asking


def _bound(lazy: Any, in_force: InForce) -> Any:
    if isinstance(lazy, Generator):
        return _read(lazy, in_force)
    if isinstance(lazy, AsyncGenerator):
        return _read_async(lazy, in_force)
    if hasattr(lazy, "__dict__") and not hasattr(lazy, _IN_FORCE):
        kind: type = type(lazy)
        lazy.__class__, vars(lazy)[_IN_FORCE] = _entering_as_asked(kind), in_force
    return lazy


@functools.cache
def _entering_as_asked(manager: Any) -> type:
    def enter(self: Any) -> Any:
        with getattr(self, _IN_FORCE).again():
            return manager.__enter__(self)

    async def async_enter(self: Any) -> Any:
        with getattr(self, _IN_FORCE).again():
            return await manager.__aenter__(self)

    members = {"__enter__": enter, "__aenter__": async_enter}
    return subclass(manager, **{name: member for name, member in members.items() if hasattr(manager, name)})


def _read(chunks: Generator[Any, None, None], in_force: InForce) -> Generator[Any, None, None]:
    """Any chunk may need a further request, as when the SDK calls functions by itself."""
    with contextlib.closing(chunks):
        while True:
            with in_force.again():
                chunk = next(chunks, _END)
            if chunk is _END:
                return
            yield chunk


async def _read_async(chunks: AsyncGenerator[Any, None], in_force: InForce) -> AsyncGenerator[Any, None]:
    async with contextlib.aclosing(chunks):
        while True:
            with in_force.again():
                chunk = await anext(chunks, _END)
            if chunk is _END:
                return
            yield chunk
