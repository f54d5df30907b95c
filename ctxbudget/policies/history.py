"""The lowest rungs: drop the model's steps and set aside a recap of them, and then cut the person's words."""

import itertools
from collections.abc import Callable

from ctxbudget.core.message import Placed
from ctxbudget.core.size import NOTHING, TOKENS
from ctxbudget.core.steps import Step
from ctxbudget.policies import shares
from ctxbudget.policies.draft import Draft
from ctxbudget.policies.rules import CutPoint
from ctxbudget.policies.rungs import DONE, LATER, WITH_HISTORY, Goal, Rung

LONG_WORDS, _SHORTEST_WORDS = 200, 100
"""Tokens from which a person's message may be shortened, and to which. That is enough for what stood around a paste."""
_OF_A_PASTE, _OF_LONG_WORDS = 1 / 2, 1 / 4
"""A paste is cut to the first of the share for the person's words, and a long message to the second of its length."""
_BRIEF = 50
"""Tokens up to which a message is dropped last. Rules and corrections are brief, and cost little."""
_SMALLEST_RECAP = 100
"""Tokens. Less would hold little but the heading."""
_STEPS_TO_A_HOST = 20
"""How far beyond the dropped steps a result is looked for that can hold the recap."""


class History:
    """Drops steps from a draft.

    Attributes:
        pastes: Long messages of the person's, wherever they stand.
    """

    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self.pastes = Rung(draft, self._shorten_paste)
        self.steps = Rung(draft, self._drop_step)
        # What a person wrote comes to these, in this order, once the steps around it have been dropped.
        self._reminders = Rung(draft, self._drop_words)
        self._long_words = Rung(draft, self._shorten_words, self.pastes.queue)
        self._words = Rung(draft, self._drop_words)
        self._brief_words = Rung(draft, self._drop_words)
        self._first_words = Rung(draft, self._drop_words)
        self.has_shortened_words = self._has_dropped_calls = False
        self._through = 0  # The message up to which steps have been dropped.
        self._words_left = 0  # The tokens of the person's words before that.
        self._worth_recapping = 0.0

    def drop(self, goal: Goal, recap_room: float, end: int | None = None) -> None:
        """The model's steps, oldest first, and the person's words among them once those outgrow their share.

        Args:
            end: The message up to which to drop, whatever the target.
        """
        draft, revision = self._draft, self._draft.revision
        queued = (self._reminders, self._words, self._brief_words, self._first_words)
        self._words_left = sum(self._size_of_words(step) for rung in queued for step in rung.queue)
        words = goal.words if goal.measure in WITH_HISTORY else self._words_left

        def has_enough() -> bool:
            self.reserve_notes(goal, recap_room)
            if end:
                return self.steps.queue[0].end > end
            return goal.now(draft) - max(self._words_left - words, 0) <= goal.target

        self.steps.take(goal, has_enough)
        self.reserve_notes(goal, recap_room)
        self.cut_words(goal, lambda: self._words_left <= words or (not end and goal.now(draft) <= goal.target))
        last = draft.cut_points[-1].end if draft.cut_points else 0
        if draft.dropped and draft.revision != revision and self._through > last:
            draft.cut_points.append(CutPoint(draft.position, self._through))

    def _drop_step(self, step: Step, goal: Goal) -> bool:
        """Steps that a late result ties together go with the last of them."""
        draft, together = self._draft, step.tied or [step]
        if step in draft.dropped or step is not together[-1] or any(each.locked for each in together):
            return DONE
        if any(each in goal.spared for each in together):
            return LATER
        if goal.measure not in WITH_HISTORY and not any(draft.whole_size_of(each)[goal.measure] for each in together):
            return LATER
        self._through = max(self._through, step.end)
        for each in together:
            if self._size_of_words(each):
                self._queue_words(each)
            if each.kind == "model":
                self._worth_recapping += self._recap_worth_of(each, goal)
                self._has_dropped_calls |= bool(each.uses)
        if not (step.kind == "user" and self._size_of_words(step)):
            for each in together:
                draft.drop(each, goal.reason)
        return DONE

    # The recap

    def reserve_notes(self, goal: Goal, room: float) -> None:
        """Set aside the summary, and as much of some room as the recap can use. Half of that is for tools' words."""
        draft, tokens = self._draft, self._recap_tokens(goal, room)
        if tokens and self._has_dropped_calls and not draft.host:
            later = (each for each in itertools.islice(self.steps.queue, _STEPS_TO_A_HOST) if not each.locked)
            draft.set_host(next(filter(None, map(self._result_in, later)), None))
        in_result, text = tokens // 2 if draft.host else 0, draft.rules.notes.excerpt
        recap = text.shrunk_to("tool_results", in_result) + text.shrunk_to("history", tokens - in_result)
        draft.reserve(draft.rules.summary if draft.dropped else NOTHING, recap)

    def _recap_worth_of(self, step: Step, goal: Goal) -> float:
        draft = self._draft
        is_work = any(each.has_results for each in draft.order[max(draft.steps[step] - 1, 0) : draft.steps[step] + 1])
        tokens = draft.total([step, *draft.pieces_of(step)])["history" if goal.measure == "history" else TOKENS]
        return tokens * (shares.RECAP_OF_WORK if is_work else shares.RECAP_OF_TALK)

    def _recap_tokens(self, goal: Goal, room: float) -> int:
        beside_words = room - min(self._words_left, goal.words) - self._draft.rules.summary.tokens
        tokens = min(self._worth_recapping, room * shares.RECAP, max(beside_words, room * shares.LEAST_RECAP))
        return int(tokens) if tokens >= _SMALLEST_RECAP and self._draft.dropped else 0

    def _result_in(self, step: Step) -> Placed | None:
        pieces = self._draft.pieces_of(step) if step not in self._draft.dropped else []
        results = (each for each in pieces if each[1].section == "tool_results" and each[1].takes_preface)
        return None if any(piece.has_recap for _, piece in pieces) else next(results, None)

    # The person's words

    def cut_words(self, goal: Goal, is_done: Callable[[], bool] | None = None) -> None:
        """The agent's reminders go. Then long messages are shortened, and the oldest go: the very first one last."""
        if goal.measure in WITH_HISTORY:
            for rung in (self._reminders, self._long_words, self._words, self._brief_words, self._first_words):
                rung.take(goal, is_done)

    def _shorten_paste(self, placed: Placed, goal: Goal) -> bool:
        """So that one large paste goes alone, and takes no history with it."""
        if not self._draft.is_sent(placed):
            return DONE
        if goal.measure in WITH_HISTORY and self._draft.size_of(placed).tokens > max(goal.words, LONG_WORDS):
            self._shorten(placed, goal.words * _OF_A_PASTE, goal)
        return LATER

    def _shorten_words(self, placed: Placed, goal: Goal) -> bool:
        tokens = self._draft.size_of(placed).tokens
        if placed[0] >= self._through:
            return LATER
        if self._draft.is_sent(placed) and tokens > LONG_WORDS:
            self._words_left -= tokens - self._shorten(placed, tokens * _OF_LONG_WORDS, goal)
        return DONE

    def _shorten(self, placed: Placed, tokens: float, goal: Goal) -> int:
        size = self._draft.size_of(placed).shrunk_to("history", max(int(tokens), _SHORTEST_WORDS))
        self._draft.edit(placed, "shortened", size, goal.reason)
        self.has_shortened_words = True
        return size.tokens

    def _queue_words(self, step: Step) -> None:
        """Put a step with words of the person's in line, now that nothing stands around them."""
        draft, tokens = self._draft, self._size_of_words(step)
        self._words_left += tokens
        if step is draft.order[0] or draft.messages[step.start].appearance == "summary":
            self._first_words.queue.append(step)
        elif any(piece.key for _, piece in draft.pieces_of(step) if piece.kind == "words"):
            self._reminders.queue.append(step)
        else:
            (self._brief_words if tokens <= _BRIEF else self._words).queue.append(step)

    def _size_of_words(self, step: Step) -> int:
        """What the person's words in a step take, with the note after them. Pins are counted apart."""
        draft, appearance = self._draft, self._draft.messages[step.start].appearance
        if appearance == "note" or (appearance == "summary" and draft.rules.summary):  # The next takes it in.
            return 0
        words = [each for each in draft.pieces_of(step) if each[1].kind == "words"]
        if step.kind == "model" or appearance == "reminder":
            size = draft.total(each for each in words if each in draft.lasting)
        else:
            has_words = draft.messages[step.start].has_words and step not in draft.dropped
            pins = draft.total(each for each in draft.pieces_of(step) if each in draft.lasting)
            size = draft.whole_size_of(step) - pins if has_words else NOTHING
        return size.tokens and size.tokens + draft.rules.notes.further_gap.tokens

    def _drop_words(self, step: Step, goal: Goal) -> bool:
        draft, tokens = self._draft, self._size_of_words(step)
        if not draft.dropped and self._words_left <= draft.rules.notes.history.upper:  # The note would take more.
            return LATER
        self._words_left -= tokens
        for placed in draft.pieces_of(step):
            if placed[1].kind == "words" and placed not in goal.spared:
                draft.release(placed)
        if step.kind == "user" and step not in draft.dropped:
            draft.drop(step, goal.reason)
        return DONE
