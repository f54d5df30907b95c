"""The sending half of an `Exchange`: send a plan, and send again where the server's rejection can be got past."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from ctxbudget.budget.caps.charges import FREE
from ctxbudget.budget.effects import Job, Send
from ctxbudget.budget.exchange.context import Destination, Progress, Shared
from ctxbudget.budget.exchange.planning import Planning
from ctxbudget.core.errors import status_of
from ctxbudget.core.parts import JSON
from ctxbudget.core.server import Server
from ctxbudget.formats.base import Format
from ctxbudget.formats.complaints import calls_it_invalid, names_a_field, quotation_of
from ctxbudget.formats.output_limit import with_other_name
from ctxbudget.formats.rejections import Rejection, TooLong, UsageOptionUnknown, body_of
from ctxbudget.ledger.plan import Plan

logger = logging.getLogger("ctxbudget")

_CAUGHT = (
    "The server rejected a request that ctxbudget had changed, and took it in a plainer form. This conversation keeps "
    "to that form, which keeps less. Please report this, with the output of `ctxbudget doctor`. The server said: %s"
)


@dataclass
class Sender:
    """Makes the attempts of one call.

    Attributes:
        reserve: Sets aside the worst case of `plan` under the caps.
        planning, plan: None for a call that goes out unread. `plan` is that of the latest attempt.
        may_rename_limit: Any limit on the reply under one of Chat's two names is ours, so it may be renamed.
        hides_usage: The latest attempt asked for usage on the caller's behalf.
        complaint: The server's words, if the safety net has sent the plain form because of them.
    """

    fmt: Format
    model: str
    server: Server
    destination: Destination
    shared: Shared
    progress: Progress
    reserve: Callable[[], Job[None]]
    planning: Planning | None
    plan: Plan | None
    may_rename_limit: bool
    hides_usage: bool = False
    complaint: str = ""
    _has_mended: bool = False

    @property
    def _has_used_net(self) -> bool:
        return bool(self.complaint)

    def send(self, body: JSON) -> Job[Any]:
        """Gives the answer to `Send`. If the safety net fails too, it is the error before that which is raised."""
        try:
            return (yield from self._send_and_mend(body))
        except Exception as error:
            status = status_of(error)
            if not status or (answer := (yield from self._send_plainly(status, body_of(error)))) is None:
                raise
        return answer

    def _send_and_mend(self, body: JSON) -> Job[Any]:
        try:
            return (yield from self._send(body))
        except Exception as error:
            if (mended := (yield from self._mend(self._rejection(error, body)))) is None:
                raise
        return (yield from self._send(mended))

    def send_after(self, error: Any) -> Job[Any]:
        """Send again after a stream has opened with an error. Gives None if no other request could get past it."""
        if self.plan and (mended := (yield from self._mend(self.fmt.rejection(None, error, self.plan.request)))):
            yield from self.progress.meter.settle(FREE)
            return (yield from self._send(mended))
        return (yield from self._send_plainly(None, error))

    def _send_plainly(self, status: int | None, error: Any) -> Job[Any]:
        """The safety net: what we changed may be what the server calls invalid. Gives None if that did not help."""
        planning, rejected = self.planning, self.plan
        if (
            not (self.shared.resends and planning and rejected)
            or self._has_used_net
            or not calls_it_invalid(status, error)
        ):
            return None
        # To ask for usage is a change too, but not the one at fault if the server speaks of another field.
        is_changed = (self.hides_usage and not names_a_field(error, planning.body)) or rejected.request != planning.body
        if not is_changed or isinstance(self.fmt.rejection(status, error, rejected.request), TooLong):
            return None
        complaint = quotation_of(error, [planning.body, rejected.request])
        try:
            plain = yield from planning.plain_plan(rejected)
            if plain and plain.request == rejected.request and not self.hides_usage:
                return None
            self.complaint, self.plan = complaint, plain or rejected
            yield from self.progress.meter.settle(FREE)
            return (yield from self._send(plain.request)) if plain else None
        except Exception as failure:
            yield from self.progress.meter.settle_failure(failure)
            self.complaint, self.plan = complaint, rejected
            return None

    def note_outcome(self, *, was_answered: bool) -> Job[None]:
        """Say what became of the safety net, if it was used. A conversation keeps to the form that worked."""
        complaint, self.complaint = self.complaint, ""
        if not (complaint and self.planning):
            return
        self.progress.events.append(f"{'safety_net' if was_answered else 'safety_net_failed'}: {complaint}")
        if was_answered:
            logger.warning(_CAUGHT, complaint)
            yield from self.planning.keep_plain()

    def _send(self, body: JSON) -> Job[Any]:
        """A limit on the reply that we added goes under its other name, if the server does not know the first."""
        try:
            return (yield from self._send_asking_for_usage(body))
        except Exception as error:
            if not (self.may_rename_limit and self.plan and (renamed := with_other_name(body, error))):
                raise
        self.plan = replace(self.plan, request=renamed)
        answer = yield from self._send_asking_for_usage(renamed)
        self.shared.limit_names.note(self.server, self.model, renamed)
        return answer

    def _send_asking_for_usage(self, body: JSON) -> Job[Any]:
        """Some streams report usage only when asked. Our asking must not be what breaks the request."""
        where, refusals = (
            (self.destination.scope, self.destination.server, self.model),
            self.shared.failures.usage_option,
        )
        is_plain = self._has_used_net or (self.planning and self.planning.keeps_plain)
        asking = None if is_plain or refusals.waiting(where) else self.fmt.asking_for_usage(body)
        self.hides_usage = asking is not None
        try:
            return (yield from self._attempt(asking or body))
        except Exception as error:
            if asking is None or not isinstance(self._rejection(error, body), UsageOptionUnknown):
                raise
        self.hides_usage = False
        answer = yield from self._attempt(body)
        refusals.failed(where)  # Only now is it clear that the option was the trouble.
        return answer

    def _attempt(self, body: JSON) -> Job[Any]:
        yield from self.reserve()
        try:
            return (yield Send(body))
        except Exception as error:
            if status_of(error):  # Another attempt may follow. Any other error is settled with the record.
                yield from self.progress.meter.settle_failure(error)
            raise

    def _rejection(self, error: BaseException, body: JSON) -> Rejection | None:
        return self.fmt.rejection(status, body_of(error), body) if (status := status_of(error)) else None

    def _mend(self, rejection: Rejection | None) -> Job[JSON | None]:
        """A request that the provider should accept, at most once per call."""
        planning, plan = self.planning, self.plan
        if not self.shared.resends or self._has_used_net:
            return None
        if self._has_mended or not (planning and plan and rejection and planning.can_mend(rejection, plan)):
            return None
        self._has_mended = True
        mended = yield from planning.mend(rejection, plan)
        event = "overflow" if isinstance(rejection, TooLong) else "unbound_thinking"
        self.progress.events.append(f"{event}_retried" if mended else f"{event}_not_recovered")
        self.plan = mended or plan
        return mended.request if mended else None
