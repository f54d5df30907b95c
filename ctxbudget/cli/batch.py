"""`ctxbudget plan` on a batch file."""

import argparse
import json
from dataclasses import asdict
from typing import Any

from ctxbudget.budget.fitting.fit import plan
from ctxbudget.cli.output import as_json, complain, say, show, show_diff, write
from ctxbudget.cli.saved import BatchLine
from ctxbudget.config.budget import Budget
from ctxbudget.core.errors import BudgetExceeded, InvalidBudget, InvalidRequest
from ctxbudget.core.notes import counted
from ctxbudget.core.parts import JSON
from ctxbudget.core.tree import patched
from ctxbudget.formats.opaque import unmarked_json
from ctxbudget.reports.outline import Table

_MOST_ROWS = 20


def plan_batch(lines: list[BatchLine], budget: Budget, arguments: argparse.Namespace) -> int:
    """Fit each request. Nothing is written unless all fit, so that none goes missing from the batch."""
    entries, results = zip(*(_planned(line, budget, arguments) for line in lines), strict=True)
    refused, cut = ([each for each in results if each[key]] for key in ("refusal", "cuts"))
    if arguments.output and not refused:
        text = "".join(f"{json.dumps(entry)}\n" for entry in entries)
        write(arguments.output, text, (arguments.request, arguments.budget))
    if arguments.json:
        print(as_json({"requests": results}), end="")
    else:
        say(f"{counted(len(results), 'request')}: {len(cut):,} cut, {len(refused):,} refused.")
        _show_cuts(cut)
    for each in refused[:_MOST_ROWS]:
        complain(f"Refused, line {each['line']}: {each['refusal']}")
    if refused and arguments.output:
        complain("Nothing was written.")
    return int(bool(refused))


def _planned(line: BatchLine, budget: Budget, arguments: argparse.Namespace) -> tuple[JSON, dict[str, Any]]:
    """The line as it would be sent, and what was done to it."""
    result: dict[str, Any] = {"line": line.number, "requested": None, "sent": None, "cuts": [], "refusal": None}
    if not line.request.is_conversation:
        return unmarked_json(line.entry), result
    try:
        request = line.read(arguments.api, arguments.model, budget)
        made = plan(request.body, budget, request.fmt.api, request.model)
    except BudgetExceeded as error:
        return line.entry, result | {"refusal": str(error)}
    except (InvalidBudget, InvalidRequest) as error:
        raise type(error)(f"{arguments.request}: line {line.number}: {error}") from None
    done = {"requested": made.before.tokens, "sent": made.after.tokens, "cuts": list(map(asdict, made.cuts))}
    diff = {"diff": made.diff()} if arguments.diff else {}
    return patched(line.entry, {line.request.path: made.request}), result | done | diff


def _show_cuts(results: list[dict[str, Any]]) -> None:
    if rows := [[f"{each[key]:,}" for key in ("line", "requested", "sent")] for each in results[:_MOST_ROWS]]:
        note = f"The first {_MOST_ROWS}. --json has all." if len(results) > _MOST_ROWS else ""
        show(Table(["line", "requested", "sent"], rows, note=note))
    for each in (each for each in results if "diff" in each):
        say(f"Line {each['line']}", "bold")
        show_diff(each["diff"])
