"""The cuts of a conversation as a value, and the size of a prompt with them.

Nothing here is kept up to date. `after` makes new cuts from old ones and some moves, and `size_of` adds up a prompt
from scratch. A try that fails is just a value that is not used.
"""

import functools
import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import NamedTuple

from ctxbudget.core.cut import Action, Reason
from ctxbudget.core.message import Placed
from ctxbudget.core.size import NOTHING, Size
from ctxbudget.core.steps import Step
from ctxbudget.policies.prompt import Item, Prompt, chunks_in
from ctxbudget.policies.rules import CutPoint

_SEPARATOR = Size.of("history", 8, 10)
"""The blank line and the label before each text that a note carries."""


class Edit(NamedTuple):
    """What became of a piece. A chunk that went with its result, and a pin that has lost its hold, have no action."""

    action: Action | None
    size: Size
    reason: Reason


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
        edits: Of the pieces that are sent.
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

    def __bool__(self) -> bool:
        return bool(self.edits or self.drops or self.unsigned or self.reminders)

    def has_dropped(self, step: Step | None) -> bool:
        """Whether a step is no longer sent."""
        return step is not None and step.place < self.seen and step not in self.kept

    @property
    def dropped_through(self) -> int:
        """The message before which history has been dropped, or 0."""
        return self.drops[-1].point.end if self.drops else 0

    @functools.cached_property
    def cut_points(self) -> list[CutPoint]:
        """Each time that history was dropped further."""
        return list(dict.fromkeys(each.point for each in self.drops))


class Move(NamedTuple):
    """One indivisible change: steps that go or return, and pieces that are edited or, with None, made whole again."""

    drops: Sequence[Step] = ()
    edits: Mapping[Placed, Edit | None] = {}
    returns: Sequence[Step] = ()


def editing(placed: Placed, edit: Edit | None) -> Move:
    """The move that edits a piece. The chunks inside a result go with it, and come back with it."""
    inside = edit and Edit(None, NOTHING, edit.reason)
    return Move(edits={placed: edit, **dict.fromkeys(chunks_in(placed), inside)})


# What is sent


def size_of(prompt: Prompt, cuts: Cuts) -> Size:
    """The settled size of a prompt with its cuts. This is the only place that knows what a cut saves."""
    notes, stand_in = prompt.rules.notes, cuts.stand_in
    sizes = [prompt.fixed, *[prompt.sizes[step.place] for step in cuts.kept], *prompt.sizes[cuts.seen :]]
    sizes += [edit.size - prompt.size_of(each) for each, edit in cuts.edits.items() if not prompt.is_hidden(each[0])]
    sizes += [prompt.size_of(each) + _SEPARATOR for each in cuts.carried]
    sizes += [-prompt.messages[index].traits.thinking for index in cuts.unsigned - prompt.expired]
    sizes += cuts.reminders.values()
    if gaps := gaps_in(cuts):
        # A note can share the user message before it, unless that opens the conversation. The last gap never does.
        shared = sum(gap.start == 0 or (gap.start > 1 and prompt.steps[gap.start - 1].kind == "user") for gap in gaps)
        sizes += [notes.further_gap * shared, notes.history * (len(gaps) - shared + 1)]
        sizes += [stand_in.recap, stand_in.summary, stand_in.stubs]
    return Size.total(sizes)


def gaps_in(cuts: Cuts) -> list[range]:
    """The places of each run of dropped steps."""
    places = [-1, *[step.place for step in cuts.kept], cuts.seen]
    return [range(before + 1, after) for before, after in itertools.pairwise(places) if after > before + 1]


def steps_sent(prompt: Prompt, cuts: Cuts) -> list[Step]:
    """The steps that have not been dropped, in order."""
    return [*cuts.kept, *prompt.steps[cuts.seen :]]


def is_sent(prompt: Prompt, cuts: Cuts, item: Item) -> bool:
    """Whether a step or a piece is still there, cut or not."""
    if isinstance(item, Step):
        return not cuts.has_dropped(item)
    return item in cuts.carried or not (cuts.has_dropped(prompt.step_at(item[0])) or prompt.is_hidden(item[0]))


def size_of_piece(prompt: Prompt, cuts: Cuts, placed: Placed) -> Size:
    """The size of a piece with its edit."""
    edit = cuts.edits.get(placed)
    return edit.size if edit else prompt.size_of(placed)


def size_of_step(prompt: Prompt, cuts: Cuts, step: Step) -> Size:
    """The size of a step with the edits of its pieces."""
    pieces = (each for placed in prompt.pieces_of(step) for each in (placed, *chunks_in(placed)))
    changes = [cuts.edits[each].size - prompt.size_of(each) for each in pieces if each in cuts.edits]
    return prompt.sizes[step.place] + Size.total(changes)


def size_of_items(prompt: Prompt, cuts: Cuts, items: Iterable[Item]) -> Size:
    """The size of those of some items that are sent."""
    sent = [each for each in items if is_sent(prompt, cuts, each)]
    return Size.total(
        [prompt.size_of(each) if isinstance(each, Step) else size_of_piece(prompt, cuts, each) for each in sent]
    )


def fresh_chunks(prompt: Prompt, cuts: Cuts) -> dict[Placed, Size]:
    """The fresh chunks that are still whole, each with what it takes beyond the settled size."""
    return {each: size for each, size in prompt.fresh.items() if each not in cuts.edits and is_sent(prompt, cuts, each)}


# Making new cuts


def after(prompt: Prompt, cuts: Cuts, moves: Collection[Move], reason: Reason) -> Cuts:
    """The cuts with some more moves. Where steps go, `stand_in.py` then sets aside what replaces them."""
    gone = {step: None for move in moves for step in move.drops}
    back = [step for move in moves for step in move.returns]
    changes = {placed: edit for move in moves for placed, edit in move.edits.items()}
    kept = [step for step in steps_sent(prompt, cuts) if step not in gone]
    edits = {placed: edit for placed, edit in {**cuts.edits, **changes}.items() if edit}
    outliving = [each for step in gone for each in prompt.pieces_of(step) if each in prompt.outlives_step]
    candidates = [each for each in (*cuts.carried, *outliving) if not any(each[0] in step.indexes for step in back)]
    carried = dict.fromkeys(each for each in candidates if _is_carried(each, edits.get(each)))
    lost = {index for step in gone for index in prompt.droppable(step)}
    released = cuts.carried.keys() - carried.keys()
    made = Cuts(
        len(prompt.steps),
        dict.fromkeys(sorted(kept + back, key=attrgetter("place")) if back else kept),
        {each: edit for each, edit in edits.items() if each in carried or not (each[0] in lost or each in released)},
        carried,
        cuts.drops + _drop(prompt, cuts, tuple(gone), reason),
        cuts.stand_in._replace(stubs=cuts.stand_in.stubs + _stubs(prompt, gone) - _stubs(prompt, back)),
        cuts.unsigned - lost,
        {index: size for index, size in cuts.reminders.items() if index not in lost},
    )
    changed = [placed[0] for placed in changes] + [step.start - 1 for step in (*gone, *back)]
    return without_thinking_after(prompt, made, min(changed, default=prompt.position))


def without_thinking_after(prompt: Prompt, cuts: Cuts, index: int) -> Cuts:
    """The cuts without the signed reasoning after a message that has changed, as that is now invalid."""
    void = signed_after(prompt, cuts, index)
    return replace(cuts, unsigned=cuts.unsigned.union(void)) if void else cuts


def signed_after(prompt: Prompt, cuts: Cuts, index: int) -> list[int]:
    """The messages after one that are sent with reasoning which is bound to all before it."""
    if not prompt.rules.binds_thinking:
        return []
    later = itertools.takewhile(lambda step: step.end > index, reversed(steps_sent(prompt, cuts)))
    thinking = (each for step in later for each in step.indexes if prompt.messages[each].traits.thinking)
    return [each for each in thinking if each > index and each not in cuts.unsigned]


def _is_carried(placed: Placed, edit: Edit | None) -> bool:
    """Words are carried also when they are shortened. Marked text that has been edited has lost its hold."""
    return edit is None or (placed[1].kind == "words" and edit.action == "shortened")


def _drop(prompt: Prompt, cuts: Cuts, steps: tuple[Step, ...], reason: Reason) -> tuple[Drop, ...]:
    if not steps:
        return ()
    end = max(step.end for step in steps)
    return (
        Drop(CutPoint(prompt.position, end) if end > cuts.dropped_through else cuts.drops[-1].point, steps, reason),
    )


def _stubs(prompt: Prompt, steps: Iterable[Step]) -> Size:
    return Size.total([prompt.messages[index].traits.stubs for step in steps for index in prompt.droppable(step)])
