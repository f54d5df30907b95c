"""The call log, the other sinks, and what was stored by earlier releases."""

import json
import logging
import multiprocessing
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import jsonschema
import openai
import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from ctxbudget import BudgetExceeded, Enforcer, OpenTelemetry, tags, wrap
from ctxbudget.budget.store.entries import MemoryStore
from ctxbudget.counters.learned import Drift, PastCall
from ctxbudget.reports.reader import LogReader
from scripts.write_schemas import FOLDER
from tests.conftest import room
from tests.support.dialects import CHAT, agent, chat, prose
from tests.support.logs import write_log
from tests.support.provider import Provider, error, send
from tests.support.rig import Rig

DATA = Path(__file__).with_name("data")
SCHEMA = jsonschema.Draft202012Validator(json.loads((FOLDER / "call.schema.json").read_text()))


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_each_line_meets_the_schema_and_holds_no_prompt_text(tmp_path):
    write_log(log := tmp_path / "new" / "calls.jsonl")
    for line in lines(log):
        SCHEMA.validate(line)
    assert [line["status"] for line in lines(log)[19:]] == ["ok", "refused", "failed", "ok"]
    assert not any(word in log.read_text() for word in ("SECRET", "warehouse", "TASK"))


def test_a_record_has_each_sections_plan_against_actual():
    rig = Rig(CHAT, room(3000, budget={"system": 600}), provider=Provider(scale=1.09))
    rig.send()
    record = rig.records[0]
    results, system = record.sections["tool_results"], record.sections["system"]
    assert results.requested > 5000 > results.sent
    assert results.actual == pytest.approx(results.sent * record.usage.prompt / record.plan.after.tokens, abs=2)
    assert results.actual_share == pytest.approx(results.actual / 3000, abs=1e-4)
    assert (system.budgeted, system.budgeted_share, results.budgeted) == (600, 0.2, None)
    assert sum(use.actual for use in record.sections.values()) == record.usage.prompt
    assert "warehouse" not in repr(record)


def test_records_go_to_standard_logging(caplog):
    with caplog.at_level(logging.INFO, "ctxbudget"):
        Rig(CHAT).send()
    (entry,) = [entry for entry in caplog.records if entry.name == "ctxbudget"]
    assert entry.getMessage().startswith("ctxbudget.call ok")
    assert entry.ctxbudget["cuts"]


def test_tags_nest_and_are_those_of_the_call_and_not_of_its_reader():
    rig = Rig(CHAT, tags={"service": "a", "tenant": "default"})
    with tags(tenant="acme"), tags(conversation=17):
        stream = rig.send(stream=True)
    list(stream)
    assert rig.records[0].tags == {"service": "a", "tenant": "acme", "conversation": "17"}


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("stream", [False, True])
def test_a_full_disk_and_a_callback_that_raises_cost_no_reply(caplog, stream):
    records = []
    client = wrap(Provider().client(CHAT), room(3000), log="/dev/full", on_call=[lambda _: 1 / 0, records.append])
    for _ in range(2):
        assert list(send(client, CHAT, CHAT.request(CHAT.user("Q")), stream=stream))
    assert len(records) == 2
    assert caplog.text.count("not being logged") == 1


def hammer(enforcer):
    def call(_):
        enforcer.reconcile(enforcer.preflight(CHAT.request(agent(CHAT, 1))), {"prompt_tokens": 520})

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(call, range(60)))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_threads_and_forked_processes_share_one_file(tmp_path):
    enforcer = Enforcer(room(3000), log=(log := tmp_path / "calls.jsonl"), tags={"padding": "x" * 9000})
    hammer(enforcer)
    children = [multiprocessing.get_context("fork").Process(target=hammer, args=[enforcer]) for _ in range(3)]
    for child in children:
        child.start()
    hammer(enforcer)
    for child in children:
        child.join(60)
    assert len({line["id"] for line in lines(log)}) == 300


def test_a_torn_line_does_not_take_the_next_with_it(tmp_path):
    (log := tmp_path / "calls.jsonl").write_text('{"version":1,"id":"to')
    write_log(log)
    reader = LogReader([log], {})
    assert (len(list(reader.read(dict))), reader.skipped) == (23, 1)


def test_a_log_of_version_1_opens_whole():
    reader = LogReader([DATA / "calls-v1.jsonl"], {})
    assert list(reader.read(dict)) == lines(DATA / "calls-v1.jsonl")
    assert reader.skipped == 0


def test_a_store_of_version_1_is_still_used():
    store, entries = MemoryStore(), json.loads((DATA / "store-v1.json").read_text())
    store.set_many({key: value.encode() for key, value in entries.items()})
    request, given = CHAT.request(chat(CHAT, 13), tools=()), []
    Enforcer(room(3000), store=store, summarizer=lambda transcript: given.append(transcript) or "new").preflight(
        request
    )
    assert "stored summary" in given[0]
    assert "SAY2:" not in "".join(given)
    call, drift = map(json.loads, store.get_many([key for key in entries if "summary" not in key]))
    assert json.loads(PastCall.read(json.dumps(call).encode()).write()) == call
    assert json.loads(Drift.read(json.dumps(drift).encode()).write()) == drift
    # The entry's reply was 9 tokens long, which the forecast takes up.
    assert Enforcer(room(3000), store=store).preflight(request).terms.expected_output == 9


def test_opentelemetry_gets_spans_and_metrics():
    spans, metrics, tracing = InMemorySpanExporter(), InMemoryMetricReader(), TracerProvider()
    tracing.add_span_processor(SimpleSpanProcessor(spans))
    provider = Provider()
    client = wrap(provider.client(CHAT), room(3000), on_call=OpenTelemetry(tracing, MeterProvider([metrics])))
    with tracing.get_tracer("app").start_as_current_span("request") as parent, tags(conversation="c1"):
        send(client, CHAT, CHAT.request(agent(CHAT, 11)))
    with pytest.raises(BudgetExceeded):
        send(client, CHAT, CHAT.request(CHAT.user(prose(5000))))

    call, _, refused = spans.get_finished_spans()
    assert (call.name, call.parent.span_id) == ("chat gpt-5.6-terra", parent.context.span_id)
    assert call.attributes["gen_ai.usage.input_tokens"] == provider.sizes[0]
    assert (call.attributes["gen_ai.provider.name"], call.attributes["gen_ai.conversation.id"]) == ("openai", "c1")
    assert call.attributes["ctxbudget.section.tool_results.requested"] > 4000
    assert call.events[0].attributes["ctxbudget.action"] == "cleared"
    assert refused.attributes["error.type"] == "BudgetExceeded"
    found = {
        m.name: m.data.data_points for m in metrics.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics
    }
    for kind, tokens in (("input", provider.sizes[0]), ("output", 7)):
        assert [point.sum for point in found[f"gen_ai.client.inference.operation.{kind}_tokens"]] == [tokens]
        assert [point.value for point in found[f"gen_ai.client.inference.usage.{kind}_tokens"]] == [tokens]
    assert {"gen_ai.client.inference.duration", "ctxbudget.section.tokens", "ctxbudget.cost"} <= found.keys()


def test_a_span_names_its_server_and_reply_and_metrics_take_chosen_tags_within_bounds():
    tracing, metrics, provider = TracerProvider(), InMemoryMetricReader(), Provider()
    tracing.add_span_processor(SimpleSpanProcessor(spans := InMemorySpanExporter()))
    sink = OpenTelemetry(tracing, MeterProvider([metrics]), tags=["tenant"])
    client = wrap(provider.client(CHAT), room(3000), on_call=[sink, (records := []).append])
    client.chat.completions.create(**CHAT.request(CHAT.user("Hi")))
    provider.queue.append(error(429, "Slow down."))
    with pytest.raises(openai.RateLimitError):
        client.chat.completions.create(**CHAT.request(CHAT.user("Hi")))
    answered, failed = (span.attributes for span in spans.get_finished_spans())
    assert [answered[name] for name in ("server.address", "server.port", "gen_ai.response.id")] == [
        "127.0.0.1",
        9,
        "chatcmpl-1",
    ]
    assert failed["error.type"] == "RateLimitError"
    for number in range(300):
        sink(replace(records[0], tags={"tenant": str(number), "user": "unchosen"}))
    [scope] = metrics.get_metrics_data().resource_metrics[0].scope_metrics
    points = next(each for each in scope.metrics if each.name == "ctxbudget.calls").data.data_points
    calls = {point.attributes.get("ctxbudget.tag.tenant"): point.value for point in points}
    assert (calls["0"], calls["(other)"], len(calls)) == (1, 100, 202)
    assert "unchosen" not in str(points)
