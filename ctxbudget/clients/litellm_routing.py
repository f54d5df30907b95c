"""The models to which LiteLLM may send a call. It is cut once, before that is decided, so it has to suit them all."""

from collections.abc import Iterator
from decimal import Decimal
from typing import Any, NamedTuple

from ctxbudget.config.budget import Budget
from ctxbudget.core.errors import InvalidBudget
from ctxbudget.core.parts import JSON
from ctxbudget.core.tree import obj, seq, string
from ctxbudget.ledger.prices import price_list

_FALLBACKS = ("fallbacks", "content_policy_fallbacks")
"""Not `context_window_fallbacks`, which a call that fits never reaches."""


class Deployment(NamedTuple):
    """The name under which a model is counted and priced, and LiteLLM's parameters for calling it."""

    model: str
    parameters: JSON


def possible_deployments(budget: Budget, target: Any, arguments: JSON) -> list[Deployment]:
    """Those of the group that is called, and then those of its fallbacks whose window is known."""
    groups, found = [arguments["model"]], list[Deployment]()
    for group in groups:  # It grows as it is read.
        own = _deployments_of(group, budget, target, arguments if group == groups[0] else {"model": group})
        found += [each for each in own if group == groups[0] or _has_a_window(each.model, budget)]
        groups += [each for each in dict.fromkeys(_fallbacks_of(group, target, arguments)) if each not in groups]
    return found


def dearest_other_model(budget: Budget, chosen: Deployment, deployments: list[Deployment]) -> tuple[str, ...]:
    """For `Settings.other_runs`: the dearest model, if it is another and a limit on cost has to allow for it."""

    def price(each: Deployment) -> Decimal:
        prices = price_list(each.model, budget)
        return prices.rate("input", 0) + prices.rate("output", 0) if prices else Decimal("Infinity")

    dearest = max(chosen, *deployments, key=price) if budget.bounds_replies else chosen
    return () if dearest is chosen else (dearest.model,)


def _deployments_of(group: str, budget: Budget, target: Any, arguments: JSON) -> list[Deployment]:
    is_routed = hasattr(target, "get_model_list") and not budget.settings_for(group)
    entries = (target.get_model_list(model_name=group) if is_routed else None) or [{"litellm_params": arguments}]
    found = []
    for entry in entries:
        parameters = dict(entry["litellm_params"])
        sources = (parameters, obj(entry.get("model_info")), obj(parameters.get("model_info")))
        base = next(filter(None, (string(each.get("base_model")) for each in sources)), "")
        found.append(
            Deployment(
                base if base and not budget.settings_for(parameters["model"]) else parameters["model"], parameters
            )
        )
    return found


def _fallbacks_of(group: str, target: Any, arguments: JSON) -> Iterator[str]:
    """An entry is a name, a call's arguments, or a table from a group, or "*", to its fallbacks."""
    lists = (arguments.get(key) or getattr(target, key, None) for key in _FALLBACKS)
    for entry in () if arguments.get("disable_fallbacks") else (each for entries in lists for each in seq(entries)):
        is_table = isinstance(entry, dict) and "model" not in entry
        for each in seq(entry.get(group) or entry.get("*")) if is_table else [entry]:
            if name := string(obj(each).get("model") or each):
                yield name


def _has_a_window(model: str, budget: Budget) -> bool:
    try:
        return budget.room(model) > 0
    except InvalidBudget:
        return False
