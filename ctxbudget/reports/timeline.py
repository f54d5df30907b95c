"""How full calls were over time."""

import itertools
from typing import Any

from ctxbudget.core.size import SECTIONS
from ctxbudget.reports.calls import MODEL, Calls, CallTable
from ctxbudget.reports.entries import FULL
from ctxbudget.reports.facts import COUNTED_AS
from ctxbudget.reports.times import iso

MOST_CALLS = 1500
"""Up to this many, each call is a point of its own."""
_SPANS = 240
"""Beyond that, time is split into this many spans, or fewer if the models would then have more points than that."""


def span_of(calls: Calls) -> int:
    """The milliseconds that each point covers, or 0 if each is one call."""
    times = calls.table.columns["time"]
    if len(calls) <= MOST_CALLS:
        return 0
    spans = max(min(_SPANS, MOST_CALLS // len(calls.tally(lambda kind: kind.model))), 1)
    return (times[calls.rows[-1]] - times[calls.rows[0]]) // spans + 1


def timeline(calls: Calls) -> list[dict[str, Any]]:
    """Points in order. Each has one model's calls in a span of time, and the time and sizes of the fullest of them."""
    table, times, span = calls.table, calls.table.columns["time"], span_of(calls)
    if calls.count("call") < len(calls):  # The summarizer's calls have no room to fill.
        calls = calls.having("call")
    if span and calls:
        start = times[calls.rows[0]]
        parts = [
            list(rows)
            for of_model in calls.by(MODEL).values()
            for _, rows in itertools.groupby(of_model.rows, lambda row: (times[row] - start) // span)
        ]
    else:
        parts = [[row] for row in calls.rows]
    return sorted((_point(table, rows) for rows in parts), key=lambda point: point["time"])


def _point(table: CallTable, rows: list[int]) -> dict[str, Any]:
    columns, kinds = table.columns, table.columns["kind"]
    row = max(rows, key=columns["fill"].__getitem__)
    kind, facts = table.kinds[kinds[row]], [table.kinds[kinds[each]].facts for each in rows]
    is_sent = "sent" in kind.facts
    # The split of what a server truncated, or added to, says nothing about what was sent.
    stage = "actual" if sum(columns[f"{name}.actual"][row] for name in SECTIONS) == columns["size"][row] else "sent"
    return {
        "time": iso(columns["time"][row]),
        "model": kind.model,
        "calls": sum(["sent" in each for each in facts]),
        **{key: sum([fact in each for each in facts]) for key, fact in COUNTED_AS.items()},
        "room": kind.room or None,
        "compact_at": round(kind.room * kind.compact_at) or None,
        "peak": columns["size"][row] if is_sent else None,
        "fill": round(columns["fill"][row] / FULL, 4) if is_sent else None,
        "sections": {name: columns[f"{name}.{stage}"][row] if is_sent else None for name in SECTIONS},
    }
