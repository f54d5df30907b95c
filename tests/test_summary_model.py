"""`summary_model` through each kind of client, and what summaries may cost."""

import asyncio
import json
from decimal import Decimal

import openai
import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

from ctxbudget import Budget, Enforcer, OpenTelemetry, Summary, Usage, summarize_with, wrap
from ctxbudget.budget.summaries.model_summarizer import SummaryModel
from ctxbudget.counters.local import read_request
from ctxbudget.formats.call_terms import call_terms
from ctxbudget.reports.simulate import simulate
from tests.conftest import room
from tests.support.dialects import ANTHROPIC, CHAT, GEMINI, chat, text
from tests.support.provider import URL, Provider, send
from tests.support.rig import Rig, drain
from tests.support.upstream import handler_for, proxied
from tests.test_proxy import client_of


def models_asked(provider):
    return [body.get("model") or sent.url.path for body, sent in zip(provider.bodies, provider.requests, strict=True)]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("name", ["same", "a-small-model"])
def test_the_wrapped_client_itself_writes_the_summary(dialect, name, is_async, stream):
    budget = room(3000, summary_model=name, ask_provider="never")
    rig = Rig(dialect, budget, provider=Provider(text="WRITTEN"), is_async=is_async)
    reply = rig.send(chat(dialect, 14), stream=stream)
    assert asyncio.run(drain(reply) if stream else reply) if is_async else list(reply) if stream else reply
    *asked, last = rig.provider.bodies
    assert "SAY0" in text(asked[0])
    assert not any(each.get("stream") or each.get("tools") for each in asked)
    assert "<summary>\\nWRITTEN" in text(last)
    assert (dialect.model if name == "same" else name) in models_asked(rig.provider)[0]
    (record,) = rig.records
    assert [each.usage.prompt for each in record.summaries] == rig.provider.sizes[:-1]


@pytest.mark.parametrize(("flag", "writer"), [({}, "from-the-budget"), ({"": "from-the-flag"}, "from-the-flag")])
def test_the_proxy_takes_it_from_the_budget_unless_its_own_option_is_given(flag, writer):
    provider, budget = Provider(text="WRITTEN"), room(3000, summary_model="from-the-budget")
    with proxied(handler_for(provider), budget, summary_models=flag) as (url, _):
        send(client_of(CHAT, url), CHAT, CHAT.request(chat(CHAT, 14)))
    assert provider.bodies[0]["model"] == writer
    assert "WRITTEN" in text(provider.bodies[-1])


@pytest.mark.parametrize("keys", [{}, {"azure_deployment": "main"}])
@pytest.mark.parametrize("name", ["same", "gpt-5-nano"])
def test_on_azure_a_summary_goes_to_its_own_deployment(keys, name):
    provider = Provider()
    raw = openai.AzureOpenAI(api_key="dummy", azure_endpoint=URL, api_version="1", http_client=provider.http(), **keys)
    send(wrap(raw, room(3000, summary_model=name)), CHAT, CHAT.request(chat(CHAT, 14)))
    first, *_, last = (each.url.path.split("/")[-3] for each in provider.requests)
    assert (first, last) == (last if name == "same" else name, keys.get("azure_deployment", CHAT.model))
    assert all(each.url.params["api-version"] == "1" for each in provider.requests)


def test_a_summarizer_comes_before_it():
    rig = Rig(CHAT, room(3000, summary_model="same"), summarizer=lambda _: "OWN")
    rig.send(chat(CHAT, 14))
    assert ["OWN" in text(body) for body in rig.provider.bodies] == [True]


def test_an_enforcer_with_no_client_says_what_it_needs():
    enforcer = Enforcer(room(3000, summary_model="same"))
    (event,) = enforcer.reconcile(enforcer.preflight(CHAT.request(chat(CHAT, 14))), {}).events
    assert "summarize_with" in event


def test_one_call_asks_a_few_times_and_later_ones_go_on_from_there():
    rig = Rig(CHAT, room(3000, summary_model="same"), provider=Provider(text="WRITTEN"))
    for _ in range(4):
        rig.send(chat(CHAT, 380))
    assert [len(record.summaries) for record in rig.records][:2] == [16, 16]
    assert "WRITTEN" in text(rig.provider.bodies[-1])
    assert sum("SAY3:" in text(body) and not body.get("tools") for body in rig.provider.bodies) == 1


@pytest.mark.parametrize("dialect", [CHAT, ANTHROPIC], ids=repr)
@pytest.mark.parametrize("dollars", ["0.01", "0.02", "0.05"])
@pytest.mark.parametrize("name", ["same", "gpt-5-nano"])
def test_max_cost_covers_the_call_and_its_summaries(dialect, dollars, name):
    rig = Rig(dialect, Budget(reserved_output=100, max_cost=dollars, summary_model=name))
    rig.send(chat(dialect, 300))
    (record,) = rig.records
    assert record.summaries or record.events == ("summary_skipped: max_cost",)
    assert record.summaries or name == "same" or dollars == "0.01"
    assert record.plan.cost.worst + sum(each.cost for each in record.summaries) <= Decimal(dollars)


def test_under_max_cost_a_model_with_no_price_is_not_asked_and_a_function_stops_once_it_has_spent_it():
    rig = Rig(CHAT, Budget(reserved_output=100, max_cost="0.02", summary_model="unheard-of"))
    rig.send(chat(CHAT, 300))
    assert (len(rig.provider.bodies), "has no price" in rig.records[0].events[0]) == (1, True)
    rig = Rig(CHAT, rig.enforcer.budget, summarizer=lambda _: Summary("So.", CHAT.model, Usage(input=10**6)))
    rig.send(chat(CHAT, 300))
    assert len(rig.records[0].summaries) == 1


def test_the_cost_metric_counts_summaries():
    reader, rig = InMemoryMetricReader(), Rig(CHAT, room(3000, summary_model="same"))
    rig.send(chat(CHAT, 14))
    OpenTelemetry(meter_provider=MeterProvider(metric_readers=[reader]))(record := rig.records[0])
    metrics = json.loads(reader.get_metrics_data().to_json())["resource_metrics"][0]["scope_metrics"][0]["metrics"]
    (points,) = [each["data"]["data_points"] for each in metrics if each["name"] == "ctxbudget.cost"]
    spent = record.cost + sum(each.cost for each in record.summaries)
    assert sum(point["value"] for point in points) == pytest.approx(float(spent))
    assert spent > record.cost


def test_replay_prices_the_summaries_on_their_own_model():
    def bills(name):
        _, runs = simulate(CHAT.request(chat(CHAT, 40)), room(3000, summary_model=name), None, None)
        return [run.dollars_cached for run in runs[-2:]]

    (plain, same), (_, cheap) = bills(None), bills("gpt-5-nano")
    assert same > cheap > 0
    assert same > plain


TERMS = {"inference_geo": "us", "provider": {"zdr": True}, "a_future_field": {"text": "x"}, "safetySettings": [{}]}
OF_THE_CALL = {"temperature": 0.3, "stop_sequences": ["END"], "reasoning": {"effort": "high"}}


def post_with(client, dialect, body, fields):
    if dialect is GEMINI:
        config = {"http_options": {"extra_body": fields}}
        return client.models.generate_content(model=body["model"], contents=body["contents"], config=config)
    return send(client, dialect, body | {"extra_body": fields})


def test_a_summary_is_asked_for_on_the_calls_own_terms(dialect):
    rig = Rig(dialect, room(3000, summary_model="a-small-model", ask_provider="never"))
    post_with(rig.client, dialect, dialect.request(chat(dialect, 14)), TERMS | OF_THE_CALL)
    *asked, call = rig.provider.bodies
    assert asked
    assert all(call[key] == each[key] for each in asked for key in TERMS)
    assert not any(each.keys() & {*OF_THE_CALL, "tools"} for each in asked)


@pytest.mark.parametrize("dialect", [CHAT, ANTHROPIC, GEMINI], ids=repr)
def test_so_is_one_by_a_client_of_the_same_server(dialect):
    provider = Provider()
    raw = provider.client(dialect)
    client = wrap(raw, room(3000, ask_provider="never"), summarizer=summarize_with(raw, "a-small-model"))
    post_with(client, dialect, dialect.request(chat(dialect, 14)), TERMS)
    assert len(provider.bodies) > 1
    assert all(each.keys() >= TERMS.keys() for each in provider.bodies)


def test_another_servers_client_is_not_sent_terms_that_it_would_not_know():
    other = openai.OpenAI(api_key="dummy", base_url="http://127.0.0.2:9", http_client=(provider := Provider()).http())
    rig = Rig(ANTHROPIC, summarizer=summarize_with(other, "gpt-5-mini"))
    post_with(rig.client, ANTHROPIC, ANTHROPIC.request(chat(ANTHROPIC, 14)), TERMS)
    assert provider.bodies[0].keys() == {"model", "messages", "max_completion_tokens"}


def test_terms_are_told_from_what_stands_beside_them():
    guardrail = {"guardrailIdentifier": "g", "streamProcessingMode": "sync"}
    extra = {"thinking": {"type": "adaptive"}, "anthropic_beta": ["b"]}
    body = {"modelId": "m", "guardrailConfig": guardrail, "additionalModelRequestFields": extra}
    assert call_terms(
        body | {"prompt_cache_options": {"prewarm": True}, "generationConfig": {"routingConfig": 1, "topK": 2}}
    ) == {
        "generationConfig": {"routingConfig": 1},
        "guardrailConfig": {"guardrailIdentifier": "g"},
        "additionalModelRequestFields": {"anthropic_beta": ["b"]},
    }


def test_its_worst_case_has_the_calls_tier():
    def reserved(**tier):
        counted = read_request(CHAT.request(CHAT.user("Hi"), **tier), CHAT.api, None, None)
        terms = SummaryModel(CHAT.model, None).beside(counted).pricing(counted.fmt, 100)
        return terms.quote(CHAT.model, room(3000)).worst(1000)

    assert reserved(service_tier="priority") > reserved()
