"""Turn a log's records into a table of calls."""

import itertools
from array import array
from collections.abc import Hashable, Iterator, Sequence
from typing import Generic, TypeVar

from ctxbudget.reports.calls import Calls, CallTable, extended
from ctxbudget.reports.entries import AMOUNTS, Entry, entry_of
from ctxbudget.reports.facts import Kind
from ctxbudget.reports.reader import LogReader

V = TypeVar("V", bound=Hashable)

_COLUMNS = ("time", "kind", "tags", "cuts", "cache_lost", "cost.summaries", *AMOUNTS)
_ROWS_AT_A_TIME = 500


def load(reader: LogReader) -> Calls:
    """All calls of some logs."""
    rows = _Rows()
    pending = itertools.chain.from_iterable(map(rows.of, reader.read(entry_of)))
    columns: list[Sequence[int]] = [array("B") for _ in _COLUMNS]
    while batch := list(itertools.islice(pending, _ROWS_AT_A_TIME)):
        columns = [extended(column, values) for column, values in zip(columns, zip(*batch, strict=True), strict=True)]
    table = CallTable(
        dict(zip(_COLUMNS, columns, strict=True)), list(rows.kinds), list(map(dict, rows.tags)), list(rows.cuts)
    )
    times = table.columns["time"]
    return Calls(table, sorted(range(len(times)), key=times.__getitem__))


class _Numbered(dict[V, int], Generic[V]):
    """Gives each new value the next number."""

    def __missing__(self, value: V) -> int:
        self[value] = len(self)
        return self[value]


class _Rows:
    def __init__(self) -> None:
        self.kinds: _Numbered[Kind] = _Numbered()
        self.tags: _Numbered[tuple[tuple[str, str], ...]] = _Numbered()
        self.cuts: _Numbered[tuple[tuple[int, int], ...]] = _Numbered({(): 0})
        self._cached: dict[tuple[int, str], int] = {}

    def of(self, entry: Entry) -> Iterator[list[int]]:
        """A call's row, and one for each of its paid summaries, in the order of _COLUMNS."""
        time, tags = entry.time, self.tags[entry.tags]
        lost = self._cache_lost(entry, tags)
        yield [time, self.kinds[entry.kind], tags, self.cuts[entry.new_cuts], lost, 0, *entry.amounts]
        for kind, cost in entry.summaries:
            yield [time, self.kinds[kind], tags, 0, 0, cost, *(cost if name == "cost" else 0 for name in AMOUNTS)]

    def _cache_lost(self, entry: Entry, tags: int) -> int:
        """What a call's cuts cost it, of what the last call with the same tags and model had left in the cache."""
        model, facts = entry.kind.model, entry.kind.facts
        if "has_usage" not in facts:
            return 0
        prompt, read, written = entry.amounts[:3]
        before = self._cached.get((tags, model))
        # Claude reports what it writes. Other servers, once they are seen to cache, keep the whole prompt.
        keeps_all = (read or before) and not written and "claude" not in model
        self._cached[tags, model] = prompt if keeps_all else read + written
        if "cache_break" in facts or (before is None and "uncached" in facts):
            return 0
        return entry.prefix_lost if before is None else min(entry.prefix_lost, max(before - read, 0))
