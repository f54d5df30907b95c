"""What an `Exchange` can ask to have done. It does no I/O: it yields an effect, and is sent the answer or the error."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from ctxbudget.budget.store.counters import Claim
from ctxbudget.core.parts import JSON
from ctxbudget.ledger.record import CallRecord

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Load:
    """Read keys from the store. The answer is the value of each, or None."""

    keys: Sequence[str]


@dataclass(frozen=True, slots=True)
class Save:
    """Write entries to the store."""

    entries: dict[str, bytes]


@dataclass(frozen=True, slots=True)
class SaveFirst:
    """Write an entry that was paid for, unless its key has one. The answer is the one that stands."""

    key: str
    value: bytes


@dataclass(frozen=True)
class Reservation:
    """The claims of one request to a model, under a name of its own."""

    name: str
    claims: tuple[Claim, ...]


@dataclass(frozen=True, slots=True)
class Reserve:
    """As `Counters.reserve`. The answer is None if the store is down."""

    reservation: Reservation
    enforces: bool


@dataclass(frozen=True, slots=True)
class Settle:
    """As `Counters.settle`. The answer is None if the store is down."""

    name: str
    claims: Sequence[Claim]


@dataclass(frozen=True, slots=True)
class CountTokens:
    """Post a body to the provider's count endpoint, once and briefly. The answer is the reply's JSON."""

    path: str
    body: JSON


@dataclass(frozen=True, slots=True)
class Summarize:
    """Call the summarizer or, if there is none, a model by way of the caller's client. The answer is a summary."""

    transcript: str
    model: str


@dataclass(frozen=True, slots=True)
class Wait:
    """Do nothing for a while."""

    seconds: float


@dataclass(frozen=True, slots=True)
class Send:
    """Send a body to the model. The answer is the driver's own handle on the reply, which the exchange gives back."""

    body: JSON


@dataclass(frozen=True, slots=True)
class Deliver:
    """Hand a record to the log and the callbacks."""

    record: CallRecord


StoreEffect = Load | Save | SaveFirst | Reserve | Settle
Effect = StoreEffect | CountTokens | Summarize | Wait | Send | Deliver
Job = Generator[Effect, Any, T]

COUNT_TIMEOUT, SUMMARY_TIMEOUT = 3.0, 120.0
"""Seconds to wait for the count endpoint, and for a model that writes a summary."""
