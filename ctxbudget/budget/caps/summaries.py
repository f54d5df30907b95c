"""Count a call's summaries against its caps."""

from ctxbudget.budget.caps.charges import FREE, Charge, Estimate
from ctxbudget.budget.caps.meter import Meter
from ctxbudget.budget.effects import Job
from ctxbudget.budget.fitting.result import Fit
from ctxbudget.budget.summaries.model_summarizer import SummaryModel
from ctxbudget.budget.summaries.writer import SummarySkipped
from ctxbudget.core.errors import CapReached, InvalidBudget, StoreUnavailable
from ctxbudget.ledger.record import SummaryCall


class SummaryPayer:
    """A `Payer`. No summary is paid for unless the call that needs it fits as well."""

    def __init__(self, meter: Meter, fitted: Fit) -> None:
        self._meter, self._limits = meter, fitted.limits
        size = fitted.size.count.upper + fitted.limits.summary.upper
        self._call = Estimate(fitted.request.model, fitted.limits.budget, fitted.limits.terms, size, size)

    def before(self, model: SummaryModel | None, prompt: int, output: int) -> Job[None]:
        """What a function of the caller's spends is known only afterwards, and only if it says."""
        budget, fmt = self._limits.budget, self._limits.request.fmt
        estimate = Estimate(model.name, budget, model.pricing(fmt, output), prompt, prompt) if model else None
        try:
            yield from self._meter.reserve(budget, estimate, beside=self._call.worst)
        except (CapReached, StoreUnavailable):
            raise SummarySkipped("caps") from None
        except InvalidBudget:
            raise SummarySkipped("there is a cap on cost, and its model has no price") from None

    def after(self, outcome: SummaryCall | Exception) -> Job[None]:
        estimate = self._meter.estimate
        if isinstance(outcome, Exception):
            yield from self._meter.settle_failure(outcome)
            return
        if estimate:
            charge = estimate.billed(outcome.usage, outcome.cost)
        else:
            charge = Charge.of_usage(outcome.usage, outcome.cost) if outcome.usage else FREE
        yield from self._meter.settle(charge)
