"""Find a request's cuts by replaying its conversation.

Every earlier call of the conversation is cut in turn, as it would have been then. The cuts of those calls are
therefore made again in the same places, in any process and with nothing stored.
"""

import functools
from dataclasses import replace
from typing import NamedTuple

from ctxbudget.core.conversation import Conversation
from ctxbudget.core.message import Placed
from ctxbudget.core.size import NOTHING, UPPER, Caps, Size
from ctxbudget.core.steps import Step, StepReader
from ctxbudget.policies.cuts import Cuts, Edit, after, editing, fresh_chunks, is_sent, size_of, without_thinking_after
from ctxbudget.policies.cutter import Cutter, Overflow
from ctxbudget.policies.forms.sizes import SHORTEST, least_size
from ctxbudget.policies.fresh import most_tokens
from ctxbudget.policies.intake import Intake
from ctxbudget.policies.prompt import Item, Prompt
from ctxbudget.policies.reminders import Reminders
from ctxbudget.policies.rules import Rules, Thresholds, reason_for


class Question(NamedTuple):
    """A user message, and the free room into which it may bring back what was cut.

    Attributes:
        ended: The call at which what it brought back went again, or 0 while that is sent.
    """

    message: int
    room: Size
    ended: int = 0


class Outcome(NamedTuple):
    """What a call came to, besides its cuts.

    Attributes:
        position: The number of its messages.
        overflow: The limit that it cannot meet.
        room_wanted: The upper bound that it would have had, if the room as a hard limit made it cut.
    """

    position: int = 0
    overflow: Overflow | None = None
    room_wanted: int | None = None


class _FreshFit(NamedTuple):
    """All that decides how fresh content is fitted, at a call at which it may not fit whole."""

    measures: list[str]
    taken: list[int]
    pieces: list[Placed]


class _Measured(NamedTuple):
    """The settled size of the prompt when it was last added up, with which cuts, and how far it had grown by then."""

    size: Size
    cuts: Cuts
    position: int
    growth: Size


class Replay:
    """Takes in one step at a time, and cuts wherever a call was made.

    Args:
        head: The size of all that stands before the messages.

    Attributes:
        cuts, outcome, thresholds: Those of the latest call.
        questions: The current question, after the earlier ones that signed reasoning may have been written behind.
    """

    def __init__(self, rules: Rules, head: Size) -> None:
        self._reader, self._intake, self._reminders = StepReader(), Intake(rules, head), Reminders()
        self.cuts, self.outcome, self.thresholds = Cuts(), Outcome(), Thresholds(rules)
        self.questions: list[Question] = []
        self._measured = _Measured(head, self.cuts, 0, head)
        self._fresh_fit: _FreshFit | None = None
        self._has_old_retrieval = False

    @property
    def prompt(self) -> Prompt:
        """The conversation so far."""
        return self._intake.prompt

    def advance(self, conversation: Conversation, end: int) -> None:
        """Replay the calls up to that with `end` messages."""
        for step in self._reader.read(conversation, end):
            if step.start > self.outcome.position and conversation.response_starts_at(step.start):
                self._call(conversation, step.start)
            if answered := self._intake.add(step, conversation):
                self._age(answered)
            self._reminders.add(self.prompt, step)
        self._call(conversation, end)

    def oversized(self) -> list[Placed]:
        """The newest results that have been shortened. They may grow into the room that is left."""
        edits = self.cuts.edits
        newest = (each for each in self._intake.work.newest() if each in edits and each[1].kind != "reply")
        return [each for each in newest if edits[each].action == "shortened"] if edits else []

    def _call(self, conversation: Conversation, position: int) -> None:
        prompt, rules, previous = self.prompt, self.prompt.rules, self.outcome.position
        prompt.messages += conversation.messages[prompt.position : position]
        self.outcome = Outcome(position)
        for change in rules.room_changes:
            if previous < max(change.position, 1) <= position:
                self.thresholds = Thresholds(rules, change)
        for changed, before in rules.invalid_thinking:
            if previous < before <= position:
                self.cuts = without_thinking_after(prompt, self.cuts, changed)
        if rules.cut_point and previous < rules.cut_point.position:
            if position < rules.cut_point.position:
                return
            (cutter := self._cutter([])).repeat_cut(rules.cut_point.end)
            self.cuts = cutter.cuts
        has_cut = self._cut_if_due()
        if (due := self._reminders.due(prompt)) and not self._passed(self.thresholds.hard, due[1]):
            self.cuts = replace(self.cuts, reminders={**self.cuts.reminders, due[0]: due[1]})
            self._reminders.tokens_since = 0
        self._follow_question()
        self._follow_fresh(self.oversized() if has_cut else [])

    def _cut_if_due(self) -> bool:
        """Run the cutter, if a threshold is passed or something that was cut is needed again."""
        work, fresh = self._intake.work, self._fresh_size()
        wanted_back, work.newly_held = [each for each in work.newly_held if self._is_cut(each)], []
        over = self._passed(self.thresholds.hard, fresh)
        if UPPER in over:
            self.outcome = self.outcome._replace(room_wanted=(self._size() + fresh).upper)
        if not (wanted_back or (over and self._has_old_retrieval) or self._passed(self.thresholds.no_cut_below)):
            return False
        cutter = self._cutter(wanted_back)
        self.outcome = self.outcome._replace(overflow=cutter.run())
        self.cuts, self._has_old_retrieval = cutter.cuts, self._has_old_retrieval and not (over and fresh)
        self._measured = _Measured(cutter.size, self.cuts, self.prompt.position, self._intake.growth)
        return True

    def _cutter(self, wanted_back: list[Item]) -> Cutter:
        return Cutter(self.prompt, self._intake.work, self.thresholds, self.cuts, self._size(), wanted_back)

    def _is_cut(self, item: Item) -> bool:
        return self.cuts.has_dropped(item) if isinstance(item, Step) else item in self.cuts.edits

    def _age(self, chunks: list[Placed]) -> None:
        """Chunks that have been answered are old. If they did not all fit while they were fresh, they go at once."""
        prompt, cuts = self.prompt, self.cuts
        if not (self._fresh_fit and self._fresh_fit.measures):
            self._has_old_retrieval = True
            return
        reason = reason_for(self._fresh_fit.measures[0])
        whole = [each for each in chunks if each not in cuts.edits and is_sent(prompt, cuts, each)]
        moves = [editing(each, Edit(*least_size(each[1], prompt.rules.notes), reason)) for each in whole]
        self.cuts = after(prompt, cuts, moves, reason)

    # The size of the prompt. Most calls are far from any limit, and need not add it up.

    def _passed(self, caps: Caps, more: Size = NOTHING) -> list[str]:
        """The measures in which the settled prompt, with some more, is over."""
        last = self._measured
        if last.cuts is self.cuts and caps.allow(last.size + self._intake.growth - last.growth + more):
            return []
        return caps.passed_by(self._size() + more)

    def _size(self) -> Size:
        prompt, last = self.prompt, self._measured
        if last.cuts is not self.cuts or last.position != prompt.position:
            self._measured = _Measured(size_of(prompt, self.cuts), self.cuts, prompt.position, self._intake.growth)
        return self._measured.size

    def _fresh_size(self) -> Size:
        return Size.total(fresh_chunks(self.prompt, self.cuts).values()) if self.prompt.fresh else NOTHING

    # What only the call that is sent decides. Signed reasoning after it is valid only while that stays the same.

    @property
    def question(self) -> Question | None:
        """The request, while it may bring something back."""
        return self.questions[-1] if self.questions and not self.questions[-1].ended else None

    def _follow_question(self) -> None:
        """A new question may bring back dropped messages into the room that is free, for as long as it is free."""
        prompt, work, hard, cuts = self.prompt, self._intake.work, self.thresholds.hard, self.cuts
        if (question := self.question) and (not work.responses or self._passed(hard, question.room)):
            self.questions[-1:] = [question._replace(ended=prompt.position)] if prompt.rules.binds_thinking else []
        if (
            work.request
            and not work.responses
            and (cuts.drops or any(piece.kind == "words" for _, piece in cuts.edits))
        ):
            sized = functools.partial(prompt.rules.notes.excerpt.shrunk_to, "history")
            if self._passed(hard, sized(tokens := prompt.rules.recall_tokens)):
                tokens = most_tokens(tokens, lambda tokens: hard.allow(self._size() + sized(tokens)))
            self.questions += [Question(work.request[-1].start, sized(tokens))] if tokens >= SHORTEST else []

    def _follow_fresh(self, oversized: list[Placed]) -> None:
        """Take out the reasoning after what `fresh.py` may have fitted otherwise at this call than at the last."""
        prompt, before = self.prompt, self._fresh_fit
        fresh = fresh_chunks(prompt, self.cuts) if prompt.fresh else {}
        more = Size.total([*fresh.values(), self.question.room if self.question else NOTHING])
        over = self._passed(self.thresholds.hard, more) if fresh else []
        pieces = [next(iter(fresh)), next(reversed(fresh)), *oversized] if over else oversized
        taken = [self._size()[measure] for measure in over] + ([prompt.position] if oversized else [])
        self._fresh_fit = _FreshFit(over, taken, pieces) if pieces else None
        if self._fresh_fit != before:
            first = min(index for each in (before, self._fresh_fit) if each for index, _ in each.pieces)
            self.cuts = without_thinking_after(prompt, self.cuts, first)
