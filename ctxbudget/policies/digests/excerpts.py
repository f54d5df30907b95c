"""Split text into excerpts that make sense alone: a line of code or log, a sentence, or a JSON field with its key."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ctxbudget.core.tree import as_text

LONGEST_EXCERPT = 200
"""Characters. A longer line is prose or packed data, and is split."""
_DEEPEST_JSON = 12
_WORD = re.compile(r"\w[\w./:@-]{2,120}\w|#\d{1,9}", re.ASCII)
_IS_NAME = re.compile(r"[\d_/]|\.\w|[a-z][A-Z]")
_ESCAPED_NEWLINE = re.compile(r"\\{1,8}n")
_WINDOWS_PATH = re.compile(r"\b[A-Z]:\\\w+[\\.]|\\\\\w+\\\w+\\")
# Up to the end of a sentence or, failing that, of a field or a word.
_CLAUSE = re.compile(
    rf".{{20,{LONGEST_EXCERPT}}}?(?:[.!?]\s|[\u3002\uff01\uff1f]|$)|.{{20,{LONGEST_EXCERPT // 2}}}[,;]\s?"
    rf"|.{{1,{LONGEST_EXCERPT // 2}}}(?:\s|$)|.{{1,{LONGEST_EXCERPT}}}"
)


class _Decimal(str):
    """A number as it was written: as a float, 19.90 would become 19.9."""

    __slots__ = ()


@dataclass(eq=False, slots=True)
class Excerpt:
    """A verbatim part of a text.

    Attributes:
        names: The paths, ids and identifiers in it.
        parent: What has to be shown before it for it to have a meaning: its place in a JSON value, or its call.
        field: For a JSON field, its key and its value. An item of a list has the list's key.
        in_list: Whether it is such an item, whose text is its value alone.
        worth: What it is worth besides its names.
        weight: What each of its names is worth at least.
    """

    text: str
    names: list[str]
    parent: "Excerpt | None" = None
    field: tuple[str, str] | None = None
    in_list: bool = False
    worth: float = 0
    weight: float = 0


def names_in(text: str) -> list[str]:
    """The words that look like a path, an id or an identifier: those that a model cannot write from memory."""
    return [word for word in _WORD.findall(text) if _IS_NAME.search(word)]


def excerpts_of(text: str) -> list[Excerpt]:
    """All of a text in order, but for JSON that is nested absurdly deep."""
    return list(_of_text(text, None, 0))


def _of_text(text: str, parent: Excerpt | None, depth: int) -> Iterator[Excerpt]:
    if depth < _DEEPEST_JSON and text.lstrip()[:1] in ("{", "["):
        try:
            value = json.loads(text, parse_float=_Decimal)
        except (ValueError, RecursionError):
            pass
        else:
            yield from _of_json(value, parent.text if parent else "", depth + 1)
            return
    for line in text.splitlines():
        for part in (line,) if len(line) <= LONGEST_EXCERPT else _split(line):
            if part and not part.isspace():
                yield Excerpt(part.rstrip(), names_in(part), parent)


def _split(line: str) -> Iterator[str]:
    """A long line may be many, as in the `repr` of a text."""
    for part in (line,) if _WINDOWS_PATH.search(line) else _ESCAPED_NEWLINE.split(line):
        yield from (part,) if len(part) <= LONGEST_EXCERPT else _CLAUSE.findall(part)


def _of_json(value: Any, path: str, depth: int) -> Iterator[Excerpt]:
    """The fields of one object share a parent, so that they are shown together."""
    parent = Excerpt(path[-LONGEST_EXCERPT:], []) if path else None
    is_object = isinstance(value, dict)
    for key, item in value.items() if is_object else enumerate(value):
        place = f"{path}.{key}".lstrip(".") if is_object else f"{path}[{key}]"
        if isinstance(item, dict | list) and item:
            yield from _of_json(item, place, depth + 1) if depth < _DEEPEST_JSON else ()
        elif len(text := as_text(item)) + len(str(key)) > LONGEST_EXCERPT or "\n" in text:
            yield from _of_text(text, Excerpt(place[-LONGEST_EXCERPT:], []), depth + 1)
        else:
            quoted = text if isinstance(item, _Decimal) else json.dumps(item, ensure_ascii=False)
            if is_object:
                yield Excerpt(f'"{key}": {quoted}', names_in(text), parent, (str(key), text))
            else:
                yield Excerpt(quoted, names_in(text), parent, (path.rpartition(".")[2], text), in_list=True)
