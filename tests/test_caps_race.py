"""Several processes race for one cap. Some streams are abandoned, and one process is killed in mid-call."""

import asyncio
import json
import subprocess
import sys
import threading
import time
from decimal import Decimal

import pytest
from aiohttp import web

from ctxbudget import Budget, Enforcer
from tests.support.dialects import CHAT
from tests.support.replies import sse
from tests.support.scale import sized
from tests.support.sizes import prompt_size
from tests.support.upstream import in_thread, listening

CAP, PER_PROMPT_TOKEN, PER_REPLY_TOKEN, REPLY = Decimal("0.2"), Decimal("0.0000025"), Decimal("0.00001"), 40
KEYS = {"reserved_output": 50, "caps": [{"max_cost": str(CAP)}]}
WORKER = """
import contextlib, itertools, json, sys
import ctxbudget, openai

url, store, keys, name = sys.argv[1:]
raw = openai.OpenAI(api_key="dummy", base_url=url, max_retries=0)
client = ctxbudget.wrap(raw, ctxbudget.Budget(**json.loads(keys)), store=store)
print("ready", flush=True)
sys.stdin.readline()
with contextlib.suppress(ctxbudget.CapReached):
    for number in itertools.count():
        messages = [{"role": "user", "content": f"{name} {number} " + "order " * 600}]
        with client.chat.completions.create(model="gpt-4o", messages=messages, stream=True, user=name) as stream:
            next(stream) if number % 5 == 4 else list(stream)
"""


class Billing:
    """Bills a prompt when it comes, and a reply as far as it was written."""

    def __init__(self):
        self.bill, self.users, self.has_victim = Decimal(0), set(), threading.Event()

    async def __call__(self, request):
        body = json.loads(await request.content.read())
        self.bill += (prompt := prompt_size(body, CHAT.api)) * PER_PROMPT_TOKEN
        self.users.add(body["user"])
        if body["user"] == "victim":
            self.has_victim.set()
            await asyncio.Event().wait()
        await (reply := web.StreamResponse(headers={"content-type": "text/event-stream"})).prepare(request)
        for tokens in (1, REPLY - 1):
            await reply.write(sse({"choices": [{"index": 0, "delta": {"content": " word" * tokens}}]}))
            self.bill += tokens * PER_REPLY_TOKEN
            await asyncio.sleep(0.02)
        usage = {"prompt_tokens": prompt, "completion_tokens": REPLY}
        await reply.write(sse({"choices": [], "usage": usage}) + sse("[DONE]"))
        return reply


@pytest.mark.parametrize("kind", ["sqlite", "redis"])
def test_the_bill_never_passes_the_cap_and_nine_tenths_of_it_are_used(kind, tmp_path, request, monkeypatch):
    store = request.getfixturevalue("redis_server")[0] if kind == "redis" else f"sqlite:///{tmp_path}/store.db"
    with in_thread(listening(billing := Billing())) as url:
        command, pipes = (
            [sys.executable, "-c", WORKER, url, store, json.dumps(KEYS)],
            dict.fromkeys(("stdin", "stdout"), subprocess.PIPE),
        )
        victim, *others = workers = [
            subprocess.Popen([*command, name], **pipes) for name in ("victim", *sized("ab", "abc"))
        ]
        try:
            assert [each.stdout.readline() for each in workers] == [b"ready\n"] * len(workers)
            victim.stdin.close()
            assert billing.has_victim.wait(60)
            for each in others:
                each.stdin.close()
            victim.kill()
            assert [each.wait(120) for each in others] == [0] * len(others)
        finally:
            for each in workers:
                each.kill()
                each.wait()
                each.stdout.close()
    assert CAP * Decimal("0.9") <= billing.bill <= CAP
    assert len(billing.users) > 2
    enforcer, now = Enforcer(Budget(**KEYS), store=store), time.time()
    assert enforcer.spend()[0].reserved == 50 * PER_REPLY_TOKEN
    monkeypatch.setattr(time, "time", lambda: now + 61)
    assert enforcer.spend()[0].reserved == 0
