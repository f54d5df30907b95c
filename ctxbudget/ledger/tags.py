"""Labels for calls, by which reports group and filter."""

import contextlib
from collections.abc import Iterator, Mapping
from contextvars import ContextVar

_current: ContextVar[Mapping[str, str] | None] = ContextVar("ctxbudget_tags", default=None)


def as_text(labels: Mapping[str, object]) -> dict[str, str]:
    """Tags as they are kept."""
    return {str(key): str(value) for key, value in labels.items()}


def current_tags(*others: Mapping[str, object] | None) -> dict[str, str]:
    """The tags in force here, with `others` over them."""
    return {key: value for each in (_current.get(), *others) if each for key, value in as_text(each).items()}


@contextlib.contextmanager
def only_tags(labels: Mapping[str, str]) -> Iterator[None]:
    """Put these in force, in the place of all others."""
    token = _current.set(labels)
    try:
        yield
    finally:
        _current.reset(token)


@contextlib.contextmanager
def tags(**labels: object) -> Iterator[None]:
    """Tag the calls that this thread or task makes inside the block. Blocks nest.

    >>> with tags(conversation="c-17", tenant="acme"):
    ...     pass
    """
    with only_tags(current_tags(labels)):
        yield
