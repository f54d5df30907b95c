"""A budget suggested from half of some traffic is safe to enforce on the other half."""

import json
import random

import pytest

from ctxbudget import Budget, Enforcer, memory, plan, retrieval
from tests.conftest import room
from tests.support.dialects import ANTHROPIC, CHAT, agent, prose
from tests.support.logs import answer, chat, write_log
from tests.support.provider import Provider
from tests.support.rig import Rig

OBSERVE = Budget(reserved_output=1000, mode="observe")


def length(draw, typical):
    """What people type has a long tail."""
    return min(int(typical * draw.lognormvariate(0, 1.3)) + 1, 6000)


def rag(draw):
    chunks = "".join(retrieval(prose(300, draw.randrange(99)), draw.random()) for _ in range(draw.randint(2, 8)))
    return CHAT.request(CHAT.user(chunks + prose(length(draw, 15))), prose(300) + memory(prose(length(draw, 20))))


def chats(draw):
    messages = chat(ANTHROPIC, draw.randrange(150), words=300)[:-1] + ANTHROPIC.user(prose(length(draw, 60)))
    return ANTHROPIC.request(messages, prose(800))


def agents(draw):
    return CHAT.request(agent(CHAT, draw.randrange(60), 900), prose(draw.randint(500, 1500)))


def small_and_large_models(draw):
    if draw.random() < 0.5:
        return agents(draw)
    return CHAT.request(CHAT.user(prose(min(length(draw, 400), 5000))), model="gpt-4")


@pytest.mark.parametrize("percentile", [100, 50])
@pytest.mark.parametrize("traffic", [rag, chats, agents, small_and_large_models])
def test_half_of_a_log_gives_a_budget_that_refuses_none_of_the_rest(run, log, traffic, percentile):
    draw, enforcer = random.Random(7), Enforcer(OBSERVE, log=log)
    seen, unseen = ([traffic(draw) for _ in range(30)] for _ in range(2))
    for request in seen:
        answer(enforcer, request)
    keys = run("suggest", log, "--percentile", percentile, "--json")["budget"]
    assert keys["budget"].keys() <= {"retrieval", "tool_results"}
    cut, cut_later = (sum(bool(plan(each, Budget(**keys)).cuts) for each in half) for half in (seen, unseen))
    assert (cut, cut_later <= 3) == (0, True) if percentile == 100 else cut <= 15
    if percentile == 50 and traffic in (chats, agents):
        assert cut >= 10


def test_what_is_suggested_stops_a_runaway(run, log):
    draw, enforcer = random.Random(1), Enforcer(OBSERVE, log=log)
    for _ in range(20):
        answer(enforcer, rag(draw))
    budget = Budget(**run("suggest", log, "--json")["budget"])
    flood = CHAT.request(CHAT.user("".join(retrieval(prose(300, number)) for number in range(200)) + "Why?"))
    assert plan(flood, budget).after.tokens < 5000
    assert plan(CHAT.request(chat(CHAT, 400)), budget).after.tokens < 40_000


def test_a_long_reply_of_a_large_model_leaves_a_small_one_its_room(run, log):
    enforcer = Enforcer(OBSERVE, log=log)
    answer(enforcer, CHAT.request(CHAT.user("Q"), model="gpt-4"))
    enforcer.reconcile(
        enforcer.preflight(CHAT.request(CHAT.user("Q"))), {"prompt_tokens": 9, "completion_tokens": 9000}
    )
    budget = Budget(**run("suggest", log, "--json")["budget"])
    assert (budget.reserved_output, budget.room("gpt-4")) == (14_000, 7192)


@pytest.mark.parametrize("scale", [1, 0.3], ids=["whole", "truncated"])
def test_an_unknown_model_gets_no_more_than_it_is_known_to_take(run, log, scale):
    rig = Rig(CHAT, room(20_000, mode="observe"), provider=Provider(scale=scale), log=log)
    rig.client.chat.completions.create(model="my-llama", messages=agent(CHAT, 30))
    rig.send()
    budget = Budget(**run("suggest", log, "--json")["budget"])
    if scale == 1:
        assert budget.room("my-llama") == 20_000 < budget.room(CHAT.model)
    else:
        assert budget.room("my-llama") <= rig.records[0].actual


def test_another_budgets_remaining_keys_are_kept(run, log, tmp_path):
    write_log(log, room(10**5, mode="observe"))
    (base := tmp_path / "base.toml").write_text('reserved_output = 9\nmode = "observe"\nretrieval_tools = ["find"]\n')
    assert "window: " in run("suggest", log, "--budget", base, "-o", tmp_path / "budget.json")
    budget = Budget.load(tmp_path / "budget.json")
    assert (budget.mode, budget.retrieval_tools, budget.reserved_output) == ("trim", ("find",), 1000)


def test_a_models_own_reserve_does_not_eat_the_suggested_room(run, log, tmp_path):
    write_log(log, room(10**5, mode="observe"))
    keys = {"reserved_output": 9, "budget": {"system": 50}, "models": {CHAT.model: {"reserved_output": 60_000}}}
    (base := tmp_path / "base.json").write_text(json.dumps(keys))
    suggested = run("suggest", log, "--budget", base, "--json")
    assert Budget(**suggested["budget"]).room(CHAT.model) > 32_000
    assert suggested["reasons"]["budget.system"].startswith("50, as it was")


def test_a_limit_that_the_server_stated_becomes_the_models_window_and_is_pointed_out(run, log):
    rig = Rig(CHAT, room(20_000), provider=Provider(limit=5000), log=log)
    for steps in (2, 14):
        rig.client.chat.completions.create(model="my-llama", messages=agent(CHAT, steps))
    suggested = run("suggest", log, "--json")
    assert suggested["budget"]["models"]["my-llama"]["window"] == 5000
    assert "a room of only 4,900" in suggested["reasons"]["models.my-llama"]


def test_a_files_own_ceilings_on_system_and_tools_are_kept(run, log, tmp_path):
    write_log(log, room(10**5, mode="observe"))
    (base := tmp_path / "base.toml").write_text(
        "window = 5009\nreserved_output = 9\nbudget = {system = 900, tools = 0.1, history = 50}"
    )
    assert (
        run("suggest", log, "--budget", base, "--json")["budget"]["budget"].items()
        >= {"system": 900, "tools": 500}.items()
    )
    assert "the earlier ceiling of 50 is left out" in run("suggest", log, "--budget", base)
