"""The exchanges of calls that are no conversation. Drivers run them as they run any other."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ctxbudget.budget.caps import background
from ctxbudget.budget.caps.charges import Bound, Charge
from ctxbudget.budget.effects import Job, Send
from ctxbudget.budget.exchange.exchange import Exchange
from ctxbudget.budget.fitting.fit import plan
from ctxbudget.core.errors import BudgetExceeded, InvalidBudget, InvalidRequest
from ctxbudget.core.parts import JSON
from ctxbudget.core.tree import patched, string
from ctxbudget.counters.text import text_counter
from ctxbudget.formats import format_named
from ctxbudget.formats.base import OtherCall, Route
from ctxbudget.formats.batches import Batched, requests_in
from ctxbudget.formats.metered import METERED, MeteredStream, most_used, used
from ctxbudget.formats.opaque import unmarked_json
from ctxbudget.formats.streams import ReplyStream
from ctxbudget.formats.usage import Reply, Usage
from ctxbudget.ledger.bills import most_billed
from ctxbudget.ledger.line import Status
from ctxbudget.ledger.record import CallRecord

_OTHER_VOCABULARY = 1.25
"""How many more tokens than o200k a model that embeds is taken to count, until its usage says."""


def _tokens_in(text: str) -> int:
    return int(text_counter("o200k_base")(text)[0] * _OTHER_VOCABULARY)


class UnreadExchange(Exchange):
    """A call whose prompt is not read. Unless a subclass can count it, it is refused under caps, or else recorded."""

    @property
    def _call(self) -> OtherCall:
        assert self._destination.route.other, "The route says what the call is."
        return self._destination.route.other

    def pass_unbudgeted(self, reason: str = "") -> Job[None]:
        """Record a call that goes out unread.

        Raises:
            InvalidRequest: It would get around the budget's caps.
        """
        reason = reason or f"ctxbudget cannot read {self._call.name}"
        if self._budget.caps and self._budget.mode != "observe" and not self._budget.pass_unbudgeted:
            raise InvalidRequest(
                f"Caps cannot hold for this call, since {reason}. Use another route, or set `pass_unbudgeted`."
            )
        self._progress.events.append(f"not_counted: {reason}")
        yield from self._finish("no_usage", Reply())

    def send(self, body: JSON, **facts: Any) -> Job[Any]:
        yield from self.pass_unbudgeted()
        return (yield Send(body))

    def open_stream(self, content_type: str | None, decode: Callable[[Any], JSON] | None = None) -> ReplyStream:
        self.stream = MeteredStream(format_named("openai.chat"), None)
        return self.stream

    def pause_if_rejected(self, error: Exception) -> bool:
        return False

    def succeed(self, response: Any) -> Job[CallRecord | None]:
        return self._finish("ok", self._read(response))

    def end_stream(self) -> Job[CallRecord | None]:
        return self.succeed(self.stream.body if self.stream else {})

    def _read(self, response: Any) -> Reply:
        return Reply()

    def _learn(self, reply: Reply) -> Job[None]:
        yield from ()


class BatchExchange(UnreadExchange):
    """Each request of an inline batch gets the budget. Its bill comes hours later, by a way that caps do not see."""

    def send(self, body: JSON, **facts: Any) -> Job[Any]:
        body = patched(body, {each.path: self._fitted(each) for each in requests_in(body)})
        if self._budget.caps:
            yield from self.pass_unbudgeted("a batch is billed later")
        else:
            self._unrecorded.clear()
        return (yield Send(body))

    def _fitted(self, request: Batched) -> Any:
        if not request.is_conversation:
            return unmarked_json(request.body)
        try:
            return plan(request.body, self._budget, request.api, self._model or None).request
        except (BudgetExceeded, InvalidBudget, InvalidRequest) as error:
            if self._budget.mode == "observe":
                return unmarked_json(request.body)
            error.add_note(f"That is the batch's request number {request.path[-2]}, from 0. None was sent.")
            raise


class ConversationExchange(UnreadExchange):
    """At this path OpenAI only stores messages, while Mistral also runs a model over its `inputs`."""

    def send(self, body: JSON, **facts: Any) -> Job[Any]:
        if body.keys() <= {"items", "metadata"}:
            self._unrecorded.clear()
            return (yield Send(body))
        return (yield from super().send(body))


class MeteredExchange(UnreadExchange):
    """Embeddings, images and audio go out as they are, and count against caps."""

    _known_beforehand: Usage | None = None

    def send(self, body: JSON, file_bytes: int = 0, **facts: Any) -> Job[Any]:
        meter, budget = self._progress.meter, self._budget
        meter.caller, self._model = replace(meter.caller, converses=False), self._model or string(body.get("model"))
        ways = most_used(self._call.kind, body, file_bytes, _tokens_in)
        costs = ((usage, most_billed(usage, self._model, budget, self._server)) for usage in ways)
        usage, cost = next((each for each in costs if each[1] is not None), (ways[0], None))
        if cost is None and any(cap.max_cost is not None for cap in budget.caps):
            reason = f"the price of {self._model!r:.80} is not known (give its `prices` under `models`)"
            yield from self.pass_unbudgeted(reason if self._model else "it names no model, and so has no price")
        else:
            self._known_beforehand = usage if usage.characters else None
            self._progress.events.append(f"metered: {self._call.kind}")
            yield from meter.reserve(budget, Bound(self._model, Charge.of_usage(usage, cost)))
        return (yield Send(body))

    def _read(self, response: Any) -> Reply:
        return Reply(self._known_beforehand or used(self._call.kind, response))

    def fail(self, error: BaseException) -> Job[CallRecord | None]:
        self._known_beforehand = None
        return super().fail(error)


class FetchExchange(Exchange):
    """Gets a reply that the server holds, which is free. It is recorded only if it settles a background call."""

    def send(self, body: JSON, **facts: Any) -> Job[Any]:
        self._is_background = True
        return (yield Send(body))

    def succeed(self, response: Any) -> Job[CallRecord | None]:
        return self._finish("ok", self._read(response))

    def _finish(self, status: Status, reply: Reply, **outcome: Any) -> Job[CallRecord | None]:
        call = (yield from background.take(reply.id)) if reply.usage and reply.id and not self.finished else None
        if call is None:
            self._unrecorded.clear()
            return None
        progress, self._model = self._progress, call.model
        progress.tags, progress.settles = call.tags, call.record
        progress.events.append("background_settled")
        progress.meter.reopen(call.claims)
        return (yield from super()._finish("ok", reply))

    def _learn(self, reply: Reply) -> Job[None]:
        yield from ()

    def _charge_for(self, record: CallRecord) -> Charge:
        cost = record.cost
        if cost is None and record.usage:
            cost = most_billed(record.usage, self._model, self._budget, self._server)
        return Charge.of_usage(record.usage, cost)


def exchange_for(route: Route) -> type[Exchange]:
    """The kind that makes a call."""
    if route.other is None:
        return Exchange
    if route.other.kind in METERED:
        return MeteredExchange
    special = {"batch": BatchExchange, "conversation": ConversationExchange, "fetch": FetchExchange}
    return special.get(route.other.kind, UnreadExchange)
