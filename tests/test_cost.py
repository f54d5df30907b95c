"""Usage in each dialect, and what it costs."""

from decimal import Decimal

import pytest
from google.genai.types import GenerateContentResponseUsageMetadata

from ctxbudget import Budget, BudgetExceeded, Enforcer, InvalidBudget, Usage, cost, plan
from tests.conftest import room
from tests.support.dialects import ANTHROPIC, CHAT, agent, prose

TERRA = "gpt-5.6-terra"
GEMINI = {
    "promptTokenCount": 4947,
    "cachedContentTokenCount": 4837,
    "candidatesTokenCount": 142,
    "thoughtsTokenCount": 300,
}
REPORTS = [
    (
        "openai.chat",
        {
            "prompt_tokens": 4947,
            "prompt_tokens_details": {"cached_tokens": 4837},
            "completion_tokens": 442,
            "completion_tokens_details": {"reasoning_tokens": 300},
        },
    ),
    (
        "openai.responses",
        {
            "usage": {
                "input_tokens": 4947,
                "input_tokens_details": {"cached_tokens": 4837},
                "output_tokens": 442,
                "output_tokens_details": {"reasoning_tokens": 300},
            }
        },
    ),
    (
        "anthropic.messages",
        {
            "input_tokens": 110,
            "cache_read_input_tokens": 4837,
            "output_tokens": 442,
            "output_tokens_details": {"thinking_tokens": 300},
        },
    ),
    ("gemini.generate", {"usageMetadata": GEMINI}),
    ("gemini.generate", GenerateContentResponseUsageMetadata(**GEMINI)),
    (
        "gemini.interactions",
        {
            "total_input_tokens": 4947,
            "total_cached_tokens": 4837,
            "total_output_tokens": 142,
            "total_thought_tokens": 300,
        },
    ),
]


@pytest.mark.parametrize(("api", "report"), REPORTS)
def test_the_same_call_reads_and_costs_the_same_in_every_dialect(api, report):
    usage = Usage.read(report, api)
    assert usage == Usage(input=110, cache_read=4837, output=442, reasoning=300)
    assert cost(usage, TERRA).quantize(Decimal("0.000001")) == Decimal("0.006491")


@pytest.mark.parametrize(("prompt", "dollars"), [(272_000, "0.5500"), (272_001, "1.0970")])
def test_the_whole_prompt_chooses_the_tier(prompt, dollars):
    assert round(cost(Usage(input=prompt, output=500), TERRA), 4) == Decimal(dollars)
    assert cost(Usage(input=1, cache_read=272_000), TERRA) == Decimal("0.108804")


@pytest.mark.parametrize("zeros", ["first", "last", "neither"])
def test_cumulative_stream_usage_is_not_added_up(zeros):
    full, empty = {"input_tokens": 9, "cache_read_input_tokens": 500}, {"input_tokens": 0, "cache_read_input_tokens": 0}
    events = [
        {"type": "message_start", "message": {"usage": {**(empty if zeros == "first" else full), "output_tokens": 1}}},
        {"type": "message_delta", "usage": {**(empty if zeros == "last" else full), "output_tokens": 20}},
    ]
    assert Usage.read(events, ANTHROPIC.api) == Usage(input=9, cache_read=500, output=20)


def test_cache_writes_are_priced_by_lifetime_and_searches_by_number():
    report = {"cache_creation_input_tokens": 3000, "cache_creation": {"ephemeral_1h_input_tokens": 1000}}
    usage = Usage.read({**report, "server_tool_use": {"web_search_requests": 2}}, ANTHROPIC.api)
    assert cost(usage, "us.anthropic.claude-sonnet-4-5-20250929-v1:0") == Decimal("0.0075") + Decimal(
        "0.006"
    ) + Decimal("0.02")


def test_iterations_are_each_priced_but_the_prompt_is_the_last_one():
    runs = [
        {"type": "compaction", "input_tokens": 50_000, "output_tokens": 100},
        {"type": "advisor_message", "model": "claude-opus-4-8", "input_tokens": 1000, "output_tokens": 0},
        {"type": "message", "input_tokens": 200, "output_tokens": 10},
    ]
    usage = Usage.read({"input_tokens": 200, "output_tokens": 10, "iterations": runs}, ANTHROPIC.api)
    assert (usage.prompt, cost(usage, "claude-sonnet-4-5")) == (200, Decimal("0.15225") + Decimal("0.005"))


def test_what_is_not_known_is_none():
    assert cost(Usage(input=5), "my-own") is None
    assert Usage.read({"id": "1"}, CHAT.api) is None


def test_a_routers_prices_beat_the_table_and_fall_back_within_themselves():
    prices = {"prompt": "0.000001", "completion": "0.00001"}
    usage = Usage(input=100, cache_read=100, cache_write=100, output=30, reasoning=20)
    assert cost(usage, TERRA, room(9, models={TERRA: {"prices": prices}})) == Decimal("0.0006")
    more = {**prices, "input_cache_read": 0, "internal_reasoning": "0.0001"}
    assert cost(usage, "mine", room(9, models={"mine": {"prices": more}})) == Decimal("0.0023")


def test_a_deployment_is_priced_as_the_model_that_answered():
    enforcer = Enforcer(room(9000))
    made = enforcer.preflight(CHAT.request(CHAT.user("Q"), model="prod"))
    assert made.cost is None
    assert enforcer.reconcile(made, {"model": TERRA, "usage": {"prompt_tokens": 100}}).cost == Decimal("0.0002")


def test_a_plan_carries_its_expected_and_worst_cost():
    made = plan(ANTHROPIC.request(agent(ANTHROPIC, 3), max_tokens=4000), Budget(reserved_output=500))
    assert made.cost.expected == (made.after.tokens * 3 + 500 * 15) / Decimal(10**6)
    assert made.cost.worst == (made.after.upper * 3 + 4000 * 15) / Decimal(10**6)


def test_the_price_cliff_is_reported_or_stayed_under():
    request = ANTHROPIC.request(agent(ANTHROPIC, 40, 2500), model="claude-haiku-5-5")
    over, under = (plan(request, Budget(reserved_output=100, stay_under_price_cliff=stay)) for stay in (False, True))
    assert (over.cost.price_cliff, over.cost.crosses_cliff, under.cost.crosses_cliff) == (100_000, True, False)
    assert under.after.upper <= under.room == 100_000


def test_a_cost_ceiling_trims_or_refuses_like_any_limit():
    budget = Budget(reserved_output=100, max_cost=0.01)
    made = plan(CHAT.request(agent(CHAT, 20)), budget)
    assert made.cuts
    assert made.cost.worst <= budget.max_cost
    with pytest.raises(BudgetExceeded, match="max_cost") as caught:
        plan(CHAT.request(CHAT.user(prose(9000))), budget)
    assert caught.value.cause == "max_cost"
    with pytest.raises(InvalidBudget, match="price of 'mine' is not known"):
        plan(CHAT.request(CHAT.user("Q"), model="mine"), room(999, max_cost=1))


@pytest.mark.parametrize(
    "options", [{"n": "100"}, {"n": " 1e2"}, {"best_of": 100}, {"max_tokens": "9000", "max_completion_tokens": 9}]
)
def test_no_spelling_of_a_long_reply_gets_past_max_cost(options):
    with pytest.raises(BudgetExceeded, match="max_cost"):
        plan(CHAT.request(CHAT.user("Q"), **options), Budget(reserved_output=100, max_cost=0.01))
