"""Turn a log's records into a table of calls."""

import itertools
from array import array
from collections.abc import Hashable, Iterable, Iterator, Sequence
from decimal import Decimal
from typing import Generic, TypeVar

from ctxbudget.core.size import SECTIONS
from ctxbudget.ledger.line import Line
from ctxbudget.ledger.prices import BUCKETS
from ctxbudget.reports.calls import Calls, CallTable, extended
from ctxbudget.reports.facts import Kind, kind_of, kind_of_summary, size_sent
from ctxbudget.reports.times import milliseconds

V = TypeVar("V", bound=Hashable)

MONEY_PLACES = 15
"""Dollars are held as whole numbers of this decimal place, so that sums are exact."""
FULL = 10**6
"""The `fill` of a call that takes all of its room."""
STAGES = ("requested", "sent", "actual")
_AMOUNTS = (
    *("cuts", "counted", "bound", "size", "fill", "cache_lost", "prompt", "cache_read", "cache_write", "output"),
    *(f"{section}.{stage}" for section in SECTIONS for stage in STAGES),
    *(f"cost.{bucket}" for bucket in BUCKETS),
)
"""`counted` and `bound` are our count of what was sent, and `size` the best figure for it."""
_COLUMNS = ("time", "kind", "tags", "cost", "cost.summaries", *_AMOUNTS)
_ROWS_AT_A_TIME = 1000


def load(lines: Iterable[Line]) -> Calls:
    """All calls of a log."""
    rows = _Rows()
    pending = itertools.chain.from_iterable(map(rows.of, lines))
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

    def of(self, line: Line) -> Iterator[list[int]]:
        """A call's row, and one for each of its paid summaries, in the order of _COLUMNS."""
        time, tags = milliseconds(line["time"]), self.tags[tuple(sorted(line["tags"].items()))]
        yield [time, self.kinds[kind_of(line)], tags, _amount(line["cost"]), 0, *self._amounts(line, tags)]
        for summary in line["summaries"]:
            if summary["cost"] or summary["usage"]:
                cost = _amount(summary["cost"])
                yield [time, self.kinds[kind_of_summary(summary, line)], tags, cost, cost, *[0] * len(_AMOUNTS)]

    def _amounts(self, line: Line, tags: int) -> list[int]:
        sent, usage, size, buckets = line["sent"], line["usage"], size_sent(line), line["cost_by_bucket"] or {}
        amounts = [self.cuts[tuple([(cut["count"], cut["tokens"]) for cut in line["cuts"] if cut["new"]])]]
        amounts += (sent["tokens"], sent["upper"]) if sent else (0, 0)
        amounts += size, size * FULL // (line["room"] or 1) if sent else 0, self._cache_lost(line, tags)
        if usage:
            read, written = usage["cache_read"], usage["cache_write"]
            amounts += usage["input"] + read + written, read, written, usage["output"]
        else:
            amounts += 0, 0, 0, 0
        for use in map(line["sections"].get, SECTIONS):
            amounts += (use["requested"], use["sent"] or 0, use["actual"] or 0) if use else (0, 0, 0)
        return amounts + [_amount(buckets.get(bucket)) for bucket in BUCKETS]

    def _cache_lost(self, line: Line, tags: int) -> int:
        """What a call's cuts cost it, of what the last call with the same tags and model had left in the cache."""
        if not (usage := line["usage"]):
            return 0
        read, written = usage["cache_read"], usage["cache_write"]
        before = self._cached.get((tags, line["model"]))
        # Claude reports what it writes. Other servers, once they are seen to cache, keep the whole prompt.
        keeps_all = (read or before) and not written and "claude" not in line["model"]
        self._cached[tags, line["model"]] = read + written + (usage["input"] if keeps_all else 0)
        if line["mode"] == "observe" or line["cache_break"] or not line["cuts"]:
            return 0
        lost = max(cut["cache_lost"] for cut in line["cuts"])
        return lost * bool(read or written) if before is None else min(lost, max(before - read, 0))


def _amount(dollars: str | None) -> int:
    return int(Decimal(dollars).scaleb(MONEY_PLACES)) if dollars else 0
