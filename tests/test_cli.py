"""The command line."""

import gzip
import json
from decimal import Decimal
from pathlib import Path

import pytest

from ctxbudget import Budget, count, plan
from ctxbudget.cli import main
from tests.conftest import room
from tests.support.dialects import ANTHROPIC, CHAT, GEMINI, agent, prose
from tests.support.logs import HOSTILE, write_log

EXAMPLES = Path(__file__).parents[1] / "examples"
REQUEST, BUDGET = EXAMPLES / "request.json", EXAMPLES / "budget.json"


@pytest.fixture
def run(capsys):
    def command(*arguments, status=0):
        assert main(list(map(str, arguments))) == status
        out, err = capsys.readouterr()
        return json.loads(out) if "--json" in arguments else out + err

    return command


@pytest.fixture
def saved(tmp_path):
    def save(value, name="request.json", **keywords):
        (tmp_path / name).write_text(json.dumps(value, indent=1), **keywords)
        return tmp_path / name

    return save


def test_plan_shows_sections_and_cuts_and_writes_the_request(run, tmp_path):
    shown = run("plan", REQUEST, "--budget", BUDGET, "-o", tmp_path / "out.json")
    made = plan(json.loads(REQUEST.read_text()), Budget.load(BUDGET))
    assert all(word in shown for word in ("tool_results", "cleared", "█", f"{made.after.tokens:,}", "14,000"))
    assert json.loads((tmp_path / "out.json").read_text()) == made.request
    assert run("plan", REQUEST, "--budget", BUDGET, "--json")["after"]["sections"] == made.after.sections


def test_a_refusal_exits_1(run, saved):
    request = saved(CHAT.request(CHAT.user("Q"), prose(3000)))
    assert "raise `budget.system`" in run("plan", request, "--budget", BUDGET, status=1)
    assert run("plan", request, "--budget", BUDGET, "--json", status=1)["refusal"]["section"] == "system"


def test_bad_input_exits_2_and_no_input_is_overwritten(run, saved):
    request = saved(CHAT.request(CHAT.user("Q")))
    assert "nowhere.json: cannot be read" in run("count", "nowhere.json", status=2)
    assert "Did you mean 'window'" in run("plan", request, "--budget", saved({"windo": 1}, "b.json"), status=2)
    assert "is an input" in run("plan", request, "--budget", BUDGET, "-o", request, status=2)
    assert "cannot be written" in run("plan", request, "--budget", BUDGET, "-o", request / "x", status=2)
    assert "--api" in run("count", saved({"input": "Q"}), status=2)


@pytest.mark.parametrize("dialect", [CHAT, ANTHROPIC, GEMINI], ids=repr)
def test_a_bare_list_saved_on_windows_counts_the_same(run, saved, dialect):
    messages = agent(dialect, 2)
    path = saved(messages, encoding="utf-8-sig", newline="\r\n")
    expected = count(dialect.request(messages, tools=()), dialect.api)
    assert run("count", path, "--model", dialect.model, "--json")["tokens"] == expected.tokens
    assert f"{expected.tokens:,} tokens" in run("count", path, "--model", dialect.model)


def test_replay_compares_three_ways_and_says_that_it_is_a_simulation(run, saved):
    arguments = (
        saved(ANTHROPIC.request(agent(ANTHROPIC, 150))),
        "--budget",
        saved({"window": 20_000, "reserved_output": 0}, "b.json"),
    )
    result = run("replay", *arguments, "--json")
    untrimmed, sliding, budgeted = result["runs"]
    assert (result["calls"], budgeted["over_room"], sliding["over_room"]) == (151, 0, 0)
    assert untrimmed["over_room"] > 100
    assert (
        Decimal(budgeted["dollars_cached"]) < Decimal(untrimmed["dollars_cached"]) < Decimal(sliding["dollars_cached"])
    )
    assert "A simulation of 42 calls" in run("replay", REQUEST, "--budget", BUDGET)


@pytest.fixture
def log(tmp_path):
    return tmp_path / "calls.jsonl"


def test_the_report_adds_up(run, log):
    records = write_log(log)
    report = run("report", log, "--json")
    assert report["holding"]["statuses"] == {"ok": 21, "refused": 1, "failed": 1}
    assert report["holding"]["cut"] == sum(bool(record.plan.cuts) for record in records)
    new = [cut for record in records for cut in record.plan.cuts if cut.new]
    assert sum(row["tokens"] for row in report["holding"]["cuts"]) == sum(cut.tokens for cut in new)
    assert report["holding"]["headroom"]["least"] == pytest.approx(1 - max(r.actual for r in records) / 4000, abs=1e-3)
    assert Decimal(report["spend"]["total"]) == sum(record.cost for record in records)
    assert sum(map(Decimal, report["spend"]["by_bucket"].values())) == Decimal(report["spend"]["total"])
    assert report["spend"]["unpriced_calls"] == 1
    assert report["cache"]["hit_rate"] == pytest.approx(0.5, abs=0.01)
    assert report["cache"]["broken_by_caller"][0]["section"] == "system"
    assert sum(point["calls"] for point in report["timeline"]) == 22
    assert {row["level"] for row in report["count_error"]} == {"local", "reconciled"}
    assert [row["calls"] for row in report["tags"]["tenant"]] == [10, 10]


def test_the_report_filters_and_groups_by_tag(run, log):
    write_log(log)
    report = run("report", log, "--tag", "tenant=odd", "--by", "tenant", "--json")
    assert (report["calls"], report["filtered_out"], list(report["tags"])) == (10, 13, ["tenant"])


def test_the_terminal_report_answers_in_order_and_keeps_names_as_text(run, log):
    write_log(log)
    shown = run("report", log)
    titles = [
        "Is the budget holding",
        "Where does the room go",
        "over time",
        "How good",
        "Is the cache",
        "What did it cost",
    ]
    assert sorted(titles, key=shown.index) == titles
    assert "\x1b" not in shown
    assert HOSTILE.replace("\x1b", r"\x1b") in shown


def test_torn_and_foreign_lines_are_skipped_and_counted(run, log):
    write_log(log)
    good = log.read_bytes()
    first = good.splitlines()[0]
    bad = [
        first[:99],
        b"\xff\x00",
        b"[]",
        b"x" * 3_000_000,
        first.replace(b'"version":1', b'"version":2'),
        first.replace(b'"time":"20', b'"time":"00')[:-1],
    ]
    log.write_bytes(b"\xef\xbb\xbf" + good.replace(b"\n", b"\r\n") + b"\n" + b"\n".join(bad))
    log.with_suffix(".gz").write_bytes(gzip.compress(good))
    report = run("report", log, log.with_suffix(".gz"), "--json")
    assert (report["calls"], report["skipped_lines"]) == (46, 6)


def test_an_empty_log_gets_a_plain_message(run, log):
    log.touch()
    assert run("report", log) == "Nothing to report: 0 calls.\n"
    assert "No counted calls" in run("suggest", log, status=2)
    assert "cannot be read" in run("report", log.with_name("missing"), status=2)


def test_observe_suggest_enforce(run, log, tmp_path):
    records = write_log(log, room(10**5, mode="observe"))
    assert "budget.tool_results = " in run("suggest", log, "-o", tmp_path / "budget.json")
    budget = Budget.load(tmp_path / "budget.json")
    assert budget.mode == "trim"
    assert budget.window < 2 * records[-1].actual
    assert not any(plan(record.plan.request, budget).cuts for record in records)
    tighter = run("suggest", log, "--percentile", "50", "--budget", EXAMPLES / "budget.toml", "--json")["budget"]
    assert tighter["window"] < budget.window
    assert Budget(**tighter).retrieval_tools == ("search_docs",)
