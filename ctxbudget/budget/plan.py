"""What is decided before a call."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ctxbudget.budget.planner import Outgoing, Planner
from ctxbudget.config.budget import Budget
from ctxbudget.counters.count import Count
from ctxbudget.counters.local import Counted
from ctxbudget.errors import BudgetExceeded
from ctxbudget.ledger.forecast import Forecast, Terms
from ctxbudget.ledger.prices import price_list
from ctxbudget.policies.rules import Cut, Lean

if TYPE_CHECKING:
    from ctxbudget.budget.preflight import Trail


@dataclass(frozen=True)
class Plan:
    """A request, and what the budget makes of it.

    Attributes:
        request: What is sent, in every mode. It shares unchanged messages with the request that came in.
        before: The size of the request that came in.
        after: The size of `request`.
        cuts: Every cut in force. In `observe` mode, those that would be made.
        room: The tokens that the prompt may have.
        refusal: In `observe` mode, the error that would have been raised.
    """

    request: dict[str, Any] = field(repr=False)
    before: Count
    after: Count
    cuts: tuple[Cut, ...]
    room: int
    api: str
    model: str
    budget: Budget = field(repr=False)
    terms: Terms = field(repr=False)
    refusal: BudgetExceeded | None = field(default=None, compare=False)
    trail: "Trail | None" = field(default=None, repr=False, compare=False)

    @functools.cached_property
    def cost(self) -> Forecast | None:
        """The expected and worst-case cost, or None if the model's price is not known."""
        if (prices := price_list(self.model, self.budget)) is None:
            return None
        cached, output = self.trail.expects if self.trail else (0, None)
        after, reply = self.after, self.budget.reserved_output if output is None else output
        return self.terms.forecast(prices, after.tokens, after.upper, min(cached, after.tokens), reply)


def make_plan(planner: Planner, outgoing: Outgoing, **changes: Any) -> Plan:
    """The plan to send `outgoing`, with local counts unless `changes` has better."""
    counted = planner.counted
    known: dict[str, Any] = {"before": planner.requested, "after": outgoing.count, "cuts": planner.cuts(outgoing.draft)}
    return Plan(
        request=outgoing.request,
        room=planner.room,
        api=counted.fmt.api,
        model=counted.model,
        budget=planner.budget,
        terms=planner.terms,
        **(known | changes),
    )


def hypothetical(planner: Planner) -> dict[str, Any]:
    """The fields of a plan that say what `trim` mode would do."""
    draft = None if planner.counted.envelope.verbatim else planner.decide()
    if draft and draft.overflow:
        return {"refusal": planner.refusal(draft.overflow)}
    return {"cuts": planner.cuts(draft)}


def _trimmed(planner: Planner) -> Outgoing:
    """The cut request. Text around many dropped chunks can recount a little larger, and is then cut again."""
    draft, room = planner.decide(), planner.room
    if draft and draft.overflow:
        raise planner.refusal(draft.overflow)
    while (outgoing := planner.outgoing(draft)).count.upper > planner.room:
        room = max(room - (outgoing.count.upper - planner.room) - room // 100, 0)
        draft = planner.decide((Lean(len(planner.counted.turns), room),))
        if not room or (draft and draft.overflow):
            raise planner.over_room(outgoing.count)
    return outgoing


def plan(request: Mapping[str, Any], budget: Budget, api: str | None = None, model: str | None = None) -> Plan:
    """Check a request against a budget, locally and with nothing learned.

    The same request and budget give the same plan in any process, and a request that extends another keeps its cuts.

    Args:
        request: The wire body. It is not changed.
        budget: The limits.
        api: Its format. Left out, it is detected where that is unambiguous.
        model: The model, for a body that names none.

    Raises:
        BudgetExceeded: The request cannot be made to fit or, in `fail` mode, does not fit.
    """
    planner = Planner(Counted(request, api, model, budget), budget)
    if planner.edits:
        return make_plan(planner, _trimmed(planner))
    if budget.mode == "observe":
        return make_plan(planner, planner.outgoing(None), **hypothetical(planner))
    if not planner.counted.envelope.verbatim and (error := planner.violation(planner.requested)):
        raise error
    return make_plan(planner, planner.outgoing(None))
