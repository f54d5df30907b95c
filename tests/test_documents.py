"""A document stays while it fits, is cut no further than it must be, and keeps what the question is about."""

import pytest

from ctxbudget import Enforcer, count, plan, retrieval
from ctxbudget.core import notes
from tests.conftest import room
from tests.support.dialects import CHAT, agent, chat, prose, text
from tests.support.rules import CHECKS
from tests.test_passages import CLAUSE, CONTRACT, QUESTION
from tests.test_summaries import Writer

SIZE = count(CHAT.request(CHAT.user(CONTRACT))).tokens
GIVEN = {
    "pasted": lambda dialect: dialect.user(f"{CONTRACT}\nRead it."),
    "marked": lambda dialect: dialect.user(f"{retrieval(CONTRACT)}\nRead it."),
    "returned": lambda dialect: dialect.user("Read it.") + dialect.step("c1", CONTRACT),
}


@pytest.mark.parametrize("how", GIVEN)
def test_a_document_stays_whole_for_as_long_as_the_request_fits(dialect, how):
    request = dialect.request(GIVEN[how](dialect) + dialect.reply("Done.") + dialect.user(QUESTION))
    assert not plan(request, room(count(request, dialect.api).upper + 100), dialect.api).cuts


@pytest.mark.parametrize("how", GIVEN)
def test_then_it_is_cut_no_further_than_the_target(how):
    made = plan(CHAT.request(GIVEN[how](CHAT) + CHAT.reply("Done.") + chat(CHAT, 8)), room(SIZE + 600, recall_tokens=0))
    assert 0.4 < made.after.tokens / made.room < 0.6
    assert {cut.action for cut in made.cuts} == {"shortened"}


def test_it_is_not_kept_once_an_agent_has_gone_on_to_other_things():
    messages = GIVEN["marked"](CHAT) + CHAT.reply("Done.") + agent(CHAT, 5)
    assert plan(CHAT.request(messages), room(count(CHAT.request(messages)).upper + 100)).cuts


@pytest.mark.parametrize("how", ["marked", "returned"])
def test_a_text_larger_than_the_room_keeps_what_matches_the_question(dialect, how):
    asked = dialect.user(f"{retrieval(CONTRACT)}\n{QUESTION}")
    messages = asked if how == "marked" else dialect.user(QUESTION) + dialect.step("c1", CONTRACT)
    sent = plan(dialect.request(messages), room(2500), dialect.api).request
    CHECKS[dialect.api](sent)
    assert CLAUSE in text(sent)
    assert prose(20) in text(sent)


def test_the_question_ranks_chunks_without_scores_and_copies_go_first():
    chunks = [prose(200, 1), prose(200, 1), prose(200, 2), prose(200, 3), f"{CLAUSE} {prose(190)}"]
    request = CHAT.request(CHAT.user("\n".join([*map(retrieval, chunks), QUESTION])))
    sent = text(plan(request, room(9000, budget={"retrieval": 700})).request)
    assert [sent.count(each) for each in chunks[1:]] == [1, 1, 0, 1]


@pytest.mark.parametrize("ceilings", [{}, {"retrieval": 0.4}], ids=["a fair share", "a ceiling"])
def test_history_makes_way_for_the_current_chunks_and_the_cache_holds(ceilings):
    previous, breaks = [], 0
    for turn in range(60):
        chunks = "\n".join(retrieval(f"DOC{n} {prose(220, turn + n)}", 1 - n / 20) for n in range(12))
        messages = chat(CHAT, turn, 150)[:-1] + CHAT.user(f"{chunks}\nAnd now?")
        sent = plan(CHAT.request(messages), room(8000, budget=ceilings)).request["messages"]
        assert text(sent[-1]).count("DOC") == 12
        breaks, previous = breaks + (sent[: len(previous)] != previous), sent[:-3]
    assert breaks <= 12


def test_the_model_and_the_record_are_told_of_missing_retrieval():
    asked = CHAT.user("\n".join([*(retrieval(prose(300, n), -n) for n in range(5)), "Why?"]))
    enforcer = Enforcer(room(9000, budget={"retrieval": 700}))
    made = enforcer.preflight(CHAT.request(asked))
    assert text(made.request).count(notes.RETRIEVAL) == 1
    assert enforcer.reconcile(made, {}).events == ("retrieval_cut",)
    later = enforcer.preflight(CHAT.request(asked + CHAT.reply("So.") + CHAT.user("Zzz")))
    assert (text(later.request).count(notes.RETRIEVAL), enforcer.reconcile(later, {}).events) == (1, ())


def test_a_summary_does_not_read_chunks():
    writer = Writer()
    turns = [CHAT.user(f"{retrieval('CHUNK ' + prose(99, n))} ASK{n}") + CHAT.reply(prose(200, n)) for n in range(30)]
    messages = [message for turn in turns for message in turn] + CHAT.user("Zzz")
    Enforcer(room(3000), summarizer=writer).preflight(CHAT.request(messages))
    assert "ASK1" in "".join(writer.given)
    assert "CHUNK" not in "".join(writer.given)


def test_the_text_beside_a_shortened_document_is_counted_in_full():
    document = retrieval(prose(9000))
    for body, section in (
        (CHAT.request(CHAT.user("Hi"), prose(300) + document), "system"),
        (CHAT.request(CHAT.user(f"{document} {prose(60)}?")), "history"),
    ):
        made = plan(body, room(3000))
        assert made.after.sections["retrieval"] < 3000
        assert made.after.sections[section] == pytest.approx(made.before.sections[section], abs=3)
