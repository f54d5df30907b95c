"""Hand each record to the log file, to `logging` and to the caller's callbacks. None of them can fail a call."""

import contextlib
import inspect
import json
import logging
import os
import sys
import threading
from collections.abc import Awaitable, Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from ctxbudget.core.backoff import Backoff
from ctxbudget.core.errors import InvalidBudget
from ctxbudget.ledger.line import Line
from ctxbudget.ledger.record import CallRecord

logger = logging.getLogger("ctxbudget")

_writing = threading.local()

OnCall = Callable[[CallRecord], object]


def _ends_mid_line(file: IO[bytes]) -> bool:
    if not file.seekable() or not file.seek(0, os.SEEK_END):
        return False
    file.seek(-1, os.SEEK_END)
    return file.read(1) != b"\n"


@contextlib.contextmanager
def _alone_with(file: IO[bytes]) -> Iterator[None]:
    """Keep other writers out, so that a line on its way in is not taken for a torn one.

    A stream that is collected during a write is recorded from inside it, and must not wait for its own thread.
    """
    if sys.platform == "win32" or getattr(_writing, "now", False):
        yield
        return
    import fcntl

    _writing.now = True
    try:
        with contextlib.suppress(OSError):  # Not every file system has locks.
            fcntl.flock(file, fcntl.LOCK_EX)
        yield
    finally:
        _writing.now = False
        with contextlib.suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_UN)  # Closing would not do, if a fork has copied the descriptor.


class LogFile:
    """Appends lines to a file that other threads and processes append to as well."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()
        self._quiet = Backoff(60, 3600)
        with contextlib.suppress(OSError):  # The first write reports it.
            self.path.parent.mkdir(parents=True, exist_ok=True)

    def write(self, line: Line) -> None:
        """Append one line in one write, which the system keeps whole.

        The file is opened each time, so rotation and forks need no care.
        """
        data = json.dumps(line, separators=(",", ":")).encode() + b"\n"
        try:
            with self.path.open("a+b", buffering=0) as file, _alone_with(file):
                if _ends_mid_line(file):
                    data = b"\n" + data  # A line that a full disk or a crash tore must not take this one with it.
                if file.write(data) != len(data):
                    raise OSError("only part of the line was written")
        except OSError as error:
            if not self._quiet.waiting:
                logger.warning("Calls go on, but are not being logged to %s: %s", self.path, error)
            self._quiet.failed()


class Sinks:
    """Everywhere that records go."""

    def __init__(self, log: str | os.PathLike[str] | None, on_call: OnCall | Iterable[OnCall] | None) -> None:
        if log is not None and not isinstance(log, str | os.PathLike):
            raise InvalidBudget(f"log: give the path of a file, not a {type(log).__name__}.")
        self._file = None if log is None else LogFile(log)
        self.callbacks: list[Any] = (
            [] if on_call is None else list(on_call) if isinstance(on_call, list | tuple) else [on_call]
        )
        if not all(map(callable, self.callbacks)):
            raise InvalidBudget("on_call: give a function that takes a CallRecord, or a list of them.")

    @property
    def path(self) -> Path | None:
        """That of the log file."""
        return self._file.path if self._file else None

    @property
    def active(self) -> bool:
        """Whether anything will read a record."""
        return bool(self._file or self.callbacks or logger.isEnabledFor(logging.INFO))

    def emit(self, record: CallRecord) -> list[Awaitable[object]]:
        """Deliver a record. What async callbacks returned is given back, for the caller's event loop to run."""
        unfinished = []
        for sink in (self._log, *self.callbacks):
            try:
                if inspect.isawaitable(result := sink(record)):
                    unfinished.append(result)
            except Exception:
                logger.exception("A record could not be delivered to %r. The call itself is not affected.", sink)
        return unfinished

    def _log(self, record: CallRecord) -> None:
        logs = logger.isEnabledFor(logging.INFO)
        if not (self._file or logs):
            return
        line = record.to_json()
        if self._file:
            self._file.write(line)
        if logs:
            sent = line["sent"] and line["sent"]["tokens"]
            details = record.status, record.model, sent, record.actual, record.room, len(line["cuts"]), line["cost"]
            logger.info(
                "ctxbudget.call %s model=%r sent=%s actual=%s room=%s cuts=%d cost=%s",
                *details,
                extra={"ctxbudget": line},
            )
