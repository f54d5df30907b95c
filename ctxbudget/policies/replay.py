"""Find a request's cuts by replaying its conversation.

Every earlier call of the conversation is checked in turn, as it would have been then. The cuts of those
calls are therefore made again in the same places, in any process and with nothing stored.
"""

from ctxbudget.policies.check import Check, Limits
from ctxbudget.policies.conversation import Conversation, Unit
from ctxbudget.policies.draft import Draft, Entry
from ctxbudget.policies.ladder import Ladder
from ctxbudget.policies.rules import Rules
from ctxbudget.policies.turns import Turn
from ctxbudget.policies.weights import ALARM, Weight


def decide(conversation: Conversation, head: Weight, rules: Rules) -> Draft | None:
    """The cuts for a conversation behind a head of tools, or None if it needs none."""
    limits = Limits(rules)
    if not rules.leans and not rules.unbound and not (conversation.weight + head + limits.alarm) & ALARM:
        return None
    draft = _Replay(conversation, Draft(conversation, head, rules), limits).run()
    return draft if draft.overflow or draft.drops or draft.unsigned or any(draft.edits.values()) else None


class _Replay:
    """Feeds the ladder one unit at a time, and keeps track of what is new and what has become old."""

    def __init__(self, conversation: Conversation, draft: Draft, limits: Limits) -> None:
        self.conversation, self.draft, self.limits = conversation, draft, limits
        self.ladder = Ladder(draft)
        self.leans = sorted(draft.rules.leans, key=lambda lean: lean.position)[::-1]
        self.unbound = sorted(draft.rules.unbound, key=lambda span: span[1], reverse=True)
        self.system_chunks: list[Entry] = []
        self.turn_chunks: list[Entry] = []
        self.result_chunks: list[Entry] = []
        self.answered = 0
        self.responses = 0
        self.new_turn = False

    def run(self) -> Draft:
        draft, kind = self.draft, "fixed"
        for unit in self.conversation.units:
            # A call was made before each response, and may have been between two user messages.
            if unit.kind == "model" or (unit.kind == kind == "user" and not self.turn_chunks):
                self._call(unit.start)
            kind = unit.kind
            if kind == "model":
                self._respond(unit)
            elif kind == "user":
                self._ask(unit)
            self._admit(unit)
        draft.was_sent = [
            0 if gone else live for live, gone in zip(draft.live[: draft.call], draft.absent, strict=False)
        ]
        self._call(len(draft.turns))
        return draft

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

    def _admit(self, unit: Unit) -> None:
        draft, lapses = self.draft, self.conversation.lapses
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
