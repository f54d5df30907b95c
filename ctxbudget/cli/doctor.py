"""`ctxbudget doctor`: check ctxbudget against the user's own provider."""

import argparse
import logging
import re
import sys
from decimal import Decimal
from importlib.metadata import version

from ctxbudget.cli.output import as_json, complain, say, show
from ctxbudget.config.budget import Budget
from ctxbudget.core.errors import CtxBudgetError
from ctxbudget.core.money import dollars
from ctxbudget.core.notes import counted
from ctxbudget.core.server import MAKERS
from ctxbudget.doctor.examination import FAILURES, Estimate, Examination
from ctxbudget.doctor.sdks import connect
from ctxbudget.formats import format_named, usual_format
from ctxbudget.reports.outline import Table
from ctxbudget.reports.words import money


def doctor(arguments: argparse.Namespace) -> int:
    """Check the counts and every kind of cut against your provider, with a few small calls of made-up text."""
    budget = Budget.load(arguments.budget).untagged if arguments.budget else Budget(reserved_output=0)
    fmt = format_named(arguments.api) if arguments.api else usual_format(arguments.model)
    examination = Examination(connect(fmt.api, arguments.base_url), fmt, arguments.model, budget)
    complain(_cost_in_words(examination.estimate()))
    if not (arguments.yes or _agrees()):
        raise CtxBudgetError("Nothing was sent. Answer y, or pass --yes.")
    logging.getLogger("ctxbudget").setLevel(logging.CRITICAL)  # The table says all that the warnings would.
    try:
        checks = list(examination.checks())
    finally:
        logging.getLogger("ctxbudget").setLevel(logging.NOTSET)

    failed, server = sum(each.result in FAILURES for each in checks), examination.server
    # A private server's address, and the account in a model's ARN, do not belong in a bug report.
    named = server.platform or next(
        (name for name, url in MAKERS.items() if server.url.startswith(url)), "another server"
    )
    about = {
        "ctxbudget": version("ctxbudget"),
        "model": re.sub(r":\d{12}:", ":[...]:", arguments.model),
        "api": fmt.api,
        "server": named,
    }
    costs = [
        cost for each in examination.records if each.usage for cost in (each.cost, *(s.cost for s in each.summaries))
    ]
    spent = None if None in costs else sum(filter(None, costs), Decimal(0))
    if arguments.json:
        rows = [each._asdict() for each in checks]
        print(
            as_json({**about, "ok": not failed, "cost": None if spent is None else dollars(spent), "checks": rows}),
            end="",
        )
    else:
        say(f"ctxbudget {about['ctxbudget']}: {about['model']} by {fmt.api}, at {named}", "bold")
        show(Table(["check", "result", "detail"], [list(each) for each in checks], labels=3))
        paid = "" if spent is None else f" It cost {money(spent)}."
        say(
            f"{counted(failed, 'check')} failed.{paid}"
            if failed
            else f"Nothing was rejected, and the bound held.{paid}"
        )
    return int(bool(failed))


def _cost_in_words(estimate: Estimate) -> str:
    size = f"This makes about {estimate.calls} calls with {estimate.tokens:,} tokens of made-up text"
    if estimate.expected is None:
        return f"{size}. The model's price is not known."
    return f"{size}, for about {money(estimate.expected)} and at most {money(estimate.worst)}."


def _agrees() -> bool:
    """The question goes to standard error, so that the output can be piped."""
    print("Go on? [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")
