"""What following the advice of a finding would recover."""

from collections.abc import Sequence
from typing import NamedTuple

from ctxbudget.reports.calls import Calls
from ctxbudget.reports.entries import DOLLAR, FULL
from ctxbudget.reports.facts import LARGE_SHARES, Fact
from ctxbudget.reports.saving import is_cut_and_billed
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


def of_crowding(calls: Calls, section: str) -> Cost:
    """Against a section that takes no more than the share from which it crowds out the rest."""
    share, kinds = LARGE_SHARES[section], calls.table.kinds
    sizes = zip(calls.values(f"{section}.sent"), calls.values("kind"), strict=True)
    excess = [max(tokens - share * kinds[kind].room, 0) for tokens, kind in sizes]
    return _cost(calls, _of_tokens(calls, excess), f"Holding it to {share:.0%} would save {{}}.")


def of_tools(calls: Calls) -> Cost:
    """Tools stand first in a prompt, so they are what is read from the cache, if anything is."""
    if not (sent := calls.having("sent")):
        return UNANSWERED
    dollars = 0.0
    columns = ("tools.actual", "cache_read", "prompt", *_PROMPT_BUCKETS)
    for tools, read, prompt, uncached, of_reads, written in zip(*map(sent.values, columns), strict=True):
        dollars += min(tools, read) / max(read, 1) * of_reads
        dollars += max(tools - read, 0) / max(prompt - read, 1) * (uncached + written)
    return _cost(sent, dollars / DOLLAR, "Sending them cost {}.")


def of_excess(calls: Calls, fact: Fact, among: Calls) -> Cost:
    """For calls that went out over the room or a ceiling. To cut them loses the cache, which may cost more."""
    if observed := calls.having("observed"):
        cut = (each.having_kind(is_cut_and_billed) for each in (observed, among.having("observed")))
        if (dollars := min(each.estimate("saving") for each in cut)) <= 0 and calls.count("priced"):
            return Cost(0, "Trimming would hold the limit, but save no money.")
        return _cost(calls, dollars, "Trimming them would save {}.")
    sizes = zip(calls.values("counted"), calls.values("fill"), strict=True)
    over_room = [tokens * (1 - FULL / max(fill, FULL)) for tokens, fill in sizes]
    excess = over_room if fact == "over_room" else calls.values("over_ceiling")
    return _cost(calls, _of_tokens(calls, excess), "The tokens that were over cost {}.")


def _of_tokens(calls: Calls, tokens: Sequence[float]) -> float:
    """The share of what the prompts cost that falls to so many tokens of each."""
    prompts = map(sum, zip(*map(calls.values, _PROMPT_BUCKETS), strict=True))
    each = zip(tokens, calls.values("counted"), prompts, strict=True)
    return sum(part / max(whole, 1) * cost for part, whole, cost in each) / DOLLAR
