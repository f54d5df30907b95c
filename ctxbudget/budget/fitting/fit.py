"""From a counted request, a budget and what was learned, to what would be sent. It does no I/O and reads no clock."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ctxbudget.budget.fitting.calibration import NOTHING_LEARNED, Calibration
from ctxbudget.budget.fitting.fitter import Fitter, may_edit
from ctxbudget.budget.fitting.limits import with_reply_limit
from ctxbudget.budget.fitting.result import Fit
from ctxbudget.budget.writing.arrange import with_recall_tool, without_citations
from ctxbudget.budget.writing.deferral import with_deferred_tools
from ctxbudget.config.budget import Budget
from ctxbudget.core.parts import CITATIONS
from ctxbudget.core.size import DOCUMENTS, GUESSED, UNBOUNDED
from ctxbudget.counters.local import CountedRequest, read_request
from ctxbudget.ledger.plan import Plan

_MOST_FOR_STUBS = 0.5
"""Beyond this share of the room, whole sources are worth more to the model than citations are."""


class _Terms(NamedTuple):
    """What an attempt starts from."""

    request: CountedRequest
    budget: Budget
    calibration: Calibration


_Relaxation = tuple[Callable[[Fit, _Terms], object], Callable[[Fit, _Terms], Fit]]
"""Whether an attempt is worth making again on easier terms, and what gives the better of the two."""


def prepared(request: CountedRequest, budget: Budget, *, is_for_storing: bool = False) -> CountedRequest:
    """A request with what the budget adds to it. To prepare it again changes nothing."""
    request = with_recall_tool(with_reply_limit(request, budget), budget)
    return with_deferred_tools(request, budget, is_for_storing=is_for_storing)


def fit(request: CountedRequest, budget: Budget, calibration: Calibration = NOTHING_LEARNED) -> Fit:
    """Fit a request to a budget. What was learned moves a cut only as far as the true size demands."""
    request = prepared(request, budget)
    if request.settings.asks_for_summary and not (whole := Fitter(request, budget, calibration).run()).refusal:
        return _with_cost_checked(whole, budget)
    request = cuttable(request)
    if budget.mode == "observe":
        trimmed = _fit_as_ordinary(request, budget.replace(mode="trim"), calibration.only_limits())
        observed = Fitter(request, budget, calibration).run()
        fitted = replace(observed, refusal=trimmed.refusal, cuts=trimmed.cuts_with_tools(), rewrite=trimmed.rewrite)
        fitted = _with_cost_checked(fitted, budget)
    else:
        fitted = _fit_as_ordinary(request, budget, calibration)
    if fitted.refusal and fitted.refusal.cause == "max_cost":
        cut = (
            _fit_as_ordinary(request, budget.replace(mode="trim"), NOTHING_LEARNED) if budget.mode == "fail" else fitted
        )
        fitted.refusal.is_final = not fitted.limits.room or (cut.refusal is not None and not request.held)
    return fitted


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


def cuttable(request: CountedRequest) -> CountedRequest:
    """A request for a summary as an ordinary one. A summary of a cut history beats none."""
    if not request.settings.asks_for_summary:
        return request
    return replace(request, settings=replace(request.settings, asks_for_summary=False))


def _fit_as_ordinary(request: CountedRequest, budget: Budget, calibration: Calibration) -> Fit:
    request = prepared(request, budget)
    if DOCUMENTS in calibration.media_caps and may_edit(request, budget):  # The server has refused that many stubs.
        request = without_citations(request, budget)
    return _with_cost_checked(_relaxed(_Terms(request, budget, calibration), _RELAXATIONS), budget)


def _relaxed(terms: _Terms, relaxations: Sequence[_Relaxation]) -> Fit:
    fitted = Fitter(*terms).run()
    for applies, relax in relaxations:
        fitted = relax(fitted, terms) if applies(fitted, terms) else fitted
    return fitted


def _with_cost_checked(fitted: Fit, budget: Budget) -> Fit:
    """`max_cost` cannot hold for a file that could be of any length."""
    is_unbounded = not fitted.size.count.complete and fitted.outgoing.conversation.size[UNBOUNDED]
    if budget.max_cost and is_unbounded and not (fitted.refusal or fitted.worth_counting):
        return replace(fitted, refusal=fitted.limits.unmeasured_file_error())
    return fitted


# A refusal teaches nothing, so one that rests on a wrong fact or a guess would stand for good.


def _rests_on_facts(fitted: Fit, terms: _Terms) -> bool:
    return bool(fitted.refusal) and not fitted.worth_counting and terms.calibration is not NOTHING_LEARNED


def _rests_on_usage(fitted: Fit, terms: _Terms) -> bool:
    sizes = terms.calibration.sizes
    return _rests_on_facts(fitted, terms) and terms.calibration.can_count and sizes.from_usage and not sizes.counted


def _asking_for_a_count(fitted: Fit, terms: _Terms) -> Fit:
    unlearned = Fitter(terms.request, terms.budget, terms.calibration.without_usage()).run()
    is_in_doubt = unlearned.refusal is None or unlearned.worth_counting
    return replace(fitted, worth_counting=unlearned.worth_counting or unlearned.outgoing) if is_in_doubt else fitted


def _on_certain_facts(fitted: Fit, terms: _Terms) -> Fit:
    certain = terms.calibration.only_certain(terms.request)
    return fitted if certain == terms.calibration else Fitter(terms.request, terms.budget, certain).run()


def _may_rest_on_guesses(fitted: Fit, _: _Terms) -> bool:
    return fitted.refusal is not None and fitted.refusal.cause != "ceiling" and not fitted.worth_counting


def _without_guessed_media(fitted: Fit, terms: _Terms) -> Fit:
    """An allowance for media that nobody has measured may cut a call, but is no ground to refuse one."""
    request, budget, calibration = terms
    if not (guessed := calibration.unmeasured_allowance(request, cuts=may_edit(request, budget))):
        return fitted
    lenient = Fitter(*terms, beyond_room=guessed).run()
    # Money is not spent on the chance that media which has a known typical size is far smaller than that.
    count, media, room = lenient.size.count, lenient.outgoing.conversation.size, fitted.limits.room
    is_too_dear = fitted.refusal and fitted.refusal.cause == "max_cost" and count.tokens - media[UNBOUNDED] > room
    is_over_anyway = count.upper - media[GUESSED] > room
    return fitted if lenient.refusal or is_too_dear or is_over_anyway else replace(lenient, limits=fitted.limits)


def _is_crowded_by_stubs(fitted: Fit, terms: _Terms) -> bool:
    """Whether keeping the positions of citable sources gets a request refused, or takes the newest ones' room."""
    request = terms.request
    if CITATIONS not in request.conversation.loads or not may_edit(request, terms.budget):
        return False
    stubs = {index: size for index, each in enumerate(request.messages) if (size := each.traits.stubs.upper)}
    if fitted.refusal:
        return fitted.refusal.tokens - fitted.refusal.limit <= sum(stubs.values())
    newest = max(stubs, default=0)
    are_many = sum(stubs.values()) - stubs.get(newest, 0) > _MOST_FOR_STUBS * fitted.limits.room
    return are_many and bool(fitted.cuts) and request.items[newest] not in fitted.outgoing.items


def _without_stubs(fitted: Fit, terms: _Terms) -> Fit:
    stubless = _relaxed(terms._replace(request=without_citations(terms.request, terms.budget)), _RELAXATIONS[:-1])
    return fitted if stubless.refusal else stubless


_RELAXATIONS: tuple[_Relaxation, ...] = (
    (_rests_on_usage, _asking_for_a_count),
    (_rests_on_facts, _on_certain_facts),
    (_may_rest_on_guesses, _without_guessed_media),
    (_is_crowded_by_stubs, _without_stubs),
)
