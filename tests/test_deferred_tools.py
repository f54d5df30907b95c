"""Tools that the provider loads only when the model asks for them."""

import pytest

from ctxbudget import BudgetExceeded, count, plan
from tests.conftest import room
from tests.support.dialects import ANTHROPIC, CHAT, INTERACTIONS, RESPONSES, agent, prose, text

SCHEMA = {
    "type": "object",
    "properties": {f"field_{n}": {"type": "string", "description": prose(12, n)} for n in range(40)},
}


def tool(dialect, number, **more):
    schema = {"input_schema" if dialect is ANTHROPIC else "parameters": SCHEMA} | (
        {} if dialect is ANTHROPIC else {"type": "function"}
    )
    return {"name": f"crm_{number}", "description": prose(60, number), "defer_loading": True, **schema, **more}


def tokens(dialect, tools, messages=()):
    return count(dialect.request(dialect.user("Hi") + list(messages)) | {"tools": tools}, dialect.api).sections["tools"]


def search(number):
    found = {
        "type": "tool_search_tool_search_result",
        "tool_references": [{"type": "tool_reference", "tool_name": "crm_0"}],
    }
    call = {"type": "server_tool_use", "id": f"srv_{number}", "name": "tool_search_tool_regex", "input": {}}
    return ANTHROPIC.reply(
        [call, {"type": "tool_search_tool_result", "tool_use_id": f"srv_{number}", "content": found}]
    ) + ANTHROPIC.user("Go on.")


def test_claude_reads_a_definition_wherever_it_is_referred_to():
    tools = [tool(ANTHROPIC, n) for n in range(30)]
    none, once, twice = (tokens(ANTHROPIC, tools, messages) for messages in ([], search(0), search(0) + search(1)))
    assert twice - once == once - none > 40 * 12


def test_loading_a_tool_moves_no_cut():
    messages, tools = agent(ANTHROPIC, 40), [ANTHROPIC.tool("search"), tool(ANTHROPIC, 0)]
    before, after = (
        plan(ANTHROPIC.request(each) | {"tools": tools}, room(12_000)) for each in (messages, messages + search(0))
    )
    assert before.cuts
    assert after.request["messages"][:-2] == before.request["messages"]
    assert after.after.tokens == count(after.request).tokens


def test_openai_shows_lone_functions_and_namespaces_by_their_descriptions():
    lone = [tool(RESPONSES, n) for n in range(50)]
    spaces = [{"type": "namespace", "name": f"n{n}", "description": prose(60, n), "tools": lone[:5]} for n in range(50)]
    assert all(50 * 60 < tokens(RESPONSES, each) < 50 * 90 for each in (lone, spaces))
    in_chat = [{"type": "function", "function": each} for each in lone]
    assert tokens(CHAT, in_chat) > 50 * 40 * 12


def test_gemini_shows_short_descriptions_and_counts_a_loaded_tool_once():
    tools = [tool(INTERACTIONS, n, short_description=prose(20, n)) for n in range(50)]
    unloaded = tokens(INTERACTIONS, tools)
    assert 50 * 20 < unloaded < 50 * 60
    for found in (tools[0], {"type": "function", "name": "crm_0"}):
        request = INTERACTIONS.request(
            [*INTERACTIONS.user("Hi"), {"type": "tool_search_result", "call_id": "s", "result": [found]}]
        )
        size = count(request | {"tools": tools}, INTERACTIONS.api)
        assert (40 * 12 < size.sections["tools"] - unloaded < 40 * 45, size.sections["history"] < 50) == (True, True)


@pytest.mark.parametrize("dialect", [ANTHROPIC, RESPONSES, INTERACTIONS], ids=repr)
def test_a_refusal_for_tools_names_the_largest_and_the_providers_deferral(dialect, run, tmp_path):
    tools = [tool(dialect, n, defer_loading=False) for n in range(9)]
    tools[4]["description"] = prose(900)
    request = dialect.request(dialect.user("Hi")) | {"tools": tools}
    with pytest.raises(
        BudgetExceeded, match=r"The largest tools are 'crm_4' \([12],\d+ tokens\).*defer_loading.*tool_search"
    ):
        plan(request, room(3000), dialect.api)
    (path := tmp_path / "request.json").write_text(text(request))
    listed = run("count", path, "--by", "tool", "--api", dialect.api, "--json")
    assert (listed["tools"][0]["name"], len(listed["tools"])) == ("crm_4", 9)
    assert 0.9 < sum(each["tokens"] for each in listed["tools"]) / listed["sections"]["tools"] < 1.02
    assert "crm_4" in run("count", path, "--by", "tool", "--api", dialect.api)


def test_a_search_result_with_a_whole_definition_stays_while_its_tool_is_called():
    found = {"type": "tool_search_result", "call_id": "s", "result": [tool(INTERACTIONS, 0)]}
    steps = [*INTERACTIONS.user("Update them."), {"type": "tool_search_call", "id": "s"}, found]
    steps += [each for n in range(160) for each in INTERACTIONS.step(f"c{n}", prose(400, n), "crm_0", {"record": n})]
    made = plan(INTERACTIONS.request(steps) | {"tools": [tool(INTERACTIONS, 0)]}, room(7000), INTERACTIONS.api)
    assert ("history", "dropped") in [(cut.section, cut.action) for cut in made.cuts]
    assert found in made.request["input"]
