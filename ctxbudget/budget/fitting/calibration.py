"""What earlier calls have taught about one request, read from the store and then frozen.

What one call teaches reaches only its own conversation. The exceptions are a limit that the server itself stated,
and a drift on which several conversations agree.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ctxbudget.core.size import GUESSED
from ctxbudget.counters.learned import LearnedLimit, PastCall
from ctxbudget.counters.local import CountedRequest
from ctxbudget.counters.reconciled import KnownSizes
from ctxbudget.policies.rules import CutPoint, RoomChange

RECHECK_AFTER = 600
"""Seconds after which a learned fact that could have changed no longer refuses a call. The call then tests it."""
_WORTH_MOVING_CUTS = 1.1
"""Cuts are placed for a learned ratio only once it is this far from the one that they are placed for."""


class KnownSummary(NamedTuple):
    """A summary of all that stands before a cut point."""

    cut_point: CutPoint
    text: str


@dataclass(frozen=True)
class Calibration:
    """All that `fit` may use besides the request and the budget. `Calibration()` knows nothing.

    Attributes:
        previous_length: How many messages the caller passed in `sizes.previous`.
        stated_limit: From the server, for every conversation.
        guessed_limit: From an overflow of this conversation that stated none.
        invalid_thinking: As for `Rules`.
        keeps_plain: The safety net has caught an earlier call of this conversation.
        can_count: The provider's count endpoint can be asked.
        can_summarize: There is a summarizer.
    """

    sizes: KnownSizes = field(default_factory=KnownSizes)
    previous_length: int = 0
    stated_limit: LearnedLimit | None = None
    guessed_limit: LearnedLimit | None = None
    invalid_thinking: tuple[tuple[int, int], ...] = ()
    keeps_plain: bool = False
    can_count: bool = False
    can_summarize: bool = False
    summary: KnownSummary | None = None

    @property
    def limits(self) -> list[LearnedLimit]:
        """The limits that were learned."""
        return [limit for limit in (self.stated_limit, self.guessed_limit) if limit]

    @property
    def media_caps(self) -> dict[str, int]:
        """The caps on media that an error in this conversation has shown, by measure."""
        return dict(self.guessed_limit.media) if self.guessed_limit else {}

    def previous_with_same_tools(self, request: CountedRequest) -> PastCall | None:
        """The previous call, if what it says about cuts still applies."""
        previous = self.sizes.previous
        return previous if previous and previous.has_head(request.head) else None

    def room_changes(self, request: CountedRequest, room: int) -> tuple[RoomChange, ...]:
        """How real counts have moved this conversation's cuts, or should from its start."""
        previous, drift = self.previous_with_same_tools(request), self.sizes.drift
        if previous and previous.room == room:
            changes = tuple(RoomChange(*change) for change in previous.room_changes)
            return changes if request.held else changes + self._room_given_back(previous, changes)
        scale = drift and drift.scale(room, known_model=request.profile.known)
        if scale and (ratio := round(scale.ratio, 1)) > _WORTH_MOVING_CUTS:
            return (RoomChange(0, int(room / ratio), 1 / ratio),)
        return ()

    def _room_given_back(self, previous: PastCall, changes: tuple[RoomChange, ...]) -> tuple[RoomChange, ...]:
        """If the latest usage shows that the room was narrowed too far, it widens again. Earlier cuts stay."""
        if not changes or not previous.actual:
            return ()
        share, last = min(previous.tokens / previous.actual, 1), changes[-1]
        if share < _WORTH_MOVING_CUTS * min(last.room / previous.room, last.ceiling_share):
            return ()
        widened = max(int(previous.room * share), last.room), max(round(share, 3), last.ceiling_share)
        return (RoomChange(self.previous_length + 1, *widened),)

    def unmeasured_allowance(self, request: CountedRequest, *, cuts: bool) -> int:
        """The part of a request's bound that is a guess at media that must be sent and was never measured."""
        messages, previous = request.messages, self.sizes.previous
        if self.sizes.counted or not request.conversation.size[GUESSED]:
            return 0
        start = request.conversation.newest_user_message
        while start and messages[start - 1].role == "user":
            start -= 1
        start = max(start * cuts, self.previous_length if previous and previous.actual else 0)
        return sum(message.size[GUESSED] for message in messages[start:])

    def only_limits(self) -> "Calibration":
        """This, with nothing but what the server has stated."""
        return Calibration(stated_limit=self.stated_limit) if self.stated_limit else NOTHING_LEARNED

    def without_usage(self) -> "Calibration":
        """This, without the sizes that earlier calls reported."""
        previous = self.sizes.previous
        previous = previous and previous.model_copy(update={"actual": None, "room_changes": ()})
        return replace(self, sizes=replace(self.sizes, previous=previous, drift=None, held=None))

    def only_certain(self, request: CountedRequest) -> "Calibration":
        """This, without what may cut a call but never refuse one: a guess, a single odd report, or an old fact."""
        sizes, stated = self.sizes, self.stated_limit
        is_unconfirmed = sizes.previous and not sizes.previous.confirmed
        # Only a conversation object can change on the server. A reply or a cache stays what it was.
        may_have_shrunk = sizes.held and request.settings.extends and sizes.held.age > RECHECK_AFTER
        certain = replace(
            sizes,
            previous=self.without_usage().sizes.previous if is_unconfirmed else sizes.previous,
            drift=sizes.drift if sizes.drift and sizes.drift.age <= RECHECK_AFTER else None,
            held=None if may_have_shrunk else sizes.held,
        )
        stated = stated if stated and stated.age <= RECHECK_AFTER else None
        return replace(self, sizes=certain, stated_limit=stated, guessed_limit=None)


NOTHING_LEARNED = Calibration()
