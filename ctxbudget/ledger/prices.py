"""What tokens cost: `genai-prices` as installed, under the budget's own prices."""

import functools
import time
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from ctxbudget.config.budget import Budget, Prices
from ctxbudget.config.models import base_name
from ctxbudget.formats.usage import Usage

Variant = tuple[tuple[str, str], ...]
Tiers = tuple[tuple[int, Decimal], ...]
"""Dollars per unit, from the prompt size above which each applies. The first starts at -1."""

BUCKETS = ("input", "cache_read", "cache_write", "output", "reasoning", "web_search")
# Each rate: its key in genai-prices, its key in the budget, and the rate that stands in where it has neither.
_RATES: dict[str, tuple[str, str, str | None]] = {
    "input": ("input_mtok", "prompt", None),
    "output": ("output_mtok", "completion", None),
    "cache_read": ("cache_read_mtok", "input_cache_read", "input"),
    "cache_write": ("cache_write_mtok", "input_cache_write", "input"),
    "cache_write_1h": ("cache_write_1h_mtok", "input_cache_write_1h", "cache_write"),
    "reasoning": ("output_reasoning_mtok", "internal_reasoning", "output"),
    "audio_input": ("input_audio_mtok", "audio", "input"),
    "audio_output": ("output_audio_mtok", "", "output"),
    "image_output": ("output_image_mtok", "", "output"),
    "web_search": ("web_searches_kcount", "web_search", None),
    "request": ("requests_kcount", "request", None),
}
# Two prices that genai-prices lacks: OpenAI's twelve-hour cache writes (from litellm's model table), and
# Anthropic's surcharge for inference in the US (platform.claude.com/docs/en/about-claude/pricing).
_WRITE_12H = Decimal("2.5")
_US_ONLY = Decimal("1.1")


@dataclass(frozen=True)
class PriceList:
    """One model's prices."""

    rates: Mapping[str, Tiers]

    def rate(self, name: str, prompt: int) -> Decimal:
        """Dollars per unit. The size of the whole prompt chooses the tier."""
        if name == "cache_write_12h":
            return self.rate("input", prompt) * (_WRITE_12H if "cache_write" in self.rates else 1)
        if name not in self.rates:
            fallback = _RATES[name][2]
            return self.rate(fallback, prompt) if fallback else Decimal(0)
        return next(price for start, price in reversed(self.rates[name]) if prompt > start)

    @functools.cached_property
    def cliffs(self) -> list[int]:
        """The prompt sizes above which prices change."""
        return sorted({start for tiers in self.rates.values() for start, _ in tiers[1:]})

    def bill(self, usage: Usage) -> dict[str, Decimal]:
        """The cost of one model run, by bucket."""
        prompt = usage.prompt

        def charge(**amounts: int) -> Decimal:
            return sum((self.rate(name, prompt) * n for name, n in amounts.items() if n > 0), Decimal(0))

        long_writes = {"cache_write_1h": usage.cache_write_1h, "cache_write_12h": usage.cache_write_12h}
        media = {"audio_output": usage.audio_output, "image_output": usage.image_output}
        audio = min(usage.audio_input, usage.input)
        return {
            "input": charge(input=usage.input + usage.tool_input - audio, audio_input=audio, request=1),
            "cache_read": charge(cache_read=usage.cache_read),
            "cache_write": charge(cache_write=usage.cache_write - sum(long_writes.values()), **long_writes),
            "output": charge(output=usage.output - usage.reasoning - sum(media.values()), **media),
            "reasoning": charge(reasoning=usage.reasoning),
            "web_search": charge(web_search=usage.web_searches),
        }


def price_list(model: str, budget: Budget | None = None, variant: Variant = ()) -> PriceList | None:
    """A model's prices, or None if its input or output price is not known."""
    settings = budget.settings_for(model) if budget else None
    name = budget.known_as(model) if budget else model
    # Prices are dated, so a long-running process looks again each hour.
    return _price_list(name, settings.prices if settings else None, variant, int(time.time() // 3600))


@functools.lru_cache(maxsize=256)
def _price_list(model: str, own: Prices | None, variant: Variant, _hour: int) -> PriceList | None:
    given: dict[str, Tiers] = {
        name: ((-1, price),) for name, (_, key, _) in _RATES.items() if (price := getattr(own, key, None)) is not None
    }
    # A router's list is whole: the maker's cache discounts and tiers do not apply beside it.
    rates = given if {"input", "output"} <= given.keys() else _published(model, variant) | given
    return PriceList(rates) if {"input", "output"} <= rates.keys() else None


def _published(model: str, variant: Variant) -> dict[str, Tiers]:
    import genai_prices

    for name in (model,) if model.startswith("ft:") else (model, base_name(model)):
        try:
            found = genai_prices.calc_price(genai_prices.Usage(input_tokens=0), name, price_context=dict(variant))
        except LookupError:
            continue
        factor = _US_ONLY if ("inference_geo", "us") in variant else 1
        return {
            rate: _tiers(price, Decimal(1) / 1000 if key.endswith("kcount") else Decimal(factor) / 10**6)
            for rate, (key, _, _) in _RATES.items()
            if (price := getattr(found.model_price, key, None)) is not None
        }
    return {}


def _tiers(price: Any, unit: Decimal) -> Tiers:
    steps = sorted((tier.start, tier.price * unit) for tier in getattr(price, "tiers", ()))
    return ((-1, getattr(price, "base", price) * unit), *steps)


def bill(usage: Usage, model: str, budget: Budget | None = None) -> dict[str, Decimal] | None:
    """The cost of a call by bucket, or None if any model that ran has no known price."""
    runs = [(name or model, run) for name, run in usage.iterations] or [(model, usage)]
    total = dict.fromkeys(BUCKETS, Decimal(0))
    for name, run in runs:
        if (prices := price_list(name, budget, usage.variant)) is None:
            return None
        for bucket, dollars in prices.bill(run).items():
            total[bucket] += dollars
    if usage.iterations and (prices := price_list(model, budget, usage.variant)):
        total["web_search"] = prices.rate("web_search", usage.prompt) * usage.web_searches
    return total


def cost(usage: Usage | None, model: str, budget: Budget | None = None) -> Decimal | None:
    """What a call cost, in dollars.

    Args:
        usage: From `Usage.read`.
        model: The model that was called.
        budget: Supplies prices of its own, under `models`.

    Returns:
        None, never zero, where the usage or a price is not known.
    """
    buckets = usage and bill(usage, model, budget)
    return sum(buckets.values(), Decimal(0)) if buckets else None
