"""The rungs: what goes first, what is spared, and how far each cut goes."""

from collections import deque
from collections.abc import Collection

from ctxbudget.policies import weights
from ctxbudget.policies.conversation import Unit
from ctxbudget.policies.draft import Draft, Entry
from ctxbudget.policies.rules import Reason
from ctxbudget.policies.weights import DIALOGUE, TOKENS, UPPER, Weight, field

WITH_RETRIEVAL = (TOKENS, UPPER, "retrieval")
WITH_RESULTS = (TOKENS, UPPER, DIALOGUE, "tool_results")
WITH_HISTORY = (TOKENS, UPPER, DIALOGUE, "history")


class Ladder:
    """What there is to cut at the call being replayed, oldest first.

    Each rung takes the name of a count and a target, and cuts until the count without fresh retrieval is there.

    Attributes:
        fresh: Retrieval in the system prompt, the newest user message and the newest results.
        loose: What `fresh` weighs while the settled content is being cut.
        newest: The results after the last model response.
        results: All other results that are not cleared, each with its number. `seen` counts them all.
        asking: The units of the newest user message.
        tail: The last model response, while it has the newest results or ends the request.
    """

    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self.fresh: list[Entry] = []
        self.loose: Weight = 0
        self.old_retrieval: deque[Entry] = deque()
        self.newest: list[Entry] = []
        self.results: deque[tuple[int, Entry, Unit]] = deque()
        self.seen = 0
        self.alive: list[Unit] = []
        self.first: Unit | None = None
        self.asking: list[Unit] = []
        self.opener: Unit | None = None
        self.tail: Unit | None = None

    def settled(self, name: str) -> int:
        """One count of what would be sent, without fresh retrieval."""
        return field(self.draft.weight - self.loose, name)

    def floor(self) -> Weight:
        """What no rung can cut: no request that has these messages weighs less."""
        ending = [self.tail] if self.tail and self.tail is self.alive[-1] else []
        return self.draft.fixed + self.core({*self.asking, *ending})

    def core(self, units: Collection[Unit]) -> Weight:
        """What units weigh with all their pieces cut. Locked ones are in `Draft.fixed` already."""
        turns = self.draft.turns
        return sum(
            [
                turn.core
                for unit in units
                if not unit.locked and unit not in self.draft.drops
                for turn in turns[unit.start : unit.end]
                if turn.role not in ("system", "fixed")
            ]
        )

    def _first_kept(self) -> int:
        """The number of the oldest result that is not old."""
        return self.seen + sum(p.section == "tool_results" for _, p in self.newest) - self.draft.rules.keep_results

    def spared(self, *, kept: bool) -> tuple[set[Unit], Weight]:
        """The units that the history rung passes over, and the weight of all that an early cut leaves alone."""
        draft = self.draft
        units = {unit for unit in (self.first, self.opener, self.tail, *self.asking) if unit}
        weight = draft.fixed + draft.notes + sum([draft.size(*entry) for entry in self.newest])
        first_kept = self._first_kept()
        for number, entry, unit in reversed(self.results) if kept else ():
            if number < first_kept:
                break
            if not draft.absent[entry[0]]:
                units.add(unit)
                weight += draft.size(*entry)
        return units, weight + self.core(units)

    def cut_retrieval(self, name: str, target: float, reason: Reason) -> None:
        """Rung 1: the retrieval of earlier turns."""
        draft, queue = self.draft, self.old_retrieval
        while queue and name in WITH_RETRIEVAL and self.settled(name) > target:
            index, piece = queue.popleft()
            if piece.kind == "result":
                self._clear((index, piece), reason)
            elif draft.action(index, piece) in ("whole", "shortened"):
                draft.edit(index, piece, "dropped", piece.stub, reason)

    def cut_results(self, name: str, target: float, reason: Reason, *, kept: bool = False) -> None:
        """Rung 2: old results or, for a hard limit, the `kept` ones too."""
        if name not in WITH_RESULTS:
            return
        queue, end = self.results, self.seen if kept else self._first_kept()
        draft, loose = self.draft, self.loose
        while queue and queue[0][0] < end and field(draft.weight - loose, name) > target:
            self._clear(queue.popleft()[1], reason)

    def _clear(self, entry: Entry, reason: Reason) -> None:
        index, piece = entry
        draft = self.draft
        if not draft.absent[index] and weights.tokens(draft.size(index, piece)) > weights.tokens(piece.stub):
            draft.edit(index, piece, "cleared", piece.stub, reason)

    def cut_history(self, name: str, target: float, reason: Reason, spared: Collection[Unit]) -> None:
        """Rung 3: whole exchanges. For the ceiling of another section, only those that hold some of it."""
        draft, loose, alive = self.draft, self.loose, self.alive
        holding = 0 if name in WITH_HISTORY else weights.mask(name)
        passed: list[Unit] = []
        asked = False
        for position, unit in enumerate(alive):
            if field(draft.weight - loose, name) <= target and not (asked and unit.kind == "model" and unit.plain):
                passed += alive[position:]
                break
            if unit.locked or unit in spared or (holding and not sum(draft.live[unit.start : unit.end]) & holding):
                passed.append(unit)
                asked = False
                continue
            draft.drop(unit, reason)
            asked = unit.kind == "user"
            if draft.summary != draft.rules.summary:
                draft.reserve_summary(draft.rules.summary)
        self.alive = passed
