"""A budget that fits the traffic in a log, and that ordinary variation in that traffic cannot turn into refusals.

Only what is never cut can get a call refused. So those sections and history, which holds the person's request, get no
ceiling, and the window leaves them far more than they have needed.
"""

import math
from typing import Any

from ctxbudget.config.budget import Budget
from ctxbudget.config.keys import laid_over
from ctxbudget.reports.reader import LogReader
from ctxbudget.reports.traffic import ModelUse, Traffic
from ctxbudget.reports.words import counted

_GROWTH = 1.5
"""How much larger than any in the log a reply or a section may be."""
_BOUND = 1.05
"""Compaction also starts when the count's upper bound nears the room."""
_FIXED_GROWTH, _QUESTION_GROWTH = 2, 4
"""The same for the sections that are never cut, and for the person's request, whose length varies far more."""
_PASTE, _PASTE_WHEN_TIGHT = 32_000, 8_000
"""The request that always fits: a pasted document, or a short one if a share of the calls is meant to be cut."""
_SMALLEST_CEILING, _SHORTEST_REPLY = 4000, 1000
_BELOW_REJECTED = 0.75
"""The share of a prompt that was too long at which a server's window is guessed."""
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
    suggested = {"window", "reserved_output", "budget", "mode"}
    kept = base.model_dump(mode="json", exclude_unset=True, exclude=suggested) if base else {}
    base = base or Budget(reserved_output=0)
    traffic = Traffic(reader, has_protected_tools=bool(base.protected_tools))
    if not traffic.prompts.count:
        return None
    room, why_room = _room(traffic, percentile, base)
    reserved, why_reserved = _reserved(traffic)
    keys: dict[str, Any] = {"window": _rounded_up(room + reserved), "reserved_output": reserved, "budget": {}}
    reasons = {"window": f"{keys['window']:,}, so that {why_room}", "reserved_output": f"{reserved:,}, {why_reserved}"}

    for name, sizes in traffic.sections.items():
        size = sizes.percentile(percentile)
        if size and (ceiling := max(_rounded_up(size * _GROWTH), _SMALLEST_CEILING)) < _USEFUL_CEILING * room:
            keys["budget"][name] = ceiling
            reasons[f"budget.{name}"] = (
                f"{ceiling:,}, well above {_covered(percentile)} of {sizes.count:,} seen ({size:,}). More is cut"
            )
    models = {}
    for name, model in traffic.models.items():
        if own := _own_limits(name, model, reserved, base):
            models[name] = {key: value for key, (value, _) in own.items()}
            reasons |= {f"models.{name}.{key}": f"{value:,}, {reason}" for key, (value, reason) in own.items()}
    return laid_over(keys | ({"models": models} if models else {}), kept), reasons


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


def _own_limits(name: str, model: ModelUse, reserved: int, base: Budget) -> dict[str, tuple[int, str]]:
    """The keys that a model needs under `models`, each with its value and the reason."""
    own, settings = {}, base.settings_for(name)
    if (window := base.limits_for(name).window) is None and model.stated:
        # The budget's own window would be taken for this model's real one.
        window, reason = max(model.stated, model.accepted), "the most that a budget has stated or the server accepted"
        if model.rejected and model.rejected < window:
            window, reason = (
                max(model.accepted, int(model.rejected * _BELOW_REJECTED)),
                "below what the server would not take",
            )
        own["window"] = window, f"{reason}. Put in its real window if you know it"
    if window and window < _SMALL_WINDOW and not (settings and settings.reserved_output is not None):
        most = min(max(model.longest_reply, min(int(window * _MOST_RESERVED), model.reserved)), window // 2)
        if reserved > most:
            own["reserved_output"] = most, f"so that prompts keep most of a window of {window:,}"
    return own
