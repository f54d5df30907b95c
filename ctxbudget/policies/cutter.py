"""The cuts of one call: meet the hard limits, sparing less at each try, and compact."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

from ctxbudget.core.cut import Reason
from ctxbudget.core.message import Placed
from ctxbudget.core.size import NOTHING, TOKENS, UPPER, Caps, Size
from ctxbudget.policies import shares
from ctxbudget.policies.bill import Bill
from ctxbudget.policies.draft import Draft, Item
from ctxbudget.policies.fresh import shorten_evenly
from ctxbudget.policies.ladder import WITH_HISTORY, Goal, Ladder
from ctxbudget.policies.rules import Thresholds, reason_for
from ctxbudget.policies.working_set import WorkingSet

_SPACE_PER_SHARE = 4
"""The newest arguments are given the digest that they would have in a space this many times their share."""


class Overflow(NamedTuple):
    """A hard limit that cannot be met: the measure that is over, and the size of what could not be cut."""

    measure: str
    size: Size


class Cutter:
    """Brings a draft within its limits at one call."""

    def __init__(self, draft: Draft, work: WorkingSet, ladder: Ladder, thresholds: Thresholds, bill: Bill) -> None:
        self._draft, self._work, self._ladder, self._thresholds = draft, work, ladder, thresholds
        self._hard, self._floor = thresholds.hard, work.floor_with()
        self._space = thresholds.space_beside(self._floor)
        # A large request does not take the share of earlier words, which would then be lost for good.
        self._words = thresholds.space_beside(self._floor - draft.total(work.asked())) * shares.WORDS
        self._affordable = bill.affordable(self._floor.tokens) if draft.rules.minds_bill else math.inf
        self._usual_recap_room = self._kept(self._space, 0, 0)

    @functools.cached_property
    def _held(self) -> set[Item]:
        return self._work.needed() | self._work.held(self._space)

    @functools.cached_property
    def _spared(self) -> set[Item]:
        return self._held | self._work.recent(self._space)

    def run(self) -> Overflow | None:
        """Make this call's cuts, and give the limit that they cannot meet."""
        draft, hard = self._draft, self._hard
        if over := hard.passed_by(self._floor):
            return Overflow(over[0], self._floor)
        self._restore()
        for measure in hard.passed_by(draft.size) if draft.fresh else ():  # Old retrieval makes way for fresh.
            self._ladder.take(self._ladder.retrieval, self._goal(measure, 0, 0, self._work.needed()))
        for _ in range(2):  # Meeting one limit can add a note to the section of another.
            for measure in hard.passed_by(draft.settled):
                self._meet(measure)
        if draft.rules.compacts:
            self._compact()
        over = hard.passed_by(draft.settled)
        return Overflow(over[0], draft.settled) if over else None

    def repeat_cut(self, end: int) -> None:
        """Take the ladder as far as a message, as this call once did."""
        ladder, goal = self._ladder, self._goal(TOKENS, 0, 0, self._spared)
        for rung in (ladder.retrieval, ladder.results, ladder.arguments):
            ladder.take(rung, goal)
        ladder.drop_history(goal._replace(spared=self._held), self._usual_recap_room, end)

    def _goal(self, measure: str, limit: float, target: float, spared: set[Item]) -> Goal:
        reason: Reason = "compaction" if measure == TOKENS else reason_for(measure)
        return Goal(measure, limit, target, reason, self._space, self._words, spared)

    def _kept(self, limit: float, spared: int, floor: int) -> float:
        """What a cut leaves beside the spared steps. Those too are written to the cache again."""
        repaid = self._affordable - (spared - floor)
        return min(self._draft.rules.compact_to * (limit - spared), max(repaid, shares.DEEPEST * (limit - spared)))

    def _restore(self) -> None:
        """Bring back what is needed again, and what gave way to a large request that is now over."""
        draft, work, ladder = self._draft, self._work, self._ladder
        wanted, work.wanted_back = work.wanted_back, []
        ties = work.response.tied if work.response else []
        for item in wanted:
            if item in ties or item in self._held:
                ladder.restore(item)
        if ladder.displaced and not work.responses:
            ladder.restore_displaced()
            ladder.reserve_notes(self._goal(TOKENS, 0, 0, set()), self._usual_recap_room if draft.dropped else 0)

    def _compact(self) -> None:
        """Go down the ladder early, if all but fresh retrieval has passed `compact_at`."""
        thresholds, at, settled = self._thresholds, self._draft.rules.compact_at, self._draft.settled
        room = min(thresholds.soft_room, thresholds.near / at * settled.tokens / max(settled.upper, 1))
        if settled.tokens <= at * room or (spared := self._work.floor_with(self._spared).tokens) >= room:
            return
        # Both shares are of what is not spared, so that a cut lasts however much that is.
        # It also waits for as long as the last few results are what fills the room, though it will not spare them all.
        recent = min(self._work.floor_with(self._held | self._work.recent(math.inf)).tokens, room)
        start, kept = recent + at * (room - recent), self._kept(room, spared, self._floor.tokens)
        self._ladder.descend(self._goal(TOKENS, start, spared + kept, self._spared), recap_room=kept)

    def _meet(self, measure: str) -> None:
        """Meet a hard limit. The first try goes as deep as compaction, and each later one only as far as it must."""
        draft, ladder, limit = self._draft, self._ladder, self._hard[measure]
        free = limit - self._floor[measure]
        if draft.total(self._work.newest())[measure] > free * shares.NEWEST:
            for rung in (ladder.retrieval, ladder.results):
                ladder.take(rung, self._goal(measure, limit, 0, self._held))
            self._cut_newest(measure, int(free * shares.OVERSIZED))
        spared = min(self._work.floor_with(self._spared)[measure], limit)
        kept = self._kept(limit, spared, self._floor[measure]) / (1 if measure == UPPER else draft.rules.compact_at)
        is_of_tokens = measure in (*WITH_HISTORY, "tool_results")
        recap_room = min(kept, self._space) if is_of_tokens else self._usual_recap_room
        needed, request = self._work.needed(), self._work.never_dropped()
        goal = self._goal(measure, limit, limit, self._held)

        def newest_down_to(least: int) -> None:
            excess = ladder.now(goal) - limit
            self._cut_newest(measure, max(draft.total(self._work.newest())[measure] - excess, least))

        tries: list[Callable[[], object]] = [
            lambda: ladder.descend(goal._replace(target=spared + kept, spared=self._spared), recap_room=recap_room),
            lambda: ladder.descend(goal, recap_room=recap_room),
            lambda: newest_down_to(int(free * shares.OVERSIZED)),
            lambda: ladder.drop_recap(goal),
            lambda: ladder.descend(goal._replace(spared=needed), recap_room=0),
            lambda: newest_down_to(0),
            lambda: ladder.descend(goal._replace(spared=request), recap_room=0),
            lambda: ladder.drop_recap(goal._replace(spared=request)),
            lambda: draft.reserve(NOTHING, NOTHING),
            lambda: ladder.cut_words(goal._replace(spared=request)),
        ]
        for attempt in tries:
            if ladder.now(goal) > limit:
                attempt()

    def _cut_newest(self, measure: str, most: int) -> None:
        """Hold the newest step's pieces to a size. The model needs a result more than what it wrote itself."""
        draft, goal = self._draft, self._goal(measure, 0, 0, set())
        newest = [each for each in self._work.newest() if each[1].size[measure]]
        texts = [each for each in newest if each[1].kind in ("result", "words") and not _is_cleared(draft, each)]
        others = sorted((each for each in newest if each not in texts), key=lambda each: -each[1].size.tokens)
        for position, placed in enumerate(others):
            if draft.total(others[position:])[measure] > most // 2:
                self._ladder.fold(placed, goal._replace(space=min(self._space, most * _SPACE_PER_SHARE)))
        rest = draft.settled - draft.total(newest)
        shorten_evenly(draft, texts, Caps({measure: rest[measure] + most}), goal.reason)


def _is_cleared(draft: Draft, placed: Placed) -> bool:
    return placed in draft.edits and draft.edits[placed].action != "shortened"
