"""Put kept messages and notes in order, so that the user and the model still take turns.

Some chat templates, such as Mistral's and Gemma's, reject two user messages with no reply between them. Calls and
their results do not count as a reply there. So user messages that a cut brings together become one or, where they
cannot, a short message in the model's role stands between them. In a history that is to be stored they stay apart,
so that each can later be cut on its own.
"""

from dataclasses import dataclass, field

from ctxbudget.budget.writing.gaps import Gap
from ctxbudget.budget.writing.texts import Texts
from ctxbudget.core import notes
from ctxbudget.core.parts import JSON


@dataclass(slots=True)
class Slot:
    """One message to send.

    Attributes:
        source: The index of the last of the caller's messages in it, unless a note ends it.
        items: What it is joined from.
        is_own: It is the caller's message as it came.
    """

    source: int | None
    items: list[JSON] = field(default_factory=list)
    is_own: bool = False


class Layout:
    """Takes in messages and notes in order."""

    def __init__(self, texts: Texts) -> None:
        self._texts, self._fmt = texts, texts.request.fmt
        self.slots: list[Slot] = []
        self._awaits_reply = self._cut_since_user = self._can_join = self._has_user_message = False

    def add_gap(self, gap: Gap) -> None:
        """Add the turns that stand for dropped steps."""
        self._cut_since_user = True
        for turn in gap.turns:
            if not turn.is_models:
                is_last = turn is gap.turns[-1]
                note = self._fmt.note(turn.text, gap.cache_mark if is_last else None)
                if is_last and gap.stubs and gap.stubs_after is None:
                    note = self._fmt.joined([{self._fmt.content_key: gap.stubs}, note])
                self._add_note(note)
                continue
            if not self._awaits_reply:
                self._add_note(self._fmt.note(notes.USER_TURN))
            self.slots.append(Slot(None, [self._texts.model_note(turn.text)]))
            self._awaits_reply = self._can_join = False

    def add(self, index: int, item: JSON, *, is_own: bool, ends_slot: bool) -> None:
        """Add one of the caller's messages, as it came or cut. Nothing is joined after one that `ends_slot`."""
        message, slot = self._texts.request.messages[index], Slot(index, [item], is_own)
        if message.role == "user":
            is_opening = not self._has_user_message
            self._add_user(slot)
            # The opening message stays as it is, so that its place in the provider's cache outlasts every cut.
            self._can_join = not (is_opening or ends_slot)
        else:
            self.slots.append(slot)
            self._awaits_reply, self._can_join = self._awaits_reply and not message.is_plain_reply, False

    def _add_note(self, note: JSON) -> None:
        self._cut_since_user = True
        self._add_user(Slot(None, [note]))
        self._cut_since_user = True

    def _add_user(self, slot: Slot) -> None:
        last = self.slots[-1] if self._can_join and self._cut_since_user and not self._texts.for_storing else None
        if last and self._fmt.can_join(last.items[-1], slot.items[0]):
            last.source, last.is_own = slot.source, False
            last.items += slot.items
        else:
            if self._awaits_reply and self._cut_since_user:
                self.slots.append(Slot(None, [self._texts.model_note(notes.MODEL_TURN)]))
            self.slots.append(slot)
        self._awaits_reply = self._can_join = self._has_user_message = True
        self._cut_since_user = False
