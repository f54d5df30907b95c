"""A rung is a queue of one kind of item. A cut takes items from its front until a goal is met."""

from collections import deque
from collections.abc import Callable, Collection
from typing import Generic, NamedTuple, TypeVar

from ctxbudget.core.cut import Reason
from ctxbudget.core.message import Placed
from ctxbudget.core.size import DIALOGUE, TOKENS, UPPER
from ctxbudget.core.steps import Step
from ctxbudget.policies.draft import Draft, Item

T = TypeVar("T", Step, Placed)
WITH_HISTORY = (TOKENS, UPPER, DIALOGUE, "history")
"""The measures that dropping any message brings down."""
DONE, LATER = True, False
"""What a rung says of an item: there is no more to do with it, or it should keep its place in the queue."""


class Goal(NamedTuple):
    """To bring a measure under a limit, and on down to a target so that the cut lasts.

    Attributes:
        space: The tokens that there are for all that can be cut. See `shares.py`.
        words: The tokens for the person's earlier words.
        spared: What must be left as it is.
    """

    measure: str
    limit: float
    target: float
    reason: Reason
    space: float
    words: float
    spared: Collection[Item]

    def now(self, draft: Draft) -> int:
        """The measure as it stands."""
        return draft.settled[self.measure]


class Rung(Generic[T]):
    """Items in the order in which they became ready to go, and what cuts one of them."""

    def __init__(self, draft: Draft, cut: Callable[[T, Goal], bool], queue: deque[T] | None = None) -> None:
        self._draft = draft
        self._cut: Callable[[T, Goal], bool] = cut
        self.queue: deque[T] = deque() if queue is None else queue

    def take(self, goal: Goal, is_done: Callable[[], bool] | None = None) -> None:
        """Cut the items that are not spared until the target is met, or until something else `is_done`."""
        passed = []
        while self.queue and not (is_done() if is_done else goal.now(self._draft) <= goal.target):
            item = self.queue.popleft()
            if item in goal.spared or self._cut(item, goal) is LATER:
                passed.append(item)
        self.queue.extendleft(reversed(passed))
