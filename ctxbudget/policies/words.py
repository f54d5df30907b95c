"""What the person wrote before their current request. It outlives the model's text and tool traffic."""

from collections.abc import Iterable
from typing import NamedTuple

from ctxbudget.core.conversation import Group
from ctxbudget.core.cut import Reason
from ctxbudget.core.size import NOTHING, Size
from ctxbudget.policies.draft import PRESENT, Draft, Placed

SHORTEST = 100
"""Tokens to which a long message is shortened at most. That is enough for what was said around a paste."""
BRIEF = 50
"""Tokens up to which a message is dropped last. Rules and corrections are brief, and cost little."""


class Said(NamedTuple):
    """A user message, or words beside a tool result."""

    message: int
    group: Group | None = None
    words: Placed | None = None

    def size(self, draft: Draft) -> Size:
        """What it takes now, with the note after it."""
        own = draft.size_of(self.words) if self.words else draft.sizes[self.message]
        return own + draft.rules.notes.further_gap

    def pieces(self, draft: Draft) -> list[Placed]:
        """Those that can be shortened: words, and marked text that is no longer protected."""
        if self.words:
            return [self.words]
        placed = [(self.message, piece) for piece in draft.messages[self.message].pieces]
        return [
            each
            for each in placed
            if each[1].kind == "words" or (each in draft.demoted and each not in draft.outliving)
        ]

    def drop(self, draft: Draft, reason: Reason) -> None:
        """Take it out."""
        if self.group:
            draft.drop(self.group, reason)
        elif self.words:
            draft.edit(self.words, "dropped", NOTHING, reason)

    def restore(self, draft: Draft) -> None:
        """Undo `drop`."""
        if self.group and draft.states[self.message] != PRESENT:
            draft.restore(self.group)
        elif self.words:
            draft.put_back(self.words)


def shorten_longest(draft: Draft, said: Iterable[Said], tokens: float, reason: Reason, longer_than: float) -> None:
    """Free some tokens from the longest texts. Each that is shortened loses at least half, so that the cut lasts."""
    pieces = [placed for each in said for placed in each.pieces(draft)]
    for placed in sorted(pieces, key=lambda each: -draft.size_of(each).tokens):
        size = draft.size_of(placed)
        if tokens <= 0 or size.tokens <= max(longer_than, 2 * SHORTEST):
            break
        kept = max(int(min(size.tokens - tokens, (longer_than or size.tokens) / 2)), SHORTEST)
        draft.edit(placed, "shortened", size.shrunk_to("history", kept), reason)
        draft.has_shortened_words = True
        tokens -= size.tokens - kept


def in_order_of_loss(draft: Draft, said: Iterable[Said], first: Group | None) -> list[Said]:
    """Oldest first, but brief messages after the others, and the conversation's first message last."""
    return sorted(said, key=lambda each: (each.group is first, each.size(draft).tokens <= BRIEF, each.message))
