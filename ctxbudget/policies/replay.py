"""Find a request's cuts by replaying its conversation.

Every earlier call of the conversation is checked in turn, as it would have been then. The cuts of those
calls are therefore made again in the same places, in any process and with nothing stored.
"""

import copy
from collections import deque
from typing import TypeVar

from ctxbudget.lru import Cache
from ctxbudget.policies.check import Check, Limits
from ctxbudget.policies.conversation import Conversation, Unit
from ctxbudget.policies.draft import Draft, Entry
from ctxbudget.policies.ladder import Ladder
from ctxbudget.policies.rules import Rules
from ctxbudget.policies.turns import Turn
from ctxbudget.policies.weights import ALARM, Weight

T = TypeVar("T")
_RESUMABLE = 32
"""From this many messages on, a finished replay is kept, so that the next call replays only what is new."""

finished: "Cache[_Replay]" = Cache(32 << 20)


def decide(conversation: Conversation, head: Weight, rules: Rules) -> Draft | None:
    """The cuts for a conversation behind a head of tools, or None if it needs none. The draft must not be changed."""
    limits, turns = Limits(rules), conversation.turns
    if not rules.leans and not rules.unbound and not (conversation.weight + head + limits.alarm) & ALARM:
        return None
    opening = [turn.identity for turn in turns[:_RESUMABLE]]
    key = hash((repr(rules), head, conversation.start, conversation.carries_thinking, *opening))
    replay = finished.get(key)
    if replay is None or not replay.leads_to(conversation):
        replay = _Replay(Draft(head, rules), limits).run(conversation)
    elif replay.draft.call < len(turns):
        replay = replay.copy().run(conversation)
    if len(turns) >= _RESUMABLE:
        finished.put(key, replay, 1500 * len(turns))
    draft = replay.draft
    return draft if draft.overflow or draft.drops or draft.unsigned or any(draft.edits.values()) else None


def _alike(old: Turn, new: Turn) -> bool:
    """Whether two messages differ at most in cache breakpoints, which callers move on every call."""
    same_size = (old.identity, old.role, old.weight, old.core) == (new.identity, new.role, new.weight, new.core)
    simple = all(piece.kind == "result" and not piece.chunks for piece in old.pieces + new.pieces)
    return same_size and simple and old.locked == new.locked


def _shallow(state: T) -> T:
    """A copy of an object that has its own containers."""
    twin = copy.copy(state)
    for name, value in vars(state).items():
        if isinstance(value, list | dict | set | deque | bytearray):
            setattr(twin, name, value.copy())
    return twin


class _Replay:
    """Feeds the ladder one unit at a time, and keeps track of what is new and what has become old."""

    def __init__(self, draft: Draft, limits: Limits) -> None:
        self.draft, self.limits = draft, limits
        self.ladder = Ladder(draft)
        self.leans = sorted(draft.rules.leans, key=lambda lean: lean.position)[::-1]
        self.unbound = sorted(draft.rules.unbound, key=lambda span: span[1], reverse=True)
        self.system_chunks: list[Entry] = []
        self.turn_chunks: list[Entry] = []
        self.result_chunks: list[Entry] = []
        self.answered = 0
        self.responses = 0
        self.new_turn = False

    def leads_to(self, conversation: Conversation) -> bool:
        """Whether replaying this conversation would pass through the state that this replay ended in."""
        old, new = self.draft.turns, conversation.turns
        if len(new) < len(old) or (len(new) > len(old) and not conversation.begins_afresh(len(old))):
            return False
        return old == new[: len(old)] or all(a is b or _alike(a, b) for a, b in zip(old, new, strict=False))

    def copy(self) -> "_Replay":
        """A replay that can go on without changing this one, which other threads may be reading."""
        twin = _shallow(self)
        twin.draft, twin.ladder = _shallow(self.draft), _shallow(self.ladder)
        twin.draft.edits = {index: edits.copy() for index, edits in self.draft.edits.items()}
        twin.ladder.draft = twin.draft
        return twin

    def run(self, conversation: Conversation) -> "_Replay":
        """Replay the calls after the last one that was replayed."""
        draft, kind = self.draft, "fixed"
        units = conversation.units(draft.call)
        draft.extend(conversation.turns, units)
        for unit in units:
            # A call was made before each response, and may have been between two user messages.
            if unit.start > draft.call and (
                unit.kind == "model" or (unit.kind == kind == "user" and not self.turn_chunks)
            ):
                self._call(unit.start)
            kind = unit.kind
            if kind == "model":
                self._respond(unit)
            elif kind == "user":
                self._ask(unit)
            self._admit(unit, conversation)
        draft.was_sent = draft.live[: draft.call], bytes(draft.absent)
        self._call(len(draft.turns))
        return self

    def _call(self, position: int) -> None:
        draft = self.draft
        draft.call, draft.strain, draft.overflow = position, None, None
        while self.leans and self.leans[-1].position <= position:
            self.limits = Limits(draft.rules, self.leans.pop())
        while self.unbound and self.unbound[-1][1] <= position:
            draft.changed(self.unbound.pop()[0])
        new_turn, self.new_turn = self.new_turn, False
        if (draft.weight + self.limits.alarm) & ALARM or (
            new_turn and any(index in draft.edits for index, _ in self.system_chunks)
        ):
            self.ladder.fresh = self.system_chunks + self.turn_chunks + self.result_chunks
            Check(self.ladder, self.limits).run(new_turn=new_turn)
            self.ladder.loose = 0

    def _respond(self, unit: Unit) -> None:
        """A response makes the results before it old."""
        ladder = self.ladder
        if self.result_chunks:
            ladder.old_retrieval += self.result_chunks
            self.result_chunks = []
        for entry in ladder.newest:
            if entry[1].section == "retrieval":
                ladder.old_retrieval.append(entry)
            elif ladder.tail:
                ladder.results.append((ladder.seen, entry, ladder.tail))
                ladder.seen += 1
        ladder.newest = []
        self.answered = len(self.turn_chunks)
        self.responses += 1
        turns, first = self.draft.turns, ladder.tail if self.responses == 2 and self.draft.rules.opens else None
        if first and turns[first.start].thinking and not turns[unit.start].thinking:
            ladder.opener = first
            self.draft.openers.add(first)
        ladder.tail = unit
        ladder.alive.append(unit)

    def _ask(self, unit: Unit) -> None:
        """A user message makes the retrieval of answered turns old."""
        ladder, spoken = self.ladder, self.draft.turns[unit.start].spoken
        ladder.old_retrieval += self.turn_chunks[: self.answered]
        del self.turn_chunks[: self.answered]
        if self.responses or spoken:
            documents = self.turn_chunks[0][0] if self.turn_chunks else unit.start
            ladder.asking = [earlier for earlier in ladder.asking if earlier.start >= documents]
        ladder.asking.append(unit)
        if spoken and not ladder.first:
            ladder.first = unit
        if ladder.tail and ladder.tail.plain:
            ladder.tail = None
        ladder.opener = None
        ladder.alive.append(unit)
        self.answered = self.responses = 0
        self.new_turn = True

    def _admit(self, unit: Unit, conversation: Conversation) -> None:
        draft, lapses = self.draft, conversation.lapses
        for index in range(unit.start, unit.end):
            turn = draft.turns[index]
            draft.weight += turn.weight
            if unit.locked or turn.role in ("system", "fixed"):
                draft.fixed += turn.core
            elif turn.role == "user" and unit.kind == "model":  # It came between a call and its result.
                self.ladder.asking = [*self.ladder.asking, unit]
            if turn.pieces:
                self._sort_pieces(index, turn)
            if turn.thinking and draft.rules.binds:
                draft.signed.append(index)
            if index in lapses:
                for lapse in lapses[index]:
                    draft.lapse(lapse)

    def _sort_pieces(self, index: int, turn: Turn) -> None:
        for piece in turn.pieces:
            if piece.kind == "result":
                if piece.chunks:
                    self.result_chunks += [(index, chunk) for chunk in piece.chunks]
                whole_chunk = piece.section == "retrieval" and not piece.chunks
                (self.result_chunks if whole_chunk else self.ladder.newest).append((index, piece))
            elif piece.kind != "chunk":
                self.draft.fixed += piece.weight
            elif turn.role == "system" and not self.ladder.alive:
                self.system_chunks.append((index, piece))
            else:
                (self.result_chunks if turn.role == "results" else self.turn_chunks).append((index, piece))
