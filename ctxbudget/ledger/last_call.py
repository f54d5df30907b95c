"""Give the app the records of its own calls: the latest of a thread or task, or all those of a block."""

import contextlib
import threading
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass

import anyio

from ctxbudget.ledger.record import CallRecord
from ctxbudget.ledger.tags import current_tags


@dataclass(slots=True)
class PendingRecord:
    """Where a call's record will be. A stream may end in another thread or task than the one that made the call.

    Attributes:
        caller: The thread and the task that made it. A new task inherits its parent's context, but not its calls.
        tags: Those in force there.
        captures: The lists of the `capture` blocks around it.
    """

    caller: tuple[int, int | None]
    tags: dict[str, str]
    captures: tuple[list[CallRecord], ...]
    record: CallRecord | None = None

    def deliver(self, record: CallRecord) -> None:
        """Take in the record."""
        captures, self.captures, self.record = self.captures, (), record
        for calls in captures:
            calls.append(record)


_latest: ContextVar[PendingRecord | None] = ContextVar("ctxbudget_last_call", default=None)
_captures: ContextVar[tuple[list[CallRecord], ...]] = ContextVar("ctxbudget_captures", default=())


def last_call() -> CallRecord | None:
    """The record of this thread's or task's latest call.

    None if it has made none, if that call has not ended, or if a tag is in force now that was not then. So a pool's
    worker does not give one tenant the record of its last job for another.
    """
    pending = _latest.get()
    is_own = pending and pending.caller == _caller() and current_tags().items() <= pending.tags.items()
    return pending.record if pending and is_own else None


@contextlib.contextmanager
def capture() -> Iterator[list[CallRecord]]:
    """Collect the record of each call that begins in the block, as that call ends.

    That takes in the tasks that the block starts, and the threads that are given its context, as frameworks' are.

    >>> with capture() as calls:
    ...     pass
    """
    calls: list[CallRecord] = []
    token = _captures.set((*_captures.get(), calls))
    try:
        yield calls
    finally:
        _captures.reset(token)


def note_new_call() -> PendingRecord:
    """Make a call that begins now the latest."""
    _latest.set(pending := PendingRecord(_caller(), current_tags(), _captures.get()))
    return pending


def _caller() -> tuple[int, int | None]:
    try:
        return threading.get_ident(), anyio.get_current_task().id
    except RuntimeError:  # There is no event loop, or no task on it.
        return threading.get_ident(), None


@contextlib.contextmanager
def keeping_last_call() -> Iterator[None]:
    """Calls in this block are made on behalf of another, by its summarizer or callback, and do not take its place."""
    latest = _latest.get()
    try:
        yield
    finally:
        if _latest.get() is not latest:
            _latest.set(latest)
