"""The cuts of a conversation as a value, and a prompt with them.

Nothing here is kept up to date. `after` makes new cuts from old ones and some moves, and `size` adds up a prompt from
scratch. A try that fails is just a value that is not used.
"""

import itertools
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from ctxbudget.core.cut import Action, Reason
from ctxbudget.core.message import Placed
from ctxbudget.core.size import NOTHING, Size
from ctxbudget.core.steps import Step
from ctxbudget.policies.prompt import Item, Prompt, chunks_in
from ctxbudget.policies.rules import CutPoint

_SEPARATOR = Size.of("history", 8, 10)
"""The blank line and the label before each text that a note carries."""


class Edit(NamedTuple):
    """What became of a piece. A chunk that went with its result, and a pin that has lost its hold, have no action.

    Attributes:
        asked: The index of the question by which a shortened text is chosen, or 0 if it keeps its start and its end.
    """

    action: Action | None
    size: Size
    reason: Reason
    asked: int = 0


class Drop(NamedTuple):
    """Steps that one call dropped, and how far history had then been dropped."""

    point: CutPoint
    steps: tuple[Step, ...]
    reason: Reason


class StandIn(NamedTuple):
    """What is set aside in place of the dropped steps.

    Attributes:
        host: The result that the recap's list of calls heads.
        worth: The most tokens that a recap of those steps could use.
        has_calls: Some of them called a tool.
        stubs: What keeps the positions of their citable sources.
    """

    recap: Size = NOTHING
    summary: Size = NOTHING
    host: Placed | None = None
    worth: float = 0
    has_calls: bool = False
    stubs: Size = NOTHING


@dataclass(frozen=True, eq=False)
class Cuts:
    """All that has been cut from a conversation. It never changes, so calls and threads share it.

    Attributes:
        seen: How many steps there were at the last cut. Later ones are sent.
        kept: The steps among those that are still sent, in order.
        edits: What became of the pieces that are still sent, but not whole.
        carried: The pieces of dropped steps that a note carries.
        unsigned: The messages whose signed reasoning is taken out, as something before it has changed.
        reminders: The messages after which pinned text is repeated, with what that takes.
    """

    seen: int = 0
    kept: Mapping[Step, None] = field(default_factory=dict)
    edits: Mapping[Placed, Edit] = field(default_factory=dict)
    carried: Mapping[Placed, None] = field(default_factory=dict)
    drops: tuple[Drop, ...] = ()
    stand_in: StandIn = field(default_factory=StandIn)
    unsigned: frozenset[int] = frozenset()
    reminders: Mapping[int, Size] = field(default_factory=dict)

    def has_dropped(self, step: Step | None) -> bool:
        """Whether a step is no longer sent."""
        return step is not None and step.place < self.seen and step not in self.kept

    @property
    def point(self) -> CutPoint:
        """How far history has been dropped, and at which call. Both are 0 if none has."""
        return self.drops[-1].point if self.drops else CutPoint(0, 0)

    @cached_property
    def gaps(self) -> list[range]:
        """The places of each run of dropped steps."""
        places = [-1, *[step.place for step in self.kept], self.seen]
        return [range(before + 1, after) for before, after in itertools.pairwise(places) if after > before + 1]


class Move(NamedTuple):
    """One indivisible change: steps that go or return, and pieces that are edited or, with None, made whole again."""

    drops: Sequence[Step] = ()
    edits: Mapping[Placed, Edit | None] = {}
    returns: Sequence[Step] = ()


def editing(placed: Placed, edit: Edit | None) -> Move:
    """The move that edits a piece. The chunks inside a result go with it, and come back with it."""
    return Move(edits={placed: edit, **dict.fromkeys(chunks_in(placed), edit and Edit(None, NOTHING, edit.reason))})


@dataclass(frozen=True)
class CutPrompt:
    """A prompt with some cuts: what one call would send."""

    prompt: Prompt
    cuts: Cuts

    @cached_property
    def size(self) -> Size:
        """The settled size. This is the only place that knows what a cut saves."""
        prompt, cuts, notes = self.prompt, self.cuts, self.prompt.rules.notes
        sizes = [prompt.fixed, *[prompt.sizes[step.place] for step in self.steps], *cuts.reminders.values()]
        sizes += [Size.total([edit.size for edit in cuts.edits.values()]), -prompt.total(cuts.edits)]
        sizes += [prompt.size_of(each) - self.size_of(each) for each in prompt.fixed_pieces if prompt.hides(each[0])]
        sizes += [prompt.size_of(each) + _SEPARATOR for each in cuts.carried]
        sizes += [-prompt.messages[index].traits.thinking for index in cuts.unsigned - prompt.expired]
        if starts := [gap.start for gap in cuts.gaps]:
            # A note can share the user message before it, unless that opens the conversation. The last never does.
            shared = sum(start == 0 or (start > 1 and prompt.steps[start - 1].kind == "user") for start in starts)
            sizes += [notes.further_gap * shared, notes.history * (len(starts) - shared + 1)]
            sizes += [cuts.stand_in.recap, cuts.stand_in.summary, cuts.stand_in.stubs]
        return Size.total(sizes)

    @cached_property
    def steps(self) -> list[Step]:
        """The steps that are sent, in order."""
        return [*self.cuts.kept, *self.prompt.steps[self.cuts.seen :]]

    @cached_property
    def pieces(self) -> list[Placed]:
        """The pieces that are sent and not protected, oldest first."""
        prompt = self.prompt
        pieces = [*(each for step in self.steps for each in step.pieces), *self.cuts.carried]
        pieces += [each for each in prompt.fixed_pieces if not prompt.hides(each[0])]
        return sorted((each for each in pieces if each not in prompt.protected), key=lambda placed: placed[0])

    @cached_property
    def fresh(self) -> dict[Placed, Size]:
        """The fresh chunks that are still whole, each with what it takes beyond the settled size."""
        whole = ((each, size) for each, size in self.prompt.fresh.items() if each not in self.cuts.edits)
        return {each: size for each, size in whole if self.sends(each)}

    def sends(self, item: Item) -> bool:
        """Whether a step or a piece is still there, cut or not."""
        if isinstance(item, Step):
            return not self.cuts.has_dropped(item)
        is_gone = self.cuts.has_dropped(self.prompt.step_at(item[0])) or self.prompt.hides(item[0])
        return not is_gone or item in self.cuts.carried

    def size_of(self, item: Item) -> Size:
        """The size of a piece with its edit, or of a step's core."""
        edit = None if isinstance(item, Step) else self.cuts.edits.get(item)
        return edit.size if edit else self.prompt.size_of(item)

    def total(self, items: Iterable[Item]) -> Size:
        """The size of those of some items that are sent."""
        return Size.total([self.size_of(each) for each in items if self.sends(each)])

    def with_pieces(self, step: Step) -> Size:
        """The size of a step's core and its pieces, which is all but its reasoning."""
        pieces = [each for placed in step.pieces for each in (placed, *chunks_in(placed))]
        return self.size_of(step) + Size.total(map(self.size_of, pieces))

    def signed_after(self, index: int) -> list[int]:
        """The messages after one that are sent with reasoning which is bound to all before it."""
        steps = reversed(self.steps) if self.prompt.rules.binds_thinking else ()
        later = (each for step in itertools.takewhile(lambda step: step.end > index, steps) for each in step.indexes)
        thinking = (each for each in later if each > index and self.prompt.messages[each].traits.thinking)
        return [each for each in thinking if each not in self.cuts.unsigned]

    # New cuts

    def changed(self, **fields: Any) -> "CutPrompt":
        """The same prompt, with some fields of its cuts replaced."""
        return CutPrompt(self.prompt, replace(self.cuts, **fields))

    def without_thinking_after(self, index: int, end: float = math.inf) -> "CutPrompt":
        """The prompt without the signed reasoning after a message that has changed, as that is now invalid."""
        void = [each for each in self.signed_after(index) if each < end]
        return self.changed(unsigned=self.cuts.unsigned.union(void)) if void else self

    def after(self, moves: Collection[Move], reason: Reason) -> "CutPrompt":
        """The prompt after some more moves. Where steps go, `stand_in.py` then sets aside what replaces them."""
        if not moves:
            return self
        prompt, cuts = self.prompt, self.cuts
        gone, back = {s: None for move in moves for s in move.drops}, [s for move in moves for s in move.returns]
        lost, found = ({index for step in steps for index in step.own} for steps in (gone, back))
        changes = {placed: edit for move in moves for placed, edit in move.edits.items()}
        edits = {**cuts.edits, **{placed: edit for placed, edit in changes.items() if edit}}
        for placed in (each for each, edit in changes.items() if not edit):
            edits.pop(placed, None)
        outliving = [each for step in gone for each in step.pieces if each in prompt.outlives_step]
        adrift = {
            each: _is_carried(each, edits.get(each)) for each in (*cuts.carried, *outliving) if each[0] not in found
        }
        # The edits of pieces that go with their steps are forgotten, unless a note carries the piece.
        for placed in (*adrift, *(each for step in gone for own in step.pieces for each in (own, *chunks_in(own)))):
            if not adrift.get(placed):
                edits.pop(placed, None)
        stubs = [prompt.messages[index].traits.stubs * (1 if index in lost else -1) for index in lost | found]
        end = max((step.end for step in gone), default=0)
        drop = Drop(CutPoint(prompt.position, end) if end > cuts.point.end else cuts.point, tuple(gone), reason)
        made = Cuts(
            seen=len(prompt.steps),
            kept=dict.fromkeys(sorted([s for s in self.steps if s not in gone] + back, key=lambda step: step.place)),
            edits=edits,
            carried=dict.fromkeys(each for each, is_carried in adrift.items() if is_carried),
            drops=(*cuts.drops, drop) if gone else cuts.drops,
            stand_in=cuts.stand_in._replace(stubs=cuts.stand_in.stubs + Size.total(stubs)),
            unsigned=cuts.unsigned - lost,
            reminders={index: size for index, size in cuts.reminders.items() if index not in lost},
        )
        first = min([placed[0] for placed in changes] + [step.start - 1 for step in (*gone, *back)])
        return CutPrompt(prompt, made).without_thinking_after(first)


def _is_carried(placed: Placed, edit: Edit | None) -> bool:
    """Words are carried also when they are shortened. Marked text that has been edited has lost its hold."""
    return edit is None or (placed[1].kind == "words" and edit.action == "shortened")
