"""The cuts of one call: meet the hard limits, sparing less at each try, and compact."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

from ctxbudget.core.cut import Reason
from ctxbudget.core.message import Placed
from ctxbudget.core.size import NOTHING, TOKENS, UPPER, Caps, Size
from ctxbudget.policies import shares
from ctxbudget.policies.draft import Draft, Item
from ctxbudget.policies.fresh import shorten_evenly
from ctxbudget.policies.ladder import Ladder
from ctxbudget.policies.rules import Thresholds, reason_for
from ctxbudget.policies.rungs import WITH_HISTORY, Goal
from ctxbudget.policies.working_set import WorkingSet

_SPACE_PER_SHARE = 4
"""The newest arguments are given the digest that they would have in a space this many times their share."""


class Overflow(NamedTuple):
    """A hard limit that cannot be met: the measure that is over, and the size of what could not be cut."""

    measure: str
    size: Size


class Cutter:
    """Brings a draft within its limits at one call."""

    def __init__(self, draft: Draft, work: WorkingSet, ladder: Ladder, thresholds: Thresholds) -> None:
        self._draft, self._work, self._ladder, self._thresholds = draft, work, ladder, thresholds
        self._hard, self._floor = thresholds.hard, work.floor_with()
        self._space = thresholds.space_beside(self._floor)
        # A large request does not take the share of earlier words, which would then be lost for good.
        self._words = thresholds.space_beside(self._floor - draft.total(work.asked())) * shares.WORDS
        self._usual_recap_room = draft.rules.compact_to * self._space

    @functools.cached_property
    def _holds(self) -> set[Item]:
        return self._work.keep_within(self._space)

    @functools.cached_property
    def _working(self) -> set[Item]:
        return self._work.needed() | self._holds

    @functools.cached_property
    def _spared(self) -> set[Item]:
        return self._working | self._work.recent(self._space)

    def run(self) -> Overflow | None:
        """Make this call's cuts, and give the limit that they cannot meet."""
        draft, hard = self._draft, self._hard
        if over := hard.passed_by(self._floor):
            return Overflow(over[0], self._floor)
        self._restore()
        for measure in hard.passed_by(draft.size) if draft.fresh else ():  # Old retrieval makes way for fresh.
            self._ladder.retrieval.take(self._goal(measure, self._work.needed()))
        self._meet_all()
        if draft.rules.compacts:
            self._compact()
        for _ in range(2):  # A cut for one limit can add a note, or a larger recap, that passes another.
            self._meet_all()
        over = hard.passed_by(draft.settled)
        return Overflow(over[0], draft.settled) if over else None

    def repeat_cut(self, end: int) -> None:
        """Take the ladder as far as a message, as this call once did."""
        ladder, goal = self._ladder, self._goal(TOKENS, self._spared)
        for rung in (ladder.retrieval, ladder.results, ladder.arguments):
            rung.take(goal)
        ladder.history.drop(goal._replace(spared=self._working), self._usual_recap_room, end)

    def _goal(self, measure: str, spared: set[Item], *, limit: float = 0, target: float = 0) -> Goal:
        """With no target, all goes that is not spared."""
        reason: Reason = "compaction" if measure == TOKENS else reason_for(measure)
        return Goal(measure, limit, target, reason, self._space, self._words, spared)

    def _restore(self) -> None:
        """Bring back what is needed again."""
        work, ladder = self._work, self._ladder
        wanted, work.wanted_back = work.wanted_back, []
        ties = work.response.tied if work.response else []
        for item in wanted:
            if item in ties or item in self._working:
                ladder.restore(item)

    def _compact(self) -> None:
        """Go down the ladder early, if all but fresh retrieval has passed `compact_at`."""
        thresholds, at, settled = self._thresholds, self._draft.rules.compact_at, self._draft.settled
        # Where the upper bound is far above the count, it is the bound that comes near the room first.
        room = min(thresholds.soft_room, thresholds.near / at * settled.tokens / max(settled.upper, 1))
        if settled.tokens <= at * room or (spared := self._work.floor_with(self._spared).tokens) >= room:
            return
        # Both shares are of what is not spared, so that a cut lasts however much that is.
        # It also waits for as long as the last few results are what fills the room, though it will not spare them all.
        recent = min(self._work.floor_with(self._working | self._work.recent(math.inf)).tokens, room)
        start, kept = recent + at * (room - recent), self._draft.rules.compact_to * (room - spared)
        self._ladder.descend(self._goal(TOKENS, self._spared, limit=start, target=spared + kept), recap_room=kept)

    def _meet_all(self) -> None:
        for measure in self._hard.passed_by(self._draft.settled):
            self._meet(measure)

    def _meet(self, measure: str) -> None:
        """Meet a hard limit. The first try goes as deep as compaction, and each later one only as far as it must."""
        draft, ladder, history, limit = self._draft, self._ladder, self._ladder.history, self._hard[measure]
        free = limit - self._floor[measure]
        newest_share = int(free * shares.OVERSIZED)
        if draft.total(self._work.newest())[measure] > free * shares.NEWEST:
            for rung in (ladder.retrieval, ladder.results):
                rung.take(self._goal(measure, self._working))
            self._cut_newest(measure, newest_share, self._holds)
        spared = min(self._work.floor_with(self._spared)[measure], limit)
        kept = draft.rules.compact_to * (limit - spared)
        if measure == UPPER:
            recap_room = kept * draft.rules.notes.excerpt.tokens / draft.rules.notes.excerpt.upper
        else:
            # A cut starts at the whole of a ceiling, and only at this share of the room.
            kept /= draft.rules.compact_at
            recap_room = kept if measure in (*WITH_HISTORY, "tool_results") else self._usual_recap_room
        recap_room = min(recap_room, self._space)

        def sparing(items: set[Item], target: float = limit) -> Goal:
            return self._goal(measure, items, limit=limit, target=target)

        def cut_newest(least: int, spared: set[Item]) -> None:
            excess = draft.settled[measure] - limit
            self._cut_newest(measure, max(draft.total(self._work.newest())[measure] - excess, least), spared)

        needed, request = self._work.needed(), self._work.never_dropped()
        what_goes: dict[str, Callable[[], object]] = {
            "what is old": lambda: ladder.descend(sparing(self._spared, spared + kept), recap_room=recap_room),
            "recent results": lambda: ladder.descend(sparing(self._working), recap_room=recap_room),
            "the newest results, down to their share": lambda: cut_newest(newest_share, self._holds),
            "the recap": lambda: draft.reserve(draft.summary, NOTHING),
            "the working set": lambda: ladder.descend(sparing(needed), recap_room=0),
            "the rest of the newest results": lambda: cut_newest(0, set()),
            "steps that others need": lambda: ladder.descend(sparing(request), recap_room=0),
            "the summary": lambda: draft.reserve(NOTHING, NOTHING),
            "the person's earlier words": lambda: history.cut_words(sparing(request)),
        }
        for cut in what_goes.values():
            if draft.settled[measure] > limit:
                cut()

    def _cut_newest(self, measure: str, most: int, spared: set[Item]) -> None:
        """Hold the newest step's pieces to a size. The model needs a result more than what it wrote itself."""
        draft, goal = self._draft, self._goal(measure, set())
        newest = [each for each in self._work.newest() if each[1].size[measure] and each not in spared]
        texts = [each for each in newest if each[1].kind in ("result", "words") and not _is_cleared(draft, each)]
        others = sorted((each for each in newest if each not in texts), key=lambda each: -each[1].size.tokens)
        for position, placed in enumerate(others):
            if draft.total(others[position:])[measure] > most // 2:
                self._ladder.digest(placed, goal._replace(space=min(self._space, most * _SPACE_PER_SHARE)))
        rest = draft.settled - draft.total(newest)
        shorten_evenly(draft, texts, Caps({measure: rest[measure] + most}), goal.reason)


def _is_cleared(draft: Draft, placed: Placed) -> bool:
    return placed in draft.edits and draft.edits[placed].action != "shortened"
