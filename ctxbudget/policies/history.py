"""The lowest rung: drop the model's steps, oldest first, and cut the person's words among them."""

import heapq
import itertools
import math
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

from ctxbudget.core.message import Placed
from ctxbudget.core.size import NOTHING
from ctxbudget.core.steps import Step
from ctxbudget.policies import shares
from ctxbudget.policies.cuts import Cuts, Edit, Move, editing, size_of_piece, size_of_step, steps_sent
from ctxbudget.policies.forms.sizes import LONG_WORDS, shortened_words
from ctxbudget.policies.ladder import WITH_HISTORY, Goal, is_persons
from ctxbudget.policies.prompt import Prompt

_BRIEF = 50
"""Tokens up to which a message is dropped late. Rules and corrections are brief, and cost little."""


class _Rank(IntEnum):
    """The order in which words go. Within a rank, the oldest is first."""

    REMINDER = 0
    MIDDLE_OF_A_LONG_MESSAGE = 1
    MESSAGE = 2
    BRIEF_MESSAGE = 3
    FIRST_MESSAGE = 4


class _WordsCut(NamedTuple):
    """A move on the person's words, and the tokens that it frees of their share."""

    rank: _Rank
    tokens: int
    move: Move


def history(
    prompt: Prompt, cuts: Cuts, goal: Goal, end: float = math.inf, *, keeps_words: bool = True
) -> Iterator[Move]:
    """The steps up to message `end`. The person's words stay behind, for as long as they fit their share.

    Args:
        keeps_words: If False, the words that fit their share follow at the end.
    """
    waiting: list[tuple[_Rank, int, _WordsCut]] = []
    order, tokens = itertools.count(), 0
    for move, words in _steps_and_words(prompt, cuts, goal, end):
        if move.drops:
            yield move
        for cut in words if goal.measure in WITH_HISTORY else ():
            heapq.heappush(waiting, (cut.rank, next(order), cut))
            tokens += cut.tokens
        while tokens > goal.words:
            cut = heapq.heappop(waiting)[-1]
            tokens -= cut.tokens
            yield cut.move
    yield from () if keeps_words else (cut.move for *_, cut in sorted(waiting))


def _steps_and_words(prompt: Prompt, cuts: Cuts, goal: Goal, end: float) -> Iterator[tuple[Move, list[_WordsCut]]]:
    """Each move that drops steps, and the cuts of the words that then stand alone."""
    yield Move(), [cut for placed in cuts.carried for cut in _cuts_of_carried(prompt, cuts, goal, placed)]
    for step in itertools.takewhile(lambda step: step.end <= end, steps_sent(prompt, cuts)):
        together = prompt.tied_to(step)  # Steps that a late result ties together go with the last of them.
        if step is not together[-1] or any(each.locked or each in goal.spared for each in together):
            continue
        together = [each for each in together if not cuts.has_dropped(each)]
        if goal.measure not in WITH_HISTORY and not any(size_of_step(prompt, cuts, s)[goal.measure] for s in together):
            continue
        if step.kind == "user" and _is_worth_keeping(prompt, step):
            yield Move(), _cuts_of_message(prompt, cuts, goal, step)
        else:
            outliving = (each for step in together for each in prompt.pieces_of(step) if each in prompt.outlives_step)
            yield Move(together), [cut for each in outliving for cut in _cuts_of_carried(prompt, cuts, goal, each)]


def _is_worth_keeping(prompt: Prompt, step: Step) -> bool:
    """Whether a user message has words, other than a note of ours or a reminder that has come before."""
    message = prompt.messages[step.start]
    if message.appearance == "reminder":
        return any(each[1].kind == "words" and each in prompt.outlives_step for each in prompt.pieces_of(step))
    is_summarized_anew = message.appearance == "summary" and bool(prompt.rules.summary)
    return message.has_words and message.appearance != "note" and not is_summarized_anew


def _cuts_of_message(prompt: Prompt, cuts: Cuts, goal: Goal, step: Step) -> list[_WordsCut]:
    """The cuts of a user message. Its pins are counted apart, and outlive it."""
    pieces, note = prompt.pieces_of(step), prompt.rules.notes.further_gap.tokens
    words = [each for each in pieces if is_persons(prompt, cuts, each)]
    pins = (each for each in pieces if each in prompt.outlives_step and each not in words)
    tokens = size_of_step(prompt, cuts, step).tokens - sum(size_of_piece(prompt, cuts, p).tokens for p in pins) + note
    move = Move([step], dict.fromkeys(words, Edit("dropped", NOTHING, goal.reason)))
    if step.place == 0 or prompt.messages[step.start].appearance == "summary":
        rank = _Rank.FIRST_MESSAGE
    elif any(piece.key for _, piece in words if piece.kind == "words"):
        return [_WordsCut(_Rank.REMINDER, tokens, move)]
    else:
        rank = _Rank.BRIEF_MESSAGE if tokens <= _BRIEF else _Rank.MESSAGE
    shorter = [cut for each in words for cut in _shortening(prompt, cuts, goal, each)]
    return [*shorter, _WordsCut(rank, tokens - sum(cut.tokens for cut in shorter), move)]


def _cuts_of_carried(prompt: Prompt, cuts: Cuts, goal: Goal, placed: Placed) -> list[_WordsCut]:
    """The cuts of words that stood beside a result."""
    if placed[1].kind != "words" or placed in goal.spared:
        return []
    tokens = size_of_piece(prompt, cuts, placed).tokens + prompt.rules.notes.further_gap.tokens
    move = editing(placed, Edit("dropped", NOTHING, goal.reason))
    if placed[1].key:
        return [_WordsCut(_Rank.REMINDER, tokens, move)]
    shorter, rank = _shortening(prompt, cuts, goal, placed), _Rank.BRIEF_MESSAGE if tokens <= _BRIEF else _Rank.MESSAGE
    return [*shorter, _WordsCut(rank, tokens - sum(cut.tokens for cut in shorter), move)]


def _shortening(prompt: Prompt, cuts: Cuts, goal: Goal, placed: Placed) -> list[_WordsCut]:
    """The cut that leaves the start and the end of a long text, unless it has been made before."""
    now, whole = size_of_piece(prompt, cuts, placed), placed[1].size.tokens
    as_a_paste = whole if whole <= goal.words else goal.words * shares.OF_A_PASTE
    size = shortened_words(now, as_a_paste * shares.OF_LONG_WORDS)
    if now.tokens <= max(LONG_WORDS, 2 * size.tokens):
        return []
    move = editing(placed, Edit("shortened", size, goal.reason))
    return [_WordsCut(_Rank.MIDDLE_OF_A_LONG_MESSAGE, now.tokens - size.tokens, move)]
