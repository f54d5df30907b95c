"""Write JSON as indented lines, with the keys of like objects once and nested escapes decoded.

    "flights": 2 rows of ["number","price.economy"]
      ["HAT001",120]
      ["HAT002",95]

`outline.py` then shows each line only with the less indented ones above it, so a row always has its keys.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

from ctxbudget.core.tools import LONGEST_ROW

_LONGEST = 300_000
"""Characters. Of a longer text only the ends are read, so it is not worth parsing."""
_LEAST_SAVING = 0.05
"""A text stays as it came unless this share of its characters goes."""
_SHORT, _DEEPEST = 100, 12
"""Characters up to which a value stays on its key's line, and how far objects and strings are followed."""
_ONE_LINE = 400
"""Characters up to which the plain fields of the outermost object share a line, which is then the call's outcome."""
_INDENT = " "
_IN_A_LITERAL = re.compile(
    r"""([^\n'"]{0,120}(?:['"]\w{1,20}['"][^\n'"]{0,40})?)(['"])(.{200,}?)(?:\2([^\n'"\\]{0,120}))?""", re.DOTALL
)
"""A text that is nearly all one string, as where a framework prints an object of its own."""
_ESCAPE = re.compile(r"""\\([nt\\'"])""")


class _Number(str):
    """A number as it was written, which a float might not give back."""

    __slots__ = ()


def as_rows(text: str) -> str:
    """A text with its JSON as rows, or the text itself where that would save little."""
    if len(text) > _LONGEST or not (text.lstrip().startswith(("{", "[")) or "\\n" in text):
        return text
    if (value := _parsed(text)) is not None:
        lines = list(_members(value, 0))
    elif "\n" not in text.strip() and (literal := _IN_A_LITERAL.fullmatch(text.strip())):
        inner = _ESCAPE.sub(lambda match: {"n": "\n", "t": "\t"}.get(match[1], match[1]), literal[3])
        lines = [literal[1], *_text_or_members(inner, 1), *filter(None, [literal[4]])]
    else:
        return text
    rows = "\n".join(lines).encode(errors="backslashreplace").decode()  # Half of a character stays escaped.
    return rows if len(rows) <= len(text) * (1 - _LEAST_SAVING) else text


def _parsed(text: str) -> dict[str, Any] | list[Any] | None:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(members := dict(pairs)) < len(pairs):
            raise ValueError("A key is repeated.")
        return members

    try:
        value = json.loads(
            text, parse_int=_Number, parse_float=_Number, parse_constant=_Number, object_pairs_hook=without_repeats
        )
        _compact(value)  # It is not too deep to be written.
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict | list) and value else None


def _compact(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{_compact(key)}:{_compact(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_compact, value)) + "]"
    return value if isinstance(value, _Number) else json.dumps(value, ensure_ascii=False)


def _members(value: dict[str, Any] | list[Any], depth: int) -> Iterator[str]:
    """The lines of the outermost object or list. Its short fields come first, as any of them may be its status."""
    if isinstance(value, list):
        yield from _lines("", value, depth)
        return
    plain = {
        key: each for key, each in value.items() if not isinstance(each, dict | list) and len(_compact(each)) <= _SHORT
    }
    plain = plain if plain and len(_compact(plain)) <= _ONE_LINE else {}
    yield from [_INDENT * depth + _compact(plain)[1:-1]] if plain else []
    for key in sorted((key for key in value if key not in plain), key=lambda key: len(_compact(value[key])) > _SHORT):
        yield from _lines(f"{_compact(key)}: ", value[key], depth)


def _lines(label: str, value: Any, depth: int) -> Iterator[str]:
    head, compact = _INDENT * depth + label, _compact(value)
    if len(compact) <= _SHORT or depth > _DEEPEST:
        yield head + compact
    elif table := _table(value):
        yield head + table[0]
        yield from (_INDENT * (depth + 1) + row for row in table[1:])
    elif isinstance(value, str) and ("\n" in value or _parsed(value)):
        yield head + "text of"
        yield from _text_or_members(value, depth + 1)
    elif len(compact) <= LONGEST_ROW or not isinstance(value, dict | list):
        yield head + compact
    elif isinstance(value, list):
        yield f"{head}{len(value)} item{'s' * (len(value) > 1)}"
        yield from (line for each in value for line in _lines("", each, depth + 1))
    else:  # Its short fields stand on the line that all its others need.
        short = {key: each for key, each in value.items() if len(_compact(each)) <= _SHORT}
        short = short if len(_compact(short)) <= LONGEST_ROW else {}
        yield f"{head}{_compact(short)} and" if short else f"{head}an object of"
        for key in (key for key in value if key not in short):
            yield from _lines(f"{_compact(key)}: ", value[key], depth + 1)


def _text_or_members(text: str, depth: int) -> Iterator[str]:
    value = _parsed(text) if depth <= _DEEPEST else None
    return _members(value, depth) if value else (_INDENT * depth + line for line in text.split("\n"))


def _table(value: Any) -> list[str]:
    """A heading and rows, if a list or an object holds only objects that have the same keys and each fit a line."""
    items = list(value.values()) if isinstance(value, dict) else value if isinstance(value, list) else []
    if not (items[1:] and all(isinstance(each, dict) and each for each in items)):
        return []
    rows = [list(_cells(each)) for each in items]
    if isinstance(value, dict):
        rows = [[("(key)", key), *row] for key, row in zip(value, rows, strict=True)]
    columns, lines = [name for name, _ in rows[0]], [_compact([cell for _, cell in row]) for row in rows]
    is_uniform = len(set(columns)) == len(columns) and all([name for name, _ in row] == columns for row in rows)
    heading = f"{len(rows)} rows of {_compact(columns)}"
    return [heading, *lines] if is_uniform and max(map(len, (heading, *lines))) <= LONGEST_ROW else []


def _cells(row: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in row.items():
        yield from _cells(value, f"{prefix}{key}.") if isinstance(value, dict) and value else [(prefix + key, value)]
