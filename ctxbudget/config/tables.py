"""The tables inside a budget: its ceilings, and what it says of one model."""

from collections.abc import Callable, Sized

from pydantic import (
    Field,
    StrictStr,
)
from pydantic.json_schema import SkipJsonSchema

from ctxbudget.config.fields import Ceiling, Dollars, PerToken, SomeTokens, Table, Tokens


class Ceilings(Table):
    """The most that each section may hold: tokens, or a share of the room such as 0.4."""

    system: Ceiling | None = None
    tools: Ceiling | None = None
    memory: Ceiling | None = None
    retrieval: Ceiling | None = None
    tool_results: Ceiling | None = None
    """Without it, tool results count against `history`."""
    history: Ceiling | None = None


class Prices(Table):
    """Dollars per token, as routers publish them. Each beats the built-in price of the same thing."""

    prompt: PerToken | None = None
    completion: PerToken | None = None
    input_cache_read: PerToken | None = None
    input_cache_write: PerToken | None = None
    input_cache_write_1h: PerToken | None = None
    internal_reasoning: PerToken | None = None
    audio: PerToken | None = None
    """Per token of audio input."""
    web_search: Dollars | None = None
    """Per search."""
    request: Dollars | None = None
    """Per call."""


class ModelSettings(Table):
    """What is known about one model. It beats the built-in tables."""

    like: StrictStr | None = None
    """The known model that this name stands for, as with an Azure deployment."""
    window: SomeTokens | None = None
    """Tokens for prompt and reply together."""
    input_cap: SomeTokens | None = None
    """The most that the prompt may be."""
    reserved_output: Tokens | None = None
    """In place of the budget's own."""
    budget: Ceilings = Field(default_factory=Ceilings)
    """Each is in place of the budget's own ceiling on that section."""
    tokenizer: StrictStr | SkipJsonSchema[Callable[[str], int | Sized]] | None = None
    """The path of a Hugging Face tokenizer.json or, in Python, a function from text to its tokens or their number."""
    prices: Prices | None = None
