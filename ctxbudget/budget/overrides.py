"""Budget keys that apply to the calls of one thread or task."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, Unpack

from ctxbudget.config.budget import Budget
from ctxbudget.config.keys import ChangedKeys, keys_of, laid_over
from ctxbudget.core.errors import InvalidBudget
from ctxbudget.ledger.tags import current_tags, only_tags

_current: ContextVar[dict[str, Any] | None] = ContextVar("ctxbudget_override", default=None)


@contextlib.contextmanager
def override(**keys: Unpack[ChangedKeys]) -> Iterator[None]:
    """Lay budget keys over the calls that this thread or task makes inside the block. Blocks nest.

    >>> with override(window=32_000, budget={"retrieval": 0.2}):
    ...     pass

    Raises:
        InvalidBudget: A key is wrong in itself. One that only clashes with a client's budget is raised by its call.
    """
    if "tags" in keys:
        raise InvalidBudget("tags: to tag calls, use ctxbudget.tags(). Keys by tag belong in the budget itself.")
    Budget(reserved_output=0, compact_at=1.0).replace(**keys)  # No valid key clashes with this one.
    token = _current.set(laid_over(_current.get() or {}, keys_of(keys)))
    try:
        yield
    finally:
        _current.reset(token)


class InForce:
    """The tags and the overrides of the place where it is made, for a call that is asked for there and sent later."""

    def __init__(self) -> None:
        self._tags, self._keys = current_tags(), _current.get()

    @contextlib.contextmanager
    def again(self) -> Iterator[None]:
        """Put them in force, in the place of all others."""
        token = _current.set(self._keys)
        try:
            with only_tags(self._tags):
                yield
        finally:
            _current.reset(token)


def overridden(budget: Budget) -> Budget:
    """A budget as it is in force here."""
    if not (keys := _current.get()):
        return budget
    try:
        return budget.overridden(keys)
    except InvalidBudget as error:
        raise InvalidBudget(f"With override({', '.join(keys)}): {error}") from None
