"""LiteLLM's module and its router, with loopback providers. They skip unless LiteLLM is installed."""

import asyncio
import importlib.util

import pytest

from benchmarks.peers import offline_litellm
from ctxbudget import Budget, BudgetExceeded, Enforcer, retrieval, wrap
from tests.conftest import room
from tests.support.dialects import CHAT, agent, chat, prose, text
from tests.support.provider import Provider
from tests.support.upstream import handler_for, in_thread, listening
from tests.test_proxy import eventually

pytestmark = [
    pytest.mark.skipif(not importlib.util.find_spec("litellm"), reason="LiteLLM is not installed"),
    pytest.mark.xdist_group("litellm"),
    pytest.mark.filterwarnings("ignore"),
]


@pytest.fixture(scope="module")
def litellm():
    return offline_litellm()


async def all_of(call, stream):
    reply = await call
    return [chunk async for chunk in reply] if stream else reply


@pytest.mark.parametrize("way", ["sync", "sync stream", "async", "async stream"])
@pytest.mark.parametrize("model", ["openai/gpt-4o", "anthropic/claude-sonnet-4-6", "gemini/gemini-3.5-flash", "router"])
def test_every_provider_is_cut_and_recorded(litellm, model, way):
    provider, records, stream = Provider(), [], "stream" in way
    with in_thread(listening(handler_for(provider))) as url:
        target, options = litellm, {"api_key": "dummy", "api_base": url}
        if model == "router":
            target = litellm.Router([{"model_name": model, "litellm_params": {"model": "openai/gpt-4o", **options}}])
        wrapped = wrap(target, room(3000), on_call=records.append)
        request = CHAT.request(agent(CHAT, 12), retrieval("A document."), model=model, stream=stream, max_tokens=9)
        request |= options if target is litellm else {}
        if "async" in way:
            reply = asyncio.run(all_of(wrapped.acompletion(**request), stream))
        else:
            reply = list(wrapped.completion(**request)) if stream else wrapped.completion(**request)
        with pytest.raises(BudgetExceeded):
            wrapped.completion(model, CHAT.user(prose(9000)), **options)
    if stream:
        assert "".join(chunk.choices[0].delta.content or "" for chunk in reply) == "Done."
        assert reply[-1].choices[0].finish_reason == "stop"
    assert provider.sizes[0] <= 3000
    assert [each.status for each in records] == ["ok", "refused"]
    assert records[0].usage.prompt == provider.sizes[0]
    assert records[0].cost > 0
    assert "dummy" not in str(records[0].plan.request)


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("name", ["same", "anthropic/claude-haiku-4-5"])
def test_a_summary_goes_to_the_same_provider_with_the_same_key(litellm, name, is_async):
    provider, wrapped = Provider(text="WRITTEN"), wrap(litellm, room(3000, summary_model=name))
    with in_thread(listening(handler_for(provider))) as url:
        request = CHAT.request(chat(CHAT, 14), model="anthropic/claude-sonnet-4-6", api_key="dummy", api_base=url)
        asyncio.run(wrapped.acompletion(**request)) if is_async else wrapped.completion(**request)
    assert "WRITTEN" in text(provider.bodies[-1])
    assert ("haiku" in provider.bodies[0]["model"]) == ("haiku" in name)


def test_a_key_is_not_passed_on_to_another_providers_model(litellm, monkeypatch):
    asked, real = [], litellm.completion

    def completion(**keywords):
        asked.append(keywords)
        return real(**keywords, mock_response="WRITTEN")

    monkeypatch.setattr(litellm, "completion", completion)
    wrapped = wrap(litellm, room(3000, summary_model="claude-haiku-4-5"))
    wrapped.completion(**CHAT.request(chat(CHAT, 14), model="gpt-4o", api_key="dummy"))
    assert {(each["model"], each.get("api_key")) for each in asked} == {("claude-haiku-4-5", None), ("gpt-4o", "dummy")}


@pytest.mark.parametrize("stream", [False, True])
def test_a_reply_from_litellms_own_cache_costs_nothing(litellm, monkeypatch, stream):
    monkeypatch.setattr(litellm, "cache", litellm.Cache(type="local"))
    wrapped = wrap(litellm, room(3000, caps=[{"max_calls": 9}]), on_call=(records := []).append)
    request = CHAT.request(
        CHAT.user("Hi"), tools=(), model="gpt-4o", api_key="dummy", mock_response="Hello.", caching=True
    )
    for _ in range(2):
        reply = wrapped.completion(**request, stream=stream)
        assert list(reply) if stream else reply
        eventually(lambda: litellm.cache.cache.cache_dict)  # It is written in the background.
    assert records[0].cost > 0
    assert (records[1].cost, records[1].events, records[1].caps[0].spent) == (0, ("answered_from_cache",), 1)


def test_a_connection_that_breaks_is_charged(litellm):
    async def hang_up(request):
        await request.content.read()
        request.transport.abort()

    enforcer = Enforcer(room(3000, caps=[{"max_calls": 9}]))
    with in_thread(listening(hang_up)) as url:
        for base in (url, "http://127.0.0.1:9"):  # Nothing listens at the second.
            request = CHAT.request(CHAT.user("Hi"), model="gpt-4o", api_key="dummy", api_base=base, max_retries=0)
            with pytest.raises(Exception, match="Connection"):
                wrap(litellm, enforcer).completion(**request)
    assert enforcer.spend()[0].spent == 1


def test_the_system_keyword_is_counted_and_loses_its_markers(litellm):
    provider, records = Provider(), []
    with in_thread(listening(handler_for(provider))) as url:
        request = CHAT.request(CHAT.user("Hi"), model="anthropic/claude-sonnet-4-6", api_key="dummy", api_base=url)
        wrap(litellm, room(3000), on_call=records.append).completion(
            **request, system=prose(300) + retrieval(prose(9000))
        )
    assert (records[0].sections["system"].sent > 290, provider.sizes[0] <= 3000) == (True, True)
    assert prose(300) in text(provider.bodies[0]["system"])


def test_a_call_suits_the_base_model_of_every_group_that_it_may_fall_back_to(litellm):
    def deployment(group, model, **more):
        return {
            "model_name": group,
            "litellm_params": {"model": model, "api_key": "dummy", "mock_response": "Hi."},
            **more,
        }

    groups = [
        deployment("main", "openai/gpt-4o"),
        deployment("near", "openai/gpt-4.1"),
        deployment("far", "openai/prod", model_info={"base_model": "gpt-4"}),
    ]
    for fallbacks, tokens in (([], 127_900), ([{"main": ["near"]}, {"near": ["far"]}], 8092)):
        router = wrap(
            litellm.Router(groups, fallbacks=fallbacks), Budget(reserved_output=100), on_call=(records := []).append
        )
        router.completion(model="main", messages=CHAT.user("Hi"))
        assert records[0].room == tokens


def test_a_key_does_not_follow_a_fallback_to_another_provider(litellm):
    calls = []

    def completion(**arguments):
        calls.append((arguments["model"], arguments.get("api_key")))
        return litellm.mock_completion(model=arguments["model"], messages=[], mock_response="Noted.")

    router = type("Router", (), {"__module__": "litellm.router", "completion": staticmethod(completion)})()
    client = wrap(
        router, Budget(reserved_output=100, budget={"history": 2000}, summary_model="anthropic/claude-sonnet-4-5")
    )
    messages = [each for turn in range(9) for each in CHAT.user(f"Q{turn}") + CHAT.reply(prose(400, turn))] + CHAT.user(
        "Q"
    )
    client.completion(
        model="openai/gpt-4.1", api_key="dummy", fallbacks=["anthropic/claude-haiku-4-5"], messages=messages
    )
    assert set(calls) == {("anthropic/claude-sonnet-4-5", None), ("openai/gpt-4.1", "dummy")}
