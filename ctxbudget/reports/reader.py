"""Read call logs of any size, a line at a time."""

import gzip
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO

from pydantic import TypeAdapter, ValidationError

from ctxbudget.core.errors import CtxBudgetError
from ctxbudget.ledger.line import Line

MAX_LINE_BYTES = 1 << 20


class UnreadableLog(CtxBudgetError, ValueError):
    """A log cannot be opened or decompressed."""


class LogReader:
    """The records in some logs that have all of the given tags.

    Attributes:
        skipped: Lines that were torn, or are not records of a version that this release knows.
        filtered: Records that lack one of the tags.
    """

    def __init__(
        self, paths: Sequence[Path], tags: Mapping[str, str], progress: Callable[[int], None] = lambda _: None
    ) -> None:
        self.paths, self.tags, self.progress = paths, tags.items(), progress
        self.skipped = self.filtered = 0

    def __iter__(self) -> Iterator[Line]:
        validate = TypeAdapter(Line).validator.validate_json
        for path in self.paths:
            for data in self._lines(path):
                try:
                    line: Line = validate(data.removeprefix(b"\xef\xbb\xbf"))
                except ValidationError:
                    self.skipped += bool(data.strip())
                    continue
                if self.tags <= line["tags"].items():
                    yield line
                else:
                    self.filtered += 1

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
