"""Open the store that an option names."""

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
