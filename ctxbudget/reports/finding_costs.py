"""What the calls of a finding cost, each in the sense in which mending it would save money."""

from collections.abc import Sequence
from typing import NamedTuple

from ctxbudget.reports.calls import Calls
from ctxbudget.reports.entries import DOLLAR, FULL
from ctxbudget.reports.words import estimated, money

_PROMPT_BUCKETS = ("cost.input", "cost.cache_read", "cost.cache_write")


class Cost(NamedTuple):
    """Dollars, or None where they are not known, and the same as a sentence."""

    dollars: float | None
    text: str


NOT_KNOWN = Cost(None, "What that costs is not known.")
UNANSWERED = Cost(0, "That costs answers, not money.")
DELAYED = Cost(0, "That costs time, not money.")
FORGOTTEN = Cost(0, "That costs the model what it knew, not money.")


def _cost(calls: Calls, dollars: float, sentence: str) -> Cost:
    if not calls.count("priced"):
        return NOT_KNOWN
    amount = money(estimated(dollars))
    return Cost(dollars, sentence.format(f"{'at least' if calls.count('unpriced') else 'about'} {amount}"))


def of_whole_calls(calls: Calls) -> Cost:
    """For calls that were of little use."""
    return _cost(calls, calls.total("cost") / DOLLAR, "Those calls cost {}.")


def of_missed_cache(calls: Calls) -> Cost:
    """Against reading from the cache all that the call before had sent."""
    if (dollars := calls.estimate("missed")) <= 0 and calls.count("priced"):
        return Cost(0, "This log shows no cost of that, as when calls are too short or too far apart to be cached.")
    return _cost(calls, dollars, "That cost {} in missed cache reads.")


def of_tokens(calls: Calls, column: str) -> Cost:
    """The share of what the prompts cost that falls to some of their tokens, such as a section's."""
    sizes = zip(calls.values(column), calls.values("counted"), strict=True)
    return _of_shares(calls, [tokens / max(total, 1) for tokens, total in sizes])


def of_excess_over_room(calls: Calls) -> Cost:
    """The share of the prompts that was over."""
    return _of_shares(calls, [1 - FULL / max(fill, FULL) for fill in calls.values("fill")])


def _of_shares(calls: Calls, shares: Sequence[float]) -> Cost:
    prompts = map(sum, zip(*map(calls.values, _PROMPT_BUCKETS), strict=True))
    dollars = sum(share * prompt for share, prompt in zip(shares, prompts, strict=True)) / DOLLAR
    return _cost(calls, dollars, "Those tokens cost {}.")
