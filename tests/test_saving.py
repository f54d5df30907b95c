"""The report's saving, against the bills for the same traffic played both ways."""

import pytest

from ctxbudget import Budget, Enforcer, Summary, Usage, plan, retrieval
from tests.conftest import room
from tests.support.caching import play
from tests.support.dialects import ANTHROPIC, CHAT, agent, prose
from tests.support.logs import answer, chat, rewrite
from tests.test_defer_tools import NAMES, load

BOTH = pytest.mark.parametrize("dialect", [CHAT, ANTHROPIC], ids=repr)
SYSTEM = prose(1200, 999)


def agent_run(dialect, steps=40):
    return [dialect.request(agent(dialect, step), SYSTEM) for step in range(steps)]


def long_chat(dialect):
    return [dialect.request(chat(dialect, turn, words=300), "Be brief.") for turn in range(40)]


def changing_prompt(dialect):
    return [dialect.request(agent(dialect, step), f"It is {step} o'clock. {SYSTEM}") for step in range(30)]


def documents_sent_once(dialect):
    def asked(turn):
        history = chat(dialect, turn, words=300)[:-1]
        found = "".join(retrieval(prose(400, 50 * turn + n), 1 / (n + 1)) for n in range(12))
        return dialect.request(history + dialect.user(f"{found} Question {turn}?"), SYSTEM)

    return [asked(turn) for turn in range(25)]


def bills(requests, tmp_path, budget, caches=True, **options):
    """Those for sending everything, observed, and for enforcing the budget."""
    observer = Enforcer(budget.replace(mode="observe"), log=tmp_path / "observed.jsonl")
    enforcer = Enforcer(budget, log=tmp_path / "enforced.jsonl", **options)
    return play(observer, requests, caches=caches), play(enforcer, requests, caches=caches)


@BOTH
@pytest.mark.parametrize(
    ("traffic", "caches"),
    [(agent_run, True), (agent_run, False), (long_chat, True), (changing_prompt, True), (documents_sent_once, True)],
)
def test_the_saving_is_the_difference_between_the_bills(run, tmp_path, dialect, traffic, caches):
    whole, cut = bills(traffic(dialect), tmp_path, room(6000), caches)
    enforced, observed = (
        run("report", tmp_path / f"{name}.jsonl", "--json")["saving"] for name in ("enforced", "observed")
    )
    assert float(enforced["saved"]) == pytest.approx(whole - cut, abs=0.01 * whole)
    # An observer sends nothing that is cut, so it foresees the cuts of local counts, which true ones may move.
    local = play(Enforcer(room(10**6)), [plan(each, room(6000)).request for each in traffic(dialect)], caches=caches)
    assert float(observed["would_save"]) == pytest.approx(whole - local, abs=0.02 * whole)
    assert enforced["would_save"] is observed["saved"] is None


@BOTH
def test_cutting_too_often_has_a_negative_saving_and_says_so(run, tmp_path, dialect):
    whole, cut = bills(agent_run(dialect, 25), tmp_path, room(6000, compact_to=0.78))
    saving = run("report", tmp_path / "enforced.jsonl", "--json")["saving"]
    assert float(saving["saved"]) == pytest.approx(whole - cut, abs=0.01 * whole)
    assert whole < cut
    assert "The saving is negative" in run("report", tmp_path / "enforced.jsonl")


def test_summaries_are_taken_off(run, tmp_path):
    written = Summary("They talked.", "gpt-4o", Usage(input=20_000))
    whole, cut = bills(long_chat(CHAT), tmp_path, room(6000), summarizer=lambda _: written)
    saving = run("report", tmp_path / "enforced.jsonl", "--json")["saving"]
    assert float(saving["saved"]) == pytest.approx(whole - cut, abs=0.01 * whole)
    assert float(saving["summaries"]) > 0.1 * whole


def test_a_price_cliff_that_was_avoided_counts(run, tmp_path):
    messages = chat(CHAT, 30, words=10_000)
    requests = [CHAT.request(messages[:end], model="gemini-2.5-pro") for end in (57, 59, 61)]
    whole, cut = bills(requests, tmp_path, Budget(reserved_output=100, stay_under_price_cliff=True))
    for name, key in (("enforced", "saved"), ("observed", "would_save")):
        saving = run("report", tmp_path / f"{name}.jsonl", "--json")["saving"]
        assert float(saving[key]) == pytest.approx(whole - cut, abs=0.02 * whole)


def test_the_savings_of_filters_add_up(run, log):
    enforcer = Enforcer(room(6000), log=log)
    play(enforcer, agent_run(CHAT, 30), tenant="a")
    play(enforcer, long_chat(ANTHROPIC), tenant="b")
    parts = [float(run("report", log, "--tag", f"tenant={name}", "--json")["saving"]["saved"]) for name in "ab"]
    assert all(parts)
    assert float(run("report", log, "--json")["saving"]["saved"]) == pytest.approx(sum(parts), abs=1e-5)


def test_a_cache_that_had_expired_would_not_have_helped(run, log):
    play(Enforcer(room(6000), log=log), agent_run(CHAT, 30), caches=False)
    quick = run("report", log, "--json")["saving"]["saved"]
    rewrite(log, lambda line, number: line | {"time": f"2026-12-{number + 1:02}T00:00:00Z"})
    assert run("report", log, "--json")["saving"]["saved"] == quick


def test_where_the_log_cannot_support_a_figure_it_says_why(run, log):
    enforcer = Enforcer(room(3000), log=log)
    answer(enforcer, CHAT.request(agent(CHAT, 20), model="my-deployment"))
    enforcer.reconcile(enforcer.preflight(CHAT.request(agent(CHAT, 21))), {"choices": []})
    saving = run("report", log, "--json")["saving"]
    assert (saving["saved"], saving["calls_left_out"]) == (None, 2)
    assert "1 cut call had no usage and 1 cut call had no known price" in saving["text"]
    answer(Enforcer(room(3000), log=log, summarizer=lambda _: "They searched."), CHAT.request(agent(CHAT, 60)))
    saving = run("report", log, "--json")["saving"]
    assert float(saving["saved"]) > 0
    assert "leaves some out" in saving["text"]
    assert "summaries of 1 call, whose cost is not known" in saving["text"]


def finding(run, log, kind):
    return next((each for each in run("report", log, "--json")["findings"] if each["kind"] == kind), None)


@BOTH
def test_a_changing_prompt_costs_what_mending_it_saves(run, log, dialect):
    broken = play(Enforcer(room(10**5), log=log), changing_prompt(dialect))
    mended = play(Enforcer(room(10**5)), agent_run(dialect, 30))
    assert float(finding(run, log, "prompt_changes")["cost"]) == pytest.approx(broken - mended, rel=0.03)


def test_no_caching_costs_what_caching_saves(run, log):
    without = play(Enforcer(room(10**5), log=log), agent_run(ANTHROPIC, 20), caches=False)
    cached = play(Enforcer(room(10**5)), agent_run(ANTHROPIC, 20))
    assert float(finding(run, log, "no_caching")["cost"]) == pytest.approx(without - cached, rel=0.03)


def test_findings_are_ranked_by_cost(run, log):
    enforcer = Enforcer(room(8000), log=log)
    play(enforcer, agent_run(ANTHROPIC, 4), caches=False)
    play(enforcer, changing_prompt(CHAT))
    answer(enforcer, CHAT.request(CHAT.user(prose(9000))))
    answer(enforcer, CHAT.request(CHAT.user("Q"), model="my-deployment"))
    *priced, last = run("report", log, "--json")["findings"]
    costs = [float(each["cost"]) for each in priced]
    assert (priced[0]["kind"], last["kind"], last["cost"]) == ("prompt_changes", "unpriced", None)
    assert costs == sorted(costs, reverse=True)
    assert costs[0] > costs[1] > costs[-1] == 0
    assert "That cost about $0." in priced[0]["text"]


@pytest.mark.parametrize(
    ("keys", "options", "is_found"),
    [({}, {}, True), ({"offer_recall": True}, {}, False), ({}, {"summarizer": lambda _: "Searched."}, False)],
)
def test_history_that_is_dropped_with_no_way_back_is_found(run, log, keys, options, is_found):
    enforcer = Enforcer(room(3000, **keys), log=log, **options)
    for turn in range(25):
        answer(enforcer, CHAT.request(chat(CHAT, turn), tools=[{"type": "function", "function": {"name": "f"}}]))
    found = finding(run, log, "history_dropped")
    assert bool(found) == is_found
    assert not found or ("offer_recall" in found["remedy"] and "summary_model" in found["remedy"])


def test_caching_would_not_pay_for_calls_that_are_hours_apart(run, log):
    play(Enforcer(room(10**5), log=log), agent_run(ANTHROPIC, 10), caches=False)
    rewrite(log, lambda line, number: line | {"time": f"2026-12-01T{number:02}:00:00Z"})
    assert finding(run, log, "no_caching")["cost"] == "0"


def test_no_more_is_saved_than_the_models_window_would_have_cost(run, log):
    record = answer(Enforcer(room(2000), log=log), CHAT.request(agent(CHAT, 100), model="gpt-4"))
    saving = run("report", log, "--json")["saving"]
    assert float(saving["saved"]) == pytest.approx((8192 - record.actual) * 30e-6, rel=0.01)
    assert "1 call would not have fit the model" in saving["text"]


@BOTH
def test_untagged_conversations_that_open_alike_are_not_mixed_up(run, tmp_path, dialect):
    opening = dialect.user("Hello") + dialect.reply("How can I help?")
    requests = [
        dialect.request(opening + chat(dialect, turn, 1000 * seed, 200 + 150 * seed), SYSTEM)
        for turn in range(20)
        for seed in range(3)
    ]
    whole, cut = bills(requests, tmp_path, room(6000))
    saved = run("report", tmp_path / "enforced.jsonl", "--json")["saving"]["saved"]
    assert float(saved) == pytest.approx(whole - cut, abs=0.01 * whole)


@pytest.mark.parametrize("scale", [0.9, 1.1])
def test_an_observed_saving_is_in_the_providers_own_tokens(run, log, scale):
    requests, budget = agent_run(CHAT, 30), room(6000)
    whole = play(Enforcer(budget.replace(mode="observe"), log=log), requests, scale=scale)
    cut = play(Enforcer(budget), requests, scale=scale)
    assert float(run("report", log, "--json")["saving"]["would_save"]) == pytest.approx(whole - cut, abs=0.02 * whole)


def with_many_tools(dialect, *, loads):
    """An agent that turns to another server every fourth step."""
    messages, requests = dialect.user("TASK"), []
    for step in range(16):
        requests.append(dialect.request(messages, SYSTEM, tools=NAMES))
        tool = NAMES[1 + step // 4 * 20]
        if loads and not step % 4:
            messages = messages + load(dialect, step, tool)
            requests.append(dialect.request(messages, SYSTEM, tools=NAMES))
        messages = messages + dialect.step(f"c{step}", prose(300, step), tool)
    return requests


@BOTH
def test_the_saving_from_deferred_tools_is_net_of_the_calls_that_load_them(run, tmp_path, dialect):
    budget = room(100_000, defer_tools=True, budget={"tools": 10_000})
    whole = play(Enforcer(room(100_000)), with_many_tools(dialect, loads=False))
    cut = play(Enforcer(budget, log=tmp_path / "calls.jsonl"), with_many_tools(dialect, loads=True))
    report = run("report", tmp_path / "calls.jsonl", "--json")
    assert float(report["saving"]["saved"]) == pytest.approx(whole - cut, abs=0.02 * whole)
