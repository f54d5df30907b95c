"""The cuts of one call: how far down the ladder it goes, and what it spares on the way."""

import bisect
import functools
import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

from ctxbudget.core.cut import Reason
from ctxbudget.core.size import NOTHING, TOKENS, UPPER, Caps, Size
from ctxbudget.core.steps import Step
from ctxbudget.policies import ladder, shares
from ctxbudget.policies.cuts import CutPrompt, Edit, Move, editing
from ctxbudget.policies.documents import document_in, is_whole
from ctxbudget.policies.fresh import shorten_evenly
from ctxbudget.policies.history import all_words, history
from ctxbudget.policies.ladder import WITH_HISTORY, Goal, Rung
from ctxbudget.policies.prompt import Item
from ctxbudget.policies.rules import CutPoint, Thresholds, reason_for
from ctxbudget.policies.stand_in import recap_worth, stand_in_for, with_stand_in, without_recap, without_summary
from ctxbudget.policies.working_set import WorkingSet

_SPACE_PER_SHARE = 4
"""The newest arguments are given the digest that they would have in a space this many times their share."""


class Overflow(NamedTuple):
    """A hard limit that cannot be met: the measure that is over, and the size of what could not be cut."""

    measure: str
    size: Size


def take(now: CutPrompt, goal: Goal, *rungs: Rung) -> CutPrompt:
    """Go down some rungs, making the fewest of their moves that meet a target.

    A gap adds a note, so one more move may leave a prompt a little larger. The moves still fit, if not as the fewest.
    """
    for rung in rungs:
        if now.size[goal.measure] > goal.target and (moves := list(rung(now, goal))):
            cut = _fewest(now, goal, moves)
            if not goal.is_deep or cut.size[goal.measure] < now.size[goal.measure]:  # Notes may take back all it frees.
                now = cut
    return now


def _fewest(now: CutPrompt, goal: Goal, moves: list[Move]) -> CutPrompt:
    worth_of = functools.cache(functools.partial(recap_worth, now, goal))

    @functools.cache
    def making(count: int) -> CutPrompt:
        cut = now.after(moves[:count], goal.reason)
        return cut if cut.cuts.drops is now.cuts.drops else with_stand_in(cut, stand_in_for(cut, goal, worth_of))

    def is_enough(count: int) -> bool:
        return making(count).size[goal.measure] <= goal.target

    return making(
        bisect.bisect_left(range(len(moves)), True, 1, key=is_enough) if is_enough(len(moves)) else len(moves)
    )


def descend(now: CutPrompt, goal: Goal) -> CutPrompt:
    """Take the whole ladder, if the limit is passed."""
    if now.size[goal.measure] > goal.limit:
        now = take(now, goal, ladder.old_retrieval)
    if now.size[goal.measure] <= goal.limit:  # Otherwise every few turns of retrieval would move the history.
        return now
    now = take(now, goal, *ladder.PIECE_RUNGS)
    return take(now, goal, history) if goal.measure in WITH_HISTORY or now.size[goal.measure] > goal.limit else now


class Cutter:
    """Brings a prompt within its limits at one call.

    Args:
        wanted_back: What has been cut, and has become needed since.
    """

    def __init__(self, now: CutPrompt, work: WorkingSet, thresholds: Thresholds, wanted_back: list[Item]) -> None:
        self._rules, self._work, self._thresholds = now.prompt.rules, work, thresholds
        now = self._with_pins_limited(now)
        self._floor = work.floor(now)
        self._space = thresholds.space_beside(self._floor)
        # A large request does not take the share of earlier words, which would then be lost for good.
        self._words = thresholds.space_beside(self._floor - now.total(work.asked())) * shares.WORDS
        self._holds = work.holds_within(now, self._space, wanted_back)
        self._working = work.needed() | self._holds
        back = [each for each in dict.fromkeys(wanted_back) if each in self._working or each in work.tied()]
        self._start = now.after([Move(returns=[e]) if isinstance(e, Step) else editing(e, None) for e in back], "room")

    def run(self, crowded: list[str]) -> tuple[CutPrompt, Overflow | None]:
        """The prompt with this call's cuts, and the limit that they cannot meet.

        Args:
            crowded: The measures in which fresh retrieval would not fit. All old retrieval makes way for it.
        """
        now, hard = self._start, self._thresholds.hard
        if over := hard.passed_by(self._floor):
            return now, Overflow(over[0], self._floor)
        for measure in crowded:
            now = take(now, self._goal(measure, self._work.needed()), ladder.old_retrieval)
        now = self._meet_all(now)
        now = self._compact(now) if self._rules.compacts else now
        for _ in range(2):  # A cut for one limit can add a note, or a larger recap, that passes another.
            now = self._meet_all(now)
        return now, next((Overflow(measure, now.size) for measure in hard.passed_by(now.size)), None)

    def repeat(self, point: CutPoint) -> CutPrompt:
        """Take the ladder as far as a message, as this call once did."""
        goal = self._goal(TOKENS, self._spared(self._start))
        now = take(self._start, goal, ladder.old_retrieval, *ladder.PIECE_RUNGS)
        spared = self._working.union(step for step in now.steps if step.end > point.end)
        cut = take(now, goal._replace(spared=spared, recap_room=self._rules.compact_to * self._space), history)
        # The person's words just before that message may have stayed.
        drops = [drop._replace(point=point) for drop in cut.cuts.drops[len(now.cuts.drops) :]]
        return cut.changed(drops=(*now.cuts.drops, *drops))

    def _goal(self, measure: str, spared: set[Item]) -> Goal:
        reason: Reason = "compaction" if measure == TOKENS else reason_for(measure)
        return Goal(measure, reason, spared, self._space, self._words, self._rules.summary)

    def _spared(self, now: CutPrompt, space: float | None = None) -> set[Item]:
        return self._working | self._work.recent(now, self._space if space is None else space)

    def _compact(self, now: CutPrompt) -> CutPrompt:
        """Go down the ladder early, if all but fresh retrieval has passed `compact_at`."""
        thresholds, at, size = self._thresholds, self._rules.compact_at, now.size
        # Where the upper bound is far above the count, it is the bound that comes near the room first.
        room = min(thresholds.soft_room, thresholds.near / at * size.tokens / max(size.upper, 1))
        if size.tokens <= at * room:
            return now
        spared, document = self._spared(now), document_in(now, self._words)
        if is_whole(now, document) and not spared.issuperset(document):  # It stays for as long as the request fits.
            return now
        if (taken := self._work.floor(now, spared).tokens) >= room:
            return now
        # Both shares are of what is not spared, so that a cut lasts however much that is. With 2,000 of a room of
        # 10,000 spared, a cut starts at 2,000 + 80% of 8,000, and stops at 2,000 + 44% of 8,000.
        # It also waits for as long as the last few results are what fills the room, though it will not spare them all.
        with_all_recent = min(self._work.floor(now, self._spared(now, math.inf)).tokens, room)
        start = with_all_recent + at * (room - with_all_recent)
        left = self._rules.compact_to * (room - taken)
        return descend(now, self._goal(TOKENS, spared)._replace(limit=start, target=taken + left, recap_room=left))

    def _meet_all(self, now: CutPrompt) -> CutPrompt:
        return functools.reduce(self._meet, self._thresholds.hard.passed_by(now.size), now)

    def _meet(self, now: CutPrompt, measure: str) -> CutPrompt:
        """Meet a hard limit. The first try goes as deep as compaction, and each later one only as far as it must."""
        work, limit = self._work, self._thresholds.hard[measure]
        free = limit - self._floor[measure]
        newest_share = int(free * shares.OVERSIZED)
        if now.total(work.newest())[measure] > free * shares.NEWEST:
            now = take(now, self._goal(measure, self._working), ladder.old_retrieval, ladder.results)
            now = self._cut_newest(now, measure, newest_share, self._holds)
        taken = min(work.floor(now, spared := self._spared(now))[measure], limit)
        left, recap_room = self._left_under(measure, limit - taken)
        goal = self._goal(measure, spared)._replace(limit=limit, target=limit)
        last = goal._replace(spared=work.never_dropped())

        def cut_newest(now: CutPrompt, least: int, spared: set[Item]) -> CutPrompt:
            most = now.total(work.newest())[measure] - (now.size[measure] - limit)
            return self._cut_newest(now, measure, max(most, least), spared)

        what_goes: dict[str, Callable[[CutPrompt], CutPrompt]] = {
            "what is old": lambda now: descend(now, goal._replace(target=taken + left, recap_room=recap_room)),
            "recent results": lambda now: descend(now, goal._replace(spared=self._working, recap_room=recap_room)),
            "the newest results, down to their share": lambda now: cut_newest(now, newest_share, self._holds),
            "the recap": without_recap,
            "the working set": lambda now: descend(now, goal._replace(spared=work.needed())),
            "the rest of the newest results": lambda now: cut_newest(now, 0, set()),
            "steps that others need": lambda now: descend(now, last),
            "the summary": without_summary,
            "the person's earlier words": lambda now: take(now, last._replace(summary=NOTHING), all_words),
        }
        for cut in what_goes.values():
            now = cut(now) if now.size[measure] > limit else now
        return now

    def _left_under(self, measure: str, free: float) -> tuple[float, float]:
        """How much a cut leaves of what is free under a hard limit, and the tokens that the recap may have of that."""
        to, text = self._rules.compact_to, self._rules.notes.excerpt
        if measure == UPPER:
            return to * free, min(to * free * text.tokens / text.upper, self._space)
        left = to / self._rules.compact_at * free  # A cut starts at the whole of a ceiling, unlike that of the room.
        return left, min(left, self._space) if measure in (*WITH_HISTORY, "tool_results") else to * self._space

    def _cut_newest(self, now: CutPrompt, measure: str, most: int, spared: Iterable[Item]) -> CutPrompt:
        """Hold the newest step's pieces to a size. The model needs a result more than what it wrote itself."""
        goal = self._goal(measure, set())._replace(space=min(self._space, most * _SPACE_PER_SHARE))
        newest = [each for each in self._work.newest() if each[1].size[measure] and each not in spared]
        cleared = {each for each, edit in now.cuts.edits.items() if edit.action != "shortened"}
        texts = [each for each in newest if each[1].kind in ("result", "words") and each not in cleared]
        others = sorted((each for each in newest if each not in texts), key=lambda each: -each[1].size.tokens)
        large = [each for place, each in enumerate(others) if now.total(others[place:])[measure] > most // 2]
        now = now.after(list(ladder.digests(now, goal, large)), goal.reason)
        caps = Caps({measure: (now.size - now.total(newest))[measure] + most})
        return now.after(
            list(shorten_evenly(now, now.size, texts, caps, Edit(None, NOTHING, goal.reason, self._work.question))),
            goal.reason,
        )

    def _with_pins_limited(self, now: CutPrompt) -> CutPrompt:
        """Pins and memory of earlier messages that pass their share or their ceiling become ordinary words."""
        request, size, moves = self._work.request, now.size, []
        earlier = [each for each in self._work.pins(now) if request and each[0] < request[0].start]
        tokens, most = now.total(earlier).tokens, self._thresholds.soft_room * shares.PINS
        target = most / 2 if tokens > most else most  # Well below, so that this is rare.
        for placed in ladder.largest_first(earlier):
            if tokens > target or placed[1].section in self._thresholds.hard.passed_by(size):
                tokens, size = tokens - placed[1].size.tokens, size - placed[1].size
                moves.append(editing(placed, Edit(None, placed[1].size.moved_to("history"), "room")))
        return now.after(moves, "room")
