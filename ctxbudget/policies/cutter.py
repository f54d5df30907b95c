"""The cuts of one call: meet the hard limits, sparing less at each try, and compact."""

import bisect
import functools
import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

from ctxbudget.core.cut import Reason
from ctxbudget.core.message import Placed
from ctxbudget.core.size import NOTHING, TOKENS, UPPER, Caps, Size
from ctxbudget.core.steps import Step
from ctxbudget.policies import ladder, shares
from ctxbudget.policies.cuts import Cuts, Edit, Move, after, editing, fresh_chunks, size_of, size_of_items
from ctxbudget.policies.fresh import shorten_evenly
from ctxbudget.policies.history import history
from ctxbudget.policies.ladder import WITH_HISTORY, Goal
from ctxbudget.policies.prompt import Item, Prompt
from ctxbudget.policies.rules import CutPoint, Thresholds, reason_for
from ctxbudget.policies.stand_in import with_stand_in, without_recap, without_summary
from ctxbudget.policies.working_set import WorkingSet

_SPACE_PER_SHARE = 4
"""The newest arguments are given the digest that they would have in a space this many times their share."""


class Overflow(NamedTuple):
    """A hard limit that cannot be met: the measure that is over, and the size of what could not be cut."""

    measure: str
    size: Size


def fewest(prompt: Prompt, cuts: Cuts, moves: list[Move], goal: Goal) -> Cuts:
    """The cuts with the shortest run of some moves that meets a target, or with all of them.

    A gap adds a note, so one more move may leave a prompt a little larger. The run still fits, if not as the shortest.
    """

    @functools.cache
    def taking(count: int) -> Cuts:
        return with_stand_in(prompt, cuts, after(prompt, cuts, moves[:count], goal.reason), goal)

    def is_enough(count: int) -> bool:
        return size_of(prompt, taking(count))[goal.measure] <= goal.target

    if not is_enough(len(moves)):
        return taking(len(moves))
    return taking(bisect.bisect_left(range(len(moves)), True, lo=1, key=is_enough))


class Cutter:
    """Brings a prompt within its limits at one call.

    Args:
        wanted_back: What has been cut, and has become needed since.

    Attributes:
        cuts: At first those of the call before, and `size` the settled size with them.
    """

    def __init__(
        self, prompt: Prompt, work: WorkingSet, thresholds: Thresholds, cuts: Cuts, size: Size, wanted_back: list[Item]
    ) -> None:
        self._prompt, self._work, self._thresholds = prompt, work, thresholds
        self.cuts, self.size = cuts, size
        self._limit_pins()
        self._floor = work.floor(self.cuts)
        self._space = thresholds.space_beside(self._floor)
        # A large request does not take the share of earlier words, which would then be lost for good.
        self._words = thresholds.space_beside(self._floor - self._total(work.asked())) * shares.WORDS
        self._holds = work.holds_within(self.cuts, self._space, wanted_back)
        self._working = work.needed() | self._holds
        self._restore(wanted_back)

    def run(self) -> Overflow | None:
        """Make this call's cuts, and give the limit that they cannot meet."""
        prompt, hard = self._prompt, self._thresholds.hard
        if over := hard.passed_by(self._floor):
            return Overflow(over[0], self._floor)
        if fresh := fresh_chunks(prompt, self.cuts):  # Old retrieval makes way for fresh.
            for measure in hard.passed_by(self.size + Size.total(fresh.values())):
                self._take([ladder.old_retrieval], self._goal(measure, self._work.needed()))
        self._meet_all()
        if prompt.rules.compacts:
            self._compact()
        for _ in range(2):  # A cut for one limit can add a note, or a larger recap, that passes another.
            self._meet_all()
        over = hard.passed_by(self.size)
        return Overflow(over[0], self.size) if over else None

    def repeat_cut(self, end: int) -> None:
        """Take the ladder as far as a message, as this call once did."""
        prompt, room = self._prompt, self._prompt.rules.compact_to * self._space
        self._take([ladder.old_retrieval, ladder.results, ladder.arguments], self._goal(TOKENS, self._spared()))
        goal = self._goal(TOKENS, self._working)._replace(recap_room=room)
        if moves := list(history(prompt, self.cuts, goal, end)):
            cuts = fewest(prompt, self.cuts, moves, goal)
            if len(cuts.drops) > len(self.cuts.drops):  # The person's words just before `end` may have stayed.
                cuts = replace(
                    cuts, drops=(*self.cuts.drops, cuts.drops[-1]._replace(point=CutPoint(prompt.position, end)))
                )
            self._adopt(cuts)

    # How far to go

    def _compact(self) -> None:
        """Go down the ladder early, if all but fresh retrieval has passed `compact_at`."""
        thresholds, rules, size, work = self._thresholds, self._prompt.rules, self.size, self._work
        # Where the upper bound is far above the count, it is the bound that comes near the room first.
        room = min(thresholds.soft_room, thresholds.near / rules.compact_at * size.tokens / max(size.upper, 1))
        if size.tokens <= rules.compact_at * room:
            return
        # Both shares are of what is not spared, so that a cut lasts however much that is.
        # It also waits for as long as the last few results are what fills the room, though it will not spare them all.
        spared = self._spared()
        taken = work.floor(self.cuts, spared).tokens
        recent = min(work.floor(self.cuts, self._working | work.recent(self.cuts, math.inf)).tokens, room)
        start, left = recent + rules.compact_at * (room - recent), rules.compact_to * (room - taken)
        if taken < room:
            self._descend(self._goal(TOKENS, spared)._replace(limit=start, target=taken + left, recap_room=left))

    def _meet_all(self) -> None:
        for measure in self._thresholds.hard.passed_by(self.size):
            self._meet(measure)

    def _meet(self, measure: str) -> None:
        """Meet a hard limit. The first try goes as deep as compaction, and each later one only as far as it must."""
        prompt, work, limit = self._prompt, self._work, self._thresholds.hard[measure]
        free = limit - self._floor[measure]
        newest_share = int(free * shares.OVERSIZED)
        if self._total(work.newest())[measure] > free * shares.NEWEST:
            self._take([ladder.old_retrieval, ladder.results], self._goal(measure, self._working))
            self._cut_newest(measure, newest_share, self._holds)
        spared = self._spared()
        taken = min(work.floor(self.cuts, spared)[measure], limit)
        left, recap_room = self._left_under(measure, limit - taken)
        goal = self._goal(measure, spared)._replace(limit=limit, target=limit)

        last = goal._replace(spared=work.never_dropped(), summary=NOTHING)

        def cut_newest(least: int, spared: set[Item]) -> None:
            self._cut_newest(
                measure, max(self._total(work.newest())[measure] - (self.size[measure] - limit), least), spared
            )

        what_goes: dict[str, Callable[[], None]] = {
            "what is old": lambda: self._descend(goal._replace(target=taken + left, recap_room=recap_room)),
            "recent results": lambda: self._descend(goal._replace(spared=self._working, recap_room=recap_room)),
            "the newest results, down to their share": lambda: cut_newest(newest_share, self._holds),
            "the recap": lambda: self._adopt(without_recap(prompt, self.cuts)),
            "the working set": lambda: self._descend(goal._replace(spared=work.needed())),
            "the rest of the newest results": lambda: cut_newest(0, set()),
            "steps that others need": lambda: self._descend(goal._replace(spared=work.never_dropped())),
            "the summary": lambda: self._adopt(without_summary(prompt, self.cuts)),
            "the person's earlier words": lambda: self._make(history(prompt, self.cuts, last, keeps_words=False), last),
        }
        for cut in what_goes.values():
            if self.size[measure] > limit:
                cut()

    def _left_under(self, measure: str, free: float) -> tuple[float, float]:
        """How much a cut leaves of what is free under a hard limit, and the tokens that the recap may have of that."""
        rules, text = self._prompt.rules, self._prompt.rules.notes.excerpt
        if measure == UPPER:
            return rules.compact_to * free, min(rules.compact_to * free * text.tokens / text.upper, self._space)
        # A cut starts at the whole of a ceiling, and only at `compact_at` of the room.
        left = rules.compact_to / rules.compact_at * free
        holds_recap = measure in (*WITH_HISTORY, "tool_results")
        return left, min(left, self._space) if holds_recap else rules.compact_to * self._space

    def _goal(self, measure: str, spared: set[Item]) -> Goal:
        """The goal by which all goes that is not spared."""
        reason: Reason = "compaction" if measure == TOKENS else reason_for(measure)
        return Goal(measure, 0, 0, reason, self._space, self._words, spared, self._prompt.rules.summary)

    def _spared(self) -> set[Item]:
        return self._working | self._work.recent(self.cuts, self._space)

    # Making moves

    def _descend(self, goal: Goal) -> None:
        """Take the rungs in order, if the limit is passed."""
        if self.size[goal.measure] > goal.limit:
            self._take([ladder.old_retrieval], goal)
        if self.size[goal.measure] <= goal.limit:  # Otherwise every few turns of retrieval would move the history.
            return
        self._take(ladder.PIECE_RUNGS, goal)
        if self.size[goal.measure] > (goal.target if goal.measure in WITH_HISTORY else goal.limit):
            self._make(history(self._prompt, self.cuts, goal), goal)

    def _take(self, rungs: Iterable[ladder.Rung], goal: Goal) -> None:
        pieces = ladder.cuttable_pieces(self._prompt, self.cuts, goal.spared)
        for rung in rungs:
            if self.size[goal.measure] > goal.target:
                self._make(rung(self._prompt, self.cuts, goal, pieces), goal)

    def _make(self, moves: Iterable[Move], goal: Goal) -> None:
        """Make as few moves as meet the target. None is made if notes would take back all that they free."""
        if listed := list(moves):
            cuts = fewest(self._prompt, self.cuts, listed, goal)
            if (size := size_of(self._prompt, cuts))[goal.measure] < self.size[
                goal.measure
            ] or goal.target == goal.limit:
                self.cuts, self.size = cuts, size

    def _cut_newest(self, measure: str, most: int, spared: set[Item]) -> None:
        """Hold the newest step's pieces to a size. The model needs a result more than what it wrote itself."""
        prompt, goal = (
            self._prompt,
            self._goal(measure, set())._replace(space=min(self._space, most * _SPACE_PER_SHARE)),
        )
        newest = [each for each in self._work.newest() if each[1].size[measure] and each not in spared]
        texts = [each for each in newest if each[1].kind in ("result", "words") and not self._is_cleared(each)]
        others = sorted((each for each in newest if each not in texts), key=lambda each: -each[1].size.tokens)
        large = [each for place, each in enumerate(others) if self._total(others[place:])[measure] > most // 2]
        self._apply(ladder.digests(prompt, self.cuts, goal, large), goal.reason)
        caps = Caps({measure: (self.size - self._total(newest))[measure] + most})
        self._apply(shorten_evenly(prompt, self.cuts, self.size, texts, caps, goal.reason), goal.reason)

    def _is_cleared(self, placed: Placed) -> bool:
        return placed in self.cuts.edits and self.cuts.edits[placed].action != "shortened"

    def _restore(self, wanted: list[Item]) -> None:
        """Bring back the steps that a late result belongs to, and what the agent is working from again."""
        ties = self._prompt.tied_to(self._work.response) if self._work.response else []
        needed = [each for each in dict.fromkeys(wanted) if each in ties or each in self._working]
        self._apply(
            (Move(returns=[each]) if isinstance(each, Step) else editing(each, None) for each in needed), "room"
        )

    def _limit_pins(self) -> None:
        """Pins and memory of earlier messages that pass their share or their ceiling become ordinary words."""
        request, size, moves = self._work.request, self.size, []
        earlier = [each for each in self._work.pins(self.cuts) if request and each[0] < request[0].start]
        tokens, most = self._total(earlier).tokens, self._thresholds.soft_room * shares.PINS
        target = most / 2 if tokens > most else most  # Well below, so that this is rare.
        for placed in ladder.largest_first(earlier):
            if tokens > target or placed[1].section in self._thresholds.hard.passed_by(size):
                tokens, size = tokens - placed[1].size.tokens, size - placed[1].size
                moves.append(editing(placed, Edit(None, placed[1].size.moved_to("history"), "room")))
        self._apply(moves, "room")

    def _apply(self, moves: Iterable[Move], reason: Reason) -> None:
        if listed := list(moves):
            self._adopt(after(self._prompt, self.cuts, listed, reason))

    def _adopt(self, cuts: Cuts) -> None:
        self.cuts, self.size = cuts, size_of(self._prompt, cuts)

    def _total(self, items: Iterable[Item]) -> Size:
        return size_of_items(self._prompt, self.cuts, items)
