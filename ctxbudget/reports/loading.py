"""Turn a log's records into a table of calls."""

import functools
import itertools
import sys
from array import array
from collections.abc import Collection, Hashable, Sequence
from typing import Generic, TypeVar

from ctxbudget.reports.calls import Calls, CallTable, TagColumn
from ctxbudget.reports.entries import AMOUNTS, entries_of
from ctxbudget.reports.estimates import estimate
from ctxbudget.reports.facts import CallKind
from ctxbudget.reports.reader import LogReader

V = TypeVar("V", bound=Hashable)

_ROWS_AT_A_TIME = 500
_WIDTHS = "BHIQ"
"""The types of array that a column may be, narrowest first."""
_MOST_TAGS, _MOST_VALUES = 50, 150_000
"""Unless a tag is asked for, it is given up if it comes after so many others, or has so many values, as an id would."""


def load(reader: LogReader, by: Collection[str] = ()) -> Calls:
    """All calls of some logs. `by` names the only tags to keep."""
    kinds: _Numbered[CallKind] = _Numbered()
    cuts: _Numbered[tuple[tuple[int, int], ...]] = _Numbered()
    records = reader.read(functools.partial(entries_of, model=reader.model), with_summaries=True)
    tags, entries = _Tags(by), itertools.chain.from_iterable(records)
    columns: dict[str, Sequence[int]] = {
        name: array("B") for name in ("time", "kind", "conversation", "cuts", *AMOUNTS)
    }
    unpriced, settled = dict[str, int](), set[str]()
    while batch := list(itertools.islice(entries, _ROWS_AT_A_TIME)):
        rows = enumerate(batch, len(columns["kind"]))
        unpriced |= {entry.unpriced_id: row for row, entry in rows if entry.unpriced_id and "call" in entry.kind.facts}
        settled |= {entry.settles for entry in batch if entry.settles}
        tags.extend([entry.tags for entry in batch])
        more: dict[str, Sequence[int]] = {
            "time": [entry.time for entry in batch],
            "kind": [kinds[entry.kind] for entry in batch],
            "conversation": [hash((entry.conversation, entry.kind.model)) & sys.maxsize for entry in batch],
            "cuts": [cuts[entry.new_cuts] for entry in batch],
            **dict(zip(AMOUNTS, zip(*[entry.amounts for entry in batch], strict=True), strict=True)),
        }
        columns = {name: _extended(column, more[name]) for name, column in columns.items()}
    if paid_later := [unpriced[each] for each in settled & unpriced.keys()]:
        columns["kind"] = _no_longer_unpriced(columns["kind"], paid_later, kinds)
    table = CallTable(columns, list(kinds), list(cuts), tags.columns(), sorted(tags.given_up))
    in_order = sorted(range(len(columns["time"])), key=columns["time"].__getitem__)
    columns["cache_lost"] = _cache_lost(table, in_order)
    calls = Calls(table, in_order)
    table.estimates.update(estimate(calls))
    return calls


def _no_longer_unpriced(column: Sequence[int], rows: list[int], kinds: "_Numbered[CallKind]") -> Sequence[int]:
    """The column of kinds, given the rows of background calls whose cost a later record has."""
    known, numbers = list(kinds), list(column)
    for row in rows:
        kind = known[numbers[row]]
        numbers[row] = kinds[kind._replace(facts=kind.facts - {"unpriced"})]
    return _extended(array("B"), numbers)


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


def _cache_lost(table: CallTable, in_order: list[int]) -> Sequence[int]:
    """What each call's cuts cost it, of what the last call of its conversation had left in the cache."""
    lost = array("Q", [0]) * len(in_order)
    cached: dict[int, int] = {}
    kinds, conversations, prompts, reads, writes, prefixes = (
        table.columns[name] for name in ("kind", "conversation", "prompt", "cache_read", "cache_write", "prefix_lost")
    )
    for row in in_order if any(prefixes) else ():
        kind, read, written = table.kinds[kinds[row]], reads[row], writes[row]
        if "has_usage" not in kind.facts:
            continue
        before = cached.get(conversations[row])
        # Claude reports what it writes. Other servers, once they are seen to cache, keep the whole prompt.
        keeps_all = (read or before) and not written and "claude" not in kind.model
        cached[conversations[row]] = prompts[row] if keeps_all else read + written
        if "prefix_cut" in kind.facts and "cache_break" not in kind.facts:
            if before is not None:
                lost[row] = min(prefixes[row], max(before - read, 0))
            elif read or written:
                lost[row] = prefixes[row]
    return lost
