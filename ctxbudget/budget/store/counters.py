"""What has been spent under each cap, and the counters that keep that in this process.

A call is charged its prompt as soon as it is let through, and the rest of its worst case is held. When it ends, the
hold goes and the charge is put right. A hold that nobody renews lapses, and from then on counts as spent: its process
may have died while the model ran to its end.
"""

import os
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

HOLD_SECONDS = 60
"""A hold lapses after this long, unless it is renewed."""
LATEST_SETTLEMENT = 24 * 3600
"""Seconds for which a lapsed hold is kept apart from what is spent, so that a late settlement can still release it."""
SWEEP_SECONDS = 600
"""How often a store that has no expiry of its own deletes what has expired."""


class Claim(NamedTuple):
    """What one call asks of one counter, in whole units.

    Attributes:
        expires: The Unix time after which the counter may be forgotten, if any.
        charge: What is added to the amount spent: the prompt in a reservation, and in a settlement the bill less that.
            A refund after a reset stops at zero.
        warns_from: The amount spent from which a settlement warns.
        formerly: The counter's name in an earlier release. If only that one exists, a reservation renames it.
    """

    counter: str
    limit: int
    expires: int | None
    charge: int = 0
    hold: int = 0
    warns_from: int = 0
    formerly: str = ""


class Balance(NamedTuple):
    """The state of a counter. For each limit, one settlement among all processes `warns`."""

    spent: int
    held: int
    limit: int
    warns: bool = False

    def allows(self, claim: Claim) -> bool:
        """Whether a claim fits beside all that is spent and held. One for nothing always does."""
        asked = claim.charge + claim.hold
        return not asked or self.spent + self.held + asked <= claim.limit


class Counters(Protocol):
    """Each method but `balances` is atomic, and raises if the store does not answer.

    Attributes:
        is_lasting: They outlive the process.
    """

    is_lasting: bool

    def reserve(self, name: str, claims: Sequence[Claim], *, enforces: bool) -> list[Balance]:
        """Make all claims or, if it `enforces` and one does not fit, none. Gives the balances from before."""

    def settle(self, name: str, claims: Sequence[Claim]) -> list[Balance]:
        """Make each charge, and release the holds of a reservation. Gives the balances afterwards.

        One that raised may be tried again.
        """

    def catch_up(self) -> None:
        """Undo any `reserve` that raised, but may have been made all the same."""

    def renew(self, name: str, claims: Sequence[Claim]) -> None:
        """Keep the holds of a reservation for HOLD_SECONDS from now."""

    def balances(self, containing: str = "") -> Iterator[tuple[str, Balance]]:
        """Each counter that has this text in its name. Few are in memory at a time."""

    def credit(self, counter: str, amount: int) -> None:
        """Take an amount off what is spent, down to zero at most. The counter can then warn again."""

    def delete(self, counter: str) -> None:
        """Forget a counter with its holds."""

    def check(self) -> None:
        """Raise unless a reservation could be made now."""


@dataclass(slots=True)
class _Counter:
    limit: int
    spent: int = 0
    warned_at: int | None = None
    expires: int | None = None
    holds: dict[str, tuple[int, float]] = field(default_factory=dict)

    @property
    def has_expired(self) -> bool:
        return self.expires is not None and self.expires <= time.time()

    def balance(self) -> Balance:
        now, holds = time.time(), self.holds.copy().values()
        lapsed = sum(amount for amount, until in holds if until <= now)
        return Balance(self.spent + lapsed, sum(amount for amount, _ in holds) - lapsed, self.limit)

    def spend_holds(self, lapsed_by: float) -> None:
        for name, (amount, until) in self.holds.copy().items():
            if until <= lapsed_by and self.holds.pop(name, None) is not None:
                self.spent += amount


_lock = threading.RLock()
"""It is re-entrant, since a stream that is collected while it is held settles from inside. Hence too the copies."""


class MemoryCounters:
    """They serve only caps with no period. No earlier release can have written to them."""

    is_lasting = False

    def __init__(self) -> None:
        self._counters: dict[str, _Counter] = {}
        self._next_sweep = 0.0

    def reserve(self, name: str, claims: Sequence[Claim], *, enforces: bool) -> list[Balance]:
        with _lock:
            self._sweep()
            before = [self._counters.get(claim.counter, _Counter(claim.limit)).balance() for claim in claims]
            for claim in claims if not enforces or all(map(Balance.allows, before, claims)) else ():
                self._charged(claim).holds[name] = claim.hold, time.time() + HOLD_SECONDS
            return before

    def settle(self, name: str, claims: Sequence[Claim]) -> list[Balance]:
        after = []
        with _lock:
            for claim in claims:
                counter = self._charged(claim)
                counter.holds.pop(name, None)
                balance = counter.balance()
                if warns := balance.spent >= claim.warns_from and counter.warned_at != claim.limit:
                    counter.warned_at = claim.limit
                after.append(balance._replace(warns=warns))
        return after

    def renew(self, name: str, claims: Sequence[Claim]) -> None:
        with _lock:
            for claim in claims:
                if (counter := self._counters.get(claim.counter)) and name in counter.holds:
                    counter.holds[name] = claim.hold, time.time() + HOLD_SECONDS

    def catch_up(self) -> None:
        """Nothing here raises."""

    def balances(self, containing: str = "") -> Iterator[tuple[str, Balance]]:
        found = self._counters.copy().items()
        return ((name, each.balance()) for name, each in found if containing in name and not each.has_expired)

    def credit(self, counter: str, amount: int) -> None:
        with _lock:
            if found := self._counters.get(counter):
                found.spend_holds(time.time())
                found.spent, found.warned_at = max(found.spent - amount, 0), None

    def delete(self, counter: str) -> None:
        with _lock:
            self._counters.pop(counter, None)

    def check(self) -> None:
        """Memory always answers."""

    def _charged(self, claim: Claim) -> _Counter:
        counter = self._counters.setdefault(claim.counter, _Counter(claim.limit))
        counter.spent, counter.limit, counter.expires = max(counter.spent + claim.charge, 0), claim.limit, claim.expires
        return counter

    def _sweep(self) -> None:
        if (now := time.time()) >= self._next_sweep:
            self._next_sweep = now + SWEEP_SECONDS
            self._counters = {name: each for name, each in self._counters.copy().items() if not each.has_expired}
            for counter in self._counters.copy().values():
                counter.spend_holds(now - LATEST_SETTLEMENT)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)
