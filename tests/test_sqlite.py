"""The SQLite store."""

import multiprocessing
import sqlite3
import stat
import time
from decimal import Decimal
from pathlib import Path

import pytest

from ctxbudget import Enforcer, InvalidBudget, tags
from ctxbudget.budget.store.opening import open_store
from tests.conftest import room
from tests.support.dialects import CHAT, chat, text


@pytest.fixture
def path(tmp_path):
    return tmp_path / "new folder" / "store.db"


def test_a_summary_outlives_its_enforcer_in_a_file_that_only_its_owner_reads(path):
    request = CHAT.request(chat(CHAT, 40))
    first, second = (
        Enforcer(room(3000), store=f"sqlite:///{path}", summarizer=lambda _, n=n: f"SUMMARY {n}").preflight(request)
        for n in range(2)
    )
    assert first.request == second.request
    assert "SUMMARY 0" in text(second.request)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_an_entry_expires_unless_it_is_read(path, monkeypatch):
    store, start = open_store(f"sqlite:///{path}?ttl=100"), time.time()
    store.set_many({"read": b"1", "unread": b"2"})
    monkeypatch.setattr(time, "time", lambda: start + 60)
    assert store.get_many(["read", *map(str, range(2000))])[:2] == [b"1", None]
    monkeypatch.setattr(time, "time", lambda: start + 120)
    assert store.get_many(["read", "unread"]) == [b"1", None]
    assert (store.add("read", b"3"), store.add("unread", b"4")) == (b"1", b"4")


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_it_is_shared_with_a_fork(path):
    store = open_store(f"sqlite:///{path}")
    store.set_many({"parent": b"1"})
    child = multiprocessing.get_context("fork").Process(target=store.add, args=("child", b"2"))
    child.start()
    child.join()
    assert store.get_many(["parent", "child"]) == [b"1", b"2"]


def test_memory_stands_in_when_the_file_fails(path, caplog):
    store = open_store(f"sqlite:///{path}")
    with sqlite3.connect(path) as other:
        other.execute("DROP TABLE ctxbudget_entries")
    other.close()
    assert (store.add("paid for", b"1"), store.add("paid for", b"2"), store.get_many(["paid for"])) == (
        b"1",
        b"1",
        [b"1"],
    )
    assert len(caplog.records) == 1


@pytest.mark.parametrize(
    ("location", "cause"), [(":memory:", "name a file"), ("notes.txt", "not a database"), ("a.db?ttl=soon", "`ttl`")]
)
def test_a_bad_location_is_named_and_left_as_it_was(tmp_path, monkeypatch, location, cause):
    monkeypatch.chdir(tmp_path)
    (notes := tmp_path / "notes.txt").write_text("Not a database. " * 20)
    with pytest.raises(InvalidBudget, match=cause):
        open_store(f"sqlite:///{location}")
    assert notes.read_text() == "Not a database. " * 20


def test_a_store_of_version_1_still_has_what_was_spent(tmp_path):
    connection = sqlite3.connect(tmp_path / "store.db")
    connection.executescript((Path(__file__).with_name("data") / "store-v1.sql").read_text())
    connection.close()
    enforcer = Enforcer(room(900, caps=[{"per": "tenant", "max_cost": 5}]), store=f"sqlite:///{tmp_path}/store.db")
    with tags(tenant="acme"):
        record = enforcer.reconcile(enforcer.preflight(CHAT.request(CHAT.user("Hi"))), TypeError())
    assert record.caps[0].spent == Decimal("0.0026")
