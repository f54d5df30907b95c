"""What fitting made of a request, and the plan that a caller sees of it."""

from dataclasses import dataclass

from ctxbudget.budget.fitting.limits import Limits
from ctxbudget.budget.writing.rewrite import Outgoing
from ctxbudget.core.count import Count
from ctxbudget.core.cut import Cut, Reason
from ctxbudget.core.errors import BudgetExceeded
from ctxbudget.core.loading import Deferral
from ctxbudget.counters.learned import LearnedLimit
from ctxbudget.counters.local import CountedRequest
from ctxbudget.counters.reconciled import Reconciled
from ctxbudget.ledger.diff import Rewrite
from ctxbudget.ledger.plan import Plan
from ctxbudget.policies.rules import RoomChange


@dataclass(frozen=True)
class Fit:
    """What `fit` made of a request.

    Attributes:
        request: As it was fitted: with tickets redeemed, and chunks reordered.
        outgoing: What is to be sent, and `size` its best count.
        refusal: Why it may not be or, in `observe` mode, might not have been.
        room_changes, invalid_thinking: What the next call of the conversation needs to find the same cuts.
        worth_counting: A form of the request whose true size could change this result.
        rewrite: What `cuts` do to its messages.
    """

    request: CountedRequest
    limits: Limits
    outgoing: Outgoing
    size: Reconciled
    cuts: tuple[Cut, ...] = ()
    refusal: BudgetExceeded | None = None
    room_changes: tuple[RoomChange, ...] = ()
    invalid_thinking: tuple[tuple[int, int], ...] = ()
    worth_counting: Outgoing | None = None
    rewrite: Rewrite | None = None

    def respects(self, limit: LearnedLimit | None) -> bool:
        """Whether a limit on input was applied. One that would have refused the call was not."""
        return bool(limit and (self.limits.room <= limit.input_cap if limit.input_cap else limit.media))

    def cuts_with_tools(self) -> tuple[Cut, ...]:
        """The cuts of messages, and before those the deferring of tools."""
        if not (deferral := self.request.deferral):
            return self.cuts
        return _as_cut(deferral, self.outgoing.count.tokens - _new_tokens(self.request)), *self.cuts

    def as_plan(self, requested: Count) -> Plan:
        """The plan, given the local count of the request as it came in.

        Raises:
            BudgetExceeded: It was refused, and the mode enforces that.
        """
        request, limits, local, best = self.request, self.limits, self.outgoing.count, self.size.count
        if self.refusal and limits.budget.mode != "observe":
            raise self.refusal
        deferral = request.deferral
        requested = deferral.requested if deferral else requested
        removed = requested.tokens - local.tokens
        as_it_came = None if request.held else (requested.tokens, _new_tokens(request))
        if not removed and self.outgoing.choice is None:
            requested = best
        elif best.level != "local":
            ratio = 1 if request.held else best.tokens / max(local.tokens, 1)
            upper = best.upper + round((requested.upper - local.upper) * ratio)
            requested = requested.corrected(
                best.tokens + round(removed * ratio), upper, "reconciled", held=request.held, complete=best.complete
            )
        known = limits.room, request.fmt.api, request.model, limits.budget, limits.terms, self.refusal
        sent, question = (
            ((), None) if request.held else (self.outgoing.conversation.messages, _question_tokens(request))
        )
        return Plan(
            self.outgoing.body,
            requested,
            best,
            self.cuts_with_tools(),
            *known,
            rewrite=self.rewrite,
            messages=sent,
            question_tokens=question,
            local=as_it_came,
            deferred_tools=deferral.deferred if deferral else (),
            loaded_tools=deferral.loaded if deferral else (),
            just_loaded=deferral.just_loaded if deferral else None,
        )


def _as_cut(deferral: Deferral, sent_before: int) -> Cut:
    """Tools stand first in a prompt, so a load that changes them loses all that was cached."""
    reason: Reason = "load" if deferral.has_changed else "room"
    is_new, lost = deferral.is_first or deferral.has_changed, max(sent_before, 0) * deferral.has_changed
    return Cut("tools", "deferred", reason, deferral.tokens, len(deferral.deferred), -1, -1, is_new, lost)


def _question_tokens(request: CountedRequest) -> int | None:
    """The size of the person's newest message without its retrieval, which is the part of history that is never cut."""
    newest = next(filter(request.conversation.is_from_the_user, reversed(range(len(request.messages)))), None)
    return request.messages[newest].size["history"] if newest else None


def _new_tokens(request: CountedRequest) -> int:
    """The tokens of the model's last response and all that follows it, which the previous call had not sent."""
    tokens, is_in_response = 0, False
    for message in reversed(request.messages):
        if message.role == "system" and not is_in_response:
            continue
        if is_in_response and message.role != "model":
            break
        tokens, is_in_response = tokens + message.size.tokens, message.role == "model"
    return tokens
