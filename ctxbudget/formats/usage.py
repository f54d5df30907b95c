"""What a provider says that a call used."""

from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

_CACHE_STATUS = ("x-openrouter-cache-status", "cf-aig-cache-status", "helicone-cache", "x-portkey-cache-status")
_LITELLM_HIT = "x-litellm-cache-key"


@dataclass(frozen=True, slots=True)
class Usage:
    """Tokens of one call, the same way for every provider.

    Attributes:
        input: Prompt tokens that were neither read from nor written to the cache.
        cache_read: Prompt tokens read from the cache.
        cache_write: Prompt tokens written to the cache, of any lifetime.
        output: Generated tokens, reasoning included.
        reasoning: The part of `output` that was reasoning.
        cache_write_1h: The part of `cache_write` kept for an hour.
        cache_write_12h: The part of `cache_write` kept for twelve hours.
        tool_input: Input that the provider's own tools added, billed on top of `prompt`.
        search_input: The part of `tool_input` that Google Search retrieved. From Gemini 3 on, it is not billed.
        audio_input: The part of `input` that was audio.
        audio_output: The part of `output` that was audio.
        image_output: The part of `output` that was images.
        web_searches: Searches that the provider ran.
        variant: What selects another price list, such as `(("service_tier", "flex"),)`.
        iterations: Each model run behind the reply, as (model or None, usage). They are what is billed.
        reported_cost: The dollars that the server itself says the call cost. Some say zero when they do not know.
        is_free: It was not billed: a cache answered, or the provider declined it at no charge.
        file_searches: Searches of stored files that the provider ran.
        other_tools: Each use of a provider's tool whose bill the reply does not show, such as `image_generation`.
        image_input: The part of `input` that was images, for a model that makes images.
        characters, seconds: For a model that is billed by the text that it speaks, or the audio that it hears.
    """

    input: int = 0
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0
    reasoning: int = 0
    cache_write_1h: int = 0
    cache_write_12h: int = 0
    tool_input: int = 0
    audio_input: int = 0
    audio_output: int = 0
    image_output: int = 0
    web_searches: int = 0
    variant: tuple[tuple[str, str], ...] = ()
    iterations: "tuple[tuple[str | None, Usage], ...]" = ()
    reported_cost: Decimal | None = None
    search_input: int = 0
    is_free: bool = False
    file_searches: int = 0
    other_tools: tuple[str, ...] = ()
    image_input: int = 0
    characters: int = 0
    seconds: int = 0

    @property
    def prompt(self) -> int:
        """The size of the prompt: `input`, `cache_read` and `cache_write` together."""
        return self.input + self.cache_read + self.cache_write

    @staticmethod
    def read(response_or_usage: Any, api: str) -> "Usage | None":
        """Read a reply, its usage object or the list of a stream's events, as dicts or SDK objects.

        Returns:
            None if the provider reported no usage.
        """
        from ctxbudget.formats import format_named  # Every format imports this module.

        return format_named(api).reply(response_or_usage).usage


@dataclass(frozen=True, slots=True)
class Reply:
    """What is kept of a response.

    Attributes:
        size: The prompt as we sent it, in the provider's tokens. None where server tools or edits hide it.
        bills_thinking: False for a platform that bills little or nothing for reasoning that is sent back to it.
    """

    usage: Usage | None = None
    size: int | None = None
    id: str | None = None
    model: str | None = None
    bills_thinking: bool = True


def is_cache_hit(headers: Mapping[str, str]) -> bool:
    """Whether a reply's headers say that a gateway gave it from its own cache, and so called no model."""
    return bool(headers.get(_LITELLM_HIT)) or any("HIT" in headers.get(name, "").upper() for name in _CACHE_STATUS)
