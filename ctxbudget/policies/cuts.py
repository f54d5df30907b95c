"""List a draft's cuts for the plan and the log."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ctxbudget.core.cut import Action, Cut, Reason
from ctxbudget.core.size import Size
from ctxbudget.policies.draft import DROPPED, PRESENT, Draft, Edit, Placed

_ORDER = ("retrieval", "tool_results", "history")
_Kind = tuple[str, Action, Reason, bool]
"""A cut's section, action and reason, and whether it is new."""


class SentBefore(NamedTuple):
    """A draft as it was sent at the call before the last."""

    sizes: list[Size]
    states: bytes
    edits: dict[Placed, Edit]
    notes: Size

    @staticmethod
    def of(draft: Draft) -> "SentBefore":
        """Take it from a draft whose last call has not been cut yet."""
        return SentBefore(
            draft.sizes[: draft.call], bytes(draft.states), draft.edits.copy(), draft.record + draft.summary
        )

    def tokens_from(self, index: int) -> int:
        """The size of the messages from an index on, and of the record and summary if they stood among those."""
        sizes = [self.sizes[each] for each in range(index, len(self.sizes)) if self.states[each] == PRESENT]
        return (Size.total(sizes) + self.notes * (self.states.find(DROPPED, index) >= 0)).tokens


def list_cuts(draft: Draft, before: SentBefore) -> tuple[Cut, ...]:
    """The cuts in force, in the order of the ladder."""
    found: dict[_Kind, list[tuple[int, int]]] = defaultdict(list)
    for kind, index, tokens in (*_edits(draft, before), *_drops(draft, before)):
        found[kind].append((index, tokens))
    cuts = []
    for (section, action, reason, new), touched in found.items():
        indexes, tokens = [index for index, _ in touched], sum([tokens for _, tokens in touched])
        first, last = min(indexes), max(indexes)
        # Message 0 is the top-level system prompt, which is not in the caller's list.
        place, lost = (first - 1, last - 1), before.tokens_from(first) if new else 0
        cuts.append(Cut(section, action, reason, max(tokens, 0), len(indexes), *place, new, lost))
    return tuple(sorted(cuts, key=lambda cut: (_ORDER.index(cut.section), cut.new, cut.first)))


def _edits(draft: Draft, before: SentBefore) -> Iterator[tuple[_Kind, int, int]]:
    """Each piece that was cut, with the index of its message and the tokens that it gave."""
    for placed, (action, size, reason, call) in draft.edits.items():
        index, piece = placed
        if (draft.states[index] == PRESENT or draft.is_carried(placed)) and (action or piece.section == "retrieval"):
            section, new = "history" if placed in draft.demoted else piece.section, call == draft.call
            earlier = before.edits.get(placed) if new else None
            had = 0 if piece.kind == "brought back" else (earlier or piece).size.tokens
            yield (section, action or "dropped", reason, new), index, had - size.tokens
    for index, call in draft.thinking_removed.items():
        if draft.states[index] == PRESENT:
            tokens = draft.messages[index].traits.thinking.tokens
            yield ("history", "thinking_removed", "prefix_changed", call == draft.call), index, tokens


def _drops(draft: Draft, before: SentBefore) -> Iterator[tuple[_Kind, int, int]]:
    """Each dropped message, by section. A new drop gives only what earlier cuts had left of it."""
    for group, (reason, call) in draft.gaps.drops.items():
        new = call == draft.call
        for index in range(group.start, group.end):
            size = before.sizes[index] if new and index < len(before.sizes) else draft.messages[index].size
            for section in _ORDER if draft.states[index] == DROPPED else ():
                if tokens := size[section]:
                    yield (section, "dropped", reason, new), index, tokens
