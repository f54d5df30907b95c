"""Large texts that a chat may be about. They are cut late, and by degrees."""

from collections.abc import Iterator

from ctxbudget.core.cut import Reason
from ctxbudget.core.message import Placed
from ctxbudget.core.size import Size
from ctxbudget.policies.cuts import CutPrompt, Edit, Move, editing
from ctxbudget.policies.forms.sizes import LONG_WORDS
from ctxbudget.policies.prompt import Prompt, chunks_in

_LATER_MATERIAL = 0.1
"""Once this share of a document's size has been read after it, the conversation is no longer about it alone."""
_DEGREES = 32
"""A document is shortened by this part of the space at a time."""


def document_in(now: CutPrompt, least: float) -> list[Placed]:
    """The pieces of the last large text that a tool returned or the person gave, if the person has asked on since."""
    later, has_asked = 0, False
    for step in reversed(now.steps):
        pieces = [each for each in step.pieces if _is_material(now, each, least)]
        tokens = sum(each.size.tokens for _, piece in pieces for each in (piece, *piece.chunks))
        if tokens > least:
            return pieces if has_asked and later <= tokens * _LATER_MATERIAL else []
        later, has_asked = later + tokens, has_asked or step.kind == "user"
    return []


def _is_material(now: CutPrompt, placed: Placed, least: float) -> bool:
    piece = placed[1]
    is_paste = piece.kind == "words" and piece.size.tokens > least
    return is_paste or piece.section == "retrieval" or now.prompt.is_output(placed)


def is_whole(now: CutPrompt, pieces: list[Placed]) -> bool:
    """Whether there are some pieces, and nothing of them is cut."""
    return bool(pieces) and not any(
        each in now.cuts.edits for placed in pieces for each in (placed, *chunks_in(placed))
    )


def by_degrees(now: CutPrompt, placed: Placed, least: Size, space: float, reason: Reason) -> Iterator[Move]:
    """Ever shorter forms of a large text, so that a cut goes no further into it than it must."""
    size, degree = now.size_of(placed), max(int(space / _DEGREES), 1)
    if placed[1].kind in ("chunk", "result", "words") and not (placed[1].chunks or placed[1].stub or placed[1].is_cut):
        for tokens in range(min(size.tokens - degree, int(space)), max(least.tokens, LONG_WORDS), -degree):
            yield editing(placed, Edit("shortened", size.shrunk_to(placed[1].section, tokens), reason))


def is_too_large_to_cite(prompt: Prompt, chunk: Placed) -> bool:
    """Whether a fresh source will keep only its opening, as citations count from there."""
    return bool(chunk[1].stub) and chunk in prompt.fresh and chunk[1].size.upper > prompt.rules.room
