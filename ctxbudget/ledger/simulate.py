"""Play a saved conversation call by call, to compare ways of fitting it. No model is called."""

import re
import tomllib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

from ctxbudget.budget.planner import Planner
from ctxbudget.config.budget import Budget
from ctxbudget.config.models import base_name
from ctxbudget.counters.local import Counted
from ctxbudget.formats.parts import JSON
from ctxbudget.formats.usage import Usage
from ctxbudget.ledger.prices import cost
from ctxbudget.policies import weights
from ctxbudget.policies.conversation import Conversation
from ctxbudget.policies.turns import Turn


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


class _Cache:
    """One provider's prompt cache, with every call inside its lifetime."""

    def __init__(self, model: str) -> None:
        rules = tomllib.loads(Path(__file__).with_name("cache_rules.toml").read_text("utf-8"))["rules"]
        self.rule = next(rule for rule in rules if re.match(rule["pattern"], base_name(model)))
        self.previous: list[bytes] = []
        self.ends: set[int] = set()

    def usage(self, turns: list[Turn], overhead: int, size: int, output: int) -> Usage:
        identities = [turn.identity for turn in turns]
        pairs = zip(identities, self.previous, strict=False)
        same = next((n for n, (a, b) in enumerate(pairs) if a != b), min(len(identities), len(self.previous)))
        self.ends = {end for end in self.ends if end <= same}
        if look_back := self.rule.get("look_back"):
            same = max((end for end in self.ends if end >= len(turns) - look_back), default=min(same, 1))
        read = min(overhead + sum(weights.tokens(turn.weight) for turn in turns[:same]), size) if same else 0
        read = read - read % self.rule.get("step", 1) if read >= self.rule["minimum"] else 0
        self.previous = identities
        self.ends.add(len(turns))
        if size < self.rule["minimum"]:
            return Usage(input=size, output=output)
        return Usage(cache_read=read, cache_write=size - read, output=output)


def _untrimmed(planner: Planner) -> list[Turn] | None:
    return planner.counted.turns


def _sliding(planner: Planner) -> list[Turn] | None:
    """Drop the oldest exchanges, on each call just as many as it takes."""
    counted = planner.counted
    excess = counted.count.upper - planner.room
    gone: set[int] = set()
    for unit in [unit for unit in counted.conversation.units() if unit.kind != "fixed"][:-1]:
        if excess <= 0:
            break
        excess -= sum(weights.upper(turn.weight) for turn in counted.turns[unit.start : unit.end])
        gone.update(range(unit.start, unit.end))
    return [turn for index, turn in enumerate(counted.turns) if index not in gone]


def _budgeted(planner: Planner) -> list[Turn] | None:
    draft = planner.decide()
    return None if draft and draft.overflow else planner.outgoing(draft).conversation.turns


_WAYS: dict[str, Callable[[Planner], list[Turn] | None]] = {
    "untrimmed": _untrimmed,
    "sliding window": _sliding,
    "this budget": _budgeted,
}


def _calls(whole: Counted) -> Iterator[tuple[JSON, int]]:
    """Each call's request, and the tokens of the reply that it got."""
    units = whole.conversation.units()
    for unit in units:
        if unit.kind == "model" and unit.start > 1:
            reply = (turn for turn in whole.turns[unit.start : unit.end] if turn.role == "model")
            yield (
                whole.fmt.assemble(whole.request, whole.items[: unit.start]),
                weights.tokens(sum(t.weight for t in reply)),
            )
    if whole.turns[-1].role != "model":
        yield whole.request, 0


def simulate(request: Any, budget: Budget, api: str | None, model: str | None) -> tuple[int, list[Run]]:
    """The number of calls in a conversation, and the sums for each way of fitting them."""
    budget = budget.model_copy(update={"mode": "trim"})
    whole = Counted(request, api, model, budget)
    runs = [(Run(name), way, _Cache(budget.known_as(whole.model))) for name, way in _WAYS.items()]
    calls, overhead = 0, weights.tokens(whole.overhead)
    for body, output in _calls(whole):
        calls += 1
        planner = Planner(Counted(body, whole.fmt.api, whole.model, budget), budget)
        for run, way, cache in runs:
            if (turns := way(planner)) is None:
                run.refused += 1
                continue
            size = overhead + weights.tokens(Conversation(turns, carries_thinking=whole.carries).weight)
            usage = cache.usage(turns, overhead, size, output)
            run.sent, run.cached, run.largest = run.sent + size, run.cached + usage.cache_read, max(run.largest, size)
            run.over_room += size > planner.room
            run.dollars = _plus(run.dollars, cost(Usage(input=size, output=output), whole.model, budget))
            run.dollars_cached = _plus(run.dollars_cached, cost(usage, whole.model, budget))
    return calls, [run for run, _, _ in runs]


def _plus(total: Decimal | None, more: Decimal | None) -> Decimal | None:
    return None if total is None or more is None else total + more
