"""A budget as the policies see it: for one request, and in local counts."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from ctxbudget.core.cut import Reason
from ctxbudget.core.size import CAPPED, DIALOGUE, NEVER_CUT, NOTHING, TOKENS, UPPER, Caps, Size
from ctxbudget.policies.shares import FRESH, MOST_FOR_RETRIEVAL

NEAR_THE_ROOM = 0.95
"""Compaction also starts when the upper bound reaches this share of the room. Otherwise a model whose count is very
uncertain would meet the hard limit first, on every call."""


class RoomChange(NamedTuple):
    """From the call with `position` messages on, hold local counts to this room, and to this share of each ceiling.

    It is how a truer count moves the cuts: once, at a known call, and the same way on every replay.
    """

    position: int
    room: int
    ceiling_share: float = 1.0


class CutPoint(NamedTuple):
    """The call with `position` messages dropped the history before message `end`."""

    position: int
    end: int


class NoteSizes(NamedTuple):
    """What the fixed notes take in this format and model.

    Attributes:
        history: A whole message with the note on dropped history, and the model's turn before it.
        further_gap: The shorter note, joined to a user message.
        turn: What stands around the text of a message.
        excerpt: Some typical excerpts, for how far their upper bound is above their estimate.
    """

    history: Size
    further_gap: Size
    turn: Size
    result: Size
    retrieval: Size
    arguments: Size
    attachment: Size
    excerpt: Size


@dataclass(frozen=True, slots=True)
class Rules:
    """All that decides the cuts, besides the conversation.

    Attributes:
        ceilings: Pairs of a measure and its cap.
        compacts: False where the server has been asked to do that.
        remind_every: The tokens after which pinned text is repeated, or 0.
        recall_tokens: The most that a new question may bring back.
        summary: What is set aside for a summary of dropped history.
        binds_thinking: Reasoning is valid only behind the prefix that it was written after.
        keeps_first_thinking: A turn must begin with the response that holds its reasoning.
        invalid_thinking: Spans of messages, as (after, before), whose reasoning is known to be invalid.
        protected_calls: Single calls that are kept as those of `protected_tools` are, by message and position.
        locked_calls: Single calls whose step is not dropped, though their input and result may be cut.
        for_retrieval: The tokens that compaction leaves free, for the chunks of the current question.
        moving: The messages that an agent moves to the end on each call. Every call leaves `for_moving` free for them.
        cut_point: Where to cut in place of replaying the calls up to it.
    """

    room: int
    ceilings: tuple[tuple[str, int], ...]
    compact_at: float
    compact_to: float
    keep_results: int
    compacts: bool
    notes: NoteSizes
    protected_tools: tuple[str, ...] = ()
    remind_every: int = 0
    recall_tokens: int = 0
    summary: Size = NOTHING
    binds_thinking: bool = False
    keeps_first_thinking: bool = False
    room_changes: tuple[RoomChange, ...] = ()
    invalid_thinking: tuple[tuple[int, int], ...] = ()
    for_retrieval: int = 0
    protected_calls: frozenset[tuple[int, int]] = frozenset()
    locked_calls: frozenset[tuple[int, int]] = frozenset()
    moving: tuple[int, ...] = ()
    for_moving: Size = NOTHING
    cut_point: CutPoint | None = None

    def room_for_chunks(self, tokens: int) -> int:
        """What history leaves free for so many tokens of a question's chunks, and for what it brings back."""
        return min(tokens + self.recall_tokens, int(MOST_FOR_RETRIEVAL * self.room))


class Thresholds:
    """The limits in force at one call.

    Attributes:
        hard: What may not be passed.
        no_cut_below: Within these, a call needs no look at all: they are `hard` and the start of compaction.
        soft_room: The room of which compaction takes its shares.
        near: The upper bound at which compaction starts.
    """

    def __init__(self, rules: Rules, change: RoomChange | None = None) -> None:
        self._rules, self._change = rules, change
        room, share = (change.room, change.ceiling_share) if change else (rules.room, 1)
        caps = {name: cap if name in NEVER_CUT + CAPPED else int(cap * share) for name, cap in rules.ceilings} | {
            UPPER: room
        }
        self.soft_room = min(room, rules.room, int((room - rules.for_retrieval) / rules.compact_at))
        self.near = max(rules.compact_at, NEAR_THE_ROOM) * room - rules.for_retrieval
        self.hard = self.no_cut_below = Caps(caps)
        if rules.compacts:
            self.no_cut_below = Caps({**caps, TOKENS: int(rules.compact_at * self.soft_room), UPPER: int(self.near)})

    def making_way_for(self, chunks: int) -> "Thresholds":
        """Those by which compaction leaves room for a question's chunks, up to their share, and its passages."""
        rules = self._rules
        share = dict(rules.ceilings).get("retrieval", int(FRESH * rules.room))
        free = rules.room_for_chunks(min(chunks, share))
        return Thresholds(replace(rules, for_retrieval=max(free, rules.for_retrieval)), self._change)

    def space_beside(self, floor: Size) -> int:
        """The tokens that the room, and the history's ceiling, leave beside what cannot be cut."""
        limits = [self.hard[name] - floor[name] for name in (DIALOGUE, "history") if name in self.hard]
        return max(min([self.soft_room - floor.tokens, *limits]), 0)


def reason_for(measure: str) -> Reason:
    """Why a cut is made to meet the hard limit on a measure."""
    return "room" if measure == UPPER else "ceiling"
