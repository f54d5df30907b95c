"""List what is spent under each cap, correct it, and delete what the store has of one owner."""

import contextlib
import json
import time
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import NamedTuple

from ctxbudget.budget.caps.allowances import OF_A_CONVERSATION, Allowance, Caller, allowances
from ctxbudget.budget.store.counters import Balance, Counters
from ctxbudget.budget.store.entries import KnowsOwners, Store
from ctxbudget.budget.store.keys import owners_of
from ctxbudget.config.budget import Budget
from ctxbudget.config.by_tag import BudgetsByTag
from ctxbudget.config.caps import PER_KEY, Unit
from ctxbudget.core.errors import CtxBudgetError, InvalidBudget, StoreUnavailable, describe
from ctxbudget.ledger.cap_use import CapUse

Tags = Mapping[str, str]
_EVERYTHING = 10**18
"""More than a counter can have spent."""


class Forgotten(NamedTuple):
    """How many counters were deleted, and how many entries: summaries, and what was learned."""

    counters: int
    entries: int


@contextlib.contextmanager
def _asking_the_store() -> Iterator[None]:
    try:
        yield
    except CtxBudgetError:
        raise
    except Exception as error:
        raise StoreUnavailable(f"The store does not answer ({describe(error)}).") from error


def _stored(counters: Counters, tags: Tags) -> Iterator[tuple[Allowance, Balance]]:
    """The counters whose owner has all these tags."""
    with _asking_the_store():
        for name, balance in counters.balances(max((json.dumps(each)[1:-1] for each in tags.values()), default="")):
            if _is_of(each := Allowance.named(name), tags):
                yield each, balance


def _is_of(allowance: Allowance, tags: Tags) -> bool:
    owner = dict(allowance.owner)
    keys = (owner.get(PER_KEY) or "").split("+")
    return all(value in keys if tag == PER_KEY else owner.get(tag) == value for tag, value in tags.items())


def _is_current(allowance: Allowance) -> bool:
    return not allowance.resets or allowance.resets > time.time()


def fullest_first(use: CapUse) -> tuple[float, str, str]:
    """A key to sort by."""
    return -use.share, use.name, use.whose


def standing(counters: Counters, budget: Budget | None, tags: Tags) -> Iterator[CapUse]:
    """The allowances of the present periods whose owner has these tags, in no order.

    With a budget, they have its limits, and those that it names are listed even if nothing is spent. Otherwise each has
    the limit of its latest call.
    """
    budgets, unused = BudgetsByTag(budget) if budget else None, _named_by(budget) if budget else {}
    for each, balance in _stored(counters, tags):
        if _is_current(each):
            unused.pop(each, None)
            limit = _limit_of(each, budgets) if budgets else None
            yield each.use(balance if limit is None else balance._replace(limit=limit))
    yield from (each.use(Balance(0, 0, limit)) for each, limit in unused.items() if _is_of(each, tags))


def _named_by(budget: Budget) -> dict[Allowance, int]:
    """The allowances whose owner a budget names, and those of all calls, with their limits."""
    found = {}
    for tags in ({}, *({tag: value} for tag in budget.tags for value in budget.tags[tag])):
        caller = Caller(tags, (tags[PER_KEY],) if PER_KEY in tags else ())
        for each, grant in allowances(budget.for_tags(tags).caps, caller).items():
            if dict(each.owner) == tags and each.per not in OF_A_CONVERSATION:
                found[each] = each.whole(grant.limit)
    return found


def _limit_of(allowance: Allowance, budgets: BudgetsByTag) -> int | None:
    tags = {tag: value for tag, value in allowance.owner if value is not None}
    caps = (cap for cap in budgets.of(tags).caps if (cap.per, cap.period) == (allowance.per, allowance.period))
    limits = [cap.limits[allowance.unit] for cap in caps if allowance.unit in cap.limits]
    return allowance.whole(min(limits)) if limits else None


def credit(counters: Counters, tags: Tags, amount: Decimal | None, unit: Unit | None) -> list[CapUse]:
    """Take an amount, or with None all, off what one owner has spent, and give those allowances as they then stand.

    They are the owner's own: a tenant's, and not its conversations'. With no tags they are those of all calls.
    An amount with no unit is in the only one that the owner has, or else in dollars.
    """
    if amount is not None and not (amount.is_finite() and amount > 0):
        raise InvalidBudget(f"A credit is an amount above zero, not {amount}.")
    current = (each for each, _ in _stored(counters, tags) if _is_current(each))
    own = [each for each in current if (each.per in tags if tags else each.per is None)]
    if len({dict(each.owner).get("tenant") for each in own}) > 1:
        raise InvalidBudget("Several tenants have such a counter. Say whose, with the tag `tenant` as well.")
    if amount is not None and not unit:
        unit = own[0].unit if len({each.unit for each in own}) == 1 else "cost"
    own = [each for each in own if unit in (None, each.unit)]
    if amount is not None and unit != "cost" and amount != amount.to_integral_value():
        raise InvalidBudget(f"A credit of {unit} is a whole number, not {amount}.")
    with _asking_the_store():
        for each in own:
            taken = _EVERYTHING if amount is None else each.whole(min(amount, Decimal(_EVERYTHING)))
            counters.credit(each.name, min(taken, _EVERYTHING))
    return sorted((each.use(balance) for each, balance in _stored(counters, tags) if each in own), key=fullest_first)


def forget(store: Store, counters: Counters, tags: Tags) -> Forgotten:
    """Delete the counters and the entries of the calls that had all these tags."""
    if not tags:
        raise InvalidBudget("forget: say whose data to delete, with a tag such as tenant=acme.")
    if not isinstance(store, KnowsOwners):
        raise InvalidBudget("forget: a store of your own has to delete its entries itself.")
    names = [each.name for each, _ in _stored(counters, tags)]
    with _asking_the_store():
        for name in names:
            counters.delete(name)
        return Forgotten(len(names), store.forget(owners_of(tags)))
