"""The shape of a conversation: its exchanges, and what stops counting as it goes on."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from ctxbudget.policies import weights
from ctxbudget.policies.turns import Piece, Turn
from ctxbudget.policies.weights import Weight


@dataclass(eq=False, slots=True)
class Unit:
    """Messages that stay or go together: a user message, or one model response with its results.

    Attributes:
        kind: `fixed` is a message that belongs to no exchange and is never dropped.
        plain: A response that calls no tool. It goes with the user message before it.
        locked: It is never dropped.
    """

    kind: Literal["user", "model", "fixed"]
    start: int
    end: int
    plain: bool = True
    locked: bool = False


class Lapse(NamedTuple):
    """A change in what an earlier message weighs.

    A repeated pin or a superseded memory (`piece`) becomes history, the reasoning of a finished turn stops
    being read, or the whole message is `hidden`.
    """

    message: int
    change: Weight
    piece: Piece | None = None
    hidden: bool = False


class Conversation:
    """Counted messages in order.

    Attributes:
        start: The first message that the server reads, system messages aside.
        lapses: By the index of the message whose arrival brings them about.
        weight: All that the model reads.
        preamble: The system messages before `start`.
        marked: The messages that hold markers.
    """

    def __init__(self, turns: list[Turn], *, carries_thinking: bool) -> None:
        self.turns, self.carries_thinking = turns, carries_thinking
        special = [index for index, turn in enumerate(turns) if turn.special]
        self.start = max((index for index in special if turns[index].restarts), default=0)
        self.loads = {name for index in special for name in turns[index].loads}
        self.marked = [index for index in special if turns[index].marked]
        self.delicate = any(turns[index].delicate for index in special)
        self.held = any(turns[index].held for index in special)
        self.lapses: dict[int, list[Lapse]] = {}
        self.preamble = [index for index in range(self.start) if turns[index].role == "system"]
        read = [index for index in special if index >= self.start or turns[index].role == "system"]
        self._find_repeats(read)
        self._find_expiries(read, carries_thinking)
        self.weight = sum([turn.weight for turn in turns[self.start :]]) + sum(turns[i].weight for i in self.preamble)
        self.weight += sum(lapse.change for lapses in self.lapses.values() for lapse in lapses)

    def _find_repeats(self, special: list[int]) -> None:
        pins: set[bytes] = set()
        memories: list[tuple[int, Piece]] = []
        for index in special:
            turn = self.turns[index]
            for piece in turn.pieces:
                if piece.kind == "pinned":
                    if piece.key in pins and turn.role != "system":
                        self._demote(index, index, piece)
                    pins.add(piece.key)
            if turn.role != "system" and (own := [(index, p) for p in turn.pieces if p.kind == "memory"]):
                for earlier, piece in memories:
                    self._demote(index, earlier, piece)
                memories = own

    def _demote(self, when: int, index: int, piece: Piece) -> None:
        change = weights.moved(piece.weight, "history") - piece.weight
        self.lapses.setdefault(when, []).append(Lapse(index, change, piece))

    def _find_expiries(self, special: list[int], carries_thinking: bool) -> None:
        turns = self.turns
        next_user = 0
        for index in special:
            if turns[index].expires:
                later = (i for i in range(index + 1, len(turns)) if turns[i].role not in ("model", "system"))
                if (when := next(later, None)) is not None:
                    self.lapses.setdefault(max(when, self.start), []).append(
                        Lapse(index, -turns[index].weight, hidden=True)
                    )
            elif turns[index].thinking and not carries_thinking:
                while next_user < len(turns) and (
                    next_user < index or turns[next_user].role not in ("user", "reminder")
                ):
                    next_user += 1
                if next_user < len(turns):
                    self.lapses.setdefault(next_user, []).append(Lapse(index, -turns[index].thinking))

    def begins_afresh(self, position: int) -> bool:
        """Whether a response begins here, and nothing from here on answers an earlier call."""
        later = self.turns[position:]
        calls = {"", *(call for turn in later for call, _ in turn.calls)}
        opens = later[0].role == "model" and self.turns[position - 1].role not in ("model", "fixed")
        return opens and all(call in calls for turn in later for call, _ in turn.answers)

    def units(self, position: int = 0) -> list[Unit]:
        """The units from a position on. A call and its result are in one unit, however far apart they stand."""
        units = [Unit("fixed", index, index + 1) for index in self.preamble if index >= position]
        callers: dict[str, Unit] = {}
        unit, previous = Unit("fixed", 0, 0), ""
        for index in range(max(self.start, position), len(self.turns)):
            turn = self.turns[index]
            role = turn.role
            if role == "model":
                if previous != "model":
                    units.append(unit := Unit("model", index, index))
                for call, _ in turn.calls:
                    callers[call] = unit
                    unit.plain = False
            elif role == "fixed" and previous == "model":
                role = "model"
            elif role not in ("results", "reminder"):
                units.append(unit := Unit("user" if role == "user" else "fixed", index, index))
            for call, _ in turn.answers:
                if (caller := callers.get(call, unit)) is not unit:
                    while units[-1].start > caller.start:
                        swallowed = units.pop()
                        units[-1].locked |= swallowed.locked
                    unit = units[-1]
            if role == "results":
                if unit.kind != "model":  # Its call is held by the server, which needs the answer.
                    units.append(unit := Unit("model", index, index, locked=True))
                unit.plain = False
            if turn.locked:
                unit.locked = True
            unit.end, previous = index + 1, role
        return units
