"""Cuts that stay put, and requests that stay valid, over hundreds of steps."""

import itertools
import json
import random
import subprocess
import sys

import pytest

from benchmarks.caching import Bill, agent_calls, rag_calls
from ctxbudget import Enforcer, count, pinned, plan, retrieval
from tests.conftest import room
from tests.support.dialects import ANTHROPIC, CHAT, GEMINI, INTERACTIONS, RESPONSES, agent, chat, prose, text
from tests.support.provider import Provider, comparable, error, send
from tests.support.rig import Rig
from tests.support.rules import check_anthropic, check_responses, nested
from tests.support.scale import sized

BUDGET = room(40_000)
BINDING = "claude-opus-5-5"


def assert_cache_stable(bill, room_used=0.55):
    assert bill.prefix_share >= 0.92
    assert bill.relative_cost <= 0.75
    assert bill.room_used >= room_used


def test_an_agents_cuts_keep_the_cache(dialect):
    assert_cache_stable(Bill.of(agent_calls(dialect), lambda request: plan(request, BUDGET, dialect.api)))


@pytest.mark.parametrize(("model", "scale"), [("gpt-5.6-terra", 1.0), ("unheard-of", 1.4), ("unheard-of", 1.06)])
def test_learning_does_not_make_them_jitter(model, scale):
    enforcer, provider, noise = Enforcer(BUDGET), Provider(scale=scale), random.Random(0)

    def learning(request):
        made = enforcer.preflight(request, CHAT.api, model)
        size = provider.size(made.request, CHAT.api, model) + noise.randrange(-30, 30)
        assert size <= 40_000
        enforcer.reconcile(made, {"prompt_tokens": size, "completion_tokens": 20})
        return made

    # An unknown model's count has a wide bound, for which room is left.
    assert_cache_stable(Bill.of(agent_calls(CHAT), learning), room_used=0.5)


@pytest.mark.parametrize("keeps", [True, False], ids=["kept in the history", "sent once"])
def test_fresh_retrieval_does_not_move_them(keeps):
    def checked(request):
        made = plan(request, BUDGET)
        assert "<doc>" in made.request["messages"][-1]["content"]
        return made

    assert_cache_stable(Bill.of(rag_calls(keeps=keeps), checked))


@pytest.mark.parametrize("ceilings", [{"history": 30_000}, {"tool_results": 20_000}], ids=text)
def test_ceilings_cut_rarely_too(ceilings):
    budget = room(200_000, budget=ceilings)
    assert Bill.of(agent_calls(CHAT), lambda request: plan(request, budget)).prefix_share >= 0.9


@pytest.mark.parametrize("scale", [1.0, 1.5, 1.8])
def test_an_unknown_model_in_a_small_room_is_cut_neither_bare_nor_on_every_call(scale):
    enforcer, sizes = Enforcer(room(3800)), []
    for steps in range(1, 90):
        made = enforcer.preflight(ANTHROPIC.request(ANTHROPIC.user("TASK") + logs(steps), model="smol"), ANTHROPIC.api)
        sizes.append(int(count(made.request, ANTHROPIC.api).tokens * scale))
        enforcer.reconcile(made, {"input_tokens": sizes[-1], "output_tokens": 1})
    assert min(sizes[20:]) > 1000
    assert sum(later <= earlier for earlier, later in itertools.pairwise(sizes[40:])) <= 10


def logs(steps):
    pages = ("\n".join(f"order {n}-{row} {prose(8, row)}" for row in range(8)) for n in range(steps))
    return [each for n, page in enumerate(pages) for each in ANTHROPIC.step(f"c{n}", page)]


def test_another_process_makes_the_same_cuts():
    requests = [ANTHROPIC.request(agent(ANTHROPIC, steps)) for steps in (70, 71, 200)]
    program = (
        "import json, sys, ctxbudget; budget = ctxbudget.Budget(window=40_100, reserved_output=100);"
        "print(json.dumps(ctxbudget.Enforcer(budget).preflight(json.load(sys.stdin)).request))"
    )
    for request in requests:
        other = subprocess.run(
            [sys.executable, "-c", program], input=text(request), capture_output=True, text=True, check=True
        )
        assert json.loads(other.stdout) == plan(request, BUDGET).request


def test_each_new_cut_records_the_cached_prefix_that_it_cost():
    plans = [plan(CHAT.request(agent(CHAT, steps), "Be brief."), room(6000)) for steps in range(1, 30)]
    cutting = [(before, after) for before, after in itertools.pairwise(plans) if any(c.new for c in after.cuts)]
    assert 2 <= len(cutting) <= 8
    for before, after in cutting:
        shared = Bill.shared_tokens(before.request, after.request, CHAT.api)
        assert max(cut.cache_lost for cut in after.cuts) == pytest.approx(before.after.tokens - shared, abs=10)
        assert all(cut.cache_lost == 0 for cut in after.cuts if not cut.new)


def answer(dialect, reply, number):
    """What a caller appends after a reply: the reply as it came, then a result or a new question."""
    if dialect is CHAT:
        said = [comparable(reply.choices[0].message)]
    elif dialect is ANTHROPIC:
        said = [{"role": "assistant", "content": [comparable(block) for block in reply.content]}]
    elif dialect is GEMINI:
        said = [reply.candidates[0].content.model_dump(mode="json", by_alias=True, exclude_none=True)]
    else:
        said = [comparable(item) for item in (reply.output if dialect is RESPONSES else reply.steps)]
    if "orders" not in text(said):
        return said + dialect.user(f"Go on. {prose(40, number)}")
    return said + dialect.results({f"call_r{number}": prose(random.Random(number).choice([20, 60, 300]), number)})


def test_hundreds_of_steps_with_thinking_are_never_rejected(dialect):
    """Through the wire formats. The SDKs, which take far longer over a long history, go through fewer steps below."""
    provider, enforcer = Provider(thinking=True, alternating=True), Enforcer(room(5000))
    model = BINDING if dialect is ANTHROPIC else dialect.model
    messages, kept = dialect.user("TASK: find the late orders."), []
    for number in range(1, sized(130, 1000) + 1):
        provider.tool_steps = number if number % 40 else 0
        made = enforcer.preflight(dialect.request(messages, "Be brief.", model=model), dialect.api)
        reply = provider.answer(made.request, dialect.api, model, "").json()
        enforcer.reconcile(made, reply)
        said = (
            [{"role": "assistant", "content": reply["content"]}]
            if dialect is ANTHROPIC
            else reply.get("output")
            or reply.get("steps")
            or [c.get("message") or c["content"] for c in reply.get("choices") or reply["candidates"]]
        )
        result = dialect.results({f"call_r{number}": prose(random.Random(number).choice([20, 60, 300]), number)})
        messages = messages + said + (result if number % 40 else dialect.user("Go on."))
        sent = text(made.request)
        assert "TASK" in sent
        kept.append(sent.count('"signature"'))
    assert max(provider.sizes) <= 5000
    assert dialect is not ANTHROPIC or sum(kept) / len(kept) > 1.5


def converse(rig, steps, model, messages=None, start=1):
    messages = messages or rig.dialect.user("TASK: find the late orders.")
    for number in range(start, start + steps):
        rig.provider.tool_steps = number if number % 15 else 0
        reply = send(rig.client, rig.dialect, rig.dialect.request(messages, "Be brief.", model=model))
        messages = messages + answer(rig.dialect, reply, number)
    return messages


@pytest.mark.parametrize("dialect", [RESPONSES, ANTHROPIC, GEMINI, INTERACTIONS], ids=repr)
@pytest.mark.parametrize("scale", [1.0, 1.35])
def test_signed_reasoning_survives_the_sdks_and_learning(dialect, scale):
    rig = Rig(dialect, room(4000), provider=Provider(thinking=True, scale=scale))
    converse(rig, sized(32, 70), BINDING if dialect is ANTHROPIC else dialect.model)
    assert not rig.provider.rejections
    assert max(rig.provider.sizes) <= 4000


def test_only_thinking_after_the_first_edit_is_removed():
    def thought(number):
        call = ANTHROPIC.calls([f"c{number}"])[0]
        call["content"].insert(0, {"type": "thinking", "thinking": "", "signature": f"SIGNED{number}"})
        return [call, *ANTHROPIC.results({f"c{number}": prose(900 if number == 1 else 5)})]

    messages = ANTHROPIC.user("TASK") + [message for number in range(4) for message in thought(number)]
    made = plan(ANTHROPIC.request(messages + ANTHROPIC.step("c9", prose(900)), model=BINDING), room(3300))
    assert [f"SIGNED{number}" in text(made.request) for number in range(4)] == [True, True, False, False]
    assert {cut.action for cut in made.cuts} == {"cleared", "thinking_removed"}
    unbound = plan(ANTHROPIC.request(messages + ANTHROPIC.step("c9", prose(900))), room(2600))
    assert {cut.action for cut in unbound.cuts} == {"cleared"}
    assert "SIGNED3" in text(unbound.request)


def test_thinking_written_behind_a_trimmed_prefix_is_removed_when_the_budget_grows():
    rig = Rig(ANTHROPIC, room(4000), provider=Provider(thinking=True))
    messages = converse(rig, 30, BINDING)
    larger = Rig(ANTHROPIC, room(90_000), provider=rig.provider, store=rig.enforcer.store)
    converse(larger, 3, BINDING, messages, start=31)
    assert not rig.provider.rejections
    assert "omitted" not in text(rig.provider.bodies[-1])


def test_a_rejected_signature_is_recovered_from_once_and_for_all():
    rig = Rig(ANTHROPIC, room(4000), provider=Provider(thinking=True))
    messages = converse(rig, 30, BINDING)
    restarted = Rig(ANTHROPIC, room(3100), provider=rig.provider)
    converse(restarted, 10, BINDING, messages, start=31)
    assert len(rig.provider.rejections) == 1
    assert [record.events for record in restarted.records] == [("unbound_thinking_retried",)] + [()] * 9


def test_the_callers_own_broken_signature_is_theirs_to_see():
    rig = Rig(ANTHROPIC)
    rig.provider.queue.append(error(400, "The block is bound to a different conversation."))
    with pytest.raises(Exception, match="different conversation"):
        rig.send(ANTHROPIC.user("hi"))
    assert len(rig.provider.bodies) == 1


def test_an_older_claude_keeps_the_thinking_that_opened_its_turn():
    messages = agent(ANTHROPIC, 80, words=10)
    messages[1]["content"].insert(0, {"type": "thinking", "thinking": "Plan.", "signature": "SIGNED"})
    request = ANTHROPIC.request(messages, model="claude-haiku-4-5", thinking={"type": "enabled", "budget_tokens": 1024})
    sent = plan(request, room(3000)).request["messages"]
    last_spoken = max(index for index, message in enumerate(sent) if isinstance(message["content"], str))
    assert len(sent) < len(messages)
    assert sent[last_spoken + 1] == messages[1]


def test_calls_that_lose_their_reasoning_item_are_unlinked_from_it():
    messages = [*RESPONSES.user("TASK"), {"type": "reasoning", "id": "rs", "summary": [], "encrypted_content": "e"}]
    for number in range(60):
        call, output = RESPONSES.step(f"c{number}", "ok")
        messages += [{**call, "id": f"fc{number}"}, output]
    sent = plan(RESPONSES.request(messages), room(900)).request
    check_responses(sent, {f"fc{number}": "rs" for number in range(60)})
    assert len(sent["input"]) < len(messages)


def test_system_messages_between_dropped_turns_stay_and_stand_where_they_may():
    messages = []
    for number in range(30):
        messages += ANTHROPIC.user(prose(150, number))
        messages += [{"role": "system", "content": f"RULE{number}."}] * (number % 4 == 1)
        check_anthropic(sent := plan(ANTHROPIC.request(messages), room(2500)).request)
        assert all(f"RULE{each}." in text(sent) for each in range(1, number + 1, 4))
        messages += ANTHROPIC.reply(prose(100, number))
    assert "omitted" in text(sent)


def test_a_system_message_that_has_expired_is_not_brought_back():
    messages = chat(ANTHROPIC, 20)
    messages.insert(3, {"role": "system", "content": "ONCE", "clear_at": "next_user_message"})
    check_anthropic(sent := plan(ANTHROPIC.request(messages), room(2500)).request)
    assert "ONCE" not in text(sent)


def test_citations_of_documents_whose_index_has_shifted_are_taken_out():
    messages = ANTHROPIC.user("TASK") + ANTHROPIC.reply("Yes.")
    for number in range(8):
        source = {"type": "text", "media_type": "text/plain", "data": prose(300, number)}
        cited = {
            "type": "text",
            "text": f"CLAIM{number}",
            "citations": [{"type": "char_location", "document_index": number}],
        }
        messages += ANTHROPIC.user([{"type": "document", "source": source}]) + ANTHROPIC.reply([cited])
    request = ANTHROPIC.request(messages + ANTHROPIC.user("And?"), tools=())
    check_anthropic(sent := plan(request, room(2500)).request)
    assert "CLAIM7" in text(sent)
    assert "citations" not in text(sent)


@pytest.mark.parametrize("place", ["dropped message", "dropped chunk", "inside a cleared result"])
def test_cache_breakpoints_survive_what_is_cut(place):
    marked = {"type": "text", "text": prose(600), "cache_control": {"type": "ephemeral", "ttl": "1h"}}
    messages = {
        "dropped message": ANTHROPIC.reply([marked]) + chat(ANTHROPIC, 12),
        "dropped chunk": ANTHROPIC.user([{"type": "text", "text": "Q"}, {**marked, "text": retrieval(marked["text"])}])
        + agent(ANTHROPIC, 3)[1:]
        + ANTHROPIC.reply("So.")
        + ANTHROPIC.user("And?"),
        "inside a cleared result": ANTHROPIC.step("c", [marked]) + agent(ANTHROPIC, 3)[1:],
    }[place]
    sent = plan(ANTHROPIC.request(ANTHROPIC.user("TASK") + messages), room(2600)).request
    check_anthropic(sent)
    assert marked["text"] not in text(sent)
    found = [
        block["cache_control"] for m in sent["messages"] for block in nested(m["content"]) if "cache_control" in block
    ]
    assert found == [marked["cache_control"]]


def test_what_stands_before_the_servers_compaction_is_neither_counted_nor_cut():
    summary = ANTHROPIC.reply([{"type": "compaction", "content": "So far."}, {"type": "text", "text": "Hello."}])
    request = ANTHROPIC.request(agent(ANTHROPIC, 30) + summary + ANTHROPIC.user("Next?"))
    assert plan(request, room(2000)).request == request
    longer = {**request, "messages": request["messages"] + agent(ANTHROPIC, 30, 100)[1:]}
    assert plan(longer, room(2000)).request["messages"][:62] == request["messages"][:62]


def test_compaction_is_left_to_a_server_that_has_been_asked_to_do_it():
    request = ANTHROPIC.request(agent(ANTHROPIC, 30))
    managed = {**request, "context_management": {"edits": [{"type": "clear_tool_uses_20250919"}]}}
    budget = room(plan(request, room(10**6)).after.upper)
    assert plan(request, budget).cuts
    assert plan(managed, budget).request == managed
    assert plan(managed, room(5000)).after.upper <= 5000
    summarize = {**request, "compaction": {"type": "summarize"}}
    assert plan(summarize, room(5000)).request == summarize


def test_openais_compaction_items_and_answers_to_held_calls_stay():
    kept = [*RESPONSES.results({"held": "ok"}), {"type": "compaction", "encrypted_content": "e" * 1000}]
    request = RESPONSES.request(kept + chat(RESPONSES, 30), previous_response_id="resp_1")
    assert plan(request, room(1500)).request["input"][:2] == kept


def test_the_best_chunks_can_be_put_at_both_ends():
    question = "".join(retrieval(f"<{score}>", score) for score in (3, 5, 1, 4, 2)) + " Why?"
    budget = room(2000, reorder_retrieval=True)
    first = plan(CHAT.request(CHAT.user(question)), budget).request["messages"]
    assert first == CHAT.user("<5><3><1><2><4> Why?")
    later = CHAT.request(CHAT.user(question) + CHAT.reply("So.") + CHAT.user("More?"))
    assert plan(later, budget).request["messages"][:1] == first


def test_pinned_text_can_be_repeated_near_the_end_without_moving_the_prefix(dialect):
    budget, previous = room(9000, repeat_pinned_every=1000), []
    for steps in range(1, 40):
        made = plan(dialect.request(agent(dialect, steps), pinned("Never delete.")), budget, dialect.api)
        sent = made.request[dialect.key]
        Provider(alternating=True).answer(made.request, dialect.api, dialect.model, "")
        assert sent[: len(previous)] == previous or any(cut.new for cut in made.cuts)
        assert steps < 3 or "Never delete." in text(sent[-7:])
        previous = sent
