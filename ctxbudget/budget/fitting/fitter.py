"""One attempt to fit a request: cut it, write it, recount it, and cut again until the best count fits too."""

from dataclasses import replace

from ctxbudget.budget.fitting.calibration import Calibration
from ctxbudget.budget.fitting.decisions import Decision, decide
from ctxbudget.budget.fitting.limits import limits_for
from ctxbudget.budget.fitting.listing import list_cuts
from ctxbudget.budget.fitting.result import Fit
from ctxbudget.budget.fitting.room import LocalRoom
from ctxbudget.budget.fitting.signatures import first_invalid_thinking
from ctxbudget.budget.writing.arrange import arrange
from ctxbudget.budget.writing.rewrite import Outgoing, note_sizes, rewrite
from ctxbudget.budget.writing.texts import Texts
from ctxbudget.config.budget import Budget
from ctxbudget.core import notes
from ctxbudget.core.count import Count
from ctxbudget.core.errors import BudgetExceeded
from ctxbudget.core.parts import CITATIONS
from ctxbudget.core.size import DOCUMENTS, NOTHING, UPPER
from ctxbudget.core.tree import without
from ctxbudget.counters.local import CountedRequest
from ctxbudget.counters.media_caps import media_caps
from ctxbudget.counters.reconciled import Reconciled
from ctxbudget.ledger.diff import Rewrite
from ctxbudget.policies.cutter import Overflow
from ctxbudget.policies.rules import Rules

_SPARE_NOTES = 4
"""A request cut to its floor also needs room for about this many notes."""


class Fitter:
    """One attempt, with one calibration. `beyond_room` is by how many tokens it may pass the room."""

    def __init__(self, request: CountedRequest, budget: Budget, calibration: Calibration, beyond_room: int = 0) -> None:
        self._budget, self._calibration, self._sizes = budget, calibration, calibration.sizes
        edits = may_edit(request, budget)
        self._request = arrange(request, budget)
        self._texts = Texts(self._request)
        limits = limits_for(request, budget, calibration.limits)
        self._limits = replace(limits, room=limits.room + beyond_room) if beyond_room and limits.room else limits
        changes = calibration.room_changes(self._request, self._limits.room) if edits else ()
        self._room = LocalRoom(self._limits, changes, len(self._request.messages), request.held)
        self._invalid = calibration.invalid_thinking if edits else ()
        self._worth_counting: Outgoing | None = None
        self._decision: Decision | None = None  # The one that was last written.

    def run(self) -> Fit:
        """The request cut to fit or, where it may not be edited, checked."""
        request, budget = self._request, self._budget
        if may_edit(request, budget):
            return self._trim()
        outgoing, is_summary = rewrite(self._texts, None), request.settings.asks_for_summary
        size = self._measure(outgoing, decides=budget.mode == "fail" and not is_summary)
        if is_summary:
            refusal = None if self._is_affordable(size.count) else self._limits.room_error(size.count)
        else:
            refusal = self._limits.violation(request, size.count) if budget.mode == "fail" else None
        return self._result(outgoing, size, refusal)

    def _is_affordable(self, count: Count) -> bool:
        most = self._budget.max_cost
        quote = self._limits.terms.quote(self._request.model, self._budget) if most else None
        return not (most and quote) or quote.worst(count.upper) <= most

    def _trim(self) -> Fit:
        request, decision = self._request, self._decide(self._room)
        if request.settings.resumes and not _overflow(decision):
            outgoing = self._write(decision)
            return self._result(outgoing, Reconciled(outgoing.count))
        # We cannot cut what the server holds, so it is enough that the server has been asked to.
        left_to_server = request.settings.managed and request.held
        decision, best = self._with_more_room(decision), None
        while (overflow := _overflow(decision)) is None:
            outgoing = self._write(decision)
            size = self._measure(outgoing)
            best = size.count
            if best.upper > self._limits.room and not left_to_server:
                self._room = self._room.narrowed(outgoing.count, best)
                if not self._room.now.room:
                    return self._refused(self._limits.room_error(best))
                decision = self._decide(self._room)
                continue
            lowered = self._room.with_lower_ceilings(outgoing.count, best)
            decision = self._decide(lowered) if lowered else None
            if lowered is None or _overflow(decision):  # The split of a total by section is too rough to refuse on.
                return self._result(outgoing, size)
            self._room = lowered
        return self._refused(self._room.error_for(overflow, best))

    def _decide(self, room: LocalRoom) -> Decision | None:
        request, budget, known = self._request, self._budget, self._calibration.summary
        summarizes = self._calibration.can_summarize
        rules = Rules(
            room=self._limits.room,
            ceilings=tuple(self._limits.ceilings.items()),
            compact_at=budget.compact_at,
            compact_to=budget.compact_to,
            keep_results=budget.keep_tool_results,
            compacts=not request.settings.managed,
            notes=note_sizes(request.fmt, request.profile, request.recall_tool),
            protected_tools=budget.protected_tools,
            protected_calls=request.deferral.protected_calls if request.deferral else frozenset(),
            locked_calls=request.deferral.locked_calls if request.deferral else frozenset(),
            remind_every=budget.repeat_pinned_every or 0,
            recall_tokens=self._limits.recall_tokens,
            summary=request.counter.text(notes.SUMMARY) + self._limits.summary if summarizes else NOTHING,
            binds_thinking=request.binds_thinking,
            keeps_first_thinking=request.settings.thinking == "enabled" and not request.profile.binds_thinking,
            room_changes=room.changes,
            invalid_thinking=self._invalid,
        )
        decision = self._within_media_caps(rules)
        cuts = decision.choice.cuts if decision else None
        if (
            known
            and cuts
            and cuts.stand_in.summary
            and all(each.point.end != known.cut_point.end for each in cuts.drops)
        ):
            # Something has changed size since the summary was written. Its cut stays, or it would be paid for again.
            return self._within_media_caps(replace(rules, cut_point=known.cut_point))
        return decision

    def _within_media_caps(self, rules: Rules) -> Decision | None:
        """The provider's caps may have risen, so they cut what can be cut but refuse nothing."""
        request, stated = self._request, self._calibration.media_caps
        caps = media_caps(request, self._budget.known_as(request.model))
        if CITATIONS in request.conversation.loads:  # A stub is a document too, so cutting would gain nothing.
            caps = without(caps, DOCUMENTS)
        caps = caps | stated
        capped = replace(rules, ceilings=(*rules.ceilings, *caps.items()))
        decision = decide(self._texts, capped)
        while (overflow := _overflow(decision)) and overflow.measure in caps:
            capped = replace(capped, ceilings=tuple(each for each in capped.ceilings if each[0] != overflow.measure))
            decision = decide(self._texts, capped)
        return decision

    def _summary(self, decision: Decision | None) -> str | None:
        known = self._calibration.summary
        return known.text if known and decision and decision.choice.cuts.point.end == known.cut_point.end else None

    def _rewritten(self, decision: Decision | None) -> Outgoing:
        return rewrite(self._texts, decision.choice if decision else None, self._summary(decision))

    def _write(self, decision: Decision | None) -> Outgoing:
        """A decision as a request, with no reasoning that the previous call shows to be invalid."""
        outgoing, self._decision = self._rewritten(decision), decision
        index = first_invalid_thinking(self._request, outgoing, self._calibration)
        if index is None or (span := (index - 1, len(self._request.messages))) in self._invalid:
            return outgoing
        self._invalid += (span,)
        stripped = self._decide(self._room)
        return outgoing if _overflow(stripped) else self._write(stripped)

    def _measure(self, outgoing: Outgoing, *, decides: bool = True) -> Reconciled:
        """The best count of a request. It is worth asking for only if the answer could change the decision."""
        size = self._sizes.correct(self._request, outgoing.count, outgoing.conversation)
        count = size.count
        in_doubt = not count.complete or count.lower <= self._limits.room < count.upper
        always = self._budget.ask_provider == "always" and not outgoing.lacks_summary
        if self._calibration.can_count and count.level != "provider" and (always or (decides and in_doubt)):
            self._worth_counting = self._worth_counting or outgoing
        return size

    def _with_more_room(self, decision: Decision | None) -> Decision | None:
        """Spare a call its hard cuts, or its refusal, if a truer count shows that only the local bound needs them."""
        if not decision or not (room := self._room_worth_trying(decision)):
            return decision
        wider = self._room.changed_to(room)
        if _overflow(looser := self._decide(wider)):
            return decision
        outgoing = self._rewritten(looser)
        fits = self._measure(outgoing).count.upper <= self._limits.room
        if not fits and not (decision.overflow and self._sizes.measured):
            return decision
        self._room = wider
        return looser

    def _room_worth_trying(self, decision: Decision) -> int | None:
        """The room in local counts that the call would need, if its true size may allow that."""
        overflow, room = decision.overflow, self._limits.room
        can_know = self._calibration.can_count or self._sizes.from_usage or self._sizes.measured
        if not can_know or (overflow and overflow.measure != UPPER):
            return None
        count = Count.of(overflow.size) if overflow else self._request.count
        spare = _SPARE_NOTES * decision.choice.prompt.rules.notes.history.upper if overflow else 0
        if not (needed := count.upper + spare if overflow else decision.room_wanted):
            return None
        scale = self._sizes.scale(self._request, needed)
        ratio = scale.ratio if scale else 1
        if needed * ratio * count.lower / max(count.upper, 1) > room + spare:
            return None
        return max(needed, int(room * count.upper / max(count.tokens * ratio, 1))) if overflow else needed

    def _refused(self, error: BudgetExceeded) -> Fit:
        outgoing = rewrite(self._texts, None)
        return self._result(outgoing, Reconciled(outgoing.count), error)

    def _result(self, outgoing: Outgoing, size: Reconciled, refusal: BudgetExceeded | None = None) -> Fit:
        decision = self._decision if outgoing.choice else None
        cuts = (
            list_cuts(self._texts, outgoing, decision.listed, decision.before, self._summary(decision))
            if decision
            else ()
        )
        # What a local recount demands is found again on every call, so only what truer counts demand is carried on.
        changes = self._room.changes if size.count.level != "local" or self._sizes.drift or self._sizes.previous else ()
        request = self._request
        edits = Rewrite(request.fmt.api, request.items, outgoing.items, outgoing.sources) if cuts else None
        return Fit(
            request, self._limits, outgoing, size, cuts, refusal, changes, self._invalid, self._worth_counting, edits
        )


def _overflow(decision: Decision | None) -> Overflow | None:
    return decision.overflow if decision else None


def may_edit(request: CountedRequest, budget: Budget) -> bool:
    """Whether a request may be cut."""
    return budget.mode == "trim" and not request.settings.asks_for_summary
