"""A conversation with cuts made in it, and what it then weighs. It records decisions and makes none."""

from collections.abc import Iterator
from typing import NamedTuple

from ctxbudget.policies import weights
from ctxbudget.policies.conversation import Lapse, Unit
from ctxbudget.policies.rules import Action, Cut, Overflow, Reason, Rules
from ctxbudget.policies.turns import Piece, Turn
from ctxbudget.policies.weights import Weight

Entry = tuple[int, Piece]
"""A piece, and the index of its message. Equal messages share their pieces."""

DROPPED, HIDDEN = 1, 2
_SEPARATOR = weights.weigh("history", 2, 3)
_CUT_ORDER = ("retrieval", "tool_results", "history")


class Edit(NamedTuple):
    """What became of a piece. The action is None for a chunk that went with the result around it."""

    action: Action | None
    weight: Weight
    reason: Reason
    call: int


class Draft:
    """The state of the replay.

    Attributes:
        call: How many items the call being replayed has.
        weight: What would be sent.
        fixed: The part of it that nothing can cut.
        live: What each message weighs with its edits, also once it is `absent`.
        drops: When and why each dropped unit went, in the order that they went.
        carried: Protected text of dropped messages.
        unsigned: The call at which each message lost its reasoning.
        was_sent: `live` and `absent` as they were at the call before the last.
        strain: The upper bound that the last call would have had, if the room as a hard limit made it cut.
        overflow: The limit that the last call cannot meet.
    """

    def __init__(self, head: Weight, rules: Rules) -> None:
        self.rules = rules
        self.turns: list[Turn] = []
        self.call = 0
        self.weight = self.fixed = head
        self.live: list[Weight] = []
        self.absent = bytearray()
        self.edits: dict[int, dict[Piece, Edit]] = {}
        self.drops: dict[Unit, tuple[Reason, int]] = {}
        self.carried: dict[Entry, None] = {}
        self.unsigned: dict[int, int] = {}
        self.signed: list[int] = []
        self.openers: set[Unit] = set()
        self.exchanges: list[Unit] = []
        self.summary: Weight = 0
        self.strain: int | None = None
        self.overflow: Overflow | None = None
        self.was_sent: tuple[list[Weight], bytes] = [], b""
        self._place: dict[Unit, int] = {}
        self._gone = bytearray(1)
        self._cuts: tuple[int, tuple[Cut, ...]] | None = None
        self._gaps = 0
        self._last_gap = 0
        self._lapsed: set[Entry] = set()

    def extend(self, turns: list[Turn], units: list[Unit]) -> None:
        """Make room for the units by which a conversation has grown."""
        self.live += [turn.weight for turn in turns[len(self.turns) :]]
        self.absent += bytes(len(turns) - len(self.turns))
        self.turns = turns
        for unit in units:
            if unit.kind != "fixed":
                self._place[unit] = len(self.exchanges)
                self.exchanges.append(unit)
                self._gone.append(0)

    def size(self, index: int, piece: Piece) -> Weight:
        """What a piece weighs now."""
        edits = self.edits.get(index)
        return edits[piece].weight if edits and piece in edits else piece.weight

    def action(self, index: int, piece: Piece) -> Action | str | None:
        """What was done to a piece: "whole" if nothing, None if it went with its result or message."""
        if self.absent[index]:
            return None
        edits = self.edits.get(index)
        return edits[piece].action if edits and piece in edits else "whole"

    def edit(self, index: int, piece: Piece, action: Action | None, weight: Weight, reason: Reason) -> None:
        """Cut a piece down to a weight. Cutting a result takes the chunks inside it too."""
        edits = self.edits.setdefault(index, {})
        change = weight - (edits[piece].weight if piece in edits else piece.weight)
        edits[piece], self._cuts = Edit(action, weight, reason, self.call), None
        self.live[index] += change
        self.weight += change
        for chunk in piece.chunks:
            self.edit(index, chunk, None, 0, reason)
        if self.signed:
            self.changed(index)

    def put_back(self, index: int, piece: Piece) -> None:
        """Undo the cut of a chunk."""
        self.edit(index, piece, None, piece.weight, "room")
        del self.edits[index][piece]

    def changed(self, index: int) -> None:
        """Take out the signed reasoning that a change in this message makes invalid."""
        while self.signed and self.signed[-1] > index:
            later = self.signed.pop()
            self.unsigned[later], self._cuts = self.call, None
            self._add(later, -self.turns[later].thinking)

    def _add(self, index: int, change: Weight) -> None:
        self.live[index] += change
        if not self.absent[index]:
            self.weight += change

    def lapse(self, lapse: Lapse) -> None:
        """Apply a change that the conversation itself brings about."""
        index, change, piece, hidden = lapse
        if hidden:
            self.weight -= self.live[index]
            self.fixed -= self.turns[index].core + sum(p.weight for p in self.turns[index].pieces if p.key)
            self.absent[index], self._cuts = HIDDEN, None
            return
        if index not in self.unsigned:
            self._add(index, change)
        if piece:
            self._lapsed.add((index, piece))
            self.fixed -= piece.weight
            if (index, piece) in self.carried:
                self._put_down((index, piece))
                self.changed(index)

    def drop(self, unit: Unit, reason: Reason) -> None:
        """Drop an exchange. System messages inside it stay, and its protected text is carried."""
        place = self._place[unit]
        self._count_gaps(place, 1)
        self.drops[unit] = reason, self.call
        for index in range(unit.start, unit.end):
            turn = self.turns[index]
            if turn.role not in ("system", "fixed"):
                self.absent[index] = DROPPED
                self.weight -= self.live[index]
                for piece in turn.pieces if turn.marked else ():
                    if piece.key and (index, piece) not in self._lapsed:
                        self.carried[index, piece] = None
                        self.weight += piece.weight + _SEPARATOR
        if self.signed:
            # The summary stands in the last gap, so it changes there or moves from there.
            self.changed(min(unit.start, self._last_gap or unit.start) if self.rules.summary else unit.start)
        self._last_gap = max(self._last_gap, unit.start)

    def restore(self, unit: Unit) -> None:
        """Undo a drop."""
        self._count_gaps(self._place[unit], -1)
        del self.drops[unit]
        for index in range(unit.start, unit.end):
            self.absent[index] = 0
            self.weight += self.live[index]
        for entry in [entry for entry in self.carried if unit.start <= entry[0] < unit.end]:
            self._put_down(entry)
        if not self.drops:
            self.reserve_summary(0)
        self.changed(unit.start)

    def _put_down(self, entry: Entry) -> None:
        del self.carried[entry]
        self.weight -= entry[1].weight + _SEPARATOR

    def _count_gaps(self, place: int, sign: int) -> None:
        """Each run of dropped exchanges is one note."""
        gone = self._gone
        change = sign * (1 - gone[place - 1] - gone[place + 1])
        gone[place], self._cuts = sign > 0, None
        if change:
            self._gaps += change
            self.weight += change * self.rules.note

    def reserve_summary(self, weight: Weight) -> None:
        """Set aside this much for a summary."""
        if weight != self.summary:
            self.weight += weight - self.summary
            self.summary = weight
            self.changed(self._last_gap)

    @property
    def notes(self) -> Weight:
        """The weight of what stands in for dropped history."""
        return self._gaps * self.rules.note + self.summary

    def gaps(self) -> Iterator[tuple[int, list[Unit]]]:
        """Each run of dropped exchanges, and the index of the message that its note goes before."""
        end = 0
        while (start := self._gone.find(1, end)) >= 0:
            end = self._gone.find(0, start)
            # A note after the response that opened the turn would begin a new turn, which has no reasoning.
            opener = start and self.exchanges[start - 1] in self.openers
            yield self.exchanges[start - 1 if opener else start].start, self.exchanges[start:end]

    def cuts(self) -> tuple[Cut, ...]:
        """The cuts in force, in the order of the ladder. Most calls make none, and have those of the call before."""
        if self._cuts is None or (self._cuts[0] != self.call and any(cut.new for cut in self._cuts[1])):
            self._cuts = self.call, self._list_cuts()
        return self._cuts[1]

    def _list_cuts(self) -> tuple[Cut, ...]:
        groups: dict[tuple[str, Action, Reason, bool], list[tuple[int, int]]] = {}
        tokens = weights.tokens
        for index, edits in self.edits.items():
            if not self.absent[index]:
                for piece, (action, weight, reason, call) in edits.items():
                    if action or piece.section == "retrieval":
                        saved = tokens(piece.weight) - tokens(weight)
                        key = piece.section, action or "dropped", reason, call == self.call
                        groups.setdefault(key, []).append((index, saved))
        for index, call in self.unsigned.items():
            if not self.absent[index]:
                key = "history", "thinking_removed", "prefix_changed", call == self.call
                groups.setdefault(key, []).append((index, weights.tokens(self.turns[index].thinking)))
        cuts = [
            self._cut(*key, sum([saved for _, saved in found]), [index for index, _ in found])
            for key, found in groups.items()
        ]
        cuts += self._drop_cuts()
        return tuple(sorted(cuts, key=lambda cut: (_CUT_ORDER.index(cut.section), cut.new, cut.first)))

    def _drop_cuts(self) -> Iterator[Cut]:
        groups: dict[tuple[Reason, bool], list[int]] = {}
        for unit, (reason, call) in self.drops.items():
            groups.setdefault((reason, call == self.call), []).extend(range(unit.start, unit.end))
        for (reason, new), indexes in groups.items():
            gone = [index for index in indexes if self.absent[index] == DROPPED]
            total = sum([self.turns[index].weight for index in gone])
            for section in _CUT_ORDER:
                if tokens := weights.field(total, section):
                    mask = weights.mask(section)
                    holding = [index for index in gone if self.turns[index].weight & mask]
                    yield self._cut(section, "dropped", reason, new, tokens, holding)

    def _cut(self, section: str, action: Action, reason: Reason, new: bool, tokens: int, indexes: list[int]) -> Cut:
        first = min(indexes)
        live, absent = self.was_sent
        lost = weights.tokens(sum([live[i] for i in range(first, len(live)) if not absent[i]])) if new else 0
        return Cut(section, action, reason, max(tokens, 0), len(indexes), first - 1, max(indexes) - 1, new, lost)
