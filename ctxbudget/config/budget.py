"""The budget: what a user may set, and what follows from it."""

import os
from collections.abc import Mapping
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal, Self, Unpack

from pydantic import (
    BaseModel,
    Field,
    StrictBool,
    StrictStr,
    ValidationError,
    model_validator,
)

from ctxbudget.config.caps import Cap, caps_laid_over
from ctxbudget.config.catalog import listed_window
from ctxbudget.config.fields import Share, SomeTokens, Table, Tokens
from ctxbudget.config.files import explain, read_data
from ctxbudget.config.keys import BudgetKeys, ChangedKeys, Mode, keys_of, laid_over
from ctxbudget.config.models import ModelLimits, base_name, known_limits, undated
from ctxbudget.config.tables import Ceilings, ModelSettings
from ctxbudget.core.errors import InvalidBudget
from ctxbudget.core.tree import obj

_ALSO_BY_MODEL = ("reserved_output", "budget")
"""The keys that an entry of `models` may have in place of the budget's own."""


def _check_room(key: str, reserved: int, window: int | None) -> None:
    if window is not None and reserved >= window:
        raise ValueError(f"{key}: {reserved:,} leaves no room in a window of {window:,}. Lower it, or raise window.")


def default_compact_to(compact_at: float) -> float:
    """Where a cut stops. A deeper cut loses more facts, and a shallower one loses the cache too often."""
    return round(compact_at * 0.55, 6)


class Budget(Table):
    """Limits on what is sent to a model.

    >>> Budget(window=200_000, reserved_output=8_000, budget={"history": 90_000}).compact_to
    0.44
    """

    schema_: Annotated[StrictStr | None, Field(alias="$schema", repr=False, exclude=True)] = None
    """Where editors find the JSON Schema."""
    window: SomeTokens | None = None
    """Tokens for prompt and reply together. The default is the model's own."""
    reserved_output: Tokens
    """Tokens kept free for the reply."""
    budget: Ceilings = Field(default_factory=Ceilings)
    compact_at: Share = 0.8
    """The share of the room at which compaction starts."""
    compact_to: Share = Field(default_factory=lambda keys: default_compact_to(keys.get("compact_at", 0.8)))
    """The share of the room at which compaction stops. The default is 55% of `compact_at`."""
    mode: Mode = "trim"
    """`trim` cuts; `fail` raises and never cuts; `observe` only records what would happen."""
    keep_tool_results: Tokens = 3
    """How many of the newest tool results are not old, as far as they fit an eighth of the room."""
    retrieval_tools: tuple[StrictStr, ...] = ()
    """Tools whose results count as retrieval."""
    protected_tools: tuple[StrictStr, ...] = ()
    """Tools whose calls and results are never cut."""
    ask_provider: Literal["auto", "always", "never"] = "auto"
    """When to use the provider's count endpoint."""
    max_cost: Annotated[Decimal, Field(gt=0)] | None = None
    """The most dollars that one call may cost in the worst case, with its summaries."""
    caps: tuple[Cap, ...] = ()
    """Limits on what many calls spend together."""
    fail_open: StrictBool = False
    """Let calls through while the store is down, so that their caps cannot be checked."""
    pass_unbudgeted: StrictBool = False
    """Let calls through that no cap can count, such as batches and websockets. Each is recorded."""
    max_repeats: Annotated[SomeTokens, Field(ge=2)] | None = None
    """Refuse a conversation whose newest steps made the same call, with the same result, this many times."""
    stay_under_price_cliff: StrictBool = False
    """Keep the prompt below the size at which the model's prices go up."""
    summary_model: Annotated[StrictStr, Field(min_length=1)] | None = None
    """A model that summarizes dropped history, or "same" for the conversation's own. Each summary is a paid call."""
    summary_tokens: SomeTokens = 1000
    """The longest summary. It is also held to a tenth of the room and a fifth of the history ceiling."""
    offer_recall: StrictBool = False
    """Add the `recall` tool to requests that have tools, and answer its calls in place of the program's error."""
    defer_tools: StrictBool = False
    """Show the model an index of a large catalogue of tools, and let it load those that it needs."""
    recall_tokens: Tokens | None = None
    """The most that a new question brings back of what was cut. The default grows with the room: 2,000 in 10,000, and
    6,300 in 100,000. 0 turns it off."""
    reorder_retrieval: StrictBool = False
    """Put the best chunks of a message at both of its ends."""
    repeat_pinned_every: SomeTokens | None = None
    """Repeat pinned text at the end of the conversation whenever this many tokens have followed its last copy."""
    models: dict[str, ModelSettings] = Field(default_factory=dict)
    """Limits, prices and a tokenizer by model name."""
    tags: dict[str, dict[str, dict[str, Any]]] = Field(default_factory=dict)
    """By a tag's name and then its value, the keys that are laid over this budget for calls with that tag."""

    def __init__(self, /, **keys: Unpack[BudgetKeys]) -> None:
        try:
            BaseModel.__init__(self, **keys)
        except ValidationError as error:
            raise InvalidBudget(explain(error, type(self))) from None

    @model_validator(mode="after")
    def _possible(self) -> Self:
        _check_room("reserved_output", self.reserved_output, self.window)
        for name, own in self.models.items():
            _check_room(f"models.{name}.reserved_output", own.reserved_output or 0, own.window)
        if self.compact_to >= self.compact_at:
            raise ValueError(f"compact_to: {self.compact_to} must be below compact_at ({self.compact_at}). Lower it.")
        if both := sorted({*self.retrieval_tools} & {*self.protected_tools}):
            raise ValueError(f"protected_tools: {both[0]!r} is in retrieval_tools too. List it in only one.")
        for tag, value in ((tag, value) for tag, values in self.tags.items() for value in values):
            self._with_keys_of(tag, value, self.untagged)
        return self

    def __hash__(self) -> int:
        return hash((self.window, self.reserved_output, self.budget, self.mode))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a budget from a JSON file, or from TOML if its name ends in `.toml`."""
        keys = read_data(Path(path), InvalidBudget)
        if not isinstance(keys, dict):
            raise InvalidBudget(f'{path}: a budget is an object, such as {{"reserved_output": 8000}}.')
        by_tag = [table for values in obj(keys.get("tags")).values() for table in obj(values).values()]
        for settings in (each for table in (keys, *by_tag) for each in obj(obj(table).get("models")).values()):
            if isinstance(obj(settings).get("tokenizer"), str):
                settings["tokenizer"] = str(Path(path).parent / settings["tokenizer"])
        try:
            return cls(**keys)
        except InvalidBudget as error:
            raise InvalidBudget(f"{path}: {error}") from None

    def replace(self, **keys: Unpack[ChangedKeys]) -> Self:
        """A validated copy with these keys. `budget` and `models` are laid over key by key, so None lifts a ceiling."""
        return type(self)(**laid_over(keys_of(self), keys_of(keys)))

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """As in pydantic, where a table takes the place of the whole old one, but validated."""
        return type(self)(**(keys_of(self) | keys_of(update))) if update else super().model_copy(deep=deep)

    def overridden(self, keys: dict[str, Any], tag: tuple[str, str] | None = None) -> Self:
        """A copy with keys that hold for every model, as a tenant's do. So they beat those of `models` too."""
        by_model = {model: {key: keys[key] for key in _ALSO_BY_MODEL if key in keys} for model in self.models}
        budget = self.replace(**laid_over({"models": by_model}, keys))
        return budget.replace(caps=caps_laid_over(self.caps, budget.caps, tag)) if "caps" in keys else budget

    @property
    def untagged(self) -> Self:
        """This budget as it holds for a call with none of its `tags`."""
        if not self.tags:
            return self
        return type(self)(**keys_of({key: getattr(self, key) for key in self.model_fields_set - {"tags", "schema_"}}))

    def matching(self, tags: Mapping[str, str]) -> tuple[tuple[str, str], ...]:
        """Those of a call's tags that have keys of their own, in the order in which those apply."""
        return tuple((tag, tags[tag]) for tag, values in self.tags.items() if tags.get(tag) in values)

    def for_tags(self, tags: Mapping[str, str]) -> Self:
        """This budget as it holds for a call with these tags. Where two tags set one key, the later in `tags` wins."""
        budget = self.untagged
        for tag, value in self.matching(tags):
            budget = self._with_keys_of(tag, value, budget)
        return budget

    def _with_keys_of(self, tag: str, value: str, under: Self) -> Self:
        keys = keys_of(self.tags[tag][value])
        try:
            if "tags" in keys:
                raise InvalidBudget("tags: cannot be nested. Give each tag a table of its own.")
            return under.overridden(keys, (tag, value))
        except InvalidBudget as error:
            raise InvalidBudget("\n".join(f"tags.{tag}.{value}.{line}" for line in str(error).split("\n"))) from None

    @property
    def bounds_replies(self) -> bool:
        """Whether it has a limit that could not hold for a reply of any length."""
        return bool(self.max_cost) or any(cap.limits.keys() - {"calls"} for cap in self.caps)

    def settings_for(self, model: str) -> ModelSettings | None:
        """This model's entry in `models`, by its full name or without a platform's prefix."""
        return self.models.get(model) or self.models.get(base_name(model))

    def known_as(self, model: str) -> str:
        """The name under which the built-in tables have this model."""
        settings = self.settings_for(model)
        return settings.like if settings and settings.like else model

    def limits_for(self, model: str) -> ModelLimits:
        """The model's own limits, with this budget's overrides."""
        known, own = known_limits(self.known_as(model)), self.settings_for(model)
        if own is None:
            return known
        cap = own.input_cap or (None if own.window else known.input_cap)
        return ModelLimits(own.window or known.window, cap, known.hop_output)

    def _entries_of_any_date(self, model: str) -> list[ModelSettings]:
        """The undated first. Snapshots differ in prices and windows, but the budget's choices hold for all of them."""
        return (
            [each for each in (self.models.get(undated(model)), self.settings_for(model)) if each]
            if self.models
            else []
        )

    def own_reserve(self, model: str) -> int | None:
        """The `reserved_output` that `models` has for this model."""
        stated = [each.reserved_output for each in self._entries_of_any_date(model) if each.reserved_output is not None]
        return stated[-1] if stated else None

    def reserved_for(self, model: str) -> int:
        """The tokens that are kept free for this model's reply."""
        return self.reserved_output if (own := self.own_reserve(model)) is None else own

    def ceilings_for(self, model: str, room: int) -> dict[str, int]:
        """The ceilings that are set for a model, by section and in tokens."""
        return {
            section: round(ceiling * room) if isinstance(ceiling, float) else ceiling
            for ceilings in (self.budget, *(each.budget for each in self._entries_of_any_date(model)))
            for section, ceiling in ceilings
            if ceiling is not None
        }

    def room(self, model: str, max_output: int | None = None) -> int:
        """The tokens that a prompt may have, given the request's own maximum output."""
        limits, reserved = self.limits_for(model), self.reserved_for(model)
        window = self.window or limits.window or (None if limits.input_cap else listed_window(self.known_as(model)))
        bounds = [limits.input_cap] if limits.input_cap else []
        if window:
            bounds.append(window - reserved)
        if not bounds:
            raise InvalidBudget(
                f"The window of model {model!r} is not known. Set `window` in the budget, or under `models`."
                if model
                else "The request names no model. Pass model= (--model on the command line), or set `window`."
            )
        reply = reserved if max_output is None else min(max_output, limits.hop_output or max_output)
        if limits.window:
            bounds.append(limits.window - reply)
        elif window and reply < window:
            bounds.append(window - reply)
        return max(min(bounds), 0)
