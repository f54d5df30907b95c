"""A new question brings back the dropped messages that it is about.

No history is cut to make room for them, and nothing comes back without a real match.
"""

from ctxbudget.core.size import Caps, Size
from ctxbudget.policies.candidates import Candidates
from ctxbudget.policies.draft import DROPPED, Draft
from ctxbudget.policies.reader import Quotation, Reader

# A real match has half of what is distinctive in the question, or less of it if that much is rare.
ENOUGH_COVERAGE = 0.5
MIN_COVERAGE, MIN_RARITY = 0.28, 5
MIN_OF_BEST = 0.5
"""Of the score of the best match, which may be a message that is still there."""
MOST_WHOLE = 0.75
"""Of `recall_tokens`. Of a longer message only the best passage comes back."""


def bring_back(candidates: Candidates, reader: Reader, caps: Caps, aside: Size) -> None:
    """Put the best matches beside the newest user message, in free room, or in that of fresh retrieval."""
    draft, turn = candidates.draft, candidates.turn
    question = turn.asking[-1].start if turn.asking else 0
    if not draft.messages[question].has_words or not (draft.gaps.drops or draft.has_shortened_words):
        return
    matches = reader.matches(question)
    real = [
        each for each in matches if each.coverage >= (MIN_COVERAGE if each.rarity >= MIN_RARITY else ENOUGH_COVERAGE)
    ]
    if not real:
        return
    quoted_already = {
        each for placed, quoted in draft.brought_back.items() if draft.has_text(placed) for each in quoted
    }
    chosen, size = [], draft.rules.notes.history
    wanted = [match.key for match in real if match.score >= MIN_OF_BEST * matches[0].score]
    if wanted and draft.messages[wanted[0]].role == "user" and draft.messages[wanted[0] + 1].is_plain_reply:
        wanted.insert(1, wanted[0] + 1)  # The answer need not repeat the words of its question.
    for index in dict.fromkeys(wanted):
        if _is_missing(draft, index) and Quotation(index, is_whole=True) not in quoted_already:
            own = _whole_size(draft, index)
            is_whole = own.tokens <= draft.rules.recall_tokens * MOST_WHOLE
            own = own if is_whole else reader.passage_size(index, question)
            larger = size + (own + draft.rules.notes.quotation).moved_to("history")
            if own.tokens and larger.tokens <= draft.rules.recall_tokens and caps.allow(draft.size - aside + larger):
                chosen.append(Quotation(index, is_whole))
                size = larger
    if chosen:
        turn.brought_back = draft.bring_back(question, tuple(sorted(chosen)), size)


def _is_missing(draft: Draft, index: int) -> bool:
    words = [(index, piece) for piece in draft.messages[index].pieces if piece.kind == "words"]
    return draft.states[index] == DROPPED or any(placed in draft.edits for placed in words)


def _whole_size(draft: Draft, index: int) -> Size:
    message = draft.messages[index]
    own = Size.total(piece.size for piece in message.pieces if piece.kind in ("words", "reply", "pinned"))
    return message.core + own
