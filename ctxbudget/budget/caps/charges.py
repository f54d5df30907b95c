"""What a call counts for against caps: at worst, at the least, and as it turned out."""

import errno
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import NamedTuple

from ctxbudget.budget.fitting.limits import largest_prompt
from ctxbudget.config.budget import Budget
from ctxbudget.config.caps import Unit
from ctxbudget.core.errors import status_of
from ctxbudget.core.tree import obj, seq, string
from ctxbudget.formats.usage import Usage
from ctxbudget.ledger.bills import most_billed, most_for_tools
from ctxbudget.ledger.forecast import Terms
from ctxbudget.ledger.plan import Plan

_UNSEEN_TOKENS_PER_SECOND = 300
"""What a model may have written besides the text that a stream showed, as reasoning or in buffers. It is above the
speed of the makers' own models."""
_NEVER_ARRIVED = re.compile(
    "Connect(Error|Timeout)|Connector|ConnectionRefused|EndpointConnection|PoolTimeout|Proxy|ConnectionTimeout"
    "|WriteError|WriteTimeout"
)
"""With these the request never arrived whole."""
_TURNED_AWAY_SECONDS = 0.25
"""A connection that is reset this soon was closed with the request unread, as by a balancer that has no backend."""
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
        for_tools: What is allowed for one use of each paid tool that the provider may run.
    """

    model: str
    budget: Budget
    terms: Terms
    prompt: int
    most_prompt: int
    for_tools: Decimal = Decimal(0)

    @staticmethod
    def of(plan: Plan) -> "Estimate":
        """That of a planned call."""
        size = plan.after
        most = size.upper if size.complete else max(largest_prompt(plan.model, plan.budget), size.upper)
        tools = {string(obj(tool).get("type")) for tool in seq(plan.request.get("tools"))}
        return Estimate(plan.model, plan.budget, plan.terms, size.upper, most, most_for_tools(tools))

    @property
    def least(self) -> Charge:
        """Its prompt alone."""
        return self._up_to(self.prompt, replace(self.terms, max_output=0, other_runs=()))

    @property
    def worst(self) -> Charge:
        """As `max_cost` reckons it, with `for_tools`."""
        worst = self._up_to(self.most_prompt, self.terms)
        return worst._replace(cost=None if worst.cost is None else worst.cost + self.for_tools)

    def billed(self, usage: Usage | None, cost: Decimal | None) -> Charge:
        """That of a reply which came whole. What it does not report is taken to be the worst."""
        if usage and cost is None:
            cost = most_billed(usage, self.model, self.budget, self.terms.server)
        return Charge.of_usage(usage, self.worst.cost if cost is None else cost) if usage else self.worst

    def cut_short(self, usage: Usage | None, seen: int, seconds: float) -> Charge:
        """That of a stream which ended early, after `seen` tokens. Providers stop writing then, except Bedrock."""
        terms = self.terms
        output = (
            terms.max_output if terms.server.platform == "bedrock" else seen + int(seconds * _UNSEEN_TOKENS_PER_SECOND)
        )
        output = min(output, terms.max_output)
        if usage is None:
            return self._up_to(self.most_prompt, replace(terms, max_output=output))
        return self.billed(replace(usage, output=max(usage.output, output)), None)

    def _up_to(self, prompt: int, terms: Terms) -> Charge:
        quote = terms.quote(self.model, self.budget)
        return Charge(quote.worst(prompt) if quote else None, terms.most_tokens(prompt), 1)


class Bound(NamedTuple):
    """As `Estimate`, for a call that is no conversation. Nothing is charged until it has ended."""

    model: str
    worst: Charge
    least: Charge = FREE

    def billed(self, usage: Usage | None, cost: Decimal | None) -> Charge:
        """As for `Estimate`."""
        return Charge.of_usage(usage, self.worst.cost if cost is None else cost) if usage else self.worst


def may_have_run(error: BaseException, seconds: float) -> bool:
    """Whether a request that got this error after so long reached a model, which may well have run to its end."""
    names = " ".join(_error_names(error))
    if _NEVER_ARRIVED.search(names) or ("ConnectionReset" in names and seconds < _TURNED_AWAY_SECONDS):
        return False
    is_cancelled = not isinstance(error, Exception)
    return is_cancelled or bool(_BROKE_OFF.search(names)) or status_of(error) in _GATEWAY_TIMEOUTS


def _error_names(error: BaseException | None) -> Iterator[str]:
    """Those of an error and its causes. LiteLLM's own say little, and it does not name their cause."""
    while error:
        is_litellms = type(error).__module__.startswith("litellm")
        yield "" if is_litellms else type(error).__name__
        yield "ConnectionReset" if getattr(error, "errno", None) in (errno.ECONNRESET, errno.EPIPE) else ""
        error = error.__cause__ or (error.__context__ if is_litellms else None)
