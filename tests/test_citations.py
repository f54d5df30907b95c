"""A reply cites a source by its position, so every source that is sent must stand where the app put it."""

import copy

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ctxbudget import BudgetExceeded, Enforcer, compact, count, plan, retrieval
from ctxbudget.formats import format_named
from tests.conftest import room
from tests.support import rules
from tests.support.dialects import ANTHROPIC, CONVERSE, prose, text

BOTH = pytest.mark.parametrize("dialect", [ANTHROPIC, CONVERSE], ids=repr)
KINDS = ("document", "search_result")


def words(dialect, value):
    return {"type": "text", "text": value} if dialect is ANTHROPIC else {"text": value}


def source(dialect, kind, title, body, cited=True):
    fields = {"citations": {"enabled": cited}}
    if kind == "search_result":
        fields |= {
            "title": title,
            "source": f"kb/{title}",
            "content": [words(dialect, each) for each in body.split("|")],
        }
        return {"type": kind, **fields} if dialect is ANTHROPIC else {"searchResult": fields}
    if dialect is ANTHROPIC:
        return {
            "type": kind,
            "title": title,
            "source": {"type": "text", "media_type": "text/plain", "data": body},
            **fields,
        }
    return {"document": {"format": "txt", "name": title, "source": {"text": body}, **fields}}


def citing(dialect, kind, index, title):
    if dialect is ANTHROPIC:
        content = {"type": "text", "text": "So it says.", "citations": [{f"{kind}_index": index, "title": title}]}
    else:
        place = (
            {"documentChar": {"documentIndex": index}}
            if kind == "document"
            else {"searchResultLocation": {"searchResultIndex": index}}
        )
        content = {
            "citationsContent": {
                "content": [{"text": "So it says."}],
                "citations": [{"title": title, "location": place}],
            }
        }
    return [{"role": "assistant", "content": [content]}]


def walk(value):
    if isinstance(value, dict):
        yield value
    for each in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from walk(each)


def sources_in(request, kind):
    """The text of each, in order."""
    key = "searchResult" if kind == "search_result" else kind
    found = (each if each.get("type") == kind else each.get(key) for each in walk(request["messages"]))
    bodies = (each.get("content") or each["source"] for each in found if each)
    return ["|".join(part.get("text") or part["data"] for part in walk(body)) for body in bodies]


def conversation(dialect, turns):
    """Each turn is the kind of its sources, their lengths, and whether a tool returns them."""
    messages, counts = [], dict.fromkeys(KINDS, 0)
    for turn, (kind, lengths, by_tool) in enumerate(turns):
        first, question = counts[kind], words(dialect, f"Question {turn}?")
        counts[kind] += len(lengths)
        blocks = [
            source(dialect, kind, f"{kind[0]}{n}", f"BODY{n}. {prose(size, n)}. |End.")
            for n, size in enumerate(lengths, first)
        ]
        if by_tool:
            call, result = dialect.step(f"call_{turn}", "-")
            result["content"][0].get("toolResult", result["content"][0])["content"] = blocks
            messages += [{"role": "user", "content": [question]}, call, result]
        else:
            messages += [{"role": "user", "content": [*blocks, question]}]
        messages += citing(dialect, kind, first, f"BODY{first}.")
    return dialect.request(messages[:-1])


def assert_in_place(original, sent):
    for kind in KINDS:
        before, after = sources_in(original, kind), sources_in(sent, kind)
        assert len(after) == len(before)
        for whole, left in zip(before, after, strict=True):
            assert left == whole or whole.startswith(left[: left.rindex("[")])
    for citation in (each for each in walk(sent["messages"]) if str(each.get("title")).startswith("BODY")):
        [(key, index)] = [pair for each in walk(citation) for pair in each.items() if pair[0].lower().endswith("index")]
        cited = sources_in(sent, "document" if key.startswith("document") else "search_result")[index]
        assert cited.startswith(citation["title"])
        assert cited.endswith("End.")


TURN = st.tuples(
    st.sampled_from(KINDS), st.lists(st.sampled_from([20, 400, 3000]), min_size=1, max_size=3), st.booleans()
)


@BOTH
@given(st.lists(TURN, min_size=1, max_size=9), st.integers(2500, 9000))
def test_every_source_keeps_its_position_and_its_offsets(dialect, turns, tokens):
    request = conversation(dialect, turns)
    original = copy.deepcopy(request)
    try:
        made = plan(request, room(tokens), dialect.api)
    except BudgetExceeded:
        assert turns[-1][0] == "document"  # A document that the person has just attached is never cut.
        return
    rules.CHECKS[dialect.api](made.request)
    assert (request, made.after.upper <= tokens) == (original, True)
    assert made.after.tokens == count(made.request, dialect.api).tokens
    if '"enabled": false' not in text(made.request):
        assert_in_place(request, made.request)


@BOTH
@pytest.mark.parametrize("by_tool", [False, True])
def test_a_long_conversation_keeps_its_citations_and_its_cache(dialect, by_tool):
    turns, previous, breaks = [("search_result", [300, 300], by_tool)] * 30, [], 0
    for length in range(1, 31):
        sent = plan(request := conversation(dialect, turns[:length]), room(12_000), dialect.api).request
        assert_in_place(request, sent)
        breaks, previous = breaks + (sent["messages"][: len(previous) - 1] != previous[:-1]), sent["messages"]
    assert 0 < breaks <= 10


def test_stubs_keep_their_order_around_a_response_that_must_open_its_turn():
    messages = ANTHROPIC.user("TASK")
    for n in range(60):
        call, result = ANTHROPIC.step(f"call_{n}", "-", said=prose(100, n))
        call["content"][:0] = [{"type": "thinking", "thinking": "Hm.", "signature": "s"}] * (not n)
        result["content"][0]["content"] = [source(ANTHROPIC, "search_result", f"s{n}", f"BODY{n}. {prose(99)}")]
        messages += [call, result]
    request = ANTHROPIC.request(messages, thinking={"type": "enabled", "budget_tokens": 50})
    rules.check_anthropic(sent := plan(request, room(8000)).request)
    assert_in_place(request, sent)
    titles = [each["title"] for each in walk(sent) if each.get("type") == "search_result"]
    assert "Omitted" in titles
    assert all(title in ("Omitted", f"s{n}") for n, title in enumerate(titles))


@BOTH
def test_when_even_stubs_do_not_fit_citations_go_off_and_the_record_says_so(dialect):
    enforcer = Enforcer(room(2500))
    made = enforcer.preflight(conversation(dialect, [("search_result", [20] * 5, False)] * 40), dialect.api)
    rules.CHECKS[dialect.api](made.request)
    assert all(each not in text(made.request) for each in ('"enabled": true', "_index", "Index"))
    assert enforcer.reconcile(made, {}).events == ("citations_off",)


@BOTH
@pytest.mark.parametrize("cited", [False, True])
def test_marked_documents_are_retrieval(dialect, cited):
    documents = [
        source(dialect, "document", f"d{n}", retrieval(f"BODY{n}. {prose(500, n)}", n % 10), cited) for n in range(20)
    ]
    request = dialect.request([{"role": "user", "content": [*documents, words(dialect, "How long?")]}])
    made = plan(request, room(6000), dialect.api)
    rules.CHECKS[dialect.api](made.request)
    sent = sources_in(made.request, "document")
    assert made.before.sections["retrieval"] > 10_000
    assert [f"BODY{n}." in text(sent) for n in (0, 9, 10, 19)] == [False, True, False, True]
    assert (len(sent) == 20) == cited


@BOTH
def test_a_stored_history_needs_no_stubs_and_cites_nothing_wrongly(dialect):
    stored = compact(conversation(dialect, [("document", [400], False)] * 30), room(5000), dialect.api)
    rules.CHECKS[dialect.api](stored)
    assert all(each.startswith("BODY") for each in sources_in(stored, "document"))
    assert '"title": "BODY' not in text(stored)


@pytest.mark.parametrize("after", [[], [{"cachePoint": {"type": "default"}}]])
def test_a_converse_document_keeps_a_text_block_beside_it(after):
    messages = []
    for n in range(3):
        content = [
            source(CONVERSE, "document", f"d{n}", "Total: 12", False),
            {"text": retrieval(prose(2000, n))},
            *after,
        ]
        messages += [{"role": "user", "content": content}, *CONVERSE.reply("Noted.")]
    made = plan(CONVERSE.request(messages + CONVERSE.user("And now?")), room(6000))
    rules.check_converse(made.request)
    assert (bool(made.cuts), text(made.request).count("cachePoint")) == (True, 3 * len(after))


def test_an_image_that_ends_a_shortened_document_gets_no_text():
    image = {"type": "image", "source": {"type": "url", "url": "http://127.0.0.1:9/a.png"}}
    document = {"type": "document", "source": {"type": "content", "content": [{"type": "text", "text": "One."}, image]}}
    first, last = format_named("anthropic.messages").sources.opening(document, 100, "")["source"]["content"]
    assert (first["text"], last.keys(), "an image omitted" in last["text"]) == ("One.", {"type", "text"}, True)


def test_stubs_do_not_take_the_room_of_the_newest_results():
    messages = ANTHROPIC.user("Find it.")
    for search in range(40):
        messages += ANTHROPIC.step(f"s{search}", "")
        hits = [source(ANTHROPIC, "search_result", f"hit {search}-{n}", prose(900, 5 * search + n)) for n in range(5)]
        messages[-1]["content"][0]["content"] = hits
    sent = text(plan(ANTHROPIC.request(messages), room(13_000)).request)
    assert all(prose(900, 5 * 39 + n) in sent for n in range(5))
