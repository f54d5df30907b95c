"""The report's figures for some calls, as plain data. It is what `--json` prints, and no list in it is cut short."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

from ctxbudget.core.money import dollars
from ctxbudget.core.size import SECTIONS
from ctxbudget.ledger.prices import BUCKETS
from ctxbudget.reports.calls import MODEL, Calls, Dimension
from ctxbudget.reports.caps import reached
from ctxbudget.reports.entries import FULL, MONEY_PLACES, STAGES
from ctxbudget.reports.facts import COUNTED_AS, CallKind, Fact
from ctxbudget.reports.findings import findings
from ctxbudget.reports.saving import saving
from ctxbudget.reports.timeline import span_of, timeline
from ctxbudget.reports.times import iso
from ctxbudget.reports.verdict import verdict

Report = dict[str, Any]

_TAGS_WITH_TABLES = 12
"""How many tags get a table unless they are asked for by name."""
_COUNTS: dict[str, Fact] = {
    "calls": "call",
    **COUNTED_AS,
    "carrying_cuts": "carries_cuts",
    "unpriced_calls": "unpriced",
}


def answers(calls: Calls, by: Sequence[str] = ()) -> Report:
    """The report. `by` names the tags to group by; without it, the most used are."""
    used = [] if by else calls.tag_names()
    tags = list(dict.fromkeys(by)) or sorted(used[:_TAGS_WITH_TABLES])
    times, saved = calls.table.columns["time"], saving(calls)
    return {
        "calls": calls.count("call"),
        "from": iso(times[calls.rows[0]]) if calls else None,
        "to": iso(times[calls.rows[-1]]) if calls else None,
        "verdict": verdict(calls),
        "saving": saved,
        "findings": findings(calls, saved, [MODEL, *map(Dimension, tags)]),
        "holding": _holding(calls),
        "caps": reached(calls),
        "deferred_tools": _deferred_tools(calls.having("defers_tools")),
        "sections": _sections(calls),
        "timeline": timeline(calls),
        "timeline_span_seconds": span_of(calls) / 1000,
        "count_error": _count_error(calls),
        "cache": _cache(calls),
        "spend": _spend(calls),
        "tags": {tag: _groups(calls, Dimension(tag), "value") for tag in tags},
        "tags_not_grouped": used[_TAGS_WITH_TABLES:] + calls.table.tags_given_up,
    }


def _share(part: float, whole: float) -> float | None:
    return round(part / whole, 4) if whole else None


def _percentile(ordered: Sequence[float], percent: int) -> float:
    return ordered[max(math.ceil(len(ordered) * percent / 100) - 1, 0)]


def _dollars(amount: int) -> str:
    return dollars(Decimal(amount).scaleb(-MONEY_PLACES))


def _cost(calls: Calls) -> str | None:
    """That of the calls whose cost is known. None if none's is, though some were billed."""
    return _dollars(calls.total("cost")) if calls.count("priced") or not calls.count("unpriced") else None


def _listed(calls: Calls, key: Callable[[CallKind], tuple[Any, ...] | None], *labels: str) -> list[dict[str, Any]]:
    return [dict(zip((*labels, "calls"), (*each, n), strict=True)) for each, n in calls.tally(key).most_common()]


def _holding(calls: Calls) -> dict[str, Any]:
    fills = sorted(calls.having("sent").values("fill"))
    events = Counter(event for kind, number in calls.kinds for event in set(kind.events) for _ in range(number))
    return {
        "statuses": dict(calls.tally(lambda kind: kind.status or None).most_common()),
        "errors": _listed(calls, lambda kind: (kind.error,) if kind.error else None, "error"),
        "observed": calls.count("observed"),
        **{key: calls.count(_COUNTS[key]) for key in ("refused", "cut", "carrying_cuts", "would_refuse", "would_cut")},
        "refusals": _listed(calls, lambda kind: kind.refusal if "refused" in kind.facts else None, "section", "cause"),
        "observed_refusals": _listed(
            calls, lambda kind: kind.refusal if "would_refuse" in kind.facts else None, "section", "cause"
        ),
        "cuts": _cuts(calls.having("cut")),
        "observed_cuts": _cuts(calls.having("would_cut")),
        "over_room": calls.count("over_room"),
        "over_ceiling": calls.count("over_ceiling"),
        "headroom": {
            name: round(1 - _percentile(fills, percent) / FULL, 4) if fills else None
            for name, percent in (("median", 50), ("p95", 95), ("least", 100))
        },
        "events": [{"event": event, "calls": number} for event, number in events.most_common()],
    }


def _cuts(calls: Calls) -> list[dict[str, Any]]:
    """Each cut is counted once, on the call that made it."""
    sums: dict[tuple[str, str, str], Counter[str]] = defaultdict(Counter)
    for new_cuts, part in calls.by_kind(lambda kind: kind.new_cuts).items():
        sizes = [calls.table.cuts[number] for number in part.values("cuts")]
        for cut, of_cut in zip(new_cuts, zip(*sizes, strict=True), strict=True):
            items, tokens = map(sum, zip(*of_cut, strict=True))
            sums[cut].update({"times": len(part), "items": items, "tokens": tokens})
    inflated = any(kind.counts_cuts_again for kind, _ in calls.kinds)
    return [
        {"section": section, "action": action, "reason": reason, **sums[section, action, reason]}
        | {"is_upper_bound": inflated and (section, action) == ("tool_results", "dropped")}
        for section, action, reason in sorted(sums, key=lambda cut: -sums[cut]["tokens"])
    ]


def _deferred_tools(calls: Calls) -> dict[str, Any] | None:
    if not calls:
        return None
    loads = calls.tally(lambda kind: kind.just_loaded)
    by_tool = Counter(tool for tools, number in loads.items() for tool in tools * number)
    return {
        "calls": len(calls),
        "mean_tokens": {stage: calls.total(f"tools.{stage}") // len(calls) for stage in ("requested", "sent")},
        "loads": loads.total(),
        "empty_loads": loads[()],
        "loaded": [{"tool": tool, "loads": number} for tool, number in by_tool.most_common()],
    }


def _sections(calls: Calls) -> list[dict[str, Any]]:
    """Each section's mean share of the room, over the calls that were sent. A refused request would skew it."""
    sums: dict[tuple[str, str], float] = defaultdict(float)
    numbers: Counter[tuple[str, str]] = Counter()
    parts = calls.by_kind(
        lambda kind: (kind.room, kind.ceilings, "has_usage" in kind.facts) if "sent" in kind.facts else None
    )
    for (room, ceilings, has_usage), part in parts.items():
        for section, ceiling in zip(SECTIONS, ceilings, strict=True) if room else ():
            tokens = {stage: part.total(f"{section}.{stage}") for stage in STAGES if has_usage or stage != "actual"}
            for stage, total in (tokens if ceiling is None else tokens | {"budgeted": ceiling * len(part)}).items():
                sums[section, stage] += total / room
                numbers[section, stage] += len(part)
    stages = ("budgeted", *STAGES)
    return [
        {"section": section, **{stage: _share(sums[section, stage], numbers[section, stage]) for stage in stages}}
        for section in SECTIONS
    ]


def _count_error(calls: Calls) -> list[dict[str, Any]]:
    rows = []
    parts = calls.by_kind(lambda kind: (kind.model, kind.level) if kind.level else None)
    for model, level in sorted(parts):
        part = parts[model, level]
        errors = [ours / real - 1 for ours, real in zip(part.values("counted"), part.values("size"), strict=True)]
        held = sum(bound >= real for bound, real in zip(part.values("bound"), part.values("size"), strict=True))
        bias = _share(sum(errors), len(part))
        errors = sorted(map(abs, errors))
        spread = {"median": round(_percentile(errors, 50), 4), "p95": round(_percentile(errors, 95), 4)}
        rows.append({"model": model, "level": level, "calls": len(part), **spread, "bias": bias})
        rows[-1]["bound_held"] = _share(held, len(part))
    return rows


def _cache(calls: Calls) -> dict[str, Any]:
    read = calls.total("cache_read")
    return {
        "hit_rate": _share(read, calls.total("prompt")),
        "read_tokens": read,
        "written_tokens": calls.total("cache_write"),
        "broken_by_cuts": sum(map(bool, calls.values("cache_lost"))),
        "tokens_lost_to_cuts": calls.total("cache_lost"),
        "broken_by_caller": _listed(calls, lambda kind: kind.cache_break, "section", "where", "change"),
    }


def _spend(calls: Calls) -> dict[str, Any]:
    buckets = {bucket: calls.total(f"cost.{bucket}") for bucket in (*BUCKETS, "summaries")}
    buckets["other"] = calls.total("cost") - sum(buckets.values())
    return {
        "total": _cost(calls),
        "unpriced_calls": calls.count("unpriced"),
        "by_bucket": {bucket: _dollars(amount) for bucket, amount in buckets.items() if amount > 0},
        "by_model": _groups(calls, MODEL, "model"),
    }


def _groups(calls: Calls, dimension: Dimension, label: str) -> list[dict[str, Any]]:
    """The dearest first, by what is known of their cost. Those with no known cost come last, by prompt tokens."""
    rows = []
    for value, part in calls.by(dimension).items():
        prompt = part.total("prompt")
        rows.append(
            {
                label: value,
                **{key: part.count(fact) for key, fact in _COUNTS.items()},
                "prompt_tokens": prompt,
                "output_tokens": part.total("output"),
                "cache_hit_rate": _share(part.total("cache_read"), prompt),
                "cost": _cost(part),
            }
        )
    return sorted(
        rows,
        key=lambda row: (
            row["cost"] is None,
            -float(row["cost"] or 0),
            -row["prompt_tokens"],
            -row["calls"],
            row[label] or "",
        ),
    )
