"""Enforce a context budget before every LLM call.

client = ctxbudget.wrap(anthropic.Anthropic(), ctxbudget.Budget.load("budget.json"), log="calls.jsonl")
"""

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
