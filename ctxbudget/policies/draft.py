"""A conversation with cuts made in it, and its size. It records decisions and makes none."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ctxbudget.core.conversation import Expiry, Group
from ctxbudget.core.cut import Action, Reason
from ctxbudget.core.message import Message, Piece
from ctxbudget.core.size import NOTHING, Size
from ctxbudget.policies.gaps import Drop, Gaps
from ctxbudget.policies.reader import Quotation
from ctxbudget.policies.rules import Rules

Placed = tuple[int, Piece]
"""A piece with the index of its message. Equal messages share their pieces, so a piece alone does not say."""

PRESENT, DROPPED, HIDDEN = 0, 1, 2
"""What became of a message. A hidden one is sent, but the server no longer shows it to the model."""
_SEPARATOR = Size.of("history", 8, 10)
"""The blank line and the label before each text that a note carries."""


class Edit(NamedTuple):
    """What became of a piece, and at which call. The action is None for a chunk that went with its result."""

    action: Action | None
    size: Size
    reason: Reason
    call: int


@dataclass(slots=True)
class Draft:
    """The request as it would be sent at one call of the replay.

    Attributes:
        size: All that would be sent.
        fixed: The part of it that is the head, or in messages that are never dropped.
        call: How many messages the call has.
        sizes: That of each message with its edits, also once it is dropped.
        states: PRESENT, DROPPED or HIDDEN for each message.
        outliving: Pieces that stay when their message is dropped, in order.
        demoted: Pinned text and memory that counts as history.
        brought_back: The messages that each such piece quotes.
        signed: The messages whose reasoning any earlier change would make invalid.
        thinking_removed: The call at which each message lost its reasoning.
        summary, record: What is set aside for those.
        revision: A new object after each cut. What is worked out from the cuts can be cached under it.
    """

    rules: Rules
    size: Size
    fixed: Size
    call: int = 0
    messages: list[Message] = field(default_factory=list)
    sizes: list[Size] = field(default_factory=list)
    states: bytearray = field(default_factory=bytearray)
    edits: dict[Placed, Edit] = field(default_factory=dict)
    gaps: Gaps = field(default_factory=Gaps)
    outliving: dict[Placed, None] = field(default_factory=dict)
    demoted: set[Placed] = field(default_factory=set)
    brought_back: dict[Placed, tuple[Quotation, ...]] = field(default_factory=dict)
    signed: list[int] = field(default_factory=list)
    thinking_removed: dict[int, int] = field(default_factory=dict)
    summary: Size = NOTHING
    record: Size = NOTHING
    has_shortened_words: bool = False
    revision: object = field(default_factory=object)

    def copy(self) -> "Draft":
        """One that can be changed without changing this."""
        return replace(
            self,
            sizes=self.sizes.copy(),
            states=self.states.copy(),
            edits=self.edits.copy(),
            gaps=self.gaps.copy(),
            outliving=self.outliving.copy(),
            demoted=self.demoted.copy(),
            brought_back=self.brought_back.copy(),
            signed=self.signed.copy(),
            thinking_removed=self.thinking_removed.copy(),
        )

    @property
    def has_cuts(self) -> bool:
        """Whether it differs from the conversation."""
        return bool(self.edits or self.gaps.drops or self.thinking_removed)

    def size_of(self, placed: Placed) -> Size:
        """A piece's size now."""
        edit = self.edits.get(placed)
        return edit.size if edit else self._whole_size(placed)

    def _whole_size(self, placed: Placed) -> Size:
        return placed[1].size.moved_to("history") if placed in self.demoted else placed[1].size

    def counts(self, placed: Placed) -> bool:
        """Whether a piece is still part of `size`: it has not gone with its message or its result."""
        edit = self.edits.get(placed)
        return self.states[placed[0]] == PRESENT and (edit is None or edit.action is not None)

    def has_text(self, placed: Placed) -> bool:
        """Whether a piece is sent, whole or shortened."""
        edit = self.edits.get(placed)
        return self.states[placed[0]] == PRESENT and (edit is None or edit.action == "shortened")

    def is_carried(self, placed: Placed) -> bool:
        """Whether a piece has outlived its message, so that a note carries it."""
        return self.states[placed[0]] == DROPPED and placed in self.outliving

    def size_of_all(self, pieces: list[Placed]) -> Size:
        """The size of those of some pieces that still count."""
        return Size.total([self.size_of(placed) for placed in pieces if self.counts(placed)])

    def size_of_outliving(self, pieces: list[Placed]) -> Size:
        """The size of those of some pieces that outlive their message."""
        return Size.total([self.size_of(placed) for placed in pieces if placed in self.outliving])

    def protected(self) -> list[Placed]:
        """The pinned text and memory of user messages that outlives them."""
        return [placed for placed in self.outliving if placed[1].kind != "words"]

    def largest_first(self, pieces: list[Placed]) -> list[Placed]:
        """Pieces within a factor of two in size count as equal, and then the oldest is first."""
        return sorted(pieces, key=lambda placed: (-self.size_of(placed).tokens.bit_length(), placed[0]))

    def extend(self, messages: list[Message]) -> None:
        """Make room for the messages by which the conversation has grown. They count once they are admitted."""
        self.sizes += [message.size for message in messages[len(self.messages) :]]
        self.states += bytes(len(messages) - len(self.messages))
        self.messages = messages

    def admit(self, index: int, *, droppable: bool) -> None:
        """Count the next message."""
        message = self.messages[index]
        self.size += message.size
        if not droppable:
            self.fixed += message.core
        for piece in message.pieces if message.traits.marked else ():
            if piece.kind in ("pinned", "memory") and message.role == "system":
                self.fixed += piece.size
            elif piece.kind in ("pinned", "memory"):
                self.let_outlive((index, piece))
        if self.rules.binds_thinking and message.traits.thinking:
            self.signed.append(index)

    def expire(self, expiry: Expiry) -> None:
        """Stop counting a message, or its reasoning, that the model no longer reads."""
        index, change, _, hidden = expiry
        if hidden:
            message = self.messages[index]
            self.size -= self.sizes[index]
            self.fixed -= message.core + Size.total(each.size for each in message.pieces if each.key)
            self.states[index], self.revision = HIDDEN, object()
        elif index not in self.thinking_removed:
            self._resize(index, change)

    def demote(self, placed: Placed) -> None:
        """Count pinned text or memory as history from now on."""
        before = self.size_of(placed)
        self.demoted.add(placed)
        self._resize_piece(placed, self.size_of(placed) - before)

    def let_outlive(self, placed: Placed) -> None:
        """Keep a piece when its message is dropped."""
        self.outliving[placed] = None

    def stop_carrying(self, placed: Placed) -> None:
        """Let a piece go with its message."""
        if self.is_carried(placed):
            self.size -= self.size_of(placed) + _SEPARATOR
            self.changed_at(placed[0])
        self.outliving.pop(placed, None)

    def edit(self, placed: Placed, action: Action | None, size: Size, reason: Reason) -> None:
        """Cut a piece down to a size. Cutting a result takes the chunks inside it too."""
        index, piece = placed
        self._resize_piece(placed, size - self.size_of(placed))
        self.edits[placed] = Edit(action, size, reason, self.call)
        for chunk in piece.chunks:
            self.edit((index, chunk), None, NOTHING, reason)
        self.changed_at(index)

    def put_back(self, placed: Placed) -> None:
        """Undo the cut of a piece."""
        self.edit(placed, None, self._whole_size(placed), "room")
        del self.edits[placed]

    def bring_back(self, index: int, quoted: tuple[Quotation, ...], size: Size) -> Placed:
        """Put dropped messages beside a message."""
        placed = index, Piece("brought back", "history", size)
        self.brought_back[placed] = quoted
        self._resize(index, size)
        self.changed_at(index)
        return placed

    def drop(self, group: Group, reason: Reason) -> None:
        """Drop a group. System messages inside it stay, and some of its pieces are carried."""
        self.size += self.gaps.drop(group, Drop(reason, self.call), self.rules.notes)
        for index in range(group.start, group.end):
            message = self.messages[index]
            if message.role not in ("system", "fixed"):
                self.states[index] = DROPPED
                self.size -= self.sizes[index]
                for placed in self._outliving_in(index):
                    self.size += self.size_of(placed) + _SEPARATOR
        # The record is spread over all gaps, and the summary moves to the last.
        self.changed_at(self.gaps.first_start if self.record or self.summary else group.start)

    def restore(self, group: Group) -> None:
        """Undo the drop of a user message."""
        self.size += self.gaps.restore(group, self.rules.notes)
        for index in range(group.start, group.end):
            self.states[index] = PRESENT
            self.size += self.sizes[index]
            for placed in self._outliving_in(index):
                self.size -= self.size_of(placed) + _SEPARATOR
        self.changed_at(group.start)

    def reserve(self, summary: Size, record: Size) -> None:
        """Set aside this much for a summary and for a record."""
        if (summary, record) != (self.summary, self.record):
            self.size += summary + record - self.summary - self.record
            self.summary, self.record = summary, record
            self.changed_at(self.gaps.first_start if self.gaps.drops else 0)

    def changed_at(self, index: int) -> None:
        """Note a change in a message, and take out the signed reasoning after it, which is now invalid."""
        self.revision = object()
        while self.signed and self.signed[-1] > index:
            later = self.signed.pop()
            self.thinking_removed[later] = self.call
            self._resize(later, -self.messages[later].traits.thinking)

    def _resize(self, index: int, change: Size) -> None:
        self.sizes[index] += change
        if self.states[index] == PRESENT:
            self.size += change

    def _resize_piece(self, placed: Placed, change: Size) -> None:
        self._resize(placed[0], change)
        if self.is_carried(placed):
            self.size += change

    def _outliving_in(self, index: int) -> list[Placed]:
        return [(index, piece) for piece in self.messages[index].pieces if (index, piece) in self.outliving]
