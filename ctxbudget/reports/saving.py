"""What the budget saved and, in observe mode, what enforcing it would save."""

from decimal import Decimal
from typing import Any

from ctxbudget.core.notes import counted
from ctxbudget.reports.calls import Calls
from ctxbudget.reports.entries import DOLLAR
from ctxbudget.reports.facts import Kind
from ctxbudget.reports.words import estimated, money, percent

_NOT_COMPARED = frozenset({"refused", "would_refuse"})
"""A call that gets no answer saves nothing."""


def saving(calls: Calls) -> dict[str, Any]:
    """`saved` is for enforced calls and `would_save` for observed ones. Each is None where there is no figure."""
    modes = calls.by_kind(lambda kind: "observed" in kind.facts if "call" in kind.facts else None)
    enforced, observed = (_Sum(modes[key]) if key in modes else None for key in (False, True))
    sums = list(filter(None, (enforced, observed)))
    sentences = [*([enforced.as_enforced()] if enforced else ()), *([observed.as_observed()] if observed else ())]
    caveats = [caveat for each in sums for caveat in each.caveats()]
    return {
        "saved": enforced and enforced.amount,
        "saved_share": enforced and enforced.share(of_whole=enforced.spent + enforced.dollars),
        "would_save": observed and observed.amount,
        "would_save_share": observed and observed.share(of_whole=observed.spent),
        "summaries": estimated(sum(each.summaries for each in sums)),
        "calls_cut": sum(each.compared for each in sums),
        "calls_left_out": sum(each.left_out for each in sums),
        "text": " ".join([*sentences, *caveats])
        or "There is no saving to give, as these are only the summarizer's calls.",
    }


def _is_compared(kind: Kind) -> bool:
    """A failed call is billed neither way, and `compact` is no call to a model."""
    is_billed = not _NOT_COMPARED & kind.facts and kind.status != "failed" and "compact" not in kind.events
    return is_billed and "has_cuts" in kind.facts


class _Sum:
    """The saving on the calls of one mode."""

    def __init__(self, calls: Calls) -> None:
        self._calls = calls = calls.having_kind(lambda kind: "compact" not in kind.events)
        self._cut = calls.having_kind(_is_compared)
        self.compared = round(self._cut.estimate("has_saving"))
        self.left_out = len(self._cut) - self.compared
        self.summaries = calls.total("own_summaries") / DOLLAR
        self.spent = calls.total("cost") / DOLLAR + self.summaries
        self.dollars = self._cut.estimate("saving") - self.summaries
        self.amount = estimated(self.dollars) if self.compared or not self.left_out else None

    def share(self, of_whole: float) -> float | None:
        """Of the bill for sending everything."""
        return round(self.dollars / of_whole, 4) if self.amount and of_whole > 0 else None

    def _about(self, of_whole: float) -> str:
        share = self.share(of_whole)
        return f"about {money(abs(Decimal(self.amount or 0)))}" + (f" ({percent(abs(share))})" if share else "")

    def as_enforced(self) -> str:
        """In words."""
        about, cause = (
            self._about(self.spent + self.dollars),
            "Lost cache and summaries" if self.summaries else "Lost cache",
        )
        if self.amount is None:
            return f"The saving is not known: {self._why_left_out()}."
        if not self._cut and not self.summaries:
            return "The budget saved nothing, as it cut no call that was billed."
        if self.dollars < 0:
            return (
                f"The saving is negative: {about} more than sending everything. {cause} outweighed the tokens removed."
            )
        net_of = "cache writes and summaries" if self.summaries else "cache writes"
        return f"The budget saved {about} against sending everything with the same caching, net of {net_of}."

    def as_observed(self) -> str:
        """In words."""
        if self.amount is None:
            return f"What enforcing would save is not known: {self._why_left_out()}."
        if not self._cut:
            return "Enforcing would save nothing, as it would cut no call."
        if self.dollars < 0:
            return f"Enforcing would have a negative saving: {self._about(self.spent)} more, through lost cache."
        return f"Enforcing would save {self._about(self.spent)}, net of cache writes and before any summaries."

    def _why_left_out(self) -> str:
        lacks_usage = len(self._cut) - self._cut.count("has_usage")
        reasons = ((lacks_usage, "no usage"), (self.left_out - lacks_usage, "no known price per token"))
        return " and ".join(f"{counted(number, 'cut call')} had {what}" for number, what in reasons if number)

    def caveats(self) -> list[str]:
        """What the figure leaves out."""
        if self.amount is None:
            return []
        found = [f"That leaves some out: {self._why_left_out()}."] if self.left_out else []
        if unpriced := self._calls.count("unpriced_summary"):
            found.append(f"It is too high by the summaries of {counted(unpriced, 'call')}, whose cost is not known.")
        return found
