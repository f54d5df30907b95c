"""The planning half of an `Exchange`: gather what `fit` asks for, and plan again after a rejection."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ctxbudget.budget.caps.summaries import SummaryPayer
from ctxbudget.budget.effects import CountTokens, Job, Save
from ctxbudget.budget.exchange.context import Destination, Progress, Shared
from ctxbudget.budget.fitting.calibration import Calibration, KnownSummary
from ctxbudget.budget.fitting.compact import compacted
from ctxbudget.budget.fitting.fit import cuttable, fit, prepared
from ctxbudget.budget.fitting.fitter import may_edit
from ctxbudget.budget.fitting.limits import limits_for
from ctxbudget.budget.fitting.result import Fit
from ctxbudget.budget.learning.loading import CALLS_LOOKED_BACK, load_calibration
from ctxbudget.budget.learning.usage import expect, learn_from_overflow
from ctxbudget.budget.plain_form import fit_plainly
from ctxbudget.budget.store.keys import OWNER_TAGS, Keys
from ctxbudget.budget.summaries.model_summarizer import SAME_MODEL, ModelSummarizer, SummaryModel
from ctxbudget.budget.summaries.summaries import Summaries
from ctxbudget.budget.summaries.writer import NotAffordable, SummarySkipped, Writer
from ctxbudget.budget.writing.arrange import why_recall_is_withheld, with_transcript_as_document
from ctxbudget.budget.writing.deferral import why_tools_are_not_deferred
from ctxbudget.budget.writing.rewrite import Outgoing
from ctxbudget.config.budget import Budget
from ctxbudget.core.errors import describe, status_of
from ctxbudget.core.parts import CITATIONS, JSON
from ctxbudget.core.size import NEVER_CUT
from ctxbudget.core.tree import obj
from ctxbudget.counters.local import CountedRequest
from ctxbudget.formats.rejections import BAD_REQUEST, InvalidThinking, Rejection, TooLong
from ctxbudget.ledger.plan import Plan

logger = logging.getLogger("ctxbudget")

_MAX_COUNTS = 4
"""The most requests to the count endpoint for one plan."""
_NEAR_A_LIMIT = 0.75
"""The share of its nearest limit at which a conversation that the server holds is fetched whole."""


class Planning:
    """Holds one request, and the calibration for it as that grows."""

    def __init__(
        self, request: CountedRequest, budget: Budget, shared: Shared, destination: Destination, progress: Progress
    ) -> None:
        self._original, self._request = request, prepared(request, budget)
        self._budget, self._shared, self._progress = budget, shared, progress
        if (most := self._request.settings.max_output) and not request.settings.max_output:
            progress.own_max_output = most * request.settings.replies
        if reason := why_recall_is_withheld(self._request, budget):
            progress.events.append(f"recall_not_offered: {reason}")
            shared.failures.warn(f"offer_recall: the tool is not offered, since {reason}.")
        if reason := why_tools_are_not_deferred(self._request, budget):
            progress.events.append(f"tools_not_deferred: {reason}")
            shared.failures.warn(f"defer_tools: no tool is deferred, since {reason}.")
        tenant = progress.tags.get("tenant", "")
        self._keys = Keys.of(request, destination.server, destination.scope, tenant, has_past=shared.store_has_past)
        owner = repr([progress.conversation, *map(progress.tags.get, OWNER_TAGS)])
        self._plain_keys = self._keys.plain_form(request, owner)
        self._count_path = destination.route.count_path if budget.ask_provider != "never" else None
        self._edits = may_edit(request, budget)
        self._summary_model = _summary_model(request, budget, shared, destination)
        self._can_summarize = bool(shared.summarizer or self._summary_model)
        self._affords_summaries = True
        self._calibration, self._key = Calibration(), ""
        self._conversation_key = self._keys.model, request.conversation.checkpoint

    @property
    def body(self) -> JSON:
        """The request as the caller made it."""
        return self._original.body

    @property
    def keeps_plain(self) -> bool:
        """Whether the safety net has caught an earlier call of this conversation."""
        return self._calibration.keeps_plain

    def load(self) -> Job[None]:
        """Read what the store knows."""
        calibration, self._key = yield from load_calibration(self._request, self._keys, self._plain_keys)
        failures = self._shared.failures
        recent = [(self._keys.model, each) for each in self._request.conversation.checkpoints[-CALLS_LOOKED_BACK:]]
        paused = failures.count_for_model.waiting(self._keys.model) or any(
            map(failures.count_in_conversation.waiting, recent)
        )
        can_count, can_summarize = bool(self._count_path) and not paused, self._can_summarize and self._edits
        self._calibration = replace(calibration, can_count=can_count, can_summarize=can_summarize)

    def is_near_a_limit(self) -> bool:
        """Whether a conversation that the server holds may be about to need a cut. It errs on the early side."""
        request, limits = self._request, limits_for(self._request, self._budget, self._calibration.limits)
        count = self._calibration.sizes.correct(request, request.count, request.conversation).count
        ceilings = [cap for measure, cap in limits.ceilings.items() if measure not in NEVER_CUT]
        nearest = min([limits.room * (1 if request.settings.managed else self._budget.compact_at), *ceilings])
        return not count.complete or count.upper > _NEAR_A_LIMIT * nearest or bool(limits.over_ceilings(request.count))

    def plan(self) -> Job[Plan]:
        """The plan, or `BudgetExceeded`."""
        fitted = yield from self._fit_as_conversation_needs()
        self._progress.room = fitted.limits.room
        if self.keeps_plain:
            yield from self.keep_plain()
        return (yield from self._accept(fitted))

    def _fit_as_conversation_needs(self) -> Job[Fit]:
        """A call that the plain form cannot fit goes in the usual one, which is better than to refuse it."""
        if (
            self.keeps_plain
            and self._edits
            and (fitted := fit_plainly(self._original, self._budget, self._calibration))
        ):
            if "plain_form" not in self._progress.events:
                self._progress.events.append("plain_form")
            return fitted
        return (yield from self._fit())

    def plain_plan(self, rejected: Plan) -> Job[Plan | None]:
        """The plan that the safety net sends in the place of one, or None if the plain form cannot fit."""
        if not may_edit(self._request, self._budget):
            return rejected
        fitted = fit_plainly(cuttable(self._original), self._budget, self._calibration)
        return (yield from self._accept(fitted)) if fitted else None

    def keep_plain(self) -> Job[None]:
        """Have the later calls of this conversation use the plain form from the start."""
        yield Save(dict.fromkeys(self._plain_keys[:1], b"{}"))

    def compact(self, original: Mapping[str, Any]) -> Job[JSON]:
        """The request with a history to store."""
        self._request = prepared(self._original, self._budget, is_for_storing=True)
        fitted = yield from self._fit(is_for_storing=True)
        if not self._affords_summaries:  # To wait for one would let the history grow without end.
            fitted = fit(self._request, self._budget, replace(self._calibration, can_summarize=False))
        return compacted(original, fitted, self._calibration.summary and self._calibration.summary.text)

    def can_mend(self, rejection: Rejection, plan: Plan) -> bool:
        """Whether a rejection is one that our own cuts could have caused or could cure."""
        if isinstance(rejection, InvalidThinking):
            return self._edits and bool(plan.cuts or self._calibration.limits)
        return self._budget.mode == "trim" and isinstance(rejection, TooLong)

    def mend(self, rejection: Rejection, plan: Plan) -> Job[Plan | None]:
        """Learn from the provider's rejection of a plan, and give a different one if there is one."""
        is_summary_request, self._request = self._request.settings.asks_for_summary, cuttable(self._request)
        if isinstance(rejection, TooLong) and (expected := self._progress.expectation):
            self._calibration = yield from learn_from_overflow(
                rejection, expected, self._calibration, self._request, self._budget
            )
        else:
            everything = (0, len(self._request.messages))
            invalid = (*self._calibration.invalid_thinking, everything)
            self._calibration = replace(self._calibration, invalid_thinking=invalid)
        fitted = yield from self._fit_as_conversation_needs()
        if fitted.refusal and is_summary_request:
            self._request = with_transcript_as_document(self._request, self._budget)
            fitted = yield from self._fit()
        if fitted.refusal or fitted.outgoing.body == plan.request:
            return None
        return (yield from self._accept(fitted))

    def _fit(self, *, is_for_storing: bool = False) -> Job[Fit]:
        """Fit, and fit again with each count or summary that the result turned out to need."""
        summaries: Summaries | None = None
        summarized: set[int] = set()
        while True:
            fitted = fit(self._request, self._budget, self._calibration)
            cut_point = fitted.outgoing.choice.cuts.point if fitted.outgoing.choice else None
            if fitted.outgoing.lacks_summary and summaries is None:
                summaries = Summaries(fitted.request, self._keys, self._progress.tags, self._progress.leases)
                yield from summaries.note_whether_it_slides()
                self._calibration = replace(self._calibration, summary=(yield from summaries.bookmarked(fitted.limits)))
            elif fitted.worth_counting:
                yield from self._count(fitted.worth_counting)
            elif fitted.outgoing.lacks_summary and summaries and cut_point and cut_point.end not in summarized:
                summarized.add(cut_point.end)
                text = yield from self._summary(summaries, fitted, cut_point.end)
                if text := text or (None if is_for_storing else summaries.earlier(fitted.limits)):
                    self._calibration = replace(self._calibration, summary=KnownSummary(cut_point, text))
            else:
                if summaries and (known := self._calibration.summary):
                    yield from summaries.leave_bookmark(known.cut_point)
                return fitted

    def _count(self, outgoing: Outgoing) -> Job[None]:
        """Add the provider's count of a request to the calibration, or else rule out asking again."""
        request, sizes, path = self._request, self._calibration.sizes, self._count_path or ""
        body = request.fmt.count_request(outgoing.body, path)
        tokens = (yield from self._ask(CountTokens(path, body))) if body else 0
        if tokens:
            sizes = sizes.with_real_count(request, outgoing.count.tokens, tokens)
            sizes = replace(sizes, counted={**sizes.counted, outgoing.conversation.identity: tokens})
        can_count = bool(tokens) and len(sizes.counted) < _MAX_COUNTS
        self._calibration = replace(self._calibration, sizes=sizes, can_count=can_count)

    def _ask(self, step: CountTokens) -> Job[int]:
        failures, is_this_body = self._shared.failures, False
        try:
            tokens, failure = self._request.fmt.read_count(obj((yield step))), "no count in the reply"
        except Exception as error:
            tokens, failure, is_this_body = 0, describe(error), status_of(error) in BAD_REQUEST
        if tokens:
            failures.count_in_conversation.worked(self._conversation_key)
            failures.count_for_model.worked(self._keys.model)
            return tokens
        failures.count_in_conversation.failed(self._conversation_key)
        if not is_this_body:
            failures.count_for_model.failed(self._keys.model)
        self._progress.events.append(f"count_endpoint_failed: {failure}")
        return 0

    def _summary(self, summaries: Summaries, fitted: Fit, end: int) -> Job[str | None]:
        """The summary of all before a message, or None for the plain note."""
        if text := (yield from summaries.stored(end, fitted.limits)):
            return text
        failures, key = (
            self._shared.failures.summary,
            (self._keys.summaries, *fitted.request.conversation.identities[end - 1 : end + 1]),
        )
        if failures.waiting(key):
            self._progress.events.append("summary_failed: not tried again yet")
            return None
        payer = SummaryPayer(self._progress.meter, fitted)
        writer = Writer(fitted, self._summary_model, self._progress.summaries, payer)
        try:
            return (yield from summaries.write(end, fitted.limits, writer))
        except SummarySkipped as reason:
            self._affords_summaries = not isinstance(reason, NotAffordable)
            self._progress.events.append(f"summary_skipped: {reason}")
            return None
        except Exception as error:
            logger.warning("The summarizer failed (%s). The call goes on without a new summary.", describe(error))
            self._progress.events.append(f"summary_failed: {describe(error)}")
            if self._shared.on_summary_error:
                self._shared.on_summary_error(error)
            if not summaries.made_progress:
                failures.failed(key)
            return None

    def _accept(self, fitted: Fit) -> Job[Plan]:
        """Make a fit the plan, and keep what is needed to learn from its reply."""
        plan, progress, calibration = fitted.as_plan(self._request.count), self._progress, self._calibration
        choice = fitted.outgoing.choice
        losses = {
            "citations_off": CITATIONS in self._request.conversation.loads - fitted.request.conversation.loads,
            "retrieval_cut": choice and choice.cuts_fresh_retrieval and "client_summary" not in progress.events,
            "instructions_cut": choice and choice.standing_lost,
        }
        progress.events += [event for event, happened in losses.items() if happened and event not in progress.events]
        progress.expectation = expected = expect(fitted, calibration, self._keys, self._key)
        progress.guessed_limit = calibration.guessed_limit if fitted.respects(calibration.guessed_limit) else None
        call, previous, terms = expected.call, calibration.sizes.previous, plan.terms
        moves_cuts = call.room_changes or call.invalid_thinking or (fitted.outgoing.choice and call.prefixes)
        is_stored = previous and previous.identity == call.identity
        if moves_cuts and not is_stored:
            yield Save({self._key: call.write()})  # The next call needs this even if no usage ever comes back.
        if previous and previous.output is not None:
            is_cached = previous.cached and calibration.sizes.extended_by(fitted.outgoing.conversation)
            terms = replace(
                terms, expected_output=previous.output, expected_cached=(previous.actual or 0) * bool(is_cached)
            )
        summaries_or_recall = self._can_summarize or bool(fitted.request.recall_tool)
        return replace(plan, terms=terms, progress=progress, summaries_or_recall=summaries_or_recall)


def _summary_model(
    request: CountedRequest, budget: Budget, shared: Shared, destination: Destination
) -> SummaryModel | None:
    """The model that writes a call's summaries, if one is known to."""
    if shared.summarizer:
        return shared.summarizer.model.beside(request) if isinstance(shared.summarizer, ModelSummarizer) else None
    if not (name := destination.summary_model or budget.summary_model):
        return None
    name = request.model if name == SAME_MODEL else name
    return SummaryModel(name, budget.limits_for(name).longest_prompt, request.settings.server).beside(request)
