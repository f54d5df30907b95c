"""The ladder: what is cut first, and how far a cut goes.

Each rung has a queue of one kind of item, oldest first. A cut takes items from the front until its target is met,
and passes over those that are spared.
"""

from collections import deque
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from ctxbudget.core.cut import Reason
from ctxbudget.core.message import Placed
from ctxbudget.core.size import DIALOGUE, MEDIA, MEDIA_BYTES, NOTHING, TOKENS, UPPER
from ctxbudget.core.steps import Step
from ctxbudget.policies import shares
from ctxbudget.policies.draft import Draft, Item
from ctxbudget.policies.forms.sizes import cut_size, least_size
from ctxbudget.policies.rules import CutPoint

WITH_HISTORY = (TOKENS, UPPER, DIALOGUE, "history")
LONG_WORDS, _SHORTEST_WORDS = 200, 100
"""Tokens from which a person's message may be shortened, and to which. That is enough for what stood around a paste."""
_BRIEF = 50
"""Tokens up to which a message is dropped last. Rules and corrections are brief, and cost little."""
_WORTH_A_DIGEST = 2
"""A piece is cut only if it is this many times the size of its digest."""
_SMALLEST_RECAP = 100
"""Tokens. Less would hold little but the heading."""
_WORTH_A_FIRST_DROP = 250
"""Tokens. The first drop adds notes and a heading, which would take back much of a smaller gain."""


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


class Rung(NamedTuple):
    """A queue, and what cuts one of its items. That gives False for an item that should stay in the queue."""

    queue: deque[Any]
    cut: Callable[[Any, Goal], bool]


class Ladder:
    """Cuts a draft. The replay fills its queues.

    Attributes:
        superseded: Memory that later memory has replaced.
        displaced: Messages of the person's that gave way to a very large request.
    """

    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self.retrieval = Rung(deque(), self.fold)
        self.stale = Rung(deque(), self.fold)
        self.results = Rung(deque(), self.fold)
        self.arguments = Rung(deque(), self.fold)
        self._digests = Rung(deque(), self._leave_only_a_note)
        self.pastes = Rung(deque(), self._shorten_paste)
        self.steps = Rung(deque(), self._drop_step)
        # What a person wrote comes to these once the steps around it have been dropped.
        self._long_words = Rung(self.pastes.queue, self._shorten_words)
        self._reminders, self._words, self._brief_words, self._first_words = self._dropping_words = [
            Rung(deque(), self._drop_words) for _ in range(4)
        ]
        self.superseded: list[Placed] = []
        self.displaced: list[Step] = []
        self.has_shortened_words = False
        self._through = 0  # The message up to which steps have been dropped.
        self._words_left = 0  # The tokens of the person's words before that.
        self._worth_recapping = 0.0
        self._host: Step | None = None

    def now(self, goal: Goal) -> int:
        """The goal's measure as it stands."""
        return self._draft.settled[goal.measure]

    def descend(self, goal: Goal, *, recap_room: float) -> None:
        """Take the rungs in order, if the limit is passed.

        Args:
            recap_room: The tokens that the target leaves beside what is spared.
        """
        if self.now(goal) > goal.limit:
            self.take(self.retrieval, goal)
        if self.now(goal) <= goal.limit:  # Otherwise every few turns of retrieval would move the history.
            return
        self._release_superseded(goal)
        for rung in (self.stale, self.results, self.arguments, self._digests, self.pastes):
            self.take(rung, goal)
        if self._recap_tokens(goal, recap_room) > 2 * self._draft.recap.tokens:  # It was squeezed at an earlier cut.
            self.reserve_notes(goal, recap_room)
        excess = self.now(goal) - goal.target
        least = max(goal.space * shares.WORTH_A_DROP, 0 if self._draft.dropped else _WORTH_A_FIRST_DROP)
        if self.now(goal) > goal.limit or (goal.measure in WITH_HISTORY and excess > least):
            self.drop_history(goal, recap_room)

    def take(self, rung: Rung, goal: Goal, is_done: Callable[[], bool] | None = None) -> None:
        """Cut a rung's items until the target is met, or until something else `is_done`."""
        passed = []
        while rung.queue and not (is_done() if is_done else self.now(goal) <= goal.target):
            item = rung.queue.popleft()
            if item in goal.spared or not rung.cut(item, goal):
                passed.append(item)
        rung.queue.extendleft(reversed(passed))

    def restore(self, item: Item) -> None:
        """Undo a cut, and put its item in line again."""
        self._draft.restore(item)
        if isinstance(item, Step):
            self.steps.queue.append(item)
        else:
            (self.results if item[1].kind != "arguments" else self.arguments).queue.append(item)

    def restore_displaced(self) -> None:
        """Bring back what gave way to a large request."""
        for step in sorted(self.displaced, key=lambda step: step.start):
            self._draft.restore(step)
            self._queue_words(step)
        self.displaced = []

    # Pieces

    def _release_superseded(self, goal: Goal) -> None:
        draft = self._draft
        excess = draft.total(self.superseded).tokens - goal.space * shares.SUPERSEDED_MEMORY * (
            goal.target < goal.limit
        )
        for placed in largest_first(self.superseded):
            if excess > 0:
                excess -= placed[1].size.tokens
                draft.release(placed)
                self.stale.queue.append(placed)
        self.superseded = [each for each in self.superseded if each in draft.lasting]

    def fold(self, placed: Placed, goal: Goal) -> bool:
        """Leave of a piece only its digest or its note, if that is worthwhile."""
        draft, piece = self._draft, placed[1]
        if not draft.is_sent(placed) or placed in draft.lasting:
            return True
        now, (action, size) = draft.size_of(placed), cut_size(piece, draft.rules.notes, goal.space)
        if not (now + draft.total((placed[0], chunk) for chunk in piece.chunks))[goal.measure]:
            return False
        factor = _WORTH_A_DIGEST if piece.section != "retrieval" and action != "dropped" else 1
        if now.tokens > factor * size.tokens or goal.measure in (MEDIA, MEDIA_BYTES):
            draft.edit(placed, action, size, goal.reason)
        if piece.section == "tool_results" and not piece.failed and "tool_results" in dict(draft.rules.ceilings):
            self._digests.queue.append(placed)
        return True

    def _leave_only_a_note(self, placed: Placed, goal: Goal) -> bool:
        """When digests alone fill the ceiling of tool results, their calls still stay."""
        draft, (action, size) = self._draft, least_size(placed[1], self._draft.rules.notes)
        if goal.measure != "tool_results":
            return not draft.is_sent(placed)
        if draft.is_sent(placed) and draft.size_of(placed).tokens > size.tokens:
            draft.edit(placed, action, size, goal.reason)
        return True

    def _shorten_paste(self, placed: Placed, goal: Goal) -> bool:
        """So that one large paste goes alone, and takes no history with it."""
        size = self._draft.size_of(placed)
        if self._draft.is_sent(placed) and goal.measure in WITH_HISTORY and size.tokens > max(goal.words, LONG_WORDS):
            self._shorten(placed, int(goal.words / 2), goal)
        return not self._draft.is_sent(placed)

    def _shorten_words(self, placed: Placed, goal: Goal) -> bool:
        tokens = self._draft.size_of(placed).tokens
        if placed[0] >= self._through:
            return False
        if self._draft.is_sent(placed) and tokens > LONG_WORDS:
            self._words_left -= tokens - self._shorten(placed, tokens // 4, goal)
        return True

    def _shorten(self, placed: Placed, tokens: int, goal: Goal) -> int:
        size = self._draft.size_of(placed).shrunk_to("history", max(tokens, _SHORTEST_WORDS))
        self._draft.edit(placed, "shortened", size, goal.reason)
        self.has_shortened_words = True
        return size.tokens

    # History

    def drop_history(self, goal: Goal, recap_room: float, end: int | None = None) -> None:
        """The model's steps, oldest first, and the person's words among them once those outgrow their share.

        Args:
            end: The message up to which to drop, whatever the target.
        """
        draft, queue, revision = self._draft, self.steps.queue, self._draft.revision
        self._words_left = sum(self._size_of_words(step) for rung in self._dropping_words for step in rung.queue)
        words = goal.words if goal.measure in WITH_HISTORY else self._words_left

        def has_enough() -> bool:
            self.reserve_notes(goal, recap_room)
            return queue[0].end > end if end else self.now(goal) - max(self._words_left - words, 0) <= goal.target

        self.take(self.steps, goal, has_enough)
        self.reserve_notes(goal, recap_room)
        self.cut_words(goal, lambda: self._words_left <= words or (not end and self.now(goal) <= goal.target))
        if (
            draft.dropped
            and draft.revision != revision
            and self._through > (draft.cut_points or [CutPoint(0, 0)])[-1].end
        ):
            draft.cut_points.append(CutPoint(draft.position, self._through))

    def cut_words(self, goal: Goal, is_done: Callable[[], bool] | None = None) -> None:
        """The agent's reminders go. Then long messages are shortened, and the oldest go: the very first one last."""
        for rung in (self._reminders, self._long_words, self._words, self._brief_words, self._first_words):
            if goal.measure in WITH_HISTORY:
                self.take(rung, goal, is_done)

    def _drop_step(self, step: Step, goal: Goal) -> bool:
        draft, message = self._draft, self._draft.messages[step.start]
        together = step.tied or [step]
        if step in draft.dropped or step is not together[-1] or any(each.locked for each in together):
            return True
        if any(each in goal.spared for each in together):
            return False
        if goal.measure not in WITH_HISTORY and not any(draft.whole_size_of(each)[goal.measure] for each in together):
            return False
        self._through = max(self._through, step.end)
        for each in together:
            if self._size_of_words(each):
                self._queue_words(each)
            if each.kind == "model":
                self._worth_recapping += self._recap_worth_of(each, goal)
        if step.kind == "user" and self._size_of_words(step):
            return True
        if message.role == "model" and (host := self._result_to_head(step, goal)):
            together, self._host, draft.host = [self._host] if self._host else [], step, host
            if together and together[0] in goal.spared:
                self.steps.queue.append(together.pop())
                draft.changed_at(0, host[0])
        for each in together:
            draft.drop(each, goal.reason)
        return True

    def _result_to_head(self, step: Step, goal: Goal) -> Placed | None:
        """What tools said stays in a result, so the last step to be dropped stays to hold the recap of the others."""
        draft = self._draft
        if step.tied or (self._host and self._host.start > step.start):
            return None
        results = [each for each in draft.pieces_of(step) if each[1].section == "tool_results" and not each[1].chunks]
        return results[0] if results and draft.whole_size_of(step).tokens <= goal.space * shares.HOST else None

    def _recap_worth_of(self, step: Step, goal: Goal) -> float:
        draft = self._draft
        is_work = any(each.has_results for each in draft.order[max(draft.steps[step] - 1, 0) : draft.steps[step] + 1])
        tokens = draft.total([step, *draft.pieces_of(step)])["history" if goal.measure == "history" else TOKENS]
        return tokens * (shares.RECAP_OF_WORK if is_work else shares.RECAP_OF_TALK)

    def _recap_tokens(self, goal: Goal, room: float) -> int:
        beside_words = room - min(self._words_left, goal.words) - self._draft.rules.summary.tokens
        tokens = min(self._worth_recapping, room * shares.RECAP, max(beside_words, room * shares.LEAST_RECAP))
        return int(tokens) if tokens >= _SMALLEST_RECAP and self._draft.dropped else 0

    def reserve_notes(self, goal: Goal, room: float) -> None:
        """Set aside the summary, and as much of some room as the recap can use. Half of that is for tools' words."""
        draft, tokens = self._draft, self._recap_tokens(goal, room)
        in_result, text = tokens // 2 * bool(draft.host), draft.rules.notes.excerpt
        recap = text.shrunk_to("tool_results", in_result) + text.shrunk_to("history", tokens - in_result)
        draft.reserve(draft.rules.summary if draft.dropped else NOTHING, recap)

    def drop_recap(self, goal: Goal) -> None:
        """Give up the recap, and the step that stayed for it."""
        draft = self._draft
        if self._host and self._host not in goal.spared:
            draft.drop(self._host, goal.reason)
        self._host = draft.host = None
        draft.reserve(draft.summary, NOTHING)

    def _queue_words(self, step: Step) -> None:
        """Put a step with words of the person's in line, now that nothing stands around them."""
        draft, tokens = self._draft, self._size_of_words(step)
        self._words_left += tokens
        if step is draft.order[0]:
            self._first_words.queue.append(step)
        elif any(piece.key for _, piece in draft.pieces_of(step) if piece.kind == "words"):
            self._reminders.queue.append(step)
        else:
            (self._brief_words if tokens <= _BRIEF else self._words).queue.append(step)

    def _size_of_words(self, step: Step) -> int:
        """What the person's words in a step take, with the note after them. Pins are counted apart."""
        draft = self._draft
        words = [each for each in draft.pieces_of(step) if each[1].kind == "words"]
        if step.kind == "model" or draft.messages[step.start].appearance == "reminder":
            size = draft.total(each for each in words if each in draft.lasting)
        else:
            has_words = draft.messages[step.start].has_words and step not in draft.dropped
            pins = draft.total(each for each in draft.pieces_of(step) if each in draft.lasting)
            size = draft.whole_size_of(step) - pins if has_words else NOTHING
        return size.tokens and size.tokens + draft.rules.notes.further_gap.tokens

    def _drop_words(self, step: Step, goal: Goal) -> bool:
        draft, tokens = self._draft, self._size_of_words(step)
        if not draft.dropped and self._words_left <= draft.rules.notes.history.upper:  # The note would take more.
            return False
        self._words_left -= tokens
        for placed in draft.pieces_of(step):
            if placed[1].kind == "words" and placed not in goal.spared:
                draft.release(placed)
        if step.kind == "user" and step not in draft.dropped:
            draft.drop(step, goal.reason)
            self.displaced += [step] * (self._words_left + tokens <= goal.words)
        return True


def largest_first(pieces: list[Placed]) -> list[Placed]:
    """Pieces within a factor of two in size count as equal, and then the oldest is first."""
    return sorted(pieces, key=lambda placed: (-placed[1].size.tokens.bit_length(), placed[0]))
