"""Give an app a shorter history to store and go on from, with the cuts that a call would have had."""

from collections.abc import Mapping
from typing import Any

from ctxbudget.budget.fitting.fit import fit, prepared
from ctxbudget.budget.fitting.result import Fit
from ctxbudget.budget.writing.rewrite import history_to_store
from ctxbudget.config.budget import Budget
from ctxbudget.core.parts import JSON
from ctxbudget.counters.local import read_request


def for_storing(budget: Budget) -> Budget:
    """A budget without what is added or moved anew for each call."""
    return budget.replace(recall_tokens=0, repeat_pinned_every=None, reorder_retrieval=False)


def compacted(original: Mapping[str, Any], fitted: Fit, summary: str | None = None) -> JSON:
    """A request with its history as fitted. One whose summary could not be written loses nothing for now."""
    request, choice = fitted.request, fitted.outgoing.choice
    if fitted.refusal and fitted.limits.budget.mode != "observe":
        raise fitted.refusal
    if choice is None or fitted.outgoing.lacks_summary:
        return dict(original)
    summary = summary if choice.cuts.stand_in.summary else None
    return request.fmt.assemble(dict(original), history_to_store(request, choice, summary))


def compact(request: Mapping[str, Any], budget: Budget, api: str | None = None, model: str | None = None) -> JSON:
    """The request with a history that is short enough to store in place of its own.

    Call it before each call, and store the messages that it gives. They change only when a cut is due, so the
    prompt cache holds between cuts. They keep their markers, so send them by a wrapped client or `plan`. What is cut
    is gone for good, also to `recall`. It calls no model: for summaries, use `Enforcer.compact`.

    Args:
        request: The wire body. It is not changed.
        budget: The limits. In `observe` and `fail` mode nothing is cut.
        api: Its format. Left out, it is detected where that is unambiguous.
        model: The model, for a body that names none.

    Raises:
        BudgetExceeded: The request cannot be made to fit.
    """
    budget = for_storing(budget)
    counted = prepared(read_request(request, api, model, budget), budget, is_for_storing=True)
    return compacted(request, fit(counted, budget))
