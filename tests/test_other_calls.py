"""Under caps, each request is free, metered or refused, at `wrap` and at the proxy."""

import asyncio
import json
from decimal import Decimal

import anthropic
import httpx2
import openai
import pytest
from google import genai

import ctxbudget
from ctxbudget import CapReached, Enforcer, InvalidRequest, retrieval, tags, wrap
from ctxbudget.formats.unbudgeted import other_route
from tests.conftest import room
from tests.support.dialects import prose
from tests.test_caps import capped, spent
from tests.test_proxy_operation import Echo, post, proxied

MARKED = {"model": "claude-sonnet-5-5", "max_tokens": 9, "messages": [{"role": "user", "content": retrieval("A.")}]}
USAGES = {
    "embeddings": {"prompt_tokens": 1000, "total_tokens": 1000},
    "generations": {"input_tokens": 100, "output_tokens": 4000},
    "transcriptions": {"type": "duration", "seconds": 60},
}


class Server:
    """Answers any request, with the next of `replies` or else with the usage for its path."""

    def __init__(self, *replies):
        self.seen, self.replies, self.records = [], list(replies), []
        self.transport = httpx2.MockTransport(self)

    def __call__(self, request):
        self.seen.append((request.method, request.url.path, request.read()))
        usual = {"data": [{"embedding": [1.0]}], "usage": USAGES.get(request.url.path.rpartition("/")[2])}
        return httpx2.Response(200, json=self.replies.pop(0) if self.replies else usual)

    def client(self, budget, sdk=openai.OpenAI):
        self.enforcer = Enforcer(budget, on_call=self.records.append)
        if sdk is genai.Client:
            raw = sdk(api_key="dummy", http_options={"httpx_client": httpx2.Client(transport=self.transport)})
        else:
            http = httpx2.AsyncClient if sdk is openai.AsyncOpenAI else httpx2.Client
            raw = sdk(api_key="dummy", http_client=http(transport=self.transport))
        return wrap(raw, self.enforcer)


@pytest.mark.parametrize(
    ("method", "path", "kind"),
    [
        ("GET", "/v1/models", None),
        ("DELETE", "/v1/responses/resp_1", None),
        ("POST", "/v1/files", None),
        ("POST", "/v1/batches/b1/cancel", None),
        ("POST", "/v1/messages/count_tokens", None),
        ("POST", "/v1/threads/t1/messages", None),
        ("POST", "/v1/threads/runs", "unknown"),
        ("POST", "/v1beta/cachedContents", "unknown"),
        ("POST", "/v1/not_invented_yet", "unknown"),
        ("PUT", "/v1/embeddings", "unknown"),
        ("POST", "/v1beta/models/m:asyncBatchEmbedContent", "unknown"),
        ("POST", "models/m:batchEmbedContents", "embeddings"),
        ("GET", "/v1/responses/resp_1?stream=true", "fetch"),
    ],
)
def test_only_what_is_known_to_cost_nothing_is_free(method, path, kind):
    route = other_route(method, path)
    assert (route and route.other.kind) == kind


@pytest.mark.parametrize(
    ("call", "cost"),
    [
        (lambda client: client.embeddings.create(model="text-embedding-3-small", input="Hi"), "0.00002"),
        (lambda client: client.images.generate(model="gpt-image-1", prompt="A cat"), "0.1605"),
        (lambda client: client.audio.speech.create(model="tts-1", voice="alloy", input="Hello"), "0.000075"),
        (lambda client: client.audio.transcriptions.create(model="whisper-1", file=("a.mp3", b"0" * 99)), "0.006"),
    ],
    ids=["embeddings", "images", "speech", "transcription"],
)
def test_embeddings_images_and_audio_are_metered_under_caps_and_untouched_without(call, cost):
    call((server := Server()).client(room(3000)))
    with pytest.raises(CapReached):
        call(server.client(capped({"max_cost": 0})))
    call(server.client(capped({"max_cost": 1}, {"per": "conversation", "max_calls": 0})))
    assert [each.cost for each in server.records] == [None, Decimal(cost)]
    assert (len(server.seen), spent(server.enforcer)) == (2, [(Decimal(cost), 0)])


def test_an_async_client_and_gemini_meter_embeddings_too():
    client = (server := Server()).client(capped({"max_tokens": 9000}), openai.AsyncOpenAI)
    asyncio.run(client.embeddings.create(model="text-embedding-3-small", input="Hi"))
    assert spent(server.enforcer) == [(1000, 0)]
    client = (server := Server({"embeddings": [{"values": [1.0]}]})).client(capped({"max_cost": 1}), genai.Client)
    assert client.models.embed_content(model="gemini-embedding-001", contents=prose(1000)).embeddings
    assert Decimal("0.00015") <= server.enforcer.spend()[0].spent < Decimal("0.0002")


@pytest.mark.parametrize(
    "call",
    [
        lambda client: client.completions.create(model="gpt-3.5-turbo-instruct", prompt="Hi"),
        lambda client: client.batches.create(completion_window="24h", endpoint="/v1/responses", input_file_id="f"),
        lambda client: client.embeddings.create(model="unheard-of", input="Hi"),
        lambda client: client.post("/not_invented_yet", body={}, cast_to=object),
        lambda client: client.post("/conversations", body={"inputs": "Hi"}, cast_to=object),
    ],
)
def test_what_no_cap_can_count_is_refused_or_with_leave_recorded(call):
    with pytest.raises(InvalidRequest, match="pass_unbudgeted"):
        call((server := Server()).client(capped({"max_cost": 9})))
    assert not server.seen
    call(server.client(capped({"max_cost": 9}, pass_unbudgeted=True)))
    assert (len(server.seen), server.records[-1].events[0].partition(":")[0]) == (1, "not_counted")


def test_a_tenant_at_its_cap_can_still_list_upload_and_cancel():
    client = (server := Server()).client(capped({"max_cost": 0}))
    client.models.list()
    client.files.create(file=("a.txt", b"Text"), purpose="assistants")
    client.conversations.create(items=[])
    client.responses.cancel("resp_1")
    client.responses.retrieve("resp_1")
    assert (len(server.seen), server.records, server.seen[-1][2]) == (5, [], b"")


def test_a_background_response_stands_at_its_worst_until_its_usage_comes_and_is_settled_once(log, run):
    reply = {"id": "resp_1", "model": "gpt-5", "status": "queued", "output": []}
    done = reply | {"status": "completed", "usage": {"input_tokens": 5000, "output_tokens": 10}}
    client = (server := Server(reply, reply, done, done)).client(capped({"per": "tenant", "max_tokens": 9000}))
    with tags(tenant="acme"):
        client.responses.create(model="gpt-5", input="Hi", background=True)
    worst, seen = ctxbudget.last_call().plan.after.upper + 100, []
    for _ in range(3):
        client.responses.retrieve("resp_1")
        seen += [use.spent for use in server.enforcer.spend(tenant="acme")]
    assert seen == [worst, 5010, 5010]
    assert [(each.tags, bool(each.cost)) for each in server.records] == [({"tenant": "acme"}, n) for n in (False, True)]
    log.write_text("".join(f"{json.dumps(each.to_json())}\n" for each in server.records))
    report = run("report", log, "--json")
    assert (report["calls"], report["spend"]["unpriced_calls"]) == (1, 0)
    assert Decimal(report["spend"]["total"]) == server.records[1].cost


def test_each_request_of_an_inline_batch_gets_the_budget():
    client = (server := Server()).client(room(3000), anthropic.Anthropic)
    client.messages.batches.create(requests=[{"custom_id": "1", "params": MARKED}])
    assert json.loads(server.seen[0][2])["requests"][0]["params"]["messages"][0]["content"].strip() == "A."
    too_long = MARKED | {"messages": [{"role": "user", "content": prose(5000)}]}
    with pytest.raises(ctxbudget.BudgetExceeded, match="request number 0"):
        client.messages.batches.create(requests=[{"custom_id": "1", "params": too_long}])
    client = (server := Server({"name": "batches/1"})).client(room(3000), genai.Client)
    client.batches.create(model="gemini-2.5-flash", src=[{"contents": [{"parts": [{"text": retrieval("A.")}]}]}])
    assert b"A." in server.seen[0][2]
    assert b"ctxbudget" not in server.seen[0][2]


def test_a_batch_file_with_markers_is_not_uploaded(tmp_path):
    (path := tmp_path / "batch.jsonl").write_text(json.dumps({"custom_id": "1", "body": MARKED}))
    client = (server := Server()).client(room(3000))
    with path.open("rb") as file, pytest.raises(InvalidRequest, match="ctxbudget plan"):
        client.files.create(file=file, purpose="batch")
    with proxied(Echo(), room(3000)) as (url, _):
        reply = httpx2.post(f"{url}/openai/v1/files", files={"file": path.read_bytes()}, trust_env=False)
    assert (server.seen, reply.status_code, "ctxbudget plan" in reply.text) == ([], 400, True)


def test_the_proxy_follows_the_same_rule():
    with proxied(echo := Echo(), capped({"max_cost": 0})) as (url, _):
        assert (
            "cap_reached" in post(url, {"model": "text-embedding-3-small", "input": "Hi"}, "/openai/v1/embeddings").text
        )
        form = {"data": {"model": "whisper-1"}, "files": {"file": b"0"}, "trust_env": False}
        assert "cap_reached" in httpx2.post(f"{url}/openai/v1/audio/transcriptions", **form).text
        assert "pass_unbudgeted" in post(url, {}, "/openai/v1/not_invented_yet").text
        httpx2.get(f"{url}/openai/v1/responses/resp_1", trust_env=False)
        assert len(echo.seen) == 1
    with proxied(echo := Echo(), room(3000)) as (url, _):
        post(url, {"requests": [{"custom_id": "1", "params": MARKED}]}, "/anthropic/v1/messages/batches")
        assert b"ctxbudget" not in echo.seen[0][2]


def test_a_websocket_is_refused_under_caps():
    client, gemini = (Server().client(capped({"max_calls": 9}), sdk) for sdk in (openai.OpenAI, genai.Client))
    for connect in (client.realtime.connect, client.responses.connect, gemini.aio.live.connect):
        with pytest.raises(InvalidRequest, match="a websocket"):
            connect(**({} if connect == client.responses.connect else {"model": "m"}))


ASKED = {"model": "gemini-2.5-flash", "contents": "Hi"}


@pytest.mark.parametrize(
    ("sdk", "ask"),
    [
        (anthropic.Anthropic, lambda client: client.messages.stream(**MARKED)),
        (anthropic.Anthropic, lambda client: client.with_options(timeout=9).beta.messages.stream(**MARKED)),
        (openai.OpenAI, lambda client: client.responses.stream(model="gpt-5", input="Hi")),
        (openai.OpenAI, lambda client: client.with_streaming_response.responses.create(model="gpt-5", input="Hi")),
        (openai.AsyncOpenAI, lambda client: client.chat.completions.stream(**MARKED)),
        (genai.Client, lambda client: client.models.generate_content_stream(**ASKED)),
        (genai.Client, lambda client: client.chats.create(model=ASKED["model"]).send_message_stream("Hi")),
    ],
)
def test_a_stream_belongs_to_the_tags_in_force_when_it_was_asked_for(sdk, ask):
    client = (server := Server()).client(room(3000, tags={"tenant": {"acme": {"caps": [{"max_calls": 0}]}}}), sdk)
    with tags(tenant="acme"):
        stream = ask(client)
    begin = getattr(stream, "__enter__", None) or getattr(stream, "__next__", lambda: asyncio.run(stream.__aenter__()))
    with tags(tenant="other"), pytest.raises(CapReached):
        begin()
    assert [each.tags for each in server.records] == [{"tenant": "acme"}]


def test_check_and_plan_read_a_batch_file_and_plan_writes_one(tmp_path, run):
    batch, budget, out = (tmp_path / name for name in ("batch.jsonl", "budget.json", "out.jsonl"))
    chunks = "".join(retrieval(prose(400, number), number) for number in range(9))
    entries = [
        {"custom_id": "a", "url": "/v1/responses", "body": {"model": "gpt-5", "input": f"{chunks}Why?"}},
        {"custom_id": "b\u2028", "params": MARKED},
        {"custom_id": "c", "url": "/v1/embeddings", "body": {"model": "text-embedding-3-small", "input": "Hi"}},
    ]
    batch.write_text("\r\n\r\n".join(json.dumps(each, ensure_ascii=False) for each in entries), "utf-8-sig")
    budget.write_text('{"window": 2100, "reserved_output": 100}')
    files = run("check", batch, "--budget", budget, "--json", status=1)["files"]
    assert [(each["file"][-2:], bool(each["exceeded"])) for each in files] == [(":1", True), (":3", False)]
    assert "3 requests: 1 cut, 0 refused" in run("plan", batch, "--budget", budget, "-o", out)
    written = list(map(json.loads, out.read_text().splitlines()))
    assert ([each["custom_id"] for each in written], written[2]) == (["a", "b\u2028", "c"], entries[2])
    assert "ctxbudget" not in out.read_text()
    run("check", out, "--budget", budget)
    out.write_text(out.read_text() + '{"custom_id": ')
    assert "line 4 is not a JSON object" in run("plan", out, "--budget", budget, status=2)
