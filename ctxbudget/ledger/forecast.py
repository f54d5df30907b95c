"""What a call will cost, and how large a prompt a given cost allows."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from decimal import Decimal

from ctxbudget.config.budget import Budget
from ctxbudget.core.parts import Run
from ctxbudget.core.server import UNNAMED, Server
from ctxbudget.core.tree import obj, string
from ctxbudget.ledger.prices import PriceList, Variant, price_list

_WRITES = {"1h": "cache_write_1h", "12h": "cache_write_12h"}
_OUTPUTS = {"audio": "audio_output", "image": "image_output"}
_PRIORITY = (("service_tier", "priority"),)
_MOST_FOR_GEMINI_PRIORITY = 2
"""Google gives 75% to 100% more than standard (ai.google.dev/gemini-api/docs/optimization): a bound, but no price."""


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
        max_output: The longest that a reply can be.
        lifetimes: The lifetimes of the cache writes that it asks for.
        expected_output: The length of the conversation's last reply, or else `reserved_output`.
        expected_cached: The tokens that should be read from the cache.
        variant, replies, modalities, other_runs, server: As for `Settings`.
        predicted: The tokens of a predicted reply, which may be billed besides the real one.
        audio: The tokens of audio in the prompt, which may have a price of their own.
    """

    max_output: int
    lifetimes: frozenset[str]
    expected_output: int = field(compare=False)
    expected_cached: int = field(default=0, compare=False)
    variant: Variant = ()
    replies: int = 1
    modalities: tuple[str, ...] = ()
    other_runs: tuple[Run, ...] = ()
    server: Server = UNNAMED
    predicted: int = 0
    audio: int = 0

    @property
    def runs(self) -> list[tuple[str, int, int]]:
        """The model, the longest reply and the added prompt of the call's own run, and then of each other."""
        runs = (Run(), *self.other_runs)
        return [(model, self.max_output if most is None else most, added) for model, most, added in runs]

    def most_tokens(self, prompt: int) -> int:
        """The most that a call with a prompt of this size reads and writes."""
        return sum(prompt + added + (output + self.predicted) * self.replies for _, output, added in self.runs)

    def quote(self, model: str, budget: Budget) -> "Quote | None":
        """These terms with prices, or None if that of a model that may run is not known."""
        runs = [self._prices(name or model, budget) for name, _, _ in self.runs]
        return Quote(self, tuple(filter(None, runs))) if all(runs) else None

    def _prices(self, model: str, budget: Budget) -> PriceList | None:
        prices = price_list(model, budget, self.variant, self.server)
        if prices is None and self.variant == _PRIORITY and "gemini" in budget.known_as(model):
            standard = price_list(model, budget, (), self.server)
            return standard and standard.times(_MOST_FOR_GEMINI_PRIORITY)
        return prices


def lifetimes_of(cache_marks: Iterable[object]) -> frozenset[str]:
    """`Terms.lifetimes`, from a request's cache breakpoints."""
    return frozenset(string(obj(mark).get("ttl")) for mark in cache_marks if mark)


@dataclass(frozen=True, slots=True)
class Quote:
    """A call's terms, and the prices of each of their runs. At worst, all of them run in full."""

    terms: Terms
    runs: tuple[PriceList, ...]

    @property
    def cliffs(self) -> list[int]:
        """The prompt sizes above which prices change."""
        return sorted({cliff for prices in self.runs for cliff in prices.cliffs})

    def _input_rate(self, prices: PriceList, prompt: int) -> Decimal:
        rates = ("input", *(_WRITES.get(lifetime, "cache_write") for lifetime in self.terms.lifetimes))
        return max(prices.rate(name, prompt) for name in rates)

    def _rest(self, prices: PriceList, prompt: int, output: int) -> Decimal:
        """All but the prompt at the rate for text."""
        terms = self.terms
        rates = ("output", "reasoning", *(_OUTPUTS[name] for name in terms.modalities if name in _OUTPUTS))
        replies = max(prices.rate(name, prompt) for name in rates) * (output + terms.predicted) * terms.replies
        audio = max(prices.rate("audio_input", prompt) - self._input_rate(prices, prompt), Decimal(0)) * terms.audio
        return replies + audio + prices.rate("request", prompt)

    def _worst(self, prompt: int) -> tuple[Decimal, Decimal]:
        """The dollars per token of a prompt of this size, and those besides."""
        rate = rest = Decimal(0)
        for prices, (_, output, added) in zip(self.runs, self.terms.runs, strict=True):
            rate += (own := self._input_rate(prices, prompt))
            rest += own * added + self._rest(prices, prompt, output)
        return rate, rest

    def worst(self, prompt: int) -> Decimal:
        """The most that a call with a prompt of this size costs."""
        rate, rest = self._worst(prompt)
        return rate * prompt + rest

    def forecast(self, tokens: int, upper: int) -> Forecast:
        """The forecast for a prompt of this estimate and upper bound."""
        terms, prices = self.terms, self.runs[0]
        cached = min(terms.expected_cached, tokens)
        expected = self._input_rate(prices, tokens) * (tokens - cached) + prices.rate("cache_read", tokens) * cached
        expected += self._rest(prices, tokens, min(terms.expected_output, terms.max_output))
        cliff = self.cliffs[0] if self.cliffs else None
        return Forecast(expected, self.worst(upper), cliff, cliff is not None and tokens > cliff)

    def affordable(self, dollars: Decimal, most: int) -> int:
        """The largest prompt, up to `most`, whose worst case is within `dollars`."""
        size = 0
        for end in [*(cliff for cliff in self.cliffs if cliff < most), most]:
            rate, rest = self._worst(end)
            if dollars - rest < rate * end:
                return max(size, int((dollars - rest) / rate) if rate else 0)
            size = end
        return size
