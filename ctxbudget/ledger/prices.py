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
    "file_search": ("storage_searches_kcount", "", None),
    "image_input": ("input_image_mtok", "", "input"),
    "characters": ("input_mchars", "", None),
    "seconds": ("input_audio_hours", "", None),
}
_UNITS = {"kcount": 1000, "mtok": 10**6, "mchars": 10**6, "hours": 3600}
"""How many of ours the catalog's unit holds, by the end of its key."""
_OF_A_CHAT = frozenset({"input", "output"})
# What genai-prices lacks: OpenAI's twelve-hour cache writes (from litellm's model table), Anthropic's surcharge for
# inference in the US (platform.claude.com/docs/en/about-claude/pricing), and Gemini's flex tier and its unit for
# searches (ai.google.dev/gemini-api/docs/optimization and /pricing).
_WRITE_12H = Decimal("2.5")
_FACTORS = {
    ("inference_geo", "us"): ("claude", Decimal("1.1")),
    ("service_tier", "flex"): (r"gemini|gpt-\d|o\d", Decimal("0.5")),
}
_REGIONAL_FACTOR = Decimal("1.1")
_REGIONAL = (
    (r"https://[a-z]{2}\.api\.openai\.com", r"gpt-(5\.([4-9]|\d\d)|[6-9])"),
    (
        r"https://((?!global-)[\w-]+-aiplatform|aiplatform\.\w+\.rep)\.googleapis\.com",
        r"claude-(fable|mythos|[a-z]+-(4-[5-9]\b|[5-9]))|gemini-(3\.([5-9]|1-flash)|[4-9])",
    ),
)
"""The addresses that keep data in one region, with the models that cost more there (from litellm's model table)."""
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
        heard_or_seen = {"audio_input": audio, "image_input": min(usage.image_input, usage.input - audio)}
        text = usage.input + from_tools - sum(heard_or_seen.values())
        return {
            "input": charge(input=text, **heard_or_seen, characters=usage.characters, seconds=usage.seconds, request=1),
            "cache_read": charge(cache_read=usage.cache_read),
            "cache_write": charge(cache_write=usage.cache_write - sum(long_writes.values()), **long_writes),
            "output": charge(output=usage.output - usage.reasoning - sum(media.values()), **media),
            "reasoning": charge(reasoning=usage.reasoning),
            "web_search": charge(web_search=searches, file_search=usage.file_searches),
        }


def price_list(
    model: str,
    budget: Budget | None = None,
    variant: Variant = (),
    server: Server = UNNAMED,
    needs: frozenset[str] = _OF_A_CHAT,
) -> PriceList | None:
    """A model's prices on a server, or None if a rate that the caller `needs` is not known."""
    settings = budget.settings_for(model) if budget else None
    name = budget.known_as(model) if budget else model
    # A model that the user has said is like another is priced as that one, whoever serves it.
    server = UNNAMED if name != model and not server.platform else server
    # Prices are dated, so a long-running process looks again each hour.
    prices = _price_list(name, settings.prices if settings else None, variant, server, int(time.time() // 3600))
    return prices if needs <= prices.rates.keys() else None


@functools.lru_cache(maxsize=256)
def _price_list(model: str, own: Prices | None, variant: Variant, server: Server, _hour: int) -> PriceList:
    given: dict[str, Tiers] = {
        name: ((-1, price),) for name, (_, key, _) in _RATES.items() if (price := getattr(own, key, None)) is not None
    }
    # A router's list is whole: the maker's cache discounts and tiers do not apply beside it.
    is_whole = given.keys() >= _OF_A_CHAT
    listed = _published(model, variant, server) if variant or not is_whole else {}
    # The user's prices are for the standard tier. Another is as much dearer or cheaper as it is in the catalog.
    if given and variant and "output" in listed and (standard := _published(model, (), server)["output"][0][1]):
        given = {name: ((-1, tiers[0][1] * listed["output"][0][1] / standard),) for name, tiers in given.items()}
    rates = given if is_whole else listed | given
    once = bool(_SEARCHES_BILLED_ONCE.match(base_name(model)))
    return PriceList(rates, once)


def _published(model: str, variant: Variant, server: Server) -> dict[str, Tiers]:
    if model.endswith(":free"):
        return dict.fromkeys(("input", "output"), ((-1, Decimal(0)),))
    if (found := listing(model, server)) is None:
        return {}
    context = dict(_CATALOG_NAMES.get(option, option) for option in variant if option[1] not in _STANDARD)
    listed = {option for each in found.price_variants or () for option in each.when.items()}
    is_regional = any(re.match(at, server.url) and re.match(names, base_name(model)) for at, names in _REGIONAL)
    factor = _REGIONAL_FACTOR if is_regional else Decimal(1)
    for option in context.items() - listed:
        models, times = _FACTORS.get(option, ("" if option[0] == "inference_geo" else None, 1))
        if models is None or not re.match(models, base_name(model)):
            return {}
        factor *= times
    is_frozen = server.platform == "vertex" and base_name(model).startswith(_REROUTED)
    prices = found.get_prices(_BEFORE_REROUTING if is_frozen else datetime.now(UTC), context)
    return {
        rate: _tiers(price, (Decimal(1) if key.endswith("kcount") else factor) / _UNITS[key.rpartition("_")[2]])
        for rate, (key, _, _) in _RATES.items()
        if (price := getattr(prices, key, None)) is not None
    }


def _tiers(price: Any, unit: Decimal) -> Tiers:
    steps = sorted((tier.start, tier.price * unit) for tier in getattr(price, "tiers", ()))
    return ((-1, getattr(price, "base", price) * unit), *steps)
