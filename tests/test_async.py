"""Async calls beside the app's own threads and event loop."""

import asyncio
import threading

import anyio
import anyio.from_thread
import anyio.to_thread
import httpx2
import openai
import pytest

from ctxbudget import Enforcer, tags, wrap
from ctxbudget.ledger.tags import current_tags
from tests.conftest import room
from tests.support.dialects import CHAT, chat, text
from tests.support.provider import URL, Provider, send

either_loop = pytest.mark.parametrize("backend", ["asyncio", "trio"])
HELLO = CHAT.request(CHAT.user("Hello"))


def client(provider=None, **options):
    http = httpx2.AsyncClient(transport=httpx2.MockTransport(provider or Provider()))
    return wrap(openai.AsyncOpenAI(api_key="dummy", base_url=URL, http_client=http), room(3000), **options)


@either_loop
def test_calls_finish_while_every_thread_of_the_app_waits_for_one(backend):
    provider, all_taken = Provider(), threading.Barrier(4)
    wrapped = client(provider, summarizer=lambda _: "SUMMARY")

    async def call():
        with anyio.fail_after(30):
            await send(wrapped, CHAT, CHAT.request(chat(CHAT, 20)))

    def handler():
        all_taken.wait()
        anyio.from_thread.run(call)

    async def main():
        await send(wrapped, CHAT, HELLO)  # The SDK's own first call takes one of the app's threads.
        anyio.to_thread.current_default_thread_limiter().total_tokens = 4
        async with anyio.create_task_group() as group:
            for _ in range(4):
                group.start_soon(anyio.to_thread.run_sync, handler)

    anyio.run(main, backend=backend)
    assert text(provider.bodies).count("SUMMARY") == 4


@either_loop
@pytest.mark.parametrize("store", [None, "absent Redis"])
@pytest.mark.parametrize("way", ["whole", "stream", "closed stream", "refused"])
def test_an_async_callback_runs_on_the_callers_loop(backend, store, way, tmp_path):
    seen = []

    async def main():
        delivered = anyio.Event()

        async def on_call(record):
            await anyio.sleep(0)
            seen.append((threading.current_thread(), current_tags()))
            delivered.set()

        wrapped = client(on_call=on_call, store=store and f"unix://{tmp_path}/none")
        with tags(n=1), anyio.fail_after(30):
            if way == "refused":
                with pytest.raises(Exception, match="over the room"):
                    await send(wrapped, CHAT, CHAT.request(CHAT.user("word " * 9000)))
            elif reply := await send(wrapped, CHAT, HELLO, stream=way != "whole"):
                if way == "stream":
                    assert [chunk async for chunk in reply]
                elif way == "closed stream":
                    await reply.close()
            await delivered.wait()

    anyio.run(main, backend=backend)
    assert seen == [(threading.current_thread(), {"n": "1"})]


@either_loop
def test_a_callback_that_hangs_or_raises_costs_no_reply(backend, caplog):
    async def hangs(_):
        await anyio.sleep_forever()

    async def raises(_):
        raise ZeroDivisionError

    async def main():
        with anyio.fail_after(30):
            reply = await send(client(on_call=[hangs, raises]), CHAT, HELLO)
            while "ZeroDivisionError" not in caplog.text:
                await anyio.sleep(0.01)
        return reply

    assert anyio.run(main, backend=backend).choices[0].message.content == "Done."


def test_a_sync_caller_can_have_an_async_callback():
    records = []

    async def on_call(record):
        await asyncio.sleep(0)
        records.append(record)

    enforcer = Enforcer(room(3000), on_call=on_call)
    assert [enforcer.reconcile(enforcer.preflight(HELLO), {})] == records
