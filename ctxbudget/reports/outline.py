"""The report's wording and order, as parts that the terminal and the page both show."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ctxbudget.core.notes import counted
from ctxbudget.reports import caps
from ctxbudget.reports.answers import Report
from ctxbudget.reports.calls import MODEL, Dimension
from ctxbudget.reports.reader import LogReader
from ctxbudget.reports.times import minute
from ctxbudget.reports.words import listed, money, name, percent

Row = dict[str, Any]
_number = "{:,}".format
_HEADINGS = {"cut": "cuts made", "unpriced_calls": "unpriced", "cache_hit_rate": "cached"}
_TAGS_NAMED = 10
_RANKINGS = ("cut", "refused", "cache_breaks", "would_cut", "would_refuse")
"""A table that cannot have all its rows has the first by each of these, besides the first in its own order."""


@dataclass
class Table:
    """Rows of text. The first `labels` columns are names, and the rest figures.

    Attributes:
        ranking: What its rows are in the order of, where that is not what one would expect.
        dimension: What its rows are the `values` of, if they are groups of calls.
    """

    columns: list[str]
    rows: list[list[str]]
    labels: int = 1
    note: str = ""
    ranking: str = ""
    dimension: Dimension | None = None
    values: list[str | None] = field(default_factory=list)


@dataclass
class Part:
    """One question and its answer. `chart` names the picture that goes with it."""

    title: str
    lead: str
    tables: list[Table] = field(default_factory=list)
    chart: str | None = None
    note: str = ""


def scope(report: Report) -> str:
    """What the report covers."""
    if not report["from"]:
        return "0 calls."
    what = counted(report["calls"], "call") if report["calls"] else "Only summaries"
    return f"{what}, {minute(report['from'])} to {minute(report['to'])} UTC."


def left_out(reader: LogReader) -> str:
    """What was in the logs, but is not in the report."""
    reasons = (
        (reader.filtered, "call", "that the filter does not match"),
        (reader.duplicates, "record", "seen before"),
        (reader.skipped, "line", "that could not be read as a record"),
    )
    found = [f"{counted(number, noun)} {reason}" for number, noun, reason in reasons if number]
    return f"Left out: {listed(found)}." if found else ""


def spend(report: Report) -> str:
    """What it all cost."""
    total, unpriced = report["spend"]["total"], counted(report["spend"]["unpriced_calls"], "call")
    if total is None:
        return f"The spend is not known: no price or no usage for {unpriced}."
    if report["spend"]["unpriced_calls"]:
        return f"Spent at least {money(total)}. That leaves out {unpriced} with no known price or usage."
    return f"Spent {money(total)}."


def parts(report: Report, most_rows: int) -> list[Part]:
    """The report's answers after its verdict, spend and findings. No table has more than `most_rows` rows."""
    table = _Tables(most_rows)
    shares = dict.fromkeys(("budgeted", "requested", "sent", "actual"), percent)
    errors = {"calls": _number, "median": percent, "p95": percent, "bias": "{:+.1%}".format, "bound_held": percent}
    buckets = [{"bucket": bucket, "cost": amount} for bucket, amount in report["spend"]["by_bucket"].items()]
    others, tags = report["tags_not_grouped"], sorted(report["tags"].items(), key=lambda item: _breadth(item[1]))
    costs = [
        Part(
            "What did it cost?",
            spend(report),
            [*table.groups(report["spend"]["by_model"], MODEL), *table.of(buckets, 1, bucket=str, cost=money)],
            note=_ungrouped(others),
        ),
        *(Part(f"By {name(tag)}", "", table.groups(rows, Dimension(tag))) for tag, rows in tags),
    ]
    if not report["calls"]:  # The summarizer's calls have a cost, and nothing else.
        return costs
    return [
        Part("How full was the room over time?", _headroom(report), chart="timeline", note=_spans(report)),
        *costs,
        *_caps(report["caps"], table),
        _cuts_and_refusals(report["holding"], table),
        *_deferred_tools(report["deferred_tools"], table),
        Part(
            "Where does the room go?",
            "Each section's mean share of the room, over the calls that were sent.",
            table.of(report["sections"], 1, section=str, **shares),
            "sections",
            _on_sections(report["sections"]),
        ),
        _cache(report["cache"], table),
        Part(
            "How good is the count?",
            "The count before the call against the provider's usage, for calls with nothing unusual about them."
            if report["count_error"]
            else "Not known: no call has both a count and a usage that can be compared.",
            table.of(report["count_error"], 2, model=name, level=name, **errors),
        ),
    ]


def _breadth(groups: list[Row]) -> tuple[int, int]:
    """Tags that more calls have come first, and of those a broad one such as a tenant before a conversation."""
    return sum(row["calls"] for row in groups if row["value"] is None), len(groups)


def _on_sections(sections: list[Row]) -> str:
    note = "Providers report only a total, so the actual split is apportioned by the local count."
    if grown := [row["section"] for row in sections if round(row["sent"] or 0, 3) > round(row["requested"] or 0, 3)]:
        note += (
            f" More was sent than requested in {listed(grown)}, since what a cut leaves counts where it is put: a recap"
            " of dropped history as a tool result, and notes, summaries and recalled messages as history."
        )
    return note


def _headroom(report: Report) -> str:
    if (headroom := report["holding"]["headroom"])["least"] is None:
        return "Not known: no call was counted and sent."
    median, p95, most = (percent(round(1 - share, 4)) for share in map(headroom.get, ("median", "p95", "least")))
    return f"Prompts took {median} of their own room at the median, {p95} at p95 and {most} at the most."


def _spans(report: Report) -> str:
    if not (seconds := report["timeline_span_seconds"]):
        return ""
    span = f"{seconds:.3g} seconds" if seconds < 120 else f"{seconds / 60:,.0f} minutes"
    return f"There are too many calls to show each, so a point is a model's fullest call in {span}."


def _tokens(cut: Row) -> str:
    return f"at most {cut['tokens']:,}" if cut["is_upper_bound"] else f"{cut['tokens']:,}"


def _cost(group: Row) -> str:
    return f"at least {money(group['cost'])}" if group["cost"] and group["unpriced_calls"] else money(group["cost"])


def _ungrouped(tags: list[str]) -> str:
    """A tag gets no table if it is rarely used, or has too many values."""
    names = [name(tag) for tag in tags[:_TAGS_NAMED]]
    names += [f"{len(tags) - _TAGS_NAMED:,} more"] if len(tags) > _TAGS_NAMED else []
    return f"Tags that have a table only if --by names them: {listed(names)}." if tags else ""


def _caps(reached: list[Row], table: "_Tables") -> list[Part]:
    rows = [
        row | {"cap": row["name"], "used": caps.amount(row, "spent"), "limit": caps.amount(row, "limit")}
        for row in reached
    ]
    counts = {key: _number for key in ("refused", "would_refuse") if any(row[key] for row in rows)}
    tables = table.of(rows, 3, cap=name, owner=caps.whose, resets=caps.resets, used=str, limit=str, **counts)
    lead = "Each as it stood at its last refusal. A call is refused if its worst case would pass the limit."
    return [Part("Which caps were reached?", lead, tables, note="Times are in UTC.")] if rows else []


def _cuts_and_refusals(holding: Row, table: "_Tables") -> Part:
    sentences = []
    if holding["observed"] < sum(holding["statuses"].values()):
        sentences.append(
            f"Cuts were made on {counted(holding['cut'], 'call')}. They stay in force, so {holding['carrying_cuts']:,} "
            f"went out shortened. The budget refused {counted(holding['refused'], 'call')}."
        )
    if holding["observed"]:
        sentences.append(
            f"Observe mode changed nothing in {counted(holding['observed'], 'call')}. Enforcing would have made cuts "
            f"on {holding['would_cut']:,}, and refused {holding['would_refuse']:,}."
        )
    tables = []
    for key, heading in (("cuts", "cut_from"), ("observed_cuts", "would_cut_from")):
        rows = [{**row, heading: row["section"], "tokens": _tokens(row)} for row in holding[key]]
        tables += table.of(
            rows, 3, **{heading: name}, action=name, reason=name, times=_number, items=_number, tokens=str
        )
    for key, heading in (("refusals", "refused_for"), ("observed_refusals", "would_refuse_for")):
        rows = [{**row, heading: row["section"]} for row in holding[key]]
        tables += table.of(rows, 2, **{heading: name}, cause=name, calls=_number)
    statuses = [{"ended_as": status, "calls": calls} for status, calls in holding["statuses"].items()]
    tables += table.of(statuses, 1, ended_as=str, calls=_number)
    tables += table.of(holding["errors"], 1, error=name, calls=_number)
    tables += table.of(holding["events"], 1, event=name, calls=_number)
    note = "A cut is counted once, when it is made. Tokens removed are not money saved: a cut can also cost cache."
    if any(row["is_upper_bound"] for row in holding["cuts"] + holding["observed_cuts"]):
        note += " Release 0.1 logged a dropped result at its full size even if it had been cleared before."
    return Part("What was cut or refused?", " ".join(sentences), tables, note=note)


def _deferred_tools(tools: Row | None, table: "_Tables") -> list[Part]:
    if not tools:
        return []
    lead = (
        f"Tools were deferred on {counted(tools['calls'], 'call')}, which on average sent "
        f"{tools['mean_tokens']['sent']:,} tokens of them in the place of {tools['mean_tokens']['requested']:,}. "
        f"{tools['loads']:,} of those calls answered a load"
    )
    lead += f", and in {tools['empty_loads']:,} nothing was loaded." if tools["empty_loads"] else "."
    return [Part("Which tools were loaded?", lead, table.of(tools["loaded"], 1, tool=name, loads=_number))]


def _cache(cache: Row, table: "_Tables") -> Part:
    if cache["hit_rate"] is None:
        lead = "Not known: no call reported its usage."
    elif not cache["read_tokens"] and not cache["written_tokens"]:
        lead = "No: nothing was read from a cache or written to one, so cuts had none to lose."
    else:
        lead = (
            f"{percent(cache['hit_rate'])} of prompt tokens were read from the cache. Cuts broke it on "
            f"{counted(cache['broken_by_cuts'], 'call')}, which lost {cache['tokens_lost_to_cuts']:,} cached tokens."
        )
    if breaks := sum(row["calls"] for row in cache["broken_by_caller"]):
        lead += f" The app changed its own prefix on {counted(breaks, 'call')}."
    rows = table.of(cache["broken_by_caller"], 3, section=name, where=name, change=name, calls=_number)
    return Part("Is the cache working?", lead, rows)


class _Tables:
    """Makes tables of a limited length, each as a list of one. No rows give no table."""

    def __init__(self, most_rows: int) -> None:
        self._most = most_rows

    def of(self, rows: list[Row], labels: int, **columns: Callable[[Any], str]) -> list[Table]:
        """A column for each keyword, whose value formats that key."""
        if not rows:
            return []
        cells = [[show(row[key]) for key, show in columns.items()] for row in rows[: self._most]]
        note = f"The first {self._most:,} of {len(rows):,} rows. --json has all." if len(rows) > self._most else ""
        return [Table([_HEADINGS.get(key, key.replace("_", " ")) for key in columns], cells, labels, note)]

    def groups(self, rows: list[Row], dimension: Dimension) -> list[Table]:
        """The calls of each model, or of each value of a tag."""
        label, chosen = "model" if dimension == MODEL else "value", self._foremost(rows)
        counts = [key for key in (*_RANKINGS, "unpriced_calls") if any(row[key] for row in rows)]
        figures = dict.fromkeys(("calls", *counts, "prompt_tokens"), _number)
        shown = [row | {"cost": _cost(row)} for row in chosen]
        tables = self.of(shown, 1, **{label: name}, **figures, cache_hit_rate=percent, cost=str)
        for table in tables:
            table.dimension, table.values = dimension, [row[label] for row in chosen]
            if len(chosen) < len(rows):
                rest = sum(row["calls"] for row in rows) - sum(row["calls"] for row in chosen)
                table.note = (
                    f"These {len(chosen):,} of {len(rows):,} have the most spend, cuts, refusals or cache breaks. "
                    f"The rest made {counted(rest, 'call')}, and --json has them all."
                )
            if "unpriced_calls" in counts and len(rows) > 1:
                table.ranking = "The rows are ranked by the part of their cost that is known."
        return tables

    def _foremost(self, rows: list[Row]) -> list[Row]:
        if len(rows) <= self._most:
            return rows
        return [rows[position] for position in sorted(by_interest(rows)[: self._most])]


def by_interest(rows: list[Row]) -> list[int]:
    """The positions of a table's rows: the first by each ranking in turn, then the second by each, and so on."""
    rankings = [list(range(len(rows)))]
    for key in _RANKINGS:
        figures = [row[key] for row in rows]
        rankings.append(sorted(itertools.compress(rankings[0], figures), key=figures.__getitem__, reverse=True))
    in_turn = itertools.chain.from_iterable(itertools.zip_longest(*rankings))
    return [position for position in dict.fromkeys(in_turn) if position is not None]
