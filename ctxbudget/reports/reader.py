"""Read call logs of any size, a line at a time."""

import codecs
import gzip
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO

from pydantic import TypeAdapter

from ctxbudget.core.errors import CtxBudgetError
from ctxbudget.ledger.line import Line
from ctxbudget.reports.times import milliseconds

MAX_LINE_BYTES = 1 << 20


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

    def __iter__(self) -> Iterator[Line]:
        seen: set[int] = set()
        for line in self._records():
            if (identity := hash((line["id"], line["time"]))) in seen:
                self.duplicates += 1
                continue
            seen.add(identity)
            if self.tags <= line["tags"].items() and self.model in (None, line["model"]):
                yield line
            else:
                self.filtered += 1

    def _records(self) -> Iterator[Line]:
        validate = TypeAdapter(Line).validator.validate_json
        for path in self.paths:
            for data in self._lines(path):
                try:
                    line: Line = validate(data.removeprefix(codecs.BOM_UTF8))
                    milliseconds(line["time"])
                except (ValueError, OverflowError):
                    self.skipped += bool(data.strip())
                else:
                    yield line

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
