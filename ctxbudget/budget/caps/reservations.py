"""Keep the holds of calls under way alive, and see that every settlement reaches the store in the end."""

import atexit
import contextlib
import logging
import os
import threading
import time
import weakref
from collections import Counter, deque
from collections.abc import Sequence

from ctxbudget.budget.caps.allowances import Allowance
from ctxbudget.budget.effects import Reservation
from ctxbudget.budget.store.counters import HOLD_SECONDS, Balance, Claim, Counters
from ctxbudget.core.backoff import Backoff
from ctxbudget.core.errors import describe

logger = logging.getLogger("ctxbudget")

_RENEWAL_SECONDS = HOLD_SECONDS / 4
"""So a hold outlives three renewals that fail."""
_TICK_SECONDS = 1
_MOST_UNSETTLED = 100_000
"""How many settlements wait for a store that is down. Beyond that the oldest are lost."""


class Reservations:
    """Does the `Reserve` and `Settle` effects. While any call is open or unsettled, it has a thread."""

    def __init__(self, counters: Counters) -> None:
        self.counters, self._warned = counters, Backoff(60, 3600)
        self._reset()
        _instances.add(self)

    def _reset(self) -> None:
        # Held weakly, so that the hold of a plan which is dropped unreconciled lapses too.
        self._open: weakref.WeakValueDictionary[str, Reservation] = weakref.WeakValueDictionary()
        self._unsettled: deque[tuple[str, Sequence[Claim]]] = deque(maxlen=_MOST_UNSETTLED)
        self._lock, self._has_thread, self._is_behind = threading.RLock(), False, False

    def reserve(self, reservation: Reservation, *, enforces: bool) -> list[Balance] | None:
        """The balances from before, or None if the store does not answer."""
        try:
            self._settle_overdue()
            before = self.counters.reserve(reservation.name, reservation.claims, enforces=enforces)
        except Exception as error:
            self._warn(error)
            with self._lock:
                self._is_behind = True
                self._start_thread()
            return None
        if not enforces or all(map(Balance.allows, before, reservation.claims)):
            with self._lock:
                self._open[reservation.name] = reservation
                self._start_thread()
        return before

    def settle(self, name: str, claims: Sequence[Claim]) -> list[Balance] | None:
        """The balances afterwards, or None if the store does not answer. It is then tried again."""
        with self._lock:
            self._open.pop(name, None)
        try:
            return self.counters.settle(name, claims)
        except Exception as error:
            self._warn(error)
        with self._lock:
            self._unsettled.append((name, claims))
            self._start_thread()
        return None

    def settle_at_exit(self) -> None:
        """Try once more for the charges that are owed, and say what they are if that fails."""
        with contextlib.suppress(Exception):
            self._settle_overdue()
        owed: Counter[str] = Counter()
        for _, claims in self._unsettled.copy():
            owed.update({claim.counter: claim.charge for claim in claims})
        for counter, amount in owed.items():
            use = Allowance.named(counter).use(Balance(abs(amount), 0, 0))
            logger.error(
                "The store is down as this process ends, so a %s of %s is lost: %s, for %s.",
                *("charge" if amount >= 0 else "refund", use.written(use.spent), use.name, use.whose),
            )

    def _start_thread(self) -> None:
        if not self._has_thread:
            self._has_thread = True
            try:
                threading.Thread(target=self._tend, name="ctxbudget caps", daemon=True).start()
            except RuntimeError:  # The interpreter is shutting down.
                self._has_thread = False

    def _tend(self) -> None:
        renewed = time.monotonic()
        while self._has_work_after_a_tick():
            try:
                self._settle_overdue()
                if time.monotonic() - renewed >= _RENEWAL_SECONDS:
                    self._renew()
                    renewed = time.monotonic()
            except Exception as error:
                self._warn(error)

    def _has_work_after_a_tick(self) -> bool:
        time.sleep(_TICK_SECONDS)
        with self._lock:
            self._has_thread = bool(self._open or self._unsettled or self._is_behind)
            return self._has_thread

    def _renew(self) -> None:
        with self._lock:
            reservations = list(self._open.values())
        for reservation in reservations:
            self.counters.renew(reservation.name, reservation.claims)

    def _settle_overdue(self) -> None:
        if self._is_behind:
            self.counters.catch_up()
            self._is_behind = False
        while self._unsettled:
            try:
                settlement = self._unsettled.popleft()
            except IndexError:  # Another thread took the last.
                return
            try:
                self.counters.settle(*settlement)
            except Exception:
                self._unsettled.appendleft(settlement)
                raise

    def _warn(self, error: Exception) -> None:
        if not self._warned.waiting:
            logger.warning("The store does not answer (%s), so caps cannot be checked.", describe(error))
        self._warned.failed()


_instances: weakref.WeakSet[Reservations] = weakref.WeakSet()


@atexit.register
def _settle_at_exit() -> None:
    for each in list(_instances):
        if each._unsettled:
            each.settle_at_exit()


def _leave_calls_to_the_parent() -> None:
    for each in _instances:
        each._reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_calls_to_the_parent)
