"""One budget with its log, callbacks, summarizer and store."""

import copy
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from decimal import Decimal, InvalidOperation
from typing import Any, TypedDict

from ctxbudget.budget.caps import standing
from ctxbudget.budget.caps.reservations import Reservations
from ctxbudget.budget.exchange.context import Destination, Progress, Shared
from ctxbudget.budget.exchange.driver import Driver
from ctxbudget.budget.exchange.other_calls import exchange_for
from ctxbudget.budget.overrides import overridden
from ctxbudget.budget.store.entries import Store
from ctxbudget.budget.store.opening import counters_of, open_store
from ctxbudget.budget.summaries.model_summarizer import ModelSummarizer
from ctxbudget.budget.summaries.transcript import Summarizer
from ctxbudget.config.budget import Budget
from ctxbudget.config.by_tag import BudgetsByTag
from ctxbudget.config.caps import PER_KEY, Unit
from ctxbudget.core.errors import InvalidBudget
from ctxbudget.formats.base import Route
from ctxbudget.ledger.cap_use import CapUse
from ctxbudget.ledger.last_call import note_new_call
from ctxbudget.ledger.plan import Plan
from ctxbudget.ledger.record import CallRecord
from ctxbudget.ledger.sinks import OnCall, Sinks
from ctxbudget.ledger.tags import as_text, current_tags


class Options(TypedDict, total=False):
    """The keyword arguments of `Enforcer` and `wrap`."""

    log: str | os.PathLike[str] | None
    on_call: OnCall | Iterable[OnCall] | None
    summarizer: Summarizer | None
    store: str | Store | None
    tags: Mapping[str, object] | None


class Enforcer:
    """Enforces one budget. It is safe to share between threads and tasks.

    Args:
        budget: The limits.
        log: A file to append one JSON line to for each call.
        on_call: A function, or a list of them, to call with each `CallRecord`.
        summarizer: A function, sync or async, from a transcript to its summary. See `summarize_with`.
        store: A SQLite or Redis URL, to share caps, summaries and what is learned between processes.
        tags: Labels for every call.
    """

    def __init__(
        self,
        budget: Budget,
        log: str | os.PathLike[str] | None = None,
        on_call: OnCall | Iterable[OnCall] | None = None,
        summarizer: Summarizer | None = None,
        store: str | Store | None = None,
        tags: Mapping[str, object] | None = None,
    ) -> None:
        if not isinstance(budget, Budget):
            raise InvalidBudget(
                f"Expected a Budget, not {type(budget).__name__}. Use Budget(**keys) or Budget.load(path)."
            )
        if summarizer is not None and not callable(summarizer):
            raise InvalidBudget("summarizer: give a function from text to text, such as summarize_with(client, model).")
        self.sinks = Sinks(log, on_call)
        self.tags = as_text(tags or {})
        self.store, self.summarizer = open_store(store), summarizer
        self._shared = Shared(summarizer, store_has_past=store is not None)
        self.reservations = Reservations(counters_of(self.store))
        self.budget = budget

    @property
    def budget(self) -> Budget:
        """The limits. If it is set, calls that begin from then on have the new ones, and nothing spent is forgotten."""
        return self._budgets.whole

    @budget.setter
    def budget(self, budget: Budget) -> None:
        for each in (budget, *(budget.for_tags({tag: value}) for tag in budget.tags for value in budget.tags[tag])):
            self._check_store_for(each)
        self._budgets = BudgetsByTag(budget)

    def budget_for(self, tags: Mapping[str, str]) -> Budget:
        """The budget of a call that is made here and now, with these tags."""
        return self._check_store_for(overridden(self._budgets.of(self.tags | dict(tags))))

    def _check_store_for(self, budget: Budget) -> Budget:
        if not self.reservations.counters.is_lasting and any(cap.period for cap in budget.caps):
            raise InvalidBudget(
                "caps: a cap with a `period` needs a store that outlasts this process, or a restart would reset it. "
                'Pass store="sqlite:///ctxbudget.db" (--store on the command line), or a Redis URL.'
            )
        return budget

    def spend(self, **tags: object) -> list[CapUse]:
        """What is spent and left under each cap now, by all who share the store. The fullest come first.

        Args:
            **tags: Only the allowances of this owner.

        Raises:
            StoreUnavailable: The store does not answer. So do `reset`, `credit` and `forget`.
        """
        uses = standing.standing(self.reservations.counters, self.budget, as_text(tags))
        return sorted(uses, key=standing.fullest_first)

    def reset(self, **tags: object) -> list[CapUse]:
        """Set what an owner has spent to zero, and give its allowances. With no tags, it is the caps on all calls."""
        return standing.credit(self.reservations.counters, as_text(tags), None, None)

    def credit(self, amount: Decimal | float | str, unit: Unit | None = None, /, **tags: object) -> list[CapUse]:
        """As `reset`, but by an amount. With no unit, it is in that of the owner's caps or else in dollars."""
        try:
            exact = Decimal(str(amount))
        except InvalidOperation:
            raise InvalidBudget(f"A credit is a number, not {amount!r:.60}.") from None
        return standing.credit(self.reservations.counters, as_text(tags), exact, unit)

    def forget(self, **tags: object) -> standing.Forgotten:
        """Delete all that the store has of the calls with these tags: counters, summaries and what was learned."""
        return standing.forget(self.store, self.reservations.counters, as_text(tags))

    @property
    def options(self) -> Options:
        """Those that give another enforcer the same log, callbacks, summarizer, store and tags."""
        return Options(
            log=self.sinks.path,
            on_call=self.sinks.callbacks,
            summarizer=self.summarizer,
            store=self.store,
            tags=self.tags,
        )

    def with_sinks_of(self, earlier: "Enforcer") -> "Enforcer":
        """This, but with another's log and callbacks where it has none. All else is still shared with this one."""
        heir = copy.copy(self)
        heir.sinks = Sinks(self.sinks.path or earlier.sinks.path, self.sinks.callbacks or earlier.sinks.callbacks)
        return heir

    def without_resending(self, on_summary_error: Callable[[Exception], None]) -> "Enforcer":
        """This, but each rejection reaches the caller: there is no safety net, and no second try at an overflow.

        It is for `doctor`, which also has to see the error behind a summary that failed.
        """
        strict = copy.copy(self)
        strict._shared = replace(self._shared, resends=False, on_summary_error=on_summary_error)
        return strict

    def has_a_say_in(self, destination: Destination) -> bool:
        """Whether a call that is made here and now has to `begin`. Any other goes out untouched."""
        other = destination.route.other
        return not other or other.kind == "batch" or bool(self._budget_of_call(current_tags(), destination).caps)

    def begin(self, destination: Destination, plan: Plan | None = None) -> Driver:
        """A driver with a new `Exchange`, or with one that takes up a plan. It is how clients make a call."""
        is_a_fetch = destination.route.other and destination.route.other.kind == "fetch"
        pending = None if is_a_fetch else note_new_call()
        progress = (plan and plan.progress) or Progress.of(self.tags | current_tags(), destination)
        shared = replace(self._shared, keeps_records=True) if self.sinks.active else self._shared
        budget = plan.budget if plan else self._budget_of_call(progress.tags, destination)
        exchange = exchange_for(destination.route)(budget, shared, destination, progress, plan)
        summarizer = self.summarizer
        if budget.caps and isinstance(summarizer, ModelSummarizer):
            summarizer = summarizer.under_caps or summarizer
        return Driver(exchange, self.store, self.reservations, self.sinks, summarizer, pending)

    def _budget_of_call(self, tags: Mapping[str, str], destination: Destination) -> Budget:
        """Of several credentials, it is the one that the budget names which selects its keys."""
        named = (key for key in destination.keys if key in self.budget.tags.get(PER_KEY, ()))
        return self.budget_for({**tags, PER_KEY: next(named, "")})

    def preflight(self, request: Mapping[str, Any], api: str | None = None, model: str | None = None) -> Plan:
        """Plan a call, with what earlier calls have taught. Send `plan.request`, then call `reconcile`.

        Raises:
            BudgetExceeded: The request cannot be made to fit. The refusal is recorded.
            CapReached: It could pass a cap. Otherwise its worst case is reserved until `reconcile`.
        """
        driver = self.begin(Destination(Route(api or "", model)))
        return driver.run(driver.exchange.preflight(request))

    async def apreflight(self, request: Mapping[str, Any], api: str | None = None, model: str | None = None) -> Plan:
        """`preflight` for async code. The counting is done off the event loop."""
        driver = self.begin(Destination(Route(api or "", model)))
        return await driver.arun(driver.exchange.preflight(request), plans=True)

    def compact(self, request: Mapping[str, Any], api: str | None = None, model: str | None = None) -> dict[str, Any]:
        """As `ctxbudget.compact`, with a summary of what is dropped if there is a summarizer.

        If the summary cannot be written, the history is given back whole, so that nothing is lost.
        """
        driver = self.begin(Destination(Route(api or "", model)))
        return driver.run(driver.exchange.compact(request))

    async def acompact(
        self, request: Mapping[str, Any], api: str | None = None, model: str | None = None
    ) -> dict[str, Any]:
        """`compact` for async code."""
        driver = self.begin(Destination(Route(api or "", model)))
        return await driver.arun(driver.exchange.compact(request), plans=True)

    def reconcile(self, plan: Plan, response_or_usage: Any) -> CallRecord:
        """Record a call and learn from it.

        Args:
            plan: From `preflight`.
            response_or_usage: The reply, its usage, or the list of a stream's events, as dicts or SDK objects.
                For a call that failed, the exception.
        """
        driver = self.begin(Destination(Route(plan.api, plan.model)), plan)
        failed = isinstance(response_or_usage, BaseException)
        record = driver.run((driver.exchange.fail if failed else driver.exchange.succeed)(response_or_usage))
        assert record, "A new exchange has not been recorded."
        return record
