"""The proxy's metrics, for Prometheus."""

import re
import threading
import time
from collections.abc import Iterator, Sequence
from decimal import Decimal

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from ctxbudget.budget.enforcer import Enforcer
from ctxbudget.formats.usage import Usage
from ctxbudget.ledger.cap_use import CapUse
from ctxbudget.ledger.labels import Labels
from ctxbudget.ledger.record import CallRecord
from ctxbudget.proxy.settings import CannotServe

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_OWN_LABELS = ("model", "status", "kind", "section", "mode", "cause", "cap", "le")
_SECOND_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)


class Metrics(Collector):
    """An `on_call` that counts this process's calls.

    Args:
        tags: Those that become labels.
    """

    def __init__(self, tags: Sequence[str], enforcer: Enforcer) -> None:
        self._enforcer, self._budget = enforcer, enforcer.budget
        self._labels, self._registry = Labels(tags), CollectorRegistry()
        self._names = [re.sub(r"\W", "_", tag, flags=re.ASCII) for tag in self._labels.tags]
        for name in self._names:
            if name in _OWN_LABELS or self._names.count(name) > 1 or not name[:1].isalpha():
                raise CannotServe(f"--metrics-tag: {name!r} is taken as a label, or does not begin with a letter.")

        def counter(name: str, description: str, *labels: str) -> Counter:
            return Counter(f"ctxbudget_{name}", description, ["model", *self._names, *labels], registry=self._registry)

        self._calls = counter("calls", "Calls, by how they ended", "status")
        self._tokens = counter("tokens", "Tokens that providers reported, summaries included", "kind")
        self._cost = counter("cost_dollars", "The cost of calls and summaries, where it is known")
        self._cuts = counter("cuts", "Cuts, each when it is made", "section", "mode")
        self._cut_tokens = counter("cut_tokens", "Tokens that those cuts took", "section", "mode")
        self._refusals = counter("refusals", "Calls that were refused or, in observe mode, would be", "cause", "mode")
        self._uncounted = counter("uncounted_calls", "Model calls that went through with no budget")
        self._added = Histogram(
            "ctxbudget_added_seconds", "Time spent planning a call", buckets=_SECOND_BUCKETS, registry=self._registry
        )
        self._fullest: dict[tuple[str, ...], CapUse] = {}
        self._lock = threading.Lock()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    def __call__(self, record: CallRecord) -> None:
        """Count a call."""
        labels, mode = self._labels.of(record), record.budget.mode
        self._calls.labels(*labels, record.status).inc()
        self._count_spend(labels, record.usage, record.cost)
        for summary in record.summaries:
            self._count_spend((self._labels.model(summary.model or ""), *labels[1:]), summary.usage, summary.cost)
        for cut in record.plan.cuts if record.plan else ():
            if cut.new:
                self._cuts.labels(*labels, cut.section, mode).inc()
                self._cut_tokens.labels(*labels, cut.section, mode).inc(max(cut.tokens, 0))
        is_invalid = record.error in ("InvalidBudget", "InvalidRequest")
        if cause := record.stop_cause or (record.refusal and record.refusal.cause) or "invalid" * is_invalid:
            self._refusals.labels(*labels, cause, mode).inc()
        if any(event.startswith("not_counted") for event in record.events):
            self._uncounted.labels(*labels).inc()
        else:
            self._added.observe(record.preflight_seconds)
        for use in record.caps:
            owner = (
                value if tag in use.owner else "" for tag, value in zip(self._labels.tags, labels[1:], strict=True)
            )
            self._note((use.name, *owner), use)

    def _count_spend(self, labels: tuple[str, ...], usage: Usage | None, cost: Decimal | None) -> None:
        for kind in ("input", "cache_read", "cache_write", "output") if usage else ():
            self._tokens.labels(*labels, kind).inc(getattr(usage, kind))
        if cost is not None:
            self._cost.labels(*labels).inc(float(cost))

    def _note(self, labels: tuple[str, ...], use: CapUse) -> None:
        """Where the labels do not tell a cap's owners apart, the fullest stands for them all."""
        with self._lock:
            self._forget_an_old_budget()
            kept = self._fullest.get(labels)
            if kept is None or kept.owner == use.owner or _has_reset(kept) or use.share >= kept.share:
                self._fullest[labels] = use

    def _forget_an_old_budget(self) -> None:
        if self._budget is not self._enforcer.budget:
            self._budget, self._fullest = self._enforcer.budget, {}

    def collect(self) -> Iterator[GaugeMetricFamily]:
        """Each cap as this process last saw it."""
        self._forget_an_old_budget()
        labels = ["cap", *self._names]
        spent = GaugeMetricFamily("ctxbudget_cap_spent", "Dollars, tokens or calls spent under a cap", labels=labels)
        limit = GaugeMetricFamily("ctxbudget_cap_limit", "The limit of a cap", labels=labels)
        for values, use in self._fullest.copy().items():
            spent.add_metric(values, 0 if _has_reset(use) else float(use.spent))
            limit.add_metric(values, float(use.limit))
        yield from (spent, limit)

    def page(self) -> bytes:
        """All metrics, in CONTENT_TYPE."""
        return generate_latest(self._registry)


def _has_reset(use: CapUse) -> bool:
    return use.resets is not None and use.resets.timestamp() <= time.time()
