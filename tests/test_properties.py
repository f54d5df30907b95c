"""What holds for every conversation and every budget."""

import copy
import json
from unittest import mock

from hypothesis import given, settings
from hypothesis import strategies as st

from ctxbudget import BudgetExceeded, Enforcer, count, memory, pinned, plan, retrieval
from ctxbudget.counters.local import read_request
from ctxbudget.policies import replay
from ctxbudget.policies.candidates import Candidates
from tests.conftest import room
from tests.support.dialects import DIALECTS, prose, text
from tests.support.provider import Provider
from tests.support.rules import CHECKS, alternates

sizes = st.sampled_from([1, 8, 60, 250, 900])
scores = st.none() | st.floats(0, 1)
chunks = st.lists(st.tuples(sizes, scores), max_size=3)
steps = st.lists(
    st.tuples(st.sampled_from(["search", "docs", "ledger"]), st.lists(sizes, min_size=1, max_size=3)), max_size=4
)
turns = st.lists(st.tuples(sizes, chunks, st.sampled_from(["", "pin", "memory"]), steps), min_size=1, max_size=6)
ceiling = st.none() | st.integers(100, 3000)
budgets = st.builds(
    room,
    st.integers(300, 7000),
    budget=st.fixed_dictionaries({"retrieval": ceiling, "tool_results": ceiling, "history": ceiling}),
    compact_at=st.sampled_from([0.5, 0.8, 1.0]),
    keep_tool_results=st.integers(0, 4),
    retrieval_tools=st.just(["docs"]),
    protected_tools=st.sampled_from([[], ["ledger"]]),
)


def documents(found, label):
    return "".join(retrieval(f"DOC{label}-{n} {prose(size, n)}", score) + "\n" for n, (size, score) in enumerate(found))


def build(dialect, script, system_chunks):
    """Gives the request, and the texts that must survive any cut."""
    messages, kept, remembered = [], ["SYSTEM rules", "END of rules"], []
    for turn, (size, found, mark, work) in enumerate(script):
        question = f"ASK{turn} {prose(size, turn)}"
        extra = {"": "", "pin": pinned("PINNED fact"), "memory": memory(f"MEMORY{turn} fact")}[mark]
        kept += ["PINNED fact"] * (mark == "pin")
        remembered = [f"MEMORY{turn} fact"] if mark == "memory" else remembered
        messages += dialect.user(documents(found, turn) + question + "\n" + extra)
        for step, (name, results) in enumerate(work):
            texts = {
                f"c{turn}_{step}_{n}": f"{name}{turn}{step}{n} {prose(words, n)}" for n, words in enumerate(results)
            }
            if name == "docs" and step % 2:
                texts = {i: documents([(len(t) // 12, None), (30, None)], i) + "tail" for i, t in texts.items()}
            messages += dialect.calls(list(texts), name) + dialect.results(texts, name)
        if turn < len(script) - 1:
            messages += dialect.reply(f"SAY{turn} {prose(size, -turn)}")
    system = f"SYSTEM rules\n{documents(system_chunks, 's')}END of rules"
    return dialect.request(messages, system, ("search", "docs", "ledger")), [*kept, *remembered, question]


@given(st.sampled_from(DIALECTS), turns, chunks, budgets)
def test_a_plan_fits_and_is_valid_or_is_refused(dialect, script, system_chunks, budget):
    request, kept = build(dialect, script, system_chunks)
    original = copy.deepcopy(request)
    try:
        result = plan(request, budget, dialect.api)
    except BudgetExceeded as error:
        result = error
    assert request == original
    if isinstance(result, BudgetExceeded):
        assert result.tokens > result.limit
        return
    CHECKS[dialect.api](result.request)
    assert alternates(result.request)
    sent, sections, ceilings = text(result.request), result.after.sections, budget.budget
    assert all(each in sent for each in kept)
    assert "[[ctxbudget" not in sent
    assert result.request["tools"] == request["tools"]
    recount = count(result.request, dialect.api)
    assert abs(recount.tokens - result.after.tokens) <= 3 * sent.count("tail")
    assert max(result.after.upper, recount.upper - 3 * sent.count("tail")) <= result.room
    assert sum(sections.values()) == result.after.tokens
    assert sections["retrieval"] <= (ceilings.retrieval or 10**9)
    assert sections["tool_results"] <= (ceilings.tool_results or 10**9)
    assert sections["history"] + sections["tool_results"] * (not ceilings.tool_results) <= (ceilings.history or 10**9)
    if budget.protected_tools:
        assert sent.count('"ledger') == text(request).count('"ledger')
    assert bool(result.cuts) == (result.request != plan(request, room(10**6), dialect.api).request)
    assert plan(json.loads(json.dumps(request)), budget, dialect.api).request == result.request


@given(st.sampled_from(DIALECTS), turns, budgets)
def test_a_call_that_makes_no_new_cut_extends_the_one_before(dialect, script, budget):
    request, _ = build(dialect, script, [])
    longer = {**request, dialect.key: request[dialect.key] + dialect.step("next", prose(40))}
    try:
        earlier, later = plan(request, budget, dialect.api), plan(longer, budget, dialect.api)
    except BudgetExceeded:
        return
    if not any(cut.new for cut in later.cuts):
        sent = earlier.request[dialect.key]
        assert later.request[dialect.key][: len(sent)] == sent


@given(st.sampled_from(DIALECTS), turns, st.integers(0, 400))
def test_only_what_cannot_be_cut_is_a_reason_to_refuse(dialect, script, spare):
    request, _ = build(dialect, script, [])
    size, _, _, work = script[-1]
    last = [(name, [1] * len(results)) for name, results in work[-1:]]
    least, _ = build(dialect, [(1, [], "pin", []), (size, [], "memory", last)], [])
    budget = room(count(least, dialect.api).upper + 250 + spare, retrieval_tools=["docs"])
    assert plan(request, budget, dialect.api).after.upper <= budget.room("")


@given(st.sampled_from(DIALECTS), turns, chunks, budgets, st.sampled_from([0.8, 1, 1.3]))
@settings(max_examples=settings.default.max_examples // 2)
def test_an_enforcer_that_learns_sends_valid_requests_that_keep_what_must_stay(dialect, script, found, budget, scale):
    enforcer, provider = Enforcer(budget), Provider(scale=scale, alternating=True)
    for length in range(1, len(script) + 1):
        request, kept = build(dialect, script[:length], found)
        try:
            made = enforcer.preflight(request, dialect.api)
        except BudgetExceeded as error:
            made = error
        if isinstance(made, BudgetExceeded):
            assert made.tokens > made.limit
            continue
        assert made.after.upper <= made.room
        assert all(each in text(made.request) for each in kept)
        enforcer.reconcile(made, provider.answer(made.request, dialect.api, dialect.model, "").json())


@given(st.sampled_from(DIALECTS), turns, chunks, budgets)
@settings(max_examples=settings.default.max_examples // 4)
def test_going_on_from_the_last_replay_gives_what_a_fresh_one_gives(dialect, script, system_chunks, budget):
    """The opening makes the conversation long enough to be resumed, and too big to need no cut."""
    opening = [(900, [], "", [("search", [900] * 3)] * 3), *[(1, [], "", [])] * (replay.RESUMABLE_FROM // 2)]
    request, _ = build(dialect, [*opening, *script, (1, [], "", [("search", [8])] * 2)], system_chunks)
    groups = read_request(request, dialect.api, None, budget).conversation.groups()
    ends = [group.start - 1 for group in groups if group.kind == "model" and group.start > replay.RESUMABLE_FROM]

    def outcome(end):
        try:
            made = plan({**request, dialect.key: request[dialect.key][:end]}, budget, dialect.api)
        except BudgetExceeded as error:
            return str(error)
        return made.request, made.cuts, made.after

    replay.finished.clear()
    with mock.patch.object(Candidates, "copy", autospec=True, side_effect=Candidates.copy) as resuming:
        resumed = list(map(outcome, ends))
    assert resuming.call_count >= len(ends) - 1 > 1
    for end, expected in zip(ends, resumed, strict=True):
        replay.finished.clear()
        assert outcome(end) == expected
