"""The store for the processes of one machine."""

import contextlib
import itertools
import logging
import sqlite3
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from ctxbudget.budget.store.counters import SWEEP_SECONDS
from ctxbudget.budget.store.database import Database
from ctxbudget.budget.store.entries import MemoryStore, ttl_in
from ctxbudget.budget.store.sqlite_counters import SqliteCounters
from ctxbudget.core.backoff import Backoff
from ctxbudget.core.errors import InvalidBudget

logger = logging.getLogger("ctxbudget")

_RENEWED_AFTER = 0.1
"""The share of its lifetime after which reading an entry renews it. So most reads write nothing."""
_KEPT_FOR_COUNTERS = 64 << 20
"""Bytes of the disk that what was merely learned leaves free, where there are caps."""
_KEYS_AT_A_TIME = 500
"""Older builds of SQLite take no more than 999 parameters."""


class SqliteStore:
    """Entries expire unless used. If the file cannot be read or written, memory stands in.

    Args:
        location: What follows `sqlite:///` in the URL.
    """

    def __init__(self, location: str) -> None:
        name, _, query = location.partition("?")
        if name in ("", ":memory:"):
            raise InvalidBudget('store: name a file, as in "sqlite:///ctxbudget.db", or leave `store` out for memory.')
        self._ttl, self._database = ttl_in(query), Database(Path(name).expanduser().absolute())
        self.counters = SqliteCounters(self._database)
        self._unsaved, self._warned, self._next_sweep = MemoryStore(), Backoff(60, 3600), 0.0
        try:
            with self._database.reading():
                pass
        except (sqlite3.Error, OSError) as error:
            raise InvalidBudget(f"store: {name} cannot be used as a SQLite database: {error}.") from None

    def get_many(self, keys: Sequence[str]) -> list[bytes | None]:
        """The value of each key. Reading an entry renews it."""
        found: dict[str, bytes] = {}
        with self._tolerating_failure():
            for start in range(0, len(keys), _KEYS_AT_A_TIME):
                self._read(keys[start : start + _KEYS_AT_A_TIME], found)
        return [found.get(key, unsaved) for key, unsaved in zip(keys, self._unsaved.get_many(keys), strict=True)]

    def set_many(self, values: dict[str, bytes]) -> None:
        """Keep values."""
        with self._tolerating_failure():
            rows = [(key, value, int(time.time() + self._ttl)) for key, value in values.items()]
            with self._database.writing() as connection:
                self._sweep(connection)
                if not self.counters.are_in_use or self._database.free_bytes > _KEPT_FOR_COUNTERS:
                    connection.executemany("REPLACE INTO ctxbudget_entries VALUES (?, ?, ?)", rows)
                    return
        self._unsaved.set_many(values)

    def add(self, key: str, value: bytes) -> bytes:
        """Keep a value unless the key has one, and give the one that stands."""
        with self._tolerating_failure(), self._database.writing() as connection:
            now = time.time()
            connection.execute("DELETE FROM ctxbudget_entries WHERE key = ? AND expires <= ?", (key, now))
            connection.execute(
                "INSERT OR IGNORE INTO ctxbudget_entries VALUES (?, ?, ?)", (key, value, int(now + self._ttl))
            )
            return bytes(connection.execute("SELECT value FROM ctxbudget_entries WHERE key = ?", (key,)).fetchone()[0])
        return self._unsaved.add(key, value)

    def note_owners(self, keys: Sequence[str], owners: Sequence[str]) -> None:
        """As for `KnowsOwners`."""
        self._unsaved.note_owners(keys, owners)
        with self._tolerating_failure(), self._database.writing() as connection:
            connection.executemany(
                "INSERT OR IGNORE INTO ctxbudget_owners SELECT ?, key FROM ctxbudget_entries WHERE key = ?",
                itertools.product(owners, keys),
            )

    def forget(self, owners: Sequence[str]) -> int:
        """As for `KnowsOwners`."""
        self._unsaved.forget(owners)
        of_all = " INTERSECT ".join(["SELECT key FROM ctxbudget_owners WHERE owner = ?"] * len(owners))
        with self._database.erasing() as connection:
            deleted = connection.execute(f"DELETE FROM ctxbudget_entries WHERE key IN ({of_all})", owners).rowcount
            connection.execute(f"DELETE FROM ctxbudget_owners WHERE key IN ({of_all})", owners)
        with self._database.reading() as connection:  # The log of earlier writes still has the text.
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        return deleted

    def _read(self, keys: Sequence[str], found: dict[str, bytes]) -> None:
        now, places = time.time(), ", ".join("?" * len(keys))
        with self._database.reading() as connection:
            rows = connection.execute(
                f"SELECT key, value, expires FROM ctxbudget_entries WHERE key IN ({places}) AND expires > ?",
                (*keys, now),
            ).fetchall()
        found.update((key, value) for key, value, _ in rows)
        renewed = int(now + self._ttl)
        if aging := [(renewed, key) for key, _, expires in rows if renewed - expires > self._ttl * _RENEWED_AFTER]:
            with self._database.writing() as connection:
                connection.executemany("UPDATE ctxbudget_entries SET expires = ? WHERE key = ?", aging)

    def _sweep(self, connection: sqlite3.Connection) -> None:
        """Delete what has expired, now and then."""
        if (now := time.time()) >= self._next_sweep:
            self._next_sweep = now + SWEEP_SECONDS
            connection.execute("DELETE FROM ctxbudget_entries WHERE expires <= ?", (now,))
            connection.execute("DELETE FROM ctxbudget_owners WHERE key NOT IN (SELECT key FROM ctxbudget_entries)")

    @contextlib.contextmanager
    def _tolerating_failure(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            if not self._warned.waiting:
                logger.warning("The SQLite store failed (%s). Using this process's memory for now.", error)
            self._warned.failed()
