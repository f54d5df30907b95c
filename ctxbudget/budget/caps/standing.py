"""List what is spent under each cap."""

import time

from ctxbudget.budget.caps.allowances import Allowance, Caller, allowances
from ctxbudget.budget.store.counters import Balance, Counters
from ctxbudget.config.budget import Budget
from ctxbudget.config.by_tag import BudgetsByTag
from ctxbudget.config.caps import PER_KEY
from ctxbudget.core.errors import StoreUnavailable, describe
from ctxbudget.ledger.cap_use import CapUse


def standing(counters: Counters, budget: Budget | None) -> list[CapUse]:
    """The allowances of the present periods, the fullest first.

    With a budget, they have its limits, and those that it names are listed even if nothing is spent. Otherwise each has
    the limit of its latest call.
    """
    try:
        stored = {Allowance.named(name): balance for name, balance in counters.balances().items()}
    except Exception as error:
        raise StoreUnavailable(f"The store does not answer ({describe(error)}).") from error
    found = {each: balance for each, balance in stored.items() if not each.resets or each.resets > time.time()}
    if budget:
        found = _under(budget, found)
    return sorted(map(Allowance.use, found, found.values()), key=lambda use: (-use.share, use.name, use.whose))


def _under(budget: Budget, stored: dict[Allowance, Balance]) -> dict[Allowance, Balance]:
    named = [((tag, value),) for tag in budget.tags for value in budget.tags[tag]]
    found, limits_by_tags = {}, BudgetsByTag(budget)
    for owner in {(), *named, *(each.owner for each in stored)}:
        tags = {tag: value for tag, value in owner if value is not None}
        caps, keys = limits_by_tags.of(tags).caps, (tags[PER_KEY],) if PER_KEY in tags else ()
        for bound in ({}, *({name: tags[name] for name in tags if name != cap.per} for cap in caps)):
            for each, limit in allowances(caps, Caller(tags, keys, bound)).items():
                if each.owner == owner and (each in stored or not bound):
                    found[each] = stored.get(each, Balance(0, 0, 0))._replace(limit=each.whole(limit))
    return stored | found
