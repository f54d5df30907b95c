"""Find a request's cuts by replaying its conversation.

Every earlier call of the conversation is cut in turn, as it would have been then. The cuts of those calls are
therefore made again in the same places, in any process and with nothing stored.
"""

import functools
from typing import NamedTuple

from ctxbudget.core.authorship import NOT_A_QUESTION
from ctxbudget.core.conversation import Conversation, Expiry
from ctxbudget.core.message import Placed
from ctxbudget.core.size import UPPER, Size
from ctxbudget.core.steps import Step, StepReader
from ctxbudget.policies import shares
from ctxbudget.policies.cutter import Cutter, Overflow
from ctxbudget.policies.draft import Draft, Question
from ctxbudget.policies.forms.sizes import SHORTEST, least_size
from ctxbudget.policies.fresh import most_tokens
from ctxbudget.policies.history import LONG_WORDS
from ctxbudget.policies.ladder import Ladder, largest_first
from ctxbudget.policies.rules import Rules, Thresholds, reason_for
from ctxbudget.policies.working_set import WorkingSet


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
        overflow: The limit that the latest call cannot meet.
        room_wanted: The upper bound that the latest call would have had, if the room as a hard limit made it cut.
    """

    def __init__(self, rules: Rules, head: Size) -> None:
        self.draft, self.thresholds = Draft(rules, head), Thresholds(rules)
        self.overflow: Overflow | None = None
        self.room_wanted: int | None = None
        self._rules, self._reader = rules, StepReader()
        self._work, self._ladder = WorkingSet(self.draft), Ladder(self.draft)
        self._patterns: set[bytes] = set()  # Those of the captions and reminders so far.
        self._chunks: dict[str, list[Placed]] = {"user": [], "model": []}  # The fresh ones, by their kind of step.
        self._fresh_fit: _FreshFit | None = None
        self._pins: dict[bytes, Size] = {}
        self._since_pins = 0

    def advance(self, conversation: Conversation, end: int) -> None:
        """Replay the calls up to that with `end` messages."""
        self.draft.messages += conversation.messages[len(self.draft.messages) : end]
        for step in self._reader.read(conversation, end):
            if step.start > self.draft.position and conversation.response_starts_at(step.start):
                self._call(step.start)
            self._admit(step, conversation)
            for index in step.indexes if conversation.expiries else ():
                for expiry in conversation.expiries.get(index, ()):
                    self._expire(expiry)
        self._call(end)

    def oversized(self) -> list[Placed]:
        """The newest results that have been shortened. They may grow into the room that is left."""
        edits = self.draft.edits
        newest = (each for each in self._work.newest() if each in edits and each[1].kind != "reply")
        return [each for each in newest if edits[each].action == "shortened"]

    # Taking in a step

    def _admit(self, step: Step, conversation: Conversation) -> None:
        draft, work, ladder = self.draft, self._work, self._ladder
        message = draft.messages[step.start]
        protected = [use for use in (*step.uses, *step.answers) if use.call.name in self._rules.protected_tools]
        step.locked |= bool(protected)
        draft.admit(step)
        opens_with_reminder = message.appearance == "reminder" and not work.request
        if step.kind == "model":
            self._age_chunks("model")
            work.add_response(step)
        elif step.kind == "user" and (message.appearance not in NOT_A_QUESTION or opens_with_reminder):
            if work.responses:
                self._age_chunks("user")
            work.add_question(step)
        if step.kind != "fixed":
            ladder.history.steps.queue.append(step)
        never_cut = {placed for use in protected for placed in use.pieces}
        for index in step.indexes:
            message = draft.messages[index]
            if step.locked or message.role in ("system", "fixed"):
                work.fixed += message.core
            self._since_pins += message.size.tokens
            for piece in message.pieces:
                if (index, piece) in never_cut or (message.role == "system" and piece.kind != "chunk"):
                    work.fix((index, piece))
                else:
                    self._admit_piece((index, piece), step, conversation.is_tool_output(index))
                if piece.kind == "pinned":
                    self._pins[piece.key], self._since_pins = piece.size, 0

    def _admit_piece(self, placed: Placed, step: Step, is_output: bool) -> None:
        """Put a piece in line on its rung."""
        draft, ladder, (index, piece) = self.draft, self._ladder, placed
        chunks = [(index, chunk) for chunk in piece.chunks] or ([placed] if piece.section == "retrieval" else [])
        for chunk in chunks:
            self._add_chunk(chunk, step)
        if piece.kind in ("pinned", "memory"):
            draft.lasting[placed] = None
        elif piece.kind == "arguments":
            ladder.arguments.queue.append(placed)
        elif piece.kind == "words" and (piece.key or not is_output):
            self._admit_words(placed, step)
        elif placed not in chunks and piece.kind != "reply":
            ladder.results.queue.append(placed)

    def _admit_words(self, placed: Placed, step: Step) -> None:
        """The person's words outlive their step. So does a caption or a reminder, the first time that it comes."""
        key = placed[1].key
        if key in self._patterns:
            return
        if key:
            self._patterns.add(key)
        elif step.kind == "model":
            self._work.add_words(placed)
        if key or step.kind == "model":
            self.draft.lasting[placed] = None
        if placed[1].size.tokens > LONG_WORDS:
            self._ladder.history.pastes.queue.append(placed)

    def _add_chunk(self, placed: Placed, step: Step) -> None:
        """Those of the system prompt are fresh for good. One that is smaller than its note is never cut."""
        draft, least = self.draft, least_size(placed[1], self._rules.notes)[1]
        if least.tokens <= placed[1].size.tokens:
            draft.fresh[placed] = placed[1].size - least
            draft.aside += draft.fresh[placed]
        if draft.order:
            self._chunks["model" if step.kind == "model" else "user"].append(placed)

    def _age_chunks(self, kind: str) -> None:
        """Chunks that have been answered are old. If they did not all fit while they were fresh, they go at once."""
        draft, chunks, self._chunks[kind] = self.draft, self._chunks[kind], []
        for placed in chunks:
            if self._fresh_fit and self._fresh_fit.measures and placed in draft.fresh:
                draft.edit(placed, *least_size(placed[1], self._rules.notes), reason_for(self._fresh_fit.measures[0]))
            else:
                draft.settle(placed)
                self._ladder.retrieval.queue.append(placed)

    def _expire(self, expiry: Expiry) -> None:
        """Apply a change that the conversation itself brings about."""
        draft, index, piece = self.draft, expiry.message, expiry.piece
        if piece is None:
            message = draft.messages[index]
            pins = Size.total(each.size for each in message.pieces if each.kind != "chunk")
            if expiry.hidden:
                self._work.fixed -= message.core + pins
            draft.expire(expiry)
        elif piece.kind == "memory":
            draft.demote((index, piece))
            self._ladder.superseded.append((index, piece))
        else:  # A pin that repeats an earlier one.
            draft.demote((index, piece))
            draft.release((index, piece))
            self._ladder.results.queue.appendleft((index, piece))

    # One call

    def _call(self, position: int) -> None:
        draft, rules, work, previous = self.draft, self._rules, self._work, self.draft.position
        draft.position, self.overflow = position, None
        for change in rules.room_changes:
            if previous < max(change.position, 1) <= position:
                self.thresholds = Thresholds(rules, change)
        for after, before in rules.invalid_thinking:
            if previous < before <= position:
                draft.unsign_after(after)
        if rules.cut_point and previous < rules.cut_point.position:
            if position < rules.cut_point.position:
                return
            self._cutter().repeat_cut(rules.cut_point.end)
        over = self.thresholds.hard.passed_by(draft.size)
        self.room_wanted = draft.size.upper if UPPER in over else None
        is_quiet = self.thresholds.quiet.allow(draft.settled) and not (over and self._ladder.retrieval.queue)
        if not is_quiet or work.wanted_back:
            self._limit_pins()
            self.overflow = self._cutter().run()
        self._remind()
        self._follow_question()
        self._follow_fresh([] if is_quiet else self.oversized())

    def _cutter(self) -> Cutter:
        return Cutter(self.draft, self._work, self._ladder, self.thresholds)

    def _limit_pins(self) -> None:
        """Pins and memory of earlier messages that pass their share or their ceiling become ordinary words."""
        draft, request = self.draft, self._work.request
        earlier = [each for each in self._work.pins() if request and each[0] < request[0].start]
        tokens, most = draft.total(earlier).tokens, self.thresholds.soft_room * shares.PINS
        goal = most / 2 if tokens > most else most  # Well below, so that this is rare.
        for placed in largest_first(earlier):
            if tokens > goal or placed[1].section in self.thresholds.hard.passed_by(draft.size):
                tokens -= placed[1].size.tokens
                draft.release(placed)
                draft.demote(placed)
                self._ladder.history.pastes.queue.append(placed)

    def _remind(self) -> None:
        """Repeat pinned text at the end of a call, once enough has followed its last copy and if there is room."""
        draft, every = self.draft, self._rules.remind_every
        if not (every and self._pins and draft.order) or self._since_pins < every:
            return
        newest = draft.order[-1]
        is_programs = any(draft.messages[index].traits.programs_calls for index in newest.indexes)
        if is_programs or any(use.is_open for use in newest.uses):  # A server's tool waits, and takes only results.
            return
        index, size = newest.end - 1, Size.total(self._pins.values()).moved_to("history")
        size += self._rules.notes.history + self._rules.notes.further_gap * len(self._pins)
        if draft.messages[index].role in ("user", "results") and self.thresholds.hard.allow(draft.settled + size):
            draft.grow(index, size)
            draft.reminders[index], self._since_pins = size, 0

    def _follow_question(self) -> None:
        """A new question may bring back dropped messages into the room that is free, for as long as it is free."""
        draft, work, hard = self.draft, self._work, self.thresholds.hard
        if draft.question and not (work.responses and hard.allow(draft.settled + draft.question.room)):
            # What it brought back goes now, and the reasoning that was written behind that is then invalid.
            ended = (*draft.past_questions, (draft.question, draft.position))
            draft.past_questions = [each for each in ended if draft.signed and draft.signed[0] < each[1]]
            draft.question = None
        if work.request and not work.responses and (draft.dropped or self._ladder.history.has_shortened_words):
            sized = functools.partial(self._rules.notes.excerpt.shrunk_to, "history")
            if not hard.allow(draft.settled + sized(tokens := self._rules.recall_tokens)):
                tokens = most_tokens(tokens, lambda tokens: hard.allow(draft.settled + sized(tokens)))
            draft.question = Question(work.request[-1].start, sized(tokens)) if tokens >= SHORTEST else None

    def _follow_fresh(self, oversized: list[Placed]) -> None:
        """Take out the reasoning after what `fresh.py` may have fitted otherwise at this call than at the last."""
        draft, before = self.draft, self._fresh_fit
        size = draft.size + draft.question.room if draft.question else draft.size
        over = self.thresholds.hard.passed_by(size) if draft.fresh else []
        pieces = [next(iter(draft.fresh)), next(reversed(draft.fresh)), *oversized] if over else oversized
        left = [draft.settled[measure] for measure in over] + ([draft.position] if oversized else [])
        self._fresh_fit = _FreshFit(over, left, pieces) if pieces else None
        if self._fresh_fit != before:
            draft.unsign_after(min(index for each in (before, self._fresh_fit) if each for index, _ in each.pieces))
