"""Frameworks finish a task with 400 tools in a window of 32,000."""

import asyncio
import json

import httpx2
import openai
import pytest

import ctxbudget
from tests.support.dialects import prose

BUDGET = ctxbudget.Budget(window=32_000, reserved_output=1000, defer_tools=True)
MODEL, WANTED = "gpt-4o", "shop3__report_77"


def reports():
    def report(number):
        def run() -> str:
            return f"{number} orders"

        run.__name__, run.__doc__ = f"shop{number // 20}__report_{number}", prose(90, number)
        return run

    return [*map(report, range(400)), ctxbudget.load_tools]


def model(request):
    """It loads the tool that it needs, calls it, and repeats its result."""
    body = json.loads(request.content)
    assert ctxbudget.count(body, "openai.chat").upper <= 31_000
    if "77 orders" in str(body["messages"][-1]):
        message = {"content": "77 orders"}
    else:
        is_there = WANTED in [tool["function"]["name"] for tool in body["tools"]]
        name, arguments = (WANTED, {}) if is_there else ("load_tools", {"names": [WANTED]})
        function = {"name": name, "arguments": json.dumps(arguments)}
        message = {"tool_calls": [{"id": f"call_{len(body['messages'])}", "type": "function", "function": function}]}
    choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": None, **message}}
    reply = {"id": "c", "object": "chat.completion", "created": 1, "model": MODEL, "choices": [choice]}
    return httpx2.Response(200, json=reply)


def async_client():
    http = httpx2.AsyncClient(transport=httpx2.MockTransport(model))
    return ctxbudget.wrap(openai.AsyncOpenAI(api_key="dummy", http_client=http, max_retries=0), BUDGET)


def test_langchain(monkeypatch):
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    agents, chat = pytest.importorskip("langchain.agents"), pytest.importorskip("langchain_openai")
    raw = chat.ChatOpenAI(
        model=MODEL, api_key="dummy", http_client=httpx2.Client(transport=httpx2.MockTransport(model))
    )
    agent = agents.create_agent(ctxbudget.wrap(raw, BUDGET), reports())
    assert agent.invoke({"messages": [("user", "Run report 77.")]})["messages"][-1].content == "77 orders"


def test_pydantic_ai():
    pydantic_ai = pytest.importorskip("pydantic_ai")
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    chat = OpenAIChatModel(MODEL, provider=OpenAIProvider(openai_client=async_client()))
    assert asyncio.run(pydantic_ai.Agent(chat, tools=reports()).run("Run report 77.")).output == "77 orders"


def test_the_openai_agents_sdk():
    agents = pytest.importorskip("agents")
    agents.set_tracing_disabled(True)
    chat = agents.OpenAIChatCompletionsModel(MODEL, async_client())
    agent = agents.Agent("Reporter", model=chat, tools=list(map(agents.function_tool, reports())))
    assert asyncio.run(agents.Runner.run(agent, "Run report 77.")).final_output == "77 orders"
