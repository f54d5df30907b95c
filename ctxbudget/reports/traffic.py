"""The sizes in a log that a suggested budget has to allow for."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from ctxbudget.core.size import NEVER_CUT
from ctxbudget.ledger.line import Line
from ctxbudget.reports.facts import Fact, kind_of
from ctxbudget.reports.reader import LogReader
from ctxbudget.reports.spread import Spread

_BELOW_REJECTED = 0.75
"""The share of a prompt that was too long at which a server's window is guessed."""


@dataclass
class ModelUse:
    """What one model's calls have shown, in tokens.

    Attributes:
        stated: The largest window that a budget gave it.
        accepted: The largest prompt and reply that the server took.
        limit: The smallest window that the server has shown it to have, by rejecting or truncating a prompt.
    """

    longest_reply: int = 0
    reserved: int = 0
    stated: int = 0
    accepted: int = 0
    limit: int | None = None

    def add(self, other: "ModelUse") -> None:
        """Take in what further calls have shown."""
        for name in ("longest_reply", "reserved", "stated", "accepted"):
            setattr(self, name, max(getattr(self, name), getattr(other, name)))
        self.limit = min(filter(None, (self.limit, other.limit)), default=None)


class _Sizes(NamedTuple):
    """Those of one call as it was requested. `prompt` is 0 if it was not counted."""

    prompt: int
    sections: dict[str, int]
    question: int
    model: str
    use: ModelUse
    has_many_tools: bool


class Traffic:
    """The sizes of a log's calls, as they were requested.

    Attributes:
        sections: The two that a ceiling can cut without refusing a call.
        fixed: The most that the sections that are never cut took together.
        question: The longest request of a person's.
        tools: The most that tools took where they were deferred, or could have been.
    """

    def __init__(self, reader: LogReader, *, has_protected_tools: bool) -> None:
        never_cut = {*NEVER_CUT, *(["tool_results"] if has_protected_tools else [])}
        self.prompts = Spread()
        self.sections = {name: Spread() for name in ("retrieval", "tool_results") if name not in never_cut}
        self.fixed = self.question = self.tools = 0
        self.models: dict[str, ModelUse] = defaultdict(ModelUse)
        for call in (each for each in reader.read(_sizes) if each.prompt):
            self.prompts.add(call.prompt)
            for name, spread in self.sections.items():
                if call.sections.get(name):
                    spread.add(call.sections[name])
            self.fixed = max(self.fixed, sum(call.sections.get(name, 0) for name in never_cut))
            self.question = max(self.question, call.question)
            self.tools = max(self.tools, call.sections.get("tools", 0) * call.has_many_tools)
            self.models[call.model].add(call.use)


def _sizes(line: Line) -> _Sizes:
    requested, sent, facts = line["requested"], line["sent"], kind_of(line).facts
    # Where usage came back larger than the count, size for the usage.
    scale = max((line["actual"] or 0) / max(sent["tokens"], 1), 1) if sent else 1
    return _Sizes(
        prompt=max(requested["upper"], round(requested["tokens"] * scale)) if requested else 0,
        sections={name: round(use["requested"] * scale) for name, use in line["sections"].items()},
        question=round(_question(line) * scale),
        model=line["model"],
        use=_use(line, facts),
        has_many_tools=bool(facts & {"many_tools", "defers_tools"}),
    )


def _question(line: Line) -> int:
    """Where a record does not give its size, it is no larger than the history that held it."""
    if (question := line.get("question_tokens")) is not None:
        return question
    history, refusal = line["sections"].get("history"), line["refusal"]
    most = (history["sent"] or history["requested"]) if history else 0
    return min(most, refusal["tokens"]) if refusal and refusal["section"] == "history" else most


def _use(line: Line, facts: frozenset[Fact]) -> ModelUse:
    use = ModelUse(reserved=line["reserved_output"])
    if line["room"]:
        use.stated = line["room"] + max(line["reserved_output"], line["max_output"] or 0)
    if line["usage"] and line["status"] == "ok":
        use.longest_reply = line["usage"]["output"]
        use.accepted = (line["actual"] or 0) + use.longest_reply
    if "truncated" in facts:
        use.limit, use.accepted = line["actual"], 0
    elif "too_long" in facts and line["sent"]:
        use.limit = int(line["sent"]["tokens"] * _BELOW_REJECTED)
    elif "too_long_at_first" in facts:  # Its room is what was learned from the rejection.
        use.limit = use.stated
    return use
