"""The `ctxbudget` command. It exits 1 when a request is refused or fails a check, and 2 on bad input."""

import argparse
import logging
import math
import os
import sys
from collections.abc import Callable, Sequence
from decimal import Decimal
from importlib.metadata import version
from pathlib import Path
from typing import get_args

from ctxbudget.cli import check, doctor, logs, mcp, proxy, requests, spend
from ctxbudget.cli.output import complain
from ctxbudget.config.caps import Unit
from ctxbudget.core.errors import CtxBudgetError
from ctxbudget.formats import APIS


def _tag(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError("write it as NAME=VALUE, such as tenant=acme")
    return name, value


def _upstream(text: str) -> tuple[str, str]:
    name, equals, url = text.partition("=")
    if not equals or "/" in name:
        raise argparse.ArgumentTypeError("write it as NAME=URL, such as local=http://127.0.0.1:8080")
    return name, url


def _percentile(text: str) -> float:
    value = float(text) if text.replace(".", "", 1).isdecimal() else math.nan
    if not 0 < value <= 100:
        raise argparse.ArgumentTypeError("give a number above 0 and up to 100, such as 95")
    return value


def _amount(text: str) -> Decimal:
    if not text.replace(".", "", 1).isdecimal():
        raise argparse.ArgumentTypeError("give a number, such as 2.50")
    return Decimal(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="ctxbudget", description="Check LLM requests against a context budget.")
    parser.add_argument("--version", action="version", version=f"ctxbudget {version('ctxbudget')}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(
        name: str, run: Callable[[argparse.Namespace], int], *, on_logs: bool = False
    ) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=run.__doc__, description=run.__doc__)
        added.set_defaults(run=run)
        if on_logs:
            added.add_argument("logs", metavar="LOG", type=Path, nargs="+", help="a call log, plain or .gz")
            added.add_argument(
                "--tag", type=_tag, action="append", default=[], metavar="NAME=VALUE", help="only these calls"
            )
            added.add_argument("--model", help="only the calls to this model")
        else:
            added.add_argument("request", metavar="REQUEST", type=Path, help="a JSON file: a request, or its messages")
            added.add_argument("--api", choices=APIS, help="its format, where that cannot be detected")
            added.add_argument("--model", help="its model, where it names none")
        if name != "report":
            added.add_argument(
                "--budget", type=Path, metavar="FILE", required=name in ("plan", "replay"), help="JSON or TOML"
            )
        added.add_argument("--json", action="store_true", help="print JSON")
        return added

    command("count", requests.count).add_argument("--by", choices=("section", "tool"), default="section")
    plan = command("plan", requests.plan)
    plan.add_argument("-o", "--output", type=Path, metavar="FILE", help="write the request as it would be sent")
    plan.add_argument("--diff", action="store_true", help="show the text that is cut, and what replaces it")
    command("replay", requests.replay)
    report = command("report", logs.report, on_logs=True)
    report.add_argument("--html", type=Path, metavar="FILE", help="write a self-contained page")
    report.add_argument("--by", action="append", default=[], metavar="TAG", help="group by this tag only")
    suggest = command("suggest", logs.suggest, on_logs=True)
    suggest.add_argument("-o", "--output", type=Path, metavar="FILE", help="write the budget here")
    suggest.add_argument("--percentile", type=_percentile, default=100, help="the share of calls to leave uncut (100)")
    _add_check_command(commands.add_parser("check", help=check.check.__doc__, description=check.check.__doc__))
    _add_doctor_command(commands.add_parser("doctor", help=doctor.doctor.__doc__, description=doctor.doctor.__doc__))
    _add_spend_command(commands.add_parser("spend", help=spend.spend.__doc__, description=spend.spend.__doc__))
    _add_forget_command(commands.add_parser("forget", help=spend.forget.__doc__, description=spend.forget.__doc__))
    _add_proxy_commands(commands.add_parser)
    commands.add_parser("mcp", help=mcp.serve.__doc__, description=mcp.serve.__doc__).set_defaults(run=mcp.serve)
    return parser


def _add_check_command(added: argparse.ArgumentParser) -> None:
    added.set_defaults(run=check.check)
    added.add_argument(
        "files",
        metavar="FILE",
        type=Path,
        nargs="+",
        help="a request, its messages or its tools in JSON, a batch in JSON Lines, or a system prompt in .txt or .md",
    )
    added.add_argument("--budget", type=Path, metavar="FILE", required=True, help="JSON or TOML")
    added.add_argument("--api", choices=APIS, help="their format, where that cannot be detected")
    added.add_argument("--model", help="their model, where they name none")
    added.add_argument(
        "--tag", type=_tag, action="append", default=[], metavar="NAME=VALUE", help="use this tag's limits"
    )
    added.add_argument("--json", action="store_true", help="print JSON")


def _add_doctor_command(added: argparse.ArgumentParser) -> None:
    added.set_defaults(run=doctor.doctor)
    added.add_argument("--model", required=True)
    added.add_argument("--api", choices=APIS, help="the format in which your app calls it, if not its usual one")
    added.add_argument("--base-url", metavar="URL", help="as you would give it to the SDK")
    added.add_argument(
        "--budget", type=Path, metavar="FILE", help="take `models`, `window` and `summary_model` from here"
    )
    added.add_argument("--yes", action="store_true", help="do not ask before spending")
    added.add_argument("--json", action="store_true", help="print JSON")


def _add_spend_command(added: argparse.ArgumentParser) -> None:
    added.set_defaults(run=spend.spend)
    added.add_argument("--store", metavar="URL", required=True, help="sqlite:///FILE, or a Redis URL")
    added.add_argument(
        "--budget", type=Path, metavar="FILE", help="take the limits from here, and list unused caps too"
    )
    added.add_argument("--tag", type=_tag, action="append", default=[], metavar="NAME=VALUE", help="only this owner's")
    correction = added.add_mutually_exclusive_group()
    correction.add_argument("--reset", action="store_true", help="set what the owner has spent to zero")
    correction.add_argument("--credit", type=_amount, metavar="AMOUNT", help="take this off what the owner has spent")
    added.add_argument("--unit", choices=get_args(Unit), help="only the caps in this unit")
    added.add_argument("--json", action="store_true", help="print JSON")


def _add_forget_command(added: argparse.ArgumentParser) -> None:
    added.set_defaults(run=spend.forget)
    added.add_argument("--store", metavar="URL", required=True, help="sqlite:///FILE, or a Redis URL")
    added.add_argument("--tag", type=_tag, action="append", required=True, metavar="NAME=VALUE", help="whose data")
    added.add_argument("--json", action="store_true", help="print JSON")


def _add_proxy_commands(add_parser: Callable[..., argparse.ArgumentParser]) -> None:
    def command(name: str, run: Callable[[argparse.Namespace], int]) -> argparse.ArgumentParser:
        added = add_parser(name, help=run.__doc__, description=run.__doc__)
        added.set_defaults(run=run)
        added.add_argument("--budget", type=Path, metavar="FILE", required=True, help="JSON or TOML")
        added.add_argument("--log", type=Path, metavar="FILE", help="append one JSON line for each call")
        added.add_argument("--store", metavar="URL", help="sqlite:///FILE, or a Redis URL to share with other machines")
        added.add_argument(
            "--summary-model",
            type=lambda text: tuple(text.rpartition("=")[::2]),
            action="append",
            default=[],
            metavar="[NAME=]MODEL",
            help="summarize dropped history with this model, on the caller's credentials",
        )
        return added

    serve = command("serve", proxy.serve)
    serve.add_argument("--host", default="127.0.0.1", help="any but a loopback address needs CTXBUDGET_TOKEN")
    serve.add_argument("--port", type=int, default=8787, help="0 takes a free one (8787)")
    serve.add_argument(
        "--upstream", type=_upstream, action="append", default=[], metavar="NAME=URL", help="add or replace"
    )
    serve.add_argument("--tokens", type=Path, metavar="FILE", help="access tokens, each with its tags: JSON or TOML")
    serve.add_argument("--metrics-tag", action="append", default=[], metavar="TAG", help="make it a label in /metrics")
    run = command("run", proxy.run)
    run.add_argument("--tag", type=_tag, action="append", default=[], metavar="NAME=VALUE", help="tag every call")
    run.add_argument("command", nargs="+", metavar="COMMAND", help="put -- before it")


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and give its exit status."""
    arguments = _parser().parse_args(argv)
    logging.getLogger("pypdf").setLevel(logging.CRITICAL)
    try:
        status: int = arguments.run(arguments)
    except CtxBudgetError as error:
        complain(f"ctxbudget: {error}")
        return 2
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    return status
