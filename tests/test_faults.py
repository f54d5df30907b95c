"""Load, cancellation and hostile input."""

import asyncio
import base64
import gc
import json
import subprocess
import sys
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ctxbudget import CtxBudgetError, Enforcer, plan, tags
from ctxbudget.core.cache import Cache
from ctxbudget.formats import APIS, all_formats
from ctxbudget.formats.sse import ServerSentEvents, data_of
from tests.conftest import room
from tests.support.dialects import ANTHROPIC, CHAT, DIALECTS, agent, prose
from tests.support.hostile import CASES, outcomes_in_a_new_process
from tests.support.provider import Chunks, Provider, send
from tests.support.replies import REPLIES, sse
from tests.support.rig import Rig
from tests.support.scale import sized


def assert_one_right_record_each(rig, calls):
    assert sorted(int(record.tags["n"]) for record in rig.records) == list(range(calls))
    for record in rig.records:
        assert f"CALL{record.tags['n']} " in json.dumps(record.plan.request)
        assert record.usage.prompt == rig.provider.size(record.plan.request, record.api, record.model)


def test_32_threads_through_one_client(dialect):
    rig = Rig(dialect)

    def call(number):
        with tags(n=number):
            reply = rig.send(agent(dialect, 8) + dialect.user(f"CALL{number} {prose(number)}"), stream=number % 2 == 1)
            list(reply)

    with ThreadPoolExecutor(32) as threads:
        list(threads.map(call, range(calls := sized(32, 96))))
    assert_one_right_record_each(rig, calls)


def test_500_concurrent_async_calls():
    rig = Rig(ANTHROPIC, is_async=True, provider=Provider(delay=0.01))

    async def call(number):
        with tags(n=number):
            await rig.send(ANTHROPIC.user(f"CALL{number} {prose(number)}"))

    async def everything():
        await asyncio.gather(*map(call, range(500)))

    asyncio.run(everything())
    assert_one_right_record_each(rig, 500)


def test_counting_happens_off_the_event_loop():
    threads = set()
    budget = room(3000, models={CHAT.model: {"tokenizer": lambda text: threads.add(threading.current_thread()) or 1}})
    asyncio.run(Rig(CHAT, budget, is_async=True).send())
    assert threads
    assert threading.current_thread() not in threads


@pytest.mark.parametrize("moment", ["counting", "waiting"])
def test_a_cancelled_task_is_cancelled_and_recorded(dialect, moment):
    rig = Rig(dialect, is_async=True)

    async def cancel():
        reached = asyncio.Event()

        def counting(_):
            loop.call_soon_threadsafe(reached.set)
            released.wait(10)
            return 1

        async def waiting(_):
            reached.set()
            await asyncio.Event().wait()

        loop, released = asyncio.get_running_loop(), threading.Event()
        rig.provider.later = waiting
        models = {dialect.model: {"tokenizer": counting}} if moment == "counting" else {}
        rig.__init__(dialect, room(3000, models=models), is_async=True, provider=rig.provider)
        task = asyncio.create_task(rig.send())
        await reached.wait()
        task.cancel()
        await asyncio.wait([task])
        released.set()
        return task

    assert asyncio.run(cancel()).cancelled()
    assert rig.statuses == ["cancelled"]


def test_only_last_call_keeps_a_prompt_alive_and_only_until_the_next():
    enforcer = Enforcer(room(3000))
    secret = f"{prose(700, 1)}."  # A string that nothing else holds.
    before = sys.getrefcount(secret)
    made = enforcer.preflight(CHAT.request(agent(CHAT, 30) + CHAT.user(secret), secret))
    reference = weakref.ref(enforcer.reconcile(made, {"prompt_tokens": made.after.tokens}))
    del made
    enforcer.preflight(CHAT.request(CHAT.user("Next")))
    gc.collect()
    assert (reference(), sys.getrefcount(secret)) == (None, before)


def test_a_cache_is_bounded_in_bytes_and_keeps_what_is_in_use():
    cache = Cache(1 << 20)
    cache.put("hot", b"", 0)
    tracemalloc.start()
    for number in range(20_000):
        cache.put(number, bytes(1000), 1000)
        assert cache.get("hot") is not None
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.3 * 2**20


def test_importing_loads_no_sdk_vocabulary_or_price_table():
    program = "import sys; from ctxbudget import *; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert not loaded & {
        "openai",
        "anthropic",
        "google.genai",
        "tiktoken",
        "genai_prices",
        "PIL",
        "pypdf",
        "rich",
        "redis",
        "importlib.metadata",
        *(f"ctxbudget.formats.{module}" for module, _ in APIS.values()),
    }


@pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's resource limits")
@pytest.mark.parametrize("case", CASES)
def test_hostile_input_is_planned_or_refused_within_caps_on_time_and_memory(case):
    assert [CASES[case][1] in each for each in outcomes_in_a_new_process(case)] == [True] * 3


@given(st.lists(st.sampled_from([b"data: ", b"\n", b"\r\n", b"\r", b"{}", b"\xff"]) | st.binary(max_size=3)))
def test_the_stream_reader_gives_back_every_byte(chunks):
    splitter = ServerSentEvents()
    assert b"".join(event for chunk in [*chunks, None] for event in splitter.feed(chunk)) == b"".join(chunks)


@given(st.sampled_from([b"\n", b"\r\n", b"\r"]), st.integers(1, 40))
def test_events_are_found_wherever_the_chunks_end(newline, size):
    stream, splitter = b": hi\n\nevent: a\ndata: 1\ndata:2\n\ndata: 3\n\n".replace(b"\n", newline), ServerSentEvents()
    chunks = [stream[start : start + size] for start in range(0, len(stream), size)]
    found = [data_of(event) for chunk in [*chunks, None] for event in splitter.feed(chunk)]
    assert list(filter(None, found)) == [b"1\n2", b"3"]


@given(st.integers(1, 300))
def test_hidden_usage_stays_hidden_wherever_the_chunks_end(size):
    rig, body = Rig(CHAT), CHAT.request(CHAT.user("Q"))
    events = REPLIES[CHAT.api](
        {**body, "stream_options": {"include_usage": True}}, 1, 60, call=None, thinking=0, text="é"
    )[1]
    stream = b"".join(map(sse, events))
    rig.provider.queue.append(
        Chunks([stream[start : start + size] for start in range(0, len(stream), size)]).response()
    )
    assert [len(chunk.choices) for chunk in send(rig.client, CHAT, body, stream=True)] == [1, 1]
    assert rig.records[0].usage.prompt == 60


KEYS = (
    "role content type text parts usage response message source tool_calls function input output data name id thinking"
)
WORDS = "user assistant tool model system text tool_use tool_result image document function_call_output message_delta"
junk = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.sampled_from(WORDS.split())
    | st.just(base64.b64encode(b"%PDF").decode()),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=4),
)
objects = st.dictionaries(st.sampled_from([*KEYS.split(), "functionResponse", "inlineData", "search_result"]), junk)


@given(st.sampled_from(DIALECTS), st.lists(objects, max_size=5), junk, junk)
def test_any_json_is_planned_or_gets_one_of_our_errors(dialect, messages, tools, system):
    request = dialect.request(agent(dialect, 2) + messages) | {"tools": tools, "system": system, "tool_choice": tools}
    try:
        made = plan(request, room(1500), dialect.api)
    except CtxBudgetError:
        return
    assert made.after.tokens > 0


@given(st.sampled_from(all_formats()), st.lists(objects, max_size=4))
def test_any_events_can_be_read(fmt, events):
    usage = fmt.reply(events).usage
    assert usage is None or usage.prompt > 0
