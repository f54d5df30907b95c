"""What one call teaches: whom it reaches, and how it is unlearned."""

import random
import time

import httpx2
import openai
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ctxbudget import Budget, BudgetExceeded, Enforcer, Usage, count, plan, retrieval, tags, wrap
from tests.conftest import room
from tests.support.dialects import ANTHROPIC, CHAT, DIALECTS, RESPONSES, agent, chat, prose, text
from tests.support.provider import OVERFLOWS, Provider, error, send
from tests.support.replies import REPLIES
from tests.support.rig import Rig
from tests.support.scale import sized

NUMBERLESS = "Your input exceeds the context window of this model."
STATED = "This model's maximum context length is 4097 tokens."


@pytest.fixture
def later(monkeypatch):
    now = time.time
    return lambda seconds: monkeypatch.setattr(time, "time", lambda: now() + seconds)


def question(words, seed=0, **extra):
    return CHAT.request(CHAT.user(prose(words, seed)), tools=(), **extra)


def billed(enforcer, request, factor):
    made = enforcer.preflight(request, CHAT.api)
    return enforcer.reconcile(made, {"prompt_tokens": round(count(made.request).tokens * factor)})


def test_an_overflow_without_a_number_narrows_only_its_own_conversation(later):
    rig = Rig(RESPONSES, room(50_000))
    rig.provider.queue.append(error(400, NUMBERLESS))
    for messages in (agent(RESPONSES, 12), agent(RESPONSES, 13), chat(RESPONSES, 50)):
        rig.send(messages)
    later(3700)
    rig.send(agent(RESPONSES, 14))
    assert [record.room < 5000 for record in rig.records] == [True, True, False, False]


def test_a_guessed_limit_cuts_but_never_refuses():
    rig = Rig(RESPONSES, room(50_000))
    rig.provider.queue.append(error(400, NUMBERLESS))
    rig.send(agent(RESPONSES, 12))
    rig.send(agent(RESPONSES, 12) + RESPONSES.reply("So.") + RESPONSES.user(prose(9000)))
    assert rig.statuses == ["ok", "ok"]


@pytest.mark.parametrize(
    ("asked", "response"),
    [
        (STATED, httpx2.Response(422, json={"detail": [{"msg": "Field required", "input": {"content": STATED}}]})),
        (STATED, error(400, f"Could not moderate the message '{STATED}'")),
        (STATED.upper().replace(" ", "\n"), error(400, f"Invalid value: {STATED}")),
        ("Hello", error(503, f"The fallback failed: {STATED}")),
        ("Hello", error(429, STATED)),
    ],
)
def test_an_echo_or_a_gateways_error_sets_no_limit(asked, response):
    rig = Rig(CHAT, room(50_000))
    rig.provider.queue.append(response)
    with pytest.raises(openai.APIStatusError):
        rig.send(CHAT.user(asked))
    rig.send(CHAT.user(prose(9000)))
    assert rig.records[-1].room == 50_000


def test_a_stated_limit_reaches_everyone_until_the_server_takes_more(later):
    rig = Rig(CHAT, room(50_000), provider=Provider(limit=5000))
    rig.send(agent(CHAT, 12))
    with pytest.raises(BudgetExceeded, match="4,900"):
        rig.send(CHAT.user(prose(9000)))
    rig.provider.limit = None
    later(700)
    rig.send(CHAT.user(prose(9000)))
    rig.send(chat(CHAT, 60))
    assert (rig.records[-1].room, rig.records[-1].plan.cuts) == (50_000, ())


@pytest.mark.parametrize("model", [CHAT.model, "unheard-of"])
@pytest.mark.parametrize("repeats", [1, 5])
def test_one_conversations_odd_usage_changes_no_other_count(model, repeats):
    enforcer = Enforcer(room(60_000))
    for turns in range(repeats):
        billed(enforcer, CHAT.request(chat(CHAT, turns + 25), model=model), 2.5)
    assert enforcer.preflight(question(38_000, 1, model=model)).after == count(question(38_000, 1, model=model))


def test_a_sliding_window_is_one_conversation_and_a_shared_greeting_is_not():
    sliding, greeted = Enforcer(room(60_000)), Enforcer(room(60_000))
    for turns in range(10, 16):
        billed(sliding, CHAT.request(chat(CHAT, turns, 1000)[-9:], model="mine"), 2)
        messages = CHAT.user("Hi") + CHAT.reply(f"Hello {turns}") + CHAT.user(prose(3000, turns))
        billed(greeted, CHAT.request(messages, model="mine"), 2)
    sizes = [each.preflight(question(3000, 99, model="mine")).after.tokens for each in (sliding, greeted)]
    assert sizes == pytest.approx([3000, 6000], rel=0.02)


def test_a_fixed_overhead_on_short_prompts_is_not_a_ratio_for_long_ones():
    enforcer = Enforcer(room(60_000))
    for seed in range(16):
        billed(enforcer, question(60, seed, model="mine"), 3)
    assert enforcer.preflight(question(60, 99, model="mine")).after.tokens > 170
    assert enforcer.preflight(question(38_000, model="mine")).after.level == "local"


def test_one_odd_usage_does_not_refuse_its_own_conversation_and_is_unlearned():
    enforcer, messages = Enforcer(room(12_000)), CHAT.user(prose(5000))
    billed(enforcer, CHAT.request(messages), 2.8)
    messages += CHAT.step("1", "ok")
    assert billed(enforcer, CHAT.request(messages), 1).events == ()
    request = CHAT.request(messages + CHAT.step("2", "ok"))
    assert enforcer.preflight(request).after.tokens == pytest.approx(count(request).tokens, abs=5)


def test_a_room_that_was_narrowed_widens_again():
    enforcer, sent = Enforcer(room(8000)), []
    for steps in range(8, 60):
        sent.append(billed(enforcer, CHAT.request(agent(CHAT, steps)), 2.5 if steps == 8 else 1).actual)
    assert max(sent[20:]) > 6000


def test_an_agreed_drift_refuses_until_it_is_old_and_is_then_outvoted(later):
    enforcer = Enforcer(room(10_000))
    for seed in range(3):
        billed(enforcer, question(3000, seed, model="mine"), 2)
    with pytest.raises(BudgetExceeded):
        enforcer.preflight(question(7000, model="mine"))
    later(700)
    for seed, words in enumerate((7000, 3000, 3000, 3000), 10):
        billed(enforcer, question(words, seed, model="mine"), 1)
    assert enforcer.preflight(question(7000, 99, model="mine")).after.tokens == pytest.approx(7000, rel=0.02)


def test_the_count_endpoint_is_asked_before_a_learned_size_refuses_a_call():
    rig, held = Rig(RESPONSES, room(10_000)), [9000]
    rig.provider.size = lambda body, *_: held[0] + len(body["input"].split())

    def say():
        rig.client.responses.create(model=RESPONSES.model, conversation="conv_1", input=prose(800))

    say()
    held[0] = 9800
    with pytest.raises(BudgetExceeded):
        say()
    held[0] = 500
    say()
    assert rig.records[-1].plan.after.tokens == 1300


@pytest.mark.parametrize("replies", [(12_000, 200), (200, 12_000), (200,)])
def test_going_on_from_any_reply_to_a_prompt_is_within_the_bound(replies):
    enforcer, messages = Enforcer(room(50_000)), RESPONSES.user(prose(9000))
    for reasoning in replies:
        made = enforcer.preflight(RESPONSES.request(messages), RESPONSES.api)
        enforcer.reconcile(made, Usage(input=made.after.tokens, output=reasoning + 20, reasoning=reasoning))
    messages += [{"type": "reasoning", "id": "rs", "encrypted_content": "e" * 60_000}, *RESPONSES.step("a", "ok")]
    assert enforcer.preflight(RESPONSES.request(messages), RESPONSES.api).after.upper >= made.after.tokens + 12_000


def test_a_body_that_the_count_endpoint_rejects_does_not_switch_it_off_for_others():
    rig = Rig(ANTHROPIC, room(3000, ask_provider="always"))
    rig.provider.count_queue += [error(400, "no") for _ in range(5)] + [error(503, "once")]
    for number in range(7):
        rig.send(ANTHROPIC.user(f"Question {number}"))
    assert rig.records[-1].plan.after.level == "provider"


def test_an_endpoint_that_fails_for_everyone_is_left_alone():
    rig = Rig(ANTHROPIC, room(3000, ask_provider="always"))
    rig.provider.count_queue += [error(404, "no such route") for _ in range(9)]
    for number in range(9):
        rig.send(ANTHROPIC.user(f"Question {number}"))
    assert len(rig.provider.counted) == 3


@pytest.mark.parametrize(("failures", "asked_again"), [(1, False), (2, True)])
def test_stream_usage_is_given_up_only_for_the_model_that_takes_the_call_without_it(failures, asked_again):
    rig = Rig(CHAT)
    rig.provider.queue += [error(400, "Invalid body, which has stream_options") for _ in range(failures)]
    for model in ("odd", "odd", CHAT.model):
        try:
            list(send(rig.client, CHAT, question(5, model=model), stream=True))
        except Exception:
            assert failures == 2
    assert ["stream_options" in body for body in rig.provider.bodies[-2:]] == [asked_again, True]


@pytest.mark.parametrize("words", [5, 12, 40])
@pytest.mark.parametrize("glue", ["\n- ", " ", ""])
def test_a_wrapped_client_sends_what_plan_gives(words, glue):
    request = CHAT.request(CHAT.user(glue.join(retrieval(f"{prose(words, n)}.", n % 7) for n in range(600)) + " Q?"))
    provider = Provider()
    send(wrap(provider.client(CHAT), room(3000)), CHAT, request)
    assert provider.bodies == [plan(request, room(3000)).request]


ODDITIES = ["numberless", "gateway", "echo", "usage 2.5", "usage 0.3", "usage 40", "none"]


@given(st.sampled_from(DIALECTS), st.lists(st.sampled_from(ODDITIES), min_size=8, max_size=25), st.integers(0, 99))
@settings(max_examples=settings.default.max_examples // sized(12, 5))
def test_no_oddity_in_one_conversation_changes_what_another_sends(dialect, oddities, seed):
    """Two ordinary conversations go through one enforcer, alone and then interleaved with one that is all trouble."""

    def run(*, with_trouble):
        rig, rng, sent = Rig(dialect, room(4000)), random.Random(seed), []
        talks = [dialect.user(f"Task {number}: {STATED * (number == 2)} {prose(300, number)}") for number in range(3)]
        for step, oddity in enumerate(oddities):
            for number, messages in enumerate(talks):
                messages += dialect.step(f"c{number}_{step}", prose(rng.choice([20, 300, 900]), step))
                if number < 2:
                    rig.send(messages)
                    sent.append(rig.provider.bodies[-1])
                elif with_trouble:
                    make_trouble(rig, messages, oddity)
        assert not rig.provider.rejections
        return sent

    assert run(with_trouble=True) == run(with_trouble=False)


def make_trouble(rig, messages, oddity):
    api, (kind, _, factor) = rig.dialect.api, oddity.partition(" ")
    if kind == "usage":
        size = int(min(count(rig.dialect.request(messages), api).tokens, 3000) * float(factor))
        reply = REPLIES[api]({"model": rig.dialect.model}, 0, size, call=None, thinking=False, text="ok")[0]
        rig.provider.queue.append(httpx2.Response(200, json=reply))
    elif kind != "none":
        status, message = {"numberless": (400, NUMBERLESS), "gateway": (503, OVERFLOWS[api].format(900, 800))}.get(
            kind, (400, f"Rejected: {STATED}")
        )
        rig.provider.queue.append(error(status, message))
    try:
        rig.send(messages)
    except BudgetExceeded:
        pass
    except Exception:
        assert kind in ("numberless", "gateway", "echo")
    rig.provider.queue.clear()


def test_a_model_with_its_own_window_keeps_it_after_a_hosted_tools_overflow():
    rig = Rig(RESPONSES, Budget(reserved_output=4000))
    rig.provider.queue.append(error(400, NUMBERLESS))
    with pytest.raises(Exception, match="context window"):
        rig.client.responses.create(model=RESPONSES.model, input=prose(5000), tools=[{"type": "web_search"}])
    rig.send(chat(RESPONSES, 50))
    assert (rig.records[-1].room, "omitted" in text(rig.provider.bodies[-1])) == (922_000, False)


@pytest.mark.parametrize(
    ("words", "tenants"),
    [("ஆர்டர் கிடங்கில் இருந்து அனுப்பப்பட்டது. ", [{}, {}]), ("tilaus lähti varastosta ", [{"tenant": "a"}, {"tenant": "b"}])],
)
def test_one_language_teaches_nothing_about_another_or_about_another_tenant(words, tenants):
    enforcer = Enforcer(room(7000))

    def planned(content, labels):
        with tags(**labels):
            return enforcer.preflight(CHAT.request(CHAT.user(content), model="mine", tools=()))

    for number in range(4):
        taught = planned(f"{number} {words * 80}", tenants[0])
        enforcer.reconcile(taught, {"prompt_tokens": 3 * count(taught.request).tokens, "completion_tokens": 1})
    assert taught.after.level == "reconciled"
    assert planned(prose(4000), tenants[1]).after.level == "local"
