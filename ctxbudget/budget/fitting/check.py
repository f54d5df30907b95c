"""Every limit that a request exceeds as it stands. `fit` stops at the first, or cuts until there is none."""

from typing import NamedTuple

from ctxbudget.budget.fitting.fit import prepared
from ctxbudget.budget.fitting.limits import limits_for
from ctxbudget.config.budget import Budget
from ctxbudget.core.errors import BudgetExceeded
from ctxbudget.core.money import dollars
from ctxbudget.core.size import GUESSED, UNBOUNDED
from ctxbudget.counters.local import CountedRequest


class ExceededLimit(NamedTuple):
    """One limit, named as in the budget file, or `room`. `value` and `allowed` are tokens, or dollars as text."""

    limit: str
    value: int | str
    allowed: int | str
    message: str


def exceeded_limits(request: CountedRequest, budget: Budget) -> list[ExceededLimit]:
    """The violations are found on the local count, with nothing cut."""
    # Observing asks what trimming would do, which includes giving the reply a maximum.
    budget = budget.replace(mode="trim") if budget.mode == "observe" else budget
    request = prepared(request, budget)
    limits, count = limits_for(request, budget), request.count
    # Each limit is looked at alone, since the tightest would hide the rest.
    window = limits_for(request, budget.replace(max_cost=None, stay_under_price_cliff=False))
    shared_out = limits if limits.room else window  # Where `max_cost` leaves no room, a share of that says nothing.
    exceeded = [_of(shared_out.ceiling_error(*over)) for over in shared_out.over_ceilings(count)]
    upper = count.upper - request.conversation.size[GUESSED]  # As in a call, an allowance for media refuses nothing.
    if upper > window.room:
        exceeded.append(_of(window.room_error(count)))
    quote = limits.terms.quote(request.model, budget)
    if budget.stay_under_price_cliff and quote and quote.cliffs and upper > (cliff := quote.cliffs[0]):
        message = f"The request needs up to {upper:,} tokens, past the price cliff at {cliff:,}."
        exceeded.append(ExceededLimit("stay_under_price_cliff", upper, cliff, message))
    if budget.max_cost and quote:
        if (worst := quote.worst(upper)) > budget.max_cost:
            cost, most = dollars(worst), dollars(budget.max_cost)
            message = f"The call could cost ${cost}, over the ${most} allowed."
            exceeded.append(ExceededLimit("max_cost", cost, most, message))
        elif request.conversation.size[UNBOUNDED] and (error := limits.unmeasured_file_error()):
            exceeded.append(_of(error))
    return exceeded


def _of(error: BudgetExceeded) -> ExceededLimit:
    limit = f"budget.{error.section}" if error.cause == "ceiling" else error.cause
    return ExceededLimit(limit, error.tokens, error.limit, str(error))
