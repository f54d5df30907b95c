"""The commands that read call logs."""

import argparse
import contextlib
import itertools
from collections.abc import Iterator

from rich.console import Console
from rich.progress import Progress

from ctxbudget.cli.output import as_json, bar, complain, inert, say, show, write
from ctxbudget.config.budget import Budget
from ctxbudget.core.notes import counted
from ctxbudget.reports.answers import Report, answers
from ctxbudget.reports.html import page
from ctxbudget.reports.loading import load
from ctxbudget.reports.outline import Table, left_out, parts, scope, spend
from ctxbudget.reports.reader import LogReader, UnreadableLog
from ctxbudget.reports.suggest import suggest as suggest_budget
from ctxbudget.reports.times import milliseconds, minute
from ctxbudget.reports.words import listed, name, percent

_TIMELINE_ROWS, _TABLE_ROWS, _FINDINGS = 12, 15, 5
_MARKS = {
    "cut": "cuts made",
    "refused": "refused",
    "would_cut": "would cut",
    "would_refuse": "would refuse",
    "cache_breaks": "cache breaks",
}


@contextlib.contextmanager
def _reading(arguments: argparse.Namespace) -> Iterator[LogReader]:
    paths, console = arguments.logs, Console(stderr=True)
    if not console.is_terminal:
        yield LogReader(paths, arguments.tag, arguments.model)
        return
    with Progress(console=console, transient=True) as progress:
        task = progress.add_task("Reading", total=sum(path.stat().st_size for path in paths if path.is_file()))
        yield LogReader(paths, arguments.tag, arguments.model, lambda size: progress.advance(task, size))


def _notes(reader: LogReader) -> str:
    """What the logs were filtered by, and what was left out of them."""
    filters = [f"{name(tag)} {name(value)}" for tag, value in sorted(reader.tags)]
    filters += [] if reader.model is None else [f"model {name(reader.model)}"]
    return f"{f'Only {listed(filters)}. ' if filters else ''}{left_out(reader)}".strip()


def _timeline(report: Report) -> Table:
    """A few rows, for equal stretches of time. Each shows the fullest call in its stretch."""
    start = milliseconds(report["from"])
    length = (milliseconds(report["to"]) - start) // _TIMELINE_ROWS + 1
    marks = [key for key in _MARKS if any(point[key] for point in report["timeline"])]
    rows = []
    for _, grouped in itertools.groupby(
        report["timeline"], lambda point: (milliseconds(point["time"]) - start) // length
    ):
        points = list(grouped)
        top = max(points, key=lambda point: point["fill"] or 0)
        figures = [f"{sum(point[key] for point in points):,}" for key in ("calls", *marks)]
        rows.append([minute(top["time"]), *figures, percent(top["fill"]), bar(top["peak"] or 0, top["room"])])
    note = "Each row is a twelfth of the time, and is dated by its fullest call."
    return Table(["fullest at", "sent", *map(_MARKS.__getitem__, marks), "fullest", ""], rows, note=note)


def _print_opening(report: Report) -> None:
    say()
    say("Is the budget holding?", "bold")
    say(report["verdict"]["text"])
    say(spend(report))
    say(report["saving"]["text"])
    if findings := report["findings"]:
        say()
        say("What needs attention", "bold")
    for number, finding in enumerate(findings[:_FINDINGS], 1):
        say(f"{number}. {finding['text']}")
        say(f"   {finding['remedy']}", "dim")
    if len(findings) > _FINDINGS:
        say(f"--html and --json have {counted(len(findings) - _FINDINGS, 'more finding')}.")


def _print_parts(report: Report) -> None:
    for part in parts(report, _TABLE_ROWS):
        say()
        say(part.title, "bold")
        if part.lead:
            say(part.lead)
        for table in [_timeline(report)] if part.chart == "timeline" else part.tables:
            show(table)
        if part.note and part.chart != "timeline":
            say(part.note, "dim")


def report(arguments: argparse.Namespace) -> int:
    """Report on call logs: is the budget holding, what needs attention, and what did it cost."""
    with _reading(arguments) as reader:
        calls = load(reader, arguments.by)
    answered = answers(calls, arguments.by)
    if arguments.html:
        write(arguments.html, page(calls, answered, arguments.by, _notes(reader)), arguments.logs)
    if arguments.json:
        unused = {"skipped_lines": reader.skipped, "duplicates": reader.duplicates, "filtered_out": reader.filtered}
        print(as_json(unused | answered), end="")
        return 0
    say(f"{'' if calls else 'Nothing to report: '}{scope(answered)} {_notes(reader)}".strip())
    if calls:
        _print_opening(answered)
    if arguments.html:
        say(f"Wrote {arguments.html}")
    elif calls:
        _print_parts(answered)
    return 0


def suggest(arguments: argparse.Namespace) -> int:
    """Write a budget that fits the logged traffic. With --budget, that file's other keys are kept."""
    base = arguments.budget and Budget.load(arguments.budget)
    with _reading(arguments) as reader:
        suggestion = suggest_budget(reader, arguments.percentile, base)
    if notes := _notes(reader):
        complain(notes)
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
    for key, reason in reasons.items():
        complain(f"{inert(key)}: {reason}.")
    return 0
