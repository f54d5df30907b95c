"""What a check costs, beside bare tiktoken and two peers, in one run.

    python -m benchmarks.speed      # with the `bench` extra

The conversation has 100,000 tokens in 480 messages, and is trimmed into 40,000. Every figure is a median.
"""

import functools
import gc
import json
import os
import statistics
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
from ctxbudget import Budget, Enforcer, count, plan, retrieval, wrap
from ctxbudget.core.cache import clear_all
from ctxbudget.counters.text import encoding
from tests.support.dialects import ANTHROPIC, CHAT, DIALECTS, GEMINI, chat, prose
from tests.support.provider import Provider, send
from tests.support.replies import REPLIES

Request = dict[str, Any]
BUDGET = Budget(window=48_000, reserved_output=8_000)
STEPS, TOKENS = 239, 385
LATER_STEPS = 40
"""The last steps of the conversation, over which the time of a step is taken."""


def timed(run: Callable[..., object], *arguments: Any) -> float:
    """Milliseconds."""
    start = time.perf_counter()
    run(*arguments)
    return (time.perf_counter() - start) * 1000


def median(run: Callable[[Any], object], prepare: Callable[[], Any] = lambda: None, times: int = 15) -> float:
    """Milliseconds for `run`, on what `prepare` gives."""
    taken = []
    for _ in range(times):
        prepared = prepare()
        gc.collect()
        taken.append(timed(run, prepared))
    return statistics.median(taken)


@functools.cache
def tool_output(number: int) -> str:
    """About 385 tokens of source code, as a coding agent would read it."""
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("[a-z]*.py"))
    tokens = encoding("o200k_base").encode_ordinary((files[number % len(files)].read_text("utf-8") * 40)[:60_000])
    start = 500 + number // len(files) * TOKENS
    return encoding("o200k_base").decode(tokens[start : start + TOKENS])


def parsed_anew(request: Request) -> Request:
    """A request that shares no object with any earlier one."""
    copy: Request = json.loads(json.dumps(request))
    return copy


def agent(dialect: Any, steps: int = STEPS) -> Request:
    """A task, and steps of one call and one result."""
    results = (dialect.step(f"call_{number}", tool_output(number)) for number in range(steps))
    messages = dialect.user("Find the cause of the failing test.") + [message for step in results for message in step]
    return parsed_anew(dialect.request(messages, prose(300)))


def reply_to(dialect: Any, size: int) -> Request:
    return dict(REPLIES[dialect.api]({"model": dialect.model}, 1, size, call=None, thinking=0, text="Done.")[0])


def first_sight(dialect: Any, request: Request, budget: Budget = BUDGET, times: int = 15) -> float:
    """A check by a process that has seen none of the conversation."""

    def unseen() -> Request:
        clear_all()
        return parsed_anew(request)

    return median(lambda body: Enforcer(budget).preflight(body, dialect.api), unseen, times)


def later_steps(dialect: Any, steps: int = STEPS, *, asks: bool = False) -> list[float]:
    """The check at each of the last steps, each after a call that was reconciled. Each may be a new question."""
    enforcer, taken = Enforcer(BUDGET), []
    for step in range(LATER_STEPS + 1):
        request, plans = agent(dialect, steps if asks else steps - LATER_STEPS + step), []
        for number in range(step * asks):
            request[dialect.key] += dialect.reply(prose(40, number)) + dialect.user(f"What about {prose(12, number)}?")
        taken.append(timed(lambda: plans.append(enforcer.preflight(request, dialect.api))))  # noqa: B023
        enforcer.reconcile(plans[0], reply_to(dialect, plans[0].after.tokens))
    return taken[1:]


def step_among(conversations: int) -> float:
    """A step of one of several conversations that take turns, and share no message."""
    enforcer, taken = Enforcer(BUDGET), []
    clear_all()
    for steps in (STEPS - 2, STEPS - 1):
        data = json.dumps(agent(CHAT, steps))
        for number in range(conversations):
            request = json.loads(data.replace('"call_', f'"call{number}_'))
            taken.append(timed(enforcer.preflight, request, CHAT.api))
    return statistics.median(taken[conversations:])


def parallel_results(dialect: Any, scale: int) -> tuple[Request, Budget]:
    texts = {f"call_{number}": tool_output(number) for number in range(100 * scale)}
    messages = dialect.user("Read them all.") + dialect.calls(list(texts)) + dialect.results(texts)
    return dialect.request(messages), Budget(window=15_000 * scale, reserved_output=0)


def system_chunks(dialect: Any, scale: int) -> tuple[Request, Budget]:
    chunks = "\n".join(retrieval(prose(100, number), number % 17) for number in range(100 * scale))
    return dialect.request(chat(dialect, 30 * scale), chunks), Budget(window=8_000 * scale, reserved_output=0)


def peak_megabytes(steps: int) -> float:
    request = agent(CHAT, steps)
    clear_all()
    tracemalloc.start()
    Enforcer(BUDGET).preflight(request, CHAT.api)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def whole_calls(dialect: Any, steps: range) -> tuple[float, float, float]:
    """A growing conversation on a transport that does no work: as it is, as we would cut it, and wrapped."""
    reply: Request = {}

    class Instant(Provider):
        def __call__(self, request: httpx2.Request) -> httpx2.Response:
            return httpx2.Response(200, json=reply)

    raw = Instant().client(dialect)
    cut = [parsed_anew(plan(agent(dialect, step), BUDGET, dialect.api).request) for step in steps]
    sizes = [count(request, dialect.api).tokens for request in cut]
    clear_all()
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        wrapped = wrap(raw, BUDGET, log=Path(folder, "calls.jsonl"))
        for step, request, size in zip(steps, cut, sizes, strict=True):
            reply = reply_to(dialect, size)
            ways = (raw, agent(dialect, step)), (raw, request), (wrapped, agent(dialect, step))
            rows.append([timed(send, client, dialect, body) for client, body in ways])
    whole, trimmed, checked = map(statistics.median, zip(*rows[1:], strict=True))
    return whole, trimmed, checked


def import_time(statement: str) -> float:
    """Milliseconds for an import, after pydantic's own, with bytecode cached as it is once installed."""
    program = (
        f"import time; from pydantic import BaseModel, Field; start = time.perf_counter(); {statement};"
        "print(time.perf_counter() - start)"
    )
    with tempfile.TemporaryDirectory() as folder:
        environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": folder}
        runs = [subprocess.check_output([sys.executable, "-c", program], env=environment) for _ in range(8)]
    return statistics.median(map(float, runs)) * 1000


def peers() -> dict[str, float]:
    from langchain_core.messages import convert_to_messages, trim_messages

    litellm = offline_litellm()
    return {
        "LiteLLM `token_counter`, on a repeat": median(
            lambda request: litellm.token_counter(model="gpt-4o", messages=request["messages"]), lambda: agent(CHAT)
        ),
        "LangChain `trim_messages`, characters over four": median(
            lambda messages: trim_messages(
                messages, max_tokens=40_000, token_counter="approximate", include_system=True
            ),
            lambda: convert_to_messages([{"content": "", **message} for message in agent(CHAT)["messages"]]),
        ),
    }


def print_checks() -> None:
    messages = agent(CHAT)["messages"]
    texts = [message.get("content") or json.dumps(message["tool_calls"][0]["function"]) for message in messages]
    encode = encoding("o200k_base").encode_ordinary
    print(f"{count(agent(CHAT)).tokens:,} tokens in {len(texts)} messages.\n")
    print("| format | tiktoken | first sight | times tiktoken | at a cut | a step later | times faster | a question |")
    print("|---|---|---|---|---|---|---|---|")
    for dialect in DIALECTS:
        bare = median(lambda _: [encode(text) for text in texts])
        requests = [agent(dialect, steps) for steps in range(STEPS - LATER_STEPS, STEPS + 1)]
        cutting = [each for each in requests if any(cut.new for cut in plan(each, BUDGET, dialect.api).cuts)]
        usual = next(each for each in reversed(requests) if each not in cutting)
        first, at_a_cut = first_sight(dialect, usual), first_sight(dialect, cutting[-1], times=5)
        later, asking = (statistics.median(later_steps(dialect, asks=asks)) for asks in (False, True))
        print(
            f"| {dialect.api} | {bare:.1f} ms | {first:.0f} ms | {first / bare:.1f} | {at_a_cut:.0f} ms | "
            f"{later:.1f} ms | {bare / later:.1f} | {asking:.1f} ms |"
        )
    print(f"\nA step among 200 conversations takes {step_among(200) / step_among(10):.1f} times as long as among 10.")


def print_growth() -> None:
    print("\n| ten times the | times as long |\n|---|---|")
    small, large = (first_sight(CHAT, agent(CHAT, steps), times=5) for steps in (STEPS, 10 * STEPS))
    print(f"| steps, on first sight | {large / small:.1f} |")
    small, large = (statistics.median(later_steps(CHAT, steps)) for steps in (STEPS, 10 * STEPS))
    print(f"| steps, a step later | {large / small:.1f} |")
    for name, shape in {"parallel results": parallel_results, "system chunks and turns": system_chunks}.items():
        for dialect in (ANTHROPIC, GEMINI):
            small, large = (first_sight(dialect, *shape(dialect, scale), times=5) for scale in (1, 10))
            print(f"| {name}, {dialect.api} | {large / small:.1f} |")
    print(f"\nTen times the steps take {peak_megabytes(STEPS * 10) / peak_megabytes(STEPS):.1f} times the memory.")


def print_whole_calls() -> None:
    print("\n| whole call | unwrapped | trimming saves | we add | wrapped, with a log |\n|---|---|---|---|---|")
    for dialect in (CHAT, ANTHROPIC):
        for steps in (range(1, 12), range(STEPS - LATER_STEPS, STEPS + 1)):
            whole, trimmed, checked = whole_calls(dialect, steps)
            print(
                f"| {dialect.api}, up to {2 * steps[-1] + 2} messages | {whole:.1f} ms | {whole - trimmed:.1f} ms | "
                f"{checked - trimmed:.1f} ms | {checked:.1f} ms |"
            )


def main() -> None:
    print_checks()
    print_growth()
    print_whole_calls()
    print()
    for statement in ("import ctxbudget", "from ctxbudget import Budget, wrap"):
        print(f"`{statement}`: {import_time(statement):.0f} ms")
    for name, taken in peers().items():
        print(f"{name}: {taken:.1f} ms")


if __name__ == "__main__":
    main()
