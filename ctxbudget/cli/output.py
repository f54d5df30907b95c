"""Write to the terminal and to files. Users' text stays text: no markup, and no control characters."""

import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import rich.box
import rich.table
from rich.console import Console
from rich.text import Text

from ctxbudget.core.errors import CtxBudgetError
from ctxbudget.reports.outline import Table

_BAR = 24
_DIFF_STYLES = {"-": "red", "+": "green", "@": "bold"}


class UnwritableOutput(CtxBudgetError, ValueError):
    """An output file cannot be written, or would replace an input."""


def inert(text: str) -> str:
    """Text with whatever a terminal would act on written out as an escape."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def _console(*, stderr: bool = False) -> Console:
    console = Console(stderr=stderr, highlight=False)
    return console if console.is_terminal else Console(stderr=stderr, highlight=False, width=160)


def _text(text: str, style: str = "") -> Text:
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return Text(inert(text).encode(encoding, "backslashreplace").decode(encoding), style)


def say(text: str = "", style: str = "") -> None:
    """Print a line."""
    _console().print(_text(text, style), soft_wrap=True)


def complain(text: str) -> None:
    """Print lines to standard error."""
    for line in text.split("\n"):
        print(inert(line), file=sys.stderr)


def show(table: Table) -> None:
    """Print a table."""
    drawn = rich.table.Table(box=rich.box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for position, name in enumerate(table.columns):
        figure = bool(name) and position >= table.labels
        drawn.add_column(_text(name), justify="right" if figure else "left", overflow="fold")
    for row in table.rows:
        drawn.add_row(*map(_text, row))
    console = _console()
    console.print(drawn)
    if table.note:
        say(table.note, "dim")
    console.print()


def show_diff(diff: str) -> None:
    """Print a plan's diff."""
    console = _console()
    for line in diff.split("\n"):
        console.print(_text(line.expandtabs().removesuffix("\r"), _DIFF_STYLES.get(line[:1], "")), soft_wrap=True)


def bar(value: int, limit: int | None) -> str:
    """A value against its limit, with a mark if it is over."""
    if not limit:
        return ""
    full, empty = "█░" if "utf" in (getattr(sys.stdout, "encoding", None) or "utf").lower() else "#."
    filled = min(max(round(_BAR * value / limit), value > 0), _BAR)
    return full * filled + empty * (_BAR - filled) + ("!" if value > limit else "")


def as_json(value: Any) -> str:
    """Indented JSON."""
    return json.dumps(value, indent=2, default=str) + "\n"


def write(path: Path, content: str, inputs: Iterable[Path | None]) -> None:
    """Write a file, unless it is one that the command read."""
    try:
        if path.exists() and any(each and path.samefile(each) for each in inputs):
            raise UnwritableOutput(f"{path}: is an input of this command. Write to another file.")
        path.write_text(content, encoding="utf-8")
    except OSError as error:
        raise UnwritableOutput(f"{path}: cannot be written: {error.strerror}.") from None
