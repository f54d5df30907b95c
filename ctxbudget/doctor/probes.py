"""The calls that `doctor` makes, each with a budget under which it shows one of the forms that ctxbudget writes."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ctxbudget.budget.fitting.calibration import NOTHING_LEARNED
from ctxbudget.budget.fitting.fit import plan
from ctxbudget.budget.plain_form import fit_plainly
from ctxbudget.budget.summaries.transcript import Summarizer
from ctxbudget.config.budget import Budget
from ctxbudget.core import notes
from ctxbudget.core.errors import BudgetExceeded
from ctxbudget.core.markers import retrieval
from ctxbudget.core.parts import JSON
from ctxbudget.core.tree import leaves
from ctxbudget.counters.local import count, read_request
from ctxbudget.doctor.samples import Samples, lines
from ctxbudget.ledger.plan import Plan

REPLY, REPLY_WITH_REASONING = 256, 2048
"""The most tokens of a reply. Some servers reject a limit that leaves a reasoning model no room to finish."""
_ROOMS_TRIED = range(100, 10, -4)
"""In percent of a request's size."""
_ROOMY = 100_000
_CACHEABLE_LINES, _TOKENS_PER_LINE = 220, 24
"""That many lines pass 4,096 tokens, which is the longest prefix that a provider needs before it caches."""
_OF_THE_MODEL = ("like", "window", "input_cap", "tokenizer", "prices")


class Probe(NamedTuple):
    """A request, without its limit on the reply, and its budget. That is None if no room brings out its form."""

    name: str
    request: JSON
    budget: Budget | None
    stream: bool = False
    summarizer: Summarizer | None = None


class Probes:
    """Makes the probes for one model.

    Args:
        given: The user's budget, of which only what it says of models is used.
    """

    def __init__(self, samples: Samples, given: Budget) -> None:
        self._samples, self._given = samples, given
        self._models: Any = {
            name: {key: value for key in _OF_THE_MODEL if (value := getattr(each, key))}
            for name, each in given.models.items()
        }

    def budget(self, room: int = _ROOMY, reply: int = REPLY, **keys: Any) -> Budget:
        """One with exactly this room. It asks no count endpoint, which could move its cuts."""
        keys = {"ask_provider": "never", "recall_tokens": 0, **keys}
        return Budget(window=room + reply, reserved_output=reply, models=self._models, **keys)

    def planned(self, request: JSON, budget: Budget) -> Plan:
        """The local plan of a request."""
        fmt = self._samples.fmt
        return plan(fmt.with_max_output(request, budget.reserved_output), budget, fmt.api, self._samples.model)

    def room_that(
        self, shows: Callable[[Plan], object], request: JSON, reply: int = REPLY, **keys: Any
    ) -> Budget | None:
        """The budget with the most room in which a request's plan shows something."""
        whole = count(request, self._samples.fmt.api, self._samples.model, budget=self.budget()).upper
        for percent in _ROOMS_TRIED:
            try:
                if shows(self.planned(request, budget := self.budget(whole * percent // 100, reply, **keys))):
                    return budget
            except BudgetExceeded:
                break
        return None

    def counted(self) -> Probe:
        """The first call. Under a cap, ctxbudget adds the limit on its reply, and learns the name of that."""
        request = self._samples.request(self._samples.chat(3, 10) + self._samples.user("Was any order late?"))
        return Probe("count", request, self.budget(ask_provider="always", caps=[{"max_tokens": 10 * _ROOMY}]))

    def streamed(self) -> Probe:
        """A short call that is streamed."""
        return Probe("stream", self._samples.request(self._samples.user("Say hello.")), self.budget(), stream=True)

    def forms(self) -> Iterator[Probe]:
        """One for each form that needs a single call."""
        samples = self._samples

        def showing(name: str, note: str, request: JSON, **keys: Any) -> Probe:
            opening = note.partition("{")[0]
            return Probe(
                name, request, self.room_that(lambda made: contains_text(made.request, opening), request, **keys)
            )

        def with_tools(messages: list[JSON]) -> JSON:
            return samples.request(messages, has_tools=True)

        written = samples.step(0, "Saved.", arguments={"order": 1000, "remarks": lines(40)})
        chat = samples.chat(10, 8)
        chunks = "".join(retrieval(lines(15, 15 * number), 1 / (1 + number)) for number in range(4))
        yield showing("digest", notes.RESULT_DIGEST, with_tools(samples.agent(4, 20)))
        yield showing(
            "cut arguments", "[remarks (", with_tools(samples.agent(0, 0) + written + samples.agent(3, 8)[3:])
        )
        yield showing("recap", notes.RECAP, with_tools(samples.agent(30, 2)))
        yield showing("long result", notes.WHY, with_tools(samples.agent(1, 80)))
        asked = samples.request(samples.user(f"{chunks}\nWas any order late?"))
        yield Probe("retrieval", asked, self.room_that(lambda made: made.cuts, asked))
        told = samples.user("Who is on duty?") + samples.reply(f"{lines(4)}\nThe night porter is Ottoline.\n{lines(4)}")
        again = samples.request(told + chat + samples.user("Who is the night porter?"))
        yield showing("brought back", notes.BROUGHT_BACK, again, recall_tokens=400)
        summary = showing("summary", notes.HISTORY, samples.request(chat + samples.user("Thanks.")), summary_tokens=200)
        yield summary._replace(
            budget=summary.budget and summary.budget.replace(summary_model=self._given.summary_model or "same")
        )
        yield showing("offered recall", '; recall(ref="', with_tools(samples.agent(4, 20)), offer_recall=True)
        yield showing("recall", notes.RESULT_DIGEST, samples.with_recall(samples.agent(4, 20)))
        catalogue = samples.with_catalogue(16, 6)
        yield Probe(
            "deferred tools", catalogue, self.room_that(lambda made: made.loaded_tools, catalogue, defer_tools=True)
        )
        if documents := samples.with_documents(4, 20):
            yield showing("citation stubs", notes.SOURCE, samples.request(documents))

    def plain(self) -> Probe:
        """What the safety net would send for an agent's run, as a call that needs no further cut."""
        samples = self._samples
        request = samples.request(samples.agent(8, 8), has_tools=True)
        counted = read_request(request, samples.fmt.api, samples.model, self.budget())
        fitted = fit_plainly(counted, self.budget(counted.count.upper), NOTHING_LEARNED)
        return Probe("plain form", fitted.outgoing.body if fitted else request, self.budget() if fitted else None)

    def cached(self) -> tuple[Probe, Probe]:
        """A call that is cut, and the next one, which should read all of that from the cache."""
        samples, mark = self._samples, self._samples.fmt.usual_breakpoint
        window = self._given.window or self._given.limits_for(samples.model).longest_prompt or _ROOMY
        handbook, history = min(_CACHEABLE_LINES, window // 2 // _TOKENS_PER_LINE), samples.chat(8, 6)
        first = samples.request(history + samples.user("Was any late?", mark), handbook=handbook)
        later = samples.user("Was any late?", mark) + samples.reply("No.") + samples.user("Thanks.")
        second = samples.request(history + later, handbook=handbook)

        def stays_put(made: Plan) -> bool:
            return bool(made.cuts) and not any(cut.new for cut in self.planned(second, made.budget).cuts)

        budget = self.room_that(stays_put, first)
        return Probe("cache", first, budget), Probe("cache", second, budget)

    def reasoning(self) -> Probe:
        """A call that asks the model to think, after a result that the next call will cut."""
        samples = self._samples
        question = "Work out 17 times 59 step by step, and then look up the order with that number."
        request = samples.request(
            samples.agent(1, 40) + samples.reply("None.") + samples.user(question), has_tools=True
        )
        return Probe("cut thinking", request, self.budget(reply=REPLY_WITH_REASONING))

    def after_reasoning(self, request: JSON, response: list[JSON]) -> Probe:
        """The call after a real response, with a cut before the reasoning in that."""
        fmt = self._samples.fmt
        answer = self._samples.answers(response, lines(1, 3)) or self._samples.user("Thanks.")
        longer = fmt.assemble(request, [*fmt.items(request), *response, *answer])
        return Probe("cut thinking", longer, self.room_that(lambda made: made.cuts, longer, REPLY_WITH_REASONING))


def contains_text(request: JSON, text: str) -> bool:
    """Whether any string in a request has a text."""
    return any(text in each for _, each in leaves(request))
