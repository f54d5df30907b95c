"""Which groups of messages have been dropped. Each run of them is a gap, in which a note stands."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from ctxbudget.core.conversation import Group
from ctxbudget.core.cut import Reason
from ctxbudget.core.size import NOTHING, Size
from ctxbudget.policies.rules import CutPoint, NoteSizes


class Drop(NamedTuple):
    """Why a group went, and how many messages the call had at which it did."""

    reason: Reason
    call: int


class Gap(NamedTuple):
    """A run of dropped groups.

    Attributes:
        before: The index of the message that its note goes before.
        indexes: Those of its messages. System messages among them stay.
    """

    before: int
    indexes: range
    is_major: bool


@dataclass(slots=True)
class Gaps:
    """The groups that can be dropped, and those that have been.

    Attributes:
        drops: In the order that they were made.
        recordable: The tokens that a record could usefully say about the dropped groups, counted until it is plenty.
        latest: The latest group that has been dropped.
        turn_openers: Responses that must stay the first of their turn, so that no note may follow them.
    """

    drops: dict[Group, Drop] = field(default_factory=dict)
    recordable: int = 0
    latest: Group | None = None
    turn_openers: set[Group] = field(default_factory=set)
    _groups: list[Group] = field(default_factory=list)
    _place: dict[Group, int] = field(default_factory=dict)
    # One flag for each group, and a last that stays clear, so that the first and last groups have two neighbours.
    _gone: bytearray = field(default_factory=lambda: bytearray(1))

    def copy(self) -> "Gaps":
        """One that can be changed without changing this."""
        containers = self._groups.copy(), self._place.copy(), self._gone.copy()
        return Gaps(self.drops.copy(), self.recordable, self.latest, self.turn_openers.copy(), *containers)

    @property
    def cut_point(self) -> CutPoint | None:
        """Where and when history was last dropped."""
        return CutPoint(self.drops[self.latest].call, self.latest.end) if self.latest else None

    @property
    def has_groups(self) -> bool:
        """Whether the dialogue has begun."""
        return bool(self._groups)

    @property
    def first_start(self) -> int:
        """The index of the first message that has been dropped. There must be one."""
        return self._groups[self._gone.index(1)].start

    def passed(self, cut_point: CutPoint) -> bool:
        """Whether history has been dropped at this point."""
        return any((drop.call, group.end) == cut_point for group, drop in reversed(self.drops.items()))

    def add(self, group: Group) -> None:
        """Take in the next group."""
        self._place[group] = len(self._groups)
        self._groups.append(group)
        self._gone.append(0)

    def drop(self, group: Group, drop: Drop, notes: NoteSizes) -> Size:
        """Note that a group has gone, and give the change in the size of the notes."""
        self.drops[group] = drop
        if not self.latest or group.start > self.latest.start:
            self.latest = group
        self._gone[self._place[group]] = 1
        return self._notes_for(group, notes)

    def restore(self, group: Group, notes: NoteSizes) -> Size:
        """Undo `drop`, and give the change in the size of the notes."""
        del self.drops[group]
        if group is self.latest:
            self.latest = max(self.drops, key=lambda each: each.start, default=None)
        self._gone[self._place[group]] = 0
        return -self._notes_for(group, notes)

    def _notes_for(self, group: Group, notes: NoteSizes) -> Size:
        """A group that goes opens a gap, unless it extends one, and the gap after it no longer needs a note."""
        place = self._place[group]
        opened, joined = (notes.history if self._is_major(each) else notes.further_gap for each in (place, place + 1))
        return (NOTHING if self._gone[place - 1] else opened) - (joined if self._gone[place + 1] else NOTHING)

    def _is_major(self, place: int) -> bool:
        """The gap at the opening gets the full note, and so does any other that cannot share a message."""
        return place <= 1 or self._groups[place - 1].calls_tools

    def __iter__(self) -> Iterator[Gap]:
        """Each gap, in order."""
        end = 0
        while (start := self._gone.find(1, end)) >= 0:
            end = self._gone.find(0, start)
            after_opener = start and self._groups[start - 1] in self.turn_openers
            before = self._groups[start - 1 if after_opener else start].start
            yield Gap(before, range(self._groups[start].start, self._groups[end - 1].end), self._is_major(start))
