"""What earlier calls have taught about one request, read from the store and then frozen.

What one call teaches reaches only its own conversation. The exceptions are a limit that the server itself stated,
and a drift on which several conversations agree.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ctxbudget.budget.keys import Keys
from ctxbudget.budget.steps import Job, Load
from ctxbudget.core.size import GUESSED
from ctxbudget.counters.learned import Drift, Held, LearnedLimit, PastCall
from ctxbudget.counters.local import CountedRequest
from ctxbudget.counters.reconciled import KnownSizes
from ctxbudget.policies.rules import CutPoint, RoomChange

CALLS_LOOKED_BACK = 6
"""The previous call is looked for this far back, in case some went through another process."""
STATED_LIMIT_LIFETIME, GUESSED_LIMIT_LIFETIME = 24 * 3600, 3600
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
        can_count: The provider's count endpoint can be asked.
        can_summarize: There is a summarizer.
    """

    sizes: KnownSizes = field(default_factory=KnownSizes)
    previous_length: int = 0
    stated_limit: LearnedLimit | None = None
    guessed_limit: LearnedLimit | None = None
    invalid_thinking: tuple[tuple[int, int], ...] = ()
    can_count: bool = False
    can_summarize: bool = False
    summary: KnownSummary | None = None

    @property
    def limits(self) -> list[LearnedLimit]:
        """Those that were learned."""
        return [limit for limit in (self.stated_limit, self.guessed_limit) if limit]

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


def load_calibration(request: CountedRequest, keys: Keys) -> Job[tuple[Calibration, str]]:
    """What the store knows about a request, and the key under which this call is to be kept."""
    conversation, follows = request.conversation, request.settings.follows
    lengths = conversation.recent_call_lengths(CALLS_LOOKED_BACK)
    calls = keys.calls(follows, conversation.identities, lengths)
    drift, limit, held, *stored = yield Load(
        [keys.drift, keys.limit, keys.held(follows or ""), *(calls[length] for length in lengths)]
    )
    if keyed_as_written := not any(stored) and len(lengths) > 1:
        as_written = keys.calls(follows, [message.identity_as_written for message in request.messages], lengths)
        stored = yield Load([as_written[length] for length in lengths])
    found = ((length, call) for length, call in zip(lengths, map(PastCall.read, stored), strict=True) if call)
    length, previous = next(found, (0, None))
    stated, guessed = LearnedLimit.read(limit), previous and previous.limit
    known_held = Held.read(held) if follows and not conversation.held else None
    calibration = Calibration(
        KnownSizes(previous, keyed_as_written, Drift.read(drift), known_held),
        length,
        stated if stated and stated.age < (STATED_LIMIT_LIFETIME if stated.is_stated else RECHECK_AFTER) else None,
        guessed if guessed and guessed.age < GUESSED_LIMIT_LIFETIME else None,
        previous.invalid_thinking if previous and previous.has_head(request.head) else (),
    )
    return calibration, calls[len(request.messages)]
