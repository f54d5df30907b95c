"""The calls of a log, held by column: a million take little memory, and any part of them adds up quickly."""

import functools
import itertools
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from ctxbudget.reports.facts import Fact, Kind

K = TypeVar("K", bound=Hashable)
_WIDTHS = "BHIQ"
"""The types of array that a column may be, narrowest first."""


class Dimension(NamedTuple):
    """What calls are told apart by: a tag, or with None their model."""

    tag: str | None


MODEL = Dimension(None)


@dataclass(frozen=True)
class CallTable:
    """A row for each call.

    Attributes:
        columns: Amounts by name. `kind`, `tags` and `cuts` hold positions in the three lists.
        cuts: The items and the tokens of each of a call's new cuts.
    """

    columns: Mapping[str, Sequence[int]]
    kinds: list[Kind]
    tags: list[dict[str, str]]
    cuts: list[tuple[tuple[int, int], ...]]

    @functools.cached_property
    def empty_columns(self) -> set[str]:
        """Those that hold nothing but zeros, as about half do in most logs."""
        return {name for name, values in self.columns.items() if not any(values)}


def extended(column: Sequence[int], values: Sequence[int]) -> Sequence[int]:
    """A column with more values at its end. It is widened if one of them needs that."""
    if isinstance(column, array):
        for width in _WIDTHS[_WIDTHS.index(column.typecode) :]:
            try:
                more = array(width, values)
            except OverflowError:
                continue
            column = column if column.typecode == width else array(width, column)
            column.extend(more)
            return column
    numbers = column if isinstance(column, list) else list(column)
    numbers.extend(values)
    return numbers


class Calls:
    """Some rows of a table, in the order of time."""

    def __init__(self, table: CallTable, rows: Iterable[int]) -> None:
        self.table, self.rows = table, array("I", rows)
        self._groups: dict[Dimension, dict[str | None, Calls]] = {}

    def __len__(self) -> int:
        return len(self.rows)

    def values(self, column: str) -> list[int]:
        """That of each call."""
        values = self.table.columns[column]
        return [values[row] for row in self.rows]

    def total(self, column: str) -> int:
        """The sum over the calls."""
        return 0 if column in self.table.empty_columns else sum(self.values(column))

    @functools.cached_property
    def kinds(self) -> list[tuple[Kind, int]]:
        """Each kind of call, and how many are of it."""
        return [(self.table.kinds[kind], calls) for kind, calls in Counter(self.values("kind")).items()]

    def count(self, fact: Fact) -> int:
        """How many calls it is true of."""
        return sum([calls for kind, calls in self.kinds if fact in kind.facts])

    def tally(self, key: Callable[[Kind], K | None]) -> Counter[K]:
        """How many calls have each key. Those with None are left out."""
        found: Counter[K] = Counter()
        for kind, calls in self.kinds:
            if (value := key(kind)) is not None:
                found[value] += calls
        return found

    def having(self, fact: Fact) -> "Calls":
        """Those that it is true of."""
        return self.by_kind(lambda kind: fact in kind.facts or None).get(True) or Calls(self.table, ())

    def where(self, column: str, test: Callable[[int], object]) -> "Calls":
        """Those whose value in a column passes a test."""
        return Calls(self.table, itertools.compress(self.rows, map(test, self.values(column))))

    def by_kind(self, key: Callable[[Kind], K | None]) -> dict[K, "Calls"]:
        """The calls that have each key. Those with None are left out."""
        if all(key(kind) is None for kind, _ in self.kinds):
            return {}
        parts = self._split("kind", lambda kind: key(self.table.kinds[kind]))
        return {value: part for value, part in parts.items() if value is not None}

    def by(self, dimension: Dimension) -> dict[str | None, "Calls"]:
        """The calls of each model, or with each value of a tag. None has those without the tag."""
        if dimension not in self._groups:
            if (tag := dimension.tag) is None:
                self._groups[dimension] = self._split("kind", lambda kind: self.table.kinds[kind].model)
            else:
                self._groups[dimension] = self._split("tags", lambda tags: self.table.tags[tags].get(tag))
        return self._groups[dimension]

    def _split(self, column: str, key: Callable[[int], K]) -> dict[K, "Calls"]:
        parts: dict[K, Calls] = defaultdict(lambda: Calls(self.table, ()))
        values = self.values(column)
        rows_with = {value: parts[key(value)].rows for value in dict.fromkeys(values)}
        if len(parts) == 1:
            return dict.fromkeys(parts, Calls(self.table, self.rows))
        for row, value in zip(self.rows, values, strict=True):
            rows_with[value].append(row)
        return dict(parts)

    @functools.cached_property
    def tag_names(self) -> list[str]:
        """The tags that the calls have, the most used first."""
        names: Counter[str] = Counter()
        for tags, calls in Counter(self.values("tags")).items():
            names.update(dict.fromkeys(self.table.tags[tags], calls))
        return sorted(names, key=lambda name: (-names[name], name))
