"""`ctxbudget check`: hold saved prompts to a budget, as a step in CI."""

import argparse
from pathlib import Path
from typing import Any

from ctxbudget.budget.fitting.check import exceeded_limits
from ctxbudget.cli.output import as_json, complain, say
from ctxbudget.cli.saved import load_request
from ctxbudget.cli.unread import unread_parts
from ctxbudget.config.budget import Budget
from ctxbudget.core.errors import CtxBudgetError, InvalidRequest
from ctxbudget.core.notes import counted


def check(arguments: argparse.Namespace) -> int:
    """Hold saved prompts to a budget, with nothing cut. Exit 1 if any exceeds a limit, whatever the budget's mode."""
    budget = Budget.load(arguments.budget).for_tags(dict(arguments.tag))
    results = [_checked(path, budget, arguments) for path in arguments.files]
    over, unchecked = (sum(bool(result[key]) for result in results) for key in ("exceeded", "error"))
    if arguments.json:
        print(as_json({"ok": not (over or unchecked), "files": results}), end="")
    else:
        for result in results:
            _describe(result)
        rest = f", and {unchecked:,} could not be checked" if unchecked else ""
        say(f"{over:,} of {counted(len(results), 'file')} over the budget{rest}.")
    return 2 if unchecked else int(bool(over))


def _checked(path: Path, budget: Budget, arguments: argparse.Namespace) -> dict[str, Any]:
    """A file that cannot be checked does not hide what is wrong with the others."""
    result: dict[str, Any] = {"file": str(path), "tokens": None, "complete": None, "exceeded": [], "error": None}
    try:
        request = load_request(path, arguments.api, arguments.model, budget)
        if unread := next(unread_parts(request), ""):
            raise InvalidRequest(f"{unread}. Save a request body, its messages or its tools, or give --api.")
        if not request.model and (budget.max_cost or not budget.window):
            raise InvalidRequest("names no model, whose window or price this budget needs. Give one with --model.")
        exceeded = [each._asdict() for each in exceeded_limits(request, budget)]
    except CtxBudgetError as error:
        return result | {"error": str(error).removeprefix(f"{path}: ")}
    return result | {"tokens": request.count.tokens, "complete": request.count.complete, "exceeded": exceeded}


def _describe(result: dict[str, Any]) -> None:
    if result["error"]:
        complain(f"{result['file']}: {result['error']}")
    elif not result["exceeded"]:
        unseen = "" if result["complete"] else ", besides what the server holds or fetches"
        say(f"{result['file']}: ok, {counted(result['tokens'], 'token')}{unseen}")
    for each in result["exceeded"]:
        say(f"{result['file']}: {each['limit']}: {each['message']}")
