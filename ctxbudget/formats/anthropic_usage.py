"""Usage in Anthropic's format, where one reply may stand for several runs of several models."""

from dataclasses import replace
from decimal import Decimal

from ctxbudget.core.parts import JSON
from ctxbudget.core.tree import number, obj, seq, string
from ctxbudget.formats.base import price_variant
from ctxbudget.formats.openai_usage import reported_cost
from ctxbudget.formats.usage import Reply, Usage

_BILLED_REFUSALS = ("bio", "frontier_llm", "reasoning_extraction")
"""A refusal before any output is free in all other categories
(platform.claude.com/docs/en/build-with-claude/refusals-and-fallback/pricing)."""


def anthropic_reply(body: JSON) -> Reply:
    """Read a reply or its usage."""
    raw = obj(body.get("usage")) or body
    usage, runs = _usage(raw), [obj(run) for run in seq(raw.get("iterations"))]
    own = [_usage(run) for run in runs if run.get("type") in ("message", "fallback_message")]
    if own and (len(runs) > 1 or runs[0].get("type") == "fallback_message"):
        billed = tuple((string(run.get("model")) or None, _usage(run)) for run in _billed(runs, body))
        usage = replace(
            own[-1],
            output=usage.output,
            reasoning=usage.reasoning,
            web_searches=usage.web_searches,
            variant=usage.variant,
            iterations=billed,
            reported_cost=usage.reported_cost if billed else Decimal(0),
            is_free=not billed,
        )
    elif _ended_in_free_refusal(body) and not usage.output:
        usage = replace(usage, reported_cost=Decimal(0), is_free=True)
    size: int | None = usage.prompt
    ran_tools = any(string(obj(block).get("type")).endswith("_tool_use") for block in seq(body.get("content")))
    if any(run.get("type") == "compaction" for run in runs):
        size = None
    elif len(runs) > 1 and own:
        size = own[0].prompt
    elif ran_tools or any(obj(raw.get("server_tool_use")).values()):
        size = _usage(obj(body.get("opening_usage"))).prompt
    reported = usage if usage.prompt else None
    return Reply(reported, size or None, string(body.get("id")) or None, string(body.get("model")) or None)


def _ended_in_free_refusal(body: JSON) -> bool:
    details = obj(body.get("stop_details"))
    return body.get("stop_reason") == "refusal" and details.get("category") not in _BILLED_REFUSALS


def _billed(runs: list[JSON], body: JSON) -> list[JSON]:
    """Without the attempts that were declined for free. Each `fallback` block says why the one before it was."""
    blocks = (block for block in map(obj, seq(body.get("content"))) if block.get("type") == "fallback")
    is_free = [obj(block.get("trigger")).get("category") not in _BILLED_REFUSALS for block in blocks]
    is_free.append(_ended_in_free_refusal(body))
    attempts = [run for run in runs if run.get("type") in ("message", "fallback_message")]
    last_of_each_model = {string(run.get("model")): run for run in attempts}.values()
    free = [
        run for run, free in zip(last_of_each_model, is_free, strict=False) if free and not run.get("output_tokens")
    ]
    return [run for run in runs if not any(run is each for each in free)]


def _usage(raw: JSON) -> Usage:
    return Usage(
        input=number(raw.get("input_tokens")),
        cache_read=number(raw.get("cache_read_input_tokens")),
        cache_write=number(raw.get("cache_creation_input_tokens")),
        cache_write_1h=number(obj(raw.get("cache_creation")).get("ephemeral_1h_input_tokens")),
        output=number(raw.get("output_tokens")),
        reasoning=number(obj(raw.get("output_tokens_details")).get("thinking_tokens")),
        web_searches=number(obj(raw.get("server_tool_use")).get("web_search_requests")),
        variant=price_variant(raw, "service_tier", "speed", "inference_geo"),
        reported_cost=reported_cost(raw),
    )
