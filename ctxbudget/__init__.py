"""Enforce a context budget before every LLM call.

client = ctxbudget.wrap(anthropic.Anthropic(), ctxbudget.Budget.load("budget.json"), log="calls.jsonl")
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ctxbudget.budget.breaks import CacheBreak
    from ctxbudget.budget.enforcer import Enforcer
    from ctxbudget.budget.plan import Plan, plan
    from ctxbudget.budget.summaries import Summary
    from ctxbudget.clients import wrap
    from ctxbudget.clients.summarizer import summarize_with
    from ctxbudget.config.budget import Budget
    from ctxbudget.counters.count import Count
    from ctxbudget.counters.local import count
    from ctxbudget.errors import BudgetExceeded, CtxBudgetError, InvalidBudget, InvalidRequest, UnsupportedClient
    from ctxbudget.formats.usage import Usage
    from ctxbudget.ledger.prices import cost
    from ctxbudget.ledger.record import CallRecord
    from ctxbudget.ledger.tags import tags
    from ctxbudget.ledger.telemetry import OpenTelemetry
    from ctxbudget.markers import memory, pinned, retrieval
    from ctxbudget.policies.rules import Cut

__all__ = [
    "Budget",
    "BudgetExceeded",
    "CacheBreak",
    "CallRecord",
    "Count",
    "CtxBudgetError",
    "Cut",
    "Enforcer",
    "InvalidBudget",
    "InvalidRequest",
    "OpenTelemetry",
    "Plan",
    "Summary",
    "UnsupportedClient",
    "Usage",
    "cost",
    "count",
    "memory",
    "pinned",
    "plan",
    "retrieval",
    "summarize_with",
    "tags",
    "wrap",
]

# Each name is imported on first use, so a process that only marks text loads nothing else.
_HOMES = {
    "budget.breaks": ("CacheBreak",),
    "budget.enforcer": ("Enforcer",),
    "budget.plan": ("Plan", "plan"),
    "budget.summaries": ("Summary",),
    "clients": ("wrap",),
    "clients.summarizer": ("summarize_with",),
    "config.budget": ("Budget",),
    "counters.count": ("Count",),
    "counters.local": ("count",),
    "errors": ("BudgetExceeded", "CtxBudgetError", "InvalidBudget", "InvalidRequest", "UnsupportedClient"),
    "formats.usage": ("Usage",),
    "ledger.prices": ("cost",),
    "ledger.record": ("CallRecord",),
    "ledger.tags": ("tags",),
    "ledger.telemetry": ("OpenTelemetry",),
    "markers": ("memory", "pinned", "retrieval"),
    "policies.rules": ("Cut",),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module, names in _HOMES.items():
            if name in names:
                globals()[name] = getattr(importlib.import_module(f"{__name__}.{module}"), name)
                return globals()[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
