"""Control from the app: overrides, the last call, one budget for many models, and the diff of a plan."""

import asyncio
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from ctxbudget import (
    Budget,
    BudgetExceeded,
    Enforcer,
    InvalidBudget,
    capture,
    last_call,
    override,
    plan,
    retrieval,
    tags,
    wrap,
)
from ctxbudget.config.keys import BudgetKeys, CeilingKeys, ChangedKeys, ModelKeys
from ctxbudget.config.tables import Ceilings, ModelSettings
from tests.conftest import room
from tests.support.dialects import ANTHROPIC, CHAT, GEMINI, agent, prose
from tests.support.provider import Provider, error, send
from tests.support.rig import BUDGET, Rig

SHARED = Budget(
    reserved_output=8000,
    budget={"retrieval": 0.25, "history": 0.5},
    models={"gpt-4": {"reserved_output": 1192, "budget": {"history": 3000}}},
)


def test_replace_lays_keys_over_and_derives_anew_what_was_not_given():
    changed = SHARED.replace(compact_at=0.4, budget={"system": 900, "retrieval": None}, models={"o3": {"window": 9000}})
    assert (changed.compact_to, changed.budget) == (0.22, Ceilings(system=900, history=0.5))
    assert changed.models == {**SHARED.models, "o3": ModelSettings(window=9000)}
    assert SHARED.replace() == SHARED


def test_copies_are_validated():
    copy = SHARED.model_copy(update={"budget": {"history": 2000}})
    assert copy.ceilings_for("o3", 10_000) == {"history": 2000}
    for wrong in (lambda: SHARED.replace(mode="obsrve"), lambda: SHARED.model_copy(update={"mode": "obsrve"})):
        with pytest.raises(InvalidBudget, match="mode: must be"):
            wrong()


@pytest.mark.parametrize("budget", [SHARED, Budget(**json.loads(SHARED.model_dump_json()))], ids=["new", "saved"])
@pytest.mark.parametrize(
    ("model", "reserved", "expected_room", "ceilings"),
    [
        ("gpt-4", 1192, 7000, (1750, 3000)),
        ("gpt-4-0613", 1192, 7000, (1750, 3000)),
        ("gpt-4o", 8000, 120_000, (30_000, 60_000)),
    ],
)
def test_one_budget_serves_models_of_different_sizes(budget, model, reserved, expected_room, ceilings):
    enforcer = Enforcer(budget)
    chunks = "".join(retrieval(prose(300, number)) for number in range(120))
    made = enforcer.preflight({"model": model, "messages": CHAT.user(chunks + "Why?")}, "openai.chat")
    line = enforcer.reconcile(made, {"prompt_tokens": made.after.tokens}).to_json()
    assert (line["room"], line["reserved_output"]) == (expected_room, reserved)
    assert (line["sections"]["retrieval"]["budgeted"], line["sections"]["history"]["budgeted"]) == ceilings
    assert ceilings[0] - 700 < made.after.sections["retrieval"] <= ceilings[0]


def test_a_share_of_one_is_the_whole_room_and_other_whole_numbers_are_tokens():
    budget = room(5000, budget={"history": 1.0, "system": 800.0, "memory": 1, "tools": 0.0})
    assert budget.ceilings_for("m", 5000) == {"history": 5000, "system": 800, "memory": 1, "tools": 0}


def test_an_override_holds_inside_its_block_and_blocks_nest(dialect):
    rig = Rig(dialect, room(50_000, budget={"system": 900}))
    with override(window=3100):
        rig.send()
        rig.assert_trimmed()
        with override(mode="observe", budget={"memory": 50}):
            rig.send()
    rig.send()
    _, observed, plain = rig.records
    assert (observed.room, observed.budget.budget) == (3000, Ceilings(system=900, memory=50))
    assert observed.plan.cuts
    assert rig.provider.bodies[1] == rig.provider.bodies[2]
    assert (plain.room, plain.plan.cuts) == (50_000, ())


def test_an_override_beats_a_models_own_limits():
    request = {"model": "gpt-4", "messages": CHAT.user(prose(600))}
    with override(budget={"history": 100}), pytest.raises(BudgetExceeded, match="ceiling of 100"):
        Enforcer(SHARED).preflight(request, "openai.chat")


def test_a_call_is_recorded_under_the_budget_that_planned_it():
    enforcer = Enforcer(BUDGET)
    with override(mode="observe"):
        made = enforcer.preflight(CHAT.request(CHAT.user("Q")))
    assert enforcer.reconcile(made, {"prompt_tokens": 9}).to_json()["mode"] == "observe"


def test_a_wrong_override_names_its_key():
    with pytest.raises(InvalidBudget, match="Did you mean 'window'"), override(windw=5):
        pass
    with override(window=50), pytest.raises(InvalidBudget, match=r"With override\(window\): reserved_output: 100"):
        Rig(CHAT).send()
    assert last_call() is None


def test_an_override_need_not_suit_models_that_are_not_called():
    rig = Rig(CHAT, room(50_000, models={"o3": {"reserved_output": 32_000}}))
    with override(window=3100):
        rig.send()
    rig.assert_trimmed()


def test_each_task_and_thread_has_its_own_override_and_last_call():
    rig = Rig(ANTHROPIC, room(50_000), is_async=True, provider=Provider(delay=0.01))

    async def task(size):
        with override(window=size + 100):
            await rig.send()
        await asyncio.sleep(0.02)
        return last_call().room

    async def all_tasks():
        return await asyncio.gather(*map(task, sizes))

    sizes = [3000, 4000, 5000, 6000]
    assert asyncio.run(all_tasks()) == sizes
    sync = Rig(CHAT)
    sync.send()
    with override(mode="observe"), ThreadPoolExecutor(1) as thread:
        assert thread.submit(last_call).result() is None
        thread.submit(sync.send).result()
    assert last_call() is sync.records[0]
    assert sync.records[1].budget.mode == "trim"


def test_the_last_call_is_never_a_parents_or_another_tenants():
    rig = Rig(CHAT)

    async def child():
        return last_call()

    async def parent():
        rig.send()
        return last_call(), await asyncio.create_task(child()), await asyncio.to_thread(last_call)

    assert asyncio.run(parent()) == (rig.records[0], None, None)
    with tags(tenant="a"):
        rig.send()
    assert last_call() is rig.records[1]
    with tags(tenant="b"):
        assert last_call() is None


def test_capture_collects_the_calls_of_its_block_and_no_others():
    rig, sync = Rig(ANTHROPIC, is_async=True, provider=Provider(delay=0.01)), Rig(CHAT)

    async def tenant(name):
        with tags(tenant=name), capture() as calls:
            await asyncio.gather(rig.send(), rig.send(), asyncio.to_thread(sync.send))
        await rig.send()
        return [each.tags["tenant"] for each in calls]

    async def both():
        return await asyncio.gather(tenant("a"), tenant("b"))

    with capture() as everything:
        assert asyncio.run(both()) == [["a"] * 3, ["b"] * 3]
        stream = sync.send(stream=True)
    assert len(everything) == 8
    assert list(stream)
    assert everything[8] is sync.records[-1]


def test_the_last_call_says_how_full_the_window_is(dialect):
    client = wrap(Provider().client(dialect), BUDGET)
    send(client, dialect, dialect.request(agent(dialect, 2)))
    assert last_call().fill == last_call().actual / 3000
    stream = iter(send(client, dialect, dialect.request(agent(dialect, 1)), stream=True))
    next(stream)
    assert last_call() is None
    with ThreadPoolExecutor(1) as thread:
        thread.submit(list, stream).result()
    assert last_call().status == "ok"
    with pytest.raises(BudgetExceeded):
        send(client, dialect, dialect.request(dialect.user(prose(4000))))
    assert (last_call().status, last_call().fill) == ("refused", None)


def test_calls_made_by_a_summarizer_or_a_callback_are_not_the_last_call():
    other = Rig(ANTHROPIC)

    def call_another(_):
        other.send()
        return "They searched."

    client = wrap(Provider().client(CHAT), BUDGET, summarizer=call_another, on_call=call_another)
    send(client, CHAT, CHAT.request(agent(CHAT, 60)))
    assert len(other.records) > 1
    assert last_call().api == CHAT.api


def test_wrapping_again_keeps_the_options_that_are_not_given(dialect, tmp_path):
    log = tmp_path / "calls.jsonl"
    rig = Rig(dialect, room(50_000), log=log, tags={"app": "shop"})
    rig.client = wrap(rig.client, BUDGET)
    rig.send()
    rig.assert_trimmed()
    rig.client = wrap(rig.client, BUDGET, log=None, mode="observe")
    rig.send()
    assert [(record.budget.mode, record.tags) for record in rig.records] == [
        ("trim", {"app": "shop"}),
        ("observe", {"app": "shop"}),
    ]
    assert len(log.read_text().splitlines()) == 1


def test_wrapping_again_with_an_enforcer_keeps_the_callbacks_for_that_client_alone():
    rig, enforcer = Rig(CHAT, room(50_000)), Enforcer(BUDGET)
    rig.client = wrap(rig.client, enforcer)
    rig.send()
    enforcer.reconcile(enforcer.preflight(CHAT.request(CHAT.user("Q"))), {"prompt_tokens": 9})
    rig.assert_trimmed()


def test_the_async_side_of_a_wrapped_gemini_client_can_be_wrapped_again():
    records = []
    client = wrap(wrap(Provider().client(GEMINI), room(20), on_call=records.append).aio, BUDGET)
    asyncio.run(client.models.generate_content(model=GEMINI.model, contents=prose(200)))
    assert [(record.status, record.room) for record in records] == [("ok", 3000)]


def test_a_budget_key_given_to_wrap_says_where_it_goes():
    with pytest.raises(InvalidBudget, match=r"budget.replace\(window="):
        wrap(Provider().client(CHAT), BUDGET, window=9000)


@pytest.mark.parametrize("mode", ["trim", "observe"])
def test_a_plan_shows_what_was_cut_and_what_replaced_it(dialect, mode):
    request = dialect.request(agent(dialect, 40), "Be brief.")
    lines = plan(request, room(3000, mode=mode), dialect.api).diff().split("\n")
    if mode == "observe":
        assert lines.pop(0).startswith("Observe mode: all was sent.")
    gone, came = ("\n".join(line for line in lines if line.startswith(sign)) for sign in "-+")
    assert prose(450, 0) in gone
    assert prose(450, 39) not in gone
    assert "TASK" not in gone
    assert "search(" in came
    assert lines[0].startswith("@@ ")
    assert plan(request, room(10**5), dialect.api).diff() == ""


def test_a_diff_names_the_callers_messages_and_has_no_markers():
    chunks = "\n".join([retrieval(prose(900, 1), 0.1), retrieval("Refunds take five days.", 0.9), "When?"])
    diff = plan(CHAT.request(CHAT.user(chunks), "Be brief."), room(500)).diff().split("\n")
    assert diff[:2] == ["@@ messages[1] user", f"- {prose(900, 1)}"]
    assert diff[-2:] == ["  Refunds take five days.", "  When?"]


@pytest.mark.parametrize(("message", "too_long"), [("maximum context length is 900 tokens", True), ("Bad tool", False)])
def test_a_record_says_whether_the_server_found_the_request_too_long(message, too_long):
    rig = Rig(CHAT, room(50_000, mode="observe"))
    rig.provider.queue.append(error(400, message))
    with pytest.raises(Exception, match=message):
        rig.send()
    assert rig.records[0].to_json()["too_long"] is too_long


def test_the_typed_keys_are_those_of_the_budget():
    fields = Budget.model_fields.keys() - {"schema_"}
    assert BudgetKeys.__annotations__.keys() == ChangedKeys.__annotations__.keys() == fields
    assert CeilingKeys.__annotations__.keys() == Ceilings.model_fields.keys()
    assert ModelKeys.__annotations__.keys() == ModelSettings.model_fields.keys()


TYPED = """\
import ctxbudget
good = ctxbudget.Budget(reserved_output=1, budget={"history": 0.5}, models={"m": {"prices": {"prompt": "0.1"}}})
good.replace(retrieval_tools=["search"], max_cost=0.2, budget=good.budget, models=good.models)
ctxbudget.Budget(reserved_ouput=1)
ctxbudget.Budget(reserved_output=1, mode="obsrve")
good.replace(budget={"histroy": 5})
ctxbudget.override(windw=5)
"""


def test_mypy_catches_a_misspelt_key_or_value(tmp_path):
    pytest.importorskip("mypy")
    (app := tmp_path / "app.py").write_text(TYPED)
    shown = subprocess.run([sys.executable, "-m", "mypy", app], capture_output=True, text=True).stdout
    assert {line.split(":")[1] for line in shown.splitlines() if ": error:" in line} == {"4", "5", "6", "7"}
