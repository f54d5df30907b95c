"""Work with the caller's event loop, under asyncio or trio. Both are imported only once they are in use."""

import contextlib
import contextvars
import functools
import logging
import sys
import threading
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

T = TypeVar("T")
logger = logging.getLogger("ctxbudget")

_COUNTING_THREADS = 8
"""Enough that one huge request does not hold up the rest. More would only compete for the interpreter."""
_CALLBACK_GRACE = 0.05
"""Seconds for which a call waits for its async callbacks. A quick one then ends even if the program does at once,
and a slow one goes on beside the caller."""
_LOOPS_PATIENCE = 0.02
"""Seconds. A call that is cancelled or abandoned cannot await anything, so it ends on its event loop."""
_tasks: set[Any] = set()
"""asyncio holds its tasks only weakly."""


@functools.cache
def _limiter_of_each_loop() -> Any:
    from anyio.lowlevel import RunVar

    return RunVar("ctxbudget counting threads")


async def compute(function: Callable[..., T], *arguments: Any, limiter: Any = None) -> T:
    """Run our own work in a thread. It never takes one of the app's, which may all be waiting for this very call.

    A call that is cancelled ends at once, and leaves the thread to finish by itself.

    Args:
        limiter: The `anyio.CapacityLimiter` at which it waits its turn, if not that of all this loop's calls.
    """
    import anyio.to_thread

    limiters = _limiter_of_each_loop()
    if (limiter := limiter or limiters.get(None)) is None:
        limiters.set(limiter := anyio.CapacityLimiter(_COUNTING_THREADS))
    return await anyio.to_thread.run_sync(function, *arguments, abandon_on_cancel=True, limiter=limiter)


async def wait_in_thread(function: Callable[..., T], *arguments: Any) -> T:
    """Run the caller's function in a thread of its own, as it may block for long or call back into the loop."""
    import anyio.to_thread

    return await anyio.to_thread.run_sync(
        function, *arguments, abandon_on_cancel=True, limiter=anyio.CapacityLimiter(1)
    )


def promptly(function: Callable[[], T]) -> T | None:
    """Call a function that may block, from an event loop. If it is slow, it goes on in a thread and this gives None."""
    answers: list[T | None] = [None]
    thread = threading.Thread(target=lambda: answers.append(function()), name="ctxbudget store")
    try:
        thread.start()
    except RuntimeError:  # The interpreter is shutting down.
        return function()
    thread.join(_LOOPS_PATIENCE)
    return answers[-1]


async def sleep(seconds: float) -> None:
    """Wait on whichever loop is running."""
    import anyio

    await anyio.sleep(seconds)


def wait_for(awaitable: Awaitable[T]) -> T:
    """Finish an async function for a sync caller, who may be inside an event loop of their own."""
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    async def wait() -> T:
        return await awaitable

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(contextvars.copy_context().run, asyncio.run, wait()).result()


class CallersLoop:
    """The event loop that is running now, on which callbacks can later be started from any thread.

    Raises:
        RuntimeError: None is running.
    """

    def __init__(self) -> None:
        import asyncio

        self._context, self.thread = contextvars.copy_context(), threading.get_ident()
        self._running = 0
        self._all_done: Any = None
        self._trio: Any = None
        try:
            self._call_soon: Callable[..., Any] = asyncio.get_running_loop().call_soon_threadsafe
        except RuntimeError:
            if "trio" not in sys.modules:
                raise
            self._trio = sys.modules["trio"].lowlevel
            self._call_soon = self._trio.current_trio_token().run_sync_soon

    def start(self, callback: Awaitable[object]) -> None:
        """Run a callback as a task of its own. Raises RuntimeError if the loop has ended."""
        self._call_soon(self._spawn, callback)
        self._running += 1

    def _spawn(self, callback: Awaitable[object]) -> None:
        import asyncio

        if self._trio:
            try:
                self._trio.spawn_system_task(self._run, callback, context=self._context.copy())
            except RuntimeError:  # Raised from here, it would crash the program, which is ending anyway.
                logger.warning("An async on_call did not run, as the event loop had ended.")
        else:
            _tasks.add(task := asyncio.create_task(self._run(callback), context=self._context.copy()))
            task.add_done_callback(_tasks.discard)

    async def _run(self, callback: Awaitable[object]) -> None:
        await _logging_failure(callback)
        self._running -= 1
        if self._all_done and not self._running:
            self._all_done.set()

    async def give_callbacks_a_moment(self) -> None:
        """Wait briefly for the callbacks that were started."""
        import anyio

        if self._running:
            self._all_done = anyio.Event()
            with anyio.move_on_after(_CALLBACK_GRACE):
                await self._all_done.wait()


async def _logging_failure(callback: Awaitable[object]) -> None:
    try:
        await callback
    except Exception:
        logger.exception("An async on_call failed. The call itself is not affected.")


def run_callback(callback: Awaitable[object], loop: CallersLoop | None) -> None:
    """Run an async callback on the loop of its call, or else on this thread's, or else at once."""
    with contextlib.suppress(RuntimeError):
        (loop or CallersLoop()).start(callback)
        return
    wait_for(_logging_failure(callback))
