"""What the writer is given: the cuts of the call that is sent."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from ctxbudget.core.message import Placed
from ctxbudget.core.parts import JSON
from ctxbudget.core.size import Size
from ctxbudget.policies.cuts import CutPrompt, Cuts, Edit
from ctxbudget.policies.forms.recap import Turn


class Carrier(NamedTuple):
    """A call that is added so that its result can hold passages."""

    name: str
    arguments: JSON


class BroughtBack(NamedTuple):
    """The passages that stand before the message at index `question`.

    Attributes:
        turns: Those of the person and the model. The first is in the user role.
        in_result: Those of tools. They head the result `host`, or else answer `carrier`.
    """

    question: int
    turns: tuple[Turn, ...]
    in_result: str
    host: Placed | None
    carrier: Carrier | None
    size: Size


@dataclass(frozen=True)
class Choice(CutPrompt):
    """A prompt with its cuts, and with what only this call decides.

    Attributes:
        lasting: The cuts that later calls go on from. They lack the edits of `fresh.py`.
        standing_lost: The texts that should stand, and have had to be cut.
    """

    lasting: Cuts
    brought_back: BroughtBack | None = None
    standing_lost: frozenset[Hashable] = frozenset()

    @cached_property
    def refitted(self) -> dict[Placed, Edit | None]:
        """The pieces whose edits are this call's own."""
        now, lasting = self.cuts.edits, self.lasting.edits
        return {} if now is lasting else {e: now.get(e) for e in {**lasting, **now} if now.get(e) != lasting.get(e)}

    @property
    def cuts_fresh_retrieval(self) -> bool:
        """Whether any chunk of the current question is cut."""
        return len(self.fresh) < len(self.prompt.fresh)

    def has_cuts_of(self, other: "Choice") -> bool:
        """Whether another call of this conversation has the same cuts."""
        mine, theirs = ((each.lasting, each.cuts.unsigned, each.refitted) for each in (self, other))
        return mine == theirs

    def drops(self, index: int) -> bool:
        """Whether a message is dropped."""
        return self.cuts.has_dropped(self.prompt.step_at(index))
