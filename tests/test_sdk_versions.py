"""Each SDK over its own HTTP stack, on loopback. `.ci/run` also runs this on the oldest releases that are supported."""

import asyncio
import tomllib
from pathlib import Path

import anthropic
import openai
import pytest
from google import genai

from ctxbudget import BudgetExceeded, UnsupportedClient, clients, wrap
from tests.conftest import room
from tests.support.dialects import ANTHROPIC, INTERACTIONS, RESPONSES, agent, prose
from tests.support.provider import Provider, send
from tests.support.upstream import handler_for, in_thread, listening


def client_at(url, dialect, is_async):
    if dialect.api.startswith("gemini"):
        return genai.Client(api_key="dummy", http_options={"base_url": url})
    classes = (
        (anthropic.Anthropic, anthropic.AsyncAnthropic) if dialect is ANTHROPIC else (openai.OpenAI, openai.AsyncOpenAI)
    )
    return classes[is_async](api_key="dummy", base_url=url)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("is_async", [False, True])
def test_calls_are_counted_cut_retried_and_refused(dialect, is_async, stream):
    if dialect is INTERACTIONS and not Path(genai.__file__).with_name("_gaos").exists():
        client = wrap(client_at("http://127.0.0.1:9", dialect, is_async), room(100))
        with pytest.raises(UnsupportedClient, match=r"3\.12"):
            assert (client.aio if is_async else client).interactions
        return

    async def call(messages):
        reply = send(
            client.aio if is_async and hasattr(client, "aio") else client,
            dialect,
            dialect.request(messages),
            stream=stream,
        )
        reply = await reply if is_async else reply
        return ([each async for each in reply] if is_async else list(reply)) if stream else reply

    async def main():
        assert await call(agent(dialect, 20))
        with pytest.raises(BudgetExceeded):
            await call(dialect.user(prose(30_000)))

    # The Responses API states no limit, and then 70% of the prompt is sent again.
    provider, records = Provider(limit=6500 if dialect is RESPONSES else 4000), []
    with in_thread(listening(handler_for(provider))) as url:
        client = wrap(client_at(url, dialect, is_async), room(20_000, ask_provider="always"), on_call=records.append)
        asyncio.run(main())
    assert [each.status for each in records] == ["ok", "refused"]
    assert (records[0].usage.prompt, records[0].events) == (provider.sizes[0], ("overflow_retried",))


def test_an_older_sdk_is_told_which_release_it_needs(monkeypatch):
    extras = tomllib.loads(Path(__file__).parents[1].joinpath("pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    assert all(extras[seam] == [f"{package}>={floor}"] for seam, (package, floor) in clients.OLDEST.items())
    monkeypatch.setattr("importlib.metadata.version", lambda _: "1.9.0")
    with pytest.raises(UnsupportedClient, match=r"openai 2\.14 or later"):
        wrap(openai.OpenAI(api_key="dummy", base_url="http://127.0.0.1:9"), room(100))
