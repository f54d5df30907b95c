"""`Counters` in SQLite."""

import os
import sqlite3
import time
from collections.abc import Iterator, Sequence

from ctxbudget.budget.store.counters import HOLD_SECONDS, LATEST_SETTLEMENT, SWEEP_SECONDS, Balance, Claim
from ctxbudget.budget.store.database import Database
from ctxbudget.budget.store.keys import PREFIX

_HELD = "SELECT coalesce(sum(amount), 0) FROM ctxbudget_holds WHERE counter = name AND expires"
_BALANCES = f"SELECT name, spent + ({_HELD} <= :now), ({_HELD} > :now), most FROM ctxbudget_counters"
_PAGE = f"""{_BALANCES} WHERE name > :after AND instr(name, :text) AND (expires IS NULL OR expires > :now)
ORDER BY name LIMIT 1000"""
_CHARGE = """
INSERT INTO ctxbudget_counters (name, spent, most, expires) VALUES (:counter, max(:charge, 0), :limit, :expires)
ON CONFLICT (name) DO UPDATE SET spent = max(spent + :charge, 0), most = :limit, expires = :expires
"""
_RENAME = "UPDATE OR IGNORE ctxbudget_counters SET name = ? WHERE name = ?"
_WARN = "UPDATE ctxbudget_counters SET warned_at = most WHERE name = ? AND warned_at IS NOT most"
_ONE_HOLD = "WHERE counter = ? AND reservation = ?"


class SqliteCounters:
    """Each operation is one transaction.

    Attributes:
        are_in_use: This process has made a reservation.
    """

    is_lasting = True

    def __init__(self, database: Database) -> None:
        self._database, self._next_sweep, self.are_in_use = database, 0.0, False

    def reserve(self, name: str, claims: Sequence[Claim], *, enforces: bool) -> list[Balance]:
        self.are_in_use = True
        with self._database.writing() as connection:
            self._sweep(connection)
            connection.executemany(_RENAME, [(each.counter, each.formerly) for each in claims if each.formerly])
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
                balance = _balance(connection, claim)
                warns = balance.spent >= claim.warns_from and connection.execute(_WARN, (claim.counter,)).rowcount > 0
                after.append(balance._replace(warns=warns))
        return after

    def renew(self, name: str, claims: Sequence[Claim]) -> None:
        holds = [(time.time() + HOLD_SECONDS, claim.counter, name) for claim in claims]
        with self._database.writing() as connection:
            connection.executemany(f"UPDATE ctxbudget_holds SET expires = ? {_ONE_HOLD}", holds)

    def catch_up(self) -> None:
        """A transaction that raises is rolled back."""

    def balances(self, containing: str = "") -> Iterator[tuple[str, Balance]]:
        after = ""
        while True:
            with self._database.reading() as connection:
                rows = connection.execute(_PAGE, {"now": time.time(), "after": after, "text": containing}).fetchall()
            if not rows:
                return
            yield from ((name, Balance(*figures)) for name, *figures in rows)
            after = rows[-1][0]

    def credit(self, counter: str, amount: int) -> None:
        with self._database.writing() as connection:
            _spend_holds(connection, "counter = ? AND expires <= ?", counter, time.time())
            connection.execute(
                "UPDATE ctxbudget_counters SET spent = max(spent - ?, 0), warned_at = NULL WHERE name = ?",
                (amount, counter),
            )

    def delete(self, counter: str) -> None:
        with self._database.erasing() as connection:
            connection.execute("DELETE FROM ctxbudget_counters WHERE name = ?", (counter,))
            connection.execute("DELETE FROM ctxbudget_holds WHERE counter = ?", (counter,))

    def check(self) -> None:
        """Only a change reaches the disk, and so shows that it is full."""
        with self._database.writing() as connection:
            _balance(connection, Claim("", 0, None))
            connection.execute("REPLACE INTO ctxbudget_entries VALUES (?, ?, 0)", (f"{PREFIX}check", os.urandom(8)))

    def _sweep(self, connection: sqlite3.Connection) -> None:
        if (now := time.time()) >= self._next_sweep:
            self._next_sweep = now + SWEEP_SECONDS
            _spend_holds(connection, "expires <= ?", now - LATEST_SETTLEMENT)
            connection.execute("DELETE FROM ctxbudget_counters WHERE expires <= ?", (now,))


def _balance(connection: sqlite3.Connection, claim: Claim) -> Balance:
    row = connection.execute(f"{_BALANCES} WHERE name = :name", {"now": time.time(), "name": claim.counter}).fetchone()
    return Balance(*row[1:]) if row else Balance(0, 0, claim.limit)


def _charge(connection: sqlite3.Connection, claims: Sequence[Claim]) -> None:
    connection.executemany(_CHARGE, [each._asdict() for each in claims])


def _spend_holds(connection: sqlite3.Connection, condition: str, *values: object) -> None:
    """Add the holds that meet a condition to what their counters have spent."""
    holds = connection.execute(f"SELECT amount, counter FROM ctxbudget_holds WHERE {condition}", values).fetchall()
    connection.executemany("UPDATE ctxbudget_counters SET spent = spent + ? WHERE name = ?", holds)
    connection.execute(f"DELETE FROM ctxbudget_holds WHERE {condition}", values)
