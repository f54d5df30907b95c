"""Find a request's cuts by replaying its conversation.

Every earlier call of the conversation is cut in turn, as it would have been then. The cuts of those calls are
therefore made again in the same places, in any process and with nothing stored.
"""

from collections.abc import Hashable
from typing import NamedTuple

from ctxbudget.core.conversation import Conversation
from ctxbudget.core.message import Placed
from ctxbudget.core.size import NOTHING, UPPER, Caps, Size
from ctxbudget.core.steps import Step, StepReader
from ctxbudget.policies.cuts import (
    CutPrompt,
    Cuts,
    Edit,
    editing,
)
from ctxbudget.policies.cutter import Cutter, Overflow
from ctxbudget.policies.documents import is_too_large_to_cite
from ctxbudget.policies.forms.sizes import SHORTEST, least_size
from ctxbudget.policies.fresh import most_tokens
from ctxbudget.policies.intake import Intake
from ctxbudget.policies.prompt import Item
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


class Replay:
    """Takes in one step at a time, and cuts wherever a call was made.

    Args:
        head: The size of all that stands before the messages.

    Attributes:
        now, outcome, thresholds: The prompt of the latest call, what that came to, and its limits.
        questions: The current question, after the earlier ones that signed reasoning may have been written behind.
    """

    def __init__(self, rules: Rules, head: Size) -> None:
        self._reader, self._intake, self._reminders = StepReader(), Intake(rules, head), Reminders()
        self.now, self.outcome, self.thresholds = CutPrompt(self._intake.prompt, Cuts()), Outcome(), Thresholds(rules)
        self.questions: list[Question] = []
        self._measured = self.now.cuts, NOTHING  # The last cuts whose size was added up, and that less the growth.
        self._fresh_fit: _FreshFit | None = None
        self._has_old_retrieval = False
        self._stores_chunks = False

    def advance(self, conversation: Conversation, end: int) -> None:
        """Replay the calls up to that with `end` messages."""
        for step in self._reader.read(conversation, end):
            is_response = conversation.response_starts_at(step.start) and step.start not in self.now.prompt.rules.moving
            if is_response and step.start > self.outcome.position:
                self._call(conversation, step.start)
            answered = self._intake.add(step, conversation)
            self.now = CutPrompt(self.now.prompt, self.now.cuts)  # The prompt has grown, so its sums are made anew.
            self._age(answered)
            self._reminders.add(self.now.prompt, step)
        self._call(conversation, end)

    @property
    def asked(self) -> int:
        """The index of the person's newest question, or 0."""
        return self._intake.work.question

    def standing_lost(self, now: CutPrompt) -> frozenset[Hashable]:
        """What stands in the conversation, but is cut from a prompt."""
        return self._intake.work.standing.lost(now)

    def oversized(self) -> list[Placed]:
        """The newest results that have been shortened. They may grow into the room that is left."""
        edits = self.now.cuts.edits
        newest = (each for each in self._intake.work.newest() if each in edits and each[1].kind != "reply")
        return [each for each in newest if edits[each].action == "shortened"]

    def _call(self, conversation: Conversation, position: int) -> None:
        prompt, rules, previous = self.now.prompt, self.now.prompt.rules, self.outcome.position
        prompt.messages += conversation.messages[prompt.position : position]
        self.outcome = Outcome(position)
        for change in rules.room_changes:
            if previous < max(change.position, 1) <= position:
                self.thresholds = Thresholds(rules, change)
        for changed, before in rules.invalid_thinking:
            if previous < before <= position:
                self.now = self.now.without_thinking_after(changed)
        if rules.cut_point and previous < rules.cut_point.position:
            if position < rules.cut_point.position:
                return
            self.now = Cutter(self.now, self._intake.work, self.thresholds, []).repeat(rules.cut_point)
        cutter_ran = self._cut_if_due()
        if (due := self._reminders.due(prompt)) and not self._passed(self.thresholds.hard, due[1]):
            self.now = self.now.changed(reminders={**self.now.cuts.reminders, due[0]: due[1]})
            self._reminders.tokens_since = 0
        self._follow_question()
        self._follow_fresh(self.oversized() if cutter_ran else [])

    def _cut_if_due(self) -> bool:
        """Run the cutter, if a threshold is passed or something that was cut is needed again."""
        now, work, fresh = self.now, self._intake.work, Size.total(self.now.fresh.values())
        wanted_back = [each for each in work.newly_held if each in now.cuts.edits or _is_dropped(now, each)]
        over, work.newly_held = self._passed(self.thresholds.hard, fresh), []
        passages = now.prompt.rules.notes.excerpt.shrunk_to("history", now.prompt.rules.recall_tokens)
        may_bring_back = not work.responses and (now.cuts.edits or now.cuts.drops)
        crowded = (self._passed(self.thresholds.hard, fresh + passages) if may_bring_back else over) if fresh else []
        if not (wanted_back or (crowded and self._has_old_retrieval) or self._passed(self.thresholds.no_cut_below)):
            cut, overflow = None, None
        else:
            cut, overflow = Cutter(now, work, self.thresholds, wanted_back).run(crowded)
            self.now, self._has_old_retrieval = cut, self._has_old_retrieval and not crowded
        if self._stores_chunks and fresh and not overflow and UPPER in self._passed(self.thresholds.hard, fresh):
            # Later calls will have these chunks too, and so will find this cut again.
            roomier = self.thresholds.making_way_for(fresh.upper)
            if self._passed(roomier.no_cut_below):
                self.now = cut = Cutter(self.now, work, roomier, []).run([])[0]
        self.outcome = Outcome(now.prompt.position, overflow, (now.size + fresh).upper if UPPER in over else None)
        return cut is not None

    def _passed(self, caps: Caps, more: Size = NOTHING) -> list[str]:
        """The measures in which the settled prompt, with some more, is over. Most calls need not add it up."""
        cuts, size = self._measured
        if cuts is self.now.cuts and caps.allow(size + self._intake.growth + more):
            return []
        self._measured = self.now.cuts, self.now.size - self._intake.growth
        return caps.passed_by(self.now.size + more)

    def _age(self, chunks: list[Placed]) -> None:
        """Chunks that have been answered are old. If they did not all fit, and others have come, they go at once."""
        self._stores_chunks = self._stores_chunks or bool(chunks)
        if chunks and self._fresh_fit and self._fresh_fit.measures and self.now.fresh:
            now, reason = self.now, reason_for(self._fresh_fit.measures[0])
            whole = [each for each in chunks if each not in now.cuts.edits and now.sends(each)]
            edits = [editing(each, Edit(*least_size(each[1], now.prompt.rules.notes), reason)) for each in whole]
            self.now = now.after(edits, reason)
        elif chunks:
            self._has_old_retrieval = True

    # What only the call that is sent decides. Signed reasoning after it is valid only while that stays the same.

    @property
    def question(self) -> Question | None:
        """The request, while it may bring something back."""
        return self.questions[-1] if self.questions and not self.questions[-1].ended else None

    def _follow_question(self) -> None:
        """A new question may bring back passages into the room that is free, for as long as it is free."""
        now, work, rules = self.now, self._intake.work, self.now.prompt.rules
        if (question := self.question) and (not work.responses or not self._has_room_for(question.room.tokens)):
            self.questions[-1:] = [question._replace(ended=now.prompt.position)] if rules.binds_thinking else []
        is_new = work.request and not work.responses
        if is_new and (now.cuts.drops or now.cuts.edits or any(is_too_large_to_cite(now.prompt, c) for c in now.fresh)):
            tokens = rules.recall_tokens
            if not self._has_room_for(tokens):
                tokens = most_tokens(tokens, self._has_room_for)
            room = rules.notes.excerpt.shrunk_to("history", tokens)
            self.questions += [Question(work.question, room)] if tokens >= SHORTEST else []

    def _has_room_for(self, tokens: int) -> bool:
        """Whether passages of some length would fit, whether they are tools' or not."""
        sizes = (self.now.prompt.rules.notes.excerpt.shrunk_to(each, tokens) for each in ("history", "tool_results"))
        return not any(self._passed(self.thresholds.hard, size) for size in sizes)

    def _follow_fresh(self, oversized: list[Placed]) -> None:
        """Take out the reasoning after what `fresh.py` may have fitted otherwise at this call than at the last."""
        now, fresh, before = self.now, self.now.fresh, self._fresh_fit
        more = Size.total([*fresh.values(), self.question.room if self.question else NOTHING])
        over = self._passed(self.thresholds.hard, more) if fresh else []
        pieces = [next(iter(fresh)), next(reversed(fresh)), *oversized] if over else oversized
        taken = [now.size[measure] for measure in over] + ([now.prompt.position] if oversized else [])
        self._fresh_fit = _FreshFit(over, taken, pieces) if pieces else None
        if self._fresh_fit != before:
            changed = [index for each in (before, self._fresh_fit) if each for index, _ in each.pieces]
            self.now = now.without_thinking_after(min(changed))


def _is_dropped(now: CutPrompt, item: Item) -> bool:
    return isinstance(item, Step) and not now.sends(item)
