"""The report's wording and order, as parts that the terminal and the page both show."""

from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

_TAG_ROWS = 15


@dataclass
class Table:
    """Rows of text. The first `labels` columns are names, and the rest figures."""

    columns: list[str]
    rows: list[list[str]]
    labels: int = 1


@dataclass
class Part:
    """One question and its answer. `chart` names the picture that goes with it."""

    title: str
    lead: str
    tables: list[Table] = field(default_factory=list)
    chart: str | None = None
    note: str = ""


def percent(share: float | None) -> str:
    """A share, or a dash where it is not known."""
    return "-" if share is None else f"{share:.1%}"


def money(amount: str | Decimal | None) -> str:
    """Dollars, with enough digits to show a small amount."""
    if amount is None:
        return "unknown"
    value = Decimal(amount)
    return f"${value:,.{2 if value >= 10 or not value else 4 if value >= Decimal('0.01') else 6}f}"


def counted(number: int, noun: str) -> str:
    """A number and its noun."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def scope(report: dict[str, Any]) -> str:
    """What the report covers."""
    text = counted(report["calls"], "call")
    if report["calls"]:
        text += f", {report['from'][:19]} to {report['to'][:19]} UTC".replace("T", " ", 2)
    if report["filtered_out"]:
        text += f". Left out by tag: {report['filtered_out']:,}"
    if report["skipped_lines"]:
        text += f". Skipped {counted(report['skipped_lines'], 'torn or foreign line')}"
    return text + "."


def _table(rows: list[dict[str, Any]], labels: int, **columns: Any) -> list[Table]:
    """A table with a column for each keyword, whose value formats that key. No rows give no table."""
    cells = [[show(row[key]) for key, show in columns.items()] for row in rows]
    return [Table([key.replace("_", " ") for key in columns], cells, labels)] if rows else []


def _groups(rows: list[dict[str, Any]], label: str) -> list[Table]:
    number = "{:,}".format
    figures = {"calls": number, "refused": number, "cut": number, "prompt_tokens": number}
    return _table(rows, 1, **{label: str}, **figures, cache_hit_rate=percent, cost=money)


def _holding(report: dict[str, Any]) -> Part:
    holding, number = report["holding"], "{:,}".format
    headroom = holding["headroom"]
    troubled = holding["refused"] or holding["over_room"]
    lead = (
        f"{'Not always' if troubled else 'Yes'}: {number(holding['refused'])} refused, {number(holding['cut'])} cut "
        f"and {number(holding['over_room'])} sent over the room. Headroom was {percent(headroom['median'])} at the "
        f"median, {percent(headroom['p95'])} at p95 and {percent(headroom['least'])} at the least."
    )
    tables = [
        *_table([{"ended_as": k, "calls": n} for k, n in holding["statuses"].items()], 1, ended_as=str, calls=number),
        *_table(
            [{**r, "refused_for": r["section"]} for r in holding["refusals"]],
            2,
            refused_for=str,
            cause=str,
            calls=number,
        ),
        *_table(holding["cuts"], 3, section=str, action=str, reason=str, times=number, items=number, tokens=number),
        *_table(holding["events"], 1, event=str, calls=number),
    ]
    note = "Each cut is counted once, when it is made. Tokens removed are not money saved: a cut also costs cache."
    if holding["observed"]:
        note += f" In observe mode ({counted(holding['observed'], 'call')}), cuts and refusals are hypothetical."
    return Part("Is the budget holding?", lead, tables, note=note)


def parts(report: dict[str, Any]) -> list[Part]:
    """The report's answers, in order."""
    cache, spend, number = report["cache"], report["spend"], "{:,}".format
    shares = dict.fromkeys(("budgeted", "requested", "sent", "actual"), percent)
    errors = {"median": percent, "p95": percent, "bias": "{:+.1%}".format, "bound_held": percent}
    breaks = sum(row["calls"] for row in cache["broken_by_caller"])
    unpriced = f" Not included: {counted(spend['unpriced_calls'], 'call')} with no known usage or price."
    buckets = [{"bucket": name, "cost": amount} for name, amount in spend["by_bucket"].items()]
    return [
        _holding(report),
        Part(
            "Where does the room go?",
            "Each section's mean share of the room.",
            _table(report["sections"], 1, section=str, **shares),
            "sections",
            "Providers report only a total, so the actual split is apportioned by the local count.",
        ),
        Part("The window over time", "Prompt tokens by section, in the order of the calls.", chart="timeline"),
        Part(
            "How good is the count?",
            "The count before the call against the provider's usage." if report["count_error"] else "No usage yet.",
            _table(report["count_error"], 2, model=str, level=str, calls=number, **errors),
        ),
        Part(
            "Is the cache working?",
            f"{percent(cache['hit_rate'])} of prompt tokens were read from the cache. Cuts broke it on "
            f"{counted(cache['broken_by_cuts'], 'call')}, at a cost of {number(cache['tokens_lost_to_cuts'])} cached "
            f"tokens. Changes in the caller's own prefix broke it on {counted(breaks, 'call')}.",
            _table(cache["broken_by_caller"][:_TAG_ROWS], 3, section=str, where=str, change=str, calls=number),
        ),
        Part(
            "What did it cost?",
            f"In all: {money(spend['total'])}." + (unpriced if spend["unpriced_calls"] else ""),
            [*_table(buckets, 1, bucket=str, cost=money), *_groups(spend["by_model"], "model")],
            "spend" if buckets else None,
        ),
        *(
            Part(
                f"By {tag}",
                f"The {_TAG_ROWS} that cost most." if len(rows) > _TAG_ROWS else "",
                _groups(rows[:_TAG_ROWS], "value"),
            )
            for tag, rows in report["tags"].items()
        ),
    ]
