"""`ctxbudget check`: hold saved prompts to a budget, as a step in CI."""

import argparse
import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NoReturn

from ctxbudget.budget.fitting.check import exceeded_limits
from ctxbudget.cli.output import as_json, complain, say
from ctxbudget.cli.saved import load_batch, load_request
from ctxbudget.cli.unread import unread_parts
from ctxbudget.config.budget import Budget
from ctxbudget.core.errors import CtxBudgetError, InvalidRequest
from ctxbudget.core.notes import counted
from ctxbudget.counters.local import CountedRequest

_Read = Callable[[], CountedRequest]


def check(arguments: argparse.Namespace) -> int:
    """Hold saved prompts to a budget, with nothing cut. Exit 1 if any exceeds a limit, whatever the budget's mode."""
    budget = Budget.load(arguments.budget).for_tags(dict(arguments.tag))
    found = (each for path in arguments.files for each in _requests_in(path, budget, arguments))
    results = [_checked(label, read, budget) for label, read in found]
    over, unchecked = (sum(bool(result[key]) for result in results) for key in ("exceeded", "error"))
    if arguments.json:
        print(as_json({"ok": not (over or unchecked), "files": results}), end="")
    else:
        for result in results:
            _describe(result)
        rest = f", and {unchecked:,} could not be checked" if unchecked else ""
        noun = "file" if [each["file"] for each in results] == list(map(str, arguments.files)) else "request"
        say(f"{over:,} of {counted(len(results), noun)} over the budget{rest}.")
    return 2 if unchecked else int(bool(over))


def _requests_in(path: Path, budget: Budget, arguments: argparse.Namespace) -> Iterator[tuple[str, _Read]]:
    """The place of each request in a file, and how to read it."""
    given = arguments.api, arguments.model, budget
    try:
        batch = load_batch(path)
    except InvalidRequest as error:
        yield str(path), functools.partial(_fail, error)
        return
    if batch is None:
        yield str(path), functools.partial(load_request, path, *given)
    for line in (line for line in batch or () if line.request.is_conversation):
        yield f"{path}:{line.number}", functools.partial(line.read, *given)


def _fail(error: InvalidRequest) -> NoReturn:
    raise error


def _checked(path: str, read: _Read, budget: Budget) -> dict[str, Any]:
    """A file that cannot be checked does not hide what is wrong with the others."""
    result: dict[str, Any] = {"file": path, "tokens": None, "complete": None, "exceeded": [], "error": None}
    try:
        request = read()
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
