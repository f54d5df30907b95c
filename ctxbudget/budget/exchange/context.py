"""What an `Exchange` works with: where its call goes, what it shares with other calls, and what it has noted."""

import logging
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from ctxbudget.budget.caps.allowances import Caller
from ctxbudget.budget.caps.meter import Meter
from ctxbudget.budget.learning.breaks import BreakFinder
from ctxbudget.budget.learning.deployments import Deployments
from ctxbudget.budget.learning.usage import Expectation
from ctxbudget.budget.summaries.leases import Leases
from ctxbudget.budget.summaries.transcript import Summarizer
from ctxbudget.core.backoff import Backoffs
from ctxbudget.core.count import Count
from ctxbudget.counters.learned import LearnedLimit
from ctxbudget.formats.base import Route
from ctxbudget.formats.output_limit import OutputLimitNames
from ctxbudget.ledger.record import CacheBreak, SummaryCall

logger = logging.getLogger("ctxbudget")

_FAILURES_THAT_AGREE = 3
"""How many conversations in a row a count endpoint must fail before it is left alone for all."""


class Failures:
    """What has failed lately, and is left alone for some seconds. One call's failure pauses nothing for others."""

    def __init__(self) -> None:
        self.count_in_conversation = Backoffs(first=30, longest=900)
        self.count_for_model = Backoffs(first=30, longest=900, grace=_FAILURES_THAT_AGREE - 1)
        self.summary = Backoffs(first=15, longest=600, grace=1)
        self.warning = Backoffs(first=600, longest=6 * 3600)  # By its text, so that it is not repeated on each call.
        # This one is the server's own word on a model, and was confirmed by sending the call again without it.
        self.usage_option = Backoffs(first=600, longest=6 * 3600)

    def warn(self, text: str) -> None:
        """Log a warning, unless the same one was logged lately."""
        if not self.warning.waiting(text):
            self.warning.failed(text)
            logger.warning("%s", text)


@dataclass
class Progress:
    """What has happened so far. It holds no prompt text, and travels with a `Plan` to `Enforcer.reconcile`."""

    tags: dict[str, str]
    meter: Meter
    events: list[str]
    started: float = field(default_factory=time.time)
    planning_seconds: float = 0
    conversation: str | None = None
    requested: Count | None = None
    room: int | None = None
    summaries: list[SummaryCall] = field(default_factory=list)
    leases: Leases = field(default_factory=Leases)
    cache_break: CacheBreak | None = None
    expectation: Expectation | None = None
    guessed_limit: LearnedLimit | None = None
    may_be_followed: bool = False
    settles: str | None = None
    own_max_output: int | None = None

    @staticmethod
    def of(tags: dict[str, str], destination: "Destination") -> "Progress":
        """That of a call which begins now."""
        events: list[str] = []
        return Progress(tags, Meter(Caller(tags, destination.keys, destination.bound_tags), events), events)


@dataclass(frozen=True)
class Destination:
    """Where a call goes.

    Attributes:
        route: What its path says. With `api` empty, the format is detected.
        server: Keeps apart what is learned about one model name on different servers.
        scope: Callers with different scopes share no summaries and nothing learned.
        client: The name of the SDK's client class, which may show the platform.
        summary_model: In place of the budget's.
        session: The client's own id for its conversation, if a header has one.
        reads_summary_prompts: The client may be an agent that asks for a summary and says so only in its prompt.
        keys, bound_tags: As for `Caller`.
    """

    route: Route
    server: str = ""
    scope: str = ""
    client: str = ""
    summary_model: str | None = None
    session: str = ""
    reads_summary_prompts: bool = False
    keys: tuple[str, ...] = ()
    bound_tags: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Shared:
    """What the calls of one enforcer have in common, besides the store.

    Attributes:
        summarizer: The caller's own, which comes before any `summary_model`.
        store_has_past: The store is not this enforcer's own memory, so an earlier release may have written to it.
        keeps_records: Whether anything reads them.
        resends: A rejected request may be sent again in another form. `doctor` wants to see the rejection.
    """

    summarizer: Summarizer | None = None
    store_has_past: bool = False
    keeps_records: bool = False
    resends: bool = True
    on_summary_error: Callable[[Exception], None] | None = None
    failures: Failures = field(default_factory=Failures)
    deployments: Deployments = field(default_factory=Deployments)
    limit_names: OutputLimitNames = field(default_factory=OutputLimitNames)
    breaks: BreakFinder = field(default_factory=BreakFinder)
