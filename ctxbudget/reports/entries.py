"""What a report keeps of one record."""

import functools
from decimal import Decimal
from typing import NamedTuple

from ctxbudget.core.size import SECTIONS
from ctxbudget.ledger.line import Line, SummaryLine, UsageLine
from ctxbudget.ledger.prices import BUCKETS
from ctxbudget.reports.facts import CallKind, kind_of, kind_of_summary, section_over_ceiling, size_sent
from ctxbudget.reports.reader import CONVERSATION_TAG
from ctxbudget.reports.times import milliseconds

MONEY_PLACES = 15
"""Dollars are held as whole numbers of this decimal place, so that sums are exact."""
DOLLAR: int = 10**MONEY_PLACES
FULL = 10**6
"""The `fill` of a call that takes all of its room."""
_ONLY_SPEND = ("metered: ", "background_settled")
"""The events of records that have a cost, but no context for the budget to hold."""
STAGES = ("requested", "sent", "actual")
AMOUNTS = (
    *("prompt", "cache_read", "cache_write", "output"),
    *("counted", "bound", "size", "fill"),
    "over_ceiling",
    *("prefix_lost", "removed", "cut_before", "cut_now", "new"),
    *("cost", "cost.summaries", "own_summaries"),
    *(f"cost.{bucket}" for bucket in BUCKETS),
    *(f"{section}.{stage}" for section in SECTIONS for stage in STAGES),
)
"""Those whose names do not say it:

counted, bound, size    Our count of what was sent, its upper bound, and the best figure for it.
over_ceiling            The tokens by which a section passed its ceiling.
prefix_lost             The tokens of the previous prompt that new cuts changed, whether or not those were cached.
removed                 What all cuts took or would take, in the provider's tokens.
cut_before, cut_now     What the old and the new cuts took, by our count.
new                     What the previous call had not sent, in the provider's tokens. 0 if the log does not say.
own_summaries           What the call's summaries cost. Each of those is also an entry of its own.
"""


class Entry(NamedTuple):
    """One call, or one of the summarizer.

    Attributes:
        conversation: What tells its conversation from others, as far as its tags do.
        amounts: In the order of AMOUNTS.
        new_cuts: The items and the tokens of each.
        unpriced_id: That of its record, if it has no cost. Another entry then `settles` it if it was a background call.
    """

    time: int
    kind: CallKind
    tags: dict[str, str]
    conversation: str
    amounts: list[int]
    new_cuts: tuple[tuple[int, int], ...]
    unpriced_id: str | None = None
    settles: str | None = None


def entries_of(line: Line, model: str | None = None) -> list[Entry]:
    """That of a record's call, and one for each summary that was paid for. With a `model`, only that model's."""
    kind, tags = _shared(kind_of(line)), line["tags"]
    new_cuts = tuple([(cut["count"], cut["tokens"]) for cut in line["cuts"] if cut["new"]])
    call = Entry(milliseconds(line["time"]), kind, tags, _conversation(tags), _amounts(line, kind), new_cuts)
    call = call._replace(unpriced_id=line["id"] if "unpriced" in kind.facts else None, settles=line.get("settles"))
    if line["status"] != "refused" and any(event.startswith(_ONLY_SPEND) for event in line["events"]):
        facts = kind.facts & {"priced", "unpriced"}
        call = call._replace(kind=_shared(CallKind(line["model"], facts)))
    paid = [summary for summary in line["summaries"] if summary["cost"] or summary["usage"]]
    entries = [call, *(_of_summary(call, summary, line) for summary in paid)]
    return [each for each in entries if model in (None, each.kind.model)]


def _of_summary(call: Entry, summary: SummaryLine, line: Line) -> Entry:
    cost = _money(summary["cost"])
    known = dict(zip(AMOUNTS, _usage(summary["usage"]), strict=False)) | {"cost": cost, "cost.summaries": cost}
    return call._replace(
        kind=kind_of_summary(summary, line), amounts=[known.get(name, 0) for name in AMOUNTS], new_cuts=()
    )


@functools.lru_cache(maxsize=1024)
def _shared(kind: CallKind) -> CallKind:
    """One object for equal kinds, which then passes between processes only once in a batch."""
    return kind


def _conversation(tags: dict[str, str]) -> str:
    return repr(sorted([tag for tag in tags.items() if CONVERSATION_TAG.fullmatch(tag[0])] or tags.items()))


def _usage(usage: UsageLine | None) -> list[int]:
    if usage is None:
        return [0, 0, 0, 0]
    read, written = usage["cache_read"], usage["cache_write"]
    return [usage["input"] + read + written, read, written, usage["output"]]


def _amounts(line: Line, kind: CallKind) -> list[int]:
    """Each statement gives one line of AMOUNTS."""
    sent, size, buckets = line["sent"], size_sent(line), line["cost_by_bucket"] or {}
    prefix_lost = max([cut["cache_lost"] for cut in line["cuts"]], default=0)
    before, now = (sum([cut["tokens"] for cut in line["cuts"] if cut["new"] == new]) for new in (False, True))
    amounts = _usage(line["usage"])
    amounts += (sent["tokens"], sent["upper"], size, size * FULL // (line["room"] or 1)) if sent else (0, 0, 0, 0)
    amounts.append(section_over_ceiling(line)[1] if kind.over_ceiling else 0)
    removed, local = _removed(line, before + now, size), line.get("local")
    whole = size if line["mode"] == "observe" else size + removed
    amounts += prefix_lost, removed, before, now, local["new"] * whole // (local["tokens"] or 1) if local else 0
    amounts += _money(line["cost"]), 0, sum([_money(summary["cost"]) for summary in line["summaries"]])
    amounts += map(_money, map(buckets.get, BUCKETS))
    for use in map(line["sections"].get, SECTIONS):
        amounts += (use["requested"], use["sent"] or 0, use["actual"] or 0) if use else (0, 0, 0)
    return amounts


def _removed(line: Line, tokens_cut: int, size: int) -> int:
    requested, sent = line["requested"], line["sent"]
    if not (tokens_cut and requested and sent):
        return 0
    if line["mode"] == "observe" and (local := line.get("local")):
        return min(tokens_cut * size // (local["tokens"] or 1), size)
    removed = min(tokens_cut, sent["tokens"]) if line["mode"] == "observe" else requested["tokens"] - sent["tokens"]
    return max(removed * size // (sent["tokens"] or 1) if sent["level"] == "local" else removed, 0)


def _money(dollars: str | None) -> int:
    return int(Decimal(dollars).scaleb(MONEY_PLACES)) if dollars else 0
