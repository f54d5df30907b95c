"""`ctxbudget doctor` on the strict fake, through the real SDKs."""

import io
import json

import httpx2
import pytest

from ctxbudget.cli import main
from tests.support.dialects import ANTHROPIC, CHAT, CONVERSE, DIALECTS, text
from tests.support.provider import Provider, error
from tests.support.upstream import handler_for, in_thread, listening

KEY = "dummy-key-of-the-user"
FORMS = (
    "digest",
    "cut arguments",
    "recap",
    "long result",
    "retrieval",
    "brought back",
    "summary",
    "offered recall",
    "recall",
    "deferred tools",
    "plain form",
)


@pytest.fixture
def examine(monkeypatch, capsys):
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GOOGLE_API_KEY", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, KEY)
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")

    def examined(dialect, provider, *options, status=0, model=None):
        with in_thread(listening(handler_for(provider))) as url:
            address = ["--api", dialect.api, "--base-url", url + "/v1" * ("openai" in dialect.api)]
            found = main(["doctor", "--model", model or dialect.model, *address, *options])
        out, err = capsys.readouterr()
        assert found == status, out
        assert KEY not in out + err
        assert "127.0.0.1" not in out
        return {each["check"]: each for each in json.loads(out)["checks"]} if "--json" in options else out + err

    return examined


@pytest.mark.parametrize("dialect", [*DIALECTS, CONVERSE], ids=repr)
def test_every_form_is_sent_and_accepted(examine, dialect):
    checks = examine(dialect, provider := Provider(scale=0.85, thinking=True), "--yes", "--json")
    stubs = ["citation stubs"] * (dialect in (ANTHROPIC, CONVERSE))
    assert [name for name in ("count", "stream", *FORMS, *stubs) if checks[name]["result"] != "ok"] == []
    assert checks["count endpoint"]["result"] == ("lacking" if dialect.api.endswith(("chat", "interactions")) else "ok")
    assert checks["cut thinking"]["result"] == ("lacking" if dialect.api.endswith(("chat", "generate")) else "ok")
    assert not provider.rejections
    sent = text(provider.bodies)
    assert all(
        each in sent for each in ("cut to excerpts", "[Recap of", "<summary>", "[Recalled", "omitted_from_history")
    )


def test_thinking_that_is_bound_to_its_prefix_is_cut(examine):
    provider = Provider(scale=0.85, thinking=True)
    assert examine(ANTHROPIC, provider, "--yes", "--json", model="claude-sonnet-5-5")["cut thinking"]["result"] == "ok"
    assert not provider.rejections


def test_a_rejected_form_fails_with_the_servers_words_and_no_safety_net(examine):
    provider = Provider(scale=0.85)
    provider.dislikes = {"[Recap of": f"No recaps for {KEY} at http://127.0.0.1/x", "in at most": "No summaries"}
    checks = examine(CHAT, provider, "--yes", "--json", status=1)
    assert {name for name, each in checks.items() if each["result"] == "rejected"} >= {"recap", "summary"}
    assert checks["stream"]["result"] == checks["plain form"]["result"] == "ok"
    assert checks["recap"]["detail"] == "BadRequestError 400: No recaps for [...] at [...]"
    assert "No summaries" in checks["summary"]["detail"]
    assert text(provider.bodies).count("Parts of this conversation") == 1  # In its own check.


def test_what_a_server_lacks_is_no_failure(examine):
    provider = Provider(scale=0.85)
    provider.dislikes = {'"tools"': "This model takes no tools", '"stream": true': "No streams"}
    checks = examine(CHAT, provider, "--yes", "--json")
    assert [checks[name]["result"] for name in ("stream", "digest", "cut thinking", "cache")] == ["lacking"] * 4
    assert "takes no tools" in checks["digest"]["detail"]


def test_a_count_over_the_bound_fails(examine):
    assert "over the bound" in examine(CHAT, Provider(scale=1.5), "--yes", status=1)


def test_an_error_with_the_status_200_is_a_failure(examine):
    (provider := Provider()).queue.append(httpx2.Response(200, json={"error": "Unexpected endpoint or method."}))
    assert "Unexpected endpoint" in examine(CHAT, provider, "--yes", status=1)


def test_it_stops_if_the_first_call_fails(examine):
    (provider := Provider()).queue.append(error(401, f"Incorrect API key provided: {KEY}"))
    assert "Incorrect API key provided: [...]" in examine(CHAT, provider, "--yes", status=1)
    assert len(provider.bodies) == 1


@pytest.mark.parametrize(("answer", "status"), [("", 2), ("n\n", 2), ("y\n", 0)])
def test_it_says_what_it_will_cost_and_asks(examine, monkeypatch, answer, status):
    monkeypatch.setattr("sys.stdin", io.StringIO(answer))
    assert "and at most $0." in examine(CHAT, provider := Provider(scale=0.85), status=status)
    assert bool(provider.requests) == (not status)


def test_a_missing_key_is_named(monkeypatch, run):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    assert "Set OPENAI_API_KEY" in run("doctor", "--model", "gpt-5.6-terra", status=2)
