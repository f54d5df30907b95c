"""Read call logs of any size, a batch of lines at a time."""

import codecs
import functools
import gzip
import itertools
import os
import re
import signal
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from pathlib import Path
from typing import IO, TypeVar

from pydantic import TypeAdapter

from ctxbudget.core.errors import CtxBudgetError
from ctxbudget.ledger.line import Line
from ctxbudget.reports.times import milliseconds

T = TypeVar("T")
CONVERSATION_TAG = re.compile(r"(conversation|conv|session|thread|chat|run)([_.-]?id)?", re.IGNORECASE)
"""A call with no such tag is given `conversation`, from what its request showed."""
MAX_LINE_BYTES = 1 << 20
_BATCH_BYTES = 1 << 20
_BATCHES_ALONE = 50
"""Other processes are started only for a log that goes on after this many batches."""
_MOST_PROCESSES = 4
"""More would only wait for this one, which takes in all that they read."""


class UnreadableLog(CtxBudgetError, ValueError):
    """A log cannot be opened or decompressed."""


class LogReader:
    """The records in some logs that have all of the given tags, and the given model if there is one.

    Attributes:
        skipped: Lines that were torn, or are not records of a version that this release knows.
        filtered: Records that lack one of the tags, or are of another model.
        duplicates: Records that were read before, as happens when logs overlap.
    """

    def __init__(
        self,
        paths: Sequence[Path],
        tags: Iterable[tuple[str, str]] = (),
        model: str | None = None,
        progress: Callable[[int], None] = lambda _: None,
    ) -> None:
        self.paths, self.tags, self.model, self.progress = paths, set(tags), model, progress
        self.skipped = self.filtered = self.duplicates = 0

    def read(self, keep: Callable[[Line], T], *, with_summaries: bool = False) -> Iterator[T]:
        """What a function keeps of each record, in order. For a large log it runs in other processes.

        Args:
            with_summaries: A record also matches the model if that wrote one of its summaries.
        """
        seen: set[int] = set()
        for skipped, records in _mapped(
            functools.partial(_parse, keep, self.tags, self.model, with_summaries), self._batches()
        ):
            self.skipped += skipped
            for name, kept in records:
                if (identity := hash(name)) in seen:
                    self.duplicates += 1
                elif kept is None:
                    self.filtered += 1
                else:
                    yield kept
                seen.add(identity)

    def _batches(self) -> Iterator[list[bytes]]:
        batch, size = [], 0
        for data in itertools.chain.from_iterable(map(self._lines, self.paths)):
            batch.append(data)
            if (size := size + len(data)) >= _BATCH_BYTES:
                yield batch
                batch, size = [], 0
        yield batch

    def _lines(self, path: Path) -> Iterator[bytes]:
        try:
            with path.open("rb", buffering=MAX_LINE_BYTES) as file:
                source: IO[bytes] | gzip.GzipFile = gzip.GzipFile(fileobj=file) if path.suffix == ".gz" else file
                count = reported = 0
                while data := source.readline(MAX_LINE_BYTES):
                    yield data
                    while len(data) == MAX_LINE_BYTES and not data.endswith(b"\n"):
                        data = source.readline(MAX_LINE_BYTES)
                    if not (count := count + 1) % 2000 and file.seekable():
                        self.progress(file.tell() - reported)
                        reported = file.tell()
        except (OSError, EOFError, zlib.error) as error:
            raise UnreadableLog(f"{path}: cannot be read: {getattr(error, 'strerror', None) or error}.") from None


def _parse(
    keep: Callable[[Line], T], tags: set[tuple[str, str]], model: str | None, with_summaries: bool, batch: list[bytes]
) -> tuple[int, list[tuple[str, T | None]]]:
    """How many lines are not records, and each record's id and time with what is kept of it, if it is wanted."""
    validate, skipped, records = _validator().validator.validate_json, 0, []
    for data in batch:
        try:
            line: Line = validate(data.removeprefix(codecs.BOM_UTF8))
            milliseconds(line["time"])
        except (ValueError, OverflowError):
            skipped += bool(data.strip())
            continue
        if (name := line.get("conversation")) and not any(map(CONVERSATION_TAG.fullmatch, line["tags"])):
            line["tags"]["conversation"] = name
        summarizers = [summary["model"] for summary in line["summaries"] if with_summaries]
        is_wanted = tags <= line["tags"].items() and model in (None, line["model"], *summarizers)
        records.append((line["id"] + line["time"], keep(line) if is_wanted else None))
    return skipped, records


@functools.cache
def _validator() -> TypeAdapter[Line]:
    return TypeAdapter(Line)


def _mapped(function: Callable[[list[bytes]], T], batches: Iterator[list[bytes]]) -> Iterator[T]:
    """`map`, on several cores if there is much to do. It reads only a little ahead, so memory stays small."""
    processes = min(os.cpu_count() or 1, _MOST_PROCESSES)
    yield from map(function, itertools.islice(batches, _BATCHES_ALONE if processes > 1 else None))
    if (first := next(batches, None)) is None:
        return
    # Ctrl-C is for this process to handle.
    with ProcessPoolExecutor(processes, initializer=signal.signal, initargs=(signal.SIGINT, signal.SIG_IGN)) as pool:
        running: deque[Future[T]] = deque()
        for batch in itertools.chain([first], batches):
            running.append(pool.submit(function, batch))
            if len(running) > 2 * processes:
                yield running.popleft().result()
        yield from (future.result() for future in running)
