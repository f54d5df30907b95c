"""The keys of a budget as they are written in Python, for type checkers. `budget.py` says what each means."""

from collections.abc import Callable, Mapping, Sequence, Sized
from decimal import Decimal
from typing import Any, Literal, TypedDict

from pydantic import BaseModel

from ctxbudget.config.caps import Cap, Period
from ctxbudget.config.tables import Ceilings, ModelSettings, Prices

Mode = Literal["trim", "fail", "observe"]
Amount = Decimal | float | str


class CeilingKeys(TypedDict, total=False):
    """Tokens, or shares of the room."""

    system: float | None
    tools: float | None
    memory: float | None
    retrieval: float | None
    tool_results: float | None
    history: float | None


class ModelKeys(TypedDict, total=False):
    """An entry of `models`."""

    like: str | None
    window: int | None
    input_cap: int | None
    reserved_output: int | None
    budget: CeilingKeys | Ceilings
    tokenizer: str | Callable[[str], int | Sized] | None
    prices: Mapping[str, Amount | None] | Prices | None


class CapKeys(TypedDict, total=False):
    """An entry of `caps`."""

    per: str | None
    period: Period | None
    timezone: str
    max_cost: Amount | None
    max_tokens: int | None
    max_calls: int | None


class _OptionalKeys(TypedDict, total=False):
    window: int | None
    budget: CeilingKeys | Ceilings
    compact_at: float
    compact_to: float
    mode: Mode
    keep_tool_results: int
    retrieval_tools: Sequence[str]
    protected_tools: Sequence[str]
    ask_provider: Literal["auto", "always", "never"]
    max_cost: Amount | None
    caps: Sequence[CapKeys | Cap]
    fail_open: bool
    pass_unbudgeted: bool
    max_repeats: int | None
    stay_under_price_cliff: bool
    summary_model: str | None
    summary_tokens: int
    offer_recall: bool
    defer_tools: bool
    recall_tokens: int | None
    reorder_retrieval: bool
    repeat_pinned_every: int | None
    models: Mapping[str, ModelKeys | ModelSettings]
    tags: "Mapping[str, Mapping[str, ChangedKeys]]"


class BudgetKeys(_OptionalKeys):
    """The keys of a new budget."""

    reserved_output: int


class ChangedKeys(_OptionalKeys, total=False):
    """The keys that are laid over a budget."""

    reserved_output: int


def keys_of(value: Any) -> Any:
    """The keys that were given to some settings, as nested dicts. What follows from them is left to follow again."""
    if isinstance(value, BaseModel):
        value = {name: getattr(value, name) for name in value.model_fields_set - {"schema_"}}
    return {key: keys_of(each) for key, each in value.items()} if isinstance(value, Mapping) else value


def laid_over(under: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    """Two sets of keys as one. Where both have a table, so are those."""
    tables = [key for key in over if isinstance(over[key], dict) and isinstance(under.get(key), dict)]
    return under | over | {key: laid_over(under[key], over[key]) for key in tables}
