"""Reducers that leave a digest."""

from typing import ClassVar

from ctxbudget.core.cut import Action
from ctxbudget.core.message import Piece
from ctxbudget.core.size import Size
from ctxbudget.policies import notes, shares
from ctxbudget.policies.digests.digest import digest
from ctxbudget.policies.reducers.base import Original, Reducer
from ctxbudget.policies.rules import Rules
from ctxbudget.policies.shortening import MIN_SHORTENED, shorten

_FEWEST_EXCERPT_TOKENS = 20
_NAMED_ARGUMENTS = 40
"""Characters of the removed arguments' names that their note gives."""


class _Digesting(Reducer):
    action: ClassVar[Action] = "cleared"
    share: tuple[float, float]

    def reduced(self, piece: Piece, rules: Rules, space: float) -> Size:
        least = self.least(piece, rules)
        if piece.section == "retrieval":  # The app fetched it for one question, and fetches anew for the next.
            return least
        of_original, of_space = self.share
        tokens = int(min(piece.size.tokens * of_original, space * of_space))
        return least + piece.size.shrunk_to(piece.section, max(tokens, _FEWEST_EXCERPT_TOKENS))


class ResultReducer(_Digesting):
    """A result says how big it was, and keeps its best excerpts."""

    share = shares.RESULT_DIGEST

    def least(self, piece: Piece, rules: Rules) -> Size:
        return rules.notes.result.moved_to(piece.section)

    def write(self, original: Original, size: Size) -> str:
        fields = original.piece.size.tokens + sum(chunk.size.tokens for chunk in original.piece.chunks), original.ref
        text = "" if original.piece.section == "retrieval" else original.text
        excerpts = digest(notes.RESULT_DIGEST.format(*fields), text, original.used, size, original.measure)
        return excerpts or notes.RESULT.format(*fields)


class ArgumentsReducer(_Digesting):
    """The large arguments of a call become one note with their best excerpts."""

    share = shares.ARGUMENTS_DIGEST

    def least(self, piece: Piece, rules: Rules) -> Size:
        return rules.notes.arguments

    def write(self, original: Original, size: Size) -> str:
        note = notes.ARGUMENTS.format(original.label[:_NAMED_ARGUMENTS], original.piece.size.tokens, original.ref)
        return digest(note, original.text, original.used, size, original.measure) or note


class ReplyReducer(_Digesting):
    """A reply that holds a huge command as text keeps its start and its end. Only the newest is ever cut so."""

    action = "shortened"
    share = shares.ARGUMENTS_DIGEST

    def least(self, piece: Piece, rules: Rules) -> Size:
        return piece.size.shrunk_to("history", MIN_SHORTENED)

    def write(self, original: Original, size: Size) -> str:
        return shorten(original.text, original.piece.size.tokens - size.tokens, size, original.measure, original.ref)
