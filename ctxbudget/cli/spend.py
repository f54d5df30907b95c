"""The commands that read and correct the store."""

import argparse
import heapq
import itertools
from collections.abc import Iterable

from ctxbudget.budget.caps import standing
from ctxbudget.budget.store.opening import counters_of, open_existing
from ctxbudget.cli.output import as_json, bar, complain, say, show
from ctxbudget.config.budget import Budget
from ctxbudget.core.errors import InvalidBudget
from ctxbudget.core.notes import counted
from ctxbudget.ledger.cap_use import CapUse
from ctxbudget.reports.outline import Table
from ctxbudget.reports.words import name

_MOST_ROWS = 100


def spend(arguments: argparse.Namespace) -> int:
    """Show what is spent and left under each cap, or correct it."""
    budget, tags = Budget.load(arguments.budget) if arguments.budget else None, _owner(arguments)
    counters = counters_of(open_existing(arguments.store))
    uses: Iterable[CapUse]
    if arguments.reset or arguments.credit is not None:
        if not (uses := standing.credit(counters, tags, arguments.credit, arguments.unit)):
            complain("Nothing was changed, as that owner has no such counter. `ctxbudget spend` lists them.")
            return 1
    else:
        uses = (use for use in standing.standing(counters, budget, tags) if arguments.unit in (None, use.unit))
    if arguments.json:
        print(as_json({"caps": [use.to_json() for use in sorted(uses, key=standing.fullest_first)]}), end="")
        return 0
    tally = itertools.count()
    if shown := heapq.nsmallest(_MOST_ROWS, (use for use, _ in zip(uses, tally, strict=False)), standing.fullest_first):
        number = next(tally)
        note = f"The fullest {_MOST_ROWS} of {number:,}. --json has all." if number > _MOST_ROWS else ""
        columns = ["cap", "for", "spent", "reserved", "left", "limit", "resets (UTC)", ""]
        show(Table(columns, list(map(_row, shown)), labels=2, note=note))
    else:
        say("Nothing is spent under any cap in its present period.")
    return 0


def forget(arguments: argparse.Namespace) -> int:
    """Delete all that the store has of one tenant, user or conversation."""
    store = open_existing(arguments.store)
    deleted = standing.forget(store, counters_of(store), _owner(arguments))
    if arguments.json:
        print(as_json(deleted._asdict()), end="")
    else:
        say(f"Deleted {counted(deleted.counters, 'counter')} and {counted(deleted.entries, 'other item')}.")
    return 0


def _owner(arguments: argparse.Namespace) -> dict[str, str]:
    if len(tags := dict(arguments.tag)) < len(set(arguments.tag)):
        raise InvalidBudget("--tag: an owner has one value of each tag. Run the command once for each.")
    return tags


def _row(use: CapUse) -> list[str]:
    owner = ", ".join(f"{name(tag)} {name(value)}" for tag, value in use.owner.items()) or "all calls"
    amounts = map(use.written, (use.spent, use.reserved, use.left, use.limit))
    resets = f"{use.resets:%Y-%m-%d %H:%M}" if use.resets else "never"
    return [use.name, owner, *amounts, resets, bar(round(use.share * 100), 100)]
