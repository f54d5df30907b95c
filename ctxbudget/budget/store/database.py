"""One SQLite file, shared by threads, forks and other processes."""

import contextlib
import os
import shutil
import sqlite3
import threading
import time
import weakref
from collections.abc import Iterator
from pathlib import Path

_BUSY_SECONDS = 5
"""How long to wait for another process's transaction. Ours take well under a millisecond."""
_BUSY_SECONDS_WHEN_STALLED = 0.01
"""The same after a wait in vain, until a write gets through. Threads take turns, so their waits would add up."""
_OPENING_PAUSE = 0.02
"""SQLite does not wait for the lock with which a new file is switched to WAL."""
_OWNER_ONLY = 0o600
"""Summaries are conversation text."""

# Version 1 of the SQLite store. The names have a prefix, as the file may be the app's own.
_TABLES = """
CREATE TABLE IF NOT EXISTS ctxbudget_entries (key TEXT PRIMARY KEY, value BLOB NOT NULL, expires INTEGER NOT NULL);
CREATE INDEX IF NOT EXISTS ctxbudget_entries_by_expiry ON ctxbudget_entries (expires);
CREATE TABLE IF NOT EXISTS ctxbudget_counters (
    name TEXT PRIMARY KEY, spent INTEGER NOT NULL, most INTEGER NOT NULL, warned_at INTEGER, expires INTEGER
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS ctxbudget_holds (
    counter TEXT, reservation TEXT, amount INTEGER NOT NULL, expires REAL NOT NULL, PRIMARY KEY (counter, reservation)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS ctxbudget_owners (owner TEXT, key TEXT, PRIMARY KEY (owner, key)) WITHOUT ROWID;
"""

_databases: "weakref.WeakSet[Database]" = weakref.WeakSet()
_lock = threading.RLock()
"""One for all files, so that a fork can wait for it. It is re-entrant, since a stream that is collected during a
transaction is recorded from inside it."""


class Database:
    """A connection that is opened when it is needed."""

    def __init__(self, path: Path) -> None:
        self._path, self._is_stalled = path, False
        self._connection: sqlite3.Connection | None = None
        with _lock:
            _databases.add(self)

    @contextlib.contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        """The connection, for this thread alone."""
        with _lock:
            self._connection = self._connection or self._open()
            yield self._connection

    @contextlib.contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """The same, in a transaction that keeps other writers out from its start. A nested one joins the outer."""
        with self.reading() as connection:
            if connection.in_transaction:
                yield connection
                return
            with connection:
                self._begin(connection)
                yield connection

    @contextlib.contextmanager
    def erasing(self) -> Iterator[sqlite3.Connection]:
        """A transaction whose deletions are overwritten with zeros."""
        with self.writing() as connection:
            connection.execute("PRAGMA secure_delete = ON")
            yield connection

    def _begin(self, connection: sqlite3.Connection) -> None:
        try:
            connection.execute("BEGIN IMMEDIATE")
        except sqlite3.OperationalError as error:
            self._is_stalled = error.sqlite_errorcode == sqlite3.SQLITE_BUSY
            raise
        else:
            self._is_stalled = False
        finally:
            seconds = _BUSY_SECONDS_WHEN_STALLED if self._is_stalled else _BUSY_SECONDS
            connection.execute(f"PRAGMA busy_timeout = {int(seconds * 1000)}")

    @property
    def free_bytes(self) -> int:
        """Those of its disk."""
        return shutil.disk_usage(self._path.parent).free

    def close(self) -> None:
        """Close the connection until it is needed again."""
        if self._connection:
            self._connection.close()
        self._connection = None

    __del__ = close

    def _open(self) -> sqlite3.Connection:
        if not self._path.exists():  # To open and close a file that SQLite has open would drop its locks.
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._path.touch(_OWNER_ONLY)
        connection = sqlite3.connect(self._path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False)
        try:
            _switch_to_wal(connection)
            connection.executescript(f"PRAGMA synchronous = NORMAL; {_TABLES}")
        except sqlite3.Error:
            connection.close()
            raise
        return connection


def _switch_to_wal(connection: sqlite3.Connection) -> None:
    deadline = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(_OPENING_PAUSE)


def _close_before_fork() -> None:
    """A connection that crosses a fork can corrupt the file (sqlite.org/howtocorrupt.html, 2.6)."""
    _lock.acquire()
    for database in _databases:
        database.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_close_before_fork, after_in_parent=_lock.release, after_in_child=_lock.release)
