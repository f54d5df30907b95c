"""The latest call of each thread and task."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass

from ctxbudget.ledger.record import CallRecord


@dataclass(slots=True)
class PendingRecord:
    """Where a call's record will be. A stream may end in another thread or task than the one that made the call."""

    record: CallRecord | None = None


_latest: ContextVar[PendingRecord | None] = ContextVar("ctxbudget_last_call", default=None)


def last_call() -> CallRecord | None:
    """The record of this thread's or task's latest call. None if it has made none, or that call has not ended."""
    pending = _latest.get()
    return pending.record if pending else None


def note_new_call() -> PendingRecord:
    """Make a call that begins now the latest."""
    _latest.set(pending := PendingRecord())
    return pending


@contextlib.contextmanager
def keeping_last_call() -> Iterator[None]:
    """Calls in this block are made on behalf of another, by its summarizer or callback, and do not take its place."""
    latest = _latest.get()
    try:
        yield
    finally:
        if _latest.get() is not latest:
            _latest.set(latest)
