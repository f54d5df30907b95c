"""What a report keeps of one record."""

import functools
import re
from decimal import Decimal
from typing import NamedTuple

from ctxbudget.core.size import SECTIONS
from ctxbudget.ledger.line import Line
from ctxbudget.ledger.prices import BUCKETS
from ctxbudget.reports.facts import Kind, kind_of, kind_of_summary, size_sent
from ctxbudget.reports.times import milliseconds

MONEY_PLACES = 15
"""Dollars are held as whole numbers of this decimal place, so that sums are exact."""
FULL = 10**6
"""The `fill` of a call that takes all of its room."""
STAGES = ("requested", "sent", "actual")
AMOUNTS = (
    *("prompt", "cache_read", "cache_write", "output", "counted", "bound", "size", "fill", "cost"),
    *(f"cost.{bucket}" for bucket in BUCKETS),
    *(f"{section}.{stage}" for section in SECTIONS for stage in STAGES),
)
"""`counted` and `bound` are our count of what was sent, and `size` the best figure for it."""
CONVERSATION_TAG = re.compile(r"(conversation|conv|session|thread|chat|run)([_.-]?id)?", re.IGNORECASE)


class Entry(NamedTuple):
    """One call.

    Attributes:
        conversation: What tells its conversation from others, as far as its tags do.
        amounts: In the order of AMOUNTS.
        new_cuts: The items and the tokens of each.
        prefix_lost: The tokens of the previous prompt that its cuts changed, whether or not those were cached.
        summaries: The kind and the cost of each call of the summarizer that was paid for.
    """

    time: int
    kind: Kind
    tags: dict[str, str]
    conversation: str
    amounts: list[int]
    new_cuts: tuple[tuple[int, int], ...]
    prefix_lost: int
    summaries: list[tuple[Kind, int]]


def entry_of(line: Line) -> Entry:
    """That of a record."""
    kind, cuts = _shared(kind_of(line)), line["cuts"]
    paid = [summary for summary in line["summaries"] if summary["cost"] or summary["usage"]]
    return Entry(
        time=milliseconds(line["time"]),
        kind=kind,
        tags=line["tags"],
        conversation=_conversation(line["tags"]),
        amounts=_amounts(line),
        new_cuts=tuple([(cut["count"], cut["tokens"]) for cut in cuts if cut["new"]]),
        prefix_lost=max([cut["cache_lost"] for cut in cuts]) if "prefix_cut" in kind.facts else 0,
        summaries=[(kind_of_summary(summary, line), _money(summary["cost"])) for summary in paid],
    )


@functools.lru_cache(maxsize=1024)
def _shared(kind: Kind) -> Kind:
    """One object for equal kinds, which then passes between processes only once in a batch."""
    return kind


def _conversation(tags: dict[str, str]) -> str:
    return repr(sorted([tag for tag in tags.items() if CONVERSATION_TAG.fullmatch(tag[0])] or tags.items()))


def _amounts(line: Line) -> list[int]:
    sent, usage, size, buckets = line["sent"], line["usage"], size_sent(line), line["cost_by_bucket"] or {}
    amounts = [0, 0, 0, 0]
    if usage:
        read, written = usage["cache_read"], usage["cache_write"]
        amounts = [usage["input"] + read + written, read, written, usage["output"]]
    amounts += (sent["tokens"], sent["upper"], size, size * FULL // (line["room"] or 1)) if sent else (0, 0, 0, 0)
    amounts += map(_money, (line["cost"], *map(buckets.get, BUCKETS)))
    for use in map(line["sections"].get, SECTIONS):
        amounts += (use["requested"], use["sent"] or 0, use["actual"] or 0) if use else (0, 0, 0)
    return amounts


def _money(dollars: str | None) -> int:
    return int(Decimal(dollars).scaleb(MONEY_PLACES)) if dollars else 0
