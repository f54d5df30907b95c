"""A conversation with cuts made in it, and its size. It records decisions and makes none."""

import copy
from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace
from typing import NamedTuple

from ctxbudget.core.conversation import Expiry
from ctxbudget.core.cut import Action, Reason
from ctxbudget.core.message import Message, Placed
from ctxbudget.core.size import NOTHING, Size
from ctxbudget.core.steps import Step
from ctxbudget.policies.rules import CutPoint, Rules

Item = Step | Placed
"""What can be cut. In a sum of items a step stands for its core, without its pieces."""
_SEPARATOR = Size.of("history", 8, 10)
"""The blank line and the label before each text that a note carries."""


class Edit(NamedTuple):
    """What became of a piece, at the call with `position` messages. A chunk that went with its result has no action."""

    action: Action | None
    size: Size
    reason: Reason
    position: int


class Question(NamedTuple):
    """A user message, and the free room into which it may bring back dropped ones."""

    message: int
    room: Size


@dataclass(slots=True, eq=False)
class Draft:
    """The request as it would be sent at the call with `position` messages.

    Attributes:
        size: All that would be sent.
        sizes: That of each message with its edits, also once it is dropped.
        steps: Those that can be dropped, each with its place in `order`.
        dropped_messages: Those of the `dropped` steps. `gone` also has those that the server no longer shows.
        lasting: Pieces that stay when their message is dropped. A note then carries them.
        demoted: Pinned text and memory that counts as history.
        fresh: The newest retrieval, with what each chunk takes beyond its note. `aside` is their sum.
        signed: The messages whose reasoning any earlier change would make invalid.
        unsigned: Those that have lost their reasoning so.
        openers: Responses that must stay the first of their turn, each with the message at which that turn ends.
        reminders: The messages after which pinned text is repeated.
        question: The request, while it may bring messages back. `brought_back` has the text of each by its index.
        past_questions: Those that might have done so before signed reasoning, each with the call at which that ended.
        summary, recap: What is set aside for those. `host` is the result that the recap heads.
        cut_points: Each time that history was dropped.
        revision: A hash of the cuts, under which what is written from them can be cached.
        last_changed: The index of the last message that they touch.
        changed_at_call: The `position` of the latest cut. What is written may depend on any message before it.
        refitted: The pieces that `fresh.py` has edited. None of the above covers them.
    """

    rules: Rules
    size: Size
    position: int = 0
    messages: list[Message] = field(default_factory=list)
    sizes: list[Size] = field(default_factory=list)
    order: list[Step] = field(default_factory=list)
    steps: dict[Step, int] = field(default_factory=dict)
    edits: dict[Placed, Edit] = field(default_factory=dict)
    dropped: dict[Step, Reason] = field(default_factory=dict)
    dropped_messages: set[int] = field(default_factory=set)
    gone: set[int] = field(default_factory=set)
    lasting: dict[Placed, None] = field(default_factory=dict)
    demoted: set[Placed] = field(default_factory=set)
    fresh: dict[Placed, Size] = field(default_factory=dict)
    aside: Size = NOTHING
    signed: list[int] = field(default_factory=list)
    unsigned: set[int] = field(default_factory=set)
    openers: dict[Step, int] = field(default_factory=dict)
    reminders: dict[int, Size] = field(default_factory=dict)
    question: Question | None = None
    past_questions: list[tuple[Question, int]] = field(default_factory=list)
    brought_back: dict[int, str] = field(default_factory=dict)
    summary: Size = NOTHING
    recap: Size = NOTHING
    host: Placed | None = None
    cut_points: list[CutPoint] = field(default_factory=list)
    revision: int = 0
    last_changed: int = 0
    changed_at_call: int = 0
    first_dropped: int = 0
    refitted: list[Placed] = field(default_factory=list)

    def copy(self) -> "Draft":
        """One that can be changed without changing this."""
        values = ((each.name, getattr(self, each.name)) for each in fields(self))
        return replace(self, **{name: copy.copy(value) for name, value in values if type(value) in (list, dict, set)})

    @property
    def has_changes(self) -> bool:
        """Whether it differs from the conversation."""
        return bool(self.edits or self.dropped or self.unsigned or self.reminders)

    def has_cuts_of(self, other: "Draft") -> bool:
        """Whether another draft of this conversation has the same cuts."""
        mine, theirs = ({each: draft.edits.get(each, ())[:2] for each in draft.refitted} for draft in (self, other))
        return self.revision == other.revision and mine == theirs

    @property
    def settled(self) -> Size:
        """The size without fresh retrieval, which gets the room that this leaves."""
        return self.size - self.aside

    def size_of(self, placed: Placed) -> Size:
        """A piece's size now."""
        edit = self.edits.get(placed)
        return edit.size if edit else placed[1].size.moved_to("history") if placed in self.demoted else placed[1].size

    def is_sent(self, item: Item) -> bool:
        """Whether a step or a piece is part of `size`: it has not gone with its step or its result."""
        if isinstance(item, Step):
            return item not in self.dropped
        edit = self.edits.get(item)
        return (item[0] not in self.gone or item in self.lasting) and (edit is None or edit.action is not None)

    def core_of(self, step: Step) -> Size:
        """The size of a step without its pieces and its reasoning."""
        return Size.total([self.messages[index].core for index in self._droppable(step)])

    def total(self, items: Iterable[Item]) -> Size:
        """The size of those of some items that are sent."""
        sent = filter(self.is_sent, items)
        return Size.total([self.core_of(each) if isinstance(each, Step) else self.size_of(each) for each in sent])

    def whole_size_of(self, step: Step) -> Size:
        """The size of a step with its edits."""
        return Size.total(self.sizes[step.start : step.end])

    def pieces_of(self, step: Step) -> list[Placed]:
        """Those of all its messages."""
        return [(index, piece) for index in step.indexes for piece in self.messages[index].pieces]

    def admit(self, step: Step) -> None:
        """Count the next step."""
        self.sizes += [message.size for message in self.messages[len(self.sizes) : step.end]]
        self.size += self.whole_size_of(step)
        if self.rules.binds_thinking:
            self.signed += [index for index in step.indexes if self.messages[index].traits.thinking]
        if step.kind != "fixed":
            self.steps[step] = len(self.order)
            self.order.append(step)

    def expire(self, expiry: Expiry) -> None:
        """Stop counting a message, or its reasoning, that the model no longer reads."""
        if expiry.hidden:
            for piece in self.messages[expiry.message].pieces:
                self.settle((expiry.message, piece))
            self.size -= self.sizes[expiry.message]
            self.gone.add(expiry.message)
        elif expiry.message not in self.unsigned:
            self.grow(expiry.message, expiry.change)

    def grow(self, index: int, change: Size) -> None:
        """Change the size of a message."""
        self.sizes[index] += change
        if index not in self.gone:
            self.size += change

    def settle(self, placed: Placed) -> None:
        """Count a chunk with the rest from now on, if it was fresh."""
        self.aside -= self.fresh.pop(placed, NOTHING)

    def demote(self, placed: Placed) -> None:
        """Count pinned text or memory as history from now on."""
        before = self.size_of(placed)
        self.demoted.add(placed)
        self._grow_piece(placed, self.size_of(placed) - before)

    def release(self, placed: Placed) -> None:
        """Let a lasting piece go with its message."""
        if placed in self.lasting and placed[0] in self.gone:
            self.size -= self.size_of(placed) + _SEPARATOR
            self._changed(placed[0], "released", placed[1].span)
        self.lasting.pop(placed, None)

    def edit(self, placed: Placed, action: Action | None, size: Size, reason: Reason) -> None:
        """Cut a piece down to a size. Cutting a result takes the chunks inside it too."""
        index, piece = placed
        self.settle(placed)
        self._grow_piece(placed, size - self.size_of(placed))
        self.edits[placed] = Edit(action, size, reason, self.position)
        for chunk in piece.chunks:
            self.edit((index, chunk), None, NOTHING, reason)
        self._changed(index, piece.path, piece.span, action, size, self.position)

    def drop(self, step: Step, reason: Reason) -> None:
        """Drop a step. System messages inside it stay, and its lasting pieces are carried."""
        for index, piece in self.pieces_of(step) if self.fresh else ():
            for each in (piece, *piece.chunks):
                self.settle((index, each))
        self.size -= self._saved_by_dropping(step)
        self.first_dropped = min(self.first_dropped, step.start) if self.dropped else step.start
        self.dropped[step] = reason
        self.dropped_messages.update(self._droppable(step))
        self.gone.update(self._droppable(step))
        self.last_changed = max(self.last_changed, step.end - 1)
        if self.host and self.host[0] in step.indexes:
            self.host = None
        self._history_changed("dropped", step.start)

    def restore(self, item: Item) -> None:
        """Undo the cut of a step or a piece."""
        if isinstance(item, Step) and item in self.dropped:
            self._history_changed("restored", item.start)
            del self.dropped[item]
            self.dropped_messages.difference_update(item.indexes)
            self.gone.difference_update(item.indexes)
            self.size += self._saved_by_dropping(item)
        elif not isinstance(item, Step) and (edit := self.edits.pop(item, None)):
            self._grow_piece(item, self.size_of(item) - edit.size)
            for chunk in item[1].chunks:
                self.restore((item[0], chunk))
            self._changed(item[0], "restored", item[1].path, item[1].span)

    def reserve(self, summary: Size, recap: Size) -> None:
        """Set aside this much for a summary and for a recap."""
        if (summary, recap) != (self.summary, self.recap):
            self.size += summary + recap - self.summary - self.recap
            self.summary, self.recap = summary, recap
            self._history_changed(summary, recap)

    def set_host(self, result: Placed | None) -> None:
        """Choose the result that the recap heads."""
        if result != self.host:
            self.host = result
            self._history_changed("host", result and (result[0], result[1].path))
            if result:
                self.unsign_after(result[0])

    def unsign_after(self, index: int) -> None:
        """Take out the signed reasoning after a message that has changed, as that is now invalid."""
        while self.signed and self.signed[-1] > index:
            self.unsign(self.signed.pop())

    def unsign(self, index: int) -> None:
        """Take out a message's reasoning."""
        self.unsigned.add(index)
        self.grow(index, -self.messages[index].traits.thinking)
        self.revision, self.last_changed = hash((self.revision, index)), max(self.last_changed, index)

    def _changed(self, index: int, *how: object) -> None:
        self.revision, self.last_changed = hash((self.revision, index, how)), max(self.last_changed, index)
        self.changed_at_call = self.position
        self.unsign_after(index)

    def _history_changed(self, *how: object) -> None:
        """The recap is spread over all gaps, so it changes from the first on."""
        self.revision = hash((self.revision, how))
        if self.dropped:
            self.changed_at_call = self.position
            self.unsign_after(self.first_dropped - 1)

    def _saved_by_dropping(self, step: Step) -> Size:
        """A step that goes opens a gap, unless it extends one, and the gap after it no longer needs its own note."""
        place, notes = self.steps[step], self.rules.notes
        carried = [self.size_of(each) + _SEPARATOR for each in self.pieces_of(step) if each in self.lasting]
        sizes = [self.sizes[index] - self.messages[index].traits.stubs for index in self._droppable(step)]
        saved = Size.total(sizes) - Size.total(carried)
        if not place or self.order[place - 1] not in self.dropped:
            saved -= self._note_after(place - 1)
        if place + 1 < len(self.order) and self.order[place + 1] in self.dropped:
            saved += self._note_after(place)
        return saved if self.dropped else saved - notes.history  # The last gap never shares a message.

    def _note_after(self, place: int) -> Size:
        """A note can share the user message beside it, unless that opens the conversation."""
        is_shared = place < 0 or (place > 0 and self.order[place].kind == "user")
        return self.rules.notes.further_gap if is_shared else self.rules.notes.history

    def _droppable(self, step: Step) -> list[int]:
        return [index for index in step.indexes if self.messages[index].role not in ("system", "fixed")]

    def _grow_piece(self, placed: Placed, change: Size) -> None:
        self.grow(placed[0], change)
        if placed[0] in self.gone and placed in self.lasting:
            self.size += change
