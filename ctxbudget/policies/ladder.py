"""The ladder: what is cut first, and how far a cut goes."""

from ctxbudget.core.message import Placed
from ctxbudget.core.size import CAPPED
from ctxbudget.core.steps import Step
from ctxbudget.policies import shares
from ctxbudget.policies.draft import Draft, Item
from ctxbudget.policies.forms.sizes import cut_size, least_size
from ctxbudget.policies.history import History
from ctxbudget.policies.rungs import DONE, LATER, WITH_HISTORY, Goal, Rung

_WORTH_A_DIGEST = 2
"""A piece is cut only if it is this many times the size of its digest."""
_WORTH_A_FIRST_DROP = 250
"""Tokens. The first drop adds notes and a heading, which would take back much of a smaller gain."""


class Ladder:
    """Cuts a draft. The replay fills its queues.

    Attributes:
        superseded: Memory that later memory has replaced.
    """

    def __init__(self, draft: Draft) -> None:
        self._draft, self.history = draft, History(draft)
        self.superseded: list[Placed] = []
        # The rungs from the top. Those of `history` follow.
        self.retrieval = Rung(draft, self.digest)
        self.results = Rung(draft, self.digest)
        self.arguments = Rung(draft, self.digest)
        self._digests = Rung(draft, self._leave_only_a_note)

    def descend(self, goal: Goal, *, recap_room: float) -> None:
        """Take the rungs in order, if the limit is passed.

        Args:
            recap_room: The tokens that the target leaves beside what is spared.
        """
        draft = self._draft
        if goal.now(draft) > goal.limit:
            self.retrieval.take(goal)
        if goal.now(draft) <= goal.limit:  # Otherwise every few turns of retrieval would move the history.
            return
        self._release_superseded(goal)
        for rung in (self.results, self.arguments, self._digests, self.history.pastes):
            rung.take(goal)
        least = 0 if draft.dropped else _WORTH_A_FIRST_DROP
        if goal.now(draft) > goal.limit or (goal.measure in WITH_HISTORY and goal.now(draft) - goal.target > least):
            self.history.drop(goal, recap_room)

    def restore(self, item: Item) -> None:
        """Undo a cut, and put its item at the back of its queue."""
        self._draft.restore(item)
        if isinstance(item, Step):
            self.history.steps.queue.append(item)
        else:
            (self.arguments if item[1].kind == "arguments" else self.results).queue.append(item)

    def digest(self, placed: Placed, goal: Goal) -> bool:
        """Leave of a piece only its digest or its note, if that is worthwhile."""
        draft, piece = self._draft, placed[1]
        if not draft.is_sent(placed) or placed in draft.lasting or piece.is_cut:
            return DONE
        now, (action, size) = draft.size_of(placed), cut_size(piece, draft.rules.notes, goal.space)
        if not (now + draft.total((placed[0], chunk) for chunk in piece.chunks))[goal.measure]:
            return LATER
        factor = _WORTH_A_DIGEST if piece.section != "retrieval" and action != "dropped" else 1
        if now.tokens > factor * size.tokens or goal.measure in CAPPED:
            draft.edit(placed, action, size, goal.reason)
        if piece.section == "tool_results" and not piece.failed and "tool_results" in dict(draft.rules.ceilings):
            self._digests.queue.append(placed)
        return DONE

    def _leave_only_a_note(self, placed: Placed, goal: Goal) -> bool:
        """When digests alone fill the ceiling of tool results, their calls still stay."""
        draft, (action, size) = self._draft, least_size(placed[1], self._draft.rules.notes)
        if draft.is_sent(placed) and goal.measure != "tool_results":
            return LATER
        if draft.is_sent(placed) and draft.size_of(placed).tokens > size.tokens:
            draft.edit(placed, action, size, goal.reason)
        return DONE

    def _release_superseded(self, goal: Goal) -> None:
        """Superseded memory is stale beyond its share, and all of it is when a cut goes only as far as it must."""
        draft, share = self._draft, shares.SUPERSEDED_MEMORY if goal.target < goal.limit else 0
        excess = draft.total(self.superseded).tokens - goal.space * share
        for placed in largest_first(self.superseded):
            if excess > 0:
                excess -= placed[1].size.tokens
                draft.release(placed)
                self.results.queue.appendleft(placed)
        self.superseded = [each for each in self.superseded if each in draft.lasting]


def largest_first(pieces: list[Placed]) -> list[Placed]:
    """Pieces within a factor of two in size count as equal, and then the oldest is first."""
    return sorted(pieces, key=lambda placed: (-placed[1].size.tokens.bit_length(), placed[0]))
