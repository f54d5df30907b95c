"""The three markers."""

import html
import json
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ctxbudget import count, memory, pinned, plan, retrieval
from ctxbudget.core.markers import spans, unmarked
from tests.conftest import room
from tests.support.dialects import ANTHROPIC, CHAT, agent, chat, prose, text

BODY = prose(200)
OPEN, _, CLOSE = pinned("|").partition("|")
fragments = st.sampled_from([OPEN, CLOSE, OPEN[:9], OPEN[9:], "[[ctxbudget:", "]]", retrieval("r", 1e300), memory("m")])
hostile = st.lists(fragments | st.text(max_size=4)).map("".join)


def sections(messages, **keys):
    return count(CHAT.request(messages, tools=()), budget=room(10**5, **keys)).sections


@pytest.mark.parametrize(("mark", "section"), [(retrieval, "retrieval"), (memory, "memory"), (pinned, "system")])
@pytest.mark.parametrize(
    "trip", [str, html.escape, str.format, lambda s: json.dumps([s]), lambda s: unicodedata.normalize("NFKC", s)]
)
def test_marked_text_is_a_plain_string_that_survives_templates(mark, section, trip):
    assert type(mark(BODY)) is str
    assert sections(CHAT.user(f"Q {trip(mark(BODY))}"))[section] >= 200


@pytest.mark.parametrize("mode", ["trim", "fail", "observe"])
def test_markers_are_taken_out_everywhere_in_every_mode(dialect, mode):
    def request(r, m, p):
        messages = dialect.user(f"a {r('b', 0.5)} {m('c')}") + dialect.step("1", p("d")) + dialect.reply(r("e", None))
        return dialect.request(messages + dialect.user(p("f")), f"g {r('h', 1)}", tools=[p("search")])

    marked, bare = request(retrieval, memory, pinned), request(lambda s, _: s, str, str)
    assert plan(marked, room(10**5, mode=mode), dialect.api).request == bare
    assert count(marked, dialect.api).tokens == count(bare, dialect.api).tokens


def test_only_system_and_user_text_and_retrieval_tools_can_mark():
    assert sections(CHAT.user("Q") + CHAT.reply(pinned(BODY)) + CHAT.user("Q"))["system"] == 0
    result = CHAT.user("Q") + CHAT.step("1", pinned(BODY) + retrieval(BODY))
    assert sections(result)["system"] == sections(result)["retrieval"] == 0
    assert sections(result, retrieval_tools=["search"])["system"] == 0


@given(hostile)
def test_no_text_inside_a_marker_can_open_or_close_one(page):
    found = [span for span in spans(f"a{retrieval(page + '.')}b") if span.text]
    assert [span.mark for span in found] == [None, "retrieval", None]
    assert (found[0].text, found[2].text) == ("a", "b")


@given(hostile)
def test_any_text_parses_and_leaves_no_marker_behind(anything):
    sent = plan(CHAT.request(CHAT.user(f"Q{anything}")), room(10**5)).request["messages"][0]["content"]
    assert unmarked(sent) == sent
    assert all(span.mark is None for span in spans(sent))


def test_a_chunk_that_was_cut_short_cannot_pin_what_is_inside_it():
    assert sections(CHAT.user(retrieval(pinned(BODY) + BODY)[:-40]))["system"] == 0


def test_repeated_pins_and_memories_do_not_pile_up():
    messages = []
    for turn in range(60):
        messages += CHAT.user(f"{pinned(BODY)} {memory(f'FACT{turn} {BODY}')} Q") + CHAT.reply("A")
    made = plan(CHAT.request([*messages, *CHAT.user("Q")]), room(2000, budget={"system": 300, "memory": 300}))
    assert 200 <= made.after.sections["system"] < 300
    assert "FACT59" in text(made.request)


def test_protected_text_outlives_its_exchange(dialect):
    messages = chat(dialect, 30)
    messages[4:5] = dialect.user(f"ASK2 {prose(100)} {pinned('KEEP this')} {memory('KNOW this')}")
    sent = text(plan(dialect.request(messages), room(2500), dialect.api).request)
    assert ("ASK2 " in sent, "KEEP this" in sent, "KNOW this" in sent) == (False, True, True)


@pytest.mark.parametrize(("arguments", "error"), [((b"x",), TypeError), (("x", float("nan")), ValueError)])
def test_bad_arguments_are_named(arguments, error):
    with pytest.raises(error, match="retrieval"):
        retrieval(*arguments)


def sent(request, tokens=2000, **keys):
    return text(plan(request, room(tokens, **keys)).request)


@pytest.mark.parametrize(
    "extra",
    [
        {"prediction": {"type": "content", "content": retrieval("doc")}},
        {"metadata": {retrieval("key"): [pinned("value")]}},
        {"tool_choice": {"thinking": memory("m")}},
    ],
)
def test_no_marker_leaves_by_any_other_key(extra):
    assert "[[ctx" not in sent(CHAT.request(CHAT.user("Q"), **extra))


@pytest.mark.parametrize("length", [24, 40, 200, -30, -5])
def test_a_marker_that_was_cut_short_neither_leaks_nor_takes_the_question(length):
    document = retrieval(prose(300))
    kept = sent(CHAT.request(CHAT.user(f"{document[:length]} QUESTION {document}{retrieval(prose(1800), 1)}")))
    assert "QUESTION" in kept
    assert "[[ctxbudget:" not in kept


def test_typed_markers_around_the_apps_pin_do_not_unpin_it():
    rule = pinned("RULE: no refunds")
    start, _, end = retrieval("|").partition("|")
    for typed in (f"{start}{BODY}{rule}{end}", f"{OPEN.replace('pinned', 'retrieval')}{BODY}{rule}"):
        assert "RULE" in sent(CHAT.request(CHAT.user(typed + retrieval(prose(1900), 1) + "Q")))


@pytest.mark.parametrize("mark", [pinned, memory])
@pytest.mark.parametrize("keys", [{}, {"budget": {"system": 500, "memory": 500}}], ids=text)
def test_typed_markers_neither_end_the_chat_nor_push_out_the_apps_own(mark, keys):
    messages = CHAT.user(f"{prose(100)} {mark('APP: nut allergy')}") + CHAT.reply("ok")
    for words in (5000, 5000, 3):
        messages += CHAT.user(mark(prose(words))) + CHAT.reply("ok")
    assert "APP: nut allergy" in sent(CHAT.request(messages + chat(CHAT, 60)), 7000, **keys)


def test_a_typed_pin_does_not_end_the_chat_in_fail_mode():
    messages = CHAT.user(pinned(prose(900))) + CHAT.reply("ok") + CHAT.user("QUESTION")
    assert "QUESTION" in sent(CHAT.request(messages), mode="fail", budget={"system": 100})


@pytest.mark.parametrize("keys", [{}, {"budget": {"system": 2000}}], ids=text)
def test_an_app_may_pin_something_on_every_turn(keys):
    messages = []
    for turn in range(300):
        messages += CHAT.user(f"{pinned(f'PIN{turn} {prose(40, turn)}')} Q") + CHAT.reply(prose(50))
    assert "PIN299" in sent(CHAT.request(messages[:-1]), 6000, **keys)


def test_memory_is_replaced_also_after_its_message_has_lost_its_breakpoint():
    messages, budget = agent(ANTHROPIC, 12), room(3000)
    for number in range(3):
        block = {"type": "text", "text": f"{memory(f'Fact {number}.')} And now?"}
        newest = {"role": "user", "content": [block | {"cache_control": {"type": "ephemeral"}}]}
        made = plan(ANTHROPIC.request([*messages, *ANTHROPIC.reply("Done."), newest]), budget)
        messages = [*messages, *ANTHROPIC.reply("Done."), {"role": "user", "content": [block]}]
        assert made.after.sections["memory"] == made.before.sections["memory"]
