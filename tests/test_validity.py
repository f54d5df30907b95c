"""A cut never makes a request invalid, also with newer kinds of call and behind gateways."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ctxbudget import Enforcer, count, pinned, plan
from ctxbudget.formats.gateway_signatures import UNSIGNED
from tests.conftest import room
from tests.support import rules
from tests.support.dialects import ANTHROPIC, CHAT, INTERACTIONS, RESPONSES, agent, chat, prose, text

CALLS = {
    "function_call": {"name": "run", "arguments": "{}"},
    "custom_tool_call": {"name": "exec", "input": "make"},
    "shell_call": {"action": {"commands": ["make"]}},
    "apply_patch_call": {"operation": {"type": "delete_file", "path": "a"}},
    "local_shell_call": {"action": {"type": "exec", "command": ["make"]}},
    "computer_call": {"action": {"type": "screenshot"}},
}
SIGNATURE = "Cr" + "A" * 2002
EPHEMERAL = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}


@given(st.lists(st.sampled_from([*CALLS, "message"]), min_size=1, max_size=4), st.integers(3000, 7500))
@settings(max_examples=40)
def test_nothing_with_an_id_outlives_its_reasoning(kinds, tokens):
    items, reasoned = RESPONSES.user("Fix the build."), {}
    for step in range(30):
        items.append({"type": "reasoning", "id": f"rs_{step}", "summary": [], "encrypted_content": "x" * 1200})
        for key, kind in ((f"c{step}_{n}", kind) for n, kind in enumerate([*kinds, "function_call"])):
            reasoned[key] = f"rs_{step}"
            if kind == "message":
                items.append({"type": kind, "id": key, "role": "assistant", "phase": "commentary", "content": "Next."})
            else:
                items.append({"type": kind, "id": key, "call_id": key, **CALLS[kind]})
                items.append({"type": f"{kind}_output", "call_id": key, "output": f"line of {key}\n" * 20})
    made = plan(RESPONSES.request(items), room(tokens))
    assert made.cuts
    rules.check_responses(made.request, reasoned)


@pytest.mark.parametrize("dialect", [CHAT, RESPONSES], ids=repr)
@pytest.mark.parametrize("place", ["shortened result", "dropped block", "dropped message"])
def test_claudes_breakpoint_behind_a_gateway_moves_with_the_cut(dialect, place):
    kind, messages = "text" if dialect is CHAT else "input_text", chat(dialect, 40)
    if place == "shortened result":
        messages += dialect.step("c1", [{"type": kind, "text": "row ok\n" * 9000, **EPHEMERAL}])
    elif place == "dropped block":
        messages[5]["content"] = [{"type": "text", "text": prose(100), **EPHEMERAL}]
    else:
        messages[5] |= EPHEMERAL
    made = plan(dialect.request(messages, model="anthropic/claude-sonnet-4-6"), room(4000), dialect.api)
    assert (text(made.request).count(text(EPHEMERAL)[1:-1]), "prompt_cache" in text(made.request)) == (1, False)
    assert "1h" in made.terms.lifetimes


def signed(number, form):
    arguments = {"path": f"m{number}.py", "text": "def f(): return 1\n" * 400}
    message, result = CHAT.step(f"call_{number}" + f"__thought__{SIGNATURE}" * (form == "id"), "ok", "write", arguments)
    call, fields = message["tool_calls"][0], {"thought_signature": SIGNATURE}
    call |= {"google": {"extra_content": {"google": fields}}, "field": {"provider_specific_fields": fields}}.get(
        form, {}
    )
    if form == "function":
        call["function"]["provider_specific_fields"] = fields
    if form == "openrouter":
        detail = {"type": "reasoning.encrypted", "format": "google-gemini-v1", "id": call["id"], "data": SIGNATURE}
        message["reasoning_details"] = [detail]
    return [message, result]


@pytest.mark.parametrize("form", ["field", "function", "id", "openrouter"])
def test_geminis_signature_is_counted_and_gives_way_wherever_a_gateway_puts_it(form):
    request, googles = (
        CHAT.request(
            CHAT.user("Write.") + [each for n in range(12) for each in signed(n, one)], model="gemini-3.5-flash"
        )
        for one in (form, "google")
    )
    assert count(request).tokens == count(googles).tokens
    sent = plan(request, room(int(1.18 * count(request).tokens))).request
    rules.check_chat(sent)
    changed = [text(each) for each in sent["messages"] if "omitted_from_history" in text(each)]
    assert changed
    assert all(UNSIGNED in each and f'"{SIGNATURE}' not in each for each in changed)


@pytest.mark.parametrize("dialect", [RESPONSES, ANTHROPIC], ids=repr)
def test_a_call_that_is_signed_only_in_its_id_is_not_changed(dialect):
    steps = (dialect.step(f"c{n}__thought__{SIGNATURE}", "ok", "write", {"text": prose(900, n)}) for n in range(12))
    request = dialect.request(
        dialect.user("Write.") + [each for step in steps for each in step], model="gemini-3.5-flash"
    )
    made = plan(request, room(9000), dialect.api)
    assert made.before.tokens > 12 * (900 + 350)
    assert "omitted_from_history" not in text(made.request)


@pytest.mark.parametrize("caller", [{"caller": {"type": "code_execution_20260120", "tool_id": "srv"}}, {}])
def test_a_reminder_waits_for_a_server_tool(caller):
    call, result = ANTHROPIC.step("toolu_1", "[1, 2, 3]", said=prose(1500))
    call["content"][1] |= caller
    call["content"].insert(1, {"type": "server_tool_use", "id": "srv", "name": "code_execution", "input": {}})
    messages, budget = [*ANTHROPIC.user(pinned("In French.")), call, result], room(90_000, repeat_pinned_every=1000)
    rules.check_anthropic(waiting := plan(ANTHROPIC.request(messages), budget).request)
    messages += ANTHROPIC.reply([{"type": "code_execution_tool_result", "tool_use_id": "srv", "content": {}}])
    rules.check_anthropic(later := plan(ANTHROPIC.request(messages + ANTHROPIC.user("More.")), budget).request)
    assert ("Reminder" in text(waiting), "Reminder" in text(later)) == (False, True)


def test_notes_carry_what_the_models_own_messages_do():
    messages = [each | {"reasoning_content": ""} if each["role"] == "assistant" else each for each in chat(CHAT, 60)]
    rules.check_chat(plan(CHAT.request(messages), room(4000)).request)
    items = [
        each | {"phase": "final_answer"} if each.get("role") == "assistant" else each
        for each in agent(RESPONSES, 9) + RESPONSES.reply("Done.") + chat(RESPONSES, 60)
    ]
    rules.check_responses(sent := plan(RESPONSES.request(items), room(4000)).request)
    assert '"phase": "commentary"' in text(sent)


def test_the_recall_tool_is_strict_among_strict_tools():
    request = json.loads(
        text(CHAT.request(CHAT.user("Hi"))).replace('"name": "search"', '"name": "search", "strict": true')
    )
    rules.check_chat(sent := plan(request, room(4000, offer_recall=True)).request)
    schema = sent["tools"][1]["function"]["parameters"]
    assert (schema["required"], schema["additionalProperties"]) == (["ref", "query"], False)


def hosted_step(kind, number):
    log, key = f"RESULT{number}\n" + f"row {number} is fine\n" * 150, f"c{number}"
    if kind == "mcp_call":
        return [{"type": kind, "id": key, "name": "read", "server_label": "s", "arguments": "{}", "output": log}]
    if kind == "video":
        frames = [{"image_url": "http://127.0.0.1:9/a.png", "timestamp_seconds": 1}]
        return [
            {"type": "video_read_call", "id": key, "call_id": key},
            {"type": "video_read_call_output", "call_id": key, "output": {"frames": frames}},
        ]
    if kind == "mcp_tool_use":
        call = {"type": kind, "id": key, "name": "read", "server_name": "s", "input": {}}
        return ANTHROPIC.reply(
            [call, {"type": "mcp_tool_result", "tool_use_id": key, "content": [{"type": "text", "text": log}]}]
        )
    return [
        {"type": kind, "id": key, "name": "read", "arguments": {}},
        {"type": "mcp_server_tool_result", "call_id": key, "result": log},
    ]


@pytest.mark.parametrize(
    ("dialect", "kind"),
    [
        (RESPONSES, "mcp_call"),
        (RESPONSES, "video"),
        (ANTHROPIC, "mcp_tool_use"),
        (INTERACTIONS, "mcp_server_tool_call"),
    ],
    ids=str,
)
def test_results_of_mcp_servers_and_with_video_are_cleared_like_others(dialect, kind):
    messages = [each for n in range(12) for each in dialect.user(f"Read {n}.") + hosted_step(kind, n)] + dialect.user(
        "So?"
    )
    made = plan(
        dialect.request(messages, model="gpt-4o" if dialect is RESPONSES else dialect.model), room(9000), dialect.api
    )
    rules.CHECKS[dialect.api](made.request)
    assert made.before.sections["tool_results"] > 0.8 * made.before.tokens
    assert ("tool_results", "cleared") in [(cut.section, cut.action) for cut in made.cuts]
    assert "[Result of" in text(made.request)


@pytest.mark.parametrize(
    ("model", "binds"), [("claude-mythos-5-1", False), ("claude-mythos-5-2", True), ("claude-fable-5-1", True)]
)
def test_thinking_is_removed_only_for_models_that_bind_it(model, binds):
    messages = agent(ANTHROPIC, 30)
    for message in messages[1::2]:
        message["content"].insert(0, {"type": "thinking", "thinking": "Hm.", "signature": "s" * 400})
    cuts = plan(ANTHROPIC.request(messages, model=model), room(12_000)).cuts
    assert any(cut.action == "thinking_removed" for cut in cuts) == binds


def test_a_loop_of_approved_mcp_calls_with_reasoning_can_be_cut():
    items, call = (
        [{"role": "user", "content": "Audit the rows."}],
        {"name": "x", "arguments": "{}", "server_label": "s"},
    )
    for n in range(30):
        items += [
            {"type": "reasoning", "id": f"rs{n}", "summary": [], "encrypted_content": "A" * 4000},
            {"type": "mcp_approval_request", "id": f"ask{n}", **call},
            {"type": "mcp_approval_response", "approval_request_id": f"ask{n}", "approve": True},
            {"type": "mcp_call", "id": f"mc{n}", "approval_request_id": f"ask{n}", "output": prose(900, n), **call},
        ]
    assert plan({"model": "gpt-5.4", "input": items}, room(12_000)).request["input"][-4:] == items[-4:]


@pytest.mark.parametrize(
    "chunks",
    [
        [{"usage": {"prompt_tokens": 100, "completion_tokens": 0}}, {"usage": {"completion_tokens": 50}}],
        [{"usage": {"prompt_tokens": 100, "completion_tokens": 50}}, {"timings": {"prompt_n": 4, "predicted_n": 50}}],
        [{"timings": {"prompt_n": 100, "predicted_n": number}} for number in (1, 50)],
    ],
)
def test_a_later_chunk_adds_to_the_usage_and_does_not_spoil_it(chunks):
    enforcer = Enforcer(room(9000))
    usage = enforcer.reconcile(enforcer.preflight(CHAT.request(CHAT.user("Q"))), chunks).usage
    assert (usage.prompt, usage.output) == (100, 50)
