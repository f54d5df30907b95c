"""The ladder: what is cut first. A rung lists its moves in order, and changes nothing.

To add a rung, write a function of the type `Rung`, and put it into `PIECE_RUNGS` where it belongs. It must
pass over `goal.spared`, and list only moves that bring `goal.measure` down, the least harmful first.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

from ctxbudget.core.cut import Reason
from ctxbudget.core.message import Placed
from ctxbudget.core.size import CAPPED, DIALOGUE, NOTHING, TOKENS, UPPER, Size
from ctxbudget.policies import shares
from ctxbudget.policies.cuts import CutPrompt, Edit, Move, editing
from ctxbudget.policies.documents import by_degrees, document_in
from ctxbudget.policies.forms.sizes import LONG_WORDS, cut_size, least_size, shortened_words
from ctxbudget.policies.prompt import Item, chunks_in

WITH_HISTORY = (TOKENS, UPPER, DIALOGUE, "history")
"""The measures that dropping any message brings down."""
_WORTH_A_DIGEST = 2
"""A piece is cut only if it is this many times the size of its digest."""


class Goal(NamedTuple):
    """To bring a measure under a limit, and on down to a target so that the cut lasts. At 0, all may go.

    Attributes:
        spared: What must be left as it is.
        space: The tokens that there are for all that can be cut. See `shares.py`.
        words: The tokens for the person's earlier words.
        summary: What to set aside for a summary, if steps are dropped.
        recap_room: The tokens that the target leaves beside what is spared.
    """

    measure: str
    reason: Reason
    spared: Collection[Item]
    space: float
    words: float
    summary: Size
    limit: float = 0
    target: float = 0
    recap_room: float = 0

    @property
    def is_deep(self) -> bool:
        """Whether the cut goes further than it must."""
        return self.target < self.limit


Rung = Callable[[CutPrompt, Goal], Iterable[Move]]


def old_retrieval(now: CutPrompt, goal: Goal) -> Iterator[Move]:
    """The chunks that have been answered: the oldest message first, and of its chunks the worst."""
    chunks = (chunk for each in now.pieces for chunk in chunks_in(each) or [each] if chunk[1].section == "retrieval")
    old = [each for each in chunks if each not in now.prompt.fresh and not _is_gone(now, each)]
    old.reverse()  # Without scores, the last chunk is the worst.
    for placed in sorted(old, key=lambda each: (each[0], each[1].score or 0)):
        yield from digests(now, goal, [placed], gradual=[placed] * (placed[1].size.tokens > goal.words))


def _is_gone(now: CutPrompt, chunk: Placed) -> bool:
    return chunk in now.cuts.edits and now.cuts.edits[chunk].action != "shortened"


def expired_marks(now: CutPrompt, goal: Goal) -> Iterator[Move]:
    """Repeated pins, and replaced memory beyond its share. A cut that goes only as far as it must gives it no share."""
    expired = [each for each in now.pieces if now.prompt.is_expired_mark(each) and each not in now.cuts.edits]
    yield from digests(now, goal, [each for each in expired if each[1].kind == "pinned"])
    memories = [each for each in expired if each[1].kind == "memory"]
    excess = now.total(memories).tokens - goal.space * shares.SUPERSEDED_MEMORY * goal.is_deep
    for placed in largest_first(memories):
        yield from digests(now, goal, [placed] if excess > 0 else [])
        excess -= placed[1].size.tokens


def results(now: CutPrompt, goal: Goal) -> Iterator[Move]:
    """What tools returned, and attachments."""
    return digests(now, goal, filter(now.prompt.is_output, now.pieces), gradual=document_in(now, goal.words))


def arguments(now: CutPrompt, goal: Goal) -> Iterator[Move]:
    """The large arguments of calls."""
    return digests(now, goal, [each for each in now.pieces if each[1].kind == "arguments"])


def only_notes(now: CutPrompt, goal: Goal) -> Iterator[Move]:
    """When digests alone fill the ceiling of tool results, they go, and their calls still stay."""
    if goal.measure != "tool_results":
        return
    for placed in now.pieces:
        piece, (action, size) = placed[1], least_size(placed[1], now.prompt.rules.notes)
        may_go = piece.section == "tool_results" and not (
            piece.failed or piece.is_cut or piece.rules or placed in goal.spared
        )
        if may_go and now.size_of(placed).tokens > size.tokens:
            yield editing(placed, Edit(action, size, goal.reason))


def pastes(now: CutPrompt, goal: Goal) -> Iterator[Move]:
    """Messages of the person's that alone pass the share of all their words, so that those take no history along."""
    if goal.measure not in WITH_HISTORY:
        return
    for placed in now.pieces:
        size = now.size_of(placed)
        if size.tokens > max(goal.words, LONG_WORDS) and is_persons(now, placed) and placed not in goal.spared:
            least = shortened_words(size, goal.words * shares.OF_A_PASTE)
            yield from by_degrees(now, placed, least, goal.space, goal.reason)
            yield editing(placed, Edit("shortened", least, goal.reason))


PIECE_RUNGS: tuple[Rung, ...] = (expired_marks, results, arguments, only_notes, pastes)
"""The rungs between `old_retrieval` at the top and `history.py` at the bottom."""


def digests(now: CutPrompt, goal: Goal, pieces: Iterable[Placed], gradual: Collection[Placed] = ()) -> Iterator[Move]:
    """Leave of each piece only its digest or its note, if that is worthwhile. Those that are `gradual` shrink to it."""
    for placed in pieces:
        piece, with_chunks = placed[1], Size.total(map(now.size_of, (placed, *chunks_in(placed))))
        if with_chunks[goal.measure] and not piece.is_cut and placed not in goal.spared:
            action, size = cut_size(piece, now.prompt.rules.notes, goal.space)
            size += piece.rules.size if piece.rules and (placed[0], piece.rules) in goal.spared else NOTHING
            factor = _WORTH_A_DIGEST if piece.section != "retrieval" and action != "dropped" else 1
            if now.size_of(placed).tokens > factor * size.tokens or goal.measure in CAPPED:
                yield from by_degrees(now, placed, size, goal.space, goal.reason) if placed in gradual else ()
                yield editing(placed, Edit(action, size, goal.reason))


def is_persons(now: CutPrompt, placed: Placed) -> bool:
    """Whether a piece is the person's words. A pin that has lost its hold counts as such."""
    if placed[1].kind == "words":
        return not now.prompt.is_output(placed)
    return placed[1].kind in ("pinned", "memory") and placed in now.cuts.edits


def largest_first(pieces: list[Placed]) -> list[Placed]:
    """Pieces by size. Those within a factor of two count as equal, and then the oldest is first."""
    return sorted(pieces, key=lambda placed: (-placed[1].size.tokens.bit_length(), placed[0]))
