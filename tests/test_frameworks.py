"""The recipes in docs/frameworks.md: each real framework runs an over-budget tool loop."""

import asyncio
import itertools
import re
from pathlib import Path

import pytest

from ctxbudget import BudgetExceeded, UnsupportedClient, wrap
from tests.conftest import room
from tests.support.dialects import CHAT, prose, text
from tests.support.provider import URL, Provider

pytestmark = pytest.mark.xdist_group("frameworks")
RECIPES = dict(
    re.findall(
        r"## ([^\n]+)\n(?:(?!\n##).)*?```python\n(.*?)```",
        (Path(__file__).parents[1] / "docs/frameworks.md").read_text(),
        re.DOTALL,
    )
)
BUDGET = room(4000)


def search(query: str) -> str:
    """Look up orders."""
    return f"{prose(450)}\nlate orders wait in the annex\n{prose(450, 1)}"


def assert_trimmed_on_the_wire(provider):
    assert len(provider.sizes) == 9
    assert max(provider.sizes) <= 4000
    assert "omitted" in text(provider.bodies[-1])
    assert not provider.rejections


@pytest.mark.parametrize(
    ("name", "package"),
    [("LangChain and LangGraph", "langchain"), ("pydantic-ai", "pydantic_ai"), ("OpenAI Agents SDK", "agents")],
)
def test_the_documented_recipe(name, package, monkeypatch):
    pytest.importorskip(package)
    provider = Provider(tool_steps=8)
    provider.tools_called[8] = "recall"
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    recipe, replaced = re.subn(r"(AsyncOpenAI|ChatOpenAI)\(", r"\1(**\1_offline, ", RECIPES[name])
    assert replaced == 1
    common = {"api_key": "dummy", "base_url": URL}
    names = {
        "AsyncOpenAI_offline": {**common, "http_client": provider.http(is_async=True)},
        "ChatOpenAI_offline": {
            **common,
            "http_client": provider.http(),
            "http_async_client": provider.http(is_async=True),
        },
    }
    exec(recipe, {"budget": BUDGET, "search": search, **names})
    assert_trimmed_on_the_wire(provider)
    last = provider.bodies[-1]
    assert re.search("Recalled passages.*orders", text((last.get("messages") or last["input"])[-1]))


@pytest.mark.parametrize("name", ["LangGraph's state", "pydantic-ai's history"])
def test_the_documented_way_to_keep_a_short_history(name):
    provider, records = Provider(tool_steps=24), []
    if "LangGraph" in name:
        model = wrap(chat_openai(provider), room(7000), on_call=records.append)
    else:
        models, providers = (pytest.importorskip(f"pydantic_ai.{each}.openai") for each in ("models", "providers"))
        client = wrap(provider.client(CHAT, is_async=True), room(7000), on_call=records.append)
        model = models.OpenAIChatModel("gpt-4.1", provider=providers.OpenAIProvider(openai_client=client))
    exec(RECIPES[name], names := {"budget": room(7000), "search": search, "model": model})
    assert (len(records), provider.rejections) == (25, [])
    assert not any(each.plan.cuts for each in records)
    assert str(names["history"]).count("late orders wait") < 24
    sent = [body["messages"] for body in provider.bodies]
    assert 1 < sum(later[: len(earlier)] != earlier for earlier, later in itertools.pairwise(sent)) < 9


def chat_openai(provider, **keywords):
    clients = {"http_client": provider.http(), "http_async_client": provider.http(is_async=True)}
    return pytest.importorskip("langchain_openai").ChatOpenAI(
        model=CHAT.model, api_key="dummy", base_url=URL, **clients, **keywords
    )


def chat_anthropic(provider):
    from tests.support.dialects import ANTHROPIC

    model = pytest.importorskip("langchain_anthropic").ChatAnthropic(
        model=ANTHROPIC.model, api_key="dummy", base_url=URL, max_tokens=100
    )
    vars(model).update(_client=provider.client(ANTHROPIC), _async_client=provider.client(ANTHROPIC, is_async=True))
    return model


def chat_gemini(provider):
    model = pytest.importorskip("langchain_google_genai").ChatGoogleGenerativeAI(
        model="gemini-3.5-flash", api_key="dummy", base_url=URL
    )
    model.client = provider.gemini()
    return model


MODELS = {
    "chat": lambda provider: chat_openai(provider, use_responses_api=False),
    "responses": lambda provider: chat_openai(provider, use_responses_api=True),
    "anthropic": chat_anthropic,
    "gemini": chat_gemini,
}


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("kind", MODELS)
def test_every_client_inside_a_langchain_model_is_wrapped(kind, is_async):
    provider = Provider(tool_steps=8)
    graph = pytest.importorskip("langchain.agents").create_agent(wrap(MODELS[kind](provider), BUDGET), [search])
    state = {"messages": [{"role": "user", "content": "Find the late orders."}]}
    asyncio.run(graph.ainvoke(state)) if is_async else graph.invoke(state)
    assert_trimmed_on_the_wire(provider)


def test_a_refusal_reaches_a_langchain_caller():
    with pytest.raises(BudgetExceeded):
        wrap(chat_openai(Provider()), BUDGET).invoke(prose(9000))


def test_a_model_that_is_already_bound_is_not_silently_left_unwrapped():
    with pytest.raises(UnsupportedClient, match="before bind_tools"):
        wrap(chat_openai(Provider()).bind_tools([search]), BUDGET)
