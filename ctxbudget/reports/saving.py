"""What the budget saved and, in observe mode, what enforcing it would save."""

from typing import Any

from ctxbudget.core.notes import counted
from ctxbudget.reports.calls import Calls
from ctxbudget.reports.entries import DOLLAR
from ctxbudget.reports.facts import CallKind
from ctxbudget.reports.words import estimated, money, percent

_NOT_COMPARED = frozenset({"refused", "would_refuse"})
"""A call that gets no answer saves nothing."""


def saving(calls: Calls) -> dict[str, Any]:
    """`saved` is for enforced calls and `would_save` for observed ones. Each is None where there is no figure."""
    modes = calls.by_kind(lambda kind: "observed" in kind.facts if _is_a_model_call(kind) else None)
    sums = {is_observed: _Sum(modes[is_observed], is_observed) for is_observed in sorted(modes)}
    enforced, observed = sums.get(False), sums.get(True)
    sentences = [sentence for each in sums.values() for sentence in (each.in_words(), *each.caveats())]
    return {
        "saved": enforced and enforced.dollars_text,
        "saved_share": enforced and enforced.share,
        "would_save": observed and observed.dollars_text,
        "would_save_share": observed and observed.share,
        "summaries": estimated(sum(each.summaries for each in sums.values())),
        "calls_compared": sum(each.compared for each in sums.values()),
        "calls_left_out": sum(each.left_out for each in sums.values()),
        "text": " ".join(sentences) or "There is no saving to give, as no call here had a budget.",
    }


def _is_a_model_call(kind: CallKind) -> bool:
    """The summarizer's are not, nor is a record of `compact`."""
    return "call" in kind.facts and "compact" not in kind.events


def is_cut_and_billed(kind: CallKind) -> bool:
    """Whether a call counts toward the saving."""
    return "has_cuts" in kind.facts and not _NOT_COMPARED & kind.facts and kind.status != "failed"


class _Sum:
    """The saving on the calls of one mode.

    Attributes:
        compared, left_out: The cut calls that are in the figure, and those that cannot be.
        share: Of the bill for sending everything.
    """

    def __init__(self, calls: Calls, is_observed: bool) -> None:
        self._calls, self._is_observed, self._cut = calls, is_observed, calls.having_kind(is_cut_and_billed)
        self.compared = round(self._cut.estimate("has_saving"))
        self.left_out = len(self._cut) - self.compared
        self.summaries = calls.total("own_summaries") / DOLLAR
        self._dollars = self._cut.estimate("saving") - self.summaries
        self._is_known = bool(self.compared or not self.left_out)
        self.dollars_text = estimated(self._dollars) if self._is_known else None
        everything = calls.total("cost") / DOLLAR + (0 if is_observed else self.summaries + self._dollars)
        self.share = round(self._dollars / everything, 4) if self._is_known and everything > 0 else None

    def in_words(self) -> str:
        """The figure, or why there is none."""
        if not self._is_known:
            subject = "What enforcing would save" if self._is_observed else "The saving"
            return f"{subject} is not known: {self._why_left_out()}."
        about = f"about {money(estimated(abs(self._dollars)))}" + (
            f" ({percent(abs(self.share))})" if self.share else ""
        )
        return self._as_observed(about) if self._is_observed else self._as_enforced(about)

    def _as_enforced(self, about: str) -> str:
        costs = "cache writes and summaries" if self.summaries else "cache writes"
        if not self._cut and not self.summaries:
            return "The budget saved nothing, as it cut no call that was billed."
        if self._dollars < 0:
            return (
                f"The saving is negative: the {costs} that cuts brought made it {about} dearer than sending everything."
            )
        return f"The budget saved {about} against sending everything with the same caching, net of {costs}."

    def _as_observed(self, about: str) -> str:
        if not self._cut:
            return "Enforcing would save nothing, as it would cut no call that is billed."
        if self._dollars < 0:
            return f"Enforcing would have a negative saving: its cache writes would make it {about} dearer."
        return f"Enforcing would save {about}, net of cache writes and before any summaries."

    def _why_left_out(self) -> str:
        lacks_usage = len(self._cut) - self._cut.count("has_usage")
        reasons = ((lacks_usage, "no usage"), (self.left_out - lacks_usage, "no known price per token"))
        return " and ".join(f"{counted(number, 'cut call')} had {what}" for number, what in reasons if number)

    def caveats(self) -> list[str]:
        """What the figure leaves out."""
        if not self._is_known:
            return []
        found = [f"That leaves some out: {self._why_left_out()}."] if self.left_out else []
        if unpriced := self._calls.count("unpriced_summary"):
            found.append(f"It does not deduct the summaries of {counted(unpriced, 'call')}, whose cost is not known.")
        if too_large := round(self._cut.estimate("past_window")):
            found.append(
                f"Uncut, {counted(too_large, 'call')} would not have fit the model, so a full window is priced."
            )
        return found
