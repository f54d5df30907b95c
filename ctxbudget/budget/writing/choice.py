"""What the writer is given: the cuts of the call that is sent."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from ctxbudget.core.message import Placed
from ctxbudget.policies.cuts import CutPrompt, Cuts, Edit


@dataclass(frozen=True)
class Choice(CutPrompt):
    """A prompt with its cuts, and with what only this call decides.

    Attributes:
        lasting: The cuts that later calls go on from. They lack the edits of `fresh.py`.
        brought_back: The text of each message that is repeated before the message at index `question`.
    """

    lasting: Cuts
    question: int = 0
    brought_back: Mapping[int, str] = field(default_factory=dict)

    @cached_property
    def refitted(self) -> dict[Placed, Edit | None]:
        """The pieces whose edits are this call's own."""
        now, lasting = self.cuts.edits, self.lasting.edits
        return {} if now is lasting else {e: now.get(e) for e in {**lasting, **now} if now.get(e) != lasting.get(e)}

    def has_cuts_of(self, other: "Choice") -> bool:
        """Whether another call of this conversation has the same cuts."""
        mine, theirs = ((each.lasting, each.cuts.unsigned, each.refitted) for each in (self, other))
        return mine == theirs

    def drops(self, index: int) -> bool:
        """Whether a message is dropped."""
        return self.cuts.has_dropped(self.prompt.step_at(index))
