"""Open the store that an option names."""

from pathlib import Path

from ctxbudget.budget.store.counters import Counters, MemoryCounters
from ctxbudget.budget.store.entries import MemoryStore, Store
from ctxbudget.core.errors import InvalidBudget

_REDIS, _SQLITE = ("redis://", "rediss://", "unix://"), "sqlite:///"


def open_store(store: str | Store | None) -> Store:
    """A URL is opened, and None is this process's memory."""
    if store is None:
        return MemoryStore()
    if isinstance(store, Store):
        return store
    if isinstance(store, str) and store.startswith(_REDIS):
        try:
            from ctxbudget.budget.store.redis import RedisStore
        except ImportError:
            raise InvalidBudget("store: Redis needs the `redis` extra of ctxbudget.") from None
        return RedisStore(store)
    if isinstance(store, str) and store.startswith(_SQLITE):
        from ctxbudget.budget.store.sqlite import SqliteStore

        return SqliteStore(store.removeprefix(_SQLITE))
    raise InvalidBudget(
        'store: give a URL such as "sqlite:///ctxbudget.db" or "redis://localhost:6379/0", '
        "or leave it out to use memory."
    )


def open_existing(url: str) -> Store:
    """A store that is to be read or corrected. A mistyped file name must not look like a store with nothing spent."""
    name = url.removeprefix(_SQLITE).partition("?")[0]
    if url.startswith(_SQLITE) and not Path(name).expanduser().exists():
        raise InvalidBudget(
            f"store: there is no file {name}. A path from the root has four slashes: sqlite:////var/..."
        )
    return open_store(url)


def counters_of(store: Store) -> Counters:
    """A store of the caller's own has none, so memory stands in."""
    return getattr(store, "counters", None) or MemoryCounters()
