"""The commands that read call logs."""

import argparse
import contextlib
from collections.abc import Iterator
from typing import Any

from rich.console import Console
from rich.progress import Progress

from ctxbudget.cli.output import as_json, bar, complain, say, show, write
from ctxbudget.config.budget import Budget
from ctxbudget.core.size import SECTIONS
from ctxbudget.reports.html import page
from ctxbudget.reports.outline import Table, counted, parts, scope
from ctxbudget.reports.reader import LogReader, UnreadableLog
from ctxbudget.reports.suggest import suggest as suggest_budget
from ctxbudget.reports.totals import summarize

_TIMELINE_ROWS = 12


@contextlib.contextmanager
def _reading(arguments: argparse.Namespace) -> Iterator[LogReader]:
    paths, console = list(dict.fromkeys(arguments.logs)), Console(stderr=True)
    if not console.is_terminal:
        yield LogReader(paths, dict(arguments.tag))
        return
    with Progress(console=console, transient=True) as progress:
        task = progress.add_task("Reading", total=sum(path.stat().st_size for path in paths if path.is_file()))
        yield LogReader(paths, dict(arguments.tag), lambda size: progress.advance(task, size))


def _timeline(points: list[dict[str, Any]]) -> Table:
    """A few rows, each the fullest point of its stretch of time."""
    points = [point for point in points if point["calls"] or point["refusals"]]
    names = [name for name in SECTIONS if any(point["sections"][name] for point in points)]
    size, rows = max(-(-len(points) // _TIMELINE_ROWS), 1), []
    for start in range(0, len(points), size):
        stretch = points[start : start + size]
        top = max(stretch, key=lambda point: point["peak"] or 0)
        cuts = sum(point["compactions"] for point in stretch)
        tokens = [f"{top['sections'][name] or 0:,}" for name in names]
        rows.append([top["time"][5:19].replace("T", " "), *tokens, f"{cuts:,}", bar(top["peak"] or 0, top["room"])])
    return Table(["fullest at", *names, "cuts", ""], rows)


def report(arguments: argparse.Namespace) -> int:
    """Report on call logs: is the budget holding, where does the room go, and what did it cost."""
    with _reading(arguments) as reader:
        answers = summarize(reader, arguments.by)
    if arguments.html:
        write(arguments.html, page(answers), arguments.logs)
    if arguments.json:
        print(as_json(answers), end="")
        return 0
    say(scope(answers) if answers["calls"] else f"Nothing to report: {scope(answers)}")
    if arguments.html:
        say(f"Wrote {arguments.html}")
    for part in parts(answers) if answers["calls"] and not arguments.html else ():
        say()
        say(part.title, "bold")
        if part.lead:
            say(part.lead)
        for table in [_timeline(answers["timeline"])] if part.chart == "timeline" else part.tables:
            show(table)
        if part.note:
            say(part.note, "dim")
    return 0


def suggest(arguments: argparse.Namespace) -> int:
    """Write a budget that fits the logged traffic. With --budget, that file's other keys are kept."""
    base = arguments.budget and Budget.load(arguments.budget)
    with _reading(arguments) as reader:
        suggestion = suggest_budget(reader, arguments.percentile, base)
    if reader.skipped:
        complain(f"Skipped {counted(reader.skipped, 'torn or foreign line')}.")
    if suggestion is None:
        raise UnreadableLog('No counted calls to go by. Wrap a client with "mode": "observe" and log=, and run some.')
    keys, reasons = suggestion
    if arguments.output:
        write(arguments.output, as_json(keys), (*arguments.logs, arguments.budget))
    if arguments.json:
        print(as_json({"budget": keys, "reasons": reasons}), end="")
        return 0
    if not arguments.output:
        print(as_json(keys), end="")
    values = {**keys, **{f"budget.{name}": ceiling for name, ceiling in keys["budget"].items()}}
    complain("\n".join(f"{key} = {values[key]:,}: {reason}." for key, reason in reasons.items()))
    return 0
