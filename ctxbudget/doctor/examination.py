"""Send the probes through a wrapped client, with the safety net off, and judge what comes back."""

import re
from collections.abc import Iterator
from decimal import Decimal
from http import HTTPStatus
from typing import Any, Literal, NamedTuple
from urllib.parse import urlsplit

from ctxbudget.budget.enforcer import Enforcer
from ctxbudget.clients import seam_for, wrap
from ctxbudget.config.budget import Budget
from ctxbudget.core.errors import InvalidBudget, describe, status_of
from ctxbudget.core.parts import JSON
from ctxbudget.core.tree import dump
from ctxbudget.counters.local import count
from ctxbudget.doctor import sdks
from ctxbudget.doctor.probes import Probe, Probes, contains_text
from ctxbudget.doctor.samples import Samples
from ctxbudget.formats.base import Format
from ctxbudget.formats.complaints import calls_it_invalid, quotation_of
from ctxbudget.formats.output_limit import name_in, output_limit_name
from ctxbudget.formats.rejections import HTTPStatusError, TooLong, body_of
from ctxbudget.formats.streams import has_text
from ctxbudget.ledger.prices import price_list
from ctxbudget.ledger.record import CallRecord

Result = Literal["ok", "assumed", "lacking", "not tried", "rejected", "over the bound", "error"]
FAILURES: tuple[Result, ...] = ("rejected", "over the bound", "error")
_ABOUT_THE_REQUEST = (400, 404, 413, 422, 500, 501)
"""Statuses with which servers say that they do not take a request. Local ones use the last two as well."""
_ADDRESS = re.compile(r"\S+@\S+|\w+://\S+|arn:\S+")
_LEAST_READ = 0.5
"""No tokenizer is this far below our count. Such a server has passed over something, such as documents."""
_MILLION = 10**6


class Check(NamedTuple):
    """One row of the table."""

    check: str
    result: Result
    detail: str


class Estimate(NamedTuple):
    """What an examination takes. The dollars are None where the model's price is not known."""

    calls: int
    tokens: int
    expected: Decimal | None
    worst: Decimal | None


class _Outcome(NamedTuple):
    record: CallRecord | None
    reply: JSON
    error: Exception | None = None


class Examination:
    """The checks of one model on one server.

    Attributes:
        records: Those of the calls so far.
    """

    def __init__(self, client: Any, fmt: Format, model: str, budget: Budget) -> None:
        self._client, self._fmt, self._model, self._budget = client, fmt, model, budget
        self.server = seam_for(client).server_of(client)
        self._limit_name = output_limit_name(budget.known_as(model), self.server)
        self._probes = Probes(Samples(fmt, model), budget)
        self._forms, self._cached = [*self._probes.forms(), self._probes.plain()], self._probes.cached()
        self.records: list[CallRecord] = []
        self._summary_error: Exception | None = None

    def estimate(self) -> Estimate:
        """It sends nothing. Reasoning takes two calls, and a summary one more of about the size of its own call."""
        probes, reasoning = self._probes, self._probes.reasoning()
        summary = [each._replace(budget=reasoning.budget) for each in self._forms if each.name == "summary"]
        every = [probes.counted(), probes.streamed(), *self._cached, *self._forms, *summary, reasoning, reasoning]
        plans = [probes.planned(each.request, each.budget) for each in every if each.budget]
        tokens, costs = sum(each.after.tokens for each in plans), [each.cost for each in plans if each.cost]
        if not (costs and price_list(self._model, self._budget, server=self.server)):
            return Estimate(len(plans), tokens, None, None)
        return Estimate(
            len(plans),
            tokens,
            sum((each.expected for each in costs), Decimal(0)),
            sum((each.worst for each in costs), Decimal(0)),
        )

    def checks(self) -> Iterator[Check]:
        """Each as soon as it is known. If the plainest call fails, no other is made."""
        yield from self._assumptions()
        first = self._send(probe := self._probes.counted(), adds_limit=self._fmt.api != "openai.chat")
        if first.error or not (first.record and first.record.plan):
            yield self._failure(probe.name, first)
            return
        self._limit_name = name_in(first.record.plan.request) or self._limit_name
        yield self._judged(probe, first)
        yield self._count_endpoint(first.record)
        yield self._stream()
        yield from map(self._form, self._forms)
        yield self._reasoning()
        yield self._cache()

    # The checks

    def _assumptions(self) -> Iterator[Check]:
        budget = self._budget.replace(window=None, reserved_output=0)
        try:
            yield Check("window", "assumed", f"a prompt of up to {budget.room(self._model, 0):,} tokens")
        except InvalidBudget:
            yield Check("window", "lacking", "not known for this model: set `window` in the budget")
        if prices := price_list(self._model, self._budget, server=self.server):
            rates = (f"${(prices.rate(kind, 0) * _MILLION).normalize():f} {kind}" for kind in ("input", "output"))
            yield Check("price", "assumed", f"{' and '.join(rates)}, per million tokens")
        else:
            yield Check("price", "lacking", "not known for this model and server: give it `prices` under `models`")

    def _count_endpoint(self, record: CallRecord) -> Check:
        assert record.plan
        if record.plan.after.level != "provider":
            failed = (event.partition(": ")[2] for event in record.events if event.startswith("count_endpoint_failed"))
            return Check("count endpoint", "lacking", next(failed, "this API has none"))
        return Check("count endpoint", "ok", _compared(record.plan.after.tokens, record.actual))

    def _stream(self) -> Check:
        outcome = self._send(probe := self._probes.streamed())
        if outcome.record and not outcome.error and not outcome.record.actual:
            return Check(probe.name, "lacking", "its streams report no usage")
        check = self._judged(probe, outcome)  # Nothing in it was cut.
        return check._replace(result="lacking") if check.result == "rejected" else check

    def _form(self, probe: Probe) -> Check:
        """A request that is rejected uncut as well shows only what the server lacks."""
        if probe.budget is None:
            return Check(probe.name, "not tried", "the sample did not bring out this form")
        outcome = self._send(probe)
        check = self._judged(probe, outcome)
        if check.result == "rejected":
            uncut = self._send(probe._replace(budget=self._probes.budget(reply=probe.budget.reserved_output)))
            if uncut.error and self._failure(probe.name, uncut).result == "rejected":
                return Check(probe.name, "lacking", f"rejected uncut too. {self._words_of(uncut.error)}")
        if check.result == "ok" and probe.budget.summary_model and outcome.record and outcome.record.plan:
            return (
                check
                if contains_text(outcome.record.plan.request, "<summary>")
                else self._no_summary(probe, outcome.record)
            )
        return check

    def _no_summary(self, probe: Probe, record: CallRecord) -> Check:
        """A model that writes none is no fault of ours, but a request for one that is rejected is."""
        if self._summary_error:
            return self._failure("summary", _Outcome(None, {}, self._summary_error))
        made_up = probe._replace(summarizer=lambda _: "Every order so far arrived in good order.")
        if (check := self._judged(made_up, self._send(made_up))).result != "ok":
            return check
        return Check("summary", "lacking", f"one is accepted, but the model wrote none ({', '.join(record.events)})")

    def _reasoning(self) -> Check:
        probe, fmt = self._probes.reasoning(), self._fmt
        for option in fmt.reasoning_options:
            if not (
                outcome := self._send(probe := probe._replace(request=self._probes.reasoning().request | option))
            ).error:
                break
        else:
            check = self._failure(probe.name, outcome)
            return check._replace(result="lacking") if check.result == "rejected" else check
        response = fmt.reply_items(outcome.reply)
        kinds = {part.kind for item in response for part in fmt.read(item).parts}
        if "thinking" not in kinds or not kinds & {"text", "call"}:
            return Check(probe.name, "lacking", "the model gave no finished reply with reasoning to send back")
        return self._form(self._probes.after_reasoning(probe.request, response))

    def _cache(self) -> Check:
        first, second = self._cached
        if (check := self._form(first)).result != "ok" or (check := self._form(second)).result != "ok":
            return check
        earlier, later = (each.usage for each in self.records[-2:])
        if not (earlier and later and later.cache_read):
            return Check("cache", "lacking", "nothing was read from a cache after a cut")
        return Check(
            "cache", "ok", f"{later.cache_read:,} tokens read after a cut, of the {earlier.prompt:,} sent before"
        )

    # One call

    def _send(self, probe: Probe, *, adds_limit: bool = True) -> _Outcome:
        """Each call has an enforcer of its own, so that nothing learned stands in for the local count."""
        assert probe.budget
        records, body, self._summary_error = list[CallRecord](), probe.request, None
        if adds_limit:
            body = self._fmt.with_max_output(body, probe.budget.reserved_output, self._limit_name)
        enforcer = Enforcer(probe.budget, on_call=records.append, summarizer=probe.summarizer).without_resending(
            self._note_summary_error
        )
        try:
            reply = sdks.call(wrap(self._client, enforcer), self._fmt.api, self._model, body, stream=probe.stream)
        except Exception as error:
            return _Outcome(next(iter(records), None), {}, error)
        finally:
            self.records += records
        if not (probe.stream or has_text(reply) or (records and records[0].usage)):
            return _Outcome(next(iter(records), None), {}, HTTPStatusError(HTTPStatus.OK, dump(reply)))
        return _Outcome(next(iter(records), None), reply)

    def _note_summary_error(self, error: Exception) -> None:
        self._summary_error = error if status_of(error) else None

    def _judged(self, probe: Probe, outcome: _Outcome) -> Check:
        record = outcome.record
        if outcome.error or not (record and record.plan) or record.status == "failed":
            return self._failure(probe.name, outcome)
        local = count(record.plan.request, self._fmt.api, self._model, budget=probe.budget)
        if record.actual and record.actual > local.upper:
            return Check(
                probe.name, "over the bound", f"{_compared(local.tokens, record.actual)}, bound {local.upper:,}"
            )
        if "truncated_by_server" in record.events or (record.actual and record.actual < local.tokens * _LEAST_READ):
            return Check(
                probe.name, "lacking", f"the server read only part of it: {_compared(local.tokens, record.actual)}"
            )
        return Check(probe.name, "ok", _compared(local.tokens, record.actual))

    def _failure(self, name: str, outcome: _Outcome) -> Check:
        if (error := outcome.error) is None:
            return Check(name, "rejected", (outcome.record and outcome.record.error) or "no reply")
        status = status_of(error)
        if status and isinstance(self._fmt.rejection(status, body_of(error), {}), TooLong):
            return Check(name, "not tried", f"too long for the server. {self._words_of(error)}")
        is_rejected = status in _ABOUT_THE_REQUEST or calls_it_invalid(status, body_of(error))
        return Check(name, "rejected" if is_rejected else "error", self._words_of(error))

    def _words_of(self, error: Exception) -> str:
        """The text is made up, so only keys, accounts and addresses have to be kept out."""
        words = _ADDRESS.sub("[...]", quotation_of(body_of(error), [], hidden=self._private()))
        return f"{describe(error)}: {words}"

    def _private(self) -> list[str]:
        address = urlsplit(self.server.url)
        return [*sdks.secrets(), *filter(None, (address.hostname, address.username, address.password))]


def _compared(counted: int, actual: int | None) -> str:
    if not actual:
        return f"counted {counted:,}, and the reply had no usage"
    return f"counted {counted:,}, billed {actual:,} ({counted / actual - 1:+.1%})"
