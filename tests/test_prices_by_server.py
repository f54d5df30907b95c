"""Tiers, fallbacks, other servers' usage and hosts' prices. Rates are those of genai-prices 0.4.1."""

from decimal import Decimal

import openai
import pytest

from ctxbudget import Budget, BudgetExceeded, Enforcer, InvalidBudget, Usage, cost, plan, wrap
from tests.support.dialects import ANTHROPIC, CHAT, chat, prose
from tests.support.provider import URL, Provider

USAGE = Usage(input=100_000, output=100_000)


def read_chat(**fields):
    return Usage.read({"prompt_tokens": 1000, "completion_tokens": 100, **fields}, CHAT.api)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"total_tokens": 1400, "completion_tokens_details": {"reasoning_tokens": 300}}, (1000, 0, 0, 400, 300)),
        ({"total_tokens": 1400}, (1000, 0, 0, 400, 300)),
        ({"total_tokens": 1100, "completion_tokens_details": {"reasoning_tokens": 60}}, (1000, 0, 0, 100, 60)),
        ({"prompt_cache_hit_tokens": 640, "prompt_cache_miss_tokens": 360}, (360, 640, 0, 100, 0)),
        ({"cache_read_input_tokens": 500, "cache_creation_input_tokens": 400}, (100, 500, 400, 100, 0)),
        ({"prompt_tokens_details": {"cached_tokens": 500, "cache_write_tokens": 400}}, (100, 500, 400, 100, 0)),
    ],
    ids=["xAI", "Gemini", "OpenAI", "DeepSeek", "LiteLLM", "OpenRouter"],
)
def test_each_servers_usage(fields, expected):
    usage = read_chat(**fields)
    assert (usage.input, usage.cache_read, usage.cache_write, usage.output, usage.reasoning) == expected


def test_xai_is_priced_as_it_billed():
    """The figures are from github.com/Wei-Shaw/sub2api/issues/5771."""
    raw = {"prompt_tokens": 10120, "completion_tokens": 1499, "total_tokens": 14428}
    raw |= {"prompt_tokens_details": {"cached_tokens": 128}, "completion_tokens_details": {"reasoning_tokens": 2809}}
    assert cost(Usage.read(raw, CHAT.api), "grok-4.20") == Decimal("0.0232856")


@pytest.mark.parametrize("model", ["gpt-5.4", "nobody/knows-this"])
@pytest.mark.parametrize(
    "fields",
    [
        {"cost": 0.0123},
        {"cost_in_usd_ticks": 123_000_000},
        {"cost": {"total_cost": 0.0123}},
        {"cost": 0.0003, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.012}},
    ],
)
def test_a_reported_cost_wins(fields, model):
    assert cost(read_chat(**fields), model) == Decimal("0.0123")


@pytest.mark.parametrize(
    ("tier", "dollars"),
    [
        ({"trafficType": "ON_DEMAND"}, "0.0018555"),
        ({"trafficType": "ON_DEMAND_FLEX"}, "0.00092775"),
        ({"serviceTier": "flex"}, "0.00092775"),
        ({"serviceTier": "priority"}, None),
        ({"trafficType": "PROVISIONED_THROUGHPUT"}, None),
    ],
)
def test_gemini_tiers(tier, dollars):
    """The figures are from github.com/BerriAI/litellm/issues/37647."""
    usage = Usage.read({"promptTokenCount": 7, "candidatesTokenCount": 205, **tier}, "gemini.generate")
    assert cost(usage, "gemini-3.5-flash") == (dollars and Decimal(dollars))


@pytest.mark.parametrize(("model", "dollars"), [("gemini-2.5-flash", "0.035"), ("gemini-3.5-flash", "0.028")])
def test_searches_are_billed_by_each_models_unit(model, dollars):
    def reply(queries):
        candidates = [{"groundingMetadata": {"webSearchQueries": queries}}]
        return Usage.read({"usageMetadata": {"promptTokenCount": 7}, "candidates": candidates}, "gemini.generate")

    assert cost(reply(["a", "b", "a", ""]), model) - cost(reply([]), model) == Decimal(dollars)


@pytest.mark.parametrize(("category", "is_billed"), [("cyber", False), (None, False), ("bio", True)])
def test_refusals_and_fallbacks(category, is_billed):
    """The rules are from platform.claude.com/docs/en/build-with-claude/refusals-and-fallback/pricing."""
    declined = {"type": "message", "model": "claude-fable-5", "input_tokens": 535, "output_tokens": 0}
    served = {"type": "fallback_message", "model": "claude-opus-4-6", "input_tokens": 412, "output_tokens": 264}
    refusal = {"stop_reason": "refusal", "stop_details": {"category": category}, "usage": declined}
    price = cost(Usage(input=535), "claude-fable-5") * is_billed
    assert cost(Usage.read(refusal, ANTHROPIC.api), "claude-fable-5") == price
    block, usage = {"type": "fallback", "trigger": {"category": category}}, {**served, "iterations": [declined, served]}
    events = [
        {"type": "message_start", "message": {"content": [], "usage": declined}},
        {"type": "content_block_start", "content_block": block},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage},
    ]
    for reply in ({"content": [block], "usage": usage}, events):
        assert cost(Usage.read(reply, ANTHROPIC.api), "claude-fable-5") == price + Decimal(412 * 5 + 264 * 25) / 10**6


@pytest.mark.parametrize(
    ("model", "base_url", "dollars"),
    [
        ("ft:gpt-4o-mini-2024-07-18:acme::abc", "https://api.openai.com/v1", "0.15"),
        ("llama-3.3-70b-versatile", "https://api.groq.com/openai/v1", "0.138"),
        ("deepseek/deepseek-r1:free", "https://openrouter.ai/api/v1", "0"),
        ("deepseek-r1:7b", "", None),
        ("gpt-4o:latest", "http://localhost:11434/v1", None),
        ("gemini-2.5-pro", "https://us-central1-aiplatform.googleapis.com", "1.125"),
        ("gpt-oss-120b", "http://localhost:8000/v1", None),
        ("deepseek-chat", "http://localhost:8000/v1", None),
        ("gpt-4o", "http://localhost:4000/v1", "1.25"),
    ],
)
def test_the_host_decides_the_price(model, base_url, dollars):
    assert cost(USAGE, model, base_url=base_url) == (dollars and Decimal(dollars))


@pytest.mark.parametrize(
    ("dialect", "options", "usage"),
    [
        (CHAT, {"model": "gpt-5.4", "service_tier": "priority"}, {"variant": (("service_tier", "priority"),)}),
        (CHAT, {"model": "gpt-5.4", "n": 8}, {"output": 8 * 200}),
        (CHAT, {"model": "gpt-audio", "modalities": ["text", "audio"]}, {"audio_output": 200}),
        (ANTHROPIC, {"model": "claude-opus-5-5", "speed": "fast"}, {"variant": (("speed", "fast"),)}),
        (ANTHROPIC, {"model": "claude-opus-5-5", "inference_geo": "us"}, {"variant": (("inference_geo", "us"),)}),
    ],
)
def test_max_cost_covers_options_that_raise_the_price(dialect, options, usage):
    request = {**dialect.request(chat(dialect, 120)), "max_tokens": 200, **options}
    made = plan(request, Budget(reserved_output=200, max_cost="0.04", compact_at=1), dialect.api)
    worst = cost(Usage(**{"input": made.room, "output": 200, **usage}), options["model"])
    assert made.cuts
    assert Decimal("0.03") < worst <= Decimal("0.04")


def test_the_worst_case_runs_every_fallback():
    request = {**ANTHROPIC.request(chat(ANTHROPIC, 3)), "model": "claude-opus-4-6"}
    budget = Budget(reserved_output=200)
    both = plan({**request, "fallbacks": [{"model": "claude-opus-4-6"}]}, budget, ANTHROPIC.api)
    assert both.cost.worst == 2 * plan(request, budget, ANTHROPIC.api).cost.worst


def test_max_cost_sends_a_maximum_output_or_refuses(dialect):
    request = {key: value for key, value in dialect.request(dialect.user("Hi")).items() if key != "max_tokens"}
    keys = {"reserved_output": 321, "max_cost": "0.05", "models": {dialect.model: {"like": "gpt-5.4"}}}
    sent = plan(request, Budget(**keys), dialect.api).request
    assert plan(sent, Budget(reserved_output=9), dialect.api).terms.max_output == 321
    with pytest.raises(BudgetExceeded, match="maximum output"):
        plan(request, Budget(**keys, mode="fail"), dialect.api)


def test_a_deployment_is_priced_and_limited_as_the_model_that_it_serves():
    provider, records = Provider(), []
    raw = openai.AzureOpenAI(api_key="dummy", azure_endpoint=URL, api_version="1", http_client=provider.http())
    wrap(raw, Budget(window=100_000, reserved_output=4000), on_call=records.append).chat.completions.create(
        model="gpt-4", messages=CHAT.user(prose(9000))
    )
    assert records[0].room == 96_000
    enforcer, request = Enforcer(Budget(reserved_output=4000)), {"model": "gpt-4", "messages": CHAT.user("Hi")}
    reply = {"model": "gpt-4o-2024-11-20", "usage": {"prompt_tokens": 8, "completion_tokens": 100}}
    assert enforcer.reconcile(enforcer.preflight(request), reply).cost == Decimal("0.00102")
    assert enforcer.preflight(request).room == 124_000


def test_windows_come_from_the_catalog_unless_one_is_set():
    assert Budget(reserved_output=0).room("grok-4") == 256_000
    assert Budget(window=128_000, reserved_output=0).room("deepseek-chat") == 128_000
    with pytest.raises(InvalidBudget, match="window"):
        Budget(reserved_output=0).room("deepseek-r1:7b")


def test_a_deployment_of_a_dearer_model_with_the_same_limits_is_forecast_as_that():
    enforcer, request = Enforcer(Budget(reserved_output=1000)), {"model": "gpt-4o-mini", "messages": CHAT.user("Hi")}
    reply = {"model": "gpt-4o-2024-08-06", "usage": {"prompt_tokens": 8, "completion_tokens": 1000}}
    spent = enforcer.reconcile(enforcer.preflight(request), reply).cost
    assert enforcer.preflight(request).cost.worst >= spent == Decimal("0.01002")


def test_own_prices_follow_the_tier_and_a_prediction_is_output():
    budget = Budget(reserved_output=0, models={"gpt-5.4": {"prices": {"prompt": "0", "completion": "0.001"}}})
    request = {"model": "gpt-5.4", "messages": CHAT.user("Hi"), "max_completion_tokens": 100}
    assert plan({**request, "service_tier": "priority"}, budget).cost.worst == Decimal("0.2")
    assert plan({**request, "prediction": {"type": "content", "content": "word " * 900}}, budget).cost.worst >= 1


USED = {"prompt_tokens": 900, "completion_tokens": 7}


@pytest.mark.parametrize(
    "chunk",
    [
        {"choices": [{"delta": {}, "usage": USED}]},
        {"choices": [{"delta": {"usage": USED}}]},
        {"choices": [], "x_groq": {"usage": USED}, "usage": {"prompt_tokens": 0}},
        {"choices": [], "usage": {"input_tokens": 900, "output_tokens": 7}},
        {"choices": [], "timings": {"prompt_n": 100, "cache_n": 800, "predicted_n": 7}},
    ],
)
def test_usage_is_found_wherever_a_server_puts_it(chunk):
    for reply in (chunk, [chunk, {"choices": [], "usage": {"prompt_tokens": 0, "completion_tokens": 0}}]):
        usage = Usage.read(reply, "openai.chat")
        assert (usage.prompt, usage.output) == (900, 7)


@pytest.mark.parametrize(
    ("model", "more", "is_billed"),
    [
        ("gemini-3-flash-preview", {}, False),
        ("gemini-3-flash-preview", {"urlContextMetadata": {"a": 1}}, True),
        ("gemini-2.5-flash", {}, True),
    ],
)
def test_what_google_search_retrieves_is_free_from_gemini_3_on(model, more, is_billed):
    def costs(retrieved):
        candidate = {"groundingMetadata": {"webSearchQueries": ["rain"]}, **more}
        reply = {
            "candidates": [candidate],
            "usageMetadata": {"promptTokenCount": 9, "toolUsePromptTokenCount": retrieved},
        }
        usage = {
            "total_input_tokens": 9,
            "total_tool_use_tokens": retrieved,
            "grounding_tool_count": [{"type": "google_search", "count": 1}],
        }
        interaction = {"usage": usage, "steps": [{"type": "url_context_call"}] * bool(more)}
        replies = (reply, "gemini.generate"), ([reply], "gemini.generate"), (interaction, "gemini.interactions")
        return [cost(Usage.read(*each), model) for each in replies]

    assert [a > b for a, b in zip(costs(18_000), costs(0), strict=True)] == [is_billed] * 3
