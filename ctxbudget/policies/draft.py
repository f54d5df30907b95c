"""A conversation with cuts made in it, and its size. It records decisions and makes none."""

from dataclasses import dataclass, field

from ctxbudget.core.cut import Reason
from ctxbudget.core.message import Message, Placed
from ctxbudget.core.size import NOTHING, Size
from ctxbudget.core.steps import Step
from ctxbudget.policies.cuts import Cuts, Edit, fresh_chunks, size_of
from ctxbudget.policies.prompt import Prompt
from ctxbudget.policies.replay import Question
from ctxbudget.policies.rules import CutPoint, Rules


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

    @property
    def has_changes(self) -> bool:
        """Whether it differs from the conversation."""
        return bool(self.edits or self.dropped or self.unsigned or self.reminders)

    def has_cuts_of(self, other: "Draft") -> bool:
        """Whether another draft of this conversation has the same cuts."""
        return (self.revision, self.edits) == (other.revision, other.edits)

    def pieces_of(self, step: Step) -> list[Placed]:
        """Those of all its messages."""
        return [(index, piece) for index in step.indexes for piece in self.messages[index].pieces]


def as_draft(prompt: Prompt, lasting: Cuts, cuts: Cuts, question: Question | None) -> Draft:
    """Cuts in the shape that the writer still takes."""
    dropped = {step: drop.reason for drop in cuts.drops for step in drop.steps if cuts.has_dropped(step)}
    indexes = {index for step in dropped for index in prompt.droppable(step)}
    sizes = [message.size for message in prompt.messages]
    for (index, piece), edit in cuts.edits.items():
        sizes[index] += edit.size - piece.size
    for index in cuts.unsigned | prompt.expired:
        sizes[index] -= prompt.messages[index].traits.thinking
    for index, size in cuts.reminders.items():
        sizes[index] += size
    changed = [*indexes, *lasting.unsigned, *(index for index, _ in lasting.edits)]
    revision = (*dropped, *lasting.carried), *lasting.edits.items(), lasting.unsigned, lasting.stand_in
    return Draft(
        prompt.rules,
        size_of(prompt, cuts) + Size.total(fresh_chunks(prompt, cuts).values()),
        prompt.position,
        prompt.messages,
        sizes,
        prompt.steps,
        {step: step.place for step in prompt.steps},
        dict(cuts.edits),
        dropped,
        indexes,
        indexes | set(filter(prompt.is_hidden, prompt.expired)),
        dict(cuts.carried),
        set(filter(prompt.is_expired_mark, prompt.piece_sizes)) | {each for each in cuts.edits if each[1].key},
        unsigned=set(cuts.unsigned),
        openers=prompt.openers,
        reminders=dict(cuts.reminders),
        question=question,
        summary=cuts.stand_in.summary,
        recap=cuts.stand_in.recap,
        host=cuts.stand_in.host,
        cut_points=cuts.cut_points,
        revision=hash(revision),
        last_changed=max(changed, default=0),
        refitted=[each for each in {**lasting.edits, **cuts.edits} if lasting.edits.get(each) != cuts.edits.get(each)],
    )
