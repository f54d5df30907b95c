"""A budget that fits the traffic in a log, and that ordinary variation in that traffic cannot turn into refusals.

Only what is never cut can get a call refused. So those sections and history, which holds the person's request, get no
ceiling, and the window leaves them far more than they have needed.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ctxbudget.config.budget import Budget
from ctxbudget.config.keys import laid_over
from ctxbudget.core.size import NEVER_CUT
from ctxbudget.ledger.line import Line
from ctxbudget.reports.facts import kind_of
from ctxbudget.reports.spread import Spread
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
_USEFUL_CEILING = 0.75
"""A ceiling above this share of the room does nothing that the window does not."""
_SMALL_WINDOW, _MOST_RESERVED = 64_000, 0.25
"""A smaller window keeps no more for replies than it did, nor than this share, unless they have needed more."""


@dataclass
class _Model:
    """What one model's calls have shown, in tokens.

    Attributes:
        stated: The largest window that a budget gave it.
        accepted: The largest prompt and reply that the server took.
        rejected: The smallest prompt that the server found too long, or what it truncated one to.
    """

    longest_reply: int = 0
    reserved: int = 0
    stated: int = 0
    accepted: int = 0
    rejected: int | None = None


class _Traffic:
    def __init__(self, lines: Iterable[Line], base: Budget) -> None:
        self.prompts = Spread()
        self.sections = {"retrieval": Spread(), "tool_results": Spread()}
        self.fixed = self.question = self.replies = 0
        self.models: dict[str, _Model] = defaultdict(_Model)
        self._never_cut = {*NEVER_CUT, *(["tool_results"] if base.protected_tools else [])}
        for line in lines:
            if line["requested"]:
                self._add_sizes(line)
                self._add_to_model(line)

    def _add_sizes(self, line: Line) -> None:
        requested, sent, refusal = line["requested"], line["sent"], line["refusal"]
        assert requested
        # Where usage came back larger than the count, size for the usage.
        scale = max((line["actual"] or 0) / max(sent["tokens"], 1), 1) if sent else 1
        tokens = {name: round(use["requested"] * scale) for name, use in line["sections"].items()}
        self.prompts.add(max(requested["upper"], round(requested["tokens"] * scale)))
        for name, sizes in self.sections.items():
            if tokens.get(name) and name not in self._never_cut:
                sizes.add(tokens[name])
        self.fixed = max(self.fixed, sum(tokens.get(name, 0) for name in self._never_cut))
        if (question := line.get("question_tokens")) is None:  # It is no larger than the history that held it.
            history = line["sections"].get("history")
            held = (history["sent"] or history["requested"]) if history else 0
            question = min(held, refusal["tokens"]) if refusal and refusal["section"] == "history" else held
        self.question = max(self.question, round(question * scale))

    def _add_to_model(self, line: Line) -> None:
        model, usage, sent, facts = self.models[line["model"]], line["usage"], line["sent"], kind_of(line).facts
        model.reserved = max(model.reserved, line["reserved_output"])
        model.stated = max(model.stated, (line["room"] or 0) + max(line["reserved_output"], line["max_output"] or 0))
        if usage and line["status"] == "ok":
            self.replies += 1
            model.longest_reply = max(model.longest_reply, usage["output"])
            model.accepted = max(model.accepted, (line["actual"] or 0) + usage["output"])
        if limit := line["actual"] if "truncated" in facts else sent["tokens"] if sent and "too_long" in facts else 0:
            model.rejected = min(model.rejected or limit, limit)


def suggest(
    lines: Iterable[Line], percentile: float, base: Budget | None
) -> tuple[dict[str, Any], dict[str, str]] | None:
    """A budget's keys and the reason for each, or None if no call was counted.

    Args:
        lines: The log.
        percentile: The share of calls that should need no cut.
        base: Supplies the keys that traffic says nothing about.
    """
    suggested = {"window", "reserved_output", "budget", "mode"}
    kept = base.model_dump(mode="json", exclude_unset=True, exclude=suggested) if base else {}
    base = base or Budget(reserved_output=0)
    traffic = _Traffic(lines, base)
    if not traffic.prompts.count:
        return None
    room, why_room = _room(traffic, percentile, base)
    longest = max(model.longest_reply for model in traffic.models.values())
    reserved = max(_rounded_up(longest * _GROWTH), _SHORTEST_REPLY)
    why_reserved = (
        f"the longest of {traffic.replies:,} replies ({longest:,}) and half as much again, or {_SHORTEST_REPLY:,}"
    )
    if not traffic.replies:
        reserved = max(model.reserved for model in traffic.models.values())
        why_reserved = "as it was, since no reply reported its usage"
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


def _room(traffic: _Traffic, percentile: float, base: Budget) -> tuple[int, str]:
    prompt = traffic.prompts.percentile(percentile)
    request = max(_QUESTION_GROWTH * traffic.question, _PASTE if percentile == 100 else _PASTE_WHEN_TIGHT)
    uncut, unrefused = round(prompt * _BOUND / base.compact_at), _FIXED_GROWTH * traffic.fixed + request
    if uncut >= unrefused:
        return uncut, f"{_covered(percentile)} of {counted(traffic.prompts.count, 'prompt')} ({prompt:,}) needs no cut"
    return unrefused, f"a request of {request:,} tokens, far above any in the log, is not refused"


def _own_limits(name: str, model: _Model, reserved: int, base: Budget) -> dict[str, tuple[int, str]]:
    """The keys that a model needs under `models`, each with its value and the reason."""
    own, settings = {}, base.settings_for(name)
    if (window := base.limits_for(name).window) is None and model.stated:
        # The budget's own window would be taken for this model's real one.
        window, reason = max(model.stated, model.accepted), "the most that a budget has stated or the server accepted"
        if model.rejected and model.rejected < window:
            window, reason = max(model.accepted, model.rejected * 3 // 4), "below what the server would not take"
        own["window"] = window, f"{reason}. Put in its real window if you know it"
    if window and window < _SMALL_WINDOW and not (settings and settings.reserved_output is not None):
        most = min(max(model.longest_reply, min(int(window * _MOST_RESERVED), model.reserved)), window // 2)
        if reserved > most:
            own["reserved_output"] = most, f"so that prompts keep most of a window of {window:,}"
    return own
