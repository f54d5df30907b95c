"""What a check costs, beside bare tiktoken and two peers, in one run.

    python -m benchmarks.speed      # with the `bench` extra

The conversation has 100,000 tokens in 480 messages, and is trimmed into 40,000. Each figure is the best of several.
"""

import functools
import gc
import json
import os
import subprocess
import sys
import sysconfig
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from typing import Any

import httpx2

from benchmarks.peers import offline_litellm
from ctxbudget import Budget, Enforcer, wrap
from ctxbudget.counters import local
from ctxbudget.counters.text import encoding
from ctxbudget.policies import replay
from tests.support.dialects import ANTHROPIC, CHAT, DIALECTS, prose
from tests.support.provider import Provider, send
from tests.support.replies import REPLIES

BUDGET = Budget(window=48_000, reserved_output=8_000)
STEPS, TOKENS = 239, 385


def best(run: Callable[[Any], object], prepare: Callable[[], Any] = lambda: None, times: int = 15) -> float:
    """Milliseconds for `run`, on what `prepare` gives."""
    taken = []
    for _ in range(times):
        prepared = prepare()
        gc.collect()
        start = time.perf_counter()
        run(prepared)
        taken.append(time.perf_counter() - start)
    return min(taken) * 1000


@functools.cache
def tool_output(number: int) -> str:
    """About 385 tokens of source code, as a coding agent would read it."""
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("[a-z]*.py"))
    tokens = encoding("o200k_base").encode_ordinary((files[number % len(files)].read_text("utf-8") * 40)[:60_000])
    start = 500 + number // len(files) * TOKENS
    return encoding("o200k_base").decode(tokens[start : start + TOKENS])


def conversation(dialect: Any, steps: int) -> list[Any]:
    """A task, and steps of one call and one result."""
    results = (dialect.step(f"call_{number}", tool_output(number)) for number in range(steps))
    return dialect.user("Find the cause of the failing test.") + [message for step in results for message in step]


def forget() -> None:
    """Empty the process's caches of counts and cuts."""
    local.turn_cache.clear()
    replay.finished.clear()


def fresh(dialect: Any, steps: int = STEPS) -> dict[str, Any]:
    """A request that shares no object with any earlier one."""
    request: dict[str, Any] = json.loads(json.dumps(dialect.request(conversation(dialect, steps), prose(300))))
    return request


def preflight_times(dialect: Any, steps: int = STEPS, times: int = 15) -> tuple[float, float]:
    """On first sight, and one step after a call that has been reconciled."""
    enforcer = Enforcer(BUDGET)

    def unseen() -> dict[str, Any]:
        forget()
        return fresh(dialect, steps)

    def next_step() -> dict[str, Any]:
        forget()
        made = enforcer.preflight(fresh(dialect, steps - 1), dialect.api)
        enforcer.reconcile(
            made, REPLIES[dialect.api](made.request, 1, made.after.tokens, call=None, thinking=0, text="")[0]
        )
        return fresh(dialect, steps)

    first = best(lambda request: Enforcer(BUDGET).preflight(request, dialect.api), unseen, times)
    return first, best(lambda request: enforcer.preflight(request, dialect.api), next_step, times)


def peak_megabytes(steps: int) -> float:
    request = fresh(CHAT, steps)
    forget()
    tracemalloc.start()
    Enforcer(BUDGET).preflight(request, CHAT.api)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def whole_calls(dialect: Any, steps: int) -> tuple[float, float]:
    """Unwrapped and wrapped with a log, on a transport that does no work."""
    request = fresh(dialect, steps)
    size = Enforcer(BUDGET).preflight(request, dialect.api).after.tokens
    reply = REPLIES[dialect.api](request, 1, size, call=None, thinking=0, text="Done.")[0]

    class Instant(Provider):
        def __call__(self, request: httpx2.Request) -> httpx2.Response:
            return httpx2.Response(200, json=reply)

    raw = Instant().client(dialect)
    with tempfile.TemporaryDirectory() as folder:
        wrapped = wrap(raw, BUDGET, log=Path(folder, "calls.jsonl"))
        plain, checked = (
            best(lambda body, client=client: send(client, dialect, body), lambda: fresh(dialect, steps), 25)
            for client in (raw, wrapped)
        )
    return plain, checked


def import_time(statement: str) -> float:
    """Milliseconds for an import, after pydantic's own, with bytecode cached as it is once installed."""
    program = (
        f"import time; from pydantic import BaseModel, Field; start = time.perf_counter(); {statement};"
        "print(time.perf_counter() - start)"
    )
    with tempfile.TemporaryDirectory() as folder:
        environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": folder}
        runs = [subprocess.check_output([sys.executable, "-c", program], env=environment) for _ in range(8)]
    return min(map(float, runs)) * 1000


def peers() -> dict[str, float]:
    from langchain_core.messages import convert_to_messages, trim_messages

    litellm = offline_litellm()
    return {
        "LiteLLM `token_counter`, on a repeat": best(
            lambda request: litellm.token_counter(model="gpt-4o", messages=request["messages"]), lambda: fresh(CHAT)
        ),
        "LangChain `trim_messages`, characters over four": best(
            lambda messages: trim_messages(
                messages, max_tokens=40_000, token_counter="approximate", include_system=True
            ),
            lambda: convert_to_messages([{"content": "", **message} for message in fresh(CHAT)["messages"]]),
        ),
    }


def main() -> None:
    texts = [
        message.get("content") or json.dumps(message["tool_calls"][0]["function"])
        for message in fresh(CHAT)["messages"]
    ]
    encode = encoding("o200k_base").encode_ordinary
    bare = best(lambda _: [encode(text) for text in texts])
    print(f"{local.count(fresh(CHAT)).tokens:,} tokens in {len(texts)} messages. Bare tiktoken: {bare:.1f} ms\n")
    print(
        "| format | first sight | times tiktoken | one step later | times faster than tiktoken |\n|---|---|---|---|---|"
    )
    times = {dialect: preflight_times(dialect) for dialect in DIALECTS}
    for dialect, (first, later) in times.items():
        print(f"| {dialect.api} | {first:.1f} ms | {first / bare:.2f} | {later:.2f} ms | {bare / later:.1f} |")
    first, later = preflight_times(CHAT, STEPS * 10, 5)
    print(
        f"\nTen times the input: {first / times[CHAT][0]:.1f} times on first sight, "
        f"{later / times[CHAT][1]:.1f} a step later,"
    )
    print(f"{peak_megabytes(STEPS * 10) / peak_megabytes(STEPS):.1f} times the memory.")
    for statement in ("import ctxbudget", "from ctxbudget import Budget, wrap"):
        print(f"`{statement}`: {import_time(statement):.0f} ms")
    print("\n| whole call | unwrapped | wrapped, with a log | added |\n|---|---|---|---|")
    for dialect in (CHAT, ANTHROPIC):
        for steps in (2, STEPS):
            plain, checked = whole_calls(dialect, steps)
            print(
                f"| {dialect.api}, {2 * steps + 2} messages | {plain:.1f} ms | "
                f"{checked:.1f} ms | {checked - plain:.1f} ms |"
            )
    print()
    for name, taken in peers().items():
        print(f"{name}: {taken:.1f} ms")


if __name__ == "__main__":
    main()
