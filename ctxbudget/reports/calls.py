"""The calls of a log, held by column: a million take little memory, and any part of them adds up quickly."""

import functools
import itertools
import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from ctxbudget.reports.facts import CallKind, Fact

K = TypeVar("K", bound=Hashable)


class Dimension(NamedTuple):
    """What calls are told apart by: a tag, or with None their model."""

    tag: str | None


MODEL = Dimension(None)


class TagColumn(NamedTuple):
    """For each row, the position of its value in `values`. The first is None, for rows without the tag."""

    numbers: Sequence[int]
    values: list[str | None]


@dataclass(frozen=True)
class CallTable:
    """A row for each call.

    Attributes:
        columns: Amounts by name. `kind` and `cuts` hold positions in those two lists, and `conversation` a number
            that the calls of one conversation to one model share.
        cuts: The items and the tokens of each of a call's new cuts.
        tags_given_up: Those that have no column.
        estimates: The columns of `estimates.py`, which are worked out from the others.
    """

    columns: Mapping[str, Sequence[int]]
    kinds: list[CallKind]
    cuts: list[tuple[tuple[int, int], ...]]
    tags: dict[str, TagColumn]
    tags_given_up: list[str]
    estimates: dict[str, Sequence[float]] = field(default_factory=dict)

    @functools.cached_property
    def empty_columns(self) -> set[str]:
        """Those that hold nothing but zeros, as about half do in most logs."""
        return {name for name, values in self.columns.items() if not any(values)}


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

    def estimate(self, column: str) -> float:
        """The sum of an estimate over the calls."""
        return math.fsum(map(self.table.estimates[column].__getitem__, self.rows))

    @functools.cached_property
    def kinds(self) -> list[tuple[CallKind, int]]:
        """Each kind of call, and how many are of it."""
        return [(self.table.kinds[kind], calls) for kind, calls in Counter(self.values("kind")).items()]

    def count(self, fact: Fact) -> int:
        """How many calls it is true of."""
        return sum([calls for kind, calls in self.kinds if fact in kind.facts])

    def tally(self, key: Callable[[CallKind], K | None]) -> Counter[K]:
        """How many calls have each key. Those with None are left out."""
        found: Counter[K] = Counter()
        for kind, calls in self.kinds:
            if (value := key(kind)) is not None:
                found[value] += calls
        return found

    def having(self, fact: Fact) -> "Calls":
        """Those that it is true of."""
        return self.having_kind(lambda kind: fact in kind.facts)

    def having_kind(self, test: Callable[[CallKind], bool]) -> "Calls":
        """Those whose kind passes a test."""
        return self.by_kind(lambda kind: test(kind) or None).get(True) or Calls(self.table, ())

    def where(self, column: str, test: Callable[[int], object]) -> "Calls":
        """Those whose value in a column passes a test."""
        return Calls(self.table, itertools.compress(self.rows, map(test, self.values(column))))

    def by_kind(self, key: Callable[[CallKind], K | None]) -> dict[K, "Calls"]:
        """The calls that have each key. Those with None are left out."""
        if all(key(kind) is None for kind, _ in self.kinds):
            return {}
        parts = self._split(self.table.columns["kind"], lambda kind: key(self.table.kinds[kind]))
        return {value: part for value, part in parts.items() if value is not None}

    def by(self, dimension: Dimension) -> dict[str | None, "Calls"]:
        """The calls of each model, or with each value of a tag. None has those without the tag."""
        if dimension not in self._groups:
            if dimension.tag is None:
                self._groups[dimension] = self._split(
                    self.table.columns["kind"], lambda kind: self.table.kinds[kind].model
                )
            else:
                tag = self.table.tags[dimension.tag]
                self._groups[dimension] = self._split(tag.numbers, tag.values.__getitem__)
        return self._groups[dimension]

    def _split(self, column: Sequence[int], key: Callable[[int], K]) -> dict[K, "Calls"]:
        parts: dict[K, Calls] = defaultdict(lambda: Calls(self.table, ()))
        values = [column[row] for row in self.rows]
        rows_with = {value: parts[key(value)].rows for value in dict.fromkeys(values)}
        if len(parts) == 1:
            return dict.fromkeys(parts, Calls(self.table, self.rows))
        for row, value in zip(self.rows, values, strict=True):
            rows_with[value].append(row)
        return dict(parts)

    def tag_names(self) -> list[str]:
        """The tags that the calls have, the most used first."""
        untagged = {name: [tag.numbers[row] for row in self.rows].count(0) for name, tag in self.table.tags.items()}
        return sorted(
            (name for name in untagged if untagged[name] < len(self)), key=lambda name: (untagged[name], name)
        )
