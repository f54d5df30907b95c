"""A conversation as it stands at one call, before any cut."""

import bisect
import copy
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from operator import attrgetter

from ctxbudget.core.message import Message, Placed
from ctxbudget.core.size import Size
from ctxbudget.core.steps import Step
from ctxbudget.policies.rules import Rules

Item = Step | Placed
"""What can be cut. In a sum of items a step stands for its core, without its pieces."""
_NEVER_DROPPED = ("system", "fixed")


@dataclass(slots=True, eq=False)
class Prompt:
    """The messages of one call, and their sizes. `intake.py` adds to it, and all other code only reads it.

    Every size here is *settled*: a fresh chunk counts only as the note that would stand in for it.

    Attributes:
        fixed: The size of the tools and of the messages that are never dropped.
        steps: The steps that can be dropped, and `sizes` what each takes. `Step.place` is the index into both.
        piece_sizes: The pieces that do not count at their own size: fresh chunks, and marked text that has expired.
        fresh: The chunks that have not been answered, each with what it takes beyond its note.
        outlives_step: The pieces that a note carries when their step is dropped.
        protected: The pieces that are never cut.
        fixed_pieces: The pieces that can be cut in messages that are never dropped.
        expired: The messages whose reasoning the model no longer reads, and system messages that it no longer sees.
        openers: Responses that must stay the first of their turn, each with the message at which that turn ends.
    """

    rules: Rules
    fixed: Size
    messages: list[Message] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    sizes: list[Size] = field(default_factory=list)
    piece_sizes: dict[Placed, Size] = field(default_factory=dict)
    fresh: dict[Placed, Size] = field(default_factory=dict)
    outlives_step: set[Placed] = field(default_factory=set)
    protected: set[Placed] = field(default_factory=set)
    fixed_pieces: list[Placed] = field(default_factory=list)
    expired: set[int] = field(default_factory=set)
    openers: dict[Step, int] = field(default_factory=dict)

    @property
    def position(self) -> int:
        """Which call this is, by the number of its messages."""
        return len(self.messages)

    def snapshot(self) -> "Prompt":
        """A copy that stays as it is when the conversation goes on."""
        values = ((each.name, getattr(self, each.name)) for each in fields(self))
        return replace(self, **{name: copy.copy(value) for name, value in values if type(value) in (list, dict, set)})

    def step_at(self, index: int) -> Step | None:
        """The step with which a message would be dropped, or None if it is never dropped."""
        steps_before = bisect.bisect_right(self.steps, index, key=attrgetter("start"))
        return (
            self.steps[steps_before - 1] if steps_before and self.messages[index].role not in _NEVER_DROPPED else None
        )

    def tied_to(self, step: Step) -> list[Step]:
        """A step and those that must stay or go with it, the newest last. One that is yet to come does not count."""
        return [each for each in step.tied if each.place < len(self.steps)] or [step]

    def size_of(self, item: Item) -> Size:
        """The uncut size of a piece, or of a step's core."""
        if isinstance(item, Step):
            return Size.total([self.messages[index].core for index in item.own])
        return self.piece_sizes.get(item, item[1].size)

    def total(self, pieces: Mapping[Placed, object]) -> Size:
        """The uncut size of many pieces."""
        resized = [self.piece_sizes[each] - each[1].size for each in self.piece_sizes.keys() & pieces.keys()]
        return Size.total([piece.size for _, piece in pieces] + resized)

    def is_expired_mark(self, placed: Placed) -> bool:
        """Whether a piece is a pin that repeats an earlier one, or memory that later memory has replaced."""
        return placed[1].kind in ("pinned", "memory") and placed in self.piece_sizes

    def is_output(self, placed: Placed) -> bool:
        """Whether a piece is a tool's result or an attachment, or the output of a command that the model wrote."""
        piece = placed[1]
        if piece.kind == "words":
            step = self.step_at(placed[0])
            return bool(step and step.kind == "model") and not piece.key and placed not in self.outlives_step
        return piece.kind in ("result", "attachment") and (piece.section != "retrieval" or bool(piece.chunks))

    def hides(self, index: int) -> bool:
        """Whether the server no longer shows a message to the model."""
        return index in self.expired and self.messages[index].role == "system"


def chunks_in(placed: Placed) -> list[Placed]:
    """The marked chunks inside a result."""
    return [(placed[0], chunk) for chunk in placed[1].chunks]


def host_in(step: Step) -> Placed | None:
    """The result of a step that a recap could head."""
    results = (each for each in step.pieces if each[1].section == "tool_results" and each[1].takes_preface)
    return None if any(piece.has_recap for _, piece in step.pieces) else next(results, None)
