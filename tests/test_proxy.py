"""The proxy, between real SDKs or raw HTTP and loopback upstreams."""

import asyncio
import gzip
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time

import aiohttp
import anthropic
import httpx2
import openai
import pytest
import zstandard
from aiohttp import web
from google import genai

from ctxbudget import Enforcer
from ctxbudget.formats.rejections import TooLong, read_rejection
from ctxbudget.proxy.server import serving
from ctxbudget.proxy.settings import CannotServe, ProxySettings, http_proxy_for
from tests.conftest import room
from tests.support.dialects import ANTHROPIC, CHAT, agent, chat, prose, text
from tests.support.provider import Provider, send
from tests.support.replies import REPLIES, sse
from tests.support.upstream import handler_for, in_thread, listening, proxied

BUDGET = room(3000)
PATH = "/openai/v1/chat/completions"
HELLO = CHAT.request(CHAT.user("Hi"))
EVENTS = REPLIES[CHAT.api]({"stream_options": {"include_usage": True}}, 1, 9, call=None, thinking=False, text="Hi")[1]


def client_of(dialect, url, key="dummy"):
    if dialect.api.startswith("gemini"):
        return genai.Client(api_key=key, http_options={"base_url": f"{url}/gemini"})
    if dialect is ANTHROPIC:
        return anthropic.Anthropic(api_key=key, base_url=f"{url}/anthropic")
    return openai.OpenAI(api_key=key, base_url=f"{url}/openai/v1")


def eventually(condition):
    deadline = time.monotonic() + 10
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def raw(url, data):
    with socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2])), 10) as connection:
        connection.sendall(data)
        return connection.recv(9999)


def test_a_small_body_that_expands_to_millions_of_values_is_refused_unparsed():
    data = gzip.compress(b'{"messages": [' + b"{}," * 2_000_000 + b"{}]}")
    with proxied(handler_for(Provider()), BUDGET) as (url, _):
        reply = httpx2.post(url + PATH, content=data, headers={"Content-Encoding": "gzip"}, trust_env=False)
    assert (reply.status_code, "2,000,000" in reply.text) == (413, True)


@pytest.mark.parametrize("kind", ["text/plain", "application/octet-stream"])
def test_a_stream_with_the_wrong_type_is_billed_and_a_long_header_passes(kind):
    async def upstream(request):
        body = b"".join(map(sse, EVENTS))
        return web.Response(body=body, content_type=kind, headers={"x-long": request.headers["x-long"]})

    with proxied(upstream, BUDGET) as (url, records):
        reply = httpx2.post(url + PATH, json=HELLO | {"stream": True}, headers={"x-long": "a" * 9000}, trust_env=False)
    assert reply.headers["x-long"] == "a" * 9000
    assert (records[0].status, records[0].usage.prompt) == ("ok", 9)


class Echo:
    """Keeps each request, and answers with a redirect."""

    def __init__(self):
        self.seen = []

    async def __call__(self, request):
        self.seen.append((request.raw_path, request.headers, await request.content.read()))
        return web.Response(status=307, body=b"\xff odd", headers={"Location": "/elsewhere", "Retry-After": "3"})


class Slow:
    """Streams one event, and the rest when it is told to."""

    def __init__(self):
        self.go_on, self.was_ended, self.waiting = threading.Event(), False, 0

    async def __call__(self, request):
        reply = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await reply.prepare(request)
        await reply.write(b": ping\n\n" + sse(EVENTS[0]))
        self.waiting += 1
        try:
            while not self.go_on.is_set():
                await asyncio.sleep(0.05)
        except asyncio.CancelledError:
            self.was_ended = True
            raise
        await reply.write(b"".join(map(sse, EVENTS[1:])))
        return reply


@pytest.mark.parametrize("stream", [False, True])
def test_each_sdk_is_cut_and_recorded(dialect, stream):
    provider = Provider()
    with proxied(handler_for(provider), BUDGET) as (url, records):
        client = client_of(dialect, url)
        reply = send(client, dialect, dialect.request(agent(dialect, 12)), stream=stream)
        assert list(reply) if stream else reply
        eventually(lambda: records)
    assert provider.sizes[0] <= 3000
    assert [(each.status, each.usage.prompt) for each in records] == [("ok", provider.sizes[0])]


def test_a_refusal_is_the_providers_own_overflow_and_is_not_retried(dialect):
    with proxied(handler_for(provider := Provider()), room(3000, ask_provider="never")) as (url, records):
        client = client_of(dialect, url)
        with pytest.raises(Exception, match="Shorten the newest user message") as raised:
            send(client, dialect, dialect.request(dialect.user(prose(9000))))
    assert isinstance(read_rejection(400, str(raised.value), {}), TooLong)
    assert [each.status for each in records] == ["refused"]
    assert not provider.bodies


def test_the_count_endpoint_and_overflow_recovery_are_used():
    provider = Provider(limit=4000)
    with proxied(handler_for(provider), room(20_000, ask_provider="always")) as (url, records):
        send(client_of(ANTHROPIC, url), ANTHROPIC, ANTHROPIC.request(agent(ANTHROPIC, 20)))
        eventually(lambda: records)
    assert (records[0].status, records[0].plan.after.level, records[0].events) == (
        "ok",
        "provider",
        ("overflow_retried",),
    )


@pytest.mark.parametrize("path", [PATH, "/openai/v1/files"])
@pytest.mark.parametrize(
    ("encoding", "encode"), [("identity", bytes), ("gzip", gzip.compress), ("zstd", zstandard.compress)]
)
def test_bytes_headers_and_errors_pass_as_they_are(path, encoding, encode):
    data = encode(json.dumps(HELLO, indent=3).encode())
    headers = {"content-encoding": encoding, "x-new": "1", "x-ctxbudget-tags": "tenant=a%2Cb, user=7"}
    with proxied(echo := Echo(), BUDGET) as (url, records):
        reply = httpx2.post(f"{url}{path}?key=a%2Fb", content=data, headers=headers)
    [(seen_path, seen_headers, seen)] = echo.seen
    assert (seen_path, seen, seen_headers["x-new"]) == (f"{path.removeprefix('/openai')}?key=a%2Fb", data, "1")
    assert "x-ctxbudget-tags" not in seen_headers
    assert (reply.status_code, reply.content, reply.headers["retry-after"]) == (307, b"\xff odd", "3")
    assert [each.tags for each in records] == [{"tenant": "a,b", "user": "7"}] * (path == PATH)


def test_a_stream_is_not_buffered_and_a_hang_up_ends_the_upstream_call():
    with proxied(slow := Slow(), BUDGET) as (url, records):
        with httpx2.stream("POST", url + PATH, json={**HELLO, "stream": True}) as reply:
            assert next(reply.iter_lines()) == ": ping"
            assert (reply.headers["x-ctxbudget-room"], reply.headers["x-ctxbudget-full"]) == ("3000", "0.04")
        eventually(lambda: slow.was_ended and records)
    assert [each.status for each in records] == ["abandoned"]


def test_an_upstream_that_breaks_off_is_not_passed_off_as_whole():
    async def breaks(request):
        await (reply := web.StreamResponse(headers={"content-type": "text/event-stream"})).prepare(request)
        await reply.write(sse(EVENTS[0]))
        request.transport.close()
        return reply

    with proxied(breaks, BUDGET) as (url, records), pytest.raises(httpx2.TransportError):
        httpx2.post(url + PATH, json={**HELLO, "stream": True})
    assert [each.status for each in records] == ["failed"]


def test_500_streams_at_once_each_get_one_record():
    async def call(session, url, number):
        headers = {"x-ctxbudget-tags": f"n={number}"}
        async with session.post(url + PATH, json={**HELLO, "stream": True}, headers=headers) as reply:
            return await reply.read()

    async def main(url):
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
            calls = asyncio.gather(*(call(session, url, number) for number in range(500)))
            while slow.waiting < 500 and not calls.done():
                await asyncio.sleep(0.05)
            slow.go_on.set()
            return await calls

    with proxied(slow := Slow(), BUDGET) as (url, records):
        assert all(body.endswith(b"[DONE]\n\n") for body in asyncio.run(main(url)))
    assert sorted((int(each.tags["n"]), each.usage.prompt) for each in records) == [(n, 9) for n in range(500)]


@pytest.mark.parametrize(
    ("head", "status"),
    [
        ("GET /health HTTP/1.1\r\nHost: anything", 200),
        ("GET /openai/v1/models HTTP/1.1\r\nHost: localhost\r\nOrigin: null", 403),
        ("GET /openai/v1/models HTTP/1.1\r\nHost: localhost\r\nSec-Fetch-Site: cross-site", 403),
        ("GET /openai/v1/models HTTP/1.1\r\nHost: rebound.example", 403),
        ("GET /other/v1/models HTTP/1.1\r\nHost: localhost", 404),
        ("GET /openai@127.0.0.1:9/ HTTP/1.1\r\nHost: localhost", 404),
        ("GET http://127.0.0.1:9/openai/ HTTP/1.1\r\nHost: localhost", 404),
        ("GET /openai/v1/%2e%2e/x HTTP/1.1\r\nHost: localhost", 400),
        ("GET /openai/v1/responses HTTP/1.1\r\nHost: localhost\r\nUpgrade: websocket", 426),
        (f"POST {PATH} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 999999999", 413),
        (f"POST {PATH} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9", 408),
        (f"POST {PATH} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 0", 400),
    ],
)
def test_what_the_proxy_answers_itself(head, status):
    with proxied(echo := Echo(), BUDGET, patience=0.5) as (url, _):
        assert raw(url, f"{head}\r\n\r\n".encode()).split()[1] == str(status).encode()
    assert not echo.seen


def test_a_bomb_is_refused_and_a_silent_client_is_let_go():
    with proxied(Echo(), BUDGET, patience=1) as (url, _):
        bomb = gzip.compress(b" " * (65 << 20), 1)
        assert httpx2.post(url + PATH, content=bomb, headers={"content-encoding": "gzip"}).status_code == 413
        assert raw(url, b"POST /openai") == b""


def test_another_address_needs_a_token_and_the_token_goes_no_further():
    with pytest.raises(CannotServe, match="CTXBUDGET_TOKEN"):
        ProxySettings(host="0.0.0.0")
    with proxied(echo := Echo(), BUDGET, token="t" * 16) as (url, _):
        assert httpx2.get(f"{url}/openai/v1/models").status_code == 401
        assert httpx2.get(f"{url}/openai/v1/models", headers={"x-ctxbudget-token": "t" * 16}).status_code == 307
    assert ["x-ctxbudget-token" in headers for _, headers, _ in echo.seen] == [False]


def test_summaries_use_the_callers_key_and_are_not_shared_with_another(dialect):
    provider = Provider(text="THE SUMMARY")
    with proxied(handler_for(provider), BUDGET, summary_models={"": "small"}) as (url, _):
        for key in ("key-one", "key-one", "key-two"):
            client = client_of(dialect, url, key)
            send(client, dialect, dialect.request(chat(dialect, 20)))
            assert "THE SUMMARY" in text(provider.bodies[-1])
    summaries = [each for each in provider.requests if b"Write one summary" in each.content]
    by_first = ["key-one" in str(each.headers.raw) for each in summaries]
    assert by_first.count(True) == by_first.count(False) > 0
    assert all("small" in f"{each.url} {each.content[:40]}" for each in summaries)


def test_two_instances_that_share_redis_send_the_same_prefix(redis_server):
    provider, messages = Provider(), chat(CHAT, 40)
    with in_thread(listening(handler_for(provider))) as upstream:
        settings = ProxySettings(upstreams={"openai": upstream}, summary_models={"": "small"})
        first, second = (in_thread(serving(Enforcer(BUDGET, store=redis_server[0]), settings)) for _ in range(2))
        with first as one, second as other:
            for number, url in enumerate((one, other)):
                provider.text = f"SUMMARY {number}"
                httpx2.post(url + PATH, json=CHAT.request(messages)).raise_for_status()
    assert provider.bodies[-1] == provider.bodies[-2]
    assert "SUMMARY 0" in text(provider.bodies[-1])


@pytest.fixture
def command(tmp_path):
    (budget := tmp_path / "budget.json").write_text('{"window": 3000, "reserved_output": 0}')
    return lambda name, *rest: [sys.executable, "-m", "ctxbudget", name, "--budget", budget, *rest]


def test_serve_drains_on_sigterm_logs_no_key_and_names_a_busy_port(command, tmp_path):
    with in_thread(listening(slow := Slow())) as upstream:
        upstreams = [f"--upstream={name}={upstream}" for name in ("openai", "anthropic", "gemini")]
        arguments = command("serve", "--port", "0", "--log", tmp_path / "log", *upstreams)
        with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as process:
            try:
                url = process.stderr.readline().split()[-1]
                busy = subprocess.run(
                    command("serve", "--port", url.rpartition(":")[2], *upstreams), capture_output=True
                )
                raw(url, b"GET /openai/?key=SECRET HTTP/9\r\n\r\n")
                with httpx2.stream("POST", f"{url}{PATH}?key=SECRET", json={**HELLO, "stream": True}) as reply:
                    process.send_signal(signal.SIGTERM)
                    time.sleep(0.3)
                    slow.go_on.set()
                    assert reply.read().endswith(b"[DONE]\n\n")
                assert process.wait(20) == 0
            finally:
                process.kill()
            assert "SECRET" not in process.stderr.read() + (log := (tmp_path / "log").read_text())
    assert json.loads(log)["status"] == "ok"
    assert (busy.returncode, b"already in use" in busy.stderr) == (2, True)


def test_run_points_the_command_at_the_proxy_and_passes_on_its_status(tmp_path, command):
    script = (
        "import os, sys, urllib.request as r; "
        "r.urlopen(os.environ['OPENAI_BASE_URL'] + '/chat/completions', sys.stdin.buffer.read()).read(); sys.exit(3)"
    )
    with in_thread(listening(handler_for(provider := Provider()))) as upstream:
        names = ("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL")
        options = {"env": os.environ | dict.fromkeys(names, f"{upstream}/v1"), "capture_output": True, "text": True}
        body, tagged = text(CHAT.request(agent(CHAT, 12))), ("--tag", "tenant=acme", "--log", tmp_path / "run.jsonl")
        done = subprocess.run(command("run", *tagged, "--", sys.executable, "-c", script), input=body, **options)
        killed = subprocess.run(command("run", "--", "sh", "-c", "kill -TERM $PPID; exec sleep 20"), **options)
    assert (done.returncode, provider.requests[0].url.path) == (3, "/v1/chat/completions")
    assert all(words in done.stderr for words in ("calls: 1 ok", "cut: 1 of those", "spent: $0.0")), done.stderr
    assert json.loads((tmp_path / "run.jsonl").read_text())["tags"]["tenant"] == "acme"
    assert (killed.returncode, "no model call" in killed.stderr) == (143, True)


def test_upstreams_are_reached_by_the_environments_http_proxy_unless_they_are_exempt(monkeypatch):
    monkeypatch.setenv("https_proxy", "127.0.0.1:3128")
    monkeypatch.setenv("no_proxy", "inside.example")
    upstreams = ("https://outside.example/v1", "https://llm.inside.example:8443", "https://127.0.0.1:8443")
    assert [http_proxy_for(each) for each in upstreams] == ["http://127.0.0.1:3128", None, None]


def test_all_proxy_is_heeded_and_a_socks_proxy_is_not_silently_passed_by(monkeypatch):
    for name in ("https_proxy", "HTTPS_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("all_proxy", "http://127.0.0.1:3128")
    assert http_proxy_for("https://all.example") == "http://127.0.0.1:3128"
    monkeypatch.setenv("all_proxy", "socks5://127.0.0.1:1080")
    with pytest.raises(CannotServe, match="SOCKS"):
        ProxySettings(upstreams={"own": "https://socks.example"})
