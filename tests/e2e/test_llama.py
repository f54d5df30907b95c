"""The wrapped SDKs against a real llama.cpp server: its own tokenizer, prefix cache and overflow errors."""

import json
import os
from pathlib import Path

import anthropic
import httpx2
import openai
import pytest

from ctxbudget import Budget, Enforcer, wrap
from ctxbudget.cli import main
from ctxbudget.proxy import server
from ctxbudget.proxy.settings import ProxySettings
from examples.shop import shipping_log
from tests.support.dialects import ANTHROPIC, CHAT, chat
from tests.support.provider import send
from tests.support.servers import free_port, serving
from tests.support.upstream import in_thread
from tests.test_proxy import client_of

CONTEXT = 4096


@pytest.fixture(scope="module")
def url():
    if not os.environ.get("CTXBUDGET_LLAMA"):
        pytest.skip("`make e2e` sets up the server and runs this")
    folder, port = Path(os.environ["CTXBUDGET_LLAMA"]), free_port()
    command = [folder / "llama/bin/llama-server", "-m", folder / "smol.gguf", "--alias", "smol", "--port", str(port)]
    command += ["--chat-template-file", Path(__file__).with_name("tools.jinja"), "--host", "127.0.0.1"]
    command += ["-c", str(CONTEXT), "-np", "1", "-t", "1", "-fa", "on", "--cache-ram", "0", "--offline", "--no-webui"]
    with serving(command, lambda: httpx2.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success):
        yield f"http://127.0.0.1:{port}"


@pytest.mark.parametrize("dialect", [CHAT, ANTHROPIC], ids=repr)
def test_a_chat_through_the_proxy_alternates_and_recovers_from_an_overflow(url, dialect):
    records = []
    enforcer = Enforcer(Budget(window=4 * CONTEXT, reserved_output=256), on_call=records.append)
    with in_thread(server.serving(enforcer, ProxySettings(upstreams={"openai": url, "anthropic": url}))) as proxy:
        client = client_of(dialect, proxy)
        for turns in range(30, 36):
            assert list(
                send(client, dialect, dialect.request(chat(dialect, turns), model="smol", max_tokens=1), stream=True)
            )
    assert [record.status for record in records] == ["ok"] * 6
    assert sum("overflow_retried" in record.events for record in records) == 1


@pytest.mark.parametrize("window", [CONTEXT, 4 * CONTEXT], ids=["true window", "overstated window"])
@pytest.mark.parametrize("dialect", [CHAT, ANTHROPIC], ids=repr)
def test_a_conversation_ten_times_the_context(url, dialect, window, capsys):
    raw = (
        openai.OpenAI(api_key="dummy", base_url=f"{url}/v1")
        if dialect is CHAT
        else anthropic.Anthropic(api_key="dummy", base_url=url)
    )
    records = []
    client = wrap(raw, Budget(window=window, reserved_output=256), on_call=records.append)
    messages, added = dialect.user("Find out why the orders shipped late."), 0
    while added < 10 * CONTEXT:
        page = shipping_log(len(records))[:400]
        added += len(httpx2.post(f"{url}/tokenize", json={"content": page}, trust_env=False).json()["tokens"])
        messages += dialect.step(f"call_{len(records)}", page)
        body = dialect.request(messages, "Be brief.", model="smol", max_tokens=1)
        stream = len(records) % 2 == 1
        reply = send(client, dialect, body, stream=stream)
        assert list(reply) if stream else reply.usage

    prompt, cached = (sum(getattr(record.usage, name) for record in records) for name in ("prompt", "cache_read"))
    errors = sorted(abs(record.plan.after.tokens / record.usage.prompt - 1) for record in records)
    retried = sum("overflow_retried" in record.events for record in records)
    with capsys.disabled():
        print(
            f"\n{dialect.api}, window {window}: {len(records)} calls, {cached / prompt:.1%} of {prompt:,} tokens "
            f"cached by the server, median count error {errors[len(errors) // 2]:.1%}, {retried} retried"
        )
    assert {record.status for record in records} == {"ok"}
    assert retried == (window > CONTEXT)
    assert cached / prompt > 0.75


@pytest.mark.parametrize("api", ["openai.chat", "anthropic.messages"])
def test_doctor_has_no_request_rejected(url, api, tmp_path, capsys, monkeypatch):
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY"):
        monkeypatch.setenv(name, "dummy")
    (budget := tmp_path / "budget.json").write_text(json.dumps({"window": CONTEXT, "reserved_output": 256}))
    address = url + "/v1" * ("openai" in api)
    main(["doctor", "--model", "smol", "--api", api, "--base-url", address, "--budget", str(budget), "--yes", "--json"])
    results = {each["check"]: each["result"] for each in json.loads(capsys.readouterr().out)["checks"]}
    assert not {"rejected", "error"} & set(results.values()), results
    assert [results[name] for name in ("count", "stream", "digest", "recap", "recall", "cache")] == ["ok"] * 6
