"""A request that we changed and the server calls invalid is sent once more, in the plain form."""

import asyncio
import itertools
import json
import re

import httpx2
import openai
import pytest
from hypothesis import given

from ctxbudget import count, pinned, recall, retrieval, tags
from ctxbudget.budget.fitting.calibration import Calibration
from ctxbudget.budget.plain_form import fit_plainly
from ctxbudget.core import notes
from ctxbudget.counters.local import read_request
from ctxbudget.formats.complaints import calls_it_invalid, quotation_of
from tests.conftest import room
from tests.support.dialects import ANTHROPIC, CHAT, RESPONSES, agent, chat, prose, text
from tests.support.provider import Chunks, Provider, error, send
from tests.support.replies import sse
from tests.support.rig import Rig, drain
from tests.support.rules import CHECKS, alternates
from tests.support.scripts import chunks, dialects, turns
from tests.support.upstream import handler_for, proxied
from tests.test_agents import post
from tests.test_properties import LABEL, drawn, shapes

COMPLAINT = "messages.3: this block is not valid here"


def fussy(dialect, budget=None, words=("[Result of", "[Recap of"), **options):
    rig = Rig(dialect, budget or room(3000), **options)
    rig.provider.dislikes = dict.fromkeys(words, COMPLAINT)
    return rig


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("is_async", [False, True])
def test_the_caller_gets_a_reply_and_is_told_what_the_server_said(dialect, stream, is_async, caplog):
    rig = fussy(dialect, is_async=is_async)
    reply = rig.send(stream=stream)
    assert asyncio.run(drain(reply) if stream else reply) if is_async else list(reply) if stream else reply
    _, plain = map(text, rig.provider.bodies)
    assert plain.count(notes.PLAIN) == plain.count("omitted") == 1
    assert all(each in plain for each in ("TASK", prose(450, 11)))
    status = "no_usage" if stream and dialect is CHAT else "ok"  # Not even usage is asked for.
    assert [(each.status, each.events) for each in rig.records] == [(status, (f"safety_net: {COMPLAINT}",))]
    assert COMPLAINT in caplog.text
    assert rig.provider.sizes[0] <= 3000


def test_the_conversation_keeps_to_it_with_its_cache_and_no_other_does(dialect):
    rig = fussy(dialect, room(8000))
    for steps in range(20, 50):
        rig.send(agent(dialect, steps))
    assert len(rig.provider.rejections) == 1
    assert {each.events for each in rig.records[1:]} == {("plain_form",)}
    sent = [body[dialect.key] for body in rig.provider.bodies[1:]]
    assert sum(later[: len(earlier)] != earlier for earlier, later in itertools.pairwise(sent)) <= 9
    rig.provider.dislikes = {}
    rig.send(dialect.user("ANOTHER task") + agent(dialect, 30)[1:])
    assert "[Result of" in text(rig.provider.bodies[-1])


def test_signed_thinking_does_not_make_the_plain_form_invalid():
    rig = fussy(ANTHROPIC, room(4000), provider=Provider(thinking=True, tool_steps=99))
    messages = ANTHROPIC.user("TASK")
    for step in range(20):
        reply = send(rig.client, ANTHROPIC, ANTHROPIC.request(messages, model="claude-sonnet-5-5")).to_dict()
        messages += [{"role": "assistant", "content": reply["content"]}]
        messages += ANTHROPIC.results({reply["content"][-1]["id"]: prose(450, step)})
    assert rig.provider.rejections == [COMPLAINT]


def test_nothing_is_added_but_the_maximum_that_a_cap_needs():
    rig = fussy(CHAT, room(9000, offer_recall=True, caps=[{"max_tokens": 10**6, "max_calls": 1}]), ['"recall"'])
    assert list(rig.send(agent(CHAT, 2), stream=True))
    assert rig.provider.bodies[1] == CHAT.request(agent(CHAT, 2), "Be brief.", stream=True, max_completion_tokens=100)


def test_retrieval_goes_first_and_pins_and_the_persons_words_stay():
    messages = CHAT.user(f"{retrieval('OLD ' + prose(900))} TASK") + agent(CHAT, 9)[1:] + CHAT.reply("So far.")
    messages += CHAT.user(f"{pinned('PINNED')} {prose(1200)}") + CHAT.reply("Yes.") + CHAT.user("RULE")
    messages += CHAT.step("r", recall(query="x"), "recall") + agent(CHAT, 9)[1:] + CHAT.reply("Done.")
    messages += CHAT.user(f"{retrieval('WORSE ' + prose(2900), 0.1)}{retrieval('BETTER', 0.9)} QUESTION")
    (rig := fussy(CHAT, words=["[Earlier messages"])).send(messages)
    sent = text(rig.provider.bodies[-1])
    assert all(each in sent for each in ("TASK", "PINNED", "RULE", "BETTER", "QUESTION"))
    assert not any(each in sent for each in ("OLD", "WORSE", "ctxbudget", prose(1200)))


@pytest.mark.parametrize(
    ("messages", "words"),
    [(agent(CHAT, 12), "TASK"), (agent(CHAT, 1, 9000), "omitted")],
    ids=["it is rejected too", "it cannot fit"],
)
def test_otherwise_the_caller_gets_the_first_error(messages, words):
    rig = fussy(CHAT, words=[words])
    rig.provider.queue.append(error(400, "The first error"))
    with pytest.raises(openai.BadRequestError, match="The first error"):
        rig.send(messages)
    assert rig.records[0].events == ("safety_net_failed: The first error",)
    rig.provider.dislikes = {}
    rig.send(messages + CHAT.step("next", "Fine."))
    assert rig.records[1].events == ()


@pytest.mark.parametrize(
    ("steps", "status", "message"),
    [
        (1, 400, COMPLAINT),
        (12, 400, "The response was filtered due to the prompt triggering Azure OpenAI's content management policy."),
        (12, 400, "Invalid prompt: your prompt was flagged as potentially violating our usage policy."),
        (12, 400, "Rejected message. This is a prompt injection attack."),
        (12, 400, "PII detected in request: US_SSN"),
        (12, 400, "Request denied by organization policy"),
        (12, 400, "Violated guardrail policy"),
        (12, 400, "Input data may contain inappropriate content."),
        (12, 400, "Your credit balance is too low"),
        (12, 400, "image exceeds 5 MB maximum: 5316852 bytes > 5242880 bytes"),
        (12, 403, COMPLAINT),
        (12, 500, COMPLAINT),
    ],
)
def test_it_resends_nothing_that_is_unchanged_or_was_rejected_for_more_than_its_form(steps, status, message):
    rig = Rig(CHAT)
    rig.provider.queue.append(error(status, message))
    with pytest.raises(openai.APIStatusError):
        rig.send(agent(CHAT, steps))
    assert (len(rig.provider.bodies), rig.records[0].events) == (1, ())


@pytest.mark.parametrize(
    ("said", "is_invalid"),
    [
        ({"message": "Bad request", "innererror": {"code": "ResponsibleAIPolicyViolation"}}, False),
        ({"message": "Bad request", "details": [{"reason": "PROHIBITED_CONTENT"}]}, False),
        ({"message": "Function call is missing a thought_signature: `default_api:get_billing_info`"}, True),
        ({"message": "400 due to tool use concurrency issues"}, True),
        ({"message": "Invalid value for 'role' (values are case-sensitive)"}, True),
    ],
)
def test_a_policy_shows_in_any_code_and_not_in_a_name(said, is_invalid):
    assert calls_it_invalid(400, {"error": said}) == is_invalid


@pytest.mark.parametrize(("message", "sent"), [("temperature must be <= 2", 1), ("Bad request", 2)])
def test_a_stream_that_was_only_asked_for_usage_is_resent_unless_another_field_is_blamed(message, sent):
    (rig := Rig(CHAT)).provider.queue += [error(400, message), error(400, message)]
    with pytest.raises(openai.BadRequestError):
        send(rig.client, CHAT, CHAT.request(CHAT.user("Hi"), temperature=9), stream=True)
    assert len(rig.provider.bodies) == sent


def test_a_conversation_keeps_to_it_though_its_system_prompt_and_its_old_results_change():
    rig = fussy(CHAT)
    for steps in range(12, 18):
        messages = agent(CHAT, steps)
        messages[2] |= {"content": prose(450 - steps)}
        send(rig.client, CHAT, CHAT.request(messages, f"The time is {steps}."))
    assert len(rig.provider.rejections) == 1


def test_another_conversation_with_the_same_opening_does_not():
    rig, opening = fussy(CHAT, room(9000, offer_recall=True), ['"recall"']), CHAT.user("Hello")
    for name in ("one", "two"):
        with tags(conversation=name):
            rig.send(opening)
            rig.provider.dislikes = {}
            rig.send(opening + CHAT.reply("Hi") + CHAT.user("Well?"))
    assert [len(each["tools"]) for each in rig.provider.bodies] == [2, 1, 1, 2, 2]


@pytest.mark.parametrize("echo", ["I have HIV", json.dumps("my pin is\nswordfish\nПароль тот же")])
def test_a_short_or_an_escaped_echo_is_left_out_too(echo):
    request = CHAT.request(CHAT.user("So. I have HIV, and my pin is\nswordfish\nПароль тот же"))
    assert re.fullmatch(r'Invalid near: "?\[\.\.\.\]"?', quotation_of(f"Invalid near: {echo}", [request]))


def test_it_catches_an_error_that_opens_a_stream():
    rig = Rig(RESPONSES)
    rejection = {"type": "error", "code": "invalid_request_error", "message": COMPLAINT}
    rig.provider.queue.append(Chunks([sse(rejection)]).response())
    assert list(rig.send(stream=True))[-1].type == "response.completed"
    assert rig.records[0].events == (f"safety_net: {COMPLAINT}",)


def test_it_works_at_the_proxy():
    provider = Provider()
    provider.dislikes = {"[Result of": COMPLAINT}
    with proxied(handler_for(provider), room(3000)) as (url, _):
        assert post(url, CHAT.request(agent(CHAT, 12))).status_code == 200
        provider.queue += [error(400, "The first error"), httpx2.Response(400, json={})]
        assert "The first error" in post(url, CHAT.request(chat(CHAT, 30))).text


def test_the_quotation_has_nothing_of_the_prompt_and_no_key():
    request = CHAT.request(CHAT.user("My password is 'hunter2', write to ann@example.com. Пароль тот же. " + prose(30)))
    said = f"Invalid 'content' of type text: {prose(30)[9:60]} 'hunter2' ann@example.com Пароль, by sk-abcdefgh1234\x1b"
    quoted = quotation_of({"error": {"message": said}}, [request])
    assert quoted == "Invalid 'content' of type text: [...] '[...]' [...] [...], by [...]"


@given(dialects, turns, chunks, shapes)
def test_the_plain_form_is_valid_and_within_its_limits_and_has_only_whole_texts(dialect, turns, system_chunks, shape):
    script, budget = drawn(dialect, turns, system_chunks, shape)
    fitted = fit_plainly(read_request(request := script.request(), dialect.api, None, budget), budget, Calibration())
    if fitted is None:  # Its newest step is too large, and it shortens nothing.
        assert turns[-1].work or budget.protected_tools
        return
    sent = fitted.outgoing.body
    CHECKS[dialect.api](sent)
    assert alternates(sent) or not alternates(request) or budget.protected_tools
    assert count(sent, dialect.api).upper <= fitted.limits.room + 3 * text(sent).count("tail")
    assert all(each in text(sent) for each in script.kept)
    assert "[[ctxbudget" not in text(sent)
    texts = {number for _, number, _ in LABEL.findall(text(sent))}
    assert all(label in text(sent) for label in script.lines if LABEL.match(label)[2] in texts)
