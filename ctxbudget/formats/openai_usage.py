"""Usage in OpenAI's two formats, as OpenAI and the servers that imitate it report it.

A gateway relays the fields of whichever host it called. So they are known by their names and by what adds up to the
total, and not by the server's address.
"""

from decimal import Decimal
from typing import Any

from ctxbudget.core.parts import JSON
from ctxbudget.core.tree import number, obj, seq, string
from ctxbudget.formats.base import price_variant
from ctxbudget.formats.usage import Reply, Usage

# OpenAI's own name comes first. The rest are those of LiteLLM, DeepSeek, Mistral and Alibaba.
_CACHE_READ = ("cached_tokens", "cache_read_input_tokens", "prompt_cache_hit_tokens", "num_cached_tokens")
_CACHE_WRITE = ("cache_write_tokens", "cache_creation_tokens", "cache_creation_input_tokens")
_FROM_TIMINGS = "from_timings"
"""Marks a usage that only stands in until the server gives a real one."""
_CHATS_NAMES = {
    f"{responses}_tokens{end}": f"{chat}_tokens{end}"
    for responses, chat in (("input", "prompt"), ("output", "completion"))
    for end in ("", "_details")
}
_TICKS_PER_DOLLAR = 10**10
"""xAI's unit."""
_IMPLAUSIBLE = 1e14


def openai_reply(body: JSON, prompt_key: str, output_key: str, *, searches: int = 0, inflated: bool = False) -> Reply:
    """Read a reply or its usage. It is `inflated` if the server's own tools have added to the prompt."""
    raw = obj(body.get("usage")) or body
    usage = None
    if prompt := number(raw.get(prompt_key)):
        inputs, outputs = obj(raw.get(f"{prompt_key}_details")), obj(raw.get(f"{output_key}_details"))
        read, written = _first(_CACHE_READ, inputs, raw), _first(_CACHE_WRITE, inputs, raw)
        output, reasoning = number(raw.get(output_key)), _first(("reasoning_tokens",), outputs, raw)
        # xAI and Gemini leave reasoning out of the output, and Gemini shows it only in the total.
        beyond = max(number(raw.get("total_tokens")) - prompt - output, 0)
        if beyond and beyond in (written, read + written):  # There, it is the cache that the prompt leaves out.
            prompt += beyond
        elif beyond or reasoning > output:
            output, reasoning = output + (beyond or reasoning), reasoning or beyond
        usage = Usage(
            input=max(prompt - read - written, 0),
            cache_read=read,
            cache_write=written,
            cache_write_1h=number(obj(inputs.get("cache_creation_token_details")).get("ephemeral_1h_input_tokens")),
            cache_write_12h=number(obj(inputs.get("cache_write_tokens_details")).get("ttl_12h_tokens")),
            output=output,
            reasoning=reasoning,
            audio_input=number(inputs.get("audio_tokens")),
            audio_output=number(outputs.get("audio_tokens")),
            image_output=number(outputs.get("image_tokens")),
            web_searches=searches or number(obj(raw.get("server_tool_use")).get("web_search_requests")),
            variant=price_variant(body, "service_tier"),
            reported_cost=reported_cost(raw),
            is_free=reported_cost(raw) == 0 and any(each.get("cache_hit") is True for each in (raw, body)),
        )
    size = None if inflated else prompt or None
    return Reply(usage, size, string(body.get("id")) or None, string(body.get("model")) or None)


def usage_in(chunk: JSON, so_far: JSON) -> JSON:
    """The usage after a Chat reply or chunk, wherever the server puts it. Some send a zeroed one in the usual place.

    Moonshot has it in a choice, Groq under `x_groq`, and llama.cpp may give only its `timings`.
    """
    choices = list(map(obj, seq(chunk.get("choices"))))
    for holder in (chunk, *choices, *(each.get("delta") for each in choices), *chunk.values()):
        if usage := obj(obj(holder).get("usage")):
            if number(usage.get("prompt_tokens")):
                return usage
            if number(usage.get("input_tokens")):
                return {_CHATS_NAMES.get(key, key): value for key, value in usage.items()}
    if so_far and _FROM_TIMINGS not in so_far:  # A later chunk may give only the length of the reply.
        rest = obj(chunk.get("usage"))
        return (
            so_far | {key: value for key, value in rest.items() if value} if rest.get("completion_tokens") else so_far
        )
    timings = obj(chunk.get("timings"))
    if not (read := number(timings.get("prompt_n"))):
        return so_far
    cached = number(timings.get("cache_n"))
    return {
        "prompt_tokens": read + cached,
        "cached_tokens": cached,
        "completion_tokens": timings.get("predicted_n"),
        _FROM_TIMINGS: True,
    }


def _first(names: tuple[str, ...], *places: JSON) -> int:
    return next(filter(None, (number(place.get(name)) for name in names for place in places)), 0)


def reported_cost(raw: JSON) -> Decimal | None:
    """The dollars that xAI, OpenRouter, LiteLLM, Perplexity or DeepInfra state in their usage."""
    if (ticks := _amount(raw.get("cost_in_usd_ticks"))) is not None:
        return ticks / _TICKS_PER_DOLLAR
    stated = raw.get("cost", raw.get("estimated_cost"))
    cost = _amount(obj(stated).get("total_cost", stated))
    if cost is not None and raw.get("is_byok"):  # With the user's own key, OpenRouter's cost is only its fee.
        upstream = _amount(obj(raw.get("cost_details")).get("upstream_inference_cost"))
        return None if upstream is None else cost + upstream
    return cost


def _amount(value: Any) -> Decimal | None:
    return Decimal(str(value)) if type(value) in (int, float) and 0 <= value < _IMPLAUSIBLE else None
