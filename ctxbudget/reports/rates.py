"""What one more prompt token would have cost a logged call.

The log has dollars and tokens, so most rates come from dividing them. That way they hold for a user's own prices, a
service tier or a reseller. List prices supply only what the log cannot show.
"""

import functools
import math
from collections import defaultdict
from typing import NamedTuple

from ctxbudget.ledger.prices import PriceList, price_list
from ctxbudget.reports.calls import Calls
from ctxbudget.reports.entries import DOLLAR

_SAME_PRICE = 0.01
"""Two rates that are this close are one price, rounded or mixed with a little audio."""


class Rates(NamedTuple):
    """Dollars for a token that is read from the cache, and for one that is not: a `fresh` one, plain or written."""

    fresh: float
    read: float

    @property
    def miss(self) -> float:
        """What a token costs more when the cache does not have it."""
        return max(self.fresh - self.read, 0)


class LoggedRates:
    """The rates of the calls in a log."""

    def __init__(self, calls: Calls) -> None:
        self._table, self._columns = calls.table, calls.table.columns
        self._usual = _mean_rates(calls.having("priced").having("call"))
        self._listed, self._ratio = functools.cache(price_list), functools.cache(_ratio_of_list_prices)

    def of(self, row: int) -> Rates | None:
        """Those of one call, or None if the log does not show them."""
        columns, kind = self._columns, self._table.kinds[self._columns["kind"][row]]
        if "priced" not in kind.facts:
            return None
        usual_fresh, usual_read = self._usual[columns["conversation"][row]]
        reads, others = columns["cache_read"][row], columns["prompt"][row] - columns["cache_read"][row]
        fresh = _rate(columns["cost.input"][row] + columns["cost.cache_write"][row], others, usual_fresh)
        if fresh is None:
            return None
        read = _rate(columns["cost.cache_read"][row], reads, usual_read)
        if read is None:
            read = fresh * self._listed_ratio(row, "cache_read")
        if "no_forecast" in kind.facts and math.isclose(read, fresh, rel_tol=_SAME_PRICE) and fresh:
            return None  # The server gave only a total, which was spread evenly over the tokens.
        return Rates(fresh, read)

    def write_premium(self, row: int, rates: Rates) -> float:
        """What a call that wrote nothing to the cache would have paid more for each token that it wrote."""
        return rates.fresh * (self._listed_ratio(row, "cache_write") - 1)

    def tier_factor(self, row: int, rate: str, prompt: int, rates: Rates) -> float:
        """How much dearer a rate is for a prompt of another size, since some models have a price cliff."""
        prices, size = self._prices(row), self._columns["size"][row]
        if not prices or not any(min(size, prompt) <= cliff < max(size, prompt) for cliff in prices.cliffs):
            return 1
        listed = [float(prices.rate(name, size)) for name in ("input", "cache_write")]
        is_list_price = min(listed) * (1 - _SAME_PRICE) <= rates.fresh <= max(listed) * (1 + _SAME_PRICE)
        return float(prices.rate(rate, prompt) / prices.rate(rate, size)) if is_list_price else 1

    def _prices(self, row: int) -> PriceList | None:
        return self._listed(self._table.kinds[self._columns["kind"][row]].model)

    def _listed_ratio(self, row: int, rate: str) -> float:
        """A list price against that of the call's fresh tokens. With no list, there is taken to be no cache."""
        paid = "cache_write" if 2 * self._columns["cache_write"][row] > self._columns["prompt"][row] else "input"
        return self._ratio(self._table.kinds[self._columns["kind"][row]].model, rate, paid)


def _ratio_of_list_prices(model: str, rate: str, paid: str) -> float:
    prices = price_list(model)
    return float(prices.rate(rate, 0) / prices.rate(paid, 0)) if prices and prices.rate(paid, 0) else 1


def _rate(cost: int, tokens: int, otherwise: float | None = None) -> float | None:
    return cost / DOLLAR / tokens if tokens else otherwise


def _mean_rates(calls: Calls) -> dict[int, tuple[float | None, float | None]]:
    """For fresh tokens and for reads, by conversation, so that one has the same rates in every report."""
    names = ("cost.input", "cost.cache_write", "prompt", "cost.cache_read", "cache_read")
    columns, sums = calls.table.columns, defaultdict[int, list[int]](lambda: [0] * len(names))
    for row in calls.rows:
        own = sums[columns["conversation"][row]]
        own[:] = [total + columns[name][row] for total, name in zip(own, names, strict=True)]
    return defaultdict(
        lambda: (None, None),
        {
            conversation: (_rate(plain + written, prompt - reads), _rate(read, reads))
            for conversation, (plain, written, prompt, read, reads) in sums.items()
        },
    )
