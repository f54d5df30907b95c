"""The proxy's CPU per call, beside that of a relay that only copies bytes. It needs Linux, and uses loopback only.

python -m benchmarks.proxy [CALLS_FOR_MEMORY]
"""

import asyncio
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import aiohttp
from aiohttp import web

from tests.support.dialects import CHAT, agent
from tests.support.replies import REPLIES, sse
from tests.support.upstream import listening

STEPS, CALLS = 205, 100
"""The conversation starts at about 100,000 tokens, and grows by a step with each call."""
PATH = "/openai/v1/chat/completions"
STREAM = {"stream": True, "stream_options": {"include_usage": True}}


async def upstream(request: web.BaseRequest) -> web.StreamResponse:
    prompt = len(await request.content.read()) // 7
    await (reply := web.StreamResponse(headers={"content-type": "text/event-stream"})).prepare(request)
    first, *rest = REPLIES[CHAT.api](STREAM, 1, prompt, call=None, thinking=False, text="word ")[1]
    for event in [first] * 20 + rest:
        await reply.write(sse(event))
    return reply


async def relay(to: str) -> None:
    async def copy(request: web.BaseRequest) -> web.StreamResponse:
        async with session.post(to, data=await request.content.read()) as response:
            await (reply := web.StreamResponse()).prepare(request)
            async for chunk in response.content.iter_any():
                await reply.write(chunk)
        return reply

    async with aiohttp.ClientSession() as session, listening(copy) as url:
        print(url, file=sys.stderr, flush=True)
        await asyncio.Event().wait()


@contextlib.contextmanager
def started(*arguments: str) -> Iterator[tuple[str, int]]:
    with subprocess.Popen([sys.executable, "-m", *arguments], stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process.stderr.readline().split()[-1], process.pid
        finally:
            process.terminate()


def usage_of(process: int) -> tuple[float, float]:
    """Seconds of CPU, and megabytes in memory."""
    fields = Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()
    user, system, pages = int(fields[11]), int(fields[12]), int(fields[21])
    return (user + system) / os.sysconf("SC_CLK_TCK"), pages * os.sysconf("SC_PAGESIZE") / 1e6


async def main(calls_for_memory: int) -> None:
    async def call(url: str, messages: list[object]) -> None:
        async with session.post(url + PATH, data=json.dumps(CHAT.request(messages, **STREAM))) as reply:
            assert (await reply.read()).endswith(b"[DONE]\n\n")

    async def cpu_per_call(url: str, process: int) -> float:
        await call(url, conversation[: 2 * STEPS + 1])
        before = usage_of(process)[0]
        for step in range(1, CALLS + 1):
            await call(url, conversation[: 2 * (STEPS + step) + 1])
        return (usage_of(process)[0] - before) / CALLS * 1000

    conversation = agent(CHAT, STEPS + CALLS)
    async with aiohttp.ClientSession() as session, listening(upstream) as to:
        with started("benchmarks.proxy", to) as (url, process):
            copying = await cpu_per_call(url, process)
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "budget.json").write_text('{"window": 40000, "reserved_output": 0}')
            options = [f"--upstream={name}={to}" for name in ("openai", "anthropic", "gemini")]
            options += ["--port=0", f"--budget={folder}/budget.json", f"--log={folder}/log"]
            with started("ctxbudget", "serve", *options) as (url, process):
                ours = await cpu_per_call(url, process)
                print(f"CPU per call: relay {copying:.1f} ms, proxy {ours:.1f} ms, {ours / copying:.1f} times")
                huge, slowest = asyncio.create_task(call(url, agent(CHAT, 4000))), 0.0
                while not huge.done():
                    start = time.perf_counter()
                    await call(url, CHAT.user("Hi"))
                    slowest = max(slowest, time.perf_counter() - start)
                print(f"Slowest small call beside one of two million tokens: {slowest * 1000:.0f} ms")
                for number in range(1, calls_for_memory + 1):
                    await call(url, CHAT.user(f"Question {number}"))
                    if number % (calls_for_memory // 4) == 0:
                        print(f"After {number:,} calls: {usage_of(process)[1]:.0f} MB")


if __name__ == "__main__":
    argument = sys.argv[1] if sys.argv[1:] else "20000"
    asyncio.run(main(int(argument)) if argument.isdecimal() else relay(argument))
