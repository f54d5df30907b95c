"""What release 0.2.0 wrote opens whole. That release itself made the samples, which are never made again."""

import json
import re
import sqlite3
import time
import tomllib
from contextlib import closing
from pathlib import Path

import jsonschema
import pytest

from ctxbudget import Budget, CapReached, Enforcer, compact, plan, tags
from scripts.write_schemas import FOLDER
from tests.conftest import room
from tests.support.dialects import CHAT, CONVERSE, DIALECTS, text
from tests.support.rules import CHECKS
from tests.test_keeping import working

SAMPLES = Path(__file__).parent / "data/release-0.2.0"
LISTED_CALL = re.compile(r"> \w+\(.*?\[step \d+")


def sample(name):
    return json.loads((SAMPLES / name).read_text())


def has_all_of(new, old):
    """Whether a value is an old one, but for keys that have been added at any depth."""
    if isinstance(old, dict):
        return all(key in new and has_all_of(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(has_all_of, new, old))
    return new == old


def test_budget_files():
    written = tomllib.loads((SAMPLES / "budget.toml").read_text())
    budget = Budget.load(SAMPLES / "budget.toml")
    assert budget.model_fields_set == written.keys()
    assert (budget.room("gpt-4o"), budget.room("qwen3-32b"), budget.known_as("support-prod")) == (3000, 3050, "gpt-4o")
    assert Budget.load(SAMPLES / "suggested.json").room("gpt-4o") == 34_000


def test_the_log_gives_the_figures_that_it_gave_then(run, tmp_path):
    log, schema = SAMPLES / "log.jsonl", json.loads((FOLDER / "call.schema.json").read_text())
    for line in log.read_text().splitlines():
        jsonschema.validate(json.loads(line), schema)
    report = run("report", log, "--json", "--html", tmp_path / "report.html")
    assert has_all_of(report, sample("as-it-read-them.json")["report"])
    assert (report["skipped_lines"], report["caps"][0]["owner"]) == (0, {"tenant": "globex"})
    run("suggest", log, "-o", tmp_path / "suggested.json")
    assert Budget.load(tmp_path / "suggested.json") == Budget.load(SAMPLES / "suggested.json")


@pytest.fixture(params=["sqlite", "redis"])
def store(request, tmp_path):
    """The sample, as if it had been written just now."""
    if request.param == "sqlite":
        with closing(sqlite3.connect(tmp_path / "store.db")) as connection, connection:
            connection.executescript((SAMPLES / "store.sql").read_text())
            connection.execute("UPDATE ctxbudget_entries SET expires = ?", [int(time.time()) + 3600])
        return f"sqlite:///{tmp_path}/store.db"
    url, client, _ = request.getfixturevalue("redis_server")
    for key, each in sample("redis.json").items():
        if each["type"] == "hash":
            client.hset(key, mapping=each["value"])
        else:
            client.set(key, each["value"], ex=each["ttl"])
    return url


def test_a_store_lists_what_was_spent_and_still_refuses(run, store):
    listed, then = run("spend", "--store", store, "--json")["caps"], sample("as-it-read-them.json")["spend"]["caps"]
    assert sorted(map(text, listed)) == sorted(map(text, then))
    enforcer = Enforcer(Budget.load(SAMPLES / "budget.toml"), store=store, summarizer=str)
    with tags(tenant="globex"), pytest.raises(CapReached):
        enforcer.preflight(CHAT.request(CHAT.user("Hi"), model="gpt-4o"))


def test_a_conversation_goes_on_with_its_summary_and_its_counters(store):
    transcripts = []

    def summarizer(transcript):
        transcripts.append(transcript)
        return "A later summary."

    enforcer = Enforcer(Budget.load(SAMPLES / "budget.toml"), store=store, summarizer=summarizer)
    with tags(tenant="acme", conversation="c-1"):
        made = enforcer.preflight(sample("request.json"), CHAT.api)
    record = enforcer.reconcile(made, {"prompt_tokens": 1000, "completion_tokens": 0})
    assert "SUMMARY of 0.2.0" in text([made.request, transcripts])
    assert "in week 0?" not in text(transcripts)
    spent, calls = {each.name: each.spent for each in record.caps}, 1 + len(transcripts)
    assert (spent["calls per conversation"], spent["calls"]) == (4 + calls, 6 + calls)


@pytest.mark.parametrize("dialect", [*DIALECTS, CONVERSE], ids=repr)
def test_a_compacted_history_is_sent_whole_and_can_be_compacted_again(dialect):
    stored, budget = sample("compacted.json")[dialect.api], room(6000)
    made = plan(stored, budget, dialect.api)
    assert made.cuts == ()
    longer = stored | {dialect.key: stored[dialect.key] + working(dialect, 30)}
    later = plan(compact(longer, budget, dialect.api), budget, dialect.api)
    for sent in (made.request, later.request):
        CHECKS[dialect.api](sent)
        kept = ("[Recap of", "SUMMARY of 0.2.0", "Answer in French.", "[[ctxbudget:")
        assert [text(sent).count(each) for each in kept] == [1, 1, 1, 0]
        assert set(LISTED_CALL.findall(text(sent))) >= set(LISTED_CALL.findall(text(stored))) > set()
