"""The command that reads the caps' counters."""

import argparse

from ctxbudget.budget.caps.standing import standing
from ctxbudget.budget.store.opening import open_counters
from ctxbudget.cli.output import as_json, bar, say, show
from ctxbudget.config.budget import Budget
from ctxbudget.ledger.cap_use import CapUse
from ctxbudget.reports.outline import Table
from ctxbudget.reports.words import name

_MOST_ROWS = 100


def spend(arguments: argparse.Namespace) -> int:
    """Show what is spent and left under each cap."""
    budget = Budget.load(arguments.budget) if arguments.budget else None
    uses = [use for use in standing(open_counters(arguments.store), budget) if set(arguments.tag) <= use.owner.items()]
    if arguments.json:
        print(as_json({"caps": [use.to_json() for use in uses]}), end="")
    elif uses:
        note = f"The fullest {_MOST_ROWS} of {len(uses):,}. --json has all." if len(uses) > _MOST_ROWS else ""
        columns = ["cap", "for", "spent", "reserved", "left", "limit", "resets (UTC)", ""]
        show(Table(columns, list(map(_row, uses[:_MOST_ROWS])), labels=2, note=note))
    else:
        say("Nothing is spent under any cap in its present period.")
    return 0


def _row(use: CapUse) -> list[str]:
    owner = ", ".join(f"{name(tag)} {name(value)}" for tag, value in use.owner.items()) or "all calls"
    amounts = map(use.written, (use.spent, use.reserved, use.left, use.limit))
    resets = f"{use.resets:%Y-%m-%d %H:%M}" if use.resets else "never"
    return [use.name, owner, *amounts, resets, bar(round(use.share * 100), 100)]
