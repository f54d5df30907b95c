"""Add up a log into the report's answers. Memory does not grow with the number of calls."""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any, TypeVar

from ctxbudget.core.size import SECTIONS
from ctxbudget.ledger.line import Line
from ctxbudget.ledger.prices import BUCKETS
from ctxbudget.ledger.record import dollars
from ctxbudget.reports.reader import LogReader
from ctxbudget.reports.spread import Spread
from ctxbudget.reports.timeline import Timeline

K = TypeVar("K")
OTHER = "(others)"
_MAX_MODELS, _MAX_TAGS, _MAX_TAG_VALUES, _MAX_KINDS, _LISTED = 200, 12, 20_000, 2000, 50
_MAX_NAME = 200
_BASIS_POINTS = 10_000


@dataclass(slots=True)
class _Group:
    calls: int = 0
    refused: int = 0
    cut: int = 0
    prompt: int = 0
    cache_read: int = 0
    output: int = 0
    priced: int = 0
    cost: Decimal = Decimal(0)

    def row(self) -> dict[str, Any]:
        return {
            "calls": self.calls,
            "refused": self.refused,
            "cut": self.cut,
            "prompt_tokens": self.prompt,
            "output_tokens": self.output,
            "cache_hit_rate": _share(self.cache_read, self.prompt),
            "cost": dollars(self.cost) if self.priced else None,
        }


def _share(part: float, whole: float) -> float | None:
    return round(part / whole, 4) if whole else None


def _bounded(key: K, seen: Collection[K], most: int, other: K) -> K:
    return key if key in seen or len(seen) < most else other


def _ranked(groups: dict[str, _Group], label: str) -> list[dict[str, Any]]:
    ranked = sorted(groups.items(), key=lambda item: (-item[1].cost, -item[1].calls, item[0]))
    return [{label: name, **group.row()} for name, group in ranked[:_LISTED]]


class Totals:
    """Running sums. `by` names the tags to group by; without it, all are used."""

    def __init__(self, by: Collection[str] = ()) -> None:
        self._by = by
        self._first = self._last = ""
        self._statuses: Counter[str] = Counter()
        self._kinds: dict[str, Counter[Any]] = defaultdict(Counter)
        self._cuts: dict[tuple[str, ...], list[int]] = defaultdict(lambda: [0, 0, 0])
        self._fill = Spread()
        self._over_room = self._observed = self._unpriced = self._cache_write = self._cache_lost = self._new_cuts = 0
        self._sections = {name: [0.0] * 8 for name in SECTIONS}
        self._timeline = Timeline()
        self._errors: dict[tuple[str, str], tuple[Spread, list[int]]] = defaultdict(lambda: (Spread(), [0, 0]))
        self._buckets: dict[str, Decimal] = dict.fromkeys((*BUCKETS, "summaries"), Decimal(0))
        self._models: dict[str, _Group] = defaultdict(_Group)
        self._tags: dict[str, dict[str, _Group]] = defaultdict(lambda: defaultdict(_Group))

    def add(self, line: Line) -> None:
        """Take in one record. Raises ValueError, having changed nothing, if its time is impossible."""
        time = line["time"]
        milliseconds = int(datetime.fromisoformat(time).timestamp() * 1000)
        self._first, self._last = min(self._first or time, time), max(self._last, time)
        model = _bounded(line["model"][:_MAX_NAME], self._models, _MAX_MODELS, OTHER)
        self._timeline.add(line, milliseconds, cut=self._add_holding(line))
        self._add_sections(line)
        self._add_spend(line, model)
        if (sent := line["sent"]) and (actual := line["actual"]) and line["status"] == "ok" and not line["events"]:
            spread, sums = self._errors[_bounded((model, sent["level"]), self._errors, _MAX_KINDS, (OTHER, ""))]
            error = (sent["tokens"] - actual) * _BASIS_POINTS // actual
            spread.add(abs(error))
            sums[0] += error
            sums[1] += sent["upper"] >= actual

    def _note(self, kind: str, key: Any) -> None:
        if key in (seen := self._kinds[kind]) or len(seen) < _MAX_KINDS:
            seen[key] += 1

    def _add_holding(self, line: Line) -> bool:
        """Gives whether the call made a new cut."""
        self._statuses[line["status"]] += 1
        self._observed += (observed := line["mode"] == "observe")
        if refusal := line["refusal"]:
            self._note("refusals", (refusal["section"], refusal["cause"]))
        if broken := line["cache_break"]:
            self._note("breaks", (broken["section"], broken["where"], broken["change"]))
        for event in line["events"]:
            self._note("events", (event,))
        if (sent := line["sent"]) and (room := line["room"]):
            size = line["actual"] or sent["tokens"]
            self._fill.add(size * _BASIS_POINTS // room)
            self._over_room += size > room
        new, lost = False, 0
        for cut in line["cuts"]:
            if cut["new"]:
                key = cut["section"], cut["action"], cut["reason"]
                sums = self._cuts[_bounded(key, self._cuts, _MAX_KINDS, (OTHER, "", ""))]
                sums[0] += 1
                sums[1] += cut["count"]
                sums[2] += cut["tokens"]
                new, lost = True, max(lost, cut["cache_lost"])
        if new and not observed:
            self._new_cuts += 1
            self._cache_lost += lost
        return new

    def _add_sections(self, line: Line) -> None:
        """For each of four shares, its sum and how many calls had one."""
        for name, use in line["sections"].items():
            if (sums := self._sections.get(name)) and (requested := use["requested_share"]) is not None:
                sums[2] += requested
                sums[3] += 1
                if (share := use["budgeted_share"]) is not None:
                    sums[0] += share
                    sums[1] += 1
                if (share := use["sent_share"]) is not None:
                    sums[4] += share
                    sums[5] += 1
                if (share := use["actual_share"]) is not None:
                    sums[6] += share
                    sums[7] += 1

    def _add_spend(self, line: Line, model: str) -> None:
        groups = [self._models[model]]
        for tag, value in line["tags"].items():
            if tag in self._by if self._by else tag in self._tags or len(self._tags) < _MAX_TAGS:
                values = self._tags[tag]
                groups.append(values[_bounded(value[:_MAX_NAME], values, _MAX_TAG_VALUES, OTHER)])
        usage, cost = line["usage"], None if line["cost"] is None else Decimal(line["cost"])
        self._unpriced += cost is None and line["status"] not in ("refused", "failed")
        for bucket, amount in (line["cost_by_bucket"] or {}).items():
            self._buckets[bucket if bucket in self._buckets else "input"] += Decimal(amount)
        for summary in line["summaries"]:
            self._unpriced += summary["cost"] is None and summary["usage"] is not None
            if summary["cost"] is not None:
                self._buckets["summaries"] += (amount_paid := Decimal(summary["cost"]))
                writer = _bounded((summary["model"] or "")[:_MAX_NAME], self._models, _MAX_MODELS, OTHER)
                for group in (self._models[writer], *groups[1:]):
                    group.cost += amount_paid
                    group.priced += 1
        self._cache_write += usage["cache_write"] if usage else 0
        refused, cut = line["refusal"] is not None, bool(line["cuts"])
        for group in groups:
            group.calls += 1
            group.refused += refused
            group.cut += cut
            if usage:
                group.prompt += usage["input"] + usage["cache_read"] + usage["cache_write"]
                group.cache_read += usage["cache_read"]
                group.output += usage["output"]
            if cost is not None:
                group.priced += 1
                group.cost += cost

    def _listed(self, kind: str, *labels: str) -> list[dict[str, Any]]:
        common = self._kinds[kind].most_common(_LISTED)
        return [{**{a: b[:_MAX_NAME] for a, b in zip(labels, key, strict=True)}, "calls": n} for key, n in common]

    def answers(self) -> dict[str, Any]:
        """The report, as plain data."""
        models, fill = self._models.values(), self._fill
        prompt, read = sum(group.prompt for group in models), sum(group.cache_read for group in models)
        total = sum((group.cost for group in models), Decimal(0))
        stages = ("budgeted", "requested", "sent", "actual")
        return {
            "calls": self._statuses.total(),
            "from": self._first or None,
            "to": self._last or None,
            "holding": {
                "statuses": dict(self._statuses),
                "observed": self._observed,
                "refused": sum(group.refused for group in models),
                "refusals": self._listed("refusals", "section", "cause"),
                "cut": sum(group.cut for group in models),
                "cuts": [
                    dict(zip(("section", "action", "reason", "times", "items", "tokens"), (*key, *sums), strict=True))
                    for key, sums in sorted(self._cuts.items(), key=lambda item: -item[1][2])[:_LISTED]
                ],
                "over_room": self._over_room,
                "headroom": {
                    name: round(1 - fill.percentile(percent) / _BASIS_POINTS, 4) if fill.count else None
                    for name, percent in (("median", 50), ("p95", 95), ("least", 100))
                },
                "events": self._listed("events", "event"),
            },
            "sections": [
                {"section": name, **{stage: _share(*sums[2 * n : 2 * n + 2]) for n, stage in enumerate(stages)}}
                for name, sums in self._sections.items()
            ],
            "timeline": self._timeline.points(),
            "count_error": [
                {
                    "model": model,
                    "level": level[:_MAX_NAME],
                    "calls": spread.count,
                    "median": spread.percentile(50) / _BASIS_POINTS,
                    "p95": spread.percentile(95) / _BASIS_POINTS,
                    "bias": _share(sums[0], spread.count * _BASIS_POINTS),
                    "bound_held": _share(sums[1], spread.count),
                }
                for (model, level), (spread, sums) in sorted(self._errors.items())
            ],
            "cache": {
                "hit_rate": _share(read, prompt),
                "read_tokens": read,
                "written_tokens": self._cache_write,
                "broken_by_cuts": self._new_cuts,
                "tokens_lost_to_cuts": self._cache_lost,
                "broken_by_caller": self._listed("breaks", "section", "where", "change"),
            },
            "spend": {
                "total": dollars(total) if any(group.priced for group in models) else None,
                "unpriced_calls": self._unpriced,
                "by_bucket": {name: dollars(amount) for name, amount in self._buckets.items() if amount},
                "by_model": _ranked(self._models, "model"),
            },
            "tags": {tag[:_MAX_NAME]: _ranked(values, "value") for tag, values in sorted(self._tags.items())},
        }


def summarize(reader: LogReader, by: Collection[str] = ()) -> dict[str, Any]:
    """The report on what a reader gives."""
    totals = Totals(by)
    for line in reader:
        try:
            totals.add(line)
        except ValueError:
            reader.skipped += 1
    return {"skipped_lines": reader.skipped, "filtered_out": reader.filtered, **totals.answers()}
