"""One description of a job for both sync and async callers.

A job is a generator. It yields a `Step` wherever it needs the outside world, and is sent the result.
"""

import contextvars
import inspect
from collections.abc import Awaitable, Callable, Generator
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")


class Step(NamedTuple):
    """Something for the driver to call, and to await if it must.

    Attributes:
        blocks: The call itself may block, so an event loop hands it to a thread.
        then_work: What the job does next takes time or uses the store, so that goes to a thread too.
    """

    call: Callable[[], Any] | None
    blocks: bool = False
    then_work: bool = True


Job = Generator[Step, Any, T]
WORK = Step(None)


def _advance(job: Job[Any], value: Any, error: Exception | None) -> tuple[Step | None, Any]:
    try:
        return job.throw(error) if error else job.send(value), None
    except StopIteration as stop:
        return None, stop.value


def run(job: Job[T]) -> T:
    """Do a job on this thread."""
    step, value = _advance(job, None, None)
    while step:
        try:
            value = step.call() if step.call else None
            if inspect.isawaitable(value):
                value = _wait_for(value)
        except Exception as error:
            step, value = _advance(job, None, error)
        else:
            step, value = _advance(job, value, None)
    result: T = value
    return result


def _wait_for(awaitable: Awaitable[T]) -> T:
    """Finish an async function for a sync caller, who may be inside an event loop of their own."""
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    async def wait() -> T:
        return await awaitable

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(contextvars.copy_context().run, asyncio.run, wait()).result()


async def run_async(job: Job[T]) -> T:
    """Do a job without stalling the event loop."""
    from anyio.to_thread import run_sync

    step, value = _advance(job, None, None)
    while step:
        failure = None
        try:
            value = step.call and (await run_sync(step.call) if step.blocks else step.call())
            if inspect.isawaitable(value):
                value = await value
        except Exception as error:
            value, failure = None, error
        step, value = await run_sync(_advance, job, value, failure) if step.then_work else _advance(job, value, failure)
    result: T = value
    return result
