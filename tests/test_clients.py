"""The real SDKs, wrapped, against the strict fake provider."""

import asyncio
import gc
import json

import anthropic
import httpx2
import openai
import pydantic
import pytest
from google import genai

from ctxbudget import BudgetExceeded, Enforcer, UnsupportedClient, retrieval, wrap
from tests.conftest import room
from tests.support.dialects import ANTHROPIC, CHAT, GEMINI, RESPONSES, agent, prose, text
from tests.support.provider import URL, Chunks, Provider, comparable, error, send
from tests.support.replies import OUTPUT, sse
from tests.support.rig import BUDGET, Rig, drain


def test_a_call_is_trimmed_and_recorded(dialect):
    rig = Rig(dialect)
    rig.send()
    rig.assert_trimmed()
    assert isinstance(rig.client, type(rig.raw))
    assert rig.records[0].usage.output == OUTPUT


def test_an_async_call_is_trimmed_and_recorded(dialect):
    rig = Rig(dialect, is_async=True)
    asyncio.run(rig.send())
    rig.assert_trimmed()


def test_the_client_that_was_passed_in_is_not_changed(dialect):
    rig = Rig(dialect)
    send(rig.raw, dialect, dialect.request(agent(dialect, 12)))
    assert "RESULT0" in text(rig.provider.bodies)
    assert not rig.records


def test_a_request_that_needs_nothing_reaches_the_wire_as_it_would_unwrapped(dialect):
    rig, body = Rig(dialect), dialect.request(agent(dialect, 2), "Be brief.")
    send(rig.raw, dialect, body)
    send(rig.client, dialect, body)
    plain, wrapped = rig.provider.requests
    assert (wrapped.url, wrapped.content) == (plain.url, plain.content)
    assert wrapped.headers["user-agent"] == plain.headers["user-agent"]


@pytest.mark.parametrize("is_async", [False, True])
def test_a_stream_looks_as_it_would_unwrapped(dialect, is_async):
    rig, body = Rig(dialect, is_async=is_async), dialect.request(agent(dialect, 1))
    read = (lambda stream: asyncio.run(drain(stream))) if is_async else list
    plain = read(send(Provider().client(dialect, is_async=is_async), dialect, body, stream=True))
    wrapped = read(send(rig.client, dialect, body, stream=True))
    assert list(map(comparable, wrapped)) == list(map(comparable, plain))
    assert rig.statuses == ["ok"]
    assert (rig.records[0].usage.prompt, rig.records[0].usage.output) == (rig.provider.sizes[0], OUTPUT)


def test_a_stream_is_lazy_and_is_recorded_when_it_is_dropped(dialect):
    rig = Rig(dialect)
    stream = rig.send(stream=True)
    next(stream)
    assert rig.provider.streams[0].pulled == 1
    stream.close()
    assert rig.statuses == ["abandoned"]
    assert rig.records[0].cost is None


@pytest.mark.parametrize("is_async", [False, True])
def test_a_stream_that_is_never_read_is_recorded_when_it_is_collected(dialect, is_async):
    if dialect is GEMINI and not is_async:
        pytest.skip("this SDK sends nothing until a stream is read")

    async def start():
        stream = await rig.send(stream=True)
        if dialect is GEMINI:
            await anext(stream)

    rig = Rig(dialect, is_async=is_async)
    asyncio.run(start()) if is_async else rig.send(stream=True)
    gc.collect()
    assert rig.statuses == ["abandoned"]


def test_a_stream_that_breaks_is_recorded_as_failed(dialect):
    rig = Rig(dialect)
    list(rig.send(stream=True))
    rig.provider.queue.append(Chunks([rig.provider.streams[0].chunks[0], httpx2.ReadError("reset")]).response())
    with pytest.raises(Exception, match=r"reset|Connection"):
        list(rig.send(stream=True))
    assert rig.statuses == ["ok", "failed"]


@pytest.mark.parametrize("is_async", [False, True])
def test_a_refusal_arrives_unwrapped_and_nothing_is_sent(dialect, is_async):
    rig = Rig(dialect, is_async=is_async, max_retries=2)
    with pytest.raises(BudgetExceeded) as caught:
        (asyncio.run if is_async else id)(rig.send(dialect.user(prose(9000))))
    assert type(caught.value) is BudgetExceeded
    assert not rig.provider.requests
    assert rig.statuses == ["refused"]
    assert rig.records[0].sections["history"].requested > 9000
    assert (rig.records[0].sections["history"].sent, rig.records[0].usage, rig.records[0].cost) == (None, None, None)


def test_the_sdks_own_error_goes_through_and_is_recorded_without_its_text(dialect):
    rig = Rig(dialect)
    rig.provider.queue.append(error(403, "SECRET is not allowed"))
    with pytest.raises(Exception, match="SECRET") as caught:
        rig.send()
    assert type(caught.value).__module__.startswith(("openai", "anthropic", "google"))
    assert rig.statuses == ["failed"]
    assert rig.records[0].error.endswith(" 403")
    assert "SECRET" not in text(rig.records[0].to_json())


def test_a_reply_without_usage_is_not_recorded_as_zero(dialect):
    rig = Rig(dialect)
    rig.provider.queue.append(httpx2.Response(200, json={"id": "1", "status": "completed"}))
    rig.send()
    assert rig.statuses == ["no_usage"]
    assert (rig.records[0].usage, rig.records[0].cost, rig.records[0].sections["history"].actual) == (None, None, None)


@pytest.mark.parametrize("dialect", [CHAT, RESPONSES, ANTHROPIC], ids=repr)
def test_sdk_retries_send_the_same_body_and_make_one_record(dialect):
    rig = Rig(dialect, max_retries=2)
    rig.provider.queue += [httpx2.Response(500, headers={"retry-after-ms": "1"}) for _ in range(2)]
    rig.send()
    assert rig.provider.bodies == [rig.provider.bodies[0]] * 3
    assert rig.statuses == ["ok"]


def test_wrapping_twice_leaves_only_the_newer_budget(dialect):
    rig, newer = Rig(dialect, room(50_000)), []
    rig.client = wrap(rig.client, BUDGET, on_call=newer.append)
    rig.send()
    assert not rig.records
    rig.records += newer
    rig.assert_trimmed()


class Answer(pydantic.BaseModel):
    late: int


def consume(manager):
    with manager as stream:
        return list(stream)


def read_raw(manager):
    with manager as response:
        return response.parse()


def read_raw_stream(manager):
    with manager as response:
        return list(response.parse())


WAYS = {
    "parse": lambda resource, body, form: resource.parse(**body, **{form: Answer}),
    "stream helper": lambda resource, body, _: consume(resource.stream(**body)),
    "raw": lambda resource, body, _: resource.with_raw_response.create(**body).parse(),
    "raw stream": lambda resource, body, _: list(resource.with_raw_response.create(**body, stream=True).parse()),
    "streaming response": lambda resource, body, _: read_raw(resource.with_streaming_response.create(**body)),
    "streaming stream": lambda r, body, _: read_raw_stream(r.with_streaming_response.create(**body, stream=True)),
}
RESOURCES = {
    "chat": (CHAT, lambda client: client.chat.completions, "response_format"),
    "chat with options": (CHAT, lambda client: client.with_options(timeout=5).chat.completions, "response_format"),
    "responses": (RESPONSES, lambda client: client.responses, "text_format"),
    "beta responses": (RESPONSES, lambda client: client.beta.responses, "text_format"),
    "messages": (ANTHROPIC, lambda client: client.messages, "output_format"),
    "beta messages": (ANTHROPIC, lambda client: client.beta.messages, "output_format"),
    "other middleware": (ANTHROPIC, lambda client: client.with_options(middleware=[]).messages, "output_format"),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", RESOURCES)
def test_every_way_to_call_is_enforced(name, way):
    dialect, resource_of, form = RESOURCES[name]
    rig = Rig(dialect, provider=Provider(text='{"late": 2}'))
    resource = resource_of(rig.client)
    if not hasattr(resource, way.split()[0]) and way in ("parse", "stream helper"):
        pytest.skip("the SDK has no such method")
    assert WAYS[way](resource, dialect.request(agent(dialect, 12), tools=()), form)
    rig.assert_trimmed()


def test_a_reply_that_parse_rejects_is_still_recorded_as_billed():
    rig = Rig(CHAT)
    with pytest.raises(pydantic.ValidationError):
        rig.client.chat.completions.parse(**CHAT.request(agent(CHAT, 12), tools=()), response_format=Answer)
    rig.assert_trimmed()


def test_extra_body_is_counted_and_omit_deletes():
    rig = Rig(CHAT)
    extra = {"messages": agent(CHAT, 12), "seed": openai.omit, "top_k": 5}
    rig.client.chat.completions.create(model=CHAT.model, messages=[], seed=1, extra_body=extra)
    rig.assert_trimmed()
    assert rig.provider.bodies[0].keys() == {"model", "messages", "top_k"}


def test_gemini_extra_body_is_counted():
    provider = Provider()
    client = wrap(provider.gemini(http_options={"extra_body": {"contents": agent(GEMINI, 12)}}), BUDGET)
    client.models.generate_content(model=GEMINI.model, contents="replaced")
    assert provider.sizes[0] <= 3000
    assert "TASK" in text(provider.bodies)


def test_usage_that_the_caller_asked_for_is_not_hidden():
    rig = Rig(CHAT)
    body = CHAT.request(agent(CHAT, 1), stream_options={"include_usage": True})
    assert list(send(rig.client, CHAT, body, stream=True))[-1].usage.completion_tokens == OUTPUT


def test_a_server_that_rejects_stream_options_is_not_sent_them_again():
    provider = Provider()
    provider.queue.append(error(400, "Unrecognized request argument supplied: stream_options"))
    client = wrap(provider.client(CHAT).with_options(base_url=f"{URL}/older"), BUDGET)
    for _ in range(2):
        assert list(send(client, CHAT, CHAT.request(CHAT.user("hi")), stream=True))
    assert ["stream_options" in body for body in provider.bodies] == [True, False, False]


def test_an_error_event_is_a_failed_call():
    rig = Rig(ANTHROPIC)
    rig.provider.queue.append(Chunks([sse({"type": "error", "error": {"type": "overloaded_error"}})]).response())
    with pytest.raises(anthropic.APIStatusError):
        list(rig.send(stream=True))
    assert rig.statuses == ["failed"]


def search(query: str) -> str:
    """Look up orders."""
    return prose(900, 1)


@pytest.mark.parametrize("thread", [{}, {"thread": False}], ids=["held by the server", "sent whole"])
def test_anthropics_tool_runner_is_enforced_at_each_step(thread):
    rig = Rig(ANTHROPIC, room(9000), provider=Provider(tool_steps=25, thinking=True))
    body = ANTHROPIC.request(ANTHROPIC.user("TASK"), tools=(), model="claude-opus-5-5")
    rig.client.beta.messages.tool_runner(**body, **thread, tools=[anthropic.beta_tool(search)]).until_done()
    assert rig.statuses == ["ok"] * 26
    assert max(rig.provider.sizes) <= 9000
    assert not rig.provider.rejections
    assert thread or rig.provider.bodies[1]["thread"]["type"] == "continue"
    # The fake provider's tokenizer is not this model's, so the count needs a few calls to close in.
    assert rig.records[2].plan.after.tokens == pytest.approx(rig.provider.sizes[2], rel=0.25)
    assert rig.records[-1].plan.after.tokens == pytest.approx(rig.provider.sizes[-1], rel=0.1)


def test_anthropics_thread_helper_starts_a_trimmed_thread_when_one_fills():
    rig = Rig(ANTHROPIC, room(9000))
    thread = rig.client.beta.messages.thread(model=ANTHROPIC.model, max_tokens=100)
    for number in range(40):
        thread.send(ANTHROPIC.user(prose(400, number))[0])
    assert max(rig.provider.sizes) <= 9000
    assert {body["thread"]["type"] for body in rig.provider.bodies[25:]} == {"create", "continue"}


def test_openais_tool_runner_is_enforced_at_each_step():
    rig = Rig(RESPONSES, provider=Provider(tool_steps=8))
    runners = pytest.importorskip("openai.lib.responses_tool_runner")
    function = runners.RegisteredFunction({**RESPONSES.tool("search"), "strict": False}, lambda _: search(""))
    runners.ResponsesToolRunner(functions=[function]).run(rig.client, {"model": RESPONSES.model, "input": "TASK"})
    rig.assert_trimmed(9)
    assert max(rig.provider.sizes) <= 3000


def test_gemini_chats_and_automatic_function_calling_are_enforced_at_each_round():
    rig = Rig(GEMINI, provider=Provider(tool_steps=8))
    conversation = rig.client.chats.create(model=GEMINI.model, config={"tools": [search]})
    assert conversation.send_message(f"TASK {retrieval('a document')}").text == "Done."
    rig.assert_trimmed(9)
    assert max(rig.provider.sizes) <= 3000
    assert len(conversation.get_history()) == 18


def test_a_wrapped_gemini_client_outlives_the_original():
    provider = Provider()
    client = wrap(provider.gemini(), BUDGET)
    gc.collect()
    assert client.models.generate_content(model=GEMINI.model, contents="hi").text == "Done."
    assert asyncio.run(client.aio.models.generate_content(model=GEMINI.model, contents="hi")).text == "Done."


AWS = {"aws_access_key": "dummy", "aws_secret_key": "dummy", "aws_region": "us-east-1"}
PLATFORMS = {
    "azure": (
        CHAT,
        lambda p: openai.AzureOpenAI(api_key="dummy", azure_endpoint=URL, api_version="1", http_client=p.http()),
    ),
    "bedrock openai": (RESPONSES, lambda p: openai.BedrockOpenAI(api_key="dummy", base_url=URL, http_client=p.http())),
    "bedrock": (ANTHROPIC, lambda p: anthropic.AnthropicBedrock(**AWS, base_url=URL, http_client=p.http())),
    "vertex": (
        ANTHROPIC,
        lambda p: anthropic.AnthropicVertex(
            region="r", project_id="p", access_token="dummy", base_url=URL, http_client=p.http()
        ),
    ),
    "foundry": (ANTHROPIC, lambda p: anthropic.AnthropicFoundry(api_key="dummy", base_url=URL, http_client=p.http())),
    "aws": (
        ANTHROPIC,
        lambda p: anthropic.AnthropicAWS(api_key="dummy", workspace_id="w", base_url=URL, http_client=p.http()),
    ),
    "mantle": (ANTHROPIC, lambda p: anthropic.AnthropicBedrockMantle(**AWS, base_url=URL, http_client=p.http())),
    "google cloud": (
        ANTHROPIC,
        lambda p: anthropic.AnthropicGoogleCloud(
            project="p", workspace_id="w", token_provider=lambda: "dummy", base_url=URL, http_client=p.http()
        ),
    ),
    "vertex gemini": (GEMINI, lambda p: p.gemini(vertexai=True)),
}


@pytest.mark.parametrize("platform", PLATFORMS)
def test_cloud_platforms_are_enforced(platform):
    dialect, make = PLATFORMS[platform]
    rig = Rig(dialect)
    rig.client = wrap(make(rig.provider), BUDGET, on_call=rig.records.append)
    rig.send()
    rig.assert_trimmed()


# Bedrock has frames and a count call of its own, which test_servers.py covers.
@pytest.mark.parametrize("platform", [name for name in PLATFORMS if name != "bedrock"])
def test_cloud_platforms_are_counted_and_their_streams_followed(platform):
    dialect, make = PLATFORMS[platform]
    rig = Rig(dialect)
    rig.client = wrap(make(rig.provider), BUDGET.replace(ask_provider="always"), on_call=rig.records.append)
    assert len(list(rig.send(stream=True))) > 1
    rig.assert_trimmed()
    (record,) = rig.records
    assert (record.plan.after.level, record.events) == ("local" if dialect is CHAT else "provider", ())


def test_other_endpoints_pass_untouched():
    rig = Rig(ANTHROPIC)
    body = ANTHROPIC.request(agent(ANTHROPIC, 12))
    del body["max_tokens"]
    assert rig.client.messages.count_tokens(**body).input_tokens > 3000
    assert not rig.records


def test_a_request_for_the_servers_own_summary_is_not_trimmed():
    rig = Rig(RESPONSES)
    rig.client.responses.compact(model=RESPONSES.model, input=agent(RESPONSES, 12))
    assert "RESULT0" in text(rig.provider.bodies)
    assert rig.statuses == ["ok"]


def test_observe_mode_lets_through_what_it_cannot_count():
    provider, records = Provider(), []
    budget = BUDGET.model_copy(update={"mode": "observe", "window": None})
    client = wrap(provider.client(CHAT), budget, on_call=records.append)
    client.chat.completions.create(model="unheard-of", messages=CHAT.user(retrieval("a document")))
    assert json.loads(provider.requests[0].content)["messages"] == CHAT.user("a document")
    assert records[0].events == ("not_counted: InvalidBudget",)


def test_clients_can_share_an_enforcer():
    provider, records = Provider(), []
    enforcer = Enforcer(BUDGET, on_call=records.append)
    for dialect in (CHAT, ANTHROPIC):
        send(wrap(provider.client(dialect), enforcer), dialect, dialect.request(dialect.user("hi")))
    assert [record.api for record in records] == [CHAT.api, ANTHROPIC.api]


@pytest.mark.parametrize(
    ("dialect", "owner", "name"),
    [
        (CHAT, openai._base_client.SyncAPIClient, "request"),
        (ANTHROPIC, anthropic._base_client.SyncAPIClient, "_request"),
        (GEMINI, genai._api_client.BaseApiClient, "request_streamed"),
    ],
)
@pytest.mark.parametrize("change", ["removed", "other arguments"])
def test_wrap_fails_loudly_when_internals_have_moved(monkeypatch, dialect, owner, name, change):
    client = Provider().client(dialect)
    monkeypatch.delattr(owner, name) if change == "removed" else monkeypatch.setattr(owner, name, lambda self, x: x)
    with pytest.raises(UnsupportedClient, match="internals have moved"):
        wrap(client, BUDGET)


def test_wrap_fails_loudly_when_the_sdk_goes_around_the_seam(monkeypatch):
    monkeypatch.setattr(openai._base_client.SyncAPIClient, "post", lambda self, path, **_: self._send(path))
    with pytest.raises(UnsupportedClient, match="no longer calls request"):
        wrap(Provider().client(CHAT), BUDGET)


def test_wrap_names_what_it_takes():
    with pytest.raises(UnsupportedClient, match="Enforcer"):
        wrap(object(), BUDGET)
