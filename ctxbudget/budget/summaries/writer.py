"""Ask the summarizer, within what one call may spend on it."""

from decimal import Decimal
from typing import Protocol

from ctxbudget.budget.effects import Job, Summarize
from ctxbudget.budget.fitting.limits import Limits
from ctxbudget.budget.fitting.result import Fit
from ctxbudget.budget.summaries.answers import summary_from
from ctxbudget.budget.summaries.model_summarizer import INSTRUCTIONS, SummaryModel
from ctxbudget.budget.summaries.transcript import Summary, Transcript, embeddable, transcript_of
from ctxbudget.core.tree import string
from ctxbudget.ledger.bills import cost
from ctxbudget.ledger.record import SummaryCall

_MOST_REQUESTS = 16
"""To the summarizer, for one call, which is enough for about ten times the room. What they have done is kept, and the
next call goes on from there."""
_TOKENS_PER_WORD = 2, 4
"""How much of the cap each word that is asked for is given, at first and after an answer was cut off."""
_TRANSCRIPT_SHARE, _SHORTEST_BATCH = 3 / 4, 64
"""The share of its room that a summarizer's request takes, which leaves the rest for its instructions."""
_FRAME_TOKENS = 30
"""What a provider puts around a system prompt and one message."""
_OTHER_TOKENIZER = 1.5
"""The most tokens that another model may count for each of the conversation's."""


class SummaryCutOff(Exception):
    """The summarizer stopped at its output cap, also when it was asked for less."""


class SummarySkipped(Exception):
    """The summarizer was not asked. The message says why."""


class NotAffordable(SummarySkipped):
    """Nor will it be on a later call."""


class Payer(Protocol):
    """Holds the summarizer's requests to the budget's caps."""

    def before(self, model: SummaryModel | None, prompt: int, output: int) -> Job[None]:
        """Reserve for a request of at most these tokens, or raise `SummarySkipped`."""

    def after(self, outcome: SummaryCall | Exception) -> Job[None]:
        """Settle it."""


class Writer:
    """Has the summaries of one call written.

    Args:
        fitted: The call, with room set aside for a summary.
        model: What writes them, unless that is a function of the caller's.
        calls: Those of the summarizer so far. Each further one is added.
    """

    def __init__(self, fitted: Fit, model: SummaryModel | None, calls: list[SummaryCall], payer: Payer) -> None:
        self._payer = payer
        self._request, self._limits, self._model, self._calls = fitted.request, fitted.limits, model, calls
        self.batch_tokens, self._left = batch_tokens(fitted.limits, model), _dollars_beside(fitted)
        if self._left is not None:
            self._left -= sum(call.cost or 0 for call in calls)

    def fold(self, summary: str, batch: str) -> Job[str]:
        """One summary of an earlier one and of what followed it."""
        for tokens_per_word in _TOKENS_PER_WORD:
            transcript = transcript_of(summary, batch, self._limits.summary.tokens, tokens_per_word)
            if len(self._calls) >= _MOST_REQUESTS:
                raise SummarySkipped("the rest is left to the next call")
            transcript.max_output, worst = self._affordable_output(transcript)
            transcript.terms = self._model.terms if self._model else {}
            answer = yield from self._ask(transcript)
            made = answer if isinstance(answer, Summary) else Summary(answer)
            dollars = cost(made.usage, made.model or "", self._limits.budget)
            self._calls.append(SummaryCall(made.model, made.usage, dollars))
            yield from self._payer.after(self._calls[-1])
            if self._left is not None:
                self._left -= worst if dollars is None else dollars
            if made.complete:
                return embeddable(self._request, summary_from(string(made.text), summary), self._limits.summary)
        raise SummaryCutOff

    def _ask(self, transcript: Transcript) -> Job[Summary | str]:
        if self._limits.budget.caps:
            yield from self._payer.before(self._model, self._prompt_bound(transcript), transcript.max_output)
        try:
            answer: Summary | str = yield Summarize(transcript, self._model.name if self._model else "")
        except Exception as error:
            yield from self._payer.after(error)
            raise
        return answer

    def _prompt_bound(self, transcript: Transcript) -> int:
        prompt = self._request.counter.text(INSTRUCTIONS + transcript).upper + _FRAME_TOKENS
        return prompt if self._model and self._model.name == self._request.model else int(prompt * _OTHER_TOKENIZER)

    def _affordable_output(self, transcript: Transcript) -> tuple[int, Decimal]:
        """The most that a model may write, and the worst that it then costs. A function's cost is not known."""
        model, left, cap = self._model, self._left, transcript.max_tokens
        thinking = model.for_thinking if model else 0
        if left is not None and left <= 0:
            raise NotAffordable("max_cost")
        if left is None or model is None:
            return cap + thinking, Decimal(0)
        prompt = self._prompt_bound(transcript)
        for output in (cap + thinking, cap + min(thinking, cap), cap):  # With room to think, with a little, with none.
            if (quote := model.pricing(self._request.fmt, output).quote(model.name, self._limits.budget)) is None:
                raise NotAffordable("max_cost is set, and its model has no price")
            if (worst := quote.worst(prompt)) <= left:
                return output, worst
        raise NotAffordable("max_cost")


def _dollars_beside(fitted: Fit) -> Decimal | None:
    """What `max_cost` leaves beside the worst that the call itself can cost with a summary."""
    limits, count = fitted.limits, fitted.size.count
    if not limits.budget.max_cost or not (quote := limits.terms.quote(fitted.request.model, limits.budget)):
        return None
    assert fitted.outgoing.choice
    upper = count.upper + fitted.outgoing.choice.cuts.stand_in.summary.upper
    return limits.budget.max_cost - quote.worst(upper)


def batch_tokens(limits: Limits, model: SummaryModel | None) -> int:
    """The most transcript for one request. A function may send it through the wrapped client, which must let it by."""
    rooms = limits.room, limits.history_ceiling, model.room if model else None
    room = min(each for each in rooms if each is not None)
    return max(int(room * _TRANSCRIPT_SHARE) - 2 * limits.summary.tokens, _SHORTEST_BATCH)
