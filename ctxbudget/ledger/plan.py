"""What is decided before a call."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ctxbudget.config.budget import Budget
from ctxbudget.core.count import Count
from ctxbudget.core.cut import Cut
from ctxbudget.core.errors import BudgetExceeded
from ctxbudget.core.message import Message
from ctxbudget.ledger.diff import Rewrite
from ctxbudget.ledger.forecast import Forecast, Terms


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
        deferred_tools, loaded_tools: With `defer_tools`, those that the model has yet to load, and those that it has.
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
    progress: Any = field(default=None, repr=False, compare=False)
    """What `Enforcer.reconcile` needs to finish the call. It is not for callers."""
    rewrite: Rewrite | None = field(default=None, repr=False, compare=False)
    """What `diff` reads. It is not for callers."""
    messages: Sequence[Message] = field(default=(), repr=False, compare=False)
    """Those of `request`, counted for the log, unless the server holds part of the prompt. Not for callers."""
    question_tokens: int | None = field(default=None, repr=False, compare=False)
    """The size of the person's newest message, for the log. Not for callers."""
    local: tuple[int, int] | None = field(default=None, repr=False, compare=False)
    """The local count of the request that came in, and of what the previous call had not sent. Not for callers."""
    summaries_or_recall: bool = field(default=False, repr=False, compare=False)
    """Whether dropped history is summarized or can be recalled, for the log. Not for callers."""
    deferred_tools: tuple[str, ...] = field(default=(), repr=False)
    loaded_tools: tuple[str, ...] = ()
    just_loaded: tuple[str, ...] | None = field(default=None, repr=False)
    """If this call answers a call of `load_tools`, what that asked for and got, for the log. Not for callers."""

    def diff(self) -> str:
        """The text that was cut, after `-`, and what replaced it, after `+`. In `observe` mode, what would be."""
        if not self.rewrite:
            return ""
        caveat = "Observe mode: all was sent. Enforcing would change this:\n" if self.budget.mode == "observe" else ""
        return caveat + self.rewrite.diff()

    @functools.cached_property
    def cost(self) -> Forecast | None:
        """The expected and worst-case cost, or None if the model's price is not known."""
        quote = self.terms.quote(self.model, self.budget)
        return quote.forecast(self.after.tokens, self.after.upper) if quote else None
