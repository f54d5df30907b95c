"""Let one of several calls that need the same summary pay for it, while the others wait. They may share only a store.

A store cannot delete, or compare and swap. So the attempts at a summary are numbered. The first call to add the key
of an attempt has its lease, and when that attempt ends, the number moves on.
"""

import os
import time

from ctxbudget.budget.effects import Job, Load, Save, SaveFirst, Wait
from ctxbudget.counters.learned import Dated, StoreEntry

_LEASE_SECONDS = 60
"""After this long, the process that has the lease is taken to be dead. Few summaries take half as long."""
_FIRST_WAIT, _LONGEST_WAIT = 0.02, 0.5
"""Seconds between two looks at the store."""


class _Lease(Dated):
    holder: str


class _Attempts(StoreEntry):
    """How many have ended. The last has `failed`, unless it worked or its call was cancelled."""

    ended: int = 0
    failed: bool = False


class FailedInAnotherCall(Exception):
    """The call that was writing the summary got none. Those that waited for it do not each try in turn."""


class Leases:
    """Those of one call, which has at most one at a time."""

    def __init__(self) -> None:
        self._holder = os.urandom(8).hex()
        self._held: tuple[str, int] | None = None

    def stored_or_leased(self, key: str) -> Job[bytes | None]:
        """The entry under a key, once another call has written it. None if this call is to, and then to `release`."""
        seconds, attempt, has_waited = _FIRST_WAIT, 0, False
        while True:
            # In this order, since the entry is written before its attempt is ended.
            stored_attempts, entry = yield Load([f"{key}:attempts", key])
            attempts = _Attempts.read(stored_attempts) or _Attempts()
            if entry:
                return bytes(entry)
            if has_waited and attempts.failed and attempts.ended > attempt:
                raise FailedInAnotherCall
            attempt, own = max(attempt, attempts.ended), _Lease(time=time.time(), holder=self._holder)
            lease = _Lease.read((yield SaveFirst(f"{key}:lease:{attempt}", own.write()))) or own
            if lease.holder == self._holder:
                self._held = key, attempt
                return None
            if abs(lease.age) > _LEASE_SECONDS:
                attempt += 1
            else:
                yield Wait(seconds)
                seconds, has_waited = min(2 * seconds, _LONGEST_WAIT), True

    def release(self, *, failed: bool = False) -> Job[None]:
        """End this call's attempt, if it has one."""
        if held := self._held:
            self._held = None
            yield Save({f"{held[0]}:attempts": _Attempts(ended=held[1] + 1, failed=failed).write()})
