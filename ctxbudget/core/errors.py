"""Every error that ctxbudget raises.

CtxBudgetError
├── BudgetExceeded      a request cannot be made to fit; nothing was sent
├── CapReached          a call could pass a cap on many calls, or repeats itself too often; nothing was sent
├── StoreUnavailable    a call's caps cannot be checked; nothing was sent
├── InvalidBudget       a budget or an option is wrong, or lacks something that a call needs
├── InvalidRequest      a request body cannot be read, or is past a stated limit
└── UnsupportedClient   `wrap` cannot enforce anything on this client
"""

from datetime import datetime
from decimal import Decimal
from typing import Any


class CtxBudgetError(Exception):
    """The base of all errors from ctxbudget."""


class InvalidBudget(CtxBudgetError, ValueError):
    """A budget or an option is wrong, or lacks something that a call needs."""


class InvalidRequest(CtxBudgetError, ValueError):
    """A request body cannot be read, or is past a stated limit."""


class UnsupportedClient(CtxBudgetError, TypeError):
    """`wrap` cannot enforce anything on this client."""


class BudgetExceeded(CtxBudgetError):
    """A request cannot be made to fit. Nothing was sent.

    Attributes:
        section: The section over its ceiling or, for a limit on the whole request, the largest one.
        tokens: What was held against the limit.
        limit: The limit, in tokens.
        remedy: What to change.
        cause: What set the limit: `ceiling`, `room`, `max_cost` or `price_cliff`.
        is_final: The cause is `max_cost`, and a shorter history would not help.
    """

    def __init__(self, section: str, tokens: int, limit: int, remedy: str, cause: str = "room") -> None:
        self.section, self.tokens, self.limit, self.remedy, self.cause = section, tokens, limit, remedy, cause
        self.is_final = False
        if cause == "ceiling":
            problem = f"Section '{section}' needs {tokens:,} tokens, over its ceiling of {limit:,}."
        else:
            problem = (
                f"The request needs up to {tokens:,} tokens, over the room of {limit:,}; "
                f"its largest section is '{section}'."
            )
        super().__init__(f"{problem} {remedy}")

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.section, self.tokens, self.limit, self.remedy, self.cause), vars(self)


class CapReached(CtxBudgetError):
    """A call could pass one of the budget's `caps`, or has reached `max_repeats`. Nothing was sent.

    Attributes:
        cap: Its name, such as `cost per tenant per day`, or `max_repeats`.
        spent, limit: In dollars, tokens, calls or repeats.
        resets: None if it never does.
    """

    def __init__(
        self, message: str, cap: str, spent: Decimal | int, limit: Decimal | int, resets: datetime | None = None
    ) -> None:
        self.cap, self.spent, self.limit, self.resets = cap, spent, limit, resets
        super().__init__(message)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.cap, self.spent, self.limit, self.resets)


class StoreUnavailable(CtxBudgetError):
    """The store does not answer, so a call's caps cannot be checked. Nothing was sent."""


def status_of(error: BaseException) -> int | None:
    """The HTTP status behind an SDK's error."""
    status = getattr(error, "status_code", None) or getattr(error, "code", None)
    if isinstance(response := getattr(error, "response", None), dict):  # botocore's errors.
        status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    return status if isinstance(status, int) else None


def describe(error: BaseException) -> str:
    """An error's type and HTTP status. Its message is left out, because it may quote the prompt."""
    return f"{type(error).__name__} {status}" if (status := status_of(error)) else type(error).__name__
