"""The check and the ladder, rule by rule."""

import re

import pytest
from openai.types.chat import ChatCompletionMessage

from ctxbudget import Budget, BudgetExceeded, InvalidRequest, count, memory, plan, retrieval
from ctxbudget.budget.fitting.fit import fit
from ctxbudget.counters.local import read_request
from tests.conftest import room
from tests.support.dialects import ANTHROPIC, CHAT, GEMINI, RESPONSES, agent, chat, prose, text
from tests.support.rules import CHECKS


def numbers(label, made):
    """The numbers of the labelled texts that are sent, and not only as an excerpt or a loose name."""
    sent = re.sub(r"\[Names in [^\]]*\]|\[Step \d+\] SAY", "", text(made.request))
    return [int(number) for number in re.findall(rf"(?<!\]\\n)(?<!\| ){label}(\d+)", sent)]


def documents(scores, words=300, label="DOC"):
    return "\n".join(retrieval(f"{label}{n} {prose(words, n)}", score) for n, score in enumerate(scores))


def test_a_request_that_needs_nothing_is_equal(dialect):
    request = dialect.request(agent(dialect, 2), "S", future={"field": [1]})
    request[dialect.key][-1]["unknown"] = {"kept": True}
    made = plan(request, room(10**5), dialect.api)
    assert (made.request, made.cuts, made.before) == (request, (), made.after)


@pytest.mark.parametrize("section", ["system", "tools", "memory"])
def test_what_is_never_cut_is_refused_over_its_ceiling(dialect, section):
    request = dialect.request(dialect.user(memory(f"SECRET {prose(99)}")), f"SECRET {prose(99)}")
    with pytest.raises(BudgetExceeded, match=f"'{section}'.*ceiling of 20.*budget.{section}") as caught:
        plan(request, room(10**5, budget={section: 20}), dialect.api)
    assert (caught.value.section, caught.value.limit) == (section, 20)
    assert caught.value.tokens == count(request, dialect.api).sections[section]
    assert "SECRET" not in str(caught.value)


def test_the_current_question_is_never_evicted(dialect):
    with pytest.raises(BudgetExceeded, match="newest user message") as caught:
        plan(dialect.request(dialect.user(prose(3000)), "S"), room(2000), dialect.api)
    assert (caught.value.section, caught.value.limit) == ("history", 2000)


def test_the_reply_is_reserved_for():
    request = ANTHROPIC.request(ANTHROPIC.user("word " * 196_000), tools=(), model="claude-haiku-4-5", max_tokens=8192)
    with pytest.raises(BudgetExceeded, match="191,808"):
        plan(request, Budget(reserved_output=0))


def test_fail_mode_never_edits_and_minds_only_hard_limits():
    request = CHAT.request(agent(CHAT, 10))
    size = count(request).upper
    assert plan(request, room(size, mode="fail")).request == request
    with pytest.raises(BudgetExceeded, match='set `mode` to "trim"'):
        plan(request, room(size - 1, mode="fail"))
    with pytest.raises(BudgetExceeded, match="'history'"):
        plan(request, room(size, mode="fail", budget={"history": 1000}))


def test_observe_mode_says_what_would_happen():
    request = CHAT.request(agent(CHAT, 10))
    made = plan(request, room(3000, mode="observe"))
    assert (made.request, made.after, made.cuts) == (request, made.before, plan(request, room(3000)).cuts)
    assert plan(request, room(10, mode="observe")).refusal.limit == 10


def test_each_rung_is_used_up_before_the_next(dialect):
    messages = dialect.user(documents([None] * 3, 600) + " TASK") + agent(dialect, 8)[1:] + dialect.reply("A")
    request = dialect.request(messages + chat(dialect, 8, 400))
    size = count(request, dialect.api).tokens
    retrieval_only, results_too, all_three = (plan(request, room(int(size * x)), dialect.api) for x in (1.05, 0.8, 0.5))
    assert {cut.section for cut in retrieval_only.cuts} == {"retrieval"}
    assert numbers("DOC", results_too) == []
    assert 0 not in numbers("RESULT", results_too)
    assert numbers("SAY", all_three) == list(range(numbers("SAY", all_three)[0], 8)) != list(range(8))
    assert numbers("ASK", all_three)[-5:] == [3, 4, 5, 6, 7]
    assert "TASK" in text(all_three.request)


def test_old_results_go_oldest_first_and_their_calls_stay(dialect):
    made = plan(dialect.request(agent(dialect, 20)), room(9000), dialect.api)
    kept = numbers("RESULT", made)
    assert kept == list(range(kept[0], 20))
    assert 3 < len(kept) < 20
    assert set(numbers("call_", made)) == set(range(20))
    assert sum(cut.count for cut in made.cuts) == 20 - len(kept)
    assert sum(cut.tokens for cut in made.cuts) == made.before.tokens - made.after.tokens


def test_compaction_starts_at_its_threshold_and_goes_down_to_its_target():
    budget = room(10_000)
    sizes = [plan(CHAT.request(chat(CHAT, turns, 160)[:-2], tools=()), budget).after.tokens for turns in range(40, 90)]
    assert 7750 < max(sizes) <= 8000
    assert 4000 < min(sizes) <= 4550


@pytest.mark.parametrize("big", ["system", "results"])
def test_what_compaction_must_spare_does_not_wipe_the_history(big):
    results = agent(CHAT, 3, 2200)[1:] if big == "results" else []
    request = CHAT.request(chat(CHAT, 12) + results, prose(6600 if big == "system" else 1))
    made = plan(request, room(10_000))
    assert len(numbers("SAY", made)) >= 6
    assert numbers("RESULT", made)[-1:] == [2] * bool(results)


@pytest.mark.parametrize(("scores", "kept"), [([0.2, 0.9, 0.1, 0.8], [1, 3]), ([None] * 4, [0, 1])])
def test_fresh_retrieval_goes_by_score_and_before_any_history(dialect, scores, kept):
    messages = chat(dialect, 3)[:-1] + dialect.user(documents(scores) + " Q")
    spare = count(dialect.request(chat(dialect, 3)), dialect.api).upper + 820
    made = plan(dialect.request(messages), room(spare), dialect.api)
    assert (numbers("DOC", made), numbers("SAY", made)) == (kept, [0, 1, 2])


def test_a_chunk_that_would_not_fit_alone_gets_what_the_others_leave():
    made = plan(CHAT.request(CHAT.user(documents([0.1, 0.9], 3000) + " Q")), room(1000))
    assert (numbers("DOC", made), {cut.action for cut in made.cuts}) == ([1], {"dropped", "shortened"})
    assert made.after.upper > 950
    small = CHAT.request(CHAT.user(retrieval(prose(3000), 0.9) + retrieval("DOC7", 0.1) + " Q"))
    (sent,) = plan(small, room(1000)).request["messages"]
    assert re.fullmatch(rf"{prose(20)}.*characters omitted.*DOC7 Q", sent["content"], re.DOTALL)


def test_system_text_around_retrieval_stays_byte_for_byte():
    request = ANTHROPIC.request(ANTHROPIC.user("Q"), f" a\r\n{retrieval('kept', 2)}\t{retrieval(prose(900), 1)}\n\nb ")
    assert re.fullmatch(r" a\r\nkept\t.+ omitted .+\n\nb ", plan(request, room(900)).request["system"], re.DOTALL)


def test_a_turns_chunks_stay_as_chosen():
    messages = CHAT.user(documents([None] * 10) + " Q")
    first = plan(CHAT.request(messages), room(2200)).request["messages"]
    assert plan(CHAT.request(messages + CHAT.step("1", "ok")), room(2200)).request["messages"][:1] == first


def test_results_of_retrieval_tools_are_retrieval_and_protected_ones_stay(dialect):
    messages = dialect.user("Q") + dialect.step("a", f"KEEP0 {prose(500)}", "ledger") + agent(dialect, 8)[1:]
    request = dialect.request(messages + dialect.step("b", documents([0.1, 0.9, 0.2]), "docs"))
    budget = room(3000, retrieval_tools=["docs"], protected_tools=["ledger"], budget={"retrieval": 400})
    made = plan(request, budget, dialect.api)
    assert (numbers("KEEP", made), numbers("DOC", made)) == ([0], [1])
    assert made.before.sections["retrieval"] > 900


def test_native_search_results_are_retrieval():
    found = [
        {"type": "search_result", "source": "s", "title": f"DOC{n}", "content": [{"type": "text", "text": prose(400)}]}
        for n in range(3)
    ]
    for messages in (
        ANTHROPIC.user([*found, {"type": "text", "text": "Q"}]),
        ANTHROPIC.user("Q") + ANTHROPIC.step("1", found),
    ):
        for ceiling, kept in ((1000, [0, 1]), (200, [0]), (25, [])):
            made = plan(ANTHROPIC.request(messages), room(9000, budget={"retrieval": ceiling}))
            CHECKS[ANTHROPIC.api](made.request)
            assert numbers("DOC", made) == kept


def test_a_ceiling_cuts_only_its_own_section():
    request = CHAT.request(chat(CHAT, 5) + agent(CHAT, 10)[1:])
    results = plan(request, room(10**5, budget={"tool_results": 2500}))
    assert results.after.sections["history"] == results.before.sections["history"]
    assert results.after.sections["tool_results"] <= 2500
    shared = plan(request, room(10**5, budget={"history": 4000})).after.sections
    assert shared["history"] + shared["tool_results"] <= 4000


def test_for_a_hard_limit_kept_results_go_before_any_history():
    made = plan(CHAT.request(chat(CHAT, 2) + agent(CHAT, 3, 2500)[1:]), room(7000))
    assert (numbers("RESULT", made), numbers("SAY", made)) == ([2], [0, 1])


def test_the_first_message_goes_last():
    messages = CHAT.user(f"TASK {prose(300)}") + chat(CHAT, 4)[1:-1]
    assert "TASK" in text(plan(CHAT.request(messages + CHAT.user(prose(1400))), room(2000)).request)
    messages += CHAT.user(prose(1750))
    assert "TASK" not in text(plan(CHAT.request(messages), room(2000)).request)


@pytest.mark.parametrize("then", [[], ["And?"]])
def test_a_result_too_big_on_its_own_is_shortened_in_the_middle_at_once(dialect, then):
    messages = chat(dialect, 4) + dialect.step("big", f"BEGIN {prose(20_000)} END") + (then and dialect.user(*then))
    made = plan(dialect.request(messages), room(4000), dialect.api)
    CHECKS[dialect.api](made.request)
    assert re.search(r"BEGIN .*\[\d{3},\d{3} characters omitted.* END", text(made.request))
    assert numbers("SAY", made) == [0, 1, 2, 3]
    assert 3800 < made.after.upper <= 4000


def test_parallel_results_share_what_is_left(dialect):
    texts = {"a": prose(1500), "b": "SMALL", "c": prose(1500, 1)}
    request = dialect.request(dialect.user("Q") + dialect.calls(list(texts)) + dialect.results(texts))
    made = plan(request, room(2800), dialect.api)
    assert [(cut.action, cut.count) for cut in made.cuts] == [("shortened", 2)]
    assert "SMALL" in text(made.request)


def test_list_content_and_sdk_objects_are_trimmed_like_any_other():
    said = ChatCompletionMessage(role="assistant", content=prose(900))
    messages = [*CHAT.user("TASK"), said, *CHAT.user([{"type": "text", "text": prose(900)}]), said, *CHAT.user("Q")]
    sent = plan(CHAT.request(messages), room(700)).request["messages"]
    assert (prose(900) in text(sent), sent[0], sent[-1]["content"][-1]) == (False, messages[0], "Q")
    assert messages[1] is said


def test_gemini_keys_keep_their_case():
    call = {"role": "model", "parts": [{"function_call": {"name": "f", "args": {}}, "thought_signature": "c2ln"}]}
    result = {
        "role": "function",
        "parts": [{"function_response": {"name": "f", "id": "7", "response": {"x": prose(900)}}}],
    }
    request = {"system_instruction": {"parts": {"text": "S"}}, "contents": GEMINI.user("Q") + [call, result] * 6}
    sent = plan(request, room(5800), model=GEMINI.model).request
    assert sent.keys() == request.keys()
    assert sent["contents"][1] == call
    assert sent["contents"][2]["parts"][0]["function_response"].keys() == {"name", "id", "response"}
    assert "omitted" in text(sent["contents"][2])


def test_shorthand_input_stays_shorthand():
    assert plan({"model": RESPONSES.model, "input": retrieval("a") + " b"}, room(100)).request["input"] == "a b"


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ("hello", "JSON object"),
        ([], "bare list"),
        ({}, "no 'messages', 'input' or 'contents'"),
        ({"messages": "hi"}, "needs a list"),
        ({"messages": ["hi"]}, r"messages\[0\] must be an object"),
        ({"messages": [{"content": object()}]}, "not JSON"),
        ({"model": "mine", "max_tokens": 5, "messages": CHAT.user("hi")}, "could be openai.chat or anthropic.messages"),
    ],
)
def test_what_is_not_a_request_is_named(request_, message):
    with pytest.raises(InvalidRequest, match=message):
        plan(request_, room(100))


@pytest.mark.parametrize("run", [agent, chat], ids=["agent", "chat"])
def test_the_recount_agrees_with_the_decision(dialect, run):
    for steps in range(20, 90, 7):
        budget = room(3000 if run is chat else 6000)
        outgoing = fit(read_request(dialect.request(run(dialect, steps)), dialect.api, None, budget), budget).outgoing
        if outgoing.choice:
            cuts, decided = outgoing.choice.cuts, outgoing.choice.size
            # A digest or a recap may use less than was set aside for it, and a note is sized at its longest.
            unused = cuts.stand_in.recap.tokens + sum(edit.size.tokens for edit in cuts.edits.values())
            unused += outgoing.choice.prompt.rules.notes.history.tokens * (len(cuts.gaps) + 1)
            assert 0 <= decided.tokens - outgoing.count.tokens <= unused
            assert sum(outgoing.count.sections.values()) == outgoing.count.tokens
