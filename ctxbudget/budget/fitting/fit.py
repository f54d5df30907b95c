"""From a counted request, a budget and what was learned, to what would be sent. It does no I/O and reads no clock."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from ctxbudget.budget.fitting.calibration import NOTHING_LEARNED, Calibration
from ctxbudget.budget.fitting.decisions import Decision, decide
from ctxbudget.budget.fitting.limits import Limits, limits_for, with_reply_limit
from ctxbudget.budget.fitting.listing import list_cuts
from ctxbudget.budget.fitting.room import LocalRoom
from ctxbudget.budget.fitting.signatures import first_invalid_thinking
from ctxbudget.budget.writing.arrange import arrange, with_recall_tool, without_citations
from ctxbudget.budget.writing.rewrite import Outgoing, note_sizes, rewrite
from ctxbudget.budget.writing.texts import Texts
from ctxbudget.config.budget import Budget
from ctxbudget.core import notes
from ctxbudget.core.count import Count
from ctxbudget.core.cut import Cut
from ctxbudget.core.errors import BudgetExceeded
from ctxbudget.core.parts import CITATIONS
from ctxbudget.core.size import DOCUMENTS, GUESSED, NOTHING, UNBOUNDED, UPPER
from ctxbudget.core.tree import without
from ctxbudget.counters.learned import LearnedLimit
from ctxbudget.counters.local import CountedRequest, read_request
from ctxbudget.counters.media_caps import media_caps
from ctxbudget.counters.reconciled import Reconciled
from ctxbudget.ledger.diff import Rewrite
from ctxbudget.ledger.plan import Plan
from ctxbudget.policies.cutter import Overflow
from ctxbudget.policies.rules import RoomChange, Rules

_SPARE_NOTES = 4
"""A request cut to its floor also needs room for about this many notes."""
_MOST_FOR_STUBS = 0.5
"""Beyond this share of the room, whole sources are worth more to the model than citations are."""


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

    def as_plan(self, requested: Count) -> Plan:
        """The plan, given the local count of the request as it came in.

        Raises:
            BudgetExceeded: It was refused, and the mode enforces that.
        """
        request, limits, local, best = self.request, self.limits, self.outgoing.count, self.size.count
        if self.refusal and limits.budget.mode != "observe":
            raise self.refusal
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
            self.cuts,
            *known,
            rewrite=self.rewrite,
            messages=sent,
            question_tokens=question,
            local=as_it_came,
        )


def prepared(request: CountedRequest, budget: Budget) -> CountedRequest:
    """A request with what the budget adds to it. To prepare it again changes nothing."""
    return with_recall_tool(with_reply_limit(request, budget), budget)


def fit(request: CountedRequest, budget: Budget, calibration: Calibration = NOTHING_LEARNED) -> Fit:
    """Fit a request to a budget. What was learned moves a cut only as far as the true size demands."""
    request = prepared(request, budget)
    if DOCUMENTS in calibration.media_caps and may_edit(request, budget):  # The server has refused that many stubs.
        request = without_citations(request, budget)
    fitted = _fit_with_guessed_media(request, budget, calibration)
    if may_edit(request, budget) and _is_crowded_by_stubs(fitted, request):
        stubless = _fit_with_guessed_media(without_citations(request, budget), budget, calibration)
        fitted = fitted if stubless.refusal else stubless
    is_unbounded = not fitted.size.count.complete and fitted.outgoing.conversation.size[UNBOUNDED]
    if budget.max_cost and is_unbounded and not (fitted.refusal or fitted.worth_counting):
        fitted = replace(fitted, refusal=fitted.limits.unmeasured_file_error())
    if fitted.refusal and fitted.refusal.cause == "max_cost":
        uncuttable = budget.mode != "fail" or fit(request, budget.replace(mode="trim")).refusal is not None
        fitted.refusal.is_final = not fitted.limits.room or (uncuttable and not request.held)
    return fitted


def _is_crowded_by_stubs(fitted: Fit, request: CountedRequest) -> bool:
    """Whether keeping the positions of citable sources gets a request refused, or takes the newest ones' room."""
    if CITATIONS not in request.conversation.loads:
        return False
    stubs = {index: size for index, each in enumerate(request.messages) if (size := each.traits.stubs.upper)}
    if fitted.refusal:
        return fitted.refusal.tokens - fitted.refusal.limit <= sum(stubs.values())
    newest = max(stubs, default=0)
    are_many = sum(stubs.values()) - stubs.get(newest, 0) > _MOST_FOR_STUBS * fitted.limits.room
    return are_many and bool(fitted.cuts) and request.items[newest] not in fitted.outgoing.items


def _fit_with_guessed_media(request: CountedRequest, budget: Budget, calibration: Calibration) -> Fit:
    fitted = _fit_on_facts(request, budget, calibration)
    if not fitted.refusal or fitted.refusal.cause == "ceiling" or fitted.worth_counting:
        return fitted
    # An allowance for media that nobody has measured may cut a call, but is no ground to refuse one.
    if not (guessed := calibration.unmeasured_allowance(request, cuts=may_edit(request, budget))):
        return fitted
    lenient = _Fitter(request, budget, calibration, beyond_room=guessed).run()
    # Money is not spent on the chance that media which has a known typical size is far smaller than that.
    count, media, room = lenient.size.count, lenient.outgoing.conversation.size, fitted.limits.room
    is_too_dear = fitted.refusal.cause == "max_cost" and count.tokens - media[UNBOUNDED] > room
    is_over_anyway = count.upper - media[GUESSED] > room
    return fitted if lenient.refusal or is_too_dear or is_over_anyway else replace(lenient, limits=fitted.limits)


def _fit_on_facts(request: CountedRequest, budget: Budget, calibration: Calibration) -> Fit:
    fitted = _Fitter(request, budget, calibration).run()
    if fitted.refusal is None or fitted.worth_counting or budget.mode == "observe" or calibration is NOTHING_LEARNED:
        return fitted
    # A refusal teaches nothing, so one that rests on a wrong fact would stand for good.
    if calibration.can_count and calibration.sizes.from_usage and not calibration.sizes.counted:
        unlearned = _Fitter(request, budget, calibration.without_usage()).run()
        if unlearned.refusal is None or unlearned.worth_counting:
            return replace(fitted, worth_counting=unlearned.worth_counting or unlearned.outgoing)
    certain = calibration.only_certain(request)
    return fitted if certain == calibration else _Fitter(request, budget, certain).run()


def plan(request: Mapping[str, Any], budget: Budget, api: str | None = None, model: str | None = None) -> Plan:
    """Check a request against a budget, locally and with nothing learned.

    The same request and budget give the same plan in any process, and a request that extends another keeps its cuts.

    Args:
        request: The wire body. It is not changed.
        budget: The limits.
        api: Its format. Left out, it is detected where that is unambiguous.
        model: The model, for a body that names none.

    Raises:
        BudgetExceeded: The request cannot be made to fit or, in `fail` mode, does not fit.
    """
    counted = prepared(read_request(request, api, model, budget), budget)
    return fit(counted, budget).as_plan(counted.count)


class _Fitter:
    """One attempt, with one calibration."""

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
        request, budget = self._request, self._budget
        if may_edit(request, budget):
            return self._trim()
        outgoing = rewrite(self._texts, None)
        size = self._measure(outgoing, decides=budget.mode == "fail" and not request.settings.asks_for_summary)
        if request.settings.asks_for_summary and self._is_affordable(size.count):
            return self._result(outgoing, size)
        if request.settings.asks_for_summary:
            return fit(cuttable(request), budget, self._calibration)
        if budget.mode == "observe":
            trimmed = fit(request, budget.replace(mode="trim"), self._calibration.only_limits())
            return replace(self._result(outgoing, size, trimmed.refusal), cuts=trimmed.cuts, rewrite=trimmed.rewrite)
        return self._result(outgoing, size, self._limits.violation(request, size.count))

    def _is_affordable(self, count: Count) -> bool:
        most = self._budget.max_cost
        quote = self._limits.terms.quote(self._request.model, self._budget) if most else None
        return not (most and quote) or quote.worst(count.upper) <= most

    def _trim(self) -> Fit:
        """Cut, recount, and cut again until the best count fits too."""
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

    def _write(self, decision: Decision | None) -> Outgoing:
        """A decision as a request, with no reasoning that the previous call shows to be invalid."""
        outgoing, self._decision = (
            rewrite(self._texts, decision.choice if decision else None, self._summary(decision)),
            decision,
        )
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
        known = self._calibration.summary
        fits = (
            self._measure(rewrite(self._texts, looser.choice if looser else None, known and known.text)).count.upper
            <= self._limits.room
        )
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
            list_cuts(self._texts, outgoing, decision.cuts, decision.before, self._summary(decision))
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


def _question_tokens(request: CountedRequest) -> int | None:
    """The size of the person's newest message without its retrieval, which is the part of history that is never cut."""
    users = [index for index, message in enumerate(request.messages) if message.role == "user"]
    newest = next((index for index in reversed(users) if not request.conversation.is_tool_output(index)), None)
    return request.messages[newest].size["history"] if newest else None


def _new_tokens(request: CountedRequest) -> int:
    """Those of the model's last response and all that follows it, which the previous call had not sent."""
    tokens, is_in_response = 0, False
    for message in reversed(request.messages):
        if message.role == "system" and not is_in_response:
            continue
        if is_in_response and message.role != "model":
            break
        tokens, is_in_response = tokens + message.size.tokens, message.role == "model"
    return tokens


def _overflow(decision: Decision | None) -> Overflow | None:
    return decision.overflow if decision else None


def cuttable(request: CountedRequest) -> CountedRequest:
    """A request for a summary as an ordinary one. A summary of a cut history beats none."""
    return replace(request, settings=replace(request.settings, asks_for_summary=False))


def may_edit(request: CountedRequest, budget: Budget) -> bool:
    """Whether a request may be cut."""
    return budget.mode == "trim" and not request.settings.asks_for_summary
