"""Which counters a call draws on. A cap has one for each owner, period and unit."""

import hashlib
import json
import math
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal
from typing import NamedTuple

from ctxbudget.budget.store.counters import Balance, Claim
from ctxbudget.config.caps import PER_KEY, Cap, Period, Unit
from ctxbudget.ledger.cap_use import CapUse

_DOLLAR = 10**9
"""Counters hold whole numbers, so money is counted in billionths."""
_KEPT_AFTER_RESET = 24 * 3600
"""Seconds, for the calls that began before it."""
_FINGERPRINT_DIGITS = 12
_KEY_HEADERS = ("authorization", "x-api-key", "api-key", "x-goog-api-key")


@dataclass(frozen=True)
class Caller:
    """Whose call it is.

    Attributes:
        keys: The `key_fingerprints` of the credentials that it carries.
        bound: The tags that it could not choose. It shares no allowance for another tag with a caller who has others.
    """

    tags: Mapping[str, str]
    keys: tuple[str, ...] = ()
    bound: Mapping[str, str] = field(default_factory=dict)


def key_fingerprints(*credentials: object) -> tuple[str, ...]:
    """What stands for each credential in the store and the log: the start of its SHA-256."""
    hashes = (hashlib.sha256(each.encode(errors="replace")) for each in credentials if each and isinstance(each, str))
    return tuple(sorted({each.hexdigest()[:_FINGERPRINT_DIGITS] for each in hashes}))


def keys_in_headers(headers: Iterable[tuple[str, object]]) -> list[str]:
    """The credentials among some headers, without a scheme such as `Bearer`."""
    given = (value for name, value in headers if name.lower() in _KEY_HEADERS and isinstance(value, str))
    return [word for value in given for word in value.split()[-1:]]


class Allowance(NamedTuple):
    """One counter. The fields are those of `CapUse`, with `resets` in Unix time. They are its name in the store."""

    unit: Unit
    per: str | None
    period: Period | None
    owner: tuple[tuple[str, str | None], ...]
    resets: int | None

    @property
    def name(self) -> str:
        """It has no limit in it, so to change a limit forgets nothing."""
        return json.dumps(self, separators=(",", ":"))

    @staticmethod
    def named(name: str) -> "Allowance":
        """The reverse of `name`."""
        unit, per, period, owner, resets = json.loads(name)
        return Allowance(unit, per, period, tuple(map(tuple, owner)), resets)

    def whole(self, amount: Decimal | int) -> int:
        """An amount as the counter holds it."""
        return math.ceil(amount * _DOLLAR) if self.unit == "cost" else int(amount)

    def claim(self, limit: Decimal | int, least: Decimal | int, worst: Decimal | int) -> Claim:
        """That of a call which spends between these amounts."""
        expires, charge = self.resets and self.resets + _KEPT_AFTER_RESET, self.whole(least)
        return Claim(self.name, self.whole(limit), expires, charge, max(self.whole(worst) - charge, 0))

    def use(self, balance: Balance) -> CapUse:
        """A balance as people see it."""
        amounts = balance.limit, max(balance.spent, 0), balance.held
        limit, spent, held = (Decimal(each) / _DOLLAR if self.unit == "cost" else each for each in amounts)
        resets = datetime.fromtimestamp(self.resets, UTC) if self.resets else None
        return CapUse(self.unit, self.per, self.period, dict(self.owner), limit, spent, held, resets)


def allowances(caps: Sequence[Cap], caller: Caller) -> dict[Allowance, Decimal | int]:
    """Those that a call draws on now, each with its limit."""
    found: dict[Allowance, Decimal | int] = {}
    for cap in caps:
        resets = int(end.timestamp()) if (end := cap.next_reset(time.time())) else None
        for owner in _owners(cap, caller):
            for unit, limit in cap.limits.items():
                each = Allowance(unit, cap.per, cap.period, tuple(sorted(owner.items())), resets)
                found[each] = min(limit, found.get(each, limit))
    return found


def _owners(cap: Cap, caller: Caller) -> Iterator[Mapping[str, str | None]]:
    if cap.per is None:
        yield {}
    elif cap.per == PER_KEY:  # Each counts, or a caller could hide its real key behind a made-up one.
        yield from ({**cap.within, PER_KEY: key} for key in caller.keys or (None,))
    else:
        # A tenant who chooses its own conversation ids must not be able to use up another tenant's.
        apart = {} if cap.per in caller.bound or cap.per in cap.within else caller.bound
        yield {**apart, **cap.within, cap.per: caller.tags.get(cap.per)}
