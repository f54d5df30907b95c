"""Find a request's cuts by replaying its conversation.

Every earlier call of the conversation is cut in turn, as it would have been then. The cuts of those calls are
therefore made again in the same places, in any process and with nothing stored.
"""

from dataclasses import dataclass

from ctxbudget.core.cache import Cache
from ctxbudget.core.conversation import Conversation
from ctxbudget.core.cut import Cut
from ctxbudget.core.message import Message
from ctxbudget.core.size import Size
from ctxbudget.policies.call import CallCutter, Overflow
from ctxbudget.policies.candidates import Candidates
from ctxbudget.policies.cuts import SentBefore, list_cuts
from ctxbudget.policies.draft import Draft
from ctxbudget.policies.reader import Reader
from ctxbudget.policies.rules import Rules, Thresholds

RESUMABLE_FROM = 32
"""From this many messages on, a finished replay is kept, so that the next call replays only what is new."""
_BYTES_PER_MESSAGE = 1500


@dataclass(frozen=True, slots=True)
class Decision:
    """A finished replay. Other threads may be reading it, so nothing in it is changed.

    Attributes:
        overflow: The limit that the last call cannot meet.
        room_wanted: The upper bound that the last call would have had, if the room as a hard limit made it cut.
    """

    candidates: Candidates
    cuts: tuple[Cut, ...]
    overflow: Overflow | None
    room_wanted: int | None

    @property
    def draft(self) -> Draft:
        """The request with its cuts."""
        return self.candidates.draft


finished: Cache[Decision] = Cache(32 << 20)


def decide(conversation: Conversation, head: Size, rules: Rules, reader: Reader) -> Decision | None:
    """The cuts for a conversation behind a head of tools, or None if it needs none."""
    messages = conversation.messages
    as_budgeted = not (rules.room_changes or rules.invalid_thinking or rules.cut_point)
    if as_budgeted and Thresholds(rules).quiet.allow(conversation.size + head):
        return None
    opening = [message.identity for message in messages[:RESUMABLE_FROM]]
    key = hash((rules, head, conversation.start, conversation.carries_thinking, *opening))
    decision = finished.get(key)
    if decision is None or not _leads_to(decision.draft.messages, conversation):
        decision = _Replay(Candidates(Draft(rules, head, head)), reader).run(conversation)
    elif decision.draft.call < len(messages):
        decision = _Replay(decision.candidates.copy(), reader).run(conversation, decision)
    if len(messages) >= RESUMABLE_FROM:
        finished.put(key, decision, _BYTES_PER_MESSAGE * len(messages))
    return decision if decision.overflow or decision.draft.has_cuts else None


def _leads_to(old: list[Message], conversation: Conversation) -> bool:
    """Whether replaying a conversation would pass through the state in which the replay of `old` ended."""
    new = conversation.messages
    if len(new) < len(old) or (len(new) > len(old) and not conversation.response_starts_at(len(old))):
        return False
    return old == new[: len(old)] or all(a is b or _alike(a, b) for a, b in zip(old, new, strict=False))


def _alike(old: Message, new: Message) -> bool:
    """Whether two messages differ at most in cache breakpoints, which callers move on every call."""
    same_size = (old.identity, old.role, old.size, old.core) == (new.identity, new.role, new.size, new.core)
    simple = all(piece.kind == "result" and not piece.chunks for piece in old.pieces + new.pieces)
    return same_size and simple and old.locked == new.locked


class _Replay:
    """Takes in one group at a time, and cuts wherever a call was made."""

    def __init__(self, candidates: Candidates, reader: Reader) -> None:
        self._candidates, self._draft, self._reader = candidates, candidates.draft, reader
        rules, done = self._draft.rules, self._draft.call
        self._thresholds = Thresholds(rules)
        # What is still to come, the next last.
        self._room_changes = sorted(rules.room_changes, key=lambda change: change.position)[::-1]
        self._invalid = sorted((span for span in rules.invalid_thinking if span[1] > done), key=lambda s: -s[1])
        self._cut_point = rules.cut_point if rules.cut_point and rules.cut_point.position > done else None

    def run(self, conversation: Conversation, earlier: Decision | None = None) -> Decision:
        """Replay the calls after those of an earlier decision."""
        candidates, draft, kind = self._candidates, self._draft, "fixed"
        draft.extend(conversation.messages)
        for group in conversation.groups(draft.call):
            # A call was made before each response, and may have been between two user messages.
            between_questions = group.kind == kind == "user" and not candidates.fresh.in_question
            if group.start > draft.call and (group.kind == "model" or between_questions):
                self._call(group.start)
            kind = group.kind
            candidates.add(group)
            for index in range(group.start, group.end):
                candidates.admit(index, group, from_tool=conversation.is_tool_output(index))
                for expiry in conversation.expiries.get(index, ()):
                    candidates.expire(expiry)
        before = SentBefore.of(draft)
        overflow, room_wanted = self._call(len(draft.messages))
        if earlier and earlier.draft.revision is draft.revision and not any(cut.new for cut in earlier.cuts):
            return Decision(candidates, earlier.cuts, overflow, room_wanted)
        return Decision(candidates, list_cuts(draft, before), overflow, room_wanted)

    def _call(self, position: int) -> tuple[Overflow | None, int | None]:
        candidates, draft = self._candidates, self._draft
        draft.call = position
        while self._room_changes and self._room_changes[-1].position <= position:
            self._thresholds = Thresholds(draft.rules, self._room_changes.pop())
        while self._invalid and self._invalid[-1][1] <= position:
            draft.changed_at(self._invalid.pop()[0])
        if self._cut_point:
            if position < self._cut_point.position:
                return None, None
            CallCutter(candidates, self._thresholds, self._reader).repeat_cut(self._cut_point.end)
            self._cut_point = None
        new_turn, candidates.turn.is_new = candidates.turn.is_new, False
        # A new turn after any cut may get back chunks, or messages that it is about.
        if self._thresholds.quiet.allow(draft.size) and not (new_turn and draft.has_cuts):
            return None, None
        cutter = CallCutter(candidates, self._thresholds, self._reader)
        return cutter.run(new_turn=new_turn), cutter.room_wanted
