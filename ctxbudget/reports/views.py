"""What the page shows: the report on all calls, and on those of each model and tag value that it can narrow to.

Every view is worked out here, so the page holds no second copy of the report's rules.
"""

import heapq
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from ctxbudget.core.size import SECTIONS
from ctxbudget.core.tree import fingerprint
from ctxbudget.reports.answers import Report, answers
from ctxbudget.reports.calls import MODEL, Calls, Dimension
from ctxbudget.reports.outline import Part, Table, by_interest, parts, scope, spend
from ctxbudget.reports.reader import CONVERSATION_TAG
from ctxbudget.reports.timeline import EVENTS, MOST_CALLS
from ctxbudget.reports.times import milliseconds
from ctxbudget.reports.words import full_name, name

View = dict[str, Any]

_ROWS_IN_ALL, _ROWS_WHEN_NARROWED = 6000, 1000
"""The rows that the tables of groups share between them, in the view of all calls and in each other."""
_FEWEST_ROWS = _MOST_FINDINGS = 100
_FURTHER_FILTER = 100
"""A view with one more filter comes as late as a value this many times further down its table."""
_CALLS_IN_LARGE_VIEWS, _MOST_VIEWS = 2_200_000, 5000
"""These bound the time that a page takes. A million calls can be narrowed by their model and by one broad tag."""
_COLOURS = 6
"""So many models get a colour of their own, and the rest share one more."""
_MOST_ERRORS = 3
"""In one tooltip."""


class Views:
    """Numbers each set of calls, and makes views of them, those most likely to be looked for first."""

    def __init__(self, by: Sequence[str]) -> None:
        self._by = by
        self._numbers: dict[bytes, int] = {}
        self._waiting: list[tuple[int, int, Calls]] = []
        self._colours: dict[str, int] = {}

    def of_all(self, calls: Calls, report: Report) -> View:
        """The first view, number 0."""
        self._numbers[fingerprint(calls.rows.tobytes())] = 0
        self._colours = {model: colour for colour, model in enumerate(_models(report)[:_COLOURS])}
        return self._view(calls, report, _ROWS_IN_ALL, lateness=1)

    def narrowed(self) -> Iterator[tuple[int, View]]:
        """The other views with their numbers. The caller stops when its page is full."""
        allowance, made = _CALLS_IN_LARGE_VIEWS, 0
        while self._waiting and made < _MOST_VIEWS:
            lateness, number, calls = heapq.heappop(self._waiting)
            if (work := len(calls) if len(calls) > MOST_CALLS else 0) <= allowance:
                allowance, made = allowance - work, made + 1
                report = answers(calls, self._by)
                yield number, self._view(calls, report, _ROWS_WHEN_NARROWED, lateness * _FURTHER_FILTER)

    def _view(self, calls: Calls, report: Report, rows: int, lateness: int) -> View:
        long_tables = sum(
            len(groups) > _FEWEST_ROWS for groups in (report["spend"]["by_model"], *report["tags"].values())
        )
        outline = parts(report, max(rows // max(long_tables, 1), _FEWEST_ROWS))
        is_one_window = _is_one_window(report)
        if is_one_window:
            outline.insert(0, Part("The window, call by call", "What each prompt held, in tokens.", chart="window"))
        return {
            "scope": scope(report),
            "verdict": {"answer": report["verdict"]["answer"], "text": report["verdict"]["text"]},
            "spend": spend(report),
            "saving": report["saving"]["text"],
            "findings": [
                {
                    "text": finding["text"],
                    "remedy": finding["remedy"],
                    "concerns": [(_key(Dimension(each["tag"])), name(each["value"])) for each in finding["concerns"]],
                }
                for finding in report["findings"][:_MOST_FINDINGS]
            ],
            "findings_left_out": max(len(report["findings"]) - _MOST_FINDINGS, 0),
            "parts": [
                vars(part) | {"tables": [self._table(table, calls, report, lateness) for table in part.tables]}
                for part in outline
            ],
            "sections": report["sections"],
            **_points(report, self._colours, with_sections=is_one_window),
        }

    def _table(self, table: Table, calls: Calls, report: Report, lateness: int) -> dict[str, Any]:
        """A table of groups also has its filter's `key`, and the number of the view that each row leads to."""
        shown = {key: getattr(table, key) for key in ("columns", "rows", "labels", "note", "ranking")}
        if (dimension := table.dimension) is None:
            return shown
        rows = report["spend"]["by_model"] if dimension == MODEL else report["tags"][dimension.tag]
        ranks = {
            rows[each]["model" if dimension == MODEL else "value"]: n for n, each in enumerate(by_interest(rows), 1)
        }
        groups = calls.by(dimension)
        links = [self._number(groups[value], lateness * ranks[value]) for value in table.values]
        in_full = {short: whole for each in table.values if (short := name(each)) != (whole := full_name(each))}
        return shown | {"key": _key(dimension), "links": links} | ({"in_full": in_full} if in_full else {})

    def _number(self, calls: Calls, lateness: int) -> int:
        """Filters that leave the same calls, such as a conversation with or without its tenant, share one view."""
        if (identity := fingerprint(calls.rows.tobytes())) not in self._numbers:
            self._numbers[identity] = len(self._numbers)
            heapq.heappush(self._waiting, (lateness, self._numbers[identity], Calls(calls.table, calls.rows)))
        return self._numbers[identity]


def _key(dimension: Dimension) -> str:
    """The name of a filter. A tag may itself be called `model`."""
    return "model" if dimension.tag is None else "model (tag)" if dimension.tag == "model" else name(dimension.tag)


def _is_one_window(report: Report) -> bool:
    """Whether the calls are one conversation's, or at least nothing tells them apart."""
    if report["holding"]["headroom"]["least"] is None:
        return False
    single = {tag: rows[0]["value"] for tag, rows in report["tags"].items() if len(rows) == 1}
    if any(CONVERSATION_TAG.fullmatch(tag) and value is not None for tag, value in single.items()):
        return True
    return len(single) == len(report["tags"]) and len({point["room"] for point in report["timeline"]} - {None}) == 1


def _models(report: Report) -> list[str]:
    """Those that have points, the dearest first."""
    return [row["model"] for row in report["spend"]["by_model"] if row["calls"]]


def _details(event: dict[str, Any]) -> list[str]:
    """The lines of an event's tooltip."""
    lines = [f"{name(cut['section'])}: {cut['tokens']:,} tokens {name(cut['action'])}" for cut in event.get("took", ())]
    lines += [f"requested: {event['largest']:,} tokens"] if event.get("largest") else []
    return lines + list(map(name, event.get("errors", event.get("causes", []))[:_MOST_ERRORS]))


def _points(report: Report, colours: dict[str, int], *, with_sections: bool) -> dict[str, Any]:
    """The timeline by column, which is far smaller. A point's `model` is its colour, which is the same in all views."""
    points, models = report["timeline"], _models(report)
    names = {colours[model]: name(model) for model in models if model in colours}
    if others := [model for model in models if model not in colours]:
        names[_COLOURS] = f"{len(others):,} other models" if others[1:] else name(others[0])
    keys = ("calls", "peak", "room", "compact_at", "answered", *EVENTS)
    columns = {key: [point[key] for point in points] for key in keys}
    columns["model"] = [colours.get(point["model"], _COLOURS) for point in points]
    columns["events"] = [
        {
            key: [*(milliseconds(event[end]) - milliseconds(point["time"]) for end in ("from", "to")), _details(event)]
            for key, event in point["events"].items()
        }
        for point in points
    ]
    times = [milliseconds(point["time"]) for point in points]
    columns["elapsed"] = [later - earlier for earlier, later in itertools.pairwise([0, *times])]
    columns |= {section: [point["sections"][section] for point in points] for section in SECTIONS if with_sections}
    return {"models": sorted(names.items()), "points": columns}
