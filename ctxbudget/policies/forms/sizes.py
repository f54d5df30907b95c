"""What each kind of piece becomes when it is cut, and how much is set aside for that.

Cuts are chosen on these sizes. Text is written later, to fit them, and only for the cuts that are sent.
"""

from ctxbudget.core.cut import Action
from ctxbudget.core.message import Piece
from ctxbudget.core.size import Size
from ctxbudget.policies import shares
from ctxbudget.policies.rules import NoteSizes

SHORTEST = 40
"""The fewest tokens that are worth keeping of a text, with the note of what is missing."""
LONG_WORDS, _SHORTEST_WORDS = 200, 100
"""Tokens from which a person's message may be shortened, and to which. That is enough for what stood around a paste."""
_FOR_AN_OUTCOME, _FOR_A_FAILURE = 24, 100
"""The fewest tokens of excerpts in a digest. An error is quoted whole, so it gets more."""


def least_size(piece: Piece, notes: NoteSizes) -> tuple[Action, Size]:
    """The smallest that a piece can become."""
    action, size = _least_text(piece, notes)
    return action, size + piece.stub


def _least_text(piece: Piece, notes: NoteSizes) -> tuple[Action, Size]:
    match piece.kind:
        case "result" | "words":  # Only tool output that came as a user message. A person's words are shortened.
            return "cleared", notes.result.moved_to(piece.section)
        case "arguments":
            return "cleared", notes.arguments
        case "attachment":
            return "cleared", notes.attachment
        case "reply":
            return "shortened", piece.size.shrunk_to("history", SHORTEST)
    return "dropped", piece.seam + notes.retrieval.moved_to(piece.note_section) if piece.note_section else piece.seam


def cut_size(piece: Piece, notes: NoteSizes, space: float) -> tuple[Action, Size]:
    """What a piece becomes when it is old. Retrieval leaves no digest: the app fetches anew for each question."""
    action, least = least_size(piece, notes)
    if piece.section == "retrieval" or piece.kind not in ("result", "words", "arguments", "reply"):
        return action, least
    of_original, of_space = shares.RESULT_DIGEST if piece.kind in ("result", "words") else shares.ARGUMENTS_DIGEST
    fewest = _FOR_A_FAILURE if piece.failed else _FOR_AN_OUTCOME
    quotable = 0 if piece.is_one_line else piece.size.tokens
    tokens = max(int(min(quotable * of_original, space * of_space)), fewest)
    return action, least + piece.size.shrunk_to(piece.section, tokens)


def keeps_rules(piece: Piece, size: Size) -> bool:
    """Whether a result that is cut to a size still has the rules that were appended to it."""
    return piece.rules is not None and size.tokens >= piece.rules.size.tokens + _FOR_AN_OUTCOME


def shortened_words(size: Size, tokens: float) -> Size:
    """The size of a person's text that is shortened to about some tokens."""
    return size.shrunk_to("history", max(int(tokens), _SHORTEST_WORDS))
