"""The cuts of one call: refuse, meet the hard limits, compact, and give what is left to fresh content."""

import math
from typing import NamedTuple

from ctxbudget.core.cut import Reason
from ctxbudget.core.size import NOTHING, TOKENS, UPPER, Size
from ctxbudget.policies import ladder, shares
from ctxbudget.policies.bring_back import bring_back
from ctxbudget.policies.candidates import Candidates
from ctxbudget.policies.draft import Placed
from ctxbudget.policies.ladder import Descent, descend
from ctxbudget.policies.reader import Reader
from ctxbudget.policies.rules import Thresholds, reason_for
from ctxbudget.policies.shortening import shorten_results

_OVERSIZED_SHARE = 8
"""While the rest is settled, results that are too big on their own are held to one part in this many of the room."""


class Overflow(NamedTuple):
    """A hard limit that cannot be met: the measure that is over, and the size of what could not be cut."""

    measure: str
    size: Size


class CallCutter:
    """Brings a draft within its limits at one call.

    Attributes:
        room_wanted: The upper bound that the call would have had, if the room as a hard limit made it cut.
    """

    def __init__(self, candidates: Candidates, thresholds: Thresholds, reader: Reader) -> None:
        self._candidates, self._thresholds, self._hard, self._reader = candidates, thresholds, thresholds.hard, reader
        self._draft, self._rules = candidates.draft, candidates.draft.rules
        self._fresh, self._space = NOTHING, 0
        self.room_wanted: int | None = None

    def run(self, *, new_turn: bool) -> Overflow | None:
        """Make this call's cuts, and give the limit that they cannot meet."""
        draft, candidates = self._draft, self._candidates
        self._limit_protected_text()
        floor = candidates.floor()
        if over := self._hard.passed_by(floor):
            return Overflow(over[0], floor)
        self._fresh, self._space = candidates.fresh.size(draft), self._thresholds.space_beside(floor)
        if new_turn and draft.gaps.drops:
            self._restore_displaced()
        oversized = self._hold_back_oversized(floor)
        self._meet_hard_limits()
        compacted = self._rules.compacts and self._compact()
        if new_turn and self._rules.recall_tokens:
            bring_back(candidates, self._reader, self._hard, aside=self._fresh)
        self._fresh = NOTHING
        self._fit_fresh(reopen=compacted or new_turn)
        self._meet_hard_limits()  # What stands in for dropped chunks and history takes room too.
        if over := self._hard.passed_by(draft.size):
            return Overflow(over[0], draft.size)
        for reason, results in oversized.items():
            shorten_results(draft, [each for each in results if draft.has_text(each)], self._hard, reason)
        return None

    def repeat_cut(self, end: int) -> None:
        """Drop the history before a message, as this call once did."""
        space = self._thresholds.space_beside(self._candidates.floor())
        ladder.cut_through(Descent(self._candidates, self._reader, TOKENS, 0, 0, space, "compaction", NOTHING), end)

    def _limit_protected_text(self) -> None:
        """Pins and memory of earlier messages that pass their share or their ceiling become ordinary words."""
        draft, asking = self._draft, self._candidates.turn.asking
        current = asking[0].start if asking else 0
        earlier = [placed for placed in draft.protected() if placed[0] < current and placed not in draft.demoted]
        tokens, most = draft.size_of_outliving(earlier).tokens, self._thresholds.soft_room * shares.PROTECTED
        goal = most / 2 if tokens > most else most  # Well below, so that this is rare.
        for placed in draft.largest_first(earlier):
            if tokens > goal or placed[1].section in self._hard.passed_by(draft.size):
                tokens -= placed[1].size.tokens
                draft.stop_carrying(placed)
                draft.demote(placed)

    def _restore_displaced(self) -> None:
        """What gave way to the last request comes back, now that that one can be shortened."""
        candidates, draft = self._candidates, self._draft
        displaced, candidates.displaced = candidates.displaced, ()
        for said in displaced:
            said.restore(draft)
        if displaced:
            candidates.said = sorted((*displaced, *candidates.said), key=lambda said: said.message)
            ladder.reserve_notes(candidates, self._space, self._space * shares.WORDS)

    def _descent(self, measure: str, size: Size, spared: Size | None = None) -> Descent:
        """The way under a hard limit that `size` is over. It goes as deep as compaction, so that the cut lasts."""
        if measure == UPPER:
            self.room_wanted = max(self.room_wanted or 0, size.upper)
        cap, rules = self._hard[measure], self._rules
        depth = self._candidates.depth() / (1 if measure == UPPER else rules.compact_at)
        left_alone = (self._spared() if spared is None else spared)[measure]
        target = min(left_alone + depth * (cap - left_alone), cap)
        return Descent(
            self._candidates, self._reader, measure, cap, target, self._space, reason_for(measure), self._fresh
        )

    def _spared(self) -> Size:
        return self._candidates.spared(self._candidates.kept(self._space))[1]

    def _hold_back_oversized(self, floor: Size) -> dict[Reason, list[Placed]]:
        """Cut each new result or argument that is too big on its own, so that no history goes for its sake.

        A result grows again at the end, into whatever room is left.
        """
        draft = self._draft
        by_measure: dict[str, list[Placed]] = {}
        for placed in self._candidates.newest:
            if draft.has_text(placed) and (over := self._hard.passed_by(floor + draft.size_of(placed))):
                if placed[1].can_be_shortened:
                    by_measure.setdefault(over[0], []).append(placed)
                else:
                    ladder.reduce(self._descent(over[0], draft.size), placed)
        oversized: dict[Reason, list[Placed]] = {}
        for measure, results in by_measure.items():
            descent = self._descent(measure, draft.size)
            descent.limit = descent.target = 0
            descend(descent, (ladder.OLD_RETRIEVAL, ladder.OLD_PIECES))
            share = (self._hard[measure] - floor[measure]) // (_OVERSIZED_SHARE * len(results))
            shorten_results(draft, results, self._hard, descent.reason, share)
            oversized.setdefault(descent.reason, []).extend(results)
            self._fresh = self._candidates.fresh.size(draft)
        return oversized

    def _meet_hard_limits(self) -> None:
        for _ in range(2):  # Meeting one limit can add a note to the section of another.
            for measure in self._hard.passed_by(self._draft.size - self._fresh):
                if (self._draft.size - self._fresh)[measure] > self._hard[measure]:
                    descend(descent := self._descent(measure, self._draft.size), ladder.HARD_LIMIT)
                    self._fresh = descent.fresh

    def _compact(self) -> bool:
        """Go down the ladder early, if all but fresh retrieval has passed `compact_at`."""
        thresholds, at, to = self._thresholds, self._rules.compact_at, self._candidates.depth()
        before = self._draft.size
        settled = before - self._fresh
        room = min(thresholds.soft_room, thresholds.near / at * settled.tokens / max(settled.upper, 1))
        if settled.tokens <= at * room or (spared := self._spared().tokens) >= room:
            return False
        # Both shares are of what is not spared, so that a cut lasts however much that is. It also waits for as long
        # as the last few results are what fills the room, though it will not spare them all.
        recent = min(self._candidates.spared(self._candidates.kept(math.inf))[1].tokens, room)
        start, target = recent + at * (room - recent), spared + to * (room - spared)
        descend(
            Descent(self._candidates, self._reader, TOKENS, start, target, self._space, "compaction", self._fresh),
            ladder.COMPACTION,
        )
        return self._draft.size != before

    def _fit_fresh(self, *, reopen: bool) -> None:
        """Give fresh retrieval the room that is left, and that which old retrieval can free."""
        draft, fresh = self._draft, self._candidates.fresh
        if fresh.is_empty(draft, reopen=reopen):
            return
        growth = fresh.growth(draft, reopen=reopen)
        over = self._hard.passed_by(draft.size + growth)
        for measure in over:
            old = draft.size_of_all(list(self._candidates.old_retrieval))
            descent = self._descent(measure, draft.size + growth, spared=draft.size + growth - old)
            descent.fresh = -growth
            descend(descent, (ladder.OLD_RETRIEVAL,))
        if over or growth:
            fresh.choose(draft, self._hard, reason_for(over[0] if over else UPPER), reopen=reopen)
