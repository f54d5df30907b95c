"""One intercepted call: plan it, send it, and send it again if the provider's rejection can be mended."""

import functools
import logging
from collections.abc import Callable
from typing import Any

from ctxbudget.budget.enforcer import Attempt, Enforcer
from ctxbudget.counters.provider import Ask, describe
from ctxbudget.errors import BudgetExceeded, InvalidBudget, InvalidRequest
from ctxbudget.formats import format_named
from ctxbudget.formats.parts import JSON
from ctxbudget.formats.rejections import thinking_unbound, too_long
from ctxbudget.formats.usage import Reply
from ctxbudget.markers import unmarked_json
from ctxbudget.steps import WORK, Job, Step

logger = logging.getLogger("ctxbudget")

Send = Callable[[JSON], Any]
"""Sends a body through the SDK and gives its result, or an awaitable of that."""


class Call(Attempt):
    """A call through a wrapped client."""

    def __init__(self, enforcer: Enforcer, api: str, model: str | None, send: Send) -> None:
        super().__init__(enforcer, api, model)
        self.fmt, self.send = format_named(api), send
        self._may_retry = enforcer.budget.mode == "trim"

    def start(self, body: JSON, server: str, ask: Ask | None = None, **facts: bool) -> Job[Any]:
        """Plan and send, and give the SDK's result."""
        try:
            body = (yield from self.plan_for(body, server, ask, **facts)).request
        except (InvalidBudget, InvalidRequest) as error:
            if self.enforcer.budget.mode != "observe":
                raise
            logger.warning("A call is going out unobserved: %s", error)
            self.trail.events.append(f"not_counted: {describe(error)}")
            body = unmarked_json(body)
        try:
            return (yield self._sending(body))
        except Exception as error:
            rate_limited = 429 in (getattr(error, "status_code", None), getattr(error, "code", None))
            mended = None if rate_limited else (yield from self._mend(f"{error} {getattr(error, 'body', '')}"))
            if mended is None:
                raise
        return (yield self._sending(mended))

    def again(self, rejection: str) -> Job[Any]:
        """Send a mended request after an error in a stream that has shown no output. None if there is none."""
        mended = yield from self._mend(rejection)
        return None if mended is None else (yield self._sending(mended))

    def _sending(self, body: JSON) -> Step:
        return Step(functools.partial(self.send, body), then_work=False)

    def _mend(self, rejection: str) -> Job[JSON | None]:
        """A request that the provider should accept, at most once per call."""
        preflight, plan, overflow = self.preflight, self.plan, too_long(rejection)
        if not (self._may_retry and preflight and plan and preflight.planner.edits):
            return None
        if overflow:
            job, event = preflight.after_overflow(overflow), "overflow"
        elif thinking_unbound(rejection) and (plan.cuts or preflight.knowledge.limit):
            job, event = preflight.after_unbound_thinking(), "unbound_thinking"
        else:
            return None
        self._may_retry = False
        lesson = self.trail.lesson
        yield WORK
        try:
            mended = yield from job
        except BudgetExceeded:
            mended = plan
        if mended.request == plan.request:
            self.trail.lesson = lesson
            self.trail.events.append(f"{event}_not_recovered")
            return None
        self.trail.events.append(f"{event}_retried")
        self.plan = mended
        return mended.request

    def release(self) -> None:
        super().release()
        self._may_retry, self.send = False, lambda _: None

    def read(self, response: Any) -> Reply:
        """What a response says. One that cannot be read still belongs to the caller."""
        try:
            return self.fmt.reply(response)
        except Exception:
            logger.exception("The usage in a reply could not be read. The call itself is not affected.")
            return Reply()

    def succeed(self, response: Any) -> Job[None]:
        """Record a whole response."""
        if self.enforcer.store_blocks:
            yield WORK
        self.finish("ok", self.read(response))
