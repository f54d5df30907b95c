"""Do the steps of an `Exchange`, on this thread or on an event loop."""

import contextlib
import inspect
import logging
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from ctxbudget.budget import loops
from ctxbudget.budget.exchange import Exchange
from ctxbudget.budget.steps import CountTokens, Deliver, Job, Load, Save, SaveFirst, Send, Step, Summarize
from ctxbudget.budget.store import MemoryStore, Store
from ctxbudget.budget.summaries import Summarizer
from ctxbudget.core.parts import JSON
from ctxbudget.ledger.last_call import PendingRecord, keeping_last_call
from ctxbudget.ledger.record import CallRecord
from ctxbudget.ledger.sinks import Sinks

T = TypeVar("T")
logger = logging.getLogger("ctxbudget")


class Driver:
    """Runs the jobs of one exchange. An error that ends a job ends the call, and is recorded.

    Attributes:
        send, count, summarize: What does those steps. Each may return an awaitable.
    """

    def __init__(
        self, exchange: Exchange, store: Store, sinks: Sinks, summarize: Summarizer | None, pending: PendingRecord
    ) -> None:
        self.exchange, self._store, self._sinks, self.summarize = exchange, store, sinks, summarize
        self.send: Callable[[JSON], Any] | None = None
        self.count: Callable[[str, JSON], Any] | None = None
        self._loop: loops.CallersLoop | None = None
        self._pending: PendingRecord | None = pending

    def run(self, job: Job[T]) -> T:
        """Do a job on this thread."""
        with self.recording_errors():
            step, answer = self._advance(job, None, None)
            while step:
                failure = None
                try:
                    with keeping_last_call():
                        if inspect.isawaitable(answer := self._start(step)):
                            answer = loops.wait_for(answer)
                except Exception as error:
                    failure = error
                step, answer = self._advance(job, answer, failure)
        result: T = answer
        return result

    async def arun(self, job: Job[T], *, plans: bool = False) -> T:
        """Do a job without stalling the event loop. One that `plans` counts tokens, and so does that in a thread."""
        self._loop = self._loop or loops.CallersLoop()
        is_slow = plans or not isinstance(self._store, MemoryStore)
        try:
            with self.recording_errors():
                step, answer = await self._resume(job, None, None, in_thread=is_slow)
                while step:
                    failure = None
                    try:
                        answer = await self._finish(step)
                    except Exception as error:
                        failure = error
                    has_work_left = failure is not None or not isinstance(step, Send | Deliver)
                    step, answer = await self._resume(job, answer, failure, in_thread=is_slow and has_work_left)
        except Exception:
            await self._loop.give_callbacks_a_moment()
            raise
        await self._loop.give_callbacks_a_moment()
        result: T = answer
        return result

    async def wait_for_callbacks(self) -> None:
        """Give async callbacks their moment, after a job that had to be `run` on the event loop."""
        if self._loop:
            await self._loop.give_callbacks_a_moment()

    @contextlib.contextmanager
    def recording_errors(self) -> Iterator[None]:
        """End the call with whatever interrupts the block."""
        try:
            yield
        except BaseException as error:
            step, _ = self._advance(self.exchange.fail(error), None, None)
            if step:
                with keeping_last_call():
                    self._start(step)
            raise
        finally:
            if self.exchange.finished:  # A stream can outlive its call, and must not keep the prompt alive.
                self.send = self.count = None

    async def _resume(self, job: Job[Any], answer: Any, error: Exception | None, *, in_thread: bool) -> Any:
        if in_thread:
            return await loops.compute(self._advance, job, answer, error)
        return self._advance(job, answer, error)

    async def _finish(self, step: Step) -> Any:
        blocks = isinstance(step, Summarize)  # The caller's own function, which may well be a sync one.
        with keeping_last_call():
            answer = await loops.wait_in_thread(self._start, step) if blocks else self._start(step)
            return await answer if inspect.isawaitable(answer) else answer

    def _advance(self, job: Job[Any], answer: Any, error: Exception | None) -> tuple[Step | None, Any]:
        """The job's next step that is not the store's, or None and its result."""
        try:
            step = job.throw(error) if error else job.send(answer)
            while isinstance(step, Load | Save | SaveFirst):
                step = job.send(self._use_store(step))
        except StopIteration as stop:
            return None, stop.value
        return step, None

    def _use_store(self, step: Load | Save | SaveFirst) -> Any:
        try:
            if isinstance(step, Load):
                return self._store.get_many(step.keys)
            return (
                self._store.set_many(step.entries) if isinstance(step, Save) else self._store.add(step.key, step.value)
            )
        except Exception:
            logger.exception("The store failed. The call goes on without it.")
            return [None] * len(step.keys) if isinstance(step, Load) else None

    def _start(self, step: Step) -> Any:
        """The answer to a step, or an awaitable of it."""
        if isinstance(step, Deliver):
            self._deliver(step.record)
            return None
        if isinstance(step, Send) and self.send:
            return self.send(step.body)
        if isinstance(step, CountTokens) and self.count:
            return self.count(step.path, step.body)
        if isinstance(step, Summarize) and self.summarize:
            return self.summarize(step.transcript)
        raise RuntimeError(f"This driver cannot do {type(step).__name__}.")

    def _deliver(self, record: CallRecord) -> None:
        if self._pending:
            self._pending.record, self._pending = record, None  # A stream that outlives its call keeps no prompt.
        for callback in self._sinks.emit(record):
            loops.run_callback(callback, self._loop)
