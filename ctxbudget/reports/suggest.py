"""A budget that fits the traffic in a log, and that ordinary variation in that traffic cannot turn into refusals.

Only what is never cut can get a call refused. So those sections and history, which holds the person's request, get no
new ceiling, and the window leaves them far more than they have needed.
"""

import functools
import math
from typing import Any

from ctxbudget.config.budget import Budget
from ctxbudget.core.notes import counted
from ctxbudget.reports.reader import LogReader
from ctxbudget.reports.traffic import ModelUse, Traffic

_Choices = dict[tuple[str, ...], tuple[int, str]]
"""By the path of its key, each value with its reason."""

_GROWTH = 1.5
"""How much larger than any in the log a reply or a section may be."""
_BOUND = 1.05
"""Compaction also starts when the count's upper bound nears the room."""
_FIXED_GROWTH, _QUESTION_GROWTH = 2, 4
"""The same for the sections that are never cut, and for the person's request, whose length varies far more."""
_PASTE, _PASTE_WHEN_TIGHT = 32_000, 8_000
"""The request that always fits: a pasted document, or a short one if a share of the calls is meant to be cut."""
_KEPT_CEILINGS = ("system", "tools")
"""A team sets these on purpose, as for `ctxbudget check`, so those of a base budget stay."""
_SMALLEST_CEILING, _SHORTEST_REPLY = 4000, 1000
_USEFUL_CEILING = 0.75
"""A ceiling above this share of the room does nothing that the window does not."""
_SMALL_WINDOW, _MOST_RESERVED = 64_000, 0.25
"""A smaller window keeps no more for replies than it did, nor than this share, unless they have needed more."""


def suggest(reader: LogReader, percentile: float, base: Budget | None) -> tuple[dict[str, Any], dict[str, str]] | None:
    """A budget's keys and the reason for each, or None if no call was counted.

    Args:
        percentile: The share of calls that should need no cut.
        base: Supplies the keys that traffic says nothing about.
    """
    given = base.model_dump(mode="json", exclude_unset=True) if base else {}
    base = base or Budget(reserved_output=0)
    traffic = Traffic(reader, has_protected_tools=bool(base.protected_tools))
    if not traffic.prompts.count:
        return None
    (room, why_room), (reserved, why_reserved) = _room(traffic, percentile, base), _reserved(traffic)
    window = _rounded_up(room + max([reserved, *(each.reserved_output or 0 for each in base.models.values())]))
    chosen: _Choices = {("window",): (window, f"so that {why_room}"), ("reserved_output",): (reserved, why_reserved)}
    chosen |= _kept_ceilings(base, traffic) | _ceilings(traffic, percentile, room)
    for name, model in traffic.models.items():
        chosen |= _own_limits(name, model, reserved, base)
    keys: dict[str, Any] = {"window": window, "reserved_output": reserved, "budget": {}}
    keys |= {key: value for key, value in given.items() if key not in (*keys, "mode")}
    for (*tables, key), (value, _) in chosen.items():
        functools.reduce(lambda table, name: table.setdefault(name, {}), tables, keys)[key] = value
    reasons = {".".join(path): f"{value:,}, {reason}" for path, (value, reason) in chosen.items()}
    return keys, reasons | _caveats(Budget(**keys), traffic, room, base)


def _kept_ceilings(base: Budget, traffic: Traffic) -> _Choices:
    """A share is kept as the tokens that it came to, or it would loosen with a larger window."""
    rooms = [base.room(name) for name in traffic.models if base.window or base.limits_for(name).window]
    kept: _Choices = {}
    for section in _KEPT_CEILINGS:
        if isinstance(ceiling := getattr(base.budget, section), float) and rooms:
            kept["budget", section] = round(ceiling * max(rooms)), f"which is what the share of {ceiling:g} came to"
        elif ceiling is not None:
            kept["budget", section] = ceiling, "as it was. A call that exceeds it is refused"
    return kept


def _ceilings(traffic: Traffic, percentile: float, room: int) -> _Choices:
    chosen: _Choices = {}
    for name, sizes in traffic.sections.items():
        size = sizes.percentile(percentile)
        if size and (ceiling := max(_rounded_up(size * _GROWTH), _SMALLEST_CEILING)) < _USEFUL_CEILING * room:
            seen = f"{_covered(percentile)} of {sizes.count:,} seen ({size:,})"
            chosen["budget", name] = ceiling, f"well above {seen}. More than that is cut"
    return chosen


def _caveats(budget: Budget, traffic: Traffic, room: int, base: Budget) -> dict[str, str]:
    """Where the reason for the window does not hold, and what of the base budget is gone."""
    caveats = {
        f"models.{name}": f"its own window leaves a room of only {budget.room(name):,}. Prompts near that are still "
        "cut, and longer requests refused"
        for name in traffic.models
        if budget.room(name) < room
    }
    for section, ceiling in base.budget:
        if ceiling is not None and getattr(budget.budget, section) is None:
            caveats[f"budget.{section}"] = f"the earlier ceiling of {ceiling:,} is left out"
    if traffic.tools and not base.defer_tools:
        caveats["defer_tools"] = (
            f"not set, so the window allows for {traffic.tools:,} tokens of tools. With it, a smaller window would do"
        )
    return caveats | ({"mode": 'the earlier "fail" is left out'} if base.mode == "fail" else {})


def _rounded_up(tokens: float) -> int:
    """To two significant digits, and at least to a hundred."""
    step = 10 ** max(len(str(int(tokens))) - 2, 2)
    return int(max(math.ceil(tokens / step), 1) * step)


def _covered(percentile: float) -> str:
    return "the largest" if percentile == 100 else f"p{percentile:g}"


def _reserved(traffic: Traffic) -> tuple[int, str]:
    if not (longest := max(model.longest_reply for model in traffic.models.values())):
        return max(model.reserved for model in traffic.models.values()), "as it was, since no reply gave its length"
    return max(_rounded_up(longest * _GROWTH), _SHORTEST_REPLY), f"well above the longest reply ({longest:,})"


def _room(traffic: Traffic, percentile: float, base: Budget) -> tuple[int, str]:
    prompt = traffic.prompts.percentile(percentile)
    request = max(_QUESTION_GROWTH * traffic.question, _PASTE if percentile == 100 else _PASTE_WHEN_TIGHT)
    uncut, unrefused = round(prompt * _BOUND / base.compact_at), _FIXED_GROWTH * traffic.fixed + request
    if uncut >= unrefused:
        return uncut, f"{_covered(percentile)} of {counted(traffic.prompts.count, 'prompt')} ({prompt:,}) needs no cut"
    return unrefused, f"a request of {request:,} tokens, far above any in the log, is not refused"


def _window_from_log(model: ModelUse, known: int | None) -> tuple[int, str] | None:
    """A model's window with the reason, if none is known or the server has shown that it is smaller."""
    if model.limit and (shown := max(model.limit, model.accepted)) < (known or math.inf):
        return shown, "as the server would not take more"
    if known is None and model.stated:  # The budget's own window would be taken for this model's real one.
        return max(model.stated, model.accepted), "the most that a budget has stated or the server accepted"
    return None


def _own_limits(name: str, model: ModelUse, reserved: int, base: Budget) -> _Choices:
    """The keys that a model needs under `models`."""
    chosen: _Choices = {}
    window, own_reserve = base.limits_for(name).window, base.own_reserve(name)
    if from_log := _window_from_log(model, window):
        window, reason = from_log
        chosen["models", name, "window"] = window, f"{reason}. Put in its real window if you know it"
    if window and (window < _SMALL_WINDOW if own_reserve is None else own_reserve >= window):
        most = min(max(model.longest_reply, min(int(window * _MOST_RESERVED), model.reserved)), window // 2)
        if (own_reserve or reserved) > most:
            chosen["models", name, "reserved_output"] = most, f"so that prompts keep most of a window of {window:,}"
    return chosen
