"""One call, from its request to its record."""

import logging
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from ctxbudget.budget.caps import background, chains
from ctxbudget.budget.caps.charges import FREE, Charge, Estimate
from ctxbudget.budget.caps.repeats import check_repeats
from ctxbudget.budget.effects import Deliver, Job
from ctxbudget.budget.exchange.context import Destination, Progress, Shared
from ctxbudget.budget.exchange.origin import conversation_of, has_summary_prompt, names_its_conversation
from ctxbudget.budget.exchange.planning import Planning
from ctxbudget.budget.exchange.sending import Sender
from ctxbudget.budget.fitting.compact import for_storing
from ctxbudget.budget.learning.usage import learn
from ctxbudget.budget.store.keys import OWNER_TAGS, owners_of
from ctxbudget.budget.summaries.model_summarizer import ModelSummarizer
from ctxbudget.config.budget import Budget
from ctxbudget.config.caps import PER_KEY
from ctxbudget.core.errors import (
    BudgetExceeded,
    CapReached,
    InvalidBudget,
    InvalidRequest,
    StoreUnavailable,
    describe,
    status_of,
)
from ctxbudget.core.parts import JSON
from ctxbudget.core.server import Server
from ctxbudget.core.tree import plain
from ctxbudget.counters.local import CountedRequest, read_request
from ctxbudget.formats import format_named
from ctxbudget.formats.complaints import calls_it_invalid
from ctxbudget.formats.opaque import unmarked_json
from ctxbudget.formats.output_limit import name_in
from ctxbudget.formats.rejections import TooLong, body_of
from ctxbudget.formats.streams import ReplyStream, SdkEvents, has_text
from ctxbudget.formats.usage import Reply, Usage, is_cache_hit
from ctxbudget.ledger.bills import unpriced_tools
from ctxbudget.ledger.cap_use import CapUse
from ctxbudget.ledger.line import Status
from ctxbudget.ledger.plan import Plan
from ctxbudget.ledger.prices import price_list
from ctxbudget.ledger.record import CallRecord

logger = logging.getLogger("ctxbudget")

_NEARLY_ALL = 0.99
"""Of a reply's maximum. Some servers stop a few tokens short of it."""
_END_OF_TEXT = 1
"""The tokens of output that a server may count for a reply with nothing in it."""


class NeedsHistory(Exception):
    """Asks a driver to have its SDK send the whole conversation, so that it can be cut. It ends no call."""


class Exchange:
    """Plans a call, sends it, follows the reply and records it, with no I/O of its own.

    Its jobs yield the effects in `effects.py` for a driver to do. A driver runs `send`, or `preflight` if the caller
    sends. It then runs `succeed` for a whole reply, or has a `Follower` read a streamed one.
    """

    def __init__(
        self, budget: Budget, shared: Shared, destination: Destination, progress: Progress, plan: Plan | None = None
    ) -> None:
        self._budget, self._shared, self._destination, self._progress = budget, shared, destination, progress
        self._api, self._model, self._plan = destination.route.api, destination.route.model or "", plan
        self._server = Server.at(destination.server, destination.client or destination.route.platform)
        self._planning: Planning | None = None
        self._sender: Sender | None = None
        self._too_long = self._is_free = False
        self._is_background = bool(plan and plan.request.get("background"))
        self._unrecorded = [True]  # `pop` is atomic, and a stream can be closed from any thread.
        self.stream: ReplyStream | None = None

    @property
    def finished(self) -> bool:
        """Whether the call has been recorded."""
        return not self._unrecorded

    @property
    def api(self) -> str:
        """The call's format, once that is known."""
        return self._api

    @property
    def tags(self) -> dict[str, str]:
        """Those of the call."""
        return self._progress.tags

    def owners(self, *, of_text: bool) -> list[str]:
        """Whose an entry in the store is. Text can be deleted by any tag, and the rest by those that name people."""
        tags = {tag: value for tag, value in self.tags.items() if of_text or tag in OWNER_TAGS}
        return owners_of(tags) + [each for key in self._destination.keys for each in owners_of({PER_KEY: key})]

    @property
    def plan(self) -> Plan | None:
        """That of the request that was last sent, until the call has been recorded."""
        return self._sender.plan if self._sender else self._plan

    @property
    def caps(self) -> tuple[CapUse, ...]:
        """Each allowance that the call draws on, with its own worst case reserved."""
        return self._progress.meter.uses

    @property
    def has_caps(self) -> bool:
        """Whether an SDK's own retries have to be reported to `retry`."""
        return bool(self._budget.caps)

    def summarizer(self, model: str, send: Callable[[JSON], Any]) -> ModelSummarizer:
        """One that asks a model on this call's server, in its format."""
        return ModelSummarizer(format_named(self._api), model, send, None, self._server, self._shared.limit_names)

    def preflight(self, body: Any) -> Job[Plan]:
        """Plan a call that the caller sends."""
        plan = yield from self._make_plan(body)
        yield from self._reserve()
        return plan

    def _make_plan(self, body: Any, **facts: Any) -> Job[Plan]:
        """Plan the call. `facts` are fields of `Settings` that only the driver can see."""
        route, progress, started = self._destination.route, self._progress, time.perf_counter()
        if isinstance(body, dict) and isinstance(body.get("model"), str):
            self._model = self._model or body["model"]
        self._budget = self._shared.deployments.budget_for(self._server, self._model, self._budget)
        try:
            facts |= {"asks_for_summary": True, "takes_max_output": False} if route.asks_for_summary else {}
            facts["learned_limit_name"] = self._shared.limit_names.learned(self._server, self._model)
            request = read_request(body, self._api or None, self._model, self._budget, server=self._server, **facts)
            self._api, self._model, progress.requested = request.fmt.api, request.model, request.count
            progress.conversation = conversation_of(request, self._destination.scope, self._destination.session)
            yield from self._name_conversation_for_caps(request)
            if self._destination.reads_summary_prompts and self._budget.mode != "fail" and has_summary_prompt(request):
                request = replace(request, settings=replace(request.settings, asks_for_summary=True))
            if request.settings.asks_for_summary:
                progress.events.append("client_summary")
            else:
                progress.cache_break = self._shared.breaks.check(request, self._destination.scope)
                check_repeats(request.conversation, self._budget, progress.meter)
            planning = Planning(request, self._budget, self._shared, self._destination, progress)
            yield from planning.load()
            if request.settings.replayable and self._budget.mode != "observe" and planning.is_near_a_limit():
                raise NeedsHistory
            self._planning, self._plan = planning, (yield from planning.plan())
        finally:
            progress.planning_seconds = time.perf_counter() - started
        if self._shared.keeps_records:
            # Loaded here, off the event loop, rather than after the reply.
            price_list(request.model, self._budget, server=self._server)
        return self._plan

    def _name_conversation_for_caps(self, request: CountedRequest) -> Job[None]:
        meter, name, settings = self._progress.meter, self._progress.conversation, request.settings
        if not chains.needs_a_name(self._budget, meter.caller):
            return
        is_guess = not names_its_conversation(request, self._destination.session)
        meter.caller = replace(meter.caller, conversation=name, is_guess=is_guess)
        self._progress.may_be_followed = is_guess and settings.stored
        if settings.follows and not name:
            meter.caller = yield from chains.following(meter.caller, settings.follows)

    def compact(self, body: Any) -> Job[JSON]:
        """Shorten a history for the app to store. No model is called but the summarizer, whose cost is recorded."""
        if self._budget.summary_model and not self._shared.summarizer:
            raise InvalidBudget(
                "summary_model: `compact` has no client. Give the Enforcer summarizer=summarize_with(...)."
            )
        request = read_request(body, self._api or None, self._model, budget := for_storing(self._budget))
        self._api, self._model = request.fmt.api, request.model
        self._progress.conversation = conversation_of(request, self._destination.scope, "")
        planning = Planning(request, budget, self._shared, self._destination, self._progress)
        yield from planning.load()
        result = yield from planning.compact(body)
        if self._progress.summaries or self._progress.events:
            self._progress.events.append("compact")
            yield from self._finish("ok", Reply(Usage(), 0))
        return result

    def send(self, body: JSON, **facts: Any) -> Job[Any]:
        """Plan and send, and send again if the provider's rejection can be mended. Gives the answer to `Send`."""
        has_callers_limit, self._is_background = bool(name_in(body)), bool(body.get("background"))
        try:
            body = (yield from self._make_plan(body, **facts)).request
        except (InvalidBudget, InvalidRequest) as error:
            if self._budget.mode != "observe":
                raise
            logger.warning("A call is going out unobserved: %s", error)
            self._progress.events.append(f"not_counted: {describe(error)}")
            body = unmarked_json(body)
        self._sender = Sender(
            format_named(self._api),
            self._model,
            self._server,
            self._destination,
            self._shared,
            self._progress,
            self._reserve,
            self._planning,
            self._plan,
            may_rename_limit=self._api == "openai.chat" and not has_callers_limit,
        )
        self._planning = self._plan = None  # They are the sender's from here on.
        return (yield from self._sender.send(body))

    def retry(self, error: BaseException) -> Job[None]:
        """The SDK is about to send the request again by itself. If the first attempt may be billed, both count."""
        if (estimate := self._progress.meter.estimate) and self._progress.meter.is_charged_for(error):
            self._progress.events.append("retry_charged")
            yield from self._progress.meter.settle_failure(error)
            yield from self._progress.meter.reserve(self._budget, estimate)

    def _reserve(self) -> Job[None]:
        if not self._budget.caps:
            return
        yield from self._progress.meter.reserve(self._budget, Estimate.of(self.plan) if self.plan else None)
        if self.finished:  # It was cancelled while its thread was planning.
            yield from self._progress.meter.settle(FREE)

    def open_stream(self, content_type: str | None, decode: Callable[[Any], JSON] | None = None) -> ReplyStream:
        """Begin to follow a reply.

        Args:
            content_type: That of a stream of events in bytes. None for one JSON document.
            decode: Reads a chunk, where an SDK has already divided the stream into its own objects.
        """
        fmt = format_named(self._api)
        framing = SdkEvents(decode) if decode else None if content_type is None else fmt.framing(content_type)
        hides_usage = bool(self._sender and self._sender.hides_usage and not decode)
        self.stream = ReplyStream(fmt, framing, hide_usage=hides_usage, measures=self.has_caps)
        return self.stream

    def send_again(self) -> Job[Any]:
        """After a stream has paused at an error, send a mended request. Gives None if there is none."""
        return (yield from self._sender.send_after(self.stream.error)) if self.stream and self._sender else None

    def pause_if_rejected(self, error: Exception) -> bool:
        """Whether an error from reading the stream is a rejection, after which `send_again` may help."""
        rejection = format_named(self._api).rejection(status_of(error), body_of(error), {})
        is_rejected = isinstance(rejection, TooLong) or calls_it_invalid(status_of(error), body_of(error))
        return bool(is_rejected and self.stream and self.stream.pause_at(body_of(error)))

    def note_headers(self, headers: Mapping[str, str]) -> None:
        """Take in those of the reply."""
        if is_cache_hit(headers) and not self._is_free:
            self.answered_from_cache()

    def answered_from_cache(self) -> None:
        """The reply comes from the client's or a gateway's cache. It reached no model, whatever usage it repeats."""
        self._is_free = True
        self._progress.events.append("answered_from_cache")

    def succeed(self, response: Any) -> Job[CallRecord | None]:
        """Record a whole reply."""
        reply = self._read(response)
        if not (self.finished or self._is_background) and self._is_empty(response, reply):
            self._progress.events.append("empty_reply")
            self._shared.failures.warn(
                f"The server gave an empty reply from {self._model!r}. Some do that when a prompt is over the length "
                "with which the model was loaded. If so, set `window` to that length."
            )
        return self._finish("ok", reply)

    def _is_empty(self, response: Any, reply: Reply) -> bool:
        """The makers' own servers reject a prompt that is too long, so there an empty reply has another cause."""
        if self._server.is_a_makers or not self._server.url or (reply.usage and reply.usage.output > _END_OF_TEXT):
            return False
        try:
            return not (self.stream.has_text if self.stream else has_text(plain(response)))
        except InvalidRequest:  # An SDK's object that is not JSON.
            return False

    def end_stream(self) -> Job[CallRecord | None]:
        """Record a stream that has no more to say."""
        stream = self.stream
        assert stream, "`open_stream` comes first."
        if stream.error or (format_named(self._api).ends_with_event and not stream.done):
            self._too_long = isinstance(format_named(self._api).rejection(None, stream.error, {}), TooLong)
            error = "error event in the stream" if stream.error else "the stream ended early"
            return self._finish("failed", self._read(stream.body), error=error)
        return self.succeed(stream.body)

    def abandon(self) -> Job[CallRecord | None]:
        """Record a reply that the caller has let go of."""
        is_whole = self.stream and self.stream.has_final_usage
        return self._finish("ok" if is_whole else "abandoned", self._read(self.stream.body if self.stream else {}))

    def fail(self, error: BaseException) -> Job[CallRecord | None]:
        """Record the error that ends the call."""
        if isinstance(error, NeedsHistory) or self.finished:
            return None
        if isinstance(error, GeneratorExit):
            return (yield from self.abandon())
        if isinstance(error, BudgetExceeded):
            return (yield from self._finish("refused", Reply(), refusal=error))
        if isinstance(error, CapReached | StoreUnavailable):
            self._plan, self._sender, self._progress.meter.stop = None, None, error
            return (yield from self._finish("refused", Reply()))
        if not self.stream or self.stream.paused:  # A paused one has been sent again, and that has failed.
            yield from self._progress.meter.settle_failure(error)
        reply = self._read(self.stream.body) if self.stream else Reply()
        if self._api and (status := status_of(error)):
            sent = self.plan.request if self.plan else {}
            self._too_long = isinstance(format_named(self._api).rejection(status, body_of(error), sent), TooLong)
        return (
            yield from self._finish(
                "failed" if isinstance(error, Exception) else "cancelled", reply, error=describe(error)
            )
        )

    def _read(self, response: Any) -> Reply:
        """What a response says. One that cannot be read still belongs to the caller."""
        try:
            reply = format_named(self._api).reply(response)
            is_final = not (self._is_background and background.is_running(response))
            return reply if is_final else replace(reply, usage=None, size=None)
        except Exception:
            logger.exception("The usage in a reply could not be read. The call itself is not affected.")
            return Reply()

    def _finish(
        self, status: Status, reply: Reply, *, refusal: BudgetExceeded | None = None, error: str | None = None
    ) -> Job[CallRecord | None]:
        """Learn from the reply and deliver the record, unless that has been done."""
        yield from self._progress.leases.release()  # It may have been cancelled while its summary was written.
        if self._sender:
            was_answered = status in ("ok", "abandoned") and not (self.stream and self.stream.was_rejected)
            yield from self._sender.note_outcome(was_answered=was_answered)
        if self._progress.may_be_followed and reply.id and not self.finished:
            yield from chains.link(self._progress.meter.caller, reply.id)
        if self._is_free:
            reply = Reply(Usage(reported_cost=Decimal(0), is_free=True))
            yield from self._progress.meter.settle(FREE)
        elif status == "ok" and not self.finished:
            self._note_gaps(reply)
            yield from self._learn(reply)
        try:
            self._unrecorded.pop()
        except IndexError:
            return None
        plan, progress = self.plan, self._progress
        # A stream can outlive its call, and must not keep the prompt alive.
        self._plan = self._planning = self._sender = None
        record = CallRecord(
            status="no_usage" if status == "ok" and reply.usage is None else status,
            api=self._api,
            model=self._model,
            budget=self._budget,
            time=datetime.fromtimestamp(progress.started, UTC),
            plan=plan,
            requested=plan.before if plan else progress.requested,
            room=plan.room if plan else progress.room,
            usage=reply.usage,
            actual=reply.size or (reply.usage.prompt if reply.usage else None) or None,
            served_model=reply.model,
            response_id=reply.id,
            cache_break=progress.cache_break,
            events=tuple(progress.events),
            summaries=tuple(progress.summaries),
            tags=progress.tags,
            conversation=progress.conversation,
            preflight_seconds=progress.planning_seconds,
            seconds=max(time.time() - progress.started, 0),
            refusal=refusal or (plan.refusal if plan else None),
            error=error,
            too_long=self._too_long,
            server=self._server,
            settles=progress.settles,
        )
        if (meter := progress.meter).is_open:
            yield from self._settle(record)
        if meter.uses or meter.stop:
            record = replace(record, events=tuple(progress.events), caps=meter.uses, stop=meter.stop)
        yield Deliver(record)
        return record

    def _settle(self, record: CallRecord) -> Job[None]:
        meter = self._progress.meter
        if self._is_background and meter.estimate and not record.usage and not (self.stream and self.stream.error):
            yield from meter.settle(meter.estimate.worst)
            if record.response_id:
                call = background.Unsettled(
                    record=record.id, model=self._model, tags=self.tags, claims=list(meter.charged)
                )
                yield from background.leave(record.response_id, call)
        else:
            yield from meter.settle(self._charge_for(record))

    def _charge_for(self, record: CallRecord) -> Charge:
        estimate, stream = self._progress.meter.estimate, self.stream
        if estimate is None:  # It went out uncounted, in `observe` mode.
            return Charge.of_usage(record.usage, record.cost)
        if record.status in ("ok", "no_usage") or not (stream and stream.has_events and isinstance(estimate, Estimate)):
            return estimate.billed(record.usage, record.cost)
        if stream.was_rejected:
            return FREE
        return estimate.cut_short(record.usage, stream.tokens_seen, record.seconds)

    def _note_gaps(self, reply: Reply) -> None:
        """Say if the cost leaves out a tool, or the reply stopped at a maximum that the caller never set."""
        usage, events, most = reply.usage, self._progress.events, self._progress.own_max_output
        if usage and not usage.reported_cost:
            tools = unpriced_tools(usage, self._model, self._budget, self._server)
            events += [f"tool_not_priced: {name}" for name in dict.fromkeys(tools)]
        if usage and most and usage.output >= most * _NEARLY_ALL:
            events.append("reply_cut_by_budget")
            self._shared.failures.warn(
                f"A reply from {self._model!r} was ended by the maximum of {most:,} tokens that a limit on spending "
                "adds. Raise `reserved_output`, or set a maximum in the request."
            )

    def _learn(self, reply: Reply) -> Job[None]:
        progress, expected = self._progress, self._progress.expectation
        if self._api and format_named(self._api).has_deployments:
            self._shared.deployments.note(self._server, self._model, reply.model)
        if reply.usage and reply.size is None:
            progress.events.append("usage_includes_server_work")
        if expected is None:
            return
        if reply.size and expected.was_truncated(reply.size):
            progress.events.append("truncated_by_server")
            logger.warning(
                "The server reported %d prompt tokens for about %d sent to %r: it seems to have truncated the prompt. "
                "Set `window` to its real context size.",
                *(reply.size, expected.count.tokens, self._model),
            )
        try:
            yield from learn(expected, reply, progress.guessed_limit)
        except Exception:
            logger.exception("Nothing could be learned from this call. The call itself is not affected.")
