"""The check before a call and the record after it, for any client."""

import logging
import os
import time
from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, Self, TypedDict

from ctxbudget.budget.breaks import BreakFinder
from ctxbudget.budget.plan import Plan
from ctxbudget.budget.planner import Planner
from ctxbudget.budget.preflight import NeedsHistory, Preflight, Services, Trail
from ctxbudget.budget.store import MemoryStore, Store, open_store
from ctxbudget.budget.summaries import Summaries, Summarizer
from ctxbudget.config.budget import Budget
from ctxbudget.counters.local import Counted
from ctxbudget.counters.provider import Ask, describe
from ctxbudget.errors import BudgetExceeded, InvalidBudget
from ctxbudget.formats import format_named
from ctxbudget.formats.usage import Reply
from ctxbudget.ledger.line import Status
from ctxbudget.ledger.prices import price_list
from ctxbudget.ledger.record import CallRecord
from ctxbudget.ledger.sinks import OnCall, Sinks
from ctxbudget.ledger.tags import current_tags
from ctxbudget.steps import WORK, Job, run, run_async

logger = logging.getLogger("ctxbudget")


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
        store: A Redis URL, to share summaries and what is learned between processes.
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
        self.budget = budget
        self.sinks = Sinks(log, on_call)
        self.tags = {str(key): str(value) for key, value in (tags or {}).items()}
        opened = open_store(store)
        self.services = Services(opened, Summaries(summarizer, opened) if summarizer else None)
        self.store_blocks = not isinstance(opened, MemoryStore)
        self.breaks = BreakFinder()

    def preflight(self, request: Mapping[str, Any], api: str | None = None, model: str | None = None) -> Plan:
        """Plan a call, with what earlier calls have taught. Send `plan.request`, then call `reconcile`.

        Raises:
            BudgetExceeded: The request cannot be made to fit. The refusal is recorded.
        """
        with Attempt(self, api, model) as attempt:
            return run(attempt.plan_for(request))

    async def apreflight(self, request: Mapping[str, Any], api: str | None = None, model: str | None = None) -> Plan:
        """`preflight` for async code. The counting is done off the event loop."""
        with Attempt(self, api, model) as attempt:
            return await run_async(attempt.plan_for(request))

    def reconcile(self, plan: Plan, response_or_usage: Any) -> CallRecord:
        """Record a call and learn from it.

        Args:
            plan: From `preflight`.
            response_or_usage: The reply, its usage, or the list of a stream's events, as dicts or SDK objects.
                For a call that failed, the exception.
        """
        attempt = Attempt(self, plan.api, plan.model, plan)
        if isinstance(response_or_usage, BaseException):
            return attempt.record("failed", error=describe(response_or_usage))
        return attempt.record("ok", format_named(plan.api).reply(response_or_usage))


class Attempt:
    """One call, from its request to its record. As a context manager it records the error that ends it."""

    def __init__(self, enforcer: Enforcer, api: str | None, model: str | None, plan: Plan | None = None) -> None:
        self.enforcer, self.api, self.model, self.plan = enforcer, api, model, plan
        self.trail = (plan and plan.trail) or Trail(enforcer.tags | current_tags())
        self.preflight: Preflight | None = None
        self._unrecorded = [True]

    def plan_for(self, request: Any, server: str = "", ask: Ask | None = None, **facts: bool) -> Job[Plan]:
        """Plan the call.

        Args:
            request: The wire body.
            server: Keeps apart what is learned about one model name on different servers.
            ask: Posts to the count endpoint.
            **facts: Fields of the `Envelope` that the body does not show.
        """
        yield WORK
        enforcer, started = self.enforcer, time.perf_counter()
        try:
            counted = Counted(request, self.api, self.model, enforcer.budget)
            self.api, self.model = counted.fmt.api, counted.model
            counted.envelope = replace(counted.envelope, **facts)  # type: ignore[arg-type]
            self.trail.cache_break = enforcer.breaks.check(counted)
            planner = Planner(counted, enforcer.budget, summarizes=bool(enforcer.services.summaries))
            self.preflight = Preflight(planner, enforcer.services, self.trail, server, ask)
            self.plan = yield from self.preflight.run()
        finally:
            self.trail.seconds = time.perf_counter() - started
        if enforcer.sinks.active:
            price_list(counted.model, enforcer.budget)  # Loaded here, off the event loop, rather than after the reply.
        return self.plan

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None and not isinstance(error, NeedsHistory):
            self.end_with(error)

    def end_with(self, error: BaseException, reply: Reply | None = None) -> None:
        """Record the error that ends the call, unless it has been recorded."""
        if isinstance(error, BudgetExceeded):
            self.finish("refused", refusal=error)
        elif isinstance(error, GeneratorExit):
            self.finish("abandoned", reply)
        else:
            self.finish("failed" if isinstance(error, Exception) else "cancelled", reply, error=describe(error))

    def finish(self, status: Status, reply: Reply | None = None, **details: Any) -> None:
        """Record the call, the first time that this is called from any thread."""
        try:
            self._unrecorded.pop()
        except IndexError:
            return
        self.record(status, reply, **details)
        self.release()

    def release(self) -> None:
        """Let go of the prompt, which a stream that outlives its call would otherwise keep alive."""
        self.plan = self.preflight = None

    def record(
        self,
        status: Status,
        reply: Reply | None = None,
        *,
        refusal: BudgetExceeded | None = None,
        error: str | None = None,
    ) -> CallRecord:
        """Learn from the reply, and deliver the record."""
        reply, plan, trail = reply or Reply(), self.plan, self.trail
        planner = self.preflight.planner if self.preflight else None
        if status == "ok":
            self._learn(reply)
        record = CallRecord(
            status="no_usage" if status == "ok" and reply.usage is None else status,
            api=self.api or "",
            model=self.model or "",
            budget=self.enforcer.budget,
            time=datetime.fromtimestamp(trail.started, UTC),
            plan=plan,
            requested=plan.before if plan else planner.requested if planner else None,
            room=plan.room if plan else planner.room if planner else None,
            usage=reply.usage,
            actual=reply.size or (reply.usage.prompt if reply.usage else None),
            served_model=reply.model,
            cache_break=trail.cache_break,
            events=tuple(trail.events),
            summaries=tuple(trail.summaries),
            tags=trail.tags,
            preflight_seconds=trail.seconds,
            seconds=max(time.time() - trail.started, 0),
            refusal=refusal or (plan.refusal if plan else None),
            error=error,
        )
        self.enforcer.sinks.emit(record)
        return record

    def _learn(self, reply: Reply) -> None:
        lesson, store = self.trail.lesson, self.enforcer.services.store
        if reply.usage and reply.size is None:
            self.trail.events.append("usage_includes_server_work")
        if lesson is None or reply.size is None:
            return
        if lesson.truncated(reply.size):
            self.trail.events.append("truncated_by_server")
            logger.warning(
                "The server reported %d prompt tokens for about %d sent to %r: it seems to have truncated the prompt. "
                "Set `window` to its real context size.",
                *(reply.size, lesson.expected.tokens, self.model),
            )
        try:
            store.set_many(lesson.learn(reply, store.get_many))
        except Exception:
            logger.exception("What this call taught could not be stored. The call itself is not affected.")
