"""From a counted request and a budget to what would be sent. It does no I/O and keeps nothing."""

import bisect
import functools
from dataclasses import dataclass, replace
from typing import Any

from ctxbudget.budget.arrange import arrange
from ctxbudget.budget.rewrite import Rewriter
from ctxbudget.config.budget import Budget
from ctxbudget.counters.count import Count, apportion
from ctxbudget.counters.local import Counted
from ctxbudget.errors import BudgetExceeded, InvalidBudget
from ctxbudget.formats.base import Placed
from ctxbudget.formats.parts import JSON, Part
from ctxbudget.formats.tree import obj, plain, string
from ctxbudget.ledger.forecast import Terms
from ctxbudget.ledger.prices import price_list
from ctxbudget.markers import unmarked_json
from ctxbudget.policies import notes, weights
from ctxbudget.policies.conversation import Conversation
from ctxbudget.policies.draft import Draft
from ctxbudget.policies.replay import decide
from ctxbudget.policies.rules import Cut, Lean, Overflow, Rules
from ctxbudget.policies.turns import Turn
from ctxbudget.policies.weights import DIALOGUE, UPPER

_SHRINK = {
    "system": "Shorten the system prompt or the pinned text",
    "tools": "Send fewer or smaller tool definitions",
    "memory": "Shorten the memory() text",
    "retrieval": "Retrieve less",
    "tool_results": "Return less from the newest or the protected tools",
    "history": "Shorten the newest user message or its attachments, or mark documents in it with retrieval()",
}
_RAISE = {
    "room": "make room with a larger `window` or a smaller reply",
    "max_cost": "allow for it with a higher `max_cost` or a smaller reply",
    "price_cliff": "turn off `stay_under_price_cliff`",
}


@dataclass(frozen=True)
class Outgoing:
    """A request as it would be sent, counted locally.

    Attributes:
        sources: For each turn, its index in the request that came in, if it has one.
    """

    request: JSON
    count: Count
    conversation: Conversation
    sources: list[int | None]
    draft: Draft | None = None

    @functools.cached_property
    def identities(self) -> list[bytes]:
        """A digest of each item."""
        return [turn.identity for turn in self.conversation.turns]


def _cleared(turn: Turn, draft: Draft, index: int) -> Turn | None:
    """A message that only had results cleared. The draft knows its weight exactly, so it is not counted again."""
    weight = draft.live[index]
    if turn.cleared and turn.cleared.weight == weight:
        return turn.cleared
    edits = draft.edits.get(index)
    if turn.special or not edits or any(edit.action != "cleared" for edit in edits.values()):
        return None
    turn.cleared = Turn(turn.role, turn.identity + weights.tokens(weight).to_bytes(8), weight, weight)
    return turn.cleared


def _sections(draft: Draft, recounted: dict[int | None, Turn], total: int) -> dict[str, int]:
    """The draft's split by section, which alone knows the markers, brought to the recounted total."""
    sections = weights.sections(draft.weight)
    for index, turn in recounted.items():
        if index is not None and index in draft.edits and turn.weight != (live := draft.live[index]):
            # A shortened text comes out a little under its allowance, and a note may not have been needed.
            own = weights.sections(live)
            name = max(("retrieval", "tool_results", "history", "system"), key=own.__getitem__)
            sections[name] = max(sections[name] - weights.tokens(live) + weights.tokens(turn.weight), 0)
    sections["history"] = max(sections["history"] + total - sum(sections.values()), 0)
    return sections if sum(sections.values()) == total else apportion(sections, total)


class Planner:
    """Applies a budget to one request.

    Attributes:
        requested: The request's count as it came in.
        room: The tokens that the prompt may have, and `cause` what set that.
        ceilings: By section. With none for tool results, that of history is under DIALOGUE.
    """

    def __init__(self, counted: Counted, budget: Budget, *, summarizes: bool = False) -> None:
        self.counted, self.budget, self.summarizes = counted, budget, summarizes
        self.requested = counted.count
        self.edits = budget.mode == "trim" and not counted.envelope.verbatim
        self._added = (
            arrange(counted, budget) if self.edits and (budget.reorder_retrieval or budget.repeat_pinned_every) else []
        )
        self.room, self.cause = budget.room(counted.model, counted.envelope.max_output), "room"
        if budget.max_cost or budget.stay_under_price_cliff:
            self._limit_cost()
        self.ceilings = {name: cap for name, cap in budget.budget if cap is not None}
        if "history" in self.ceilings and "tool_results" not in self.ceilings:
            self.ceilings[DIALOGUE] = self.ceilings.pop("history")

    @functools.cached_property
    def terms(self) -> Terms:
        """What the call's cost depends on besides its prompt."""
        envelope = self.counted.envelope
        marks = [*envelope.cache_marks, *(turn.cache_mark for turn in self.counted.turns if turn.cache_mark)]
        lifetimes = frozenset(string(obj(mark).get("ttl")) for mark in marks if mark)
        return Terms(envelope.max_output or self.budget.reserved_output, lifetimes)

    def _limit_cost(self) -> None:
        budget, model = self.budget, self.counted.model
        if (prices := price_list(model, budget)) is None:
            if budget.max_cost:
                raise InvalidBudget(f"max_cost: the price of {model!r} is not known. Give its `prices` under `models`.")
            return
        if budget.stay_under_price_cliff and prices.cliffs and prices.cliffs[0] < self.room:
            self.room, self.cause = prices.cliffs[0], "price_cliff"
        if budget.max_cost and (most := self.terms.affordable(prices, budget.max_cost, self.room)) < self.room:
            self.room, self.cause = most, "max_cost"

    @property
    def summary_tokens(self) -> int:
        """The most that a summary may add to the plain note."""
        history = self.budget.budget.history
        return min(self.budget.summary_tokens, self.room // 10, self.room if history is None else history // 5)

    @property
    def summary_allowance(self) -> weights.Weight:
        """What is set aside for a summary's own text, and what that text is then held to."""
        return weights.weigh("history", self.summary_tokens, self.summary_tokens * 5 // 4)

    def decide(self, leans: tuple[Lean, ...] = (), unbound: tuple[tuple[int, int], ...] = ()) -> Draft | None:
        """The cuts, or None if the request needs none."""
        counted, budget = self.counted, self.budget
        note = counted.fmt.note(notes.HISTORY)
        rules = Rules(
            room=self.room,
            ceilings=self.ceilings,
            compact_at=budget.compact_at,
            compact_to=budget.compact_to,
            keep_results=budget.keep_tool_results,
            compacts=not counted.envelope.managed,
            note=counted.turns_of([note])[0].weight,
            summary=self._summary_weight() if self.summarizes and self.edits else 0,
            binds=counted.binds,
            opens=counted.envelope.thinking == "enabled" and not counted.profile.binds,
            leans=leans,
            unbound=unbound,
        )
        return decide(counted.conversation, counted.overhead, rules)

    def _summary_weight(self) -> weights.Weight:
        return self.counted.weigher.parts([Part("text", notes.SUMMARY)], "history") + self.summary_allowance

    def cuts(self, draft: Draft | None) -> tuple[Cut, ...]:
        """A draft's cuts, with indexes into the caller's own list."""

        def own(index: int) -> int:
            return index - bisect.bisect_right(self._added, index + 1)

        cuts = draft.cuts() if draft else ()
        return tuple(replace(cut, first=own(cut.first), last=own(cut.last)) for cut in cuts) if self._added else cuts

    def outgoing(self, draft: Draft | None, summary: str | None = None) -> Outgoing:
        """The request with a draft's cuts made and its markers taken out."""
        counted = self.counted
        if draft is None:
            items = list(counted.items)
            for index in counted.conversation.marked:
                items[index] = unmarked_json(items[index])
            return Outgoing(self._assemble(items), counted.count, counted.conversation, list(range(len(items))))
        placed = Rewriter(counted, draft).placed(summary)
        turns, recounted = self._recount(draft, placed)
        conversation = Conversation(turns, carries_thinking=counted.carries)
        weight = counted.head_weight(conversation) + conversation.weight
        sections = _sections(draft, recounted, weights.tokens(weight))
        count = Count(weights.tokens(weight), weights.upper(weight), sections, complete=counted.count.complete)
        request = self._assemble([item for _, item in placed])
        return Outgoing(request, count, conversation, [index for index, _ in placed], draft)

    def _recount(self, draft: Draft, placed: list[Placed]) -> tuple[list[Turn], dict[int | None, Turn]]:
        """The turn of each item, and by their indexes those that had to be counted again."""
        items, turns = self.counted.items, self.counted.turns
        known: list[Any] = [
            None if index is None else turns[index] if item is items[index] else _cleared(turns[index], draft, index)
            for index, item in placed
        ]
        unknown = [position for position, turn in enumerate(known) if turn is None]
        for position, turn in zip(unknown, self.counted.turns_of([placed[p][1] for p in unknown]), strict=True):
            known[position] = turn
        return known, {placed[position][0]: known[position] for position in unknown}

    def _assemble(self, items: list[JSON]) -> JSON:
        request = self.counted.fmt.assemble(self.counted.request, items)
        if self.counted.head.marked:
            request = unmarked_json(plain(request))
        return request

    def over_ceilings(self, count: Count) -> list[tuple[str, int]]:
        """The names of the ceilings that a count passes, each with its tokens."""
        sizes = {**count.sections, DIALOGUE: count.sections["history"] + count.sections["tool_results"]}
        return [(name, sizes[name]) for name, cap in self.ceilings.items() if sizes[name] > cap]

    def refusal(self, overflow: Overflow) -> BudgetExceeded:
        """The error for what no cut can fit."""
        count = Count.of(overflow.weight)
        if overflow.name == UPPER:
            return self.over_room(count)
        return self._over_ceiling(overflow.name, weights.field(overflow.weight, overflow.name))

    def violation(self, count: Count) -> BudgetExceeded | None:
        """The error for the request as it stands, if it is over a hard limit. `count` may be better than local."""
        for name, tokens in self.over_ceilings(self.counted.count):
            return self._over_ceiling(name, tokens)
        return self.over_room(count) if count.upper > self.room else None

    def over_room(self, count: Count) -> BudgetExceeded:
        """The error for a count that is over the room."""
        section = max(count.sections, key=count.sections.__getitem__)
        return BudgetExceeded(section, count.upper, self.room, self._remedy(section, _RAISE[self.cause]), self.cause)

    def _over_ceiling(self, name: str, tokens: int) -> BudgetExceeded:
        section = "history" if name == DIALOGUE else name
        remedy = self._remedy(section, f"raise `budget.{section}`")
        return BudgetExceeded(section, tokens, self.ceilings[name], remedy, "ceiling")

    def _remedy(self, section: str, loosen: str) -> str:
        if self.budget.mode == "fail" and section in ("retrieval", "tool_results", "history"):
            return f'Send less, set `mode` to "trim", or {loosen}.'
        return f"{_SHRINK[section]}, or {loosen}."
