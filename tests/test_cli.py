"""The command line."""

import json
from decimal import Decimal
from pathlib import Path

import pytest

from ctxbudget import Budget, count, plan, retrieval
from tests.support.dialects import ANTHROPIC, CHAT, GEMINI, SCHEMA, agent, prose

EXAMPLES = Path(__file__).parents[1] / "examples"
REQUEST, BUDGET = EXAMPLES / "request.json", EXAMPLES / "budget.json"


@pytest.fixture
def saved(tmp_path):
    def save(value, name="request.json", **keywords):
        (tmp_path / name).write_text(json.dumps(value, indent=1), **keywords)
        return tmp_path / name

    return save


def test_plan_shows_sections_and_cuts_and_writes_the_request(run, tmp_path):
    shown = run("plan", REQUEST, "--budget", BUDGET, "-o", tmp_path / "out.json")
    made = plan(json.loads(REQUEST.read_text()), Budget.load(BUDGET))
    assert all(word in shown for word in ("tool_results", "compaction", "█", f"{made.after.tokens:,}", "14,000"))
    assert json.loads((tmp_path / "out.json").read_text()) == made.request
    assert run("plan", REQUEST, "--budget", BUDGET, "--json")["after"]["sections"] == made.after.sections


def test_plan_shows_the_text_that_was_cut_as_text(run, saved):
    chunks = retrieval(f"\x1b[2J[bold]{prose(4000)}", 0.1) + "\n" + retrieval("Kept.", 0.9)
    request = saved(CHAT.request(CHAT.user(f"{chunks}\nWhy?")))
    assert "\n@@ messages[0] user\n- \\x1b[2J[bold]" in run("plan", request, "--budget", BUDGET, "--diff")
    assert prose(4000) in run("plan", request, "--budget", BUDGET, "--diff", "--json")["diff"]
    assert prose(20) not in run("plan", request, "--budget", BUDGET) + str(
        run("plan", request, "--budget", BUDGET, "--json")
    )


def test_a_refusal_exits_1(run, saved):
    request = saved(CHAT.request(CHAT.user("Q"), prose(3000)))
    assert "raise `budget.system`" in run("plan", request, "--budget", BUDGET, status=1)
    assert run("plan", request, "--budget", BUDGET, "--json", status=1)["refusal"]["section"] == "system"


def test_bad_input_exits_2_and_no_input_is_overwritten(run, saved):
    request = saved(CHAT.request(CHAT.user("Q")))
    assert "nowhere.json: cannot be read" in run("count", "nowhere.json", status=2)
    assert "Did you mean 'window'" in run("plan", request, "--budget", saved({"windo": 1}, "b.json"), status=2)
    assert "is an input" in run("plan", request, "--budget", BUDGET, "-o", request, status=2)
    assert "cannot be written" in run("plan", request, "--budget", BUDGET, "-o", request / "x", status=2)
    assert "--api" in run("count", saved({"input": "Q"}), status=2)


@pytest.mark.parametrize("dialect", [CHAT, ANTHROPIC, GEMINI], ids=repr)
def test_a_bare_list_saved_on_windows_counts_the_same(run, saved, dialect):
    messages = agent(dialect, 2)
    path = saved(messages, encoding="utf-8-sig", newline="\r\n")
    expected = count(dialect.request(messages, tools=()), dialect.api)
    assert run("count", path, "--model", dialect.model, "--json")["tokens"] == expected.tokens
    assert f"{expected.tokens:,} tokens" in run("count", path, "--model", dialect.model)


def test_replay_compares_four_ways_and_says_that_it_is_a_simulation(run, saved):
    arguments = (
        saved(ANTHROPIC.request(agent(ANTHROPIC, 150))),
        "--budget",
        saved({"window": 20_000, "reserved_output": 0}, "b.json"),
    )
    result = run("replay", *arguments, "--json")
    untrimmed, sliding, budgeted, summarized = result["runs"]
    assert (result["calls"], budgeted["over_room"], sliding["over_room"]) == (151, 0, 0)
    assert untrimmed["over_room"] > 100
    assert Decimal(summarized["dollars_cached"]) > Decimal(budgeted["dollars_cached"])
    assert (
        Decimal(budgeted["dollars_cached"]) < Decimal(untrimmed["dollars_cached"]) < Decimal(sliding["dollars_cached"])
    )
    assert "A simulation of 42 calls" in run("replay", REQUEST, "--budget", BUDGET)


@pytest.mark.parametrize("mode", ["trim", "fail", "observe"])
def test_check_names_every_file_and_every_limit_in_any_mode(run, saved, mode):
    keys = {"window": 3000, "reserved_output": 100, "max_cost": 0.005, "budget": {"system": 500, "history": 1000}}
    budget = saved(keys | {"mode": mode}, "budget.json")
    small = saved(CHAT.request(CHAT.user("Q"), max_tokens=50), "small.json")
    long = saved(CHAT.request(agent(CHAT, 3), max_tokens=50), "long.json")
    large = saved(CHAT.request(agent(CHAT, 9), prose(600), max_tokens=50), "large.json")
    files = run("check", small, long, large, "--budget", budget, "--json", status=1)["files"]
    assert [[each["limit"] for each in file["exceeded"]] for file in files] == [
        [],
        ["budget.history"],
        ["budget.system", "budget.history", "room", "max_cost"],
    ]
    shown = run("check", small, long, large, "--budget", budget, status=1)
    assert all(each in shown for each in ("small.json: ok", "long.json: budget.history", "large.json: room", "2 of 3"))
    assert "0 of 1 file" in run("check", small, "--budget", budget)


def test_check_takes_a_system_prompt_as_text_and_goes_on_past_a_bad_file(run, saved, tmp_path):
    budget = saved(
        {"reserved_output": 100, "budget": {"system": 500}, "tags": {"plan": {"pro": {"budget": {"system": 900}}}}},
        "b.json",
    )
    (clean := tmp_path / "clean.md").write_text(f'{{"answer": "x"}}\n{prose(600)}\n')
    (windows := tmp_path / "windows.txt").write_text(clean.read_text(), encoding="utf-16", newline="\r\n")
    options = "--budget", budget, "--model", CHAT.model
    missing, first, second = run("check", "nowhere.json", clean, windows, *options, "--json", status=2)["files"]
    assert "cannot be read" in missing["error"]
    assert first["exceeded"] == second["exceeded"] != []
    assert "ok" in run("check", clean, saved(CHAT.request(CHAT.user("Q")), "body.txt"), *options, "--tag", "plan=pro")


MCP_TOOLS = [{"name": f"tool_{n}", "description": prose(150, n), "inputSchema": SCHEMA} for n in range(8)]


def checked(run, folder, content, *options, status):
    (folder / "b.json").write_text('{"window": 9000, "reserved_output": 1000, "budget": {"tools": 800}}')
    (folder / "saved.json").write_text(json.dumps(content))
    return run("check", folder / "saved.json", "--budget", folder / "b.json", *options, "--json", status=status)[
        "files"
    ][0]


@pytest.mark.parametrize("model", ["claude-opus-5", "gpt-5.6-terra", "gemini-3.5-flash"])
def test_check_reads_a_list_of_tools_however_it_is_wrapped(run, tmp_path, model):
    own = [{"name": each["name"], "description": each["description"], "input_schema": SCHEMA} for each in MCP_TOOLS]
    forms = MCP_TOOLS, own, {"tools": MCP_TOOLS, "nextCursor": "2"}, {"jsonrpc": "2.0", "result": {"tools": MCP_TOOLS}}
    found = [checked(run, tmp_path, each, "--model", model, status=1) for each in forms]
    assert {each["exceeded"][0]["limit"] for each in found} == {"budget.tools"}
    assert len({each["tokens"] for each in found}) == 1
    assert found[0]["tokens"] > 8 * 150


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ([{"from": "human", "value": "Hello"}], "messages[0] is no message"),
        ([{"role": "user", "text": "Hello"}], "messages[0] is no message"),
        ([], "no messages and no tools"),
        ([{"name": "f", "description": "Does.", "args": SCHEMA}], "the tool at [0]"),
        ({"messages": CHAT.user("Hi"), "tools": MCP_TOOLS}, "tools[0]: openai.chat has no field 'inputSchema'"),
        ({"messages": CHAT.user("Hi"), "tools": [prose(200)]}, "tools[0]: it is no tool"),
        ([{"name": "f", "description": "Does.", "args": {"q": {"description": prose(200)}}}], "the tool at [0]"),
        ({"messages": [{"role": "user", "content": "Hi", "parts": [{"text": prose(200)}]}]}, "no field 'parts'"),
        ({"messages": CHAT.user("Hi"), "system_prompt": prose(200)}, "no field 'system_prompt'"),
    ],
)
def test_check_passes_no_file_that_it_would_misread(run, tmp_path, content, cause):
    assert cause in checked(run, tmp_path, content, "--model", "gpt-5.6-terra", status=2)["error"]
