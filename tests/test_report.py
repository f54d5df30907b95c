"""The report tells the truth about a log."""

import gzip
import json
from decimal import Decimal
from pathlib import Path

import pytest
from rich.console import Console

from ctxbudget import Enforcer, Summary, Usage, override
from ctxbudget.cli import output
from ctxbudget.reports import loading, reader, words
from tests.conftest import room
from tests.support.dialects import ANTHROPIC, CHAT, GEMINI, agent, prose
from tests.support.logs import HOSTILE, answer, chat, rewrite, write_log, write_mixed_log
from tests.support.provider import Provider, error
from tests.support.rig import Rig


def found(report, kind):
    return [finding for finding in report["findings"] if finding["kind"] == kind]


def as_release_0_1(line, _):
    return {
        key: value
        for key, value in line.items()
        if key not in ("too_long", "question_tokens", "largest_tool", "summaries_or_recall")
    }


def test_the_report_adds_up(run, log):
    records = write_log(log)
    report = run("report", log, "--json")
    holding = report["holding"]
    assert holding["statuses"] == {"ok": 21, "refused": 1, "failed": 1}
    assert holding["carrying_cuts"] == sum(bool(record.plan.cuts) for record in records)
    assert holding["cut"] == sum(any(cut.new for cut in record.plan.cuts) for record in records)
    assert 0 < holding["cut"] < holding["carrying_cuts"]
    assert holding["headroom"]["least"] == pytest.approx(1 - max(r.actual for r in records) / 4000, abs=1e-3)
    assert Decimal(report["spend"]["total"]) == sum(record.cost for record in records)
    assert sum(map(Decimal, report["spend"]["by_bucket"].values())) == Decimal(report["spend"]["total"])
    assert report["spend"]["unpriced_calls"] == 1
    assert report["cache"]["hit_rate"] == pytest.approx(0.5, abs=0.01)
    assert report["cache"]["broken_by_caller"][0]["section"] == "system"
    assert sum(point["calls"] for point in report["timeline"]) == 22
    assert {row["level"] for row in report["count_error"]} == {"local", "reconciled"}
    assert {row["value"]: row["calls"] for row in report["tags"]["tenant"]} == {"even": 10, "odd": 10, None: 3}


def test_the_tokens_that_cuts_removed_are_counted_once(run, log):
    enforcer = Enforcer(room(4000), log=log)
    last = [answer(enforcer, CHAT.request(agent(CHAT, steps))) for steps in range(120)][-1].plan
    cuts = run("report", log, "--json")["holding"]["cuts"]
    assert {row["action"] for row in cuts} == {"cleared", "dropped"}
    assert sum(row["tokens"] for row in cuts) == pytest.approx(last.before.tokens - last.after.tokens, rel=0.05)
    assert "at most" not in run("report", log)
    rewrite(log, as_release_0_1)
    assert "at most" in run("report", log)


def truncated(log):
    Rig(CHAT, room(50_000), provider=Provider(scale=0.3), log=log).send(agent(CHAT, 30))


def rejected(log, message="This model's maximum context length is 900 tokens"):
    rig = Rig(CHAT, room(50_000, mode="observe"), log=log)
    rig.provider.queue.append(error(400, message))
    with pytest.raises(Exception, match=message):
        rig.send()


def rejected_in_release_0_1(log):
    rejected(log)
    rewrite(log, as_release_0_1)


def uncounted(log):
    with override(window=None):
        Rig(CHAT, room(9000, mode="observe"), log=log).client.chat.completions.create(
            model="mystery", messages=CHAT.user("Q")
        )


def mostly_without_usage(log):
    enforcer, request = Enforcer(room(3000), log=log), CHAT.request(CHAT.user("Q"))
    for reply in ({"prompt_tokens": 60}, {}, {}, TimeoutError()):
        enforcer.reconcile(enforcer.preflight(request), reply)


def observed(log, tokens=50_000, **keys):
    Rig(CHAT, room(tokens, mode="observe", **keys), log=log).send()


@pytest.mark.parametrize(
    ("write", "expected", "reason"),
    [
        (truncated, "no", "truncated"),
        (rejected, "no", "as too long"),
        (rejected_in_release_0_1, "unknown", "perhaps as too long"),
        (lambda log: rejected(log, "Unknown tool"), "unknown", "0 of 1 call had both"),
        (lambda log: Rig(CHAT, room(9000), provider=Provider(limit=3000), log=log).send(), "no", "until cut further"),
        (
            lambda log: answer(Enforcer(room(900, max_cost=1e-5), log=log), CHAT.request(CHAT.user("Q"))),
            "no",
            "max_cost",
        ),
        (mostly_without_usage, "unknown", "1 of 4 calls"),
        (uncounted, "unknown", "uncounted"),
        (lambda log: observed(log, 3000), "no", "over the room"),
        (lambda log: observed(log, budget={"history": 1000}), "no", "over the ceiling on history"),
        (observed, "yes", "Yes"),
        (lambda log: Rig(CHAT, room(9000, budget={"history": 1000}), log=log).send(), "yes", "Yes"),
    ],
)
def test_the_verdict_is_yes_only_when_the_log_shows_that(run, log, write, expected, reason):
    write(log)
    verdict = run("report", log, "--json")["verdict"]
    assert verdict["answer"] == expected
    assert reason in verdict["text"]
    assert f"Is the budget holding?\n{verdict['text']}\n" in run("report", log)


def test_observe_mode_cuts_and_refuses_nothing(run, log):
    enforcer = Enforcer(room(3000, mode="observe"), log=log)
    for request in [*(agent(CHAT, steps) for steps in range(12)), CHAT.user(prose(4000))]:
        answer(enforcer, CHAT.request(request), cached=0.5)
    report = run("report", log, "--json")
    holding, (model,) = report["holding"], report["spend"]["by_model"]
    for counts in (holding, model):
        assert (counts["refused"], counts["cut"], counts["carrying_cuts"], counts["would_refuse"]) == (0, 0, 0, 1)
    assert model["would_cut"] == sum(point["would_cut"] for point in report["timeline"]) > 0
    assert (holding["cuts"], holding["refusals"], report["cache"]["tokens_lost_to_cuts"]) == ([], [], 0)
    assert not any(point["cut"] or point["refused"] for point in report["timeline"])


def test_a_partly_unpriced_cost_says_so_and_still_ranks(run, log):
    enforcer = Enforcer(room(9000), log=log)
    answer(enforcer, CHAT.request(CHAT.user(prose(900))), tenant="small")
    answer(enforcer, CHAT.request(CHAT.user("Q")), tenant="large")
    for number in range(5):
        answer(enforcer, CHAT.request(CHAT.user(prose(3000, number)), model="my-deployment"), tenant="large")
    rows = run("report", log, "--json")["tags"]["tenant"]
    assert [(row["value"], row["unpriced_calls"]) for row in rows] == [("small", 0), ("large", 5)]
    shown = {line.split(" ")[0]: line for line in reversed(run("report", log).splitlines())}
    assert "at least $" in shown["large"]
    assert "at least $" in shown["Spent"]
    assert "at least" not in shown["small"]
    assert shown["my-deployment"].rstrip().endswith("unknown")


def test_summaries_are_part_of_the_spend_but_are_not_calls(run, log):
    written = Summary("They searched.", "gpt-4o-mini", Usage(input=1_000_000))
    record = answer(Enforcer(room(3000), log=log, summarizer=lambda _: written), CHAT.request(agent(CHAT, 60)))
    report = run("report", log, "--json")
    paid = sum(summary.cost for summary in record.summaries)
    assert (report["calls"], len(report["timeline"]), Decimal(report["spend"]["total"])) == (1, 1, record.cost + paid)
    assert {row["model"]: Decimal(row["cost"]) for row in report["spend"]["by_model"]}["gpt-4o-mini"] == paid > 0
    assert Decimal(run("report", log, "--model", "gpt-4o-mini", "--json")["spend"]["total"]) == paid
    assert "Only summaries" in run("report", log, "--model", "gpt-4o-mini")


@pytest.mark.parametrize("cached", [None, 0.1])
def test_cache_is_lost_only_where_there_was_some(run, log, cached):
    enforcer = Enforcer(room(4000), log=log)
    records = [
        answer(enforcer, ANTHROPIC.request(chat(ANTHROPIC, turn), prose(600)), cached=cached) for turn in range(40)
    ]
    report = run("report", log, "--json")
    planned = sum(max((cut.cache_lost for cut in record.plan.cuts), default=0) for record in records)
    assert report["cache"]["tokens_lost_to_cuts"] == pytest.approx(planned if cached else 0, rel=0.05)
    assert planned
    assert [finding["calls"] for finding in found(report, "no_caching")] == ([] if cached else [40])


def test_a_changing_prompt_line_is_found_with_whose_it_is_and_since_when(run, log):
    write_mixed_log(log)
    report = run("report", log, "--json")
    (finding,) = found(report, "prompt_changes")
    assert (finding["calls"], finding["since"]) == (24, "2026-12-02T00:00:00.000+00:00")
    assert finding["concerns"] == [{"tag": "tenant", "value": "initech"}]
    assert "line 2 of the system prompt broke the cache on 24 calls, for tenant initech, since" in finding["text"]
    assert found(report, "refused")[0]["concerns"] == [{"tag": "conversation", "value": "c-7"}]
    of_another = run("report", log, "--tag", "tenant=acme", "--json")["findings"]
    assert [each["kind"] for each in of_another] == ["history_dropped"]


def test_an_app_that_slides_its_own_window_is_found(run, log):
    enforcer = Enforcer(room(50_000), log=log)
    for turn in range(15):
        answer(enforcer, CHAT.request(chat(CHAT, turn)[-11:], "Be brief."), app="sliding")
        answer(enforcer, CHAT.request(chat(CHAT, turn, 100), "Be brief."), app="whole")
    (finding,) = run("report", log, "--json")["findings"]
    assert (finding["kind"], finding["concerns"]) == ("sliding_window", [{"tag": "app", "value": "sliding"}])


@pytest.mark.parametrize("dialect", [CHAT, ANTHROPIC, GEMINI], ids=repr)
def test_a_tool_that_takes_the_room_is_named(run, log, dialect):
    rig = Rig(dialect, room(6000), log=log)
    for steps in (3, 4, 4):
        rig.send(agent(dialect, steps, 1100))
    (finding,) = found(run("report", log, "--json"), "takes_the_room")
    assert finding["text"].startswith("Tool output, mostly from the tool search, took ")


def test_the_report_filters_and_groups(run, log):
    write_log(log)
    report = run("report", log, "--tag", "tenant=odd", "--by", "tenant", "--json")
    assert (report["calls"], report["filtered_out"], list(report["tags"])) == (10, 13, ["tenant"])
    assert run("report", log, "--model", HOSTILE, "--json")["calls"] == 1
    assert "Only tenant odd. Left out: 13 calls" in run("report", log, "--tag", "tenant=odd")


def test_a_list_that_is_cut_short_says_so_and_json_has_all_of_it(run, log):
    enforcer = Enforcer(room(3000), log=log)
    for number in range(70):
        answer(enforcer, CHAT.request(CHAT.user(prose(900))), user="x" * 300 + f"{number}" + "y" * 300)
    answer(enforcer, CHAT.request(CHAT.user(prose(4000))), user="refused", **{f"t{n}": n for n in range(13)})
    report, shown = run("report", log, "--json"), run("report", log)
    assert len({words.name(row["value"]) for row in report["tags"]["user"]}) == 71
    assert (len(report["tags"]), len(report["tags_not_grouped"])) == (12, 3)
    assert "These 15 of 71" in shown
    assert "only if --by names them: t7, t8 and t9." in shown
    assert "\nrefused " in shown.partition("By user")[2].partition("By t")[0]


def test_no_two_names_are_shown_alike():
    names = [None, "(untagged)", "", '""', "a", "a ", " a", "a  b", "a b", "a\nb", "a\u200bb", '"a "']
    assert len(set(map(words.name, names))) == len(names)


@pytest.mark.parametrize("written", ["山田\u3000商事", "Acme\u00a0Inc", "می\u200cخواهم", "👩\u200d💻"])
def test_a_name_is_shown_as_it_is_written(run, log, written):
    for tenant in (written, "a\u202eb"):
        answer(Enforcer(room(4000), log=log), CHAT.request(CHAT.user("Q")), tenant=tenant)
    assert words.name(written) == written
    assert all(each in run("report", log) for each in (written, '"a\\u202eb"'))


def test_a_section_that_grew_and_observe_mode_are_explained(run, log):
    answer(Enforcer(room(3000), log=log), CHAT.request(CHAT.user("Q") + agent(CHAT, 300, 1)[1:]))
    assert "observe" not in run("report", log, "--json")["verdict"]["text"]
    rewrite(log, lambda line, _: line | {"sections": {"history": line["sections"]["history"] | {"requested": 1}}})
    answer(Enforcer(room(3000, mode="observe"), log=log), CHAT.request(CHAT.user("Q")))
    shown = run("report", log)
    assert "More was sent than requested in history" in shown
    assert "1 of 2 calls was in observe mode" in shown


def test_the_terminal_keeps_names_as_text(run, log):
    write_log(log)
    shown = run("report", log)
    assert "\x1b" not in shown
    assert "[bold]" in shown


@pytest.mark.parametrize(
    "time",
    [
        "2026-12-31T23:59:59Z",
        "2026-12-31t23:59:59.000000123z",
        "2026-12-31 23:59:60+00:00",
        "2027-01-01T05:29:59+05:30",
        "2026-12-31T15:59:59.0-08:00",
    ],
)
def test_a_time_in_any_rfc_3339_form_is_read(run, log, time):
    answer(Enforcer(room(3000), log=log), CHAT.request(CHAT.user("Q")))
    rewrite(log, lambda line, _: line | {"time": time})
    assert run("report", log, "--json")["from"] == "2026-12-31T23:59:59.000+00:00"


def test_amounts_of_any_size_add_up_exactly(run, log):
    write_log(log)
    costs = ["0.000000000001", "999999999999.5"]
    rewrite(log, lambda line, number: line | {"cost": costs[number] if number < 2 else None})
    assert run("report", log, "--json")["spend"]["total"] == "999999999999.500000000001"


def test_torn_foreign_and_repeated_lines_are_left_out_and_counted(run, log):
    write_log(log)
    good, alone = log.read_bytes(), run("report", log, "--json")
    first = good.splitlines()[0]
    impossible = json.dumps(json.loads(first) | {"time": "2026-02-30T00:00:00Z"}).encode()
    bad = [first[:99], b"\xff\x00", b"[]", b"x" * 3_000_000, first.replace(b'"version":1', b'"version":2'), impossible]
    log.write_bytes(b"\xef\xbb\xbf" + good.replace(b"\n", b"\r\n") + b"\n" + b"\n".join(bad))
    log.with_suffix(".gz").write_bytes(gzip.compress(good))
    assert run("report", log, log.with_suffix(".gz"), "--json") == alone | {"skipped_lines": 6, "duplicates": 23}
    assert "23 records seen before and 12 lines" in run("report", log, log)


def test_a_log_of_release_0_1_reports_whole(run):
    report = run("report", Path(__file__).parent / "data/calls-v1.jsonl", "--json")
    assert (report["calls"], report["skipped_lines"]) == (3, 0)


def test_an_empty_log_gets_a_plain_message(run, log):
    log.touch()
    assert run("report", log) == "Nothing to report: 0 calls.\n"
    assert "No counted calls" in run("suggest", log, status=2)
    assert "cannot be read" in run("report", log.with_name("missing"), status=2)


def test_a_large_log_is_read_on_several_cores_with_the_same_result(run, log, monkeypatch):
    write_mixed_log(log)
    alone = run("report", log, log, "--json"), run("suggest", log, "--json")
    monkeypatch.setattr(reader, "_BATCH_BYTES", 2000)
    monkeypatch.setattr(reader, "_BATCHES_ALONE", 3)
    assert (run("report", log, log, "--json"), run("suggest", log, "--json")) == alone


def test_a_tag_with_a_value_for_each_call_is_given_up_unless_it_is_asked_for(run, log, monkeypatch):
    write_mixed_log(log)
    lost = run("report", log, "--json")["cache"]["tokens_lost_to_cuts"]
    rewrite(log, lambda line, number: line | {"tags": {**line["tags"], "request": str(number)}})
    monkeypatch.setattr(loading, "_MOST_VALUES", 100)
    report = run("report", log, "--json")
    assert (list(report["tags"]), report["tags_not_grouped"]) == (["conversation", "tenant"], ["request"])
    assert report["cache"]["tokens_lost_to_cuts"] == lost > 0
    assert len(run("report", log, "--by", "request", "--json")["tags"]["request"]) == report["calls"]


def test_the_order_of_records_makes_no_difference(run, log):
    write_mixed_log(log)
    report = run("report", log, "--json")
    log.write_text("".join(reversed(log.read_text().splitlines(keepends=True))))
    assert run("report", log, "--json") == report


def test_a_narrow_terminal_splits_no_figure(run, log, monkeypatch):
    write_mixed_log(log)
    wide = run("report", log).replace("─", "")
    monkeypatch.setattr(output, "_console", lambda: Console(width=80))
    narrow = run("report", log)
    assert sorted(narrow.replace("─", "").split()) == sorted(wide.split())
    assert max(len(line) for line in narrow.splitlines() if "─" in line) <= 80
