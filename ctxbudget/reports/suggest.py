"""A budget that fits the traffic in a log."""

import math
from collections.abc import Iterable
from typing import Any

from ctxbudget.config.budget import Budget
from ctxbudget.core.size import SECTIONS
from ctxbudget.ledger.line import Line
from ctxbudget.reports.spread import Spread

_NEVER_CUT = ("system", "tools", "memory")
_GROWTH = 1.25


def _rounded_up(tokens: float) -> int:
    """To two significant digits, and at least to a hundred."""
    step = 10 ** max(len(str(int(tokens))) - 2, 2)
    return int(max(math.ceil(tokens / step), 1) * step)


class _Traffic:
    def __init__(self, lines: Iterable[Line], base: Budget) -> None:
        self.sections = {name: Spread() for name in SECTIONS}
        self.prompts, self.outputs = Spread(), Spread()
        self.reserved = self.unknown_reply = self.unknown_window = 0
        for line in lines:
            if not (requested := line["requested"]):
                continue
            # Where usage came back larger than the count, size for the usage.
            scale = max((line["actual"] or 0) / max(line["sent"]["tokens"], 1), 1) if line["sent"] else 1
            self.prompts.add(max(requested["upper"], round(requested["tokens"] * scale)))
            for name, use in line["sections"].items():
                if name in self.sections and use["requested"]:
                    self.sections[name].add(round(use["requested"] * scale))
            output = line["usage"]["output"] if line["usage"] and line["status"] == "ok" else None
            if output is not None:
                self.outputs.add(output)
            self.reserved = max(self.reserved, line["reserved_output"])
            if base.limits_for(line["model"]).window is None:
                accepted = (line["actual"] or 0) + (output or 0)
                stated = (line["room"] or 0) + max(line["reserved_output"], line["max_output"] or 0)
                self.unknown_window = max(self.unknown_window, stated, accepted)
                self.unknown_reply = max(self.unknown_reply, line["max_output"] or 0)


def suggest(
    lines: Iterable[Line], percentile: float, base: Budget | None
) -> tuple[dict[str, Any], dict[str, str]] | None:
    """A budget's keys and the reason for each, or None if no call was counted.

    Args:
        lines: The log.
        percentile: The share of calls that should need no cut.
        base: Supplies the keys that traffic says nothing about.
    """
    kept = (
        base.model_dump(mode="json", exclude_unset=True, exclude={"window", "reserved_output", "budget", "mode"})
        if base
        else {}
    )
    base = base or Budget(reserved_output=0)
    traffic = _Traffic(lines, base)
    if not traffic.prompts.count:
        return None
    covered = "the largest" if percentile == 100 else f"p{percentile:g}"
    reasons, ceilings = {}, {}
    for name, sizes in traffic.sections.items():
        if sizes.count:
            size = sizes.most if name in _NEVER_CUT else sizes.percentile(percentile)
            ceilings[name] = _rounded_up(size * _GROWTH)
            basis = "it is never cut, so the largest" if name in _NEVER_CUT else covered
            reasons[f"budget.{name}"] = f"{basis} of {sizes.count:,} seen ({size:,}), and a quarter more"

    outputs = traffic.outputs
    reserved = _rounded_up(outputs.most * _GROWTH) if outputs.count else traffic.reserved
    why_reserved = f"the longest of {outputs.count:,} replies ({outputs.most:,}), and a quarter more"
    prompt = traffic.prompts.percentile(percentile)
    uncut = sum(ceilings.get(name, 0) for name in _NEVER_CUT)
    window = _rounded_up(max(prompt * 1.05 / base.compact_at, uncut * 1.5) + max(reserved, traffic.unknown_reply))
    why_window = (
        f"{covered} of {traffic.prompts.count:,} prompts (up to {prompt:,}) stays below compaction, with the reply"
    )
    if reserved < traffic.unknown_window < window:
        window, why_window = (
            traffic.unknown_window,
            "a model's limits are not known, so no more than has been stated or accepted",
        )
    keys = {"window": window, "reserved_output": reserved, "budget": ceilings, **kept}
    why_reserved = why_reserved if outputs.count else "no reply reported its usage, so as it was"
    return keys, {"window": why_window, "reserved_output": why_reserved, **reasons}
