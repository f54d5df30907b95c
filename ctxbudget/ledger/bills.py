"""What a call cost."""

from collections.abc import Iterable
from dataclasses import replace
from decimal import Decimal

from ctxbudget.config.budget import Budget
from ctxbudget.core.server import UNNAMED, Server
from ctxbudget.formats.usage import Usage
from ctxbudget.ledger.prices import BUCKETS, price_list

_SMALLEST_SHARE = Decimal("1e-12")
_MOST_USES = 10_000
"""Of one tool in one call. A larger figure is a server's mistake."""
_MOST_FOR_A_TOOL = {
    "image_generation": Decimal("0.25"),
    "code_interpreter": Decimal("0.12"),
    "web_search": Decimal("0.035"),
    "file_search": Decimal("0.0025"),
}
"""What caps are charged for one use of a provider's tool whose price is not known. These are the list prices of a large
picture in high quality, a container of 4 GB, and the dearest of the makers' searches."""


def bill(usage: Usage, model: str, budget: Budget | None = None, server: Server = UNNAMED) -> dict[str, Decimal] | None:
    """The cost of a call by bucket. None if the server states none, and a model or tool that ran has no known price."""
    if usage.is_free:
        return dict.fromkeys(BUCKETS, Decimal(0))
    listed = _at_list_prices(usage, model, budget, server)
    if usage.reported_cost is None or (listed and not usage.reported_cost):
        return None if unpriced_tools(usage, model, budget, server) else listed
    # The server gives only a total. It is split as list prices would split it or, without those, by tokens.
    weights = listed if listed and any(listed.values()) else _tokens_by_bucket(usage)
    whole = sum(weights.values())
    shares = {name: usage.reported_cost * weight / whole // _SMALLEST_SHARE for name, weight in weights.items()}
    shares = {name: share * _SMALLEST_SHARE for name, share in shares.items()}
    shares["input"] += usage.reported_cost - sum(shares.values())
    return shares


def unpriced_tools(usage: Usage, model: str, budget: Budget | None, server: Server) -> list[str]:
    """Each use of a provider's tool that list prices would leave out."""
    searches = {"web_search": usage.web_searches, "file_search": usage.file_searches}
    prices = price_list(model, budget, usage.variant, server) if any(searches.values()) else None
    unlisted = (name for name in searches if prices and name not in prices.rates)
    return [*usage.other_tools, *(name for name in unlisted for _ in range(min(searches[name], _MOST_USES)))]


def most_for_tools(names: Iterable[str]) -> Decimal:
    """What is allowed for one use of each. A name that is no paid tool of a provider's adds nothing."""
    return sum((_MOST_FOR_A_TOOL[name] for name in names if name in _MOST_FOR_A_TOOL), Decimal(0))


def most_billed(usage: Usage, model: str, budget: Budget, server: Server) -> Decimal | None:
    """The cost at list prices, with what is allowed for the tools that have none."""
    listed = _at_list_prices(usage, model, budget, server)
    return sum(listed.values(), most_for_tools(unpriced_tools(usage, model, budget, server))) if listed else None


def _rates_needed(usage: Usage) -> frozenset[str]:
    """A model that embeds has no price for output, and one that speaks or listens may have none for tokens."""
    if usage.characters or usage.seconds:
        return frozenset({"characters" if usage.characters else "seconds"})
    return frozenset({"input", "output"} if usage.output else {"input"})


def _tokens_by_bucket(usage: Usage) -> dict[str, Decimal]:
    tokens = usage.input or 1, usage.cache_read, usage.cache_write, usage.output - usage.reasoning, usage.reasoning, 0
    return {name: Decimal(max(amount, 0)) for name, amount in zip(BUCKETS, tokens, strict=True)}


def _at_list_prices(usage: Usage, model: str, budget: Budget | None, server: Server) -> dict[str, Decimal] | None:
    runs = [(name or model, run) for name, run in usage.iterations] or [(model, usage)]
    runs[-1] = runs[-1][0], replace(runs[-1][1], web_searches=usage.web_searches)
    total = dict.fromkeys(BUCKETS, Decimal(0))
    for name, run in runs:
        if (prices := price_list(name, budget, usage.variant, server, _rates_needed(run))) is None:
            return None
        for bucket, dollars in prices.bill(run).items():
            total[bucket] += dollars
    return total


def cost(usage: Usage | None, model: str, budget: Budget | None = None, *, base_url: object = "") -> Decimal | None:
    """What a call cost, in dollars.

    Args:
        usage: From `Usage.read`.
        model: The model that was called.
        budget: Supplies prices of its own, under `models`.
        base_url: The server that was called, for a model that several hosts offer.

    Returns:
        None, never zero, where the usage or a price is not known.
    """
    buckets = usage and bill(usage, model, budget, Server.at(str(base_url)))
    return sum(buckets.values(), Decimal(0)) if buckets else None
