"""What a report keeps of one record."""

import functools
from decimal import Decimal
from typing import NamedTuple

from ctxbudget.core.size import SECTIONS
from ctxbudget.ledger.line import Line, SummaryLine, UsageLine
from ctxbudget.ledger.prices import BUCKETS
from ctxbudget.reports.facts import Kind, kind_of, kind_of_summary, size_sent
from ctxbudget.reports.reader import CONVERSATION_TAG
from ctxbudget.reports.times import milliseconds

MONEY_PLACES = 15
"""Dollars are held as whole numbers of this decimal place, so that sums are exact."""
FULL = 10**6
"""The `fill` of a call that takes all of its room."""
STAGES = ("requested", "sent", "actual")
AMOUNTS = (
    *("prompt", "cache_read", "cache_write", "output"),
    *("counted", "bound", "size", "fill"),
    *("prefix_lost", "cost", "cost.summaries"),
    *(f"cost.{bucket}" for bucket in BUCKETS),
    *(f"{section}.{stage}" for section in SECTIONS for stage in STAGES),
)
"""`counted` and `bound` are our count of what was sent, and `size` the best figure for it. `prefix_lost` are the
tokens of the previous prompt that new cuts changed, whether or not those were cached."""


class Entry(NamedTuple):
    """One call, or one of the summarizer.

    Attributes:
        conversation: What tells its conversation from others, as far as its tags do.
        amounts: In the order of AMOUNTS.
        new_cuts: The items and the tokens of each.
    """

    time: int
    kind: Kind
    tags: dict[str, str]
    conversation: str
    amounts: list[int]
    new_cuts: tuple[tuple[int, int], ...]


def entries_of(line: Line) -> list[Entry]:
    """That of a record's call, and one for each summary that was paid for."""
    kind, tags = _shared(kind_of(line)), line["tags"]
    new_cuts = tuple([(cut["count"], cut["tokens"]) for cut in line["cuts"] if cut["new"]])
    call = Entry(milliseconds(line["time"]), kind, tags, _conversation(tags), _amounts(line, kind), new_cuts)
    paid = [summary for summary in line["summaries"] if summary["cost"] or summary["usage"]]
    return [call, *(_of_summary(call, summary, line) for summary in paid)]


def _of_summary(call: Entry, summary: SummaryLine, line: Line) -> Entry:
    cost = _money(summary["cost"])
    known = dict(zip(AMOUNTS, _usage(summary["usage"]), strict=False)) | {"cost": cost, "cost.summaries": cost}
    return call._replace(
        kind=kind_of_summary(summary, line), amounts=[known.get(name, 0) for name in AMOUNTS], new_cuts=()
    )


@functools.lru_cache(maxsize=1024)
def _shared(kind: Kind) -> Kind:
    """One object for equal kinds, which then passes between processes only once in a batch."""
    return kind


def _conversation(tags: dict[str, str]) -> str:
    return repr(sorted([tag for tag in tags.items() if CONVERSATION_TAG.fullmatch(tag[0])] or tags.items()))


def _usage(usage: UsageLine | None) -> list[int]:
    if usage is None:
        return [0, 0, 0, 0]
    read, written = usage["cache_read"], usage["cache_write"]
    return [usage["input"] + read + written, read, written, usage["output"]]


def _amounts(line: Line, kind: Kind) -> list[int]:
    """Each statement gives one line of AMOUNTS."""
    sent, size, buckets = line["sent"], size_sent(line), line["cost_by_bucket"] or {}
    prefix_lost = max([cut["cache_lost"] for cut in line["cuts"]]) if "prefix_cut" in kind.facts else 0
    amounts = _usage(line["usage"])
    amounts += (sent["tokens"], sent["upper"], size, size * FULL // (line["room"] or 1)) if sent else (0, 0, 0, 0)
    amounts += prefix_lost, _money(line["cost"]), 0
    amounts += map(_money, map(buckets.get, BUCKETS))
    for use in map(line["sections"].get, SECTIONS):
        amounts += (use["requested"], use["sent"] or 0, use["actual"] or 0) if use else (0, 0, 0)
    return amounts


def _money(dollars: str | None) -> int:
    return int(Decimal(dollars).scaleb(MONEY_PLACES)) if dollars else 0
