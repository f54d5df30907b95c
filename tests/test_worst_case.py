"""All that a request asks for is in its worst case, and all that may have run is charged."""

from decimal import Decimal

import httpx2
import pytest

import ctxbudget
from ctxbudget import Budget, Enforcer, InvalidBudget, Usage, plan, summarize_with, wrap
from ctxbudget.budget.caps.charges import may_have_run
from tests.support.dialects import ANTHROPIC, CHAT, chat
from tests.support.provider import Provider, error, send
from tests.support.rig import Rig
from tests.test_caps import HELLO, USAGE, call, capped, spent

ASKING = {"model": "gpt-5.6-sol", "input": "What is the capital of France?", "max_output_tokens": 30}
CLAUDE = {"model": "claude-sonnet-5-5", "max_tokens": 100, "messages": ANTHROPIC.user("Hi")}
ADVISOR = {"type": "advisor_20260301", "name": "advisor", "model": "claude-opus-5", "max_tokens": 2000, "max_uses": 3}


@pytest.mark.parametrize(
    ("body", "model", "usage"),
    [
        (ASKING | {"reasoning": {"mode": "pro"}}, "gpt-5.6-sol", Usage(input=1549, output=30)),
        (CLAUDE | {"fallbacks": [{"model": "claude-opus-5", "max_tokens": 9000}]}, "claude-opus-5", Usage(output=9000)),
        (CLAUDE | {"tools": [ADVISOR]}, "claude-opus-5", Usage(output=6000)),
        (
            CLAUDE | {"context_management": {"edits": [{"type": "compact_20260112"}]}},
            CLAUDE["model"],
            Usage(output=200),
        ),
    ],
    ids=["pro mode", "a fallback's own limit", "an advisor", "compaction"],
)
def test_the_worst_case_covers_every_run(body, model, usage):
    assert plan(body, Budget(reserved_output=30)).cost.worst >= ctxbudget.cost(usage, model) > 0


@pytest.mark.parametrize(
    ("model", "url", "factor"),
    [
        ("gpt-5.6-terra", "https://eu.api.openai.com/v1", "1.1"),
        ("gpt-4o", "https://eu.api.openai.com/v1", "1"),
        ("claude-sonnet-5", "https://us-east5-aiplatform.googleapis.com", "1.1"),
        ("claude-sonnet-5", "https://aiplatform.googleapis.com", "1"),
    ],
)
def test_a_region_may_cost_more(model, url, factor):
    usage = Usage(input=1000, output=100)
    assert ctxbudget.cost(usage, model, base_url=url) == ctxbudget.cost(usage, model) * Decimal(factor)


def test_a_tool_with_no_known_price_leaves_no_exact_cost_and_still_counts():
    enforcer, usage = Enforcer(capped({"max_cost": 1})), {"input_tokens": 1000, "output_tokens": 10}
    planned = enforcer.preflight(ASKING | {"tools": [{"type": "image_generation"}]})
    assert enforcer.spend()[0].reserved > Decimal("0.25")
    record = enforcer.reconcile(planned, {"usage": usage, "output": [{"type": "image_generation_call"}] * 2})
    assert (record.cost, "tool_not_priced: image_generation" in record.events) == (None, True)
    assert spent(enforcer) == [(Decimal("0.5") + ctxbudget.cost(Usage(input=1000, output=10), ASKING["model"]), 0)]


def test_a_stated_cost_of_zero_counts_only_for_a_gateways_cache_hit():
    enforcer = Enforcer(capped({"max_cost": 1}))
    assert call(enforcer, USAGE | {"cost": 0}).cost == call(enforcer).cost > 0
    rig = Rig(CHAT, capped({"max_cost": 1}))
    rig.provider.queue.append(httpx2.Response(200, json={"usage": USAGE}, headers={"cf-aig-cache-status": "HIT"}))
    rig.send(CHAT.user("Hi"))
    assert (rig.records[0].cost, spent(rig.enforcer)) == (0, [(0, 0)])


def test_a_price_per_million_tokens_is_refused_with_the_right_figure():
    with pytest.raises(InvalidBudget, match=r"prompt: is in dollars per token.*write 0\.000003"):
        Budget(reserved_output=1, models={"own": {"prices": {"prompt": 3}}})


def test_a_reply_that_our_own_maximum_ends_is_no_secret(caplog):
    enforcer, usage = Enforcer(capped({"max_cost": 9})), USAGE | {"completion_tokens": 100}
    assert (
        "reply_cut_by_budget" not in enforcer.reconcile(enforcer.preflight(HELLO | {"max_tokens": 100}), usage).events
    )
    assert "reply_cut_by_budget" in enforcer.reconcile(enforcer.preflight(CHAT.request(CHAT.user("Hi"))), usage).events
    assert "Raise `reserved_output`" in caplog.text


@pytest.mark.parametrize("dialect", [CHAT, ANTHROPIC], ids=repr)
@pytest.mark.parametrize(("status", "calls"), [(504, 2), (503, 1)])
def test_a_retry_after_a_gateways_timeout_is_charged(dialect, status, calls):
    rig, failure = Rig(dialect, capped({"max_calls": 9}), max_retries=1), error(status, "Gone.")
    failure.headers["retry-after-ms"] = "1"
    rig.provider.queue.append(failure)
    rig.send(dialect.user("Hi"))
    assert spent(rig.enforcer) == [(calls, 0)]


def test_the_client_of_a_summarizer_does_not_retry_under_caps():
    provider = Provider()
    summarizer = summarize_with(provider.client(CHAT, max_retries=2), "gpt-5-mini")
    enforcer = Enforcer(capped({"max_calls": 9}), summarizer=summarizer)
    provider.queue.append(httpx2.ReadTimeout("."))
    send(wrap(provider.client(CHAT), enforcer), CHAT, CHAT.request(chat(CHAT, 30)))
    assert spent(enforcer) == [(len(provider.bodies), 0)]


def test_a_request_that_was_never_read_has_not_run():
    reset = ConnectionResetError()
    assert not may_have_run(httpx2.WriteError("."), 9)
    assert (may_have_run(reset, 0.01), may_have_run(reset, 9)) == (False, True)
