"""What a call will cost, and how large a prompt a given cost allows."""

from dataclasses import dataclass
from decimal import Decimal

from ctxbudget.ledger.prices import PriceList

_WRITES = {"1h": "cache_write_1h", "12h": "cache_write_12h"}


@dataclass(frozen=True, slots=True)
class Forecast:
    """The cost of a call before it is made, in dollars. Neither figure includes tools that the provider runs.

    Attributes:
        expected: The estimate, with the prefix that should be cached and a reply as long as the conversation's last.
        worst: The upper bound with nothing read from the cache, and the longest reply.
        price_cliff: The prompt size above which the model's prices go up, if it has one.
        crosses_cliff: The estimate is above it.
    """

    expected: Decimal
    worst: Decimal
    price_cliff: int | None
    crosses_cliff: bool


@dataclass(frozen=True, slots=True)
class Terms:
    """What a call's cost depends on besides its prompt.

    Attributes:
        max_output: The request's own limit or, without one, `reserved_output`.
        lifetimes: The lifetimes of the cache writes that it asks for.
    """

    max_output: int
    lifetimes: frozenset[str]

    def _input_rate(self, prices: PriceList, prompt: int) -> Decimal:
        rates = ("input", *(_WRITES.get(lifetime, "cache_write") for lifetime in self.lifetimes))
        return max(prices.rate(name, prompt) for name in rates)

    def _rest(self, prices: PriceList, prompt: int, output: int) -> Decimal:
        rate = max(prices.rate("output", prompt), prices.rate("reasoning", prompt))
        return rate * output + prices.rate("request", prompt)

    def forecast(self, prices: PriceList, tokens: int, upper: int, cached: int, output: int) -> Forecast:
        """The forecast for a prompt of which `cached` tokens should be read from the cache."""
        expected = self._input_rate(prices, tokens) * (tokens - cached) + prices.rate("cache_read", tokens) * cached
        expected += self._rest(prices, tokens, min(output, self.max_output))
        worst = self._input_rate(prices, upper) * upper + self._rest(prices, upper, self.max_output)
        cliff = prices.cliffs[0] if prices.cliffs else None
        return Forecast(expected, worst, cliff, cliff is not None and tokens > cliff)

    def affordable(self, prices: PriceList, dollars: Decimal, most: int) -> int:
        """The largest prompt, up to `most`, whose worst case is within `dollars`."""
        size = 0
        for end in [*(cliff for cliff in prices.cliffs if cliff < most), most]:
            rate, left = self._input_rate(prices, end), dollars - self._rest(prices, end, self.max_output)
            if left < rate * end:
                return max(size, int(left / rate) if rate else 0)
            size = end
        return size
