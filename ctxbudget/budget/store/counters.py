"""What has been spent under each cap, and the counters that keep that in this process.

A call is charged its prompt as soon as it is let through, and the rest of its worst case is held. When it ends, the
hold goes and the charge is put right. A hold that nobody renews just lapses, so a dead process pays for its prompt.
"""

import os
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

HOLD_SECONDS = 60
"""A hold lapses after this long, unless it is renewed."""
WARNING_SHARE = 0.8


class Claim(NamedTuple):
    """What one call asks of one counter, in whole units.

    Attributes:
        expires: The Unix time after which the counter may be forgotten, if any.
        charge: What is added to the amount spent: the prompt in a reservation, and in a settlement the bill less that.
    """

    counter: str
    limit: int
    expires: int | None
    charge: int = 0
    hold: int = 0


class Balance(NamedTuple):
    """The state of a counter. In all processes, one settlement `warns` that WARNING_SHARE of a limit is spent."""

    spent: int
    held: int
    limit: int
    warns: bool = False

    def allows(self, claim: Claim) -> bool:
        """Whether a claim fits beside all that is spent and held."""
        return self.spent + self.held + claim.charge + claim.hold <= claim.limit


class Counters(Protocol):
    """Each method is atomic, and raises if the store does not answer.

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

    def balances(self) -> dict[str, Balance]:
        """That of every counter."""

    def check(self) -> None:
        """Raise unless a reservation could be made now."""


@dataclass(slots=True)
class _Counter:
    limit: int
    spent: int = 0
    warned_at: int | None = None
    holds: dict[str, tuple[int, float]] = field(default_factory=dict)

    def balance(self) -> Balance:
        now = time.time()
        self.holds = {name: hold for name, hold in self.holds.copy().items() if hold[1] > now}
        return Balance(self.spent, sum(amount for amount, _ in self.holds.copy().values()), self.limit)


_lock = threading.RLock()
"""It is re-entrant, since a stream that is collected while it is held settles from inside. Hence too the copies."""


class MemoryCounters:
    """They serve only caps that never reset, so none is ever forgotten."""

    is_lasting = False

    def __init__(self) -> None:
        self._counters: dict[str, _Counter] = {}

    def reserve(self, name: str, claims: Sequence[Claim], *, enforces: bool) -> list[Balance]:
        with _lock:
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
                if warns := counter.spent >= claim.limit * WARNING_SHARE and counter.warned_at != claim.limit:
                    counter.warned_at = claim.limit
                after.append(counter.balance()._replace(warns=warns))
        return after

    def renew(self, name: str, claims: Sequence[Claim]) -> None:
        with _lock:
            for claim in claims:
                if name in (holds := self._counters[claim.counter].holds):
                    holds[name] = claim.hold, time.time() + HOLD_SECONDS

    def catch_up(self) -> None:
        """Nothing here raises."""

    def balances(self) -> dict[str, Balance]:
        with _lock:
            return {name: counter.balance() for name, counter in self._counters.copy().items()}

    def check(self) -> None:
        """Memory always answers."""

    def _charged(self, claim: Claim) -> _Counter:
        counter = self._counters.setdefault(claim.counter, _Counter(claim.limit))
        counter.spent, counter.limit = counter.spent + claim.charge, claim.limit
        return counter


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)
