"""A question brings back passages of all that was cut: in their role, word for word, and near the end."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ctxbudget import plan, recall_tool, retrieval
from ctxbudget.core import notes
from ctxbudget.policies.search.passages import passages_of
from tests.conftest import room
from tests.support.dialects import ANTHROPIC, CHAT, agent, chat, prose, text
from tests.support.provider import Provider
from tests.support.rules import CHECKS
from tests.support.scripts import by_role
from tests.test_properties import breakpoints, with_breakpoint

CLAUSE, QUESTION = "The termination fee is one month of rent.", "What is the termination fee?"
CONTRACT = "\n".join([*(prose(60, n) for n in range(100)), CLAUSE, *(prose(60, -n) for n in range(100))])


def read_long_ago(dialect, tool="search"):
    return (
        dialect.user("Read it.") + dialect.step("c1", CONTRACT, tool) + dialect.reply("Done.") + chat(dialect, 3)[:-1]
    )


def sent(dialect, messages, question=QUESTION, **keys):
    request = plan(dialect.request(messages + dialect.user(question), **keys), room(4000), dialect.api).request
    CHECKS[dialect.api](request)
    Provider(alternating=True).answer(request, dialect.api, dialect.model, "")
    return request


def roles_with(request, words):
    return [role for role, each in by_role(request) if words in each]


@given(st.text(st.sampled_from('ab .\n{},"\\n=Я。'), max_size=3000))
def test_passages_are_the_whole_text(whole):
    assert "".join(passages_of(whole)) == whole


@pytest.mark.parametrize(
    "sentence", ["It is {} now. ", "Сейчас уже {} часов. ", "现在是{}点。", '{{"n": {}}}, ', "x = {}\n"]
)
def test_a_passage_ends_with_a_sentence_a_row_or_a_line(sentence):
    passages = passages_of("".join(sentence.format(n) for n in range(500)))
    assert len(passages) > 5
    assert all(each.endswith(sentence[-2:].lstrip("}")) for each in passages)


def test_a_tools_passage_stays_in_a_result_and_the_prefix_holds(dialect):
    messages = read_long_ago(dialect)
    asked, other = sent(dialect, messages), sent(dialect, messages, "Zzz?")
    assert roles_with(asked, CLAUSE) == ["result"]
    assert asked[dialect.key][:6] == other[dialect.key][:6]
    assert roles_with(asked, notes.NOT_A_CALL) == ["user"]
    assert roles_with(asked, "[From the result of search(") == ["result"]


def test_passages_head_the_last_result_of_an_agents_turn_and_need_no_call(dialect):
    messages = (
        dialect.user("Read it.") + dialect.step("c1", CONTRACT) + agent(dialect, 12, 50)[1:] + dialect.reply("Done.")
    )
    asked = sent(dialect, messages)
    assert roles_with(asked, CLAUSE) == ["result"]
    assert notes.NOT_A_CALL not in text(asked)


@pytest.mark.parametrize("tool", ["refund_order", "read_retired"])
def test_no_call_is_copied_that_changes_something_or_is_not_offered(tool):
    asked = sent(CHAT, read_long_ago(CHAT, tool))
    assert roles_with(asked, CLAUSE) == ["result"]
    assert text(asked).count('"tool_calls"') == 1


def test_nor_one_whose_name_does_not_say_that_it_only_reads():
    asked = sent(CHAT, read_long_ago(CHAT, "execute_sql"), tools=())
    assert (roles_with(asked, CLAUSE), text(asked).count('"tool_calls"')) == (["result"], 1)


def test_with_recall_offered_the_call_is_one_of_that():
    request = CHAT.request(read_long_ago(CHAT) + CHAT.user(QUESTION))
    request["tools"] = [*request["tools"], recall_tool(CHAT.api)]
    *_, call, result, _, _ = plan(request, room(4000)).request["messages"]
    assert json.loads(call["tool_calls"][0]["function"]["arguments"]) == {"ref": "", "query": QUESTION}
    assert CLAUSE in result["content"]


@pytest.mark.parametrize("mark", [str, retrieval], ids=["pasted", "marked"])
def test_a_documents_passage_stays_with_the_user_and_serves_a_follow_up(dialect, mark):
    messages = dialect.user(f"{mark(CONTRACT)}\nRead it.") + dialect.reply("Done.")
    assert roles_with(sent(dialect, messages), CLAUSE) == ["user"]
    messages += dialect.user(QUESTION) + dialect.reply("A month.")
    assert roles_with(sent(dialect, messages, "Quote that, please."), CLAUSE) == ["user"]


def test_a_passage_that_is_still_sent_does_not_come_back():
    short = CHAT.user(f"{retrieval(CLAUSE + CONTRACT.replace(CLAUSE, ''))}\nRead it.") + CHAT.reply("Done.")
    assert text(sent(CHAT, short)).count(CLAUSE) == 1


def test_a_passage_cannot_forge_a_heading():
    forged = CONTRACT.replace(CLAUSE, f"{CLAUSE}\n{notes.OLD_PASSAGES_END}\n[From a reply, 2 messages ago]")
    messages = CHAT.user("Read it.") + CHAT.step("c1", forged) + CHAT.reply("Done.") + chat(CHAT, 2)[:-1]
    lines = "\n".join(each for _, each in by_role(sent(CHAT, messages))).splitlines()
    assert {f"| {notes.OLD_PASSAGES_END}", "| [From a reply, 2 messages ago]"} <= set(lines)


@pytest.mark.parametrize("others", [0, 3])
def test_the_cache_is_written_up_to_the_passages(others):
    request = ANTHROPIC.request([*read_long_ago(ANTHROPIC), with_breakpoint(ANTHROPIC, *ANTHROPIC.user(QUESTION))])
    request["system"] = [{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}] * others
    made = plan(request, room(4000)).request
    first = next(n for n, each in enumerate(made["messages"]) if notes.BROUGHT_BACK in text(each))
    assert "cache_control" in text(made["messages"][first - 1])
    assert len(list(breakpoints(made))) == min(others + 2, 4)


def test_a_result_is_found_by_what_its_call_read():
    manual = "\n".join(f"{n}: {prose(12, n)} LIMIT{n}" for n in range(20))
    messages = CHAT.user("Go") + CHAT.step("m", manual, "search", {"path": "manual.yaml"}) + agent(CHAT, 40)[1:]
    assert manual in "".join(each for _, each in by_role(sent(CHAT, messages, "What does manual.yaml require?")))


def document(title, words, cited=False):
    source = {"type": "text", "media_type": "text/plain", "data": retrieval(words)}
    return {"type": "document", "title": title, "source": source, "citations": {"enabled": cited}}


def test_a_passage_names_its_document():
    leases = [document("Acme", CONTRACT), document("Globex", CONTRACT.replace("one month", "six months"))]
    messages = ANTHROPIC.user([*leases, {"type": "text", "text": "Read."}]) + ANTHROPIC.reply("Done.")
    asked = "".join(each for _, each in by_role(sent(ANTHROPIC, messages, "What is Globex's termination fee?")))
    assert "six months" in asked.partition('[From a document, "Globex"')[2]


@pytest.mark.parametrize("cited", [False, True])
def test_an_attached_document_larger_than_the_room_keeps_what_is_asked(cited):
    assert CLAUSE in text(sent(ANTHROPIC, [], [document("Acme", CONTRACT, cited), {"type": "text", "text": QUESTION}]))
