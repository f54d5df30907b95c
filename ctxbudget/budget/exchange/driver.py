"""Do the effects of an `Exchange`, on this thread or on an event loop."""

import contextlib
import functools
import inspect
import itertools
import logging
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from ctxbudget.budget.caps.reservations import Reservations
from ctxbudget.budget.effects import (
    CountTokens,
    Deliver,
    Effect,
    Job,
    Load,
    Reserve,
    Save,
    SaveFirst,
    Send,
    Settle,
    StoreEffect,
    Summarize,
    Wait,
)
from ctxbudget.budget.exchange import loops
from ctxbudget.budget.exchange.exchange import Exchange
from ctxbudget.budget.store.entries import MemoryStore, Store
from ctxbudget.budget.store.keys import is_summary
from ctxbudget.budget.summaries.transcript import Summarizer
from ctxbudget.budget.summaries.writer import SummarySkipped
from ctxbudget.core.parts import JSON
from ctxbudget.ledger.last_call import PendingRecord, keeping_last_call
from ctxbudget.ledger.record import CallRecord
from ctxbudget.ledger.sinks import Sinks

T = TypeVar("T")
logger = logging.getLogger("ctxbudget")


class Driver:
    """Runs the jobs of one exchange. An error that ends a job ends the call, and is recorded.

    Attributes:
        send, count, summarize: What does those effects. Each may return an awaitable.
        ask: Makes a plain call beside the exchange's own, in its format, given a model and a body. It gives the reply.
        limiter: As for `loops.compute`.
    """

    def __init__(
        self,
        exchange: Exchange,
        store: Store,
        reservations: Reservations,
        sinks: Sinks,
        summarize: Summarizer | None,
        pending: PendingRecord | None,
    ) -> None:
        self.exchange, self._store, self._sinks, self.summarize = exchange, store, sinks, summarize
        self._reservations, self._note_owners = reservations, getattr(store, "note_owners", None)
        self.send: Callable[[JSON], Any] | None = None
        self.count: Callable[[str, JSON], Any] | None = None
        self.ask: Callable[[str, JSON], Any] | None = None
        self.limiter: Any = None
        self._loop: loops.CallersLoop | None = None
        self._pending = pending

    def run(self, job: Job[T]) -> T:
        """Do a job on this thread."""
        with self.recording_errors():
            effect, answer = self._advance(job, None, None)
            while effect:
                failure = None
                try:
                    with keeping_last_call():
                        if inspect.isawaitable(answer := self._start(effect)):
                            answer = loops.wait_for(answer)
                except Exception as error:
                    failure = error
                effect, answer = self._advance(job, answer, failure)
        result: T = answer
        return result

    async def arun(self, job: Job[T], *, plans: bool = False) -> T:
        """Do a job without stalling the event loop. One that `plans` counts tokens, and so does that in a thread."""
        self._loop = self._loop or loops.CallersLoop()
        is_slow = plans or not isinstance(self._store, MemoryStore)
        try:
            with self.recording_errors():
                effect, answer = await self._resume(job, None, None, in_thread=is_slow)
                while effect:
                    failure = None
                    try:
                        answer = await self._finish(effect)
                    except Exception as error:
                        failure = error
                    has_work_left = failure is not None or not isinstance(effect, Send | Deliver)
                    effect, answer = await self._resume(job, answer, failure, in_thread=is_slow and has_work_left)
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
    def recording_errors(self, kind: type[BaseException] = BaseException) -> Iterator[None]:
        """End the call with any error of this kind that interrupts the block."""
        try:
            yield
        except kind as error:
            effect, _ = self._advance(self.exchange.fail(error), None, None)
            if effect:
                with keeping_last_call():
                    self._start(effect)
            raise
        finally:
            if self.exchange.finished:  # A stream can outlive its call, and must not keep the prompt alive.
                self.send = self.count = self.ask = None

    async def _resume(self, job: Job[Any], answer: Any, error: Exception | None, *, in_thread: bool) -> Any:
        if in_thread:
            return await loops.compute(self._advance, job, answer, error, limiter=self.limiter)
        return self._advance(job, answer, error)

    async def _finish(self, effect: Effect) -> Any:
        if isinstance(effect, Wait):
            return await loops.sleep(effect.seconds)
        blocks = isinstance(effect, Summarize)  # The caller's own function, which may well be a sync one.
        with keeping_last_call():
            answer = await loops.wait_in_thread(self._start, effect) if blocks else self._start(effect)
            return await answer if inspect.isawaitable(answer) else answer

    def _advance(self, job: Job[Any], answer: Any, error: Exception | None) -> tuple[Effect | None, Any]:
        """The job's next effect that is not the store's, or None and its result."""
        try:
            effect = job.throw(error) if error else job.send(answer)
            while isinstance(effect, StoreEffect):
                effect = job.send(self._use_store(effect))
        except StopIteration as stop:
            return None, stop.value
        return effect, None

    def _use_store(self, effect: StoreEffect) -> Any:
        if isinstance(effect, Reserve):
            return self._reservations.reserve(effect.reservation, enforces=effect.enforces)
        nothing = [None] * len(effect.keys) if isinstance(effect, Load) else None
        use = functools.partial(self._answer_from_store, effect)
        is_on_the_loop = self._loop and self._loop.thread == threading.get_ident()
        answer = loops.promptly(use) if is_on_the_loop and not isinstance(self._store, MemoryStore) else use()
        return nothing if answer is None else answer

    def _answer_from_store(self, effect: Load | Save | SaveFirst | Settle) -> Any:
        if isinstance(effect, Settle):
            return self._reservations.settle(effect.name, effect.claims)
        answer: Any = None
        try:
            if isinstance(effect, Load):  # Calls with the same history share a summary, which is then each one's.
                answer = self._store.get_many(effect.keys)
                used = list(filter(is_summary, itertools.compress(effect.keys, answer)))
            elif isinstance(effect, Save):
                self._store.set_many(effect.entries)
                used = list(effect.entries)
            else:
                answer, used = self._store.add(effect.key, effect.value), [effect.key]
            if self._note_owners and used and (owners := self.exchange.owners(of_text=any(map(is_summary, used)))):
                self._note_owners(used, owners)
        except Exception:
            logger.exception("The store failed. The call goes on without it.")
        return answer

    def _start(self, effect: Effect) -> Any:
        """The answer to an effect, or an awaitable of it."""
        if isinstance(effect, Deliver):
            self._deliver(effect.record)
            return None
        if isinstance(effect, Wait):
            time.sleep(effect.seconds)
            return None
        if isinstance(effect, Send) and self.send:
            return self.send(effect.body)
        if isinstance(effect, CountTokens) and self.count:
            return self.count(effect.path, effect.body)
        if isinstance(effect, Summarize) and self.summarize:
            return self.summarize(effect.transcript)
        if isinstance(effect, Summarize) and self.ask:
            return self.exchange.summarizer(effect.model, functools.partial(self.ask, effect.model))(effect.transcript)
        if isinstance(effect, Summarize):
            raise SummarySkipped("an Enforcer has no client for summary_model: give it summarizer=summarize_with(...)")
        raise RuntimeError(f"This driver cannot do {type(effect).__name__}.")

    def _deliver(self, record: CallRecord) -> None:
        if self._pending:
            self._pending.deliver(record)
            self._pending = None  # A stream that outlives its call keeps no prompt.
        for callback in self._sinks.emit(record):
            loops.run_callback(callback, self._loop)
