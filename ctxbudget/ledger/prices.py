"""What tokens cost: `genai-prices` as installed, under the budget's own prices.

The host that was called decides the price. On a server that is not known, such as a gateway, a closed model has its
maker's price and an open one has none. A service tier or speed has its listed price. Unlisted, flex is half of
standard, and any other has none.
"""

import functools
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from ctxbudget.config.budget import Budget
from ctxbudget.config.catalog import listing
from ctxbudget.config.models import base_name
from ctxbudget.config.tables import Prices
from ctxbudget.core.server import UNNAMED, Server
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
# What genai-prices lacks: OpenAI's twelve-hour cache writes (from litellm's model table), Anthropic's surcharge for
# inference in the US (platform.claude.com/docs/en/about-claude/pricing), and Gemini's flex tier and its unit for
# searches (ai.google.dev/gemini-api/docs/optimization and /pricing).
_WRITE_12H = Decimal("2.5")
_FACTORS = {
    ("inference_geo", "us"): ("claude", Decimal("1.1")),
    ("service_tier", "flex"): (r"gemini|gpt-\d|o\d", Decimal("0.5")),
}
_REROUTED, _BEFORE_REROUTING = "gemini-2.5", datetime(2026, 11, 30, tzinfo=UTC)
"""The catalog's later prices for these are of the models to which the Developer API, but not Vertex, sends them."""
_SEARCHES_BILLED_ONCE = re.compile(r"gemini-[12]")
_CATALOG_NAMES = {("service_tier", "batch"): ("processing", "batch")}
_STANDARD = ("default", "standard", "auto", "on_demand", "unspecified")


@dataclass(frozen=True)
class PriceList:
    """One model's prices. With `searches_billed_once`, a call that searches pays for one search."""

    rates: Mapping[str, Tiers]
    searches_billed_once: bool = False

    def rate(self, name: str, prompt: int) -> Decimal:
        """Dollars per unit. The size of the whole prompt chooses the tier."""
        if name == "cache_write_12h":
            return self.rate("input", prompt) * (_WRITE_12H if "cache_write" in self.rates else 1)
        if name not in self.rates:
            fallback = _RATES[name][2]
            return self.rate(fallback, prompt) if fallback else Decimal(0)
        return next(price for start, price in reversed(self.rates[name]) if prompt > start)

    def times(self, factor: int) -> "PriceList":
        """These prices, all raised."""
        rates = {name: tuple((start, price * factor) for start, price in tiers) for name, tiers in self.rates.items()}
        return PriceList(rates, self.searches_billed_once)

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
        searches = min(usage.web_searches, 1) if self.searches_billed_once else usage.web_searches
        # Gemini bills either each search, from 3 on, or one search and the context that it retrieved.
        from_tools = usage.tool_input - usage.search_input * (not self.searches_billed_once)
        audio = min(usage.audio_input, usage.input)
        return {
            "input": charge(input=usage.input + from_tools - audio, audio_input=audio, request=1),
            "cache_read": charge(cache_read=usage.cache_read),
            "cache_write": charge(cache_write=usage.cache_write - sum(long_writes.values()), **long_writes),
            "output": charge(output=usage.output - usage.reasoning - sum(media.values()), **media),
            "reasoning": charge(reasoning=usage.reasoning),
            "web_search": charge(web_search=searches),
        }


def price_list(
    model: str, budget: Budget | None = None, variant: Variant = (), server: Server = UNNAMED
) -> PriceList | None:
    """A model's prices on a server, or None if its input or output price is not known."""
    settings = budget.settings_for(model) if budget else None
    name = budget.known_as(model) if budget else model
    # A model that the user has said is like another is priced as that one, whoever serves it.
    server = UNNAMED if name != model and not server.platform else server
    # Prices are dated, so a long-running process looks again each hour.
    return _price_list(name, settings.prices if settings else None, variant, server, int(time.time() // 3600))


@functools.lru_cache(maxsize=256)
def _price_list(model: str, own: Prices | None, variant: Variant, server: Server, _hour: int) -> PriceList | None:
    given: dict[str, Tiers] = {
        name: ((-1, price),) for name, (_, key, _) in _RATES.items() if (price := getattr(own, key, None)) is not None
    }
    # A router's list is whole: the maker's cache discounts and tiers do not apply beside it.
    is_whole = {"input", "output"} <= given.keys()
    listed = _published(model, variant, server) if variant or not is_whole else {}
    # The user's prices are for the standard tier. Another is as much dearer or cheaper as it is in the catalog.
    if given and variant and "output" in listed and (standard := _published(model, (), server)["output"][0][1]):
        given = {name: ((-1, tiers[0][1] * listed["output"][0][1] / standard),) for name, tiers in given.items()}
    rates = given if is_whole else listed | given
    once = bool(_SEARCHES_BILLED_ONCE.match(base_name(model)))
    return PriceList(rates, once) if {"input", "output"} <= rates.keys() else None


def _published(model: str, variant: Variant, server: Server) -> dict[str, Tiers]:
    if model.endswith(":free"):
        return dict.fromkeys(("input", "output"), ((-1, Decimal(0)),))
    if (found := listing(model, server)) is None:
        return {}
    context = dict(_CATALOG_NAMES.get(option, option) for option in variant if option[1] not in _STANDARD)
    listed = {option for each in found.price_variants or () for option in each.when.items()}
    factor = Decimal(1)
    for option in context.items() - listed:
        models, times = _FACTORS.get(option, ("" if option[0] == "inference_geo" else None, 1))
        if models is None or not re.match(models, base_name(model)):
            return {}
        factor *= times
    is_frozen = server.platform == "vertex" and base_name(model).startswith(_REROUTED)
    prices = found.get_prices(_BEFORE_REROUTING if is_frozen else datetime.now(UTC), context)
    return {
        rate: _tiers(price, Decimal(1) / 1000 if key.endswith("kcount") else factor / 10**6)
        for rate, (key, _, _) in _RATES.items()
        if (price := getattr(prices, key, None)) is not None
    }


def _tiers(price: Any, unit: Decimal) -> Tiers:
    steps = sorted((tier.start, tier.price * unit) for tier in getattr(price, "tiers", ()))
    return ((-1, getattr(price, "base", price) * unit), *steps)
