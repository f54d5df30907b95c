"""What command-line agents need of the proxy, and one real agent through it."""

import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest
from aiohttp import web

from ctxbudget import Budget, recall
from ctxbudget.cli import main
from ctxbudget.proxy import watcher
from ctxbudget.proxy.command import pointed_at, upstreams_in
from tests.conftest import room
from tests.support.dialects import CHAT, agent, chat, prose, text
from tests.support.provider import Provider
from tests.support.replies import sse
from tests.support.rules import CHECKS
from tests.support.upstream import handler_for, proxied

MARKED = {"x-interaction-type": "conversation-compaction"}
PIS_PROMPT = "You are a context summarization assistant. Your task is to read a conversation."
PI = Path(__file__).with_name("agents") / "node_modules/.bin/pi"
NODE = Path(__file__).parents[1] / ".cache/node/bin"


def post(url, body, headers=None):
    return httpx2.post(f"{url}/openai/v1/chat/completions", json=body, headers=headers, trust_env=False)


def report_on(records, folder, capsys, *options):
    (log := folder / "calls.jsonl").write_text("".join(json.dumps(each.to_json()) + "\n" for each in records))
    main(["report", str(log), "--json", *options])
    return json.loads(capsys.readouterr().out)


def test_run_takes_over_an_agents_own_variable_only_where_it_is_set():
    own = {"COPILOT_PROVIDER_BASE_URL": "http://127.0.0.1:9/v1"}
    name = pointed_at("http://proxy", own)["COPILOT_PROVIDER_BASE_URL"].removeprefix("http://proxy/")
    assert upstreams_in(own)[name] == "http://127.0.0.1:9/v1"
    assert "COPILOT_PROVIDER_BASE_URL" not in pointed_at("http://proxy", {})


@pytest.mark.parametrize(
    ("before", "after"),
    [({}, "true"), ({"ENABLE_TOOL_SEARCH": "false"}, "false"), ({"ANTHROPIC_BASE_URL": "http://127.0.0.1:9"}, None)],
)
def test_run_leaves_an_agents_tool_search_as_it_was(before, after):
    assert pointed_at("http://proxy", before).get("ENABLE_TOOL_SEARCH") == after


@pytest.mark.parametrize("calls", [0, 1])
def test_it_says_early_if_no_call_comes(monkeypatch, calls):
    monkeypatch.setattr(watcher, "_FIRST_CALL_SECONDS", 0)
    watching = watcher.Watcher((said := []).append)
    watching.calls = calls
    asyncio.run(watching.expect_a_call())
    assert len(said) == 1 - calls


def test_a_refusal_is_printed_once_with_its_remedy(caplog):
    with proxied(handler_for(Provider()), room(1000)) as (url, _):
        assert [post(url, CHAT.request(CHAT.user(prose(2000)))).status_code for _ in range(3)] == [400] * 3
    assert caplog.text.count("larger `window`") == 1


def test_conversations_are_told_apart_with_no_tags(tmp_path, capsys):
    openings = [(CHAT.user("One"), {}), (CHAT.user("Two"), {}), (CHAT.user("One"), {"prompt_cache_key": "SECRET"})]
    with proxied(handler_for(Provider()), room(9000)) as (url, records):
        for steps in range(3):
            for opening, keys in openings:
                post(url, CHAT.request(opening + agent(CHAT, steps)[1:], f"The time is {steps}.", **keys))
    assert "SECRET" not in text([each.to_json() for each in records])
    rows = report_on(records, tmp_path, capsys, "--by", "conversation")["tags"]["conversation"]
    assert [row["calls"] for row in rows] == [3, 3, 3]


def test_a_clients_summary_request_goes_whole_and_is_not_blamed_on_the_budget(tmp_path, capsys):
    asked = [(CHAT.request(agent(CHAT, 12)), MARKED), (CHAT.request(CHAT.user(prose(5000)), PIS_PROMPT, ()), {})]
    with proxied(handler_for(provider := Provider()), room(3000)) as (url, records):
        for body, headers in asked:
            post(url, body, headers)
    assert provider.bodies == [body for body, _ in asked]
    assert [each.events for each in records] == [("client_summary",)] * 2
    assert "2 calls in which a client" in report_on(records, tmp_path, capsys)["verdict"]["text"]


@pytest.mark.parametrize("messages", [agent(CHAT, 20), CHAT.user(f"TASK {prose(9000)} END")], ids=["steps", "one"])
def test_one_that_the_provider_rejects_is_cut_and_sent_again(messages):
    with proxied(handler_for(provider := Provider(limit=6000)), room(3000)) as (url, records):
        assert post(url, CHAT.request(messages, PIS_PROMPT, ())).status_code == 200
    assert records[0].events == ("client_summary", "overflow_retried")
    assert all(each in text(provider.bodies[-1]) for each in ("TASK", messages[-1]["content"][-20:]))


@pytest.mark.parametrize(
    ("system", "mode"),
    [
        ("You are also tasked with summarizing conversations.", "trim"),
        ("Summarize the chat that the customer pastes, for our support staff.", "trim"),
        (f"You are our shop's assistant. Be brief.\nThe customer's notes: {PIS_PROMPT}", "trim"),
        ("You summarize support chat transcripts so that a human agent can take over.", "trim"),
        ("You are a context-aware chat assistant that answers questions and summarizes documents.", "trim"),
        ("You are a helpful assistant for Summarize this conversation so the agent can continue.", "trim"),
        (PIS_PROMPT, "fail"),
    ],
)
def test_other_words_and_fail_mode_get_no_such_pass(system, mode):
    with proxied(handler_for(Provider()), room(3000, mode=mode)) as (url, _):
        assert post(url, CHAT.request(CHAT.user(prose(5000)), system, ())).status_code == 400


@pytest.mark.parametrize(
    "system",
    [
        "You are a context summarization agent. You are given a conversation between a user and an agent.",
        "Write a handoff note from this conversation so another agent can continue the work.",
        "Condense the session below. Another agent will resume from what you write.",
        "You are a specialized system component responsible for distilling chat history into a <state_snapshot>.",
        "*Briefly* summarize this partial conversation about programming.",
        "You are maintaining a context-aware state summary for an interactive agent.",
    ],
)
def test_it_is_known_by_the_sense_of_its_system_prompt_and_by_having_no_tools(system):
    with proxied(handler_for(Provider()), room(3000)) as (url, _):
        assert post(url, CHAT.request(CHAT.user(prose(5000)), system, ())).status_code == 200
        assert post(url, CHAT.request(CHAT.user(prose(5000)), system)).status_code == 400


@pytest.mark.parametrize("system", [None, "You are our shop's assistant."])
def test_no_words_of_a_user_get_a_request_past_the_window(system):
    with proxied(handler_for(provider := Provider()), room(3000)) as (url, _):
        assert post(url, CHAT.request(CHAT.user(f"{PIS_PROMPT} {prose(5000)}"), system, ())).status_code == 400
        assert post(url, CHAT.request(chat(CHAT, 40) + CHAT.user(PIS_PROMPT), system, ())).status_code == 200
    assert max(provider.sizes) <= 3000


def test_codex_says_so_in_a_header():
    headers = {"x-codex-turn-metadata": text({"turn_id": "1", "request_kind": "compaction"})}
    with proxied(handler_for(provider := Provider()), room(3000)) as (url, _):
        post(url, body := CHAT.request(agent(CHAT, 12)), headers)
    assert provider.bodies == [body]


def test_a_ticket_in_a_flattened_history_becomes_words():
    with proxied(handler_for(provider := Provider()), room(3000)) as (url, _):
        post(url, CHAT.request(CHAT.user(f"[Tool result]: {recall(query='x')}"), PIS_PROMPT, ()))
    assert provider.bodies[0]["messages"][-1]["content"] == "[Tool result]: [Earlier text was recalled here.]"


def test_one_obeys_max_cost():
    with proxied(handler_for(Provider()), Budget(reserved_output=100, max_cost="0.02")) as (url, records):
        assert post(url, CHAT.request(agent(CHAT, 60)), MARKED).status_code == 200
        assert post(url, CHAT.request(CHAT.user(prose(30_000))), MARKED).status_code == 400
    assert records[0].plan.cost.worst <= records[0].budget.max_cost


class ScriptedModel:
    """Reads twenty files, asks for a line of the first that has been cut, and says what it got."""

    def __init__(self):
        self.bodies = []

    async def __call__(self, request):
        self.bodies.append(body := json.loads(await request.content.read()))
        CHECKS[CHAT.api](body)
        number, (tool,) = len(self.bodies), [t["function"]["name"] for t in body["tools"] if "recall" in text(t)]
        name, arguments = ("read", {"path": f"{number}.txt"}) if number <= 20 else (tool, {"query": "vault"})
        call = {
            "index": 0,
            "id": f"c{number}",
            "type": "function",
            "function": {"name": name, "arguments": text(arguments)},
        }
        delta = {"tool_calls": [call]} if number <= 21 else {"content": body["messages"][-1]["content"]}
        choices = [{"delta": delta}, {"delta": {}, "finish_reason": "stop" if "content" in delta else "tool_calls"}]
        events = [sse({"id": "r", "choices": [{"index": 0, **each}]}) for each in choices]
        return web.Response(body=b"".join(events) + b"data: [DONE]\n\n", content_type="text/event-stream")


@pytest.mark.skipif(not PI.exists(), reason="run `make agents`")
@pytest.mark.parametrize("way", ["offer_recall", "mcp"])
def test_pi_goes_through_several_cuts_and_gets_cut_text_back(tmp_path, way):
    (settings := tmp_path / "home/.pi/agent").mkdir(parents=True)
    for number in range(1, 21):
        lines = [prose(12, 100 * number + line) for line in range(100)]
        lines[50] = "The vault opens at dawn." if number == 1 else lines[50]
        (tmp_path / f"{number}.txt").write_text("\n".join(lines))
    if way == "mcp":
        server = {"command": sys.executable, "args": ["-m", "ctxbudget", "mcp"], "exposure": "direct"}
        (settings / "mcp.json").write_text(text({"mcpServers": {"ctxbudget": server}}))
    (settings / "settings.json").write_text(text({"compaction": {"enabled": False}}))
    with proxied(model := ScriptedModel(), room(9000, offer_recall=way != "mcp")) as (url, records):
        provider = {"baseUrl": f"{url}/openai/v1", "api": "openai-completions", "apiKey": "dummy"}
        (settings / "models.json").write_text(text({"providers": {"p": {**provider, "models": [{"id": "gpt-4.1"}]}}}))
        environment = {"HOME": str(tmp_path / "home"), "PATH": f"{NODE}:{os.environ['PATH']}", "PI_TELEMETRY": "0"}
        command = [PI, "--offline", "--model", "p/gpt-4.1", "--print", "Read every file."]
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, input="", capture_output=True, text=True, timeout=200
        )
    assert "The vault opens at dawn." in done.stdout, done.stderr
    assert "vault opens" not in text(model.bodies[-2])
    assert sum(any(cut.new for cut in each.plan.cuts) for each in records) >= 3
    assert len({each.conversation for each in records}) == 1
