"""Turn a log's records into a table of calls."""

import itertools
import sys
from array import array
from collections.abc import Collection, Hashable, Iterator, Sequence
from typing import Generic, TypeVar

from ctxbudget.core.cache import Cache
from ctxbudget.reports.calls import Calls, CallTable, TagColumn
from ctxbudget.reports.entries import AMOUNTS, Entry, entry_of
from ctxbudget.reports.facts import Kind
from ctxbudget.reports.reader import LogReader

V = TypeVar("V", bound=Hashable)

_COLUMNS = ("time", "kind", "conversation", "cuts", "cache_lost", "cost.summaries", *AMOUNTS)
_ROWS_AT_A_TIME = 500
_WIDTHS = "BHIQ"
"""The types of array that a column may be, narrowest first."""
_MOST_TAGS, _MOST_VALUES = 50, 150_000
"""Unless a tag is asked for, it is given up if it comes after so many others, or has so many values, as an id would."""


def load(reader: LogReader, by: Collection[str] = ()) -> Calls:
    """All calls of some logs. `by` names the only tags to keep."""
    rows, tags = _Rows(), _Tags(by)
    pending = itertools.chain.from_iterable(map(rows.of, reader.read(entry_of)))
    columns: list[Sequence[int]] = [array("B") for _ in _COLUMNS]
    while batch := list(itertools.islice(pending, _ROWS_AT_A_TIME)):
        tags.extend([labels for labels, _ in batch])
        columns = list(map(_extended, columns, zip(*(row for _, row in batch), strict=True)))
    named = dict(zip(_COLUMNS, columns, strict=True))
    table = CallTable(named, list(rows.kinds), list(rows.cuts), tags.columns(), sorted(tags.given_up))
    return Calls(table, sorted(range(len(named["time"])), key=named["time"].__getitem__))


def _extended(column: Sequence[int], values: Sequence[int]) -> Sequence[int]:
    """A column with more values at its end. It is widened if one of them needs that."""
    if isinstance(column, array):
        for width in _WIDTHS[_WIDTHS.index(column.typecode) :]:
            try:
                more = array(width, values)
            except OverflowError:
                continue
            column = column if column.typecode == width else array(width, column)
            column.extend(more)
            return column
    numbers = column if isinstance(column, list) else list(column)
    numbers.extend(values)
    return numbers


class _Numbered(dict[V, int], Generic[V]):
    """Gives each new value the next number."""

    def __missing__(self, value: V) -> int:
        self[value] = len(self)
        return self[value]


class _Tags:
    """A column for each tag, of the numbers of its values."""

    def __init__(self, by: Collection[str]) -> None:
        self._by, self._rows = by, 0
        self._values: dict[str, _Numbered[str | None]] = {name: _Numbered({None: 0}) for name in by}
        self._columns: dict[str, Sequence[int]] = {name: array("B") for name in by}
        self.given_up: set[str] = set()

    def extend(self, batch: list[dict[str, str]]) -> None:
        names = () if self._by else dict.fromkeys(itertools.chain.from_iterable(batch))
        for name in (name for name in names if name not in self._values and name not in self.given_up):
            if len(self._values) < _MOST_TAGS:
                self._values[name], self._columns[name] = _Numbered({None: 0}), array("B", bytes(self._rows))
            else:
                self.given_up.add(name)
        for name, values in list(self._values.items()):
            self._columns[name] = _extended(self._columns[name], [values[tags.get(name)] for tags in batch])
            if len(values) > _MOST_VALUES and not self._by:
                del self._values[name], self._columns[name]
                self.given_up.add(name)
        self._rows += len(batch)

    def columns(self) -> dict[str, TagColumn]:
        return {name: TagColumn(self._columns[name], list(values)) for name, values in self._values.items()}


class _Rows:
    def __init__(self) -> None:
        self.kinds: _Numbered[Kind] = _Numbered()
        self.cuts: _Numbered[tuple[tuple[int, int], ...]] = _Numbered({(): 0})
        self._cached: Cache[int] = Cache(64 << 20)

    def of(self, entry: Entry) -> Iterator[tuple[dict[str, str], list[int]]]:
        """The tags and the row of a call, and of each of its paid summaries. A row is in the order of _COLUMNS."""
        time, conversation = entry.time, hash((entry.conversation, entry.kind.model)) & sys.maxsize
        lost = self._cache_lost(entry, conversation)
        yield (
            entry.tags,
            [time, self.kinds[entry.kind], conversation, self.cuts[entry.new_cuts], lost, 0, *entry.amounts],
        )
        for kind, cost in entry.summaries:
            amounts = [cost if name == "cost" else 0 for name in AMOUNTS]
            yield entry.tags, [time, self.kinds[kind], 0, 0, 0, cost, *amounts]

    def _cache_lost(self, entry: Entry, conversation: int) -> int:
        """What a call's cuts cost it, of what the last call of its conversation had left in the cache."""
        facts = entry.kind.facts
        if "has_usage" not in facts:
            return 0
        prompt, read, written = entry.amounts[:3]
        before = self._cached.get(conversation)
        # Claude reports what it writes. Other servers, once they are seen to cache, keep the whole prompt.
        keeps_all = (read or before) and not written and "claude" not in entry.kind.model
        self._cached.put(conversation, prompt if keeps_all else read + written, 0)
        if "cache_break" in facts or (before is None and "uncached" in facts):
            return 0
        return entry.prefix_lost if before is None else min(entry.prefix_lost, max(before - read, 0))
