"""Play a saved conversation call by call, to compare ways of fitting it. No model is called."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any, NamedTuple

from ctxbudget.budget.fitting.calibration import Calibration, KnownSummary
from ctxbudget.budget.fitting.fit import fit
from ctxbudget.budget.fitting.limits import limits_for
from ctxbudget.budget.fitting.result import Fit
from ctxbudget.budget.summaries.model_summarizer import INSTRUCTIONS, SAME_MODEL, SummaryModel
from ctxbudget.budget.summaries.transcript import batches
from ctxbudget.budget.summaries.writer import batch_tokens
from ctxbudget.config.budget import Budget
from ctxbudget.core.message import Message
from ctxbudget.core.parts import JSON
from ctxbudget.core.size import Size
from ctxbudget.core.steps import StepReader
from ctxbudget.counters.head import Head
from ctxbudget.counters.local import CountedRequest, read_request
from ctxbudget.formats.usage import Usage
from ctxbudget.ledger.bills import cost
from ctxbudget.reports.caching import cache_rule

_SUMMARY_FILL = 0.75
"""The share of its cap that a summary takes: it is asked for in half as many words, of a token and a half each."""


@dataclass
class Run:
    """The sums for one way of fitting the conversation. Dollars are None where the price is not known."""

    name: str
    sent: int = 0
    cached: int = 0
    largest: int = 0
    over_room: int = 0
    refused: int = 0
    dollars: Decimal | None = Decimal(0)
    dollars_cached: Decimal | None = Decimal(0)


class _Prompt(NamedTuple):
    """What one way sends at one call."""

    head: Head
    messages: list[Message]


class _Cache:
    """One provider's prompt cache, with every call inside its lifetime."""

    def __init__(self, model: str) -> None:
        self.rule = cache_rule(model)
        self.previous: list[bytes] = []
        self.ends: set[int] = set()

    def usage(self, prompt: _Prompt, size: int, output: int) -> Usage:
        messages, overhead = prompt.messages, prompt.head.size.tokens
        identities = [prompt.head.identity + message.identity for message in messages]
        pairs = zip(identities, self.previous, strict=False)
        same = next((n for n, (a, b) in enumerate(pairs) if a != b), min(len(identities), len(self.previous)))
        self.ends = {end for end in self.ends if end <= same}
        if look_back := self.rule.get("look_back"):
            near = (end for end in self.ends if sum(map(_blocks, messages[end : end + look_back + 1])) <= look_back)
            same = max(near, default=min(same, 1))
        read = min(overhead + sum(message.size.tokens for message in messages[:same]), size) if same else 0
        read = read - read % self.rule.get("step", 1) if read >= self.rule["minimum"] else 0
        self.previous = identities
        self.ends.add(len(messages))
        if size < self.rule["minimum"]:
            return Usage(input=size, output=output)
        return Usage(cache_read=read, cache_write=size - read, output=output)


def _blocks(message: Message) -> int:
    """About how many content blocks a message has."""
    return max(len(message.calls) + len(message.results) + message.has_words + bool(message.traits.thinking), 1)


def _untrimmed(request: CountedRequest, budget: Budget) -> _Prompt | None:
    return _Prompt(request.head, request.messages)


def _sliding(request: CountedRequest, budget: Budget) -> _Prompt | None:
    """Drop the oldest exchanges, on each call just as many as it takes."""
    excess = request.count.upper - limits_for(request, budget).room
    gone: set[int] = set()
    for step in [step for step in StepReader().read(request.conversation) if step.kind != "fixed"][:-1]:
        if excess <= 0:
            break
        excess -= sum(message.size.upper for message in request.messages[step.start : step.end])
        gone.update(range(step.start, step.end))
    return _Prompt(request.head, [message for index, message in enumerate(request.messages) if index not in gone])


def _budgeted(request: CountedRequest, budget: Budget) -> _Prompt | None:
    return _sent(fit(request, budget))


def _sent(fitted: Fit) -> _Prompt | None:
    return None if fitted.refusal else _Prompt(fitted.request.head, fitted.outgoing.conversation.messages)


_WAYS: dict[str, Callable[[CountedRequest, Budget], _Prompt | None]] = {
    "untrimmed": _untrimmed,
    "sliding window": _sliding,
    "this budget": _budgeted,
}


class _WithSummaries:
    """The budget with `summary_model` on. Each summary is taken to be as long as it was asked to be."""

    def __init__(self, run: Run) -> None:
        self._run, self._known = run, Calibration(can_summarize=True)

    def __call__(self, request: CountedRequest, budget: Budget) -> _Prompt | None:
        fitted = fit(request, budget, self._known)
        if fitted.outgoing.lacks_summary and fitted.outgoing.choice:
            point, earlier = fitted.outgoing.choice.cuts.point, self._known.summary
            name = request.model if budget.summary_model in (None, SAME_MODEL) else str(budget.summary_model)
            limits = budget.limits_for(name)
            most = batch_tokens(fitted.limits, SummaryModel(name, limits.longest_prompt))
            start = earlier.cut_point.end if earlier else request.conversation.dialogue_start
            text, output = earlier.text if earlier else "", int(fitted.limits.summary.tokens * _SUMMARY_FILL)
            for batch in batches(fitted.request, range(start, point.end), most):
                prompt, text = request.counter.text(INSTRUCTIONS + text + batch).tokens, " the" * output
                dollars = cost(Usage(input=prompt, output=output), name, budget)
                self._run.sent += prompt
                self._run.dollars, self._run.dollars_cached = (
                    _plus(each, dollars) for each in (self._run.dollars, self._run.dollars_cached)
                )
            self._known = replace(self._known, summary=KnownSummary(point, text))
            fitted = fit(request, budget, self._known)
        return _sent(fitted)


def _calls(whole: CountedRequest) -> Iterator[tuple[JSON, int]]:
    """Each call's request, and the tokens of the reply that it got."""
    for step in StepReader().read(whole.conversation):
        if step.kind == "model" and step.start > 1:
            reply = Size.total(each.size for each in whole.messages[step.start : step.end] if each.role == "model")
            yield whole.fmt.assemble(whole.body, whole.items[: step.start]), reply.tokens
    if whole.messages[-1].role != "model":
        yield whole.body, 0


def simulate(request: Any, budget: Budget, api: str | None, model: str | None) -> tuple[int, list[Run]]:
    """The number of calls in a conversation, and the sums for each way of fitting them."""
    budget = budget.replace(mode="trim")
    whole = read_request(request, api, model, budget)
    runs = [(Run(name), way, _Cache(budget.known_as(whole.model))) for name, way in _WAYS.items()]
    summarized = Run("with summaries")
    runs.append((summarized, _WithSummaries(summarized), _Cache(budget.known_as(whole.model))))
    calls = 0
    for body, output in _calls(whole):
        calls += 1
        call = read_request(body, whole.fmt.api, whole.model, budget)
        for run, way, cache in runs:
            if (prompt := way(call, budget)) is None:
                run.refused += 1
                continue
            size = prompt.head.size.tokens + whole.conversation.with_messages(prompt.messages).size.tokens
            usage = cache.usage(prompt, size, output)
            run.sent, run.cached, run.largest = run.sent + size, run.cached + usage.cache_read, max(run.largest, size)
            run.over_room += size > limits_for(call, budget).room
            run.dollars = _plus(run.dollars, cost(Usage(input=size, output=output), whole.model, budget))
            run.dollars_cached = _plus(run.dollars_cached, cost(usage, whole.model, budget))
    return calls, [run for run, _, _ in runs]


def _plus(total: Decimal | None, more: Decimal | None) -> Decimal | None:
    return None if total is None or more is None else total + more
