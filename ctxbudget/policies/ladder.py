"""The ladder: what is cut first. Each rung lists its moves in order, and changes nothing.

To add a rung, write a function with the signature of `Rung`, and put it into `PIECE_RUNGS` where it belongs.
"""

from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

from ctxbudget.core.cut import Reason
from ctxbudget.core.message import Placed
from ctxbudget.core.size import CAPPED, DIALOGUE, TOKENS, UPPER, Size
from ctxbudget.policies import shares
from ctxbudget.policies.cuts import Cuts, Edit, Move, editing, size_of_piece, steps_sent
from ctxbudget.policies.forms.sizes import LONG_WORDS, cut_size, least_size, shortened_words
from ctxbudget.policies.prompt import Item, Prompt, chunks_in

WITH_HISTORY = (TOKENS, UPPER, DIALOGUE, "history")
"""The measures that dropping any message brings down."""
_WORTH_A_DIGEST = 2
"""A piece is cut only if it is this many times the size of its digest."""


class Goal(NamedTuple):
    """To bring a measure under a limit, and on down to a target so that the cut lasts.

    Attributes:
        space: The tokens that there are for all that can be cut. See `shares.py`.
        words: The tokens for the person's earlier words.
        spared: What must be left as it is.
        summary: What to set aside for a summary, if steps are dropped.
        recap_room: The tokens that the target leaves beside what is spared.
    """

    measure: str
    limit: float
    target: float
    reason: Reason
    space: float
    words: float
    spared: Collection[Item]
    summary: Size
    recap_room: float = 0


Rung = Callable[[Prompt, Cuts, Goal, list[Placed]], Iterator[Move]]
"""Its last argument is what `cuttable_pieces` gives."""


def cuttable_pieces(prompt: Prompt, cuts: Cuts, spared: Collection[Item]) -> list[Placed]:
    """The pieces that are sent and neither spared nor protected, oldest first."""
    pieces = [each for step in steps_sent(prompt, cuts) for each in prompt.pieces_of(step)]
    if others := [*cuts.carried, *(each for each in prompt.fixed_pieces if not prompt.is_hidden(each[0]))]:
        pieces = sorted(pieces + others, key=lambda placed: placed[0])
    return [each for each in pieces if each not in prompt.protected and (each not in spared or each[1].chunks)]


def old_retrieval(prompt: Prompt, cuts: Cuts, goal: Goal, pieces: list[Placed]) -> Iterator[Move]:
    """The chunks that have been answered."""
    chunks = (chunk for each in pieces for chunk in chunks_in(each) or [each] if chunk[1].section == "retrieval")
    return digests(prompt, cuts, goal, [each for each in chunks if each not in prompt.fresh])


def expired_marks(prompt: Prompt, cuts: Cuts, goal: Goal, pieces: list[Placed]) -> Iterator[Move]:
    """Repeated pins, and replaced memory beyond its share. A cut that goes only as far as it must gives it no share."""
    expired = [each for each in pieces if prompt.is_expired_mark(each) and each not in cuts.edits]
    yield from digests(prompt, cuts, goal, [each for each in expired if each[1].kind == "pinned"])
    memories = [each for each in expired if each[1].kind == "memory"]
    share = shares.SUPERSEDED_MEMORY if goal.target < goal.limit else 0
    excess = sum(piece.size.tokens for _, piece in memories) - goal.space * share
    for placed in largest_first(memories):
        if excess > 0:
            excess -= placed[1].size.tokens
            yield from digests(prompt, cuts, goal, [placed])


def results(prompt: Prompt, cuts: Cuts, goal: Goal, pieces: list[Placed]) -> Iterator[Move]:
    """What tools returned, and attachments."""
    return digests(prompt, cuts, goal, [each for each in pieces if _is_output(prompt, each)])


def arguments(prompt: Prompt, cuts: Cuts, goal: Goal, pieces: list[Placed]) -> Iterator[Move]:
    """The large arguments of calls."""
    return digests(prompt, cuts, goal, [each for each in pieces if each[1].kind == "arguments"])


def only_notes(prompt: Prompt, cuts: Cuts, goal: Goal, pieces: list[Placed]) -> Iterator[Move]:
    """When digests alone fill the ceiling of tool results, they go, and their calls still stay."""
    for placed in pieces if goal.measure == "tool_results" else ():
        piece = placed[1]
        if piece.section == "tool_results" and not (piece.failed or piece.is_cut or placed in goal.spared):
            action, size = least_size(piece, prompt.rules.notes)
            if size_of_piece(prompt, cuts, placed).tokens > size.tokens:
                yield editing(placed, Edit(action, size, goal.reason))


def pastes(prompt: Prompt, cuts: Cuts, goal: Goal, pieces: list[Placed]) -> Iterator[Move]:
    """Messages of the person's that alone pass the share of all their words, so that those take no history along."""
    for placed in pieces if goal.measure in WITH_HISTORY else ():
        size = size_of_piece(prompt, cuts, placed)
        if size.tokens > max(goal.words, LONG_WORDS) and is_persons(prompt, cuts, placed):
            yield editing(placed, Edit("shortened", shortened_words(size, goal.words * shares.OF_A_PASTE), goal.reason))


PIECE_RUNGS: tuple[Rung, ...] = (expired_marks, results, arguments, only_notes, pastes)
"""The rungs between `old_retrieval` at the top and `history.py` at the bottom."""


def digests(prompt: Prompt, cuts: Cuts, goal: Goal, pieces: list[Placed]) -> Iterator[Move]:
    """Leave of each piece only its digest or its note, if that is worthwhile."""
    for placed in pieces:
        piece, now = placed[1], size_of_piece(prompt, cuts, placed)
        inside = Size.total([size_of_piece(prompt, cuts, each) for each in chunks_in(placed)])
        if piece.is_cut or placed in goal.spared or not (now + inside)[goal.measure]:
            continue
        action, size = cut_size(piece, prompt.rules.notes, goal.space)
        factor = _WORTH_A_DIGEST if piece.section != "retrieval" and action != "dropped" else 1
        if now.tokens > factor * size.tokens or goal.measure in CAPPED:
            yield editing(placed, Edit(action, size, goal.reason))


def is_persons(prompt: Prompt, cuts: Cuts, placed: Placed) -> bool:
    """Whether a piece is the person's words. A pin that has lost its hold counts as such."""
    if placed[1].kind == "words":
        return not _is_output(prompt, placed)
    return placed[1].kind in ("pinned", "memory") and placed in cuts.edits


def _is_output(prompt: Prompt, placed: Placed) -> bool:
    piece = placed[1]
    if piece.kind == "words":  # The output of a command that the model wrote as text.
        step = prompt.step_at(placed[0])
        return bool(step and step.kind == "model") and not piece.key and placed not in prompt.outlives_step
    return piece.kind in ("result", "attachment") and (piece.section != "retrieval" or bool(piece.chunks))


def largest_first(pieces: list[Placed]) -> list[Placed]:
    """Pieces by size. Those within a factor of two count as equal, and then the oldest is first."""
    return sorted(pieces, key=lambda placed: (-placed[1].size.tokens.bit_length(), placed[0]))
