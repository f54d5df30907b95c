"""Enforce a context budget before every LLM call.

client = ctxbudget.wrap(anthropic.Anthropic(), ctxbudget.Budget.load("budget.json"), log="calls.jsonl")
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ctxbudget.budget.enforcer import Enforcer
    from ctxbudget.budget.fitting.compact import compact
    from ctxbudget.budget.fitting.fit import plan
    from ctxbudget.budget.overrides import override
    from ctxbudget.budget.summaries.transcript import Summary
    from ctxbudget.clients import wrap
    from ctxbudget.clients.summarizer import summarize_with
    from ctxbudget.config.budget import Budget
    from ctxbudget.core.count import Count
    from ctxbudget.core.cut import Cut
    from ctxbudget.core.errors import (
        BudgetExceeded,
        CapReached,
        CtxBudgetError,
        InvalidBudget,
        InvalidRequest,
        StoreUnavailable,
        UnsupportedClient,
    )
    from ctxbudget.core.loading import load_tools
    from ctxbudget.core.markers import memory, pinned, retrieval
    from ctxbudget.core.recall import recall
    from ctxbudget.counters.local import count
    from ctxbudget.formats import recall_tool
    from ctxbudget.formats.usage import Usage
    from ctxbudget.ledger.bills import cost
    from ctxbudget.ledger.cap_use import CapUse
    from ctxbudget.ledger.last_call import capture, last_call
    from ctxbudget.ledger.plan import Plan
    from ctxbudget.ledger.record import CacheBreak, CallRecord
    from ctxbudget.ledger.tags import tags
    from ctxbudget.ledger.telemetry import OpenTelemetry

__all__ = [
    "Budget",
    "BudgetExceeded",
    "CacheBreak",
    "CallRecord",
    "CapReached",
    "CapUse",
    "Count",
    "CtxBudgetError",
    "Cut",
    "Enforcer",
    "InvalidBudget",
    "InvalidRequest",
    "OpenTelemetry",
    "Plan",
    "StoreUnavailable",
    "Summary",
    "UnsupportedClient",
    "Usage",
    "capture",
    "compact",
    "cost",
    "count",
    "last_call",
    "load_tools",
    "memory",
    "override",
    "pinned",
    "plan",
    "recall",
    "recall_tool",
    "retrieval",
    "summarize_with",
    "tags",
    "wrap",
]

# Each name is imported on first use, so a process that only marks text loads nothing else.
_HOMES = {
    "budget.enforcer": ("Enforcer",),
    "budget.fitting.compact": ("compact",),
    "budget.fitting.fit": ("plan",),
    "budget.overrides": ("override",),
    "ledger.last_call": ("capture", "last_call"),
    "ledger.cap_use": ("CapUse",),
    "ledger.plan": ("Plan",),
    "budget.summaries.transcript": ("Summary",),
    "clients": ("wrap",),
    "clients.summarizer": ("summarize_with",),
    "config.budget": ("Budget",),
    "core.count": ("Count",),
    "core.loading": ("load_tools",),
    "core.recall": ("recall",),
    "formats": ("recall_tool",),
    "counters.local": ("count",),
    "core.errors": (
        "BudgetExceeded",
        "CapReached",
        "StoreUnavailable",
        "CtxBudgetError",
        "InvalidBudget",
        "InvalidRequest",
        "UnsupportedClient",
    ),
    "formats.usage": ("Usage",),
    "ledger.bills": ("cost",),
    "ledger.record": ("CacheBreak", "CallRecord"),
    "ledger.tags": ("tags",),
    "ledger.telemetry": ("OpenTelemetry",),
    "core.markers": ("memory", "pinned", "retrieval"),
    "core.cut": ("Cut",),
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
