"""Histories that an app stores, and goes on from."""

import asyncio
import copy
import itertools
import json
import re
from pathlib import Path

import pytest
from hypothesis import example, given, settings

from ctxbudget import (
    BudgetExceeded,
    Enforcer,
    InvalidBudget,
    compact,
    count,
    memory,
    pinned,
    plan,
    recall_tool,
    retrieval,
    summarize_with,
)
from tests.conftest import room
from tests.support.dialects import CHAT, chat, prose, text
from tests.support.provider import Provider
from tests.support.rules import CHECKS, alternates
from tests.support.scripts import Turn, by_role, dialects, turns
from tests.test_keeping import CODE, working
from tests.test_properties import LABEL, drawn, quoted, shapes
from tests.test_summaries import Writer

BUDGET = room(6000)


def played(dialect, additions, shorten=None):
    """What is sent at each call, when the history that `compact` gives is stored as JSON."""
    history, sent = [], []
    for added in additions:
        request = dialect.request(history + added, "Be brief.")
        request = (shorten or (lambda each, api: compact(each, BUDGET, api)))(request, dialect.api)
        history = [each for each in json.loads(text(request[dialect.key])) if each.get("role") != "system"]
        made = plan(request, BUDGET, dialect.api)
        assert not made.cuts
        Provider(alternating=True).answer(made.request, dialect.api, dialect.model, "")
        sent.append(made.request[dialect.key])
    return sent, history


def a_run(dialect, steps):
    refund = dialect.step("r", "Error: the card has expired.", "refund", {"order": "A-4471"}, "It was charged twice.")
    work = working(dialect, steps)
    return [dialect.user("TASK"), refund, *(work[n : n + 2] for n in range(0, len(work), 2))]


def test_a_stored_history_stays_bounded_and_changes_only_at_cuts(dialect):
    sent, history = played(dialect, a_run(dialect, 120))
    cuts = sum(later[: len(earlier)] != earlier for earlier, later in itertools.pairwise(sent))
    assert 5 < cuts < 31  # A cut frees 36% of the room, which is four of these steps.
    assert count(dialect.request(history), dialect.api).upper <= 6000


def test_each_recap_takes_in_the_last_and_its_counts_stay_true(dialect):
    _, history = played(dialect, a_run(dialect, 60))
    results = "\n".join(each for role, each in by_role(history) if role == "result")
    assert re.search(r'> refund\(order="A-4471"\) \[step 1\]\n\| .*Error: the card has expired', results)
    (omitted,) = re.findall(r"Recap of \d+ of the (\d+)", results)
    assert re.findall(r"with (\d+) tool calls", text(history)) == [omitted]
    assert int(omitted) + len(re.findall(r'"k\d+"', text(history))) // 2 == 61
    assert text(history).count("Earlier messages were omitted") == 1
    assert not re.search(r"\| \[(Recap|Result of)|\[Step \d+\] \[Step", text(history))


def test_markers_are_kept_and_still_count():
    rule, fact = pinned("Answer in French."), memory("She is on the annual plan.")
    first = CHAT.user(f"Hello {prose(300)}") + CHAT.reply("Hi") + CHAT.user(f"{prose(300)} {rule} {fact}")
    later = [CHAT.reply(prose(100, n)) + CHAT.user(f"{retrieval(prose(50, n))} {prose(150, n)}") for n in range(90)]
    sent, history = played(CHAT, [first, *later])
    assert (text(history).count(rule), text(history).count(fact)) == (1, 1)
    assert history[-1] == later[-1][-1]
    assert ("Answer in French." in text(sent[-1]), "[[ctxbudget" in text(sent[-1])) == (True, False)


def test_the_persons_messages_stay_apart_and_the_count_of_the_rest_adds_up():
    messages = chat(CHAT, 150, 60)
    _, history = played(CHAT, [messages[:1], *(messages[n : n + 2] for n in range(1, 301, 2))])
    assert all(each in messages for each in history if "ASK" in each["content"])
    assert sum(each in messages for each in history) + omitted_in(history) == 301
    assert not any("SAY" in each for role, each in by_role(history) if role == "user")


def omitted_in(history):
    return sum(map(int, re.findall(r"(?:window: |\[|Excerpts from )(\d+) message", text(history))))


def test_an_agent_that_writes_its_commands_as_text_keeps_their_order_and_their_count():
    steps = [
        CHAT.reply(f"```bash\ncat f{n}.py\n```") + CHAT.user(f"<output>\n{CODE[n * 30 :][:900]}\n</output>")
        for n in range(130)
    ]
    _, history = played(CHAT, [CHAT.user("TASK"), *steps])
    shown = [(int(step), int(file)) for step, file in re.findall(r"\[Step (\d+)\] ```bash\\ncat f(\d+)", text(history))]
    assert len(shown) > 3
    assert all(a < c and b < d for (a, b), (c, d) in itertools.pairwise(shown))
    assert 2 * sum(step[0] in history for step in steps) + omitted_in(history) == 260


def test_a_history_is_compacted_without_a_summary_that_max_cost_rules_out():
    summarizer = summarize_with(Provider().client(CHAT), "unheard-of")
    stored = Enforcer(BUDGET.replace(max_cost=1), summarizer=summarizer).compact(CHAT.request(chat(CHAT, 100)))
    assert count(stored).upper < 6000


def test_an_enforcer_with_a_summary_model_and_no_client_says_so():
    with pytest.raises(InvalidBudget, match="summarize_with"):
        Enforcer(BUDGET.replace(summary_model="same")).compact(CHAT.request(chat(CHAT, 1)))


def test_an_enforcer_folds_the_stored_summary_into_the_next(dialect):
    enforcer, messages = Enforcer(BUDGET, summarizer=(writer := Writer())), chat(dialect, 80)
    _, history = played(dialect, [messages[:1], *(messages[n : n + 2] for n in range(1, 161, 2))], enforcer.compact)
    assert re.findall(r"SUMMARY\d+", text(history)) == [f"SUMMARY{len(writer.given)}"]
    assert all(f"SUMMARY{number}." in given for number, given in enumerate(writer.given[1:], 1))
    assert "".join(writer.given).count("SAY3:") == 1
    assert "User: [Earlier" not in "".join(writer.given)


def test_without_a_summarizer_a_stored_summary_stays():
    stored = Enforcer(BUDGET, summarizer=Writer()).compact(CHAT.request(chat(CHAT, 40)))["messages"]
    assert "SUMMARY" in text(compact(CHAT.request(stored + working(CHAT)), BUDGET))


def test_a_summary_that_fails_loses_nothing_and_one_that_is_paid_for_is_recorded():
    records, request = [], CHAT.request(chat(CHAT, 26))
    enforcer = Enforcer(BUDGET, summarizer=Writer(OSError()), on_call=records.append)
    assert enforcer.compact(request) == request
    assert "SUMMARY" in text(asyncio.run(enforcer.acompact(request)))
    assert [(each.events[-1], bool(each.summaries), each.cost) for each in records] == [
        ("compact", False, 0),
        ("compact", True, 0),
    ]


def test_only_the_history_changes_and_no_note_offers_what_is_gone():
    request = CHAT.request(CHAT.user("TASK") + working(CHAT), retrieval(prose(9000)))
    request["tools"].append(recall_tool(CHAT.api))
    original, stored = copy.deepcopy(request), compact(request, BUDGET.replace(max_cost=1))
    assert request == original
    assert {**stored, "messages": stored["messages"][:1]} == {**request, "messages": request["messages"][:1]}
    assert "omitted" in text(stored["messages"])
    assert not re.search(r"\bref\b", text(stored["messages"]))
    assert compact(request, BUDGET.replace(mode="observe")) == request
    with pytest.raises(BudgetExceeded):
        compact(CHAT.request(CHAT.user(prose(9000))), BUDGET)


def test_a_history_that_an_earlier_release_stored_is_known_for_ours():
    stored = json.loads(Path(__file__).with_name("data").joinpath("compacted-history.json").read_text())
    later = compact(CHAT.request(stored + working(CHAT, 30)), BUDGET)["messages"]
    assert [text(later).count(each) for each in ("[Recap of", "> refund(", "SUMMARY")] == [1] * 3
    assert "window: 1 message" not in text(later)


_TIGHT = {"share": 0.0, "compact_at": 0.5, "keep_tool_results": 0, "protected_tools": []}


@given(dialects, turns, shapes)
@example(CHAT, [Turn(70, [(60, None)], "", []), Turn(1, [], "", [])], _TIGHT | {"ceilings": {"history": 0}})
@settings(max_examples=settings.default.max_examples // 2)
def test_compacting_twice_keeps_a_request_valid_and_every_word_in_its_role(dialect, turns, shape):
    script, budget = drawn(dialect, turns, [], shape)
    allowed = {"PERSON": {"user"}, "MODEL": {"model"}, "TOOL": {"result"}, "WRITTEN": {"call", "result"}}
    request = compact(script.request(), budget, dialect.api)
    request[dialect.key] = request[dialect.key] + script.like_the_rest(working(dialect, 12))
    made = plan(compact(request, budget, dialect.api), budget, dialect.api)
    CHECKS[dialect.api](made.request)
    assert alternates(made.request) or not alternates(script.request())
    assert all(each in text(made.request) for each in script.kept)
    for role, each in quoted(made):
        assert all(role in allowed[speaker] for speaker, _, _ in LABEL.findall(each)), (role, each)


def test_excerpts_of_one_result_are_not_told_as_different_results():
    history, failure = CHAT.user("TASK"), f"ERROR: denied E42\n{prose(150)}"
    for n in range(50):
        step = (
            CHAT.step(f"c{n}", prose(300, n), "read", {"query": f"f{n}"})
            if n % 3
            else CHAT.step(f"c{n}", failure, "poll")
        )
        history = compact(CHAT.request(history + step), room(2000))["messages"]
    assert re.search(r"poll\(.*made \d+ times", text(history))
    assert not re.search(r"made \d+ times, \d", text(history))
