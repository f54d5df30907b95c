"""The store in a cluster, locked or full, and its administration."""

import json
import shutil
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from decimal import Decimal

import pytest
import redis

from ctxbudget import Enforcer, InvalidBudget, StoreUnavailable, tags
from ctxbudget.budget.store import database
from ctxbudget.core import cache
from tests.support.dialects import CHAT, chat
from tests.support.servers import free_port, serving
from tests.test_caps import USAGE, call, calls_until_refused, capped, spent, sqlite, store
from tests.test_proxy import eventually

__all__ = ["sqlite", "store"]


@pytest.fixture
def cluster(tmp_path):
    """The URL of one of two nodes, which have half of the slots each."""
    if not shutil.which("redis-server"):
        pytest.skip("redis-server is not installed")
    with ExitStack() as stack:
        nodes = []
        for number in range(2):
            port, bus = free_port(), free_port()
            client = stack.enter_context(redis.Redis("127.0.0.1", port))
            options = f"--bind 127.0.0.1 --port {port} --cluster-enabled yes --cluster-port {bus}".split()
            own = ["--cluster-announce-ip", "127.0.0.1", "--cluster-config-file", f"{number}.conf", "--dir", tmp_path]
            stack.enter_context(serving(["redis-server", *options, *own, "--save", ""], client.ping))
            client.execute_command("CLUSTER ADDSLOTS", *range(number * 8192, (number + 1) * 8192))
            nodes.append((client, port, bus))
        nodes[0][0].execute_command("CLUSTER MEET", "127.0.0.1", *nodes[1][1:])
        eventually(lambda: all(node.execute_command("CLUSTER INFO")["cluster_state"] == "ok" for node, *_ in nodes))
        yield f"redis://127.0.0.1:{nodes[0][1]}/0?ttl=600"


def summarized(enforcer, tenant):
    with tags(tenant=tenant, conversation="c"):
        plan = enforcer.preflight(CHAT.request(CHAT.user(tenant) + CHAT.reply("Yes.") + chat(CHAT, 30)))
    return enforcer.reconcile(plan, USAGE)


def test_a_cluster_holds_caps_and_summaries(cluster, caplog):
    budget, asked = capped({"per": "tenant", "max_calls": 3}, {"period": "day", "max_calls": 99}), []
    first, second = (Enforcer(budget, store=cluster, summarizer=lambda text: asked.append(text) or "So.") for _ in "12")
    summarized(first, "a{b}")
    asked.clear()
    summarized(second, "a{b}")
    assert (asked, calls_until_refused(first, tenant="a{b}"), spent(second)) == ([], 1, [(3, 0), (3, 0)])
    assert second.reset(tenant="a{b}")[0].spent == 0
    assert all(second.forget(tenant="a{b}"))
    assert "Redis" not in caplog.text


def test_what_was_learned_leaves_the_rest_of_redis_to_the_counters(redis_server):
    url, client, _ = redis_server
    call(enforcer := Enforcer(capped({"max_calls": 999}), store=url))
    client.config_set("maxmemory", int(client.info()["used_memory"] * 1.2))
    for number in range(60):
        enforcer.reconcile(enforcer.preflight(CHAT.request(CHAT.user(f"Hi {number}"))), USAGE)
    assert len(client.keys("*:thread:*")) < 25
    assert spent(enforcer) == [(61, 0)]


def test_threads_do_not_each_wait_for_a_locked_file(sqlite, tmp_path, monkeypatch):
    monkeypatch.setattr(database, "_BUSY_SECONDS", 0.3)
    call(enforcer := Enforcer(capped({"max_calls": 99}), store=sqlite))
    other = sqlite3.connect(tmp_path / "store.db", isolation_level=None)
    other.execute("BEGIN IMMEDIATE")
    with ThreadPoolExecutor(3) as pool:
        errors = [type(pool.submit(call, enforcer).exception()) for _ in range(3)]
    with enforcer.store._database.reading() as connection:
        assert (errors, connection.execute("PRAGMA busy_timeout").fetchone()) == ([StoreUnavailable] * 3, (10,))
    other.close()
    assert call(enforcer).caps[0].spent == 2


def test_charges_that_are_owed_at_exit_are_named(caplog):
    url = f"redis://127.0.0.1:{free_port()}/0"
    enforcer = Enforcer(capped({"per": "tenant", "max_tokens": 9000}, fail_open=True), store=url)
    call(enforcer, tenant="a")
    enforcer.reservations.settle_at_exit()
    assert "a charge of 110 is lost: tokens per tenant, for calls with tenant 'a'" in caplog.text
    enforcer.reservations._reset()


def test_a_conversation_that_has_long_ended_leaves_no_counter(store, monkeypatch, request):
    enforcer = Enforcer(capped({"per": "conversation", "max_calls": 2}, {"per": "tenant", "max_calls": 9}), store=store)
    call(enforcer, tenant="a", conversation="c")
    if store and store.startswith("redis"):  # It has its own clock.
        client = request.getfixturevalue("redis_server")[1]
        assert sorted(round(client.ttl(key) / 86400) for key in client.keys("*:counter:*")) == [0, 30]
    else:
        later = time.time() + 31 * 86400
        monkeypatch.setattr(time, "time", lambda: later)
        assert [use.per for use in enforcer.spend()] == ["tenant"]


def test_the_counter_of_a_conversation_carries_over_from_release_0_2(sqlite, tmp_path, redis_server):
    name = json.dumps(["calls", "conversation", None, [["conversation", "c"]], None], separators=(",", ":"))
    enforcers = [
        Enforcer(capped({"per": "conversation", "max_calls": 5}), store=url) for url in (sqlite, redis_server[0])
    ]
    redis_server[1].hset(f"ctxbudget:1:counter:{name}", mapping={"spent": 3, "limit": 5})
    other = sqlite3.connect(tmp_path / "store.db", isolation_level=None)
    other.execute("INSERT INTO ctxbudget_counters VALUES (?, 3, 5, NULL, NULL)", (name,))
    other.close()
    for enforcer in enforcers:
        assert [calls_until_refused(enforcer, tenant=each, conversation="c") for each in "ab"] == [2, 5]


def test_a_reset_or_a_credit_is_for_the_owners_own_counters(store):
    caps = {"per": "tenant", "max_calls": 3, "max_cost": 5}, {"per": "conversation", "max_calls": 9}, {"max_calls": 99}
    enforcer = Enforcer(capped(*caps), store=store)
    assert [calls_until_refused(enforcer, tenant=each, conversation="c") for each in ("a[*]", "b")] == [3, 3]
    cost = enforcer.spend(tenant="b")[-1].spent
    assert [use.spent for use in enforcer.credit("0.0001", tenant="b")] == [cost - Decimal("0.0001")]
    assert [use.spent for use in enforcer.credit(1, "calls", tenant="b")] == [2]
    assert [use.spent for use in enforcer.reset(tenant="a[*]")] == [0, 0]
    assert [(use.per, use.spent) for use in enforcer.spend(tenant="a[*]") if use.spent] == [("conversation", 3)]
    assert [use.spent for use in enforcer.credit(1000)] == [0]
    assert [calls_until_refused(enforcer, tenant=each, conversation="c") for each in ("a[*]", "b")] == [3, 1]
    with pytest.raises(InvalidBudget, match="Several tenants"):
        enforcer.reset(conversation="c")
    with pytest.raises(InvalidBudget, match="above zero"):
        enforcer.credit(-1, tenant="b")


def test_forget_deletes_one_tenants_counters_and_summaries(store, tmp_path):
    asked = []
    budget = capped({"per": "tenant", "max_calls": 9}, {"per": "conversation", "max_calls": 9})
    enforcer = Enforcer(budget, store=store, summarizer=lambda text: asked.append(text) or f"SECRET{len(asked)}.")
    summarized(enforcer, "acme")
    calls = len(asked)
    summarized(enforcer, "other")
    assert enforcer.forget(tenant="acme").counters == 2
    assert {use.owner["tenant"] for use in enforcer.spend()} == {"other"}
    assert not any(b"SECRET1." in each.read_bytes() for each in tmp_path.glob("store.db*"))
    asked.clear()
    summarized(enforcer, "other")
    assert not asked
    summarized(enforcer, "acme")
    assert len(asked) == calls > 0


def test_the_commands_correct_and_forget(sqlite, run):
    calls_until_refused(Enforcer(capped({"per": "tenant", "max_calls": 3}), store=sqlite), tenant="acme")
    own = "--store", sqlite, "--tag", "tenant=acme"
    assert run("spend", *own, "--credit", 1, "--json")["caps"][0]["spent"] == "2"
    assert run("spend", *own, "--reset", "--json")["caps"][0]["spent"] == "0"
    assert "Nothing was changed" in run("spend", "--store", sqlite, "--reset", status=1)
    assert "Deleted 1 counter" in run("forget", *own)
    assert run("spend", *own, "--json") == {"caps": []}


def test_one_setting_bounds_the_caches_of_a_process(monkeypatch):
    monkeypatch.setenv("CTXBUDGET_CACHE_MB", "100")
    assert sum(map(cache.share_of_total, cache._SHARES)) == pytest.approx(100 << 20, abs=4)
    monkeypatch.setenv("CTXBUDGET_CACHE_MB", "1GB")
    with pytest.raises(InvalidBudget, match="CTXBUDGET_CACHE_MB"):
        cache.share_of_total("messages")


def test_a_refund_after_a_reset_gives_no_more_than_the_cap(store):
    enforcer = Enforcer(capped({"max_calls": 2}), store=store)
    plan = enforcer.preflight(CHAT.request(CHAT.user("Hi")))
    enforcer.reset()
    enforcer.reconcile(plan, ConnectionRefusedError())
    assert calls_until_refused(enforcer) == 2
