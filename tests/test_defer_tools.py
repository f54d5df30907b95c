"""`defer_tools`: an index in the place of a large catalogue, in every format."""

import pytest

import ctxbudget
from ctxbudget import BudgetExceeded, Enforcer, plan
from ctxbudget.core import loading
from tests.conftest import room
from tests.support.dialects import (
    ANTHROPIC,
    CHAT,
    CONVERSE,
    DIALECTS,
    GEMINI,
    INTERACTIONS,
    RESPONSES,
    agent,
    prose,
    text,
)
from tests.support.logs import answer
from tests.support.provider import error, send
from tests.support.rig import Rig
from tests.support.rules import CHECKS, check_thinking, signature

NAMES = ("search", *(f"server{number // 20}__job_{number}" for number in range(400)))
BUDGET = room(8000, defer_tools=True)
TASK = "TASK: run some jobs."


@pytest.fixture(params=[*DIALECTS, CONVERSE], ids=repr)
def dialect(request):
    return request.param


def load(dialect, number, *names):
    return dialect.step(f"load{number}", "Error: no such tool.", "load_tools", {"names": list(names)})


def planned(dialect, messages, budget=BUDGET, **extra):
    return plan(dialect.request(messages, tools=NAMES, **extra), budget, dialect.api)


def usable(made):
    """The tools whose definitions the model reads."""
    fmt = ctxbudget.formats.format_named(made.api)
    loads = {name for message in made.messages for name in message.traits.loads}
    return [
        each.name for each in fmt.tools(fmt.settings(made.request).tools) if not each.deferred or each.name in loads
    ]


def test_it_is_off_by_default_and_the_refusal_names_it_and_the_servers():
    with pytest.raises(BudgetExceeded, match=r"largest servers are 'server\d+' .*defer_tools"):
        planned(CHAT, CHAT.user(TASK), room(3000))


def test_a_few_tools_are_left_alone(dialect):
    body = dialect.request(dialect.user(TASK), tools=NAMES[:9])
    assert plan(body, BUDGET, dialect.api).request == body


@pytest.mark.parametrize(("dialect", "most"), [(CHAT, 128), (GEMINI, 512), (INTERACTIONS, 512)], ids=repr)
def test_tools_that_fit_are_deferred_only_if_they_are_more_than_the_server_takes(dialect, most):
    for number in (most, most + 1):
        body = dialect.request(dialect.user(TASK), tools=[f"app__job_{each}" for each in range(number)])
        assert bool(plan(body, room(200_000, defer_tools=True), dialect.api).deferred_tools) == (number > most)


def test_the_model_sees_an_index_and_gets_what_it_loads(dialect):
    first = planned(dialect, dialect.user(TASK))
    assert (usable(first), len(first.deferred_tools)) == (["search", "load_tools"], 400)
    assert first.before.tokens - first.after.tokens == first.cuts[0].tokens > 0
    assert "job_399" in text(first.request)
    then = planned(dialect, dialect.user(TASK) + load(dialect, 1, NAMES[5], "job_77"))
    assert {NAMES[5], NAMES[78]} <= set(then.loaded_tools) <= set(usable(then))
    assert "no such tool" not in text(then.request)


CORE = ("bash", "read_file", "read_image", "read_lints", "todo_read", "todo_write")


@pytest.mark.parametrize("pattern", ["{}__{}", "mcp__{}__{}", "{}_{}", "mcp_{}_{}", "{}-{}", "{}.{}"])
def test_core_tools_stay_and_a_server_can_be_loaded_however_its_tools_are_named(pattern):
    served = [pattern.format(f"app{number // 20}", f"job{number}") for number in range(400)]
    body = CHAT.request(CHAT.user(TASK) + load(CHAT, 1, "app3", "job399"), tools=sorted([*served, *CORE]))
    made = plan(body, room(30_000, defer_tools=True))
    assert {*usable(made)} == {*CORE, "load_tools", *served[60:80], *served[380:]}
    assert made.just_loaded == (*sorted(served[60:80]), served[399])


def test_core_tools_come_before_the_only_tools_of_small_servers():
    served = [*(f"app{number // 20}_job{number}" for number in range(400)), *(f"lone{n}_job" for n in range(90))]
    made = plan(CHAT.request(CHAT.user(TASK), tools=[*served, "bash", "read_file"]), BUDGET)
    assert usable(made) == ["bash", "read_file", "load_tools"]


def test_a_catalogue_with_no_prefixes_is_deferred_also_in_a_large_window():
    body = ANTHROPIC.request(ANTHROPIC.user(TASK), tools=[f"get_thing_{number}" for number in range(900)])
    made = plan(body, room(150_000, defer_tools=True))
    assert made.after.sections["tools"] < 0.2 * made.before.sections["tools"]
    assert "get_thing_0" in usable(made)


def test_claudes_own_deferral_keeps_the_cache_and_a_load_elsewhere_is_named_for_losing_it():
    first, then = (planned(ANTHROPIC, ANTHROPIC.user(TASK) + each) for each in ([], load(ANTHROPIC, 1, NAMES[5])))
    assert (first.request["tools"], then.cuts[0].new) == (then.request["tools"], False)
    assert then.request["messages"][-1]["content"][0]["content"] == [{"type": "tool_reference", "tool_name": NAMES[5]}]
    (cut,) = planned(CHAT, CHAT.user(TASK) + load(CHAT, 1, NAMES[5])).cuts
    assert (cut.action, cut.reason, cut.cache_lost > 0) == ("deferred", "load", True)


@pytest.mark.parametrize("compact", [ctxbudget.compact, lambda body, budget, api: Enforcer(budget).compact(body, api)])
def test_a_tool_that_was_loaded_or_called_stays_through_cuts_and_compact(dialect, compact):
    called = dialect.step("called", prose(3000, 7), NAMES[50])
    messages = dialect.user(TASK) + load(dialect, 1, NAMES[5]) + called + agent(dialect, 90)[1:]
    made = planned(dialect, messages)
    stored = compact(dialect.request(messages, tools=NAMES), BUDGET, dialect.api)
    for each in (made, plan(stored, BUDGET, dialect.api)):
        assert {NAMES[5], NAMES[50]} <= set(usable(each))
        assert prose(450, 0) not in text(each.request)
    assert prose(3000, 7) not in text(stored)
    assert "tool_reference" not in text(stored)  # It would be rejected once that tool's server is gone.


def test_the_longest_unused_make_way_and_can_be_loaded_again(dialect):
    loads = [item for number in range(12) for item in load(dialect, number, f"server{number}")]
    made = planned(dialect, dialect.user(TASK) + loads)
    assert (NAMES[1] in usable(made), NAMES[240] in usable(made)) == (False, True)
    assert made.after.sections["tools"] <= 4000
    assert ("have made way for others" in text(made.request)) == (dialect is ANTHROPIC)
    assert NAMES[1] in usable(planned(dialect, dialect.user(TASK) + loads + load(dialect, 99, NAMES[1])))


def test_what_is_called_protected_or_chosen_is_there():
    choice = {"type": "function", "function": {"name": NAMES[9]}}
    messages, budget = CHAT.user(TASK) + CHAT.step("c", "Done.", NAMES[50]), BUDGET.replace(protected_tools=[NAMES[99]])
    assert {NAMES[9], NAMES[50], NAMES[99]} <= set(usable(planned(CHAT, messages, budget, tool_choice=choice)))


def test_if_a_gateway_rejects_claudes_deferral_the_tools_are_appended():
    rig = Rig(ANTHROPIC, BUDGET)
    rig.provider.queue.append(error(400, "tools.2.defer_loading: Extra inputs are not permitted"))
    send(rig.client, ANTHROPIC, ANTHROPIC.request(ANTHROPIC.user(TASK) + load(ANTHROPIC, 1, NAMES[5]), tools=NAMES))
    assert ("defer_loading" in text(rig.provider.bodies[-1]), rig.statuses) == (False, ["ok"])
    assert NAMES[5] in usable(rig.records[0].plan)


def test_the_ready_tool_that_a_framework_registers_gets_the_index():
    langchain = pytest.importorskip("langchain_core.utils.function_calling")
    body = CHAT.request(CHAT.user(TASK), tools=NAMES)
    body["tools"].append(langchain.convert_to_openai_tool(ctxbudget.load_tools))
    made = plan(body, BUDGET)
    assert (usable(made), "job_399" in text(made.request)) == (["search", "load_tools"], True)


@pytest.mark.parametrize("dialect", [CHAT, ANTHROPIC], ids=repr)
def test_loads_that_are_repeated_can_be_cut(dialect):
    loads = [item for number in range(150) for item in load(dialect, number, NAMES[1 + number % 3])]
    assert set(NAMES[1:4]) <= set(usable(planned(dialect, dialect.user(TASK) + loads)))


def test_the_model_is_told_of_a_tool_that_it_has_already_and_of_those_that_do_not_fit():
    made = planned(CHAT, CHAT.user(TASK) + load(CHAT, 1, "search"))
    assert (made.loaded_tools, "[Loaded: search." in text(made.request)) == ((), True)
    made = planned(ANTHROPIC, ANTHROPIC.user(TASK) + load(ANTHROPIC, 1, *(f"server{n}__" for n in range(20))))
    assert (made.loaded_tools, "Ask for fewer" in text(made.request)) == ((), True)


def thrown_away(dialect):
    """What opencode makes of a call of a tool that it does not know."""
    complaint = f"Model tried to call unavailable tool 'load_tools'. Available tools: {', '.join(NAMES)}."
    return dialect.user(TASK) + dialect.step("c", complaint, "invalid", {"tool": "load_tools", "error": complaint})


def test_a_program_that_throws_loads_away_gets_all_its_tools_or_is_told_what_to_add():
    rig = Rig(ANTHROPIC, room(150_000, defer_tools=True, budget={"tools": 0.9}))
    names = [*NAMES, *(f"more__{number}" for number in range(400))]
    for messages in (ANTHROPIC.user(TASK), thrown_away(ANTHROPIC)):
        send(rig.client, ANTHROPIC, ANTHROPIC.request(messages, tools=names))
    assert ["defer_loading" in text(each) for each in rig.provider.bodies] == [True, False]
    assert ["tools_not_deferred: the program" in str(each.events) for each in rig.records] == [False, True]
    with pytest.raises(BudgetExceeded, match=r"cannot help, since the program throws away .* `ctxbudget mcp`"):
        planned(CHAT, thrown_away(CHAT))


def test_the_refusal_names_the_setting_with_what_else_it_needs():
    with pytest.raises(BudgetExceeded, match='set `defer_tools = true` and `mode` to "trim"'):
        planned(CHAT, CHAT.user(TASK), BUDGET.replace(mode="fail"))
    with pytest.raises(BudgetExceeded, match="cannot help, since the server holds the history") as refusal:
        planned(RESPONSES, RESPONSES.user(TASK), room(3000), previous_response_id="resp_1")
    assert "set `defer_tools" not in str(refusal.value)


def test_the_report_names_the_setting_and_then_shows_what_was_loaded(run, tmp_path):
    messages = CHAT.user(TASK) + load(CHAT, 1, NAMES[5]) + load(CHAT, 2, NAMES[50]) + load(CHAT, 3, NAMES[99], "?")
    for name, budget in (("whole", room(16_000)), ("refused", room(8000)), ("deferred", BUDGET)):
        enforcer = Enforcer(budget, log=tmp_path / name)
        for end in (1, 3, 5, 7):
            answer(enforcer, CHAT.request(messages[:end], tools=NAMES), cached=0.5)
    whole, refused, deferred = (run("report", tmp_path / name, "--json") for name in ("whole", "refused", "deferred"))
    (finding,) = whole["findings"]
    assert (finding["kind"], "defer_tools = true" in finding["remedy"]) == ("many_tools", True)
    assert 0.8 < float(finding["cost"]) / float(whole["spend"]["total"]) < 1
    assert ["defer_tools = true" in each["remedy"] for each in refused["findings"]] == [True, True]
    assert whole["deferred_tools"] is None
    assert deferred["deferred_tools"]["loaded"] == [{"tool": NAMES[number], "loads": 1} for number in (5, 50, 99)]
    assert {each["kind"] for each in deferred["findings"]} - {"negative_saving"} == {"loads_lose_cache"}
    assert NAMES[50] in run("report", tmp_path / "deferred")
    assert "defer_tools: not set" in run("suggest", tmp_path / "whole")


def test_observe_mode_shows_what_would_be_deferred():
    made = planned(CHAT, CHAT.user(TASK), BUDGET.replace(mode="observe"))
    assert (len(usable(made)), made.refusal) == (len(NAMES), None)
    assert made.cuts == planned(CHAT, CHAT.user(TASK)).cuts


def test_functions_in_namespaces_are_deferred_and_come_back_in_their_own():
    def functions(*names):
        return RESPONSES.request(RESPONSES.user(TASK), tools=names)["tools"]

    spaces = [
        {"type": "namespace", "name": f"app{n}", "description": "An app.", "tools": functions("get_status", *names)}
        for n in range(10)
        if (names := [f"get_thing{n}x{number}" for number in range(40)])
    ]
    schema = {"type": "object", "properties": {"names": {"type": "array"}}}
    loader = {"type": "function", "name": "load_tools", "description": loading.DESCRIPTION, "parameters": schema}
    spaces.append({"type": "namespace", "name": "ours", "description": "", "tools": [loader]})
    messages = RESPONSES.user(TASK) + load(RESPONSES, 1, "get_thing9x7", "app8.get_thing8x1", "app7")
    made = plan(RESPONSES.request(messages) | {"tools": spaces}, BUDGET)
    sent = {each["name"]: [tool["name"] for tool in each["tools"]] for each in made.request["tools"]}
    assert (sent["app9"][:2], sent["app8"][:2]) == (["get_status", "get_thing9x7"], ["get_status", "get_thing8x1"])
    assert (len(sent["app7"]), sent["app6"], sent["ours"], len(sent)) == (41, ["get_status"], ["load_tools"], 11)
    assert "app6.: get_thing6x0" in text(made.request)


def test_calls_of_the_allowed_tools_do_not_change_the_list():
    allowed = [{"type": "function", "function": {"name": name}} for name in (NAMES[9], NAMES[50])]
    choice = {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": allowed}}
    first, then = (
        planned(CHAT, CHAT.user(TASK) + steps, tool_choice=choice) for steps in ([], CHAT.step("c", "Done.", NAMES[50]))
    )
    assert (first.request["tools"], then.cuts[0].cache_lost) == (then.request["tools"], 0)


@pytest.mark.parametrize("shorten", [lambda body, *_: body, ctxbudget.compact], ids=["whole history", "compact"])
def test_what_the_model_says_beside_its_loads_gets_no_call_refused(shorten):
    messages = ANTHROPIC.user(TASK)
    for number in range(1, 16):
        arguments = {"names": [NAMES[number]]}
        messages += ANTHROPIC.step(f"load{number}", "Error.", "load_tools", arguments, said=prose(600, number))
        body = shorten(ANTHROPIC.request(messages, tools=NAMES), BUDGET, ANTHROPIC.api)
        made, messages = plan(body, BUDGET, ANTHROPIC.api), body["messages"]
        CHECKS[ANTHROPIC.api](made.request)
        oldest = max(number - 1, 1) if shorten is ctxbudget.compact else 1
        assert set(NAMES[oldest : number + 1]) <= set(usable(made))


def test_compact_keeps_the_tools_that_were_last_used_when_their_room_is_full(dialect):
    messages = dialect.user(TASK)
    for number in range(9):
        messages += load(dialect, number, f"server{number}") + dialect.step(f"c{number}", prose(1500, number), NAMES[1])
    before = planned(dialect, messages)
    after = plan(ctxbudget.compact(dialect.request(messages, tools=NAMES), BUDGET, dialect.api), BUDGET, dialect.api)
    assert (NAMES[1] in before.loaded_tools, NAMES[21] in before.loaded_tools) == (True, False)
    assert set(before.loaded_tools) <= set(usable(after))


def test_loads_of_one_response_do_not_unload_each_other():
    steps = [load(CHAT, number, f"server{number}") for number in range(12)]
    calls = {"role": "assistant", "tool_calls": [step[0]["tool_calls"][0] for step in steps]}
    made = planned(CHAT, [*CHAT.user(TASK), calls, *(step[1] for step in steps)])
    for number, result in enumerate(made.request["messages"][-12:]):
        assert ("no room" not in result["content"]) == (set(NAMES[1 + 20 * number :][:20]) <= set(usable(made)))
    assert NAMES[1] in usable(made)


def test_a_tool_that_is_gone_or_too_large_is_called_that_and_nothing_is_loaded_for_it(dialect):
    fmt = ctxbudget.formats.format_named(dialect.api)
    body = dialect.request(dialect.user(TASK) + load(dialect, 1, "gone__job_5", "big__job"), tools=NAMES)
    made = plan(fmt.with_tool(body, fmt.tool_definition("big__job", prose(5000), {"type": "object"})), BUDGET, fmt.api)
    assert made.loaded_tools == ()
    assert "conversation: big__job.] [No tool was found for: gone__job_5." in text(made.request)


@pytest.mark.parametrize(("dialect", "loses_cache"), [(CHAT, True), (ANTHROPIC, False)], ids=repr)
def test_replay_sends_what_plan_would(run, tmp_path, dialect, loses_cache):
    messages = dialect.user(TASK) + load(dialect, 1, NAMES[5]) + load(dialect, 2, NAMES[50])
    (request := tmp_path / "request.json").write_text(text(dialect.request(messages, tools=NAMES)))
    (budget := tmp_path / "budget.json").write_text(BUDGET.model_dump_json(exclude_unset=True))
    (ours,) = (
        each for each in run("replay", request, "--budget", budget, "--json")["runs"] if "budget" in each["name"]
    )
    assert (ours["largest"], ours["over_room"]) == (planned(dialect, messages).after.tokens, 0)
    assert (ours["cached"] == 0) == loses_cache


@pytest.mark.parametrize(
    "arguments",
    [{"name": "download_tools", "error": "None."}, {"name": "load_tools", "about": "It does not raise an error."}],
)
def test_a_call_that_only_mentions_such_a_name_is_no_complaint(arguments):
    assert planned(CHAT, CHAT.user(TASK) + CHAT.step("c", "Done.", "search", arguments)).deferred_tools


def test_a_tool_that_a_load_unloads_is_not_said_to_be_loaded():
    servers = [f"server{number}" for number in range(12)]
    made = planned(CHAT, CHAT.user(TASK) + load(CHAT, 1, NAMES[400]) + load(CHAT, 2, *servers, NAMES[400]))
    assert NAMES[400] not in usable(made)
    assert set(made.just_loaded) == set(made.loaded_tools)


@pytest.mark.parametrize("dialect", [CHAT, ANTHROPIC], ids=repr)
def test_tools_make_way_beside_a_long_system_prompt_and_calling_one_changes_nothing(dialect):
    budget, system = (
        room(30_000, defer_tools=True, budget={"tools": 9000}),
        prose(17_000 if dialect is CHAT else 16_000),
    )
    loads = dialect.user(TASK) + [item for number in range(20) for item in load(dialect, number, f"server{number}")]
    first, then = (
        plan(dialect.request(loads + steps, system, tools=NAMES), budget, dialect.api)
        for steps in ([], dialect.step("c", "Done.", NAMES[400]))
    )
    assert first.after.sections["tools"] < (30_000 - first.after.sections["system"]) * 2 / 3
    assert (first.request["tools"], then.cuts[0].cache_lost) == (then.request["tools"], 0)


def test_the_report_does_not_advise_it_where_the_server_holds_the_history(run, log):
    enforcer = Enforcer(room(16_000), log=log)
    for number in range(4):
        answer(enforcer, RESPONSES.request(RESPONSES.user(TASK), tools=NAMES, previous_response_id=f"resp_{number}"))
    report = run("report", log, "--json")
    assert (report["calls"], "many_tools" in [each["kind"] for each in report["findings"]]) == (4, False)


@pytest.mark.parametrize("window", [9000, 200_000], ids=["with unloading and cuts", "with neither"])
@pytest.mark.parametrize("compacts", [False, True])
def test_no_thinking_is_sent_behind_other_tools_than_it_was_signed_beside(window, compacts):
    budget, messages = room(window, defer_tools=True, budget={"tools": min(window, 9000)}), ANTHROPIC.user(TASK)
    for number in range(24):
        body = ANTHROPIC.request(messages, tools=NAMES, model="claude-opus-5-5")
        body = ctxbudget.compact(body, budget) if compacts else body
        sent = plan(body, budget).request
        CHECKS[ANTHROPIC.api](sent)
        check_thinking(sent)
        if number % 3:
            step = ANTHROPIC.step(f"c{number}", prose(700, number), NAMES[number // 3 * 20 + 1])
        else:
            step = load(ANTHROPIC, number, f"server{number // 3}" if window < 10_000 else NAMES[number // 3 * 20 + 1])
        step[0]["content"].insert(
            0, {"type": "thinking", "thinking": "", "signature": signature(sent, sent["messages"])}
        )
        messages = body["messages"] + step
    assert (text(sent).count('"thinking": ""') == 23) == (window > 10_000)
