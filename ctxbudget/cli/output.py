"""Write to the terminal and to files. Users' text stays text: no markup, and no control characters."""

import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import rich.box
import rich.table
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from ctxbudget.core.errors import CtxBudgetError
from ctxbudget.reports.outline import Table
from ctxbudget.reports.words import CONTROLS

_BAR = 20
_LONGEST_WORD = 24
"""A longer one is a name, and may be folded."""
_GAP = 2
"""Between two columns."""
_DIFF_STYLES = {"-": "red", "+": "green", "@": "bold"}


class UnwritableOutput(CtxBudgetError, ValueError):
    """An output file cannot be written, or would replace an input."""


def inert(text: str) -> str:
    """Text with whatever a terminal would act on written out as an escape."""
    return CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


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
    """Print a table. On a narrow terminal it wraps between words, and never inside a figure."""
    console = _console()
    widths = _widths(table, console.width)
    drawn = rich.table.Table(box=rich.box.SIMPLE_HEAD, padding=(0, 1, 0, 0), pad_edge=False, show_edge=False)
    for position, (name, width) in enumerate(zip(table.columns, widths, strict=True)):
        figure = bool(name) and position >= table.labels
        drawn.add_column(_text(name), justify="right" if figure else "left", overflow="fold", width=width)
    for row in table.rows:
        drawn.add_row(*map(_text, row))
    console.width = max(console.width, sum(widths) + _GAP * (len(widths) - 1))
    console.print(drawn)
    for note in filter(None, (table.note, table.ranking)):
        say(note, "dim")
    console.print()


def _widths(table: Table, most: int) -> list[int]:
    """Each column gets its longest word. What is left keeps rows on one line if it can, and then headings."""
    columns = [[_text(cell).plain for cell in cells] for cells in zip(table.columns, *table.rows, strict=True)]
    widths = [min(max(map(cell_len, " ".join(cells).split(" "))), _LONGEST_WORD) for cells in columns]
    for first_row in (1, 0):
        for position, cells in enumerate(columns):
            spare = most - sum(widths) - _GAP * (len(widths) - 1)
            widths[position] += max(min(max(map(cell_len, cells[first_row:]), default=0) - widths[position], spare), 0)
    return widths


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
