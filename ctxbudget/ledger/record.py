"""The record of one call: the plan against what happened."""

import functools
import os
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal
from typing import Literal, cast

from ctxbudget.config.budget import Budget
from ctxbudget.core.count import Count
from ctxbudget.core.errors import BudgetExceeded, CapReached, StoreUnavailable
from ctxbudget.core.money import dollars
from ctxbudget.core.server import UNNAMED, Server
from ctxbudget.formats.usage import Usage
from ctxbudget.ledger.bills import bill
from ctxbudget.ledger.cap_use import CapUse
from ctxbudget.ledger.composition import largest_tool
from ctxbudget.ledger.line import (
    VERSION,
    BreakLine,
    CapLine,
    CutLine,
    Line,
    SectionLine,
    SizeLine,
    Status,
    Stop,
    UsageLine,
)
from ctxbudget.ledger.plan import Plan


@dataclass(frozen=True, slots=True)
class CacheBreak:
    """The first place where a request differs from the previous call of its conversation.

    Attributes:
        where: Such as `system, line 3`, `tools[2]` or `messages[7]`. It quotes nothing.
    """

    section: str
    where: str
    change: Literal["changed", "reordered", "removed"]


@dataclass(frozen=True, slots=True)
class SummaryCall:
    """One call of the summarizer. All is None for a function that returns only text."""

    model: str | None
    usage: Usage | None
    cost: Decimal | None


@dataclass(frozen=True, slots=True)
class SectionUse:
    """One section of one call, in tokens and as shares of the room. None means not set, not sent or not known.

    Providers report only a total, so `actual` is that total apportioned by the local split.
    """

    budgeted: int | None
    requested: int
    sent: int | None
    actual: int | None
    budgeted_share: float | None
    requested_share: float | None
    sent_share: float | None
    actual_share: float | None


@dataclass(frozen=True)
class CallRecord:
    """One call. Only `plan` holds prompt text, and that is never logged.

    Attributes:
        status: `ok`, `no_usage` (a reply that reported none), `refused` (by us), `failed`, `cancelled`, or
            `abandoned` (a stream that was not read to its end).
        plan: None if the call ended before there was one, as a refused call does.
        requested: The size of the request that came in.
        usage: What the provider reported. For an unfinished stream, what it had reported so far.
        actual: The prompt's real size.
        refusal: Why it was refused or, in `observe` mode, would have been.
        stop: The same for a cap or `max_repeats`, which have nothing to do with its size.
        caps: Each allowance that it counted against, as it stood afterwards.
        error: The type and HTTP status of the error that ended it.
        too_long: That error was the server's, and said that the request was too long.
        events: Fallbacks and recoveries, such as `count_endpoint_failed: ...` or `truncated_by_server`.
        summaries: The summarizer's calls for this request. They are not part of `cost`.
        conversation: A name for its conversation, from the client's own id or else its opening. Tags come first.
        settles: The `id` of the record of a background call, if this one has that call's final usage.
    """

    status: Status
    api: str
    model: str
    budget: Budget = field(repr=False)
    time: datetime
    plan: Plan | None = None
    requested: Count | None = None
    room: int | None = None
    usage: Usage | None = None
    actual: int | None = None
    served_model: str | None = None
    refusal: BudgetExceeded | None = None
    error: str | None = None
    cache_break: CacheBreak | None = None
    events: tuple[str, ...] = ()
    summaries: tuple[SummaryCall, ...] = ()
    tags: dict[str, str] = field(default_factory=dict)
    preflight_seconds: float = 0
    seconds: float = 0
    server: Server = field(default=UNNAMED, repr=False)
    id: str = field(default_factory=lambda: os.urandom(8).hex())
    too_long: bool = False
    conversation: str | None = None
    stop: CapReached | StoreUnavailable | None = None
    caps: tuple[CapUse, ...] = ()
    response_id: str | None = None
    settles: str | None = None

    @property
    def fill(self) -> float | None:
        """The prompt as a share of the room: by the provider's usage if there is any, or else by our count.

        None for a call that was refused or not counted.
        """
        is_whole = "truncated_by_server" not in self.events
        size = (is_whole and self.actual) or (self.plan and self.plan.after.tokens)
        return size / self.room if size and self.room else None

    @property
    def stop_cause(self) -> Stop | None:
        """What kind of `stop` it had."""
        if isinstance(self.stop, CapReached):
            return "max_repeats" if self.stop.cap == "max_repeats" else "cap"
        return "store" if self.stop else None

    @functools.cached_property
    def cost_by_bucket(self) -> dict[str, Decimal] | None:
        """Dollars for input, cache reads, cache writes, output, reasoning and web searches."""
        if self.usage is None or self.status != "ok":
            return None
        # A deployment may have any name, so the model that the reply names comes first, unless the budget has a say.
        has_own = self.budget.settings_for(self.model)
        names = [self.model, self.served_model]
        if not (has_own and (has_own.prices or has_own.like)) and not self.model.endswith(":free"):
            names.reverse()
        return next(filter(None, (bill(self.usage, name, self.budget, self.server) for name in names if name)), None)

    @property
    def cost(self) -> Decimal | None:
        """Dollars, or None if the usage is missing or partial or the price is not known."""
        return sum(self.cost_by_bucket.values(), Decimal(0)) if self.cost_by_bucket else None

    @functools.cached_property
    def sections(self) -> dict[str, SectionUse]:
        """Each section's budgeted, requested, sent and actual tokens."""
        return {name: SectionUse(**line) for name, line in self._section_lines().items()}

    def _section_lines(self) -> dict[str, SectionLine]:
        after, room = self.plan.after if self.plan else None, self.room
        actual = (
            after and self.actual and after.corrected(self.actual, self.actual, after.level, held=not after.complete)
        )

        def share(tokens: int | None) -> float | None:
            return round(tokens / room, 4) if tokens is not None and room else None

        lines: dict[str, SectionLine] = {}
        ceilings = {} if room is None else self.budget.ceilings_for(self.model, room)
        for name, requested in self.requested.sections.items() if self.requested else ():
            budgeted = ceilings.get(name)
            sent, real = after.sections[name] if after else None, actual.sections[name] if actual else None
            lines[name] = {
                "budgeted": budgeted,
                "requested": requested,
                "sent": sent,
                "actual": real,
                "budgeted_share": share(budgeted),
                "requested_share": share(requested),
                "sent_share": share(sent),
                "actual_share": share(real),
            }
        return lines

    def _cap_line(self, use: CapUse) -> CapLine:
        line, stop = use.to_json(), self.stop
        if isinstance(stop, CapReached) and (use.name, use.limit) == (stop.cap, stop.limit):
            line["reached"] = True
        return line

    def to_json(self) -> Line:
        """The record as it is logged."""
        plan, refusal, buckets = self.plan, self.refusal, self.cost_by_bucket
        forecast = plan.cost if plan else None
        tool = largest_tool(plan.messages) if plan else None
        return {
            "version": VERSION,
            "id": self.id,
            "time": self.time.astimezone(UTC).isoformat(timespec="milliseconds"),
            "status": self.status,
            "error": self.error,
            "api": self.api,
            "model": self.model,
            "mode": self.budget.mode,
            "tags": self.tags,
            "room": self.room,
            "reserved_output": self.budget.reserved_for(self.model),
            "max_output": plan.terms.max_output if plan else None,
            "compact_at": self.budget.compact_at,
            "requested": _size(self.requested),
            "sent": _size(plan.after if plan else None),
            "actual": self.actual,
            "actual_split": "apportioned",
            "sections": self._section_lines(),
            "cuts": [cast(CutLine, _fields(cut)) for cut in (plan.cuts if plan else ())],
            "refusal": (
                {"section": refusal.section, "tokens": refusal.tokens, "limit": refusal.limit, "cause": refusal.cause}
                if refusal
                else None
            ),
            "cache_break": cast(BreakLine, _fields(self.cache_break)) if self.cache_break else None,
            "events": list(self.events),
            "usage": _usage(self.usage),
            "forecast": (
                {
                    "expected": dollars(forecast.expected),
                    "worst": dollars(forecast.worst),
                    "crosses_cliff": forecast.crosses_cliff,
                }
                if forecast
                else None
            ),
            "cost": None if (total := self.cost) is None else dollars(total),
            "cost_by_bucket": {name: dollars(value) for name, value in buckets.items() if value} if buckets else None,
            "summaries": [
                {
                    "model": call.model,
                    "usage": _usage(call.usage),
                    "cost": None if call.cost is None else dollars(call.cost),
                }
                for call in self.summaries
            ],
            "preflight_ms": round(self.preflight_seconds * 1000, 2),
            "duration_ms": round(self.seconds * 1000, 2),
            "too_long": self.too_long,
            "question_tokens": plan.question_tokens if plan else None,
            "largest_tool": {"name": tool[0], "tokens": tool[1]} if tool else None,
            "conversation": self.conversation,
            "caps": list(map(self._cap_line, self.caps)),
            "stop": self.stop_cause,
            "settles": self.settles,
            "loaded_tools": list(plan.loaded_tools if plan else ()),
            "just_loaded": list(plan.just_loaded) if plan and plan.just_loaded is not None else None,
            "local": {"tokens": plan.local[0], "new": plan.local[1]} if plan and plan.local else None,
            "summaries_or_recall": bool(plan and plan.summaries_or_recall),
        }


def _fields(value: object) -> dict[str, object]:
    return {name: getattr(value, name) for name in getattr(value, "__slots__", ())}


def _size(count: Count | None) -> SizeLine | None:
    return {"tokens": count.tokens, "upper": count.upper, "level": count.level} if count else None


def _usage(usage: Usage | None) -> UsageLine | None:
    return cast(UsageLine, {name: getattr(usage, name) for name in UsageLine.__annotations__}) if usage else None
