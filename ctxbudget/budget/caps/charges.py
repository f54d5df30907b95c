"""What a call counts for against caps: at worst, at the least, and as it turned out."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import NamedTuple

from ctxbudget.budget.fitting.limits import largest_prompt
from ctxbudget.config.budget import Budget
from ctxbudget.config.caps import Unit
from ctxbudget.core.errors import status_of
from ctxbudget.formats.usage import Usage
from ctxbudget.ledger.bills import bill
from ctxbudget.ledger.forecast import Terms
from ctxbudget.ledger.plan import Plan

_UNSEEN_TOKENS_PER_SECOND = 300
"""What a model may have written besides the text that a stream showed, as reasoning or in buffers. It is above the
speed of the makers' own models."""
_NEVER_CONNECTED = re.compile(
    "Connect(Error|Timeout)|Connector|ConnectionRefused|EndpointConnection|PoolTimeout|Proxy|ConnectionTimeout"
)
_BROKE_OFF = re.compile("Timeout|Connection|Protocol|Read|Disconnect|Payload|ClientOS|Decod|ResponseValidation")
"""The names that HTTP libraries give their errors. None of them has to be imported."""
_GATEWAY_TIMEOUTS = (408, 504, 524)
"""Statuses with which something before the model stops waiting for it. Any other is a rejection."""


class Charge(NamedTuple):
    """An amount in each unit. `cost` is None where the price is not known."""

    cost: Decimal | None = Decimal(0)
    tokens: int = 0
    calls: int = 0

    @staticmethod
    def of_usage(usage: Usage | None, cost: Decimal | None) -> "Charge":
        """That of one call, as far as its reply shows it."""
        runs = [run for _, run in usage.iterations] or [usage] if usage else []
        return Charge(cost, sum(run.prompt + run.tool_input + run.output for run in runs), 1)

    def of(self, unit: Unit) -> Decimal | int:
        """The amount in one unit."""
        return getattr(self, unit) or 0


FREE = Charge()


@dataclass(frozen=True)
class Estimate:
    """One request to a model, before its bill is known.

    Attributes:
        prompt: The upper bound of what is sent.
        most_prompt: That with all that the server may add, as from a remote file.
    """

    model: str
    budget: Budget
    terms: Terms
    prompt: int
    most_prompt: int

    @staticmethod
    def of(plan: Plan) -> "Estimate":
        """That of a planned call."""
        size = plan.after
        most = size.upper if size.complete else max(largest_prompt(plan.model, plan.budget), size.upper)
        return Estimate(plan.model, plan.budget, plan.terms, size.upper, most)

    @property
    def least(self) -> Charge:
        """Its prompt alone."""
        return self._up_to(self.prompt, 0)

    @property
    def worst(self) -> Charge:
        """As `max_cost` reckons it."""
        return self._up_to(self.most_prompt, self.terms.max_output)

    def billed(self, usage: Usage | None, cost: Decimal | None) -> Charge:
        """That of a reply which came whole. What it does not report is taken to be the worst."""
        return Charge.of_usage(usage, self.worst.cost if cost is None else cost) if usage else self.worst

    def cut_short(self, usage: Usage | None, seen: int, seconds: float) -> Charge:
        """That of a stream which ended early, after `seen` tokens. Providers stop writing then, except Bedrock."""
        terms = self.terms
        output = (
            terms.max_output if terms.server.platform == "bedrock" else seen + int(seconds * _UNSEEN_TOKENS_PER_SECOND)
        )
        output = min(output, terms.max_output)
        if usage is None:
            return self._up_to(self.most_prompt, output)
        usage = replace(usage, output=max(usage.output, output), reported_cost=None)
        buckets = bill(usage, self.model, self.budget, terms.server)
        return self.billed(usage, sum(buckets.values(), Decimal(0)) if buckets else None)

    def failed(self, error: BaseException) -> Charge:
        """That of a request which got no reply. If it reached the model, that may well have run to its end."""
        names = " ".join(_error_names(error))
        if _NEVER_CONNECTED.search(names):
            return FREE
        is_cancelled = not isinstance(error, Exception)
        return self.worst if is_cancelled or _BROKE_OFF.search(names) or status_of(error) in _GATEWAY_TIMEOUTS else FREE

    def _up_to(self, prompt: int, output: int) -> Charge:
        terms = replace(self.terms, max_output=output)
        quote = terms.quote(self.model, self.budget)
        tokens = (prompt + (output + terms.predicted) * terms.replies) * (1 + len(terms.fallbacks))
        return Charge(quote.worst(prompt) if quote else None, tokens, 1)


def _error_names(error: BaseException | None) -> Iterator[str]:
    """Those of an error and its causes. LiteLLM's own say little, and it does not name their cause."""
    while error:
        is_litellms = type(error).__module__.startswith("litellm")
        yield "" if is_litellms else type(error).__name__
        error = error.__cause__ or (error.__context__ if is_litellms else None)
