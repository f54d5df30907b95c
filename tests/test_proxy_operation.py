"""The proxy as a team runs it: caps, tenants, metrics, reloading, and routes that it cannot budget."""

import asyncio
import json
import signal
import socket
import subprocess
import sys
import threading
import time

import boto3
import botocore
import httpx2
import pytest
from aiohttp import web
from botocore.config import Config
from prometheus_client.parser import text_string_to_metric_families

from ctxbudget import Budget
from ctxbudget.formats.rejections import read_rejection
from ctxbudget.proxy import turns
from ctxbudget.proxy.tokens import InvalidTokens, Tokens
from tests.conftest import room
from tests.support.dialects import ANTHROPIC, CHAT, CONVERSE, agent, chat, prose, text
from tests.support.provider import Provider, send
from tests.support.replies import aws_frame
from tests.support.upstream import handler_for, in_thread, listening, proxied
from tests.test_proxy import HELLO, PATH, Echo, client_of, eventually

ACME, GLOBEX, OPERATOR = (letter * 16 for letter in "ago")


def post(url, body=HELLO, path=PATH, **headers):
    return httpx2.post(url + path, json=body, headers={name.replace("_", "-"): each for name, each in headers.items()})


@pytest.fixture
def tokens(tmp_path):
    entries = [{"token": ACME, "tags": {"tenant": "acme"}}, {"token": GLOBEX, "tags": {"tenant": "globex"}}]
    (path := tmp_path / "tokens.json").write_text(json.dumps({"tokens": entries}))
    return path


@pytest.mark.parametrize(
    ("keys", "words"),
    [({"caps": [{"max_tokens": 5}]}, "A cap is reached"), ({"max_cost": "0.000001"}, "could cost more than")],
)
def test_a_cap_and_a_cost_that_no_cut_cures_make_clients_neither_retry_nor_compact(dialect, keys, words):
    with proxied(handler_for(provider := Provider()), room(3000, **keys)) as (url, records):
        client = client_of(dialect, url)
        with pytest.raises(Exception, match=words) as raised:
            send(client, dialect, dialect.request(dialect.user("Hi")))
    assert read_rejection(400, str(raised.value), {}) is None
    assert ([each.status for each in records], provider.bodies) == (["refused"], [])


def test_a_cost_that_a_shorter_history_would_cure_is_still_an_overflow():
    with proxied(Echo(), Budget(reserved_output=100, max_cost="0.01", mode="fail")) as (url, _):
        long, pasted = (
            post(url, CHAT.request(each, max_tokens=9)) for each in (chat(CHAT, 99), CHAT.user(prose(20_000)))
        )
    assert [each.json()["error"]["code"] for each in (long, pasted)] == ["context_length_exceeded", "max_cost_exceeded"]
    assert pasted.headers["x-should-retry"] == "false"


def test_a_tenant_cannot_choose_its_tags_nor_use_up_anothers_conversation(tokens):
    budget = room(3000, caps=[{"per": "conversation", "max_calls": 2}], tags={"plan": {"gold": {"window": 9100}}})
    chosen = "tenant=globex, plan=gold, conversation=c-1"
    with proxied(handler_for(Provider()), budget, tokens=Tokens(tokens), token=OPERATOR) as (url, records):
        replies = [
            post(url, x_ctxbudget_token=each, x_ctxbudget_tags=chosen) for each in (*[ACME] * 3, GLOBEX, OPERATOR, "")
        ]
        eventually(lambda: len(records) == 5)
    assert [each.status_code for each in replies] == [200, 200, 400, 200, 200, 401]
    assert replies[0].headers["x-ctxbudget-left"] == "calls=1;per=conversation"
    assert (records[0].tags, records[0].room, records[-1].room) == (
        {"tenant": "acme", "conversation": "c-1"},
        3000,
        9000,
    )


@pytest.mark.parametrize(
    "entry", [{"token": "SECRET", "tags": {}}, {"SECRET" * 3: {}}, {"token": "SECRET" * 3, "tags": ["a"]}, "SECRET"]
)
def test_a_mistake_among_the_tokens_quotes_none(tokens, entry):
    tokens.write_text(json.dumps({"tokens": [entry]}))
    with pytest.raises(InvalidTokens, match=r"tokens\.0") as raised:
        Tokens(tokens)
    assert "SECRET" not in str(raised.value)


def test_no_other_header_and_no_spelling_of_the_path_gives_a_key_a_new_allowance():
    with proxied(handler_for(Provider()), room(3000, caps=[{"per": "key", "max_calls": 1}])) as (url, _):
        assert post(url, authorization="Bearer one").status_code == 200
        for path in (
            PATH,
            "/openai/v1/chat//completions/",
            "/openai/v1/chat%2Fcompletion%73",
            "/openai/v1/Chat/Completions",
        ):
            assert post(url, path=path, authorization="bearer  one", x_api_key="new", cookie="a").status_code == 400
        assert post(url, authorization="Bearer two").status_code == 200


def test_metrics_have_chosen_tags_and_are_for_the_operator(tokens):
    options = {"tokens": Tokens(tokens), "token": OPERATOR, "metric_tags": ("tenant",)}
    with proxied(handler_for(Provider()), room(3000, caps=[{"per": "tenant", "max_calls": 1}]), **options) as (
        url,
        records,
    ):
        for model in ("gpt-4o", 'typo"\n'):
            post(url, CHAT.request(agent(CHAT, 12), model=model), x_ctxbudget_token=ACME)
        eventually(lambda: len(records) == 2)
        denied, page = (
            httpx2.get(f"{url}/metrics", headers={"authorization": f"Bearer {each}"}) for each in (ACME, OPERATOR)
        )
    samples = [sample for family in text_string_to_metric_families(page.text) for sample in family.samples]

    def total(name, **labels):
        return sum(
            each.value for each in samples if each.name == f"ctxbudget_{name}" and labels.items() <= each.labels.items()
        )

    assert denied.status_code == 403
    assert total("calls_total", tenant="acme", model="gpt-4o", status="ok") == 1
    assert total("refusals_total", tenant="acme", model="(other)", cause="cap") == 1
    assert total("tokens_total", kind="input") == records[0].usage.input
    assert total("cost_dollars_total") == float(records[0].cost)
    assert total("cut_tokens_total") == sum(cut.tokens for cut in records[0].plan.cuts if cut.new)
    assert total("added_seconds_count") == 2
    assert total("cap_spent", cap="calls per tenant", tenant="acme") == total("cap_limit") == 1


def test_ready_reflects_the_store(redis_server):
    store, _, process = redis_server
    with proxied(Echo(), room(3000, caps=[{"max_calls": 9}]), store=store, token=OPERATOR) as (url, _):
        assert httpx2.get(f"{url}/ready").status_code == 200
        process.kill()
        process.wait()
        assert [httpx2.get(f"{url}/{path}").status_code for path in ("ready", "health")] == [503, 200]
        assert post(url, x_ctxbudget_token=OPERATOR).status_code == 503


@pytest.mark.parametrize(
    ("path", "own"),
    [
        ("/v1/projects/p/locations/l/publishers/anthropic/models/claude-sonnet-4-6:rawPredict", "/small:rawPredict"),
        ("/model/us.anthropic.claude-sonnet-4-6/invoke", "/model/small/invoke"),
    ],
)
def test_claude_on_a_cloud_is_cut_and_summarized(path, own):
    body = ANTHROPIC.request(chat(ANTHROPIC, 20), anthropic_version="cloud")
    del body["model"]
    with proxied(handler_for(provider := Provider()), room(3000), summary_models={"": "small"}) as (url, records):
        post(url, body, f"/anthropic{path}").raise_for_status()
        eventually(lambda: records)
    assert provider.requests[0].url.path.endswith(own)
    assert all(each["anthropic_version"] == "cloud" and "model" not in each for each in provider.bodies)
    assert (provider.sizes[-1] <= 3000, records[0].cost > 0) == (True, True)


def test_converse_with_no_signature_is_cut_and_billed_and_refused_in_its_own_words():
    async def upstream(request):
        bodies.append(json.loads(await request.content.read()))
        events = {"messageStart": {"role": "assistant"}, "metadata": {"usage": {"inputTokens": 900, "outputTokens": 7}}}
        return web.Response(
            body=b"".join(map(aws_frame, events, events.values())), content_type="application/vnd.amazon.eventstream"
        )

    bodies = []
    with proxied(upstream, room(3000)) as (url, records):
        config = Config(signature_version=botocore.UNSIGNED)
        client = boto3.client(
            "bedrock-runtime",
            "us-east-1",
            endpoint_url=f"{url}/anthropic",
            config=config,
            aws_access_key_id="dummy",
            aws_secret_access_key="dummy",
        )
        assert len(list(client.converse_stream(**CONVERSE.request(agent(CONVERSE, 12)))["stream"])) == 2
        with pytest.raises(client.exceptions.ValidationException, match="too long"):
            client.converse(**CONVERSE.request(CONVERSE.user(prose(9000))))
    assert prose(450, 0) not in text(bodies)
    assert (records[0].model, records[0].status, records[0].usage.prompt) == (CONVERSE.model, "ok", 900)


@pytest.mark.parametrize(
    ("path", "headers", "reason"),
    [
        ("/api/chat", {}, "the proxy cannot read /api/chat"),
        ("/deployments/tokenizer/completions", {}, "the proxy cannot read /completions"),
        ("/v9/SECRET/talk", {}, "the proxy cannot read an unknown path"),
        ("/model/m/converse", {"authorization": "AWS4-HMAC-SHA256 dummy"}, "/converse is signed"),
    ],
)
def test_a_model_call_with_no_budget_is_never_silent_and_does_not_get_around_a_cap(path, headers, reason, caplog):
    with proxied(echo := Echo(), room(3000)) as (url, records):
        reply = post(url, path=f"/openai{path}", **headers)
        assert "x-ctxbudget-unbudgeted" not in post(url, path="/anthropic/v1/messages/count_tokens").headers
    assert json.loads(echo.seen[0][2]) == HELLO
    assert (reply.headers["x-ctxbudget-unbudgeted"], [each.events for each in records]) == (
        reason,
        [(f"not_counted: {reason}",)],
    )
    assert reason in caplog.text
    with proxied(Echo(), room(3000, caps=[{"max_calls": 9}])) as (url, _):
        assert "pass_unbudgeted" in post(url, path=f"/openai{path}", **headers).text
        for embeds in ("/v1/embeddings", "/model/amazon.titan-embed-text-v2:0/invoke", "/text-embedding-005:predict"):
            assert post(url, {"input": "Hi"}, f"/openai{embeds}").status_code == 307


def test_large_calls_hold_up_neither_a_small_one_nor_another_caller_and_too_many_are_refused(monkeypatch):
    def tokenizer(words):
        if words.startswith("SLOW"):
            began.set()
            go_on.wait(30)
        return len(words) // 4

    async def main(url):
        async with httpx2.AsyncClient(timeout=30) as client:

            def call(opening, size, key):
                body = CHAT.request(CHAT.user(opening + "x" * size), model="mine")
                return client.post(url + PATH, json=body, headers={"authorization": key})

            slow = [asyncio.create_task(call(f"SLOW {n}", 800_000, "one")) for n in range(10)]
            await asyncio.to_thread(began.wait, 30)
            refused, _ = await asyncio.wait(slow, return_when=asyncio.FIRST_COMPLETED)
            quick = [await call("", 9, "one"), await call("", 800_000, "two")]
            go_on.set()
            await asyncio.wait(slow)
            return [each.status_code for each in (refused.pop().result(), *quick)]

    began, go_on = threading.Event(), threading.Event()
    monkeypatch.setattr(turns, "MAX_WAITING_BYTES", 7_500_000)
    with proxied(Echo(), room(900_000, models={"mine": {"tokenizer": tokenizer}})) as (url, _):
        assert asyncio.run(main(url)) == [429, 307, 307]


def test_sighup_reloads_good_files_and_sigterm_waits_for_an_upload(tmp_path, tokens, run):
    def reloaded(keys):
        budget.write_text(json.dumps({"reserved_output": 100, **keys}))
        process.send_signal(signal.SIGHUP)
        return process.stderr.readline() + process.stderr.readline()

    (budget := tmp_path / "budget.json").write_text('{"reserved_output": 100, "caps": [{"max_calls": 9}]}')
    store = f"sqlite:///{tmp_path}/store.db"
    with in_thread(listening(handler_for(Provider()))) as upstream:
        upstreams = [f"--upstream={name}={upstream}" for name in ("openai", "anthropic", "gemini")]
        options = ["--budget", budget, "--tokens", tokens, "--store", store, "--port=0", *upstreams]
        with subprocess.Popen(
            [sys.executable, "-m", "ctxbudget", "serve", *options], stderr=subprocess.PIPE, text=True
        ) as process:
            try:
                url, *_ = (process.stderr.readline().split()[-1] for _ in range(4))
                assert "keeping the old budget. " in (said := reloaded({"windw": 1}))
                assert "Did you mean 'window'" in said
                assert post(url, x_ctxbudget_token=GLOBEX).headers["x-ctxbudget-left"] == "calls=8"
                tokens.write_text(json.dumps({"tokens": [{"token": ACME, "tags": {}}]}))
                assert "reloaded the budget" in reloaded({"caps": [{"max_calls": 5}]})
                assert post(url, x_ctxbudget_token=GLOBEX).status_code == 401
                data = json.dumps(HELLO)
                with socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2])), 20) as connection:
                    head = f"POST {PATH} HTTP/1.1\r\nHost: a\r\nx-ctxbudget-token: {ACME}\r\nExpect: 100-continue\r\n"
                    connection.sendall(f"{head}Content-Length: {len(data)}\r\n\r\n".encode())
                    assert b"100 Continue" in connection.recv(999)
                    process.terminate()
                    time.sleep(0.3)
                    connection.sendall(data.encode())
                    assert b"x-ctxbudget-left: calls=3" in connection.makefile("rb").read()
                assert process.wait(20) == 0
            finally:
                process.kill()
    assert [(each["spent"], each["left"]) for each in run("spend", "--store", store, "--json")["caps"]] == [("2", "3")]
    assert "all calls" in run("spend", "--store", store, "--budget", budget)
    assert "no file" in run("spend", "--store", f"{store}x", status=2)
