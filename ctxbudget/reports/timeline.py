"""How full calls were over time."""

import itertools
from collections import Counter
from typing import Any

from ctxbudget.core.size import SECTIONS
from ctxbudget.reports.calls import MODEL, Calls, CallTable
from ctxbudget.reports.entries import FULL
from ctxbudget.reports.facts import COUNTED_AS, Fact
from ctxbudget.reports.times import iso

EVENTS: dict[str, Fact] = {**COUNTED_AS, "rejected": "rejected", "failed": "failed"}
"""By their keys in a point."""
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
    events = {
        key: having
        for key, fact in EVENTS.items()
        if (having := [each for each, of in zip(rows, facts, strict=True) if fact in of])
    }
    is_sent = "sent" in kind.facts
    # The split of what a server truncated, or added to, says nothing about what was sent.
    stage = "actual" if sum(columns[f"{name}.actual"][row] for name in SECTIONS) == columns["size"][row] else "sent"
    return {
        "time": iso(columns["time"][row]),
        "model": kind.model,
        "calls": sum(["sent" in each for each in facts]),
        **{key: len(events.get(key, ())) for key in EVENTS},
        "events": {key: _event(table, key, having) for key, having in events.items()},
        "answered": kind.status != "failed",
        "room": kind.room or None,
        "compact_at": round(kind.room * kind.compact_at) or None,
        "peak": columns["size"][row] if is_sent else None,
        "fill": round(columns["fill"][row] / FULL, 4) if is_sent else None,
        "sections": {name: columns[f"{name}.{stage}"][row] if is_sent else None for name in SECTIONS},
    }


def _event(table: CallTable, key: str, rows: list[int]) -> dict[str, Any]:
    """When the calls with an event were made, which in a span is not when its fullest was, and what happened."""
    columns, kinds = table.columns, [table.kinds[table.columns["kind"][row]] for row in rows]
    event: dict[str, Any] = {"from": iso(columns["time"][rows[0]]), "to": iso(columns["time"][rows[-1]])}
    if key in ("cut", "would_cut"):
        tokens: Counter[tuple[str, str]] = Counter()
        for row, kind in zip(rows, kinds, strict=True):
            for (section, action, _), (_, taken) in zip(kind.new_cuts, table.cuts[columns["cuts"][row]], strict=True):
                tokens[section, action] += taken
        event["took"] = [
            {"section": section, "action": action, "tokens": n} for (section, action), n in tokens.most_common()
        ]
    elif key in ("refused", "would_refuse"):
        event["largest"] = max(sum(columns[f"{name}.requested"][row] for name in SECTIONS) for row in rows)
    elif key == "cache_breaks":
        event["causes"] = sorted({f"{each[1]} {each[2]}" for kind in kinds if (each := kind.cache_break)})
    elif key in ("rejected", "failed"):
        event["errors"] = sorted({f"{kind.error}{', too long' * ('too_long' in kind.facts)}" for kind in kinds})
    return event
