"""Reducers that keep nothing of a piece."""

from ctxbudget.core.message import Piece
from ctxbudget.core.size import Size
from ctxbudget.policies import notes
from ctxbudget.policies.reducers.base import Original, Reducer
from ctxbudget.policies.rules import Rules


class SpanReducer(Reducer):
    """A chunk, or another span of a text, is taken out whole."""

    action = "dropped"

    def least(self, piece: Piece, rules: Rules) -> Size:
        return piece.seam + rules.notes.retrieval.moved_to(piece.note_section) if piece.note_section else piece.seam

    def write(self, original: Original, size: Size) -> str:
        return ""


class AttachmentReducer(Reducer):
    """An image or a document becomes a note. It stands in the user role, so no excerpt of a document may."""

    action = "cleared"

    def least(self, piece: Piece, rules: Rules) -> Size:
        return rules.notes.attachment

    def write(self, original: Original, size: Size) -> str:
        return notes.ATTACHMENT.format(original.ref if original.text else "")
