"""Caps on many calls, through wrapped clients and on each store."""

import asyncio
import contextlib
import gc
import hashlib
import pickle
import re
import signal
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from decimal import Decimal

import httpx2
import pytest

import ctxbudget
from ctxbudget import Budget, BudgetExceeded, CapReached, Enforcer, InvalidBudget, StoreUnavailable, tags
from ctxbudget.budget.caps import reservations
from ctxbudget.config.caps import Cap
from ctxbudget.formats.rejections import read_rejection
from tests.conftest import room
from tests.support.dialects import ANTHROPIC, CHAT, GEMINI, agent, chat, prose, text
from tests.support.provider import URL, Provider, error, send
from tests.support.rig import Rig
from tests.test_proxy import eventually

HELLO = CHAT.request(CHAT.user("Hi"))
USAGE = {"prompt_tokens": 100, "completion_tokens": 10}


def capped(*caps, **keys):
    return room(3000, caps=caps, **keys)


def spent(enforcer):
    return [(use.spent, use.reserved) for use in enforcer.spend()]


def call(enforcer, usage=USAGE, **labels):
    with tags(**labels):
        return enforcer.reconcile(enforcer.preflight(HELLO), usage)


def calls_until_refused(enforcer, **labels):
    for number in range(50):
        try:
            call(enforcer, **labels)
        except CapReached:
            return number
    return None


@pytest.fixture(params=["memory", "sqlite", "redis"])
def store(request, tmp_path):
    if request.param == "redis":
        return request.getfixturevalue("redis_server")[0]
    return f"sqlite:///{tmp_path}/store.db" if request.param == "sqlite" else None


@pytest.fixture
def sqlite(tmp_path):
    return f"sqlite:///{tmp_path}/store.db"


@pytest.mark.parametrize("stream", [False, True])
def test_a_cost_cap_is_used_up_and_never_passed_and_no_prompt_is_cut_for_it(dialect, stream):
    rig, messages = Rig(dialect, capped({"max_cost": "0.05"})), dialect.user(prose(500))

    def run_away():
        while True:
            reply = rig.send(messages, stream=stream)
            assert list(reply) if stream else reply

    with pytest.raises(CapReached, match=r"cost stands at \$0.04\d+ of \$0.05, for all calls.*never resets") as raised:
        run_away()
    *sent, refused = rig.records
    assert Decimal("0.045") < sum(each.cost for each in sent) == raised.value.spent <= Decimal("0.05")
    assert (refused.status, refused.stop, refused.plan, len(rig.provider.bodies)) == (
        "refused",
        raised.value,
        None,
        len(sent),
    )
    assert all(not each.plan.cuts and each.plan.terms.max_output == 100 for each in sent)
    assert sum("cap_warning: cost" in each.events for each in sent) == 1
    assert sent[-1].caps[0].left == Decimal("0.05") - raised.value.spent
    assert not isinstance(raised.value, BudgetExceeded)
    assert read_rejection(400, str(raised.value), {}) is None
    assert vars(pickle.loads(pickle.dumps(raised.value))) == vars(raised.value)


def test_each_value_of_a_tag_has_its_own_allowance_and_untagged_calls_share_one(store):
    enforcer = Enforcer(capped({"per": "tenant", "max_calls": 3}, {"max_calls": 8}), store=store)
    assert [calls_until_refused(enforcer, **each) for each in ({"tenant": "a"}, {"user": 1}, {"user": 2})] == [3, 3, 0]
    assert calls_until_refused(enforcer, tenant="b\ud800*") == 2
    assert spent(enforcer) == [(8, 0), (3, 0), (3, 0), (2, 0)]


def test_threads_that_race_get_no_more_than_the_cap(store):
    enforcer = Enforcer(capped({"max_calls": 40}), store=store)
    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(lambda _: calls_until_refused(enforcer), range(8))) == 40


def test_a_hold_that_lapses_counts_as_spent_and_a_late_settlement_still_counts(store, monkeypatch):
    enforcer, start = Enforcer(capped({"max_tokens": 600}), store=store), time.time()
    plans = [enforcer.preflight(HELLO | {"max_tokens": 100}) for _ in range(2)]
    prompt = plans[0].after.upper
    with pytest.raises(CapReached, match="200 reserved for calls under way"):
        enforcer.preflight(HELLO)
    monkeypatch.setattr(time, "time", lambda: start + 100)
    assert spent(enforcer) == [(2 * (prompt + 100), 0)]
    for each in (*plans, plans[0]):
        enforcer.reconcile(each, USAGE)
    assert spent(enforcer) == [(220, 0)]


def test_the_hold_of_a_live_call_is_renewed_and_that_of_a_dropped_plan_is_not(store, monkeypatch):
    monkeypatch.setattr(reservations, "_RENEWAL_SECONDS", 0)
    monkeypatch.setattr(reservations, "_TICK_SECONDS", 0.01)
    enforcer, start = Enforcer(capped({"max_tokens": 9000}), store=store), time.time()
    live = enforcer.preflight(HELLO | {"max_tokens": 100})
    enforcer.preflight(HELLO | {"max_tokens": 1000})
    gc.collect()
    monkeypatch.setattr(time, "time", lambda: start + 50)
    time.sleep(0.5)
    monkeypatch.setattr(time, "time", lambda: start + 100)
    assert spent(enforcer) == [(2 * live.after.upper + 1000, 100)]


def test_the_warning_comes_once_among_all_who_share_a_store(store):
    first = Enforcer(capped({"max_calls": 10}), store=store)
    second = Enforcer(first.budget, store=store or first.store)
    assert [bool(call(each).events) for each in (first, second) * 5] == [False] * 7 + [True, False, False]


@pytest.mark.parametrize(
    ("period", "zone", "now", "resets"),
    [
        ("day", "Asia/Tokyo", "2026-03-01T14:59Z", "2026-03-01T15:00Z"),
        ("day", "America/New_York", "2026-03-08T05:00Z", "2026-03-09T04:00Z"),
        ("hour", "America/New_York", "2026-11-01T05:30Z", "2026-11-01T06:00Z"),
        ("hour", "America/New_York", "2026-11-01T06:30Z", "2026-11-01T07:00Z"),
        ("hour", "Asia/Kolkata", "2026-01-01T00:00Z", "2026-01-01T00:30Z"),
        ("week", "UTC", "2026-12-28T00:00Z", "2027-01-04T00:00Z"),
        ("month", "UTC", "2026-01-31T12:00Z", "2026-02-01T00:00Z"),
        ("month", "Europe/Paris", "2026-12-31T22:59Z", "2026-12-31T23:00Z"),
    ],
)
def test_periods_follow_the_calendar(period, zone, now, resets):
    cap = Cap(period=period, timezone=zone, max_calls=1)
    assert cap.next_reset(datetime.fromisoformat(now).timestamp()) == datetime.fromisoformat(resets)


def test_a_cap_outlasts_a_restart_and_a_new_limit_and_resets_with_its_period(sqlite, monkeypatch):
    noon = datetime(2027, 1, 5, 12, tzinfo=UTC).timestamp()
    monkeypatch.setattr(time, "time", lambda: noon)
    assert calls_until_refused(Enforcer(capped({"period": "day", "max_calls": 2}), store=sqlite)) == 2
    enforcer = Enforcer(capped({"period": "day", "max_calls": 3}), store=sqlite)
    assert calls_until_refused(enforcer) == 1
    with pytest.raises(CapReached, match="resets at 2027-01-06 00:00 UTC"):
        call(enforcer)
    monkeypatch.setattr(time, "time", lambda: noon + 12 * 3600)
    assert calls_until_refused(enforcer) == 3


def test_a_period_needs_a_lasting_store_wherever_it_is_written():
    caps = {"caps": [{"period": "day", "max_calls": 1}]}
    for budget in (room(900, **caps), room(900, tags={"tenant": {"a": caps}})):
        with pytest.raises(InvalidBudget, match="sqlite:///"):
            Enforcer(budget)
    with pytest.raises(InvalidBudget, match="sqlite:///"), ctxbudget.override(**caps):
        call(Enforcer(room(900)))


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"caps": [{"per": "tenant"}]}, "caps.0: a cap needs"),
        ({"caps": {"max_calls": 1}}, r"\[\[caps\]\]"),
        ({"caps": [{"max_call": 1}]}, "Did you mean 'max_calls'"),
        ({"caps": [{"max_calls": 1, "timezone": "../x"}]}, "IANA"),
        ({"tags": {"tenant": {"a": {"windw": 1}}}}, "tags.tenant.a.windw: unknown key. Did you mean 'window'"),
        ({"tags": {"tenant": {"a": {"tags": {}}}}}, "cannot be nested"),
        ({"tags": {"tenant": "a"}}, "tags.tenant: must be an object"),
    ],
)
def test_a_mistake_names_its_key(keys, words):
    with pytest.raises(InvalidBudget, match=words):
        room(900, **keys)


def test_a_tag_gets_its_own_keys_and_caps_but_no_way_around_the_cap_on_all(tmp_path):
    (path := tmp_path / "budget.toml").write_text("""
        window = 3100
        reserved_output = 100
        caps = [{per = "tenant", max_calls = 2, max_tokens = 9000}, {max_calls = 12}]
        [tags.tenant.acme]
        window = 9100
        caps = [{max_calls = 5}]
        [tags.tenant.big]
        caps = [{max_calls = 99}, {per = "user", max_calls = 3}]
    """)
    enforcer = Enforcer(Budget.load(path))
    assert (call(enforcer, tenant="acme").room, call(enforcer, tenant="other").room) == (9000, 3000)
    callers = [{"tenant": "acme"}, {"tenant": "other"}, {"tenant": "big", "user": 1}, {"tenant": "big", "user": 2}]
    assert [calls_until_refused(enforcer, **each) for each in callers] == [4, 1, 3, 2]
    assert {use.limit for use in enforcer.spend() if use.owner == {"tenant": "acme"}} == {5, 9000}


def test_each_key_has_its_own_allowance_and_is_not_written_down(log):
    rig = Rig(CHAT, capped({"per": "key", "max_calls": 1}), log=log)
    for key in ("secret-one", "secret-two"):
        with tags(key="mine"):
            rig.client.with_options(api_key=key).chat.completions.create(**HELLO)
    with pytest.raises(CapReached):
        rig.client.chat.completions.create(**HELLO, extra_headers={"Authorization": "Bearer secret-one"})
    assert "secret" not in log.read_text()


def test_a_model_with_no_price_is_refused_under_a_cap_on_cost_alone():
    with pytest.raises(InvalidBudget, match="Give its `prices`"):
        Enforcer(capped({"max_cost": 1})).preflight(HELLO | {"model": "mine"})
    assert Enforcer(capped({"max_tokens": 999})).preflight(HELLO | {"model": "mine"}).request["max_tokens"] == 100


def test_observe_mode_only_records():
    rig = Rig(CHAT, capped({"max_calls": 1, "max_cost": 1}, mode="observe"))
    for _ in range(2):
        rig.client.chat.completions.create(**HELLO)
    assert rig.provider.bodies == [HELLO, HELLO]
    assert [(each.status, each.to_json()["stop"]) for each in rig.records] == [("ok", None), ("ok", "cap")]
    assert spent(rig.enforcer) == [(2, 0), (sum(each.cost for each in rig.records), 0)]


@pytest.mark.parametrize(
    ("failure", "calls"),
    [
        (error(400, "No."), 0),
        (error(529, "Busy."), 0),
        (httpx2.ConnectError("."), 0),
        (httpx2.ReadTimeout("."), 1),
        (error(504, "Gone."), 1),
    ],
    ids=["400", "529", "connect", "timeout", "504"],
)
def test_a_failed_call_is_charged_only_if_it_may_have_run(dialect, failure, calls):
    rig = Rig(dialect, capped({"max_calls": 9}, {"max_tokens": 10**6}))
    rig.provider.queue += [failure] * 9
    if dialect.api == "gemini.interactions":  # Its SDK retries with long pauses, above the seam.
        rig.client.interactions.sdk_configuration.retry_config = None
    with pytest.raises(Exception, match=r"\S"):
        rig.send(dialect.user("Hi"))
    worst = [each.plan.after.upper + 100 for each in rig.records]
    assert sorted(spent(rig.enforcer)) == [(len(worst) * calls, 0), (sum(worst) * calls, 0)]


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("dialect", [CHAT, ANTHROPIC, GEMINI], ids=repr)
def test_an_sdks_own_retry_after_a_timeout_counts_and_stops_at_the_cap(dialect, is_async):
    provider = Provider()
    provider.queue += [error(503, "Busy."), httpx2.ReadTimeout("."), httpx2.ReadTimeout(".")]
    raw = provider.client(dialect, is_async=is_async, max_retries=5)
    if dialect is GEMINI:
        raw = provider.gemini(http_options={"retry_options": {"attempts": 6, "initial_delay": 0.001, "jitter": 0.001}})
    else:
        raw.__class__ = type(type(raw).__name__, (type(raw),), {"_calculate_retry_timeout": lambda *_, **__: 0})
    client = ctxbudget.wrap(raw, enforcer := Enforcer(capped({"max_calls": 2})))
    client = client.aio if is_async and dialect is GEMINI else client

    def make_call():
        reply = send(client, dialect, dialect.request(dialect.user("Hi")))
        return asyncio.run(reply) if is_async else reply

    with ctxbudget.capture() as records, pytest.raises(CapReached):
        make_call()
    assert (len(provider.bodies), spent(enforcer), len(records)) == (3, [(2, 0)], 1)


def test_an_overflow_that_is_retried_is_charged_once():
    rig = Rig(ANTHROPIC, room(20_000, caps=[{"max_tokens": 10**6}]), provider=Provider(limit=4000))
    rig.send(agent(ANTHROPIC, 20))
    assert (rig.records[0].events, spent(rig.enforcer)) == (("overflow_retried",), [(rig.provider.sizes[0] + 7, 0)])


def test_an_abandoned_stream_is_charged_its_prompt_and_what_it_had_written():
    budget = Budget(reserved_output=50_000, caps=[{"max_tokens": 10**6}])
    rig = Rig(CHAT, budget, provider=Provider(text=prose(3000)))
    with rig.send(CHAT.user(prose(1000)), stream=True) as stream:
        next(stream)
    [(charged, reserved)] = spent(rig.enforcer)
    assert (rig.statuses, reserved) == (["abandoned"], 0)
    assert rig.provider.sizes[0] + 3000 < charged < 20_000


def test_a_cancelled_call_leaves_no_hold():
    class Hanging(Provider):
        async def later(self, request):
            self.requests.append(request)
            await asyncio.Event().wait()

    rig = Rig(CHAT, capped({"max_tokens": 10**6}), is_async=True, provider=Hanging())

    async def main():
        task = asyncio.create_task(rig.send(CHAT.user("Hi")))
        while not rig.provider.requests:
            await asyncio.sleep(0.01)
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(main())
    assert (rig.statuses, spent(rig.enforcer)) == (["cancelled"], [(rig.records[0].plan.after.upper + 100, 0)])


def test_a_prompt_of_unknown_size_is_reserved_at_the_models_window():
    file = {"type": "file", "file": {"file_id": "file-1"}}
    with pytest.raises(CapReached, match="could take 128,100"):
        Enforcer(Budget(reserved_output=100, caps=[{"max_tokens": 99_000}])).preflight(
            CHAT.request(CHAT.user([file]), model="gpt-4o")
        )


def test_summaries_count_and_none_is_bought_for_a_call_that_would_not_fit():
    rig = Rig(CHAT, capped({"max_cost": 1, "max_calls": 99}, summary_model="same"))
    rig.send(chat(CHAT, 30))
    [record] = rig.records
    assert record.summaries
    assert [use.spent for use in record.caps] == [
        record.cost + sum(each.cost for each in record.summaries),
        len(rig.provider.bodies),
    ]
    rig = Rig(CHAT, capped({"max_calls": 1}, summary_model="same"))
    rig.send(chat(CHAT, 30))
    assert (len(rig.provider.bodies), rig.records[0].events[0]) == (1, "summary_skipped: caps")


def test_a_store_that_is_down_refuses_unless_the_budget_fails_open(redis_server):
    url, _, process = redis_server
    strict, lenient = (Enforcer(capped({"max_calls": 9}, fail_open=each), store=url) for each in (False, True))
    plan = strict.preflight(HELLO)
    process.kill()
    process.wait()
    assert strict.reconcile(plan, USAGE).status == "ok"
    with ctxbudget.capture() as records, pytest.raises(StoreUnavailable, match="fail_open"):
        call(strict)
    assert (records[0].to_json()["stop"], call(lenient).events) == ("store", ("caps_not_checked",))


def test_what_was_spent_while_the_store_was_down_is_charged_when_it_is_back(sqlite, tmp_path):
    enforcer = Enforcer(capped({"max_tokens": 9000}, fail_open=True), store=sqlite)
    plan = enforcer.preflight(HELLO)
    other = sqlite3.connect(tmp_path / "store.db", isolation_level=None)
    other.execute("ALTER TABLE ctxbudget_counters RENAME TO away")
    enforcer.reconcile(plan, USAGE)
    call(enforcer)
    other.execute("ALTER TABLE away RENAME TO ctxbudget_counters")
    other.close()
    assert call(enforcer).caps[0].spent == 330


def looping(dialect, results, start=0):
    steps = (dialect.step(f"call_{n}", result, said=f"Try {n}.") for n, result in enumerate(results, start))
    return [message for step in steps for message in step]


def test_max_repeats_refuses_the_same_call_with_the_same_result_until_the_person_speaks(dialect):
    enforcer, task = Enforcer(room(9000, max_repeats=4)), dialect.user("TASK") + looping(dialect, ["Other."], 99)
    stuck = task + looping(dialect, ["Error: no such file."] * 4)
    with pytest.raises(CapReached, match="max_repeats"):
        enforcer.preflight(dialect.request(stuck), dialect.api)
    for messages in (
        task + looping(dialect, ["Error: no such file."] * 3),
        task + looping(dialect, [f"{n}% done" for n in range(20)]),
        task + [each for n in range(9) for each in dialect.step(f"c{n}", "Moved.", arguments={"query": str(n)})],
        stuck + dialect.reply("It fails.") + dialect.user("Try again.") + looping(dialect, ["Error: no such file."], 9),
    ):
        assert not enforcer.reconcile(enforcer.preflight(dialect.request(messages), dialect.api), {}).events


def test_a_long_repeat_is_always_an_event_also_of_commands_written_as_text():
    enforcer = Enforcer(room(9000))
    as_text = CHAT.reply("```bash\nmake\n```") + CHAT.user("<returncode>2</returncode>")
    for steps in (looping(CHAT, ["Pending."] * 10), as_text * 10):
        assert enforcer.reconcile(enforcer.preflight(CHAT.request(CHAT.user("TASK") + steps)), {}).events == (
            "repeating",
        )


def test_screenshots_that_differ_are_no_repeat():
    def shot(number):
        return [{"type": "image", "source": {"type": "url", "url": f"{URL}/{number}.png"}}]

    request = ANTHROPIC.request(ANTHROPIC.user("TASK") + looping(ANTHROPIC, map(shot, range(4))))
    assert "3.png" in text(Enforcer(room(90_000, max_repeats=3)).preflight(request).request)


def test_the_report_names_a_repeat_and_a_cap(log, run):
    enforcer = Enforcer(room(9000, caps=[{"max_calls": 1}]), log=log)
    enforcer.reconcile(enforcer.preflight(CHAT.request(CHAT.user("TASK") + looping(CHAT, ["Pending."] * 12))), USAGE)
    assert calls_until_refused(enforcer) == 0
    report = run("report", log, "--json")
    remedies = {each["kind"]: each["remedy"] for each in report["findings"]}
    assert "refused 1 call for reaching a cap" in report["verdict"]["text"]
    assert ("ctxbudget spend" in remedies["refused"], "max_repeats" in remedies["repeating"]) == (True, True)


def test_a_change_of_plan_forgets_nothing_and_an_override_lifts_no_other_cap():
    pro = {"plan": {"pro": {"caps": [{"per": "tenant", "max_calls": 3}]}}}
    enforcer = Enforcer(capped({"per": "tenant", "max_calls": 2}, tags=pro))
    assert [calls_until_refused(enforcer, tenant="a", plan=plan) for plan in ("free", "pro")] == [2, 1]
    with ctxbudget.override(caps=[{"per": "conversation", "max_calls": 9}]):
        assert calls_until_refused(enforcer, tenant="b") == 2


def test_a_reservation_that_redis_makes_too_late_is_undone(redis_server, monkeypatch):
    monkeypatch.setattr("ctxbudget.budget.store.redis._COUNTERS_TIMEOUT", 0.3)
    url, _, process = redis_server
    call(enforcer := Enforcer(capped({"max_tokens": 9000}), store=url))
    process.send_signal(signal.SIGSTOP)
    with pytest.raises(StoreUnavailable):
        call(enforcer)
    process.send_signal(signal.SIGCONT)
    eventually(lambda: spent(enforcer) == [(110, 0)])
    assert call(enforcer).caps[0].spent == 220


def test_a_summary_is_not_sent_again_behind_the_caps_back():
    rig = Rig(CHAT, capped({"max_calls": 9}, summary_model="same"), max_retries=2)
    rig.provider.queue.append(httpx2.ReadTimeout("."))
    rig.send(chat(CHAT, 30))
    assert spent(rig.enforcer) == [(len(rig.provider.bodies), 0)]


def test_one_key_can_be_given_more():
    fingerprint = hashlib.sha256(b"dummy").hexdigest()[:12]
    rig = Rig(CHAT, capped({"per": "key", "max_calls": 1}, tags={"key": {fingerprint: {"caps": [{"max_calls": 5}]}}}))
    rig.send(CHAT.user("Hi"))
    assert rig.records[0].caps[0].left == rig.enforcer.spend()[0].left == 4


def test_a_conversation_is_within_its_tenant_and_one_with_no_tag_is_known_by_its_request(monkeypatch):
    enforcer = Enforcer(capped({"per": "conversation", "max_calls": 2}))
    assert [calls_until_refused(enforcer, tenant=each, conversation=1) for each in "aba"] == [2, 2, 0]
    assert calls_until_refused(enforcer, tenant="a") == 2
    with tags(tenant="a"):
        enforcer.preflight(CHAT.request(CHAT.user("Another question")))
    tomorrow = time.time() + 86400
    monkeypatch.setattr(time, "time", lambda: tomorrow)
    assert [calls_until_refused(enforcer, tenant="a", **each) for each in ({}, {"conversation": 1})] == [2, 0]


def test_replies_that_follow_each_other_are_one_conversation():
    enforcer = Enforcer(capped({"per": "conversation", "max_calls": 2}))

    def ask(words, after, name):
        plan = enforcer.preflight({"model": "gpt-5", "input": words, "previous_response_id": after})
        enforcer.reconcile(plan, {"id": name, "usage": {"input_tokens": 9, "output_tokens": 1}})

    for each in "ab":
        ask(each, None, f"{each}1")
        ask("More.", f"{each}1", f"{each}2")
    with pytest.raises(CapReached):
        ask("More.", "a2", "a3")


def test_a_gateways_header_does_not_hide_the_api_key():
    rig = Rig(CHAT, capped({"per": "key", "max_calls": 1}))
    rig.client = rig.client.with_options(default_headers={"x-api-key": "gateway"})
    rig.send(CHAT.user("Hi"))
    assert [use.owner for use in rig.records[0].caps] == [{"key": hashlib.sha256(b"dummy").hexdigest()[:12]}]


def test_the_warning_comes_before_a_large_worst_case_is_refused():
    enforcer, events = Enforcer(capped({"max_tokens": 2000}), on_call=lambda each: events.extend(each.events)), []
    with contextlib.suppress(CapReached):
        while True:
            enforcer.reconcile(enforcer.preflight(HELLO | {"max_tokens": 1500}), USAGE)
    assert "cap_warning" in events
    assert enforcer.spend()[0].share < 0.3


def test_a_call_that_can_cost_nothing_is_served_above_the_cap(store):
    enforcer = Enforcer(
        capped({"max_cost": "0.01"}, models={"own": {"prices": {"prompt": 0, "completion": 0}}}), store=store
    )
    call(enforcer, USAGE | {"completion_tokens": 10**5})
    assert calls_until_refused(enforcer) == 0
    assert enforcer.reconcile(enforcer.preflight(HELLO | {"model": "own"}), USAGE).cost == 0


def test_a_refusal_has_no_digits_that_an_agent_would_retry_on(dialect):
    said = text(ctxbudget.formats.format_named(dialect.api).stop_body("cap_reached", "429 of 500, or $0.5031"))
    assert "out of budget" in said
    assert not re.search("429|50[0-4]", said)


def test_the_report_says_which_cap_was_reached_and_whose_it_is(log, run, sqlite):
    caps = {"per": "tenant", "period": "day", "max_calls": 2}, {"max_calls": 3}
    enforcer = Enforcer(capped(*caps), log=log, store=sqlite)
    assert [calls_until_refused(enforcer, tenant=each) for each in ("acme", "other")] == [2, 1]
    report = run("report", log, "--json")
    rows = [(row["name"], row["owner"], row["spent"], row["limit"], bool(row["resets"])) for row in report["caps"]]
    assert rows == [("calls per tenant per day", {"tenant": "acme"}, "2", "2", True), ("calls", {}, "3", "3", False)]
    own, shared = (each for each in report["findings"] if each["kind"] == "refused")
    assert ("for tenant acme (2 of 2 used" in own["text"], "tags.tenant" in own["remedy"]) == (True, True)
    assert (own["concerns"], shared["concerns"]) == ([{"tag": "tenant", "value": "acme"}], [])
    assert shared["remedy"].startswith("All calls share this cap.")
    assert "Which caps were reached?" in run("report", log)
