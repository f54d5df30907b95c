"""Put the chunks of the current question in order, where they do not all fit."""

import math

from ctxbudget.budget.writing.texts import Texts, indexed
from ctxbudget.core import markers
from ctxbudget.core.message import Placed
from ctxbudget.core.parts import Path
from ctxbudget.core.tree import at
from ctxbudget.policies.search.ranking import search


def best_first(texts: Texts, asked: int, chunks: list[Placed]) -> list[Placed]:
    """Chunks by their scores. Those with none follow by how well they match the question, and copies come last."""
    spans: dict[tuple[int, Path], list[markers.Span]] = {}
    text_of = {each: _text_of(texts, each, spans) for each in chunks}
    unscored = [each for each in chunks if each[1].score is None]
    matches = search([indexed(text_of[each]) for each in unscored], texts.words(asked)) if unscored[1:] else []
    match_of = {unscored[match.text]: match.score for match in reversed(matches)}  # That of its best passage.
    ranked = sorted(
        chunks, key=lambda each: (math.inf if each[1].score is None else -each[1].score, -match_of.get(each, 0))
    )
    firsts = {" ".join(text_of[each].split()) or each: each for each in reversed(ranked)}
    originals = set(firsts.values())
    return sorted(ranked, key=lambda each: each not in originals)


def _text_of(texts: Texts, chunk: Placed, spans: dict[tuple[int, Path], list[markers.Span]]) -> str:
    """A chunk's text. `spans` keeps those of each marked text, which may hold hundreds of chunks."""
    index, piece = chunk
    if piece.span is not None:
        if (index, piece.path) not in spans:
            spans[index, piece.path] = markers.spans(at(texts.request.items[index], piece.path))
        return spans[index, piece.path][piece.span].text
    parts = (each for part in texts.parts(index) for each in (part, *part.children))
    return "\n".join(each.whole_text() for each in parts if piece.path in (each.path, each.block))
