"""What a call cost."""

from dataclasses import replace
from decimal import Decimal

from ctxbudget.config.budget import Budget
from ctxbudget.core.server import UNNAMED, Server
from ctxbudget.formats.usage import Usage
from ctxbudget.ledger.prices import BUCKETS, price_list

_SMALLEST_SHARE = Decimal("1e-12")


def bill(usage: Usage, model: str, budget: Budget | None = None, server: Server = UNNAMED) -> dict[str, Decimal] | None:
    """The cost of a call by bucket, or None if the server states none and a model that ran has no known price."""
    listed = _at_list_prices(usage, model, budget, server)
    if usage.reported_cost is None:
        return listed
    # The server gives only a total. It is split as list prices would split it or, without those, by tokens.
    weights = listed if listed and any(listed.values()) else _tokens_by_bucket(usage)
    whole = sum(weights.values())
    shares = {name: usage.reported_cost * weight / whole // _SMALLEST_SHARE for name, weight in weights.items()}
    shares = {name: share * _SMALLEST_SHARE for name, share in shares.items()}
    shares["input"] += usage.reported_cost - sum(shares.values())
    return shares


def _tokens_by_bucket(usage: Usage) -> dict[str, Decimal]:
    tokens = usage.input or 1, usage.cache_read, usage.cache_write, usage.output - usage.reasoning, usage.reasoning, 0
    return {name: Decimal(max(amount, 0)) for name, amount in zip(BUCKETS, tokens, strict=True)}


def _at_list_prices(usage: Usage, model: str, budget: Budget | None, server: Server) -> dict[str, Decimal] | None:
    runs = [(name or model, run) for name, run in usage.iterations] or [(model, usage)]
    runs[-1] = runs[-1][0], replace(runs[-1][1], web_searches=usage.web_searches)
    total = dict.fromkeys(BUCKETS, Decimal(0))
    for name, run in runs:
        if (prices := price_list(name, budget, usage.variant, server)) is None:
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
