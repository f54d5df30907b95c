"""What one record shows: all that a report counts calls by."""

import functools
import math
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Literal, NamedTuple

from ctxbudget.core.loading import OF_THE_ROOM, WORTH_DEFERRING
from ctxbudget.core.money import dollars
from ctxbudget.core.size import NEVER_CUT, SECTIONS
from ctxbudget.formats import APIS, format_named
from ctxbudget.formats.rejections import BAD_REQUEST
from ctxbudget.ledger.line import Line, SectionLine, SummaryLine

Fact = Literal[
    "call",  # Any but the summarizer's.
    "sent",  # It was counted, and not refused.
    "uncounted",
    "has_usage",
    "priced",
    "unpriced",  # It was probably billed, but at what is not known.
    "no_forecast",  # It has a cost, though its model had no price beforehand.
    "unpriced_summary",
    "observed",
    "refused",
    "would_refuse",
    "cut",  # A cut was made on this call.
    "would_cut",
    "carries_cuts",  # It went out with cuts, new or old.
    "has_cuts",  # The same, or in observe mode it would have.
    "prefix_cut",  # Its new cut changed what the call before had sent.
    "history_dropped",  # Its new cut dropped history, with neither summaries nor recall switched on.
    "defers_tools",  # It went out with an index in the place of some tools.
    "many_tools",  # It did not, though `defer_tools` would have had it so.
    "load_lost_cache",  # A load changed its tools.
    "cache_break",
    "repeating",  # Its newest steps made the same call, with the same result, many times.
    "uncached",  # It neither read from the provider's cache nor wrote to it.
    "client_summary",  # It asked for a summary of the client's own history, so it may pass the room.
    "over_room",
    "over_ceiling",
    "rejected",  # The server answered with an error.
    "failed",  # No answer came.
    "truncated",
    "too_long",
    "too_long_at_first",  # It was cut, and sent again.
    "maybe_too_long",
]

COUNTED_AS: dict[str, Fact] = {
    "refused": "refused",
    "cut": "cut",
    "would_refuse": "would_refuse",
    "would_cut": "would_cut",
    "cache_breaks": "cache_break",
}
"""By their keys in JSON, the facts that both the tables and the timeline count."""

ANY_SECTION = "-"
"""That of a refusal which has nothing to do with size."""
_AMOUNT = re.compile(r"\d{1,18}(\.\d+)?")
_CEILING_TOLERANCE = 1.05
"""An enforced ceiling is held by a split into sections that is only this good."""
LARGE_SHARES = dict.fromkeys(NEVER_CUT, 0.3) | {"retrieval": 0.5, "tool_results": 0.5}
"""The share of the room from which a section crowds out the rest. History is expected to fill it."""
_SIZE_IS_NOT_OURS = ("truncated_by_server", "usage_includes_server_work")
"""Events after which usage does not give the size of what was sent."""


class ReachedCap(NamedTuple):
    """An allowance as it stood when it refused a call. The fields are those of `CapLine`."""

    name: str
    unit: str
    owner: tuple[tuple[str, str | None], ...]
    limit: str
    spent: str
    resets: str | None


class CallKind(NamedTuple):
    """All about a call that is not an amount. Many calls share one.

    Attributes:
        level: That of its count, if usage shows how good the count was.
        ceilings: In the order of SECTIONS.
        new_cuts: The section, action and reason of each.
        over_ceiling: The section that was sent over its ceiling.
        crowding: The section that crowds out the rest, and the tool whose results are most of it.
        just_loaded: If it was made to answer a call of `load_tools`, the tools that this loaded.
        counts_cuts_again: Release 0.1 wrote it, and counted a cleared result in full again when it was dropped.
    """

    model: str
    facts: frozenset[Fact]
    status: str = ""
    error: str | None = None
    events: tuple[str, ...] = ()
    level: str | None = None
    room: int = 0
    compact_at: float = 0
    ceilings: tuple[int | None, ...] = ()
    refusal: tuple[str, str] | None = None
    cache_break: tuple[str, str, str] | None = None
    new_cuts: tuple[tuple[str, str, str], ...] = ()
    over_ceiling: str | None = None
    crowding: tuple[str, str | None] | None = None
    counts_cuts_again: bool = False
    cap: ReachedCap | None = None
    just_loaded: tuple[str, ...] | None = None


def kind_of(line: Line) -> CallKind:
    """That of a call."""
    sent, broken, sections = line["sent"], line["cache_break"], line["sections"]
    new_cuts = tuple([(cut["section"], cut["action"], cut["reason"]) for cut in line["cuts"] if cut["new"]])
    over_ceiling = section_over_ceiling(line)[0] if sent and not _goes_whole(line) else None
    is_comparable = sent and line["actual"] and line["status"] == "ok" and not line["events"]
    return CallKind(
        model=line["model"],
        facts=frozenset([*_of_the_budget(line, over_ceiling), *_of_the_tools(line), *_of_the_reply(line)]),
        status=line["status"],
        error=line["error"],
        events=tuple(line["events"]),
        level=sent["level"] if sent and is_comparable else None,
        room=line["room"] or 0,
        compact_at=line["compact_at"],
        ceilings=tuple([sections[name]["budgeted"] if name in sections else None for name in SECTIONS]),
        refusal=_refusal(line),
        cache_break=(broken["section"], broken["where"], broken["change"]) if broken else None,
        new_cuts=new_cuts,
        over_ceiling=over_ceiling,
        crowding=_crowding(line),
        cap=_reached_cap(line),
        just_loaded=None if (loaded := line.get("just_loaded")) is None else tuple(loaded),
        counts_cuts_again="too_long" not in line and any(cut[:2] == ("tool_results", "dropped") for cut in new_cuts),
    )


def kind_of_summary(summary: SummaryLine, line: Line) -> CallKind:
    """That of a call of the summarizer, which counts toward the spend on its own model and nothing else."""
    return CallKind(summary["model"] or line["model"], frozenset(["unpriced" if summary["cost"] is None else "priced"]))


def size_sent(line: Line) -> int:
    """The tokens that went out, by the provider's usage where that shows them, or else by our count."""
    if line["actual"] and not any(event in _SIZE_IS_NOT_OURS for event in line["events"]):
        return line["actual"]
    return line["sent"]["tokens"] if line["sent"] else 0


def _refusal(line: Line) -> tuple[str, str] | None:
    if refusal := line["refusal"]:
        return refusal["section"], refusal["cause"]
    return (ANY_SECTION, stop) if (stop := line.get("stop")) else None


def _reached_cap(line: Line) -> ReachedCap | None:
    """Release 0.2 did not say which it was. It is then taken to be that with the least share left."""
    if line.get("stop") != "cap" or not (caps := line.get("caps")):
        return None
    cap = min(caps, key=lambda each: (not each.get("reached"), _amount(each["left"]) / (_amount(each["limit"]) or 1)))
    limit, spent = (dollars(_amount(each)) for each in (cap["limit"], cap["spent"]))
    return ReachedCap(cap["name"], cap["unit"], tuple(cap["owner"].items()), limit, spent, cap["resets"])


def _amount(text: str) -> Decimal:
    return Decimal(text if _AMOUNT.fullmatch(text) else 0)


def _goes_whole(line: Line) -> bool:
    return "client_summary" in line["events"]


def _of_the_budget(line: Line, over_ceiling: str | None) -> Iterator[Fact]:
    yield "call"
    if is_observed := line["mode"] == "observe":
        yield "observed"
    if "repeating" in line["events"]:
        yield "repeating"
    if line["refusal"] or line.get("stop"):
        yield "would_refuse" if is_observed else "refused"
    if line["sent"] and line["room"] is not None:
        yield "sent"
        if size_sent(line) > line["room"]:
            yield "client_summary" if _goes_whole(line) else "over_room"
    elif any(event.startswith("not_counted") for event in line["events"]):
        yield "uncounted"
    if over_ceiling:
        yield "over_ceiling"
    if line["cache_break"]:
        yield "cache_break"
    for cut in line["cuts"]:
        yield "has_cuts"
        if cut["new"]:
            yield "would_cut" if is_observed else "cut"
        if not is_observed:
            yield "carries_cuts"
            if cut["cache_lost"]:
                yield "prefix_cut"
            if (
                cut["new"]
                and (cut["section"], cut["action"]) == ("history", "dropped")
                and not _has_summaries_or_recall(line)
            ):
                yield "history_dropped"


def _of_the_tools(line: Line) -> Iterator[Fact]:
    if cuts := [cut for cut in line["cuts"] if cut["action"] == "deferred"]:
        if line["mode"] != "observe":
            yield "defers_tools"
            if cuts[0]["cache_lost"]:
                yield "load_lost_cache"
    elif (tools := line["sections"].get("tools")) and _would_be_deferred(tools, line):
        yield "many_tools"


def _would_be_deferred(tools: SectionLine, line: Line) -> bool:
    """As far as a record shows it. It has neither the number of tools nor their names."""
    is_held_by_server = line["sent"] and line.get("local", True) is None
    if is_held_by_server or any(event.startswith("tools_not_deferred") for event in line["events"]):
        return False
    if (tokens := tools["requested"]) > min(OF_THE_ROOM * (line["room"] or math.inf), tools["budgeted"] or math.inf):
        return True
    return tokens >= WORTH_DEFERRING and _has_own_deferral(line["api"], line["model"])


@functools.lru_cache(maxsize=256)
def _has_own_deferral(api: str, model: str) -> bool:
    return api in APIS and format_named(api).defers_for(model)


def _has_summaries_or_recall(line: Line) -> bool:
    """Older logs show only a summary that was written or tried."""
    tried = bool(line["summaries"]) or any(event.startswith("summary_") for event in line["events"])
    return line.get("summaries_or_recall", tried)


def _of_the_reply(line: Line) -> Iterator[Fact]:
    if line["cost"] is not None:
        yield "priced"
        if line["forecast"] is None:
            yield "no_forecast"
    elif line["status"] not in ("refused", "failed") or line["usage"]:
        yield "unpriced"
    if any(summary["cost"] is None for summary in line["summaries"]):
        yield "unpriced_summary"
    if usage := line["usage"]:
        yield "has_usage"
        if not usage["cache_read"] and not usage["cache_write"]:
            yield "uncached"
    if line["status"] == "failed":
        yield "rejected" if line.get("too_long") or (line["error"] or "")[-3:].isdigit() else "failed"
    if "truncated_by_server" in line["events"]:
        yield "truncated"
    if line.get("too_long") or "overflow_not_recovered" in line["events"]:
        yield "too_long"
    elif "overflow_retried" in line["events"]:
        yield "too_long_at_first"
    elif "too_long" not in line and (line["error"] or "").endswith(tuple(f" {status}" for status in BAD_REQUEST)):
        yield "maybe_too_long"  # Release 0.1 did not log why a request was rejected.


def section_over_ceiling(line: Line) -> tuple[str | None, int]:
    """The first section that was sent over its ceiling, and by how many tokens."""
    sections, tolerance = line["sections"], 1 if line["mode"] == "observe" else _CEILING_TOLERANCE
    for name, use in sections.items():
        if use["budgeted"] is not None:
            results = sections.get("tool_results") if name == "history" else None
            shared = results["sent"] if results and results["budgeted"] is None else 0
            if (tokens := (use["sent"] or 0) + (shared or 0)) > use["budgeted"] * tolerance:
                return name, tokens - use["budgeted"]
    return None, 0


def _crowding(line: Line) -> tuple[str, str | None] | None:
    for name, share in LARGE_SHARES.items():
        if (use := line["sections"].get(name)) and (use["sent_share"] or 0) >= share:
            tool = None if name in NEVER_CUT else line.get("largest_tool")
            return name, tool["name"] if tool and 2 * tool["tokens"] > (use["sent"] or 0) else None
    return None
