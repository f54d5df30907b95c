"""What in a log needs attention, for whom and since when, and what to do about it."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ctxbudget.core.notes import counted
from ctxbudget.reports import caps
from ctxbudget.reports import finding_costs as costs
from ctxbudget.reports.caching import cache_rule
from ctxbudget.reports.calls import Calls, Dimension
from ctxbudget.reports.facts import CallKind, Fact
from ctxbudget.reports.times import iso, minute
from ctxbudget.reports.verdict import TROUBLES
from ctxbudget.reports.words import estimated, listed, money, name, percent

_FEWEST_CALLS, _SMALLEST_SHARE, _MANY_CALLS = 3, 0.01, 50
"""A pattern takes three calls. It also takes a hundredth of all calls, unless it has fifty."""
_FEWEST_CUTS = 8
"""A conversation is cut too often if it has this many cuts, on more than half of its calls."""
_MOST_NAMED, _MOSTLY = 3, 0.8
"""A finding is for up to three values of a tag, or mostly for one that has this share of its calls."""

_CROWDING = {
    "system": ("The system prompt", "It is never cut. Shorten it, or move reference text into retrieval()."),
    "tools": ("The list of tools", "Send only the tools that a step needs, or set `budget.tools` and `defer_tools`."),
    "memory": ("Memory", "It is never cut. Keep less in memory(), or mark the rest with retrieval()."),
    "retrieval": ("Retrieval", "Retrieve less, or set `budget.retrieval`, which keeps the best chunks."),
    "tool_results": ("Tool output", "Return less, such as one page at a time, or set `budget.tool_results`."),
}
_AFTER_A_STOP = {
    "cap": "`ctxbudget spend` shows who has used what.",
    "tools": "Set `defer_tools = true`, or send fewer tools. `ctxbudget count --by tool` gives the largest.",
    "max_repeats": "See why the tool keeps giving that result. If the agent is meant to poll, raise `max_repeats`.",
    "store": "Bring the store back, or set `fail_open` to send calls unchecked while it is down.",
}
_SAVINGS: tuple[tuple[str, Fact, str], ...] = (("saved", "cut", "cost"), ("would_save", "would_cut", "would cost"))
_KEEP_IT_LAST = "Move it into the newest user message, so that all before it stays the same."
_COSTS_OF_TROUBLES = {"truncated": costs.FORGOTTEN, "too_long_at_first": costs.DELAYED, "uncounted": costs.NOT_KNOWN}
"""Besides those of an excess. The other troubles leave a call unanswered, and so unbilled."""


class _Found(NamedTuple):
    """If its statement names the `owners` of a cap, nobody else is looked for to blame."""

    kind: str
    calls: Calls
    statement: str
    remedy: str
    cost: costs.Cost
    owners: list[dict[str, str | None]] | None = None


class _Whom(NamedTuple):
    """Models or values of a tag, which have so many `calls` in all. If it `is_partial`, others are affected too."""

    dimension: Dimension
    values: list[str | None]
    calls: int
    is_partial: bool

    def __str__(self) -> str:
        label = "model" if self.dimension.tag is None else name(self.dimension.tag)
        return f"{'mostly for' if self.is_partial else 'for'} {label} {listed(list(map(name, self.values)))}"


def findings(calls: Calls, saving: Mapping[str, Any], dimensions: Sequence[Dimension]) -> list[dict[str, Any]]:
    """The dearest first, and of equal cost the gravest. `concerns` has the model or tag values that it is for."""
    patterns = [*_cache_breaks(calls), *_no_caching(calls), *_cut_too_often(calls), *_crowding(calls)]
    patterns += [*_many_tools(calls), *_loads(calls)]
    fewest = max(_FEWEST_CALLS, min(_MANY_CALLS, _SMALLEST_SHARE * len(calls)))
    common = sorted((each for each in patterns if len(each.calls) >= fewest), key=lambda each: -len(each.calls))
    found = [*_troubles(calls), *_caps(calls), *_negative_saving(calls, saving)]
    found += [*_repeats(calls), *_history_dropped(calls), *common, *_unpriced(calls)]
    found.sort(key=lambda each: (each.cost.dollars is None, -(each.cost.dollars or 0)))
    sizes = {each: {value: len(part) for value, part in calls.by(each).items()} for each in dimensions if found}
    return [_described(each, sizes) for each in found]


def _described(found: _Found, sizes: dict[Dimension, dict[str | None, int]]) -> dict[str, Any]:
    times = found.calls.table.columns["time"]
    first, last = iso(times[found.calls.rows[0]]), iso(times[found.calls.rows[-1]])
    whom = _concerned(found.calls, sizes) if found.owners is None else None
    concerns = [(whom.dimension.tag, value) for value in whom.values] if whom else []
    for tag, value in dict.fromkeys(each for owner in found.owners or () for each in owner.items()):
        concerns += [(tag, value)] if value in sizes.get(Dimension(tag), ()) and len(concerns) < _MOST_NAMED else []
    when = f"at {minute(first)}" if minute(first) == minute(last) else f"since {minute(first)}, last at {minute(last)}"
    statement = f"{found.statement[0].upper()}{found.statement[1:]}{f', {whom}' if whom else ''}"
    return {
        "kind": found.kind,
        "calls": len(found.calls),
        "cost": None if found.cost.dollars is None else estimated(found.cost.dollars),
        "since": first,
        "until": last,
        "concerns": [{"tag": tag, "value": value} for tag, value in concerns],
        "text": f"{statement}, {when} UTC. {found.cost.text}",
        "remedy": found.remedy,
    }


def _concerned(calls: Calls, sizes: dict[Dimension, dict[str | None, int]]) -> _Whom | None:
    """The few values that best single out some calls, given how many calls each value has in all."""
    candidates = []
    for dimension, of_value in sizes.items():
        affected = Counter({value: len(part) for value, part in calls.by(dimension).items()})
        ((top, number),) = affected.most_common(1)
        if len(affected) <= _MOST_NAMED and len(affected) < len(of_value):
            values = [value for value, _ in affected.most_common()]
            candidates.append(_Whom(dimension, values, sum(of_value[value] for value in values), is_partial=False))
        elif number >= _MOSTLY * len(calls) and of_value[top] < _MOSTLY * sum(of_value.values()):
            candidates.append(_Whom(dimension, [top], of_value[top], is_partial=True))
    return min(candidates, key=lambda whom: (len(whom.values), whom.is_partial, whom.calls), default=None)


def _troubles(calls: Calls) -> Iterator[_Found]:
    for trouble in TROUBLES:
        is_refusal = trouble.fact in ("refused", "would_refuse")
        for stop, affected in calls.having(trouble.fact).by_kind(_stop if is_refusal else lambda _: "").items():
            cost = _COSTS_OF_TROUBLES.get(trouble.fact, costs.UNANSWERED)
            if trouble.fact in ("over_room", "over_ceiling"):
                cost = costs.of_excess(affected, trouble.fact, calls)
            yield _Found(
                trouble.fact, affected, trouble.said_of(affected), _AFTER_A_STOP.get(stop, trouble.remedy), cost
            )


def _caps(calls: Calls) -> Iterator[_Found]:
    for (_, is_observed), affected in calls.by_kind(
        lambda each: each.cap and (each.cap.name, "observed" in each.facts)
    ).items():
        rows = caps.reached(affected)
        subject = "enforcing would have refused" if is_observed else "the budget refused"
        statement = f"{subject} {counted(len(affected), 'call')} at {caps.in_words(rows)}"
        kind, owners = "would_refuse" if is_observed else "refused", [row["owner"] for row in rows]
        yield _Found(kind, affected, statement, caps.remedy(rows[0]), costs.UNANSWERED, owners)


def _negative_saving(calls: Calls, saving: Mapping[str, Any]) -> Iterator[_Found]:
    for key, fact, verb in _SAVINGS:
        if (affected := calls.having(fact)) and (lost := -float(saving[key] or 0)) > 0:
            yield _Found(
                "negative_saving",
                affected,
                f"the cuts on {counted(len(affected), 'call')} {verb} more than sending everything",
                "Each cut loses the cache, and these conversations end before that pays. If the model has room, raise "
                "`window` or the ceiling. Otherwise lower `compact_to`, for fewer cuts.",
                costs.Cost(lost, f"The difference is about {money(estimated(lost))}."),
            )


def _stop(kind: CallKind) -> str | None:
    """A refusal's cause or section, if that has its own remedy. None for a cap, which has a finding of its own."""
    if kind.cap and kind.refusal and kind.refusal[1] == "cap":
        return None
    return next((each for each in reversed(kind.refusal or ()) if each in _AFTER_A_STOP), "")


def _repeats(calls: Calls) -> Iterator[_Found]:
    if affected := calls.having("repeating"):
        statement = (
            f"an agent kept making the same tool call, with the same result, on {counted(len(affected), 'call')}"
        )
        yield _Found(
            "repeating",
            affected,
            statement,
            "Unless it is polling, it is stuck. `max_repeats` stops that.",
            costs.of_whole_calls(affected),
        )


def _history_dropped(calls: Calls) -> Iterator[_Found]:
    if affected := calls.having("history_dropped"):
        yield _Found(
            "history_dropped",
            affected,
            f"history was dropped on {counted(len(affected), 'call')}, with neither summaries nor recall",
            "Set `offer_recall = true`, so that a model with tools can ask for what was cut. Or set "
            '`summary_model = "same"`, which makes one paid call at each such cut.',
            costs.FORGOTTEN,
        )


def _cache_breaks(calls: Calls) -> Iterator[_Found]:
    for (kind, cause, remedy), affected in calls.by_kind(_cause_of_break).items():
        yield _Found(
            kind,
            affected,
            f"{cause} broke the cache on {counted(len(affected), 'call')}",
            remedy,
            costs.of_missed_cache(affected),
        )


def _cause_of_break(kind: CallKind) -> tuple[str, str, str] | None:
    if not kind.cache_break:
        return None
    section, where, change = kind.cache_break
    if change == "removed":
        remedy = "Send the whole history, and let the budget cut it. Its cuts are rare and stay put."
        return "sliding_window", "the app slides its own window: dropping its oldest messages", remedy
    if section == "tools":
        remedy = "Send the same tools, in the same order, on every call of a conversation."
        return "tools_change", "reordering the tools" if change == "reordered" else "a change in the tools", remedy
    if section == "system":
        # Formats differ in whether the system prompt stands apart or is the first message.
        line = re.fullmatch(r"(system|\w+\[0\]), line (\d+)", where)
        place = f"line {line[2]} of the system prompt" if line else f"system text ({name(where)})"
        return "prompt_changes", f"a change in {place}", f"It may hold a time or an id. {_KEEP_IT_LAST}"
    if section in ("memory", "retrieval"):
        return "prompt_changes", f"a change in {section} early in the prompt", _KEEP_IT_LAST
    return "history_changes", "a change in earlier messages", "Send earlier messages again exactly as they were."


def _no_caching(calls: Calls) -> Iterator[_Found]:
    """Claude caches only where it is asked to. Then each call of some length reads from the cache or writes to it."""
    minimums = calls.by_kind(
        lambda kind: cache_rule(kind.model)["minimum"] if "uncached" in kind.facts and "claude" in kind.model else None
    )
    rows = [row for minimum, part in minimums.items() for row in part.where("prompt", minimum.__le__).rows]
    if affected := Calls(calls.table, sorted(rows, key=calls.table.columns["time"].__getitem__)):
        yield _Found(
            "no_caching",
            affected,
            f"Claude was called with no caching: {counted(len(affected), 'call')} paid the full price for "
            f"{affected.total('prompt'):,} prompt tokens",
            'Set cache_control={"type": "ephemeral"} on the request, or add a cachePoint in Bedrock Converse.',
            costs.of_missed_cache(affected),
        )


def _cut_too_often(calls: Calls) -> Iterator[_Found]:
    cut = calls.having_kind(lambda kind: "prefix_cut" in kind.facts and "load_lost_cache" not in kind.facts)
    if len(cut) < _FEWEST_CUTS:
        return
    cuts, totals = Counter(cut.values("conversation")), Counter(calls.values("conversation"))
    if often := {each for each, times in cuts.items() if times >= _FEWEST_CUTS and 2 * times > totals[each]}:
        affected = cut.where("conversation", often.__contains__)
        yield _Found(
            "cut_too_often",
            affected,
            f"cuts come too often for a cache to pay: on {len(affected):,} of "
            f"{counted(sum(totals[each] for each in often), 'call')}",
            "Little of the room is free after each cut. Raise `window` or the ceiling, or lower `compact_to`.",
            costs.of_missed_cache(affected),
        )


def _crowding(calls: Calls) -> Iterator[_Found]:
    for (section, tool), affected in calls.by_kind(_crowded_by).items():
        subject, remedy = _CROWDING[section]
        share = affected.total(f"{section}.sent") / max(sum(kind.room * n for kind, n in affected.kinds), 1)
        subject += f", mostly from the tool {name(tool)}," if tool else ""
        statement = f"{subject} took {percent(share)} of the room on {counted(len(affected), 'call')}"
        yield _Found("takes_the_room", affected, statement, remedy, costs.of_crowding(affected, section))


def _crowded_by(kind: CallKind) -> tuple[str, str | None] | None:
    """Tools that can be deferred have a finding of their own."""
    return None if kind.crowding == ("tools", None) and "many_tools" in kind.facts else kind.crowding


def _many_tools(calls: Calls) -> Iterator[_Found]:
    if affected := calls.having("many_tools"):
        tokens = affected.total("tools.requested") // len(affected)
        yield _Found(
            "many_tools",
            affected,
            f"{counted(len(affected), 'call')} came with {tokens:,} tokens of tool definitions on average",
            "Set `defer_tools = true`, so that the model sees an index and loads what it needs. `ctxbudget count --by "
            "tool` gives the tokens of each server.",
            costs.of_tools(affected),
        )


def _loads(calls: Calls) -> Iterator[_Found]:
    if affected := calls.having("load_lost_cache"):
        yield _Found(
            "loads_lose_cache",
            affected,
            f"loading a tool broke the cache on {counted(len(affected), 'call')}",
            "Send only the servers that a task needs, so that all their tools fit. Or leave more room for tools, with "
            "`window` and `budget.tools`.",
            costs.of_missed_cache(affected),
        )


def _unpriced(calls: Calls) -> Iterator[_Found]:
    lacks_price = calls.by_kind(lambda kind: ("unpriced" in kind.facts and kind.status in ("ok", "")) or None)
    for affected in lacks_price.values():
        statement = f"the spend leaves out {counted(len(affected), 'call')} with no known price"
        yield _Found(
            "unpriced", affected, statement, "Give the model its `prices`, or `like`, under `models`.", costs.NOT_KNOWN
        )
