"""Turn true sizes into the room, in local counts, that the replay is given. See `RoomChange`."""

from dataclasses import dataclass, replace

from ctxbudget.budget.fitting.limits import Limits
from ctxbudget.core.count import Count
from ctxbudget.core.errors import BudgetExceeded
from ctxbudget.core.size import NEVER_CUT, UPPER
from ctxbudget.policies.cutter import Overflow
from ctxbudget.policies.rules import RoomChange

_MAX_CHANGES = 64
"""Beyond this many in one conversation they are merged into one, which moves its cuts once."""
_ROOM_MARGIN, _CEILING_MARGIN = 0.01, 0.02
"""How much deeper to cut than a recount demands, so that the next one fits."""


@dataclass(frozen=True)
class LocalRoom:
    """The room changes of a conversation, up to the call with `position` messages.

    Attributes:
        held: The server adds context that no cut can touch.
    """

    limits: Limits
    changes: tuple[RoomChange, ...]
    position: int
    held: bool

    @property
    def now(self) -> RoomChange:
        """What is in force at this call."""
        return self.changes[-1] if self.changes else RoomChange(0, self.limits.room)

    def changed_to(self, room: int, ceiling_share: float | None = None) -> "LocalRoom":
        """With other limits from this call on."""
        change = RoomChange(self.position, room, ceiling_share or self.now.ceiling_share)
        earlier = tuple(each for each in self.changes if each.position < self.position)
        merged = earlier if len(earlier) < _MAX_CHANGES else (self.now._replace(position=0),)
        return replace(self, changes=(*merged, change))

    def narrowed(self, local: Count, best: Count) -> "LocalRoom":
        """With a room that should bring a request's best count within the real one."""
        unseen = max(best.tokens - local.tokens, 0) if self.held else 0
        excess = (best.upper - self.limits.room) * local.upper // max(best.upper - unseen, 1)
        allowed = min(self.now.room, local.upper)
        return self.changed_to(max(allowed - excess - max(int(allowed * _ROOM_MARGIN), 1), 0))

    def with_lower_ceilings(self, local: Count, best: Count) -> "LocalRoom | None":
        """With lower ceilings, if a best count passes one that can be cut and that would help."""
        over = [measure for measure, _ in self.limits.over_ceilings(best) if measure not in NEVER_CUT]
        share = round((1 - _CEILING_MARGIN) * local.tokens / max(best.tokens, 1), 3)
        helps = over and not self.held and share < self.now.ceiling_share
        return self.changed_to(self.now.room, share) if helps else None

    def error_for(self, overflow: Overflow, last: Count | None) -> BudgetExceeded:
        """The error for what no cut can fit, in real tokens where it is a truer count that does not.

        Args:
            last: The best count of the last form of the request that was written, if any was.
        """
        limits, (measure, size) = self.limits, overflow
        if measure != UPPER:
            is_over = size[measure] > limits.ceilings[measure]
            return limits.ceiling_error(
                measure, size[measure] if is_over else int(size[measure] / self.now.ceiling_share) + 1
            )
        floor = Count.of(size)
        if floor.upper > limits.room:
            return limits.room_error(floor)
        if last and (self.held or last.level == "local"):
            return limits.room_error(last)
        tokens = max(floor.upper * limits.room // max(self.now.room, 1), limits.room + 1)
        return limits.room_error(floor.corrected(tokens, tokens, "reconciled"))
