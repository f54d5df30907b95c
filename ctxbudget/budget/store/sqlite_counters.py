"""`Counters` in SQLite."""

import sqlite3
import time
from collections.abc import Sequence

from ctxbudget.budget.store.counters import HOLD_SECONDS, WARNING_SHARE, Balance, Claim
from ctxbudget.budget.store.database import Database

_BALANCES = """
SELECT name, spent, (SELECT coalesce(sum(amount), 0) FROM ctxbudget_holds WHERE counter = name AND expires > ?), most
FROM ctxbudget_counters
"""
_CHARGE = """
INSERT INTO ctxbudget_counters (name, spent, most, expires) VALUES (?, ?, ?, ?)
ON CONFLICT (name) DO UPDATE SET spent = spent + excluded.spent, most = excluded.most
"""
_WARN = "UPDATE ctxbudget_counters SET warned_at = most WHERE name = ? AND spent >= most * ? AND warned_at IS NOT most"
_ONE_HOLD = "WHERE counter = ? AND reservation = ?"


class SqliteCounters:
    """Each operation is one transaction."""

    is_lasting = True

    def __init__(self, database: Database) -> None:
        self._database = database

    def reserve(self, name: str, claims: Sequence[Claim], *, enforces: bool) -> list[Balance]:
        with self._database.writing() as connection:
            before = [_balance(connection, claim) for claim in claims]
            if not enforces or all(map(Balance.allows, before, claims)):
                _charge(connection, claims)
                holds = [(each.counter, name, each.hold, time.time() + HOLD_SECONDS) for each in claims if each.hold]
                connection.executemany("INSERT INTO ctxbudget_holds VALUES (?, ?, ?, ?)", holds)
        return before

    def settle(self, name: str, claims: Sequence[Claim]) -> list[Balance]:
        after = []
        with self._database.writing() as connection:
            _charge(connection, claims)
            for claim in claims:
                connection.execute(f"DELETE FROM ctxbudget_holds {_ONE_HOLD}", (claim.counter, name))
                warns = connection.execute(_WARN, (claim.counter, WARNING_SHARE)).rowcount > 0
                after.append(_balance(connection, claim)._replace(warns=warns))
        return after

    def renew(self, name: str, claims: Sequence[Claim]) -> None:
        holds = [(time.time() + HOLD_SECONDS, claim.counter, name) for claim in claims]
        with self._database.writing() as connection:
            connection.executemany(f"UPDATE ctxbudget_holds SET expires = ? {_ONE_HOLD}", holds)

    def catch_up(self) -> None:
        """A transaction that raises is rolled back."""

    def balances(self) -> dict[str, Balance]:
        with self._database.reading() as connection:
            return {name: Balance(*figures) for name, *figures in connection.execute(_BALANCES, (time.time(),))}

    def check(self) -> None:
        with self._database.writing() as connection:
            _balance(connection, Claim("", 0, None))


def _balance(connection: sqlite3.Connection, claim: Claim) -> Balance:
    row = connection.execute(f"{_BALANCES} WHERE name = ?", (time.time(), claim.counter)).fetchone()
    return Balance(*row[1:]) if row else Balance(0, 0, claim.limit)


def _charge(connection: sqlite3.Connection, claims: Sequence[Claim]) -> None:
    connection.executemany(_CHARGE, [(each.counter, each.charge, each.limit, each.expires) for each in claims])
