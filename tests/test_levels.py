"""Levels 2 and 3, and what is done when the provider still says that the prompt is too long."""

import asyncio

import httpx2
import pytest

from ctxbudget import BudgetExceeded, Enforcer, count, wrap
from ctxbudget.formats.rejections import TooLong, read_rejection
from tests.conftest import room
from tests.support.dialects import ANTHROPIC, CHAT, GEMINI, RESPONSES, agent, chat, prose, text
from tests.support.provider import Chunks, Provider, error, send
from tests.support.replies import sse
from tests.support.rig import Rig, drain

with_endpoint = pytest.mark.parametrize("dialect", [RESPONSES, ANTHROPIC, GEMINI], ids=repr)


def straddling(dialect, **options):
    """A question whose estimate fits the room and whose bound does not."""
    question = dialect.user(prose(5000))
    size = count(dialect.request(question, "Be brief."), dialect.api)
    return Rig(dialect, room((size.tokens + size.upper) // 2, **options.pop("keys", {})), **options), question


@with_endpoint
@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("mode", ["trim", "fail"])
def test_nothing_is_refused_on_the_bound_alone(dialect, is_async, mode):
    rig, question = straddling(dialect, is_async=is_async, keys={"mode": mode})
    (asyncio.run if is_async else id)(rig.send(question))
    assert (len(rig.provider.counted), rig.provider.rejections) == (1, [])
    assert (rig.records[0].plan.after.level, rig.records[0].plan.after.tokens) == ("provider", rig.provider.sizes[0])


@with_endpoint
def test_a_call_that_the_endpoint_finds_too_big_is_refused(dialect):
    rig, question = straddling(dialect, provider=Provider(scale=1.25))
    with pytest.raises(BudgetExceeded) as caught:
        rig.send(question)
    assert caught.value.tokens > caught.value.limit
    assert (len(rig.provider.counted), rig.provider.bodies) == (1, [])


@with_endpoint
@pytest.mark.parametrize(("setting", "asked"), [("auto", 0), ("always", 1)])
def test_a_call_well_inside_its_budget_asks_only_if_told_to(dialect, setting, asked):
    rig = Rig(dialect, room(3000, ask_provider=setting))
    rig.send(agent(dialect, 2))
    assert len(rig.provider.counted) == asked


def test_never_means_never():
    rig, question = straddling(ANTHROPIC, keys={"ask_provider": "never"})
    with pytest.raises(BudgetExceeded):
        rig.send(question)
    assert not rig.provider.requests


def test_the_endpoint_spares_history_that_the_bound_would_have_cut():
    messages = chat(ANTHROPIC, 3)[:-1] + ANTHROPIC.user(prose(5000))
    size = count(ANTHROPIC.request(messages, "Be brief."))
    rig = Rig(ANTHROPIC, room(size.tokens + 50, compact_at=1.0))
    rig.send(messages)
    assert rig.provider.bodies[0]["messages"] == messages


@with_endpoint
@pytest.mark.parametrize("failure", [400, 429, 503, httpx2.ReadTimeout("slow")], ids=str)
def test_a_failing_endpoint_is_recorded_and_then_left_alone(dialect, failure):
    rig = Rig(dialect, room(3000, ask_provider="always"), max_retries=2)
    rig.provider.count_queue.append(error(failure, "no") if isinstance(failure, int) else failure)
    rig.send()
    rig.send()
    assert (len(rig.provider.counted), rig.statuses) == (1, ["ok", "ok"])
    assert rig.records[0].events[0].startswith("count_endpoint_failed")
    assert rig.provider.requests[0].extensions["timeout"]["read"] == 3


@pytest.mark.parametrize("vertex", [False, True])
def test_gemini_is_asked_with_its_system_prompt_and_tools(vertex):
    provider = Provider()
    client = wrap(provider.gemini(vertexai=vertex), room(3000, ask_provider="always"))
    send(client, GEMINI, GEMINI.request(GEMINI.user("Q"), "S"))
    asked = provider.counted[0] if vertex else provider.counted[0]["generateContentRequest"]
    assert {"contents", "systemInstruction", "tools"} <= asked.keys()
    assert vertex or asked["model"] == f"models/{GEMINI.model}"


def test_anthropic_is_asked_with_its_betas_and_not_about_what_it_cannot_count():
    rig = Rig(ANTHROPIC, room(9000, ask_provider="always"))
    body = ANTHROPIC.request(ANTHROPIC.user("Q"))
    rig.client.beta.messages.with_raw_response.create(**body, betas=["some-beta"])
    rig.client.messages.create(**{**body, "tools": [{"type": "web_search_20260318", "name": "web_search"}]})
    by_id = {"type": "image", "source": {"type": "file", "file_id": "file_1"}}
    rig.client.messages.create(**ANTHROPIC.request(ANTHROPIC.user([by_id])))
    assert "some-beta" in rig.provider.requests[0].headers["anthropic-beta"]
    assert [record.plan.after.level == "provider" for record in rig.records] == [True, True, False]


def test_context_that_the_server_holds_is_asked_about_once_and_then_followed():
    rig = Rig(RESPONSES, room(9000))
    rig.provider.count_queue.append(httpx2.Response(200, json={"input_tokens": 5000}))
    rig.provider.size = lambda *_: 5000
    reply = rig.client.responses.create(model=RESPONSES.model, input="Q", previous_response_id="elsewhere")
    rig.client.responses.create(model=RESPONSES.model, input=prose(100), previous_response_id=reply.id)
    assert len(rig.provider.counted) == 1
    assert [record.plan.after.level for record in rig.records] == ["provider", "reconciled"]
    assert rig.records[1].plan.after.tokens == pytest.approx(5112, abs=10)
    rig.provider.size = lambda *_: 9600
    with pytest.raises(BudgetExceeded):
        rig.client.responses.create(model=RESPONSES.model, input=prose(4500), previous_response_id=reply.id)


def seen(enforcer, request, size, api=CHAT.api, **usage):
    made = enforcer.preflight(request, api)
    key = "prompt_tokens" if api == CHAT.api else "input_tokens"
    return enforcer.reconcile(made, {key: size(made.after.tokens) if callable(size) else size, **usage})


def test_a_request_that_extends_a_known_one_is_that_size_plus_what_is_new():
    enforcer, first, second = Enforcer(room(10**5)), *(CHAT.request(agent(CHAT, steps)) for steps in (1, 2))
    seen(enforcer, first, count(first).tokens + 40)
    after = enforcer.preflight(second).after
    assert (after.level, sum(after.sections.values())) == ("reconciled", after.tokens)
    assert after.tokens == pytest.approx(count(second).tokens + 40, abs=8)


def test_apreflight_plans_as_preflight_does():
    request = CHAT.request(agent(CHAT, 12))
    made = asyncio.run(Enforcer(room(3000)).apreflight(request))
    assert made.cuts
    assert made == Enforcer(room(3000)).preflight(request)


def test_moving_a_breakpoint_is_not_a_new_conversation():
    def request(turns):
        messages = chat(ANTHROPIC, turns)
        messages[-1:] = ANTHROPIC.user(
            [{"type": "text", "text": f"ASK{turns}: {prose(100, turns)}", "cache_control": {"type": "ephemeral"}}]
        )
        return ANTHROPIC.request(messages)

    enforcer = Enforcer(room(10**5))
    seen(enforcer, request(2), count(request(2)).tokens + 100, ANTHROPIC.api)
    record = seen(enforcer, request(3), 1500, ANTHROPIC.api)
    assert record.plan.after.tokens == pytest.approx(count(request(3)).tokens + 100, abs=8)
    assert record.cache_break is None


def test_thinking_is_counted_at_the_size_that_was_billed():
    enforcer, messages = Enforcer(room(10**5)), ANTHROPIC.user("Q")
    seen(
        enforcer,
        ANTHROPIC.request(messages),
        560,
        ANTHROPIC.api,
        output_tokens=5050,
        output_tokens_details={"thinking_tokens": 5000},
    )
    messages += ANTHROPIC.step("1", "ok")
    messages[1]["content"].insert(0, {"type": "thinking", "thinking": "", "signature": "s" * 400})
    assert enforcer.preflight(ANTHROPIC.request(messages)).after.tokens == pytest.approx(5620, abs=30)


def unrelated(number, **extra):
    return CHAT.request(CHAT.user(prose(2000 + 300 * number, number)), tools=(), model="mine", **extra)


@pytest.mark.parametrize("scale", [0.75, 1.6])
def test_an_unknown_model_converges_within_a_few_calls(scale):
    enforcer = Enforcer(room(10**5))
    for number in range(3):
        seen(enforcer, unrelated(number), round(count(unrelated(number)).tokens * scale))
    after, actual = enforcer.preflight(unrelated(9)).after, count(unrelated(9)).tokens * scale
    assert after.tokens == pytest.approx(actual, rel=0.01)
    assert actual <= after.upper < actual * 1.15


def test_usage_that_is_not_the_prompts_own_teaches_nothing(caplog):
    enforcer = Enforcer(room(10**5))
    assert seen(enforcer, unrelated(20), 2048).events == ("truncated_by_server",)
    assert "seems to have truncated" in caplog.text
    seen(enforcer, unrelated(1), 90_000)
    searching = ANTHROPIC.request(ANTHROPIC.user(prose(2000)))
    seen(enforcer, searching, 5000, ANTHROPIC.api, server_tool_use={"web_search_requests": 1})
    seen(
        enforcer,
        searching,
        300,
        ANTHROPIC.api,
        iterations=[{"type": t, "input_tokens": 300} for t in ("compaction", "message")],
    )
    assert {enforcer.preflight(each).after.level for each in (unrelated(20), unrelated(1), searching)} == {"local"}


def test_a_truer_count_tightens_the_room_and_the_ceilings():
    enforcer = Enforcer(room(6000, budget={"history": 5000}))
    for steps in range(1, 40):
        request = CHAT.request(agent(CHAT, steps), model="mine")
        made = enforcer.preflight(request)
        record = enforcer.reconcile(made, {"prompt_tokens": count(made.request).tokens * 2})
        # Ceilings are held by the estimate, which is not exact.
        assert record.sections["history"].actual + record.sections["tool_results"].actual <= 5000


@pytest.mark.parametrize("way", ["plain", "async", "stream"])
def test_an_overflow_is_learned_from_and_retried_once(dialect, way):
    rig = Rig(dialect, room(50_000), is_async=way == "async", provider=Provider(limit=5000))
    for steps in (12, 13, 14):
        reply = rig.send(agent(dialect, steps), stream=way == "stream")
        {"plain": id, "async": asyncio.run, "stream": list}[way](reply)
    assert len(rig.provider.rejections) == 1
    assert [record.events for record in rig.records] == [("overflow_retried",), (), ()]
    assert rig.statuses == ["ok"] * 3
    assert prose(450, 0) not in text(rig.records[0].plan.request)


def test_an_overflow_teaches_the_real_count_too():
    rig = Rig(ANTHROPIC, room(7000), provider=Provider(limit=7100, scale=1.9))
    for steps in range(8, 30):
        rig.send(agent(ANTHROPIC, steps))
    assert len(rig.provider.rejections) == 1


@pytest.mark.parametrize(
    ("mode", "messages", "sent"), [("fail", 12, 1), ("observe", 12, 1), ("trim", 0, 1), ("trim", 12, 2)]
)
def test_otherwise_the_sdks_own_error_goes_through(mode, messages, sent):
    rig = Rig(ANTHROPIC, room(50_000, mode=mode))
    rig.provider.queue += [error(400, "prompt is too long: 6900 tokens > 4000 maximum") for _ in range(2)]
    with pytest.raises(Exception, match="too long") as caught:
        rig.send(agent(ANTHROPIC, messages) if messages else ANTHROPIC.user(prose(6000)))
    assert (caught.value.status_code, len(rig.provider.bodies), rig.statuses) == (400, sent, ["failed"])


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("after_output", [False, True])
def test_an_overflow_inside_a_stream_is_retried_only_before_any_output(is_async, after_output):
    rig = Rig(RESPONSES, room(50_000), is_async=is_async)
    opening = (
        {"type": "response.output_text.delta", "delta": "Hi"}
        if after_output
        else {"type": "response.created", "response": {}}
    )
    overflow = {"type": "error", "code": "context_length_exceeded", "message": "Your input exceeds the context window"}
    rig.provider.queue.append(Chunks([sse(opening), sse(overflow)]).response())
    events = asyncio.run(drain(rig.send(stream=True))) if is_async else list(rig.send(stream=True))
    expected = ("error", ["failed"]) if after_output else ("response.completed", ["ok"])
    assert (events[-1].type, rig.statuses) == expected


@pytest.mark.parametrize(
    ("message", "found"),
    [
        ("input length and `max_tokens` exceed context limit: 199759 + 8192 > 200000", (199759, 200000, None)),
        ("Input is too long for requested model", (None, None, None)),
        (
            "Input tokens exceed the configured limit of 272000 tokens. Your messages resulted in 300001 tokens.",
            (300001, None, 272000),
        ),
        (
            "maximum context length is 4096 tokens. However, your prompt contains at least 4001 input tokens",
            (None, 4096, None),
        ),
        ("request (9000 tokens) exceeds the available context size (8192 tokens)", (9000, 8192, None)),
        (
            "maximum context length is 8000 tokens. However, you requested about 9000 tokens (8900 of text input",
            (None, 8000, None),
        ),
    ],
)
def test_the_forms_of_too_long(message, found):
    assert read_rejection(400, {"error": {"message": message}}, {}) == TooLong(*found)
