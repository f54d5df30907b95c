"""The lowest rungs: drop the model's steps, oldest first, and cut the person's words among them."""

import heapq
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from ctxbudget.core.message import Placed
from ctxbudget.core.size import NOTHING
from ctxbudget.core.steps import Step
from ctxbudget.policies import shares
from ctxbudget.policies.cuts import CutPrompt, Edit, Move, editing
from ctxbudget.policies.forms.sizes import LONG_WORDS, shortened_words
from ctxbudget.policies.ladder import WITH_HISTORY, Goal, is_persons

_REMINDER, _MIDDLE_OF_A_LONG_MESSAGE, _MESSAGE, _BRIEF_MESSAGE, _FIRST_MESSAGE = range(5)
"""The order in which words go. Within a rank, the oldest is first."""
_BRIEF = 50
"""Tokens up to which a message is dropped late. Rules and corrections are brief, and cost little."""


class _WordsCut(NamedTuple):
    """A move on the person's words, and the tokens that it frees of their share."""

    rank: int
    tokens: int
    move: Move


def history(now: CutPrompt, goal: Goal) -> Iterator[Move]:
    """The steps. The person's words stay behind, for as long as they fit their share."""
    waiting: list[tuple[int, int, _WordsCut]] = []
    order, tokens = itertools.count(), 0
    for steps, words in _steps_and_words(now, goal):
        yield from [Move(steps)] if steps else []
        for cut in words if goal.measure in WITH_HISTORY else ():
            heapq.heappush(waiting, (cut.rank, next(order), cut))
            tokens += cut.tokens
        while tokens > goal.words:
            cut = heapq.heappop(waiting)[-1]
            tokens -= cut.tokens
            yield cut.move


def all_words(now: CutPrompt, goal: Goal) -> list[Move]:
    """The person's words whatever their share, once there is nothing else to cut."""
    cuts = [cut for _, words in _steps_and_words(now, goal) for cut in words if goal.measure in WITH_HISTORY]
    return [cut.move for cut in sorted(cuts, key=lambda cut: cut.rank)]


def _steps_and_words(now: CutPrompt, goal: Goal) -> Iterator[tuple[list[Step], list[_WordsCut]]]:
    """Each run of steps that can be dropped together, and the cuts of the words that then stand alone."""
    prompt = now.prompt

    def cuts_of_carried(pieces: list[Placed]) -> list[_WordsCut]:
        words = [each for each in pieces if each[1].kind == "words" and each not in goal.spared]
        return [cut for each in words for cut in _cuts_of(now, goal, [], [each], now.size_of(each).tokens)]

    yield [], cuts_of_carried(list(now.cuts.carried))
    for step in now.steps:
        together = [each for each in prompt.tied_to(step) if now.sends(each)]  # They go with the last of them.
        if step is not together[-1] or any(each.locked or each in goal.spared for each in together):
            continue
        if goal.measure not in WITH_HISTORY and not any(now.with_pieces(each)[goal.measure] for each in together):
            continue
        pieces = [each for step in together for each in step.pieces]
        outliving = [each for each in pieces if each in prompt.outlives_step]
        if step.kind == "user" and _has_words_to_keep(now, step, outliving):
            words = [each for each in pieces if is_persons(now, each)]
            pins = now.total(each for each in outliving if each not in words)  # Those are counted apart.
            # An agent's reminder that shares a message with the person's words goes without them.
            is_shared = prompt.messages[step.start].appearance not in ("reminder", "attachment")
            reminders = [each for each in words if is_shared and each[1].key and each[1].kind == "words"]
            words, tokens = (
                [each for each in words if each not in reminders],
                (now.with_pieces(step) - pins - now.total(reminders)).tokens,
            )
            last = _cuts_of(now, goal, [step], words, tokens)
            yield [], [*cuts_of_carried([each for each in reminders if each not in now.cuts.edits]), *last]
        else:
            yield together, cuts_of_carried(outliving)


def _has_words_to_keep(now: CutPrompt, step: Step, outliving: list[Placed]) -> bool:
    """Whether a user message has words, other than a note of ours or a reminder that has come before."""
    message = now.prompt.messages[step.start]
    if message.appearance == "reminder":
        return any(piece.kind == "words" for _, piece in outliving)
    is_summarized_anew = message.appearance == "summary" and bool(now.prompt.rules.summary)
    return message.has_words and message.appearance != "note" and not is_summarized_anew


def _cuts_of(now: CutPrompt, goal: Goal, steps: list[Step], words: list[Placed], tokens: int) -> list[_WordsCut]:
    """The cuts of a user message, or of words that stood beside a result: shorten what is long, then drop it."""
    tokens += now.prompt.rules.notes.further_gap.tokens
    move = Move(steps, dict.fromkeys(words, Edit("dropped", NOTHING, goal.reason)))
    if any(step.place == 0 or now.prompt.messages[step.start].appearance == "summary" for step in steps):
        rank = _FIRST_MESSAGE
    elif any(piece.key and piece.kind == "words" for _, piece in words):
        return [_WordsCut(_REMINDER, tokens, move)]
    else:
        rank = _BRIEF_MESSAGE if tokens <= _BRIEF else _MESSAGE
    shorter = []
    for placed in words:
        whole, size = placed[1].size.tokens, now.size_of(placed)
        left = shortened_words(
            size, (whole if whole <= goal.words else goal.words * shares.OF_A_PASTE) * shares.OF_LONG_WORDS
        )
        if size.tokens > max(LONG_WORDS, 2 * left.tokens):  # Otherwise it has been shortened before.
            edit = editing(placed, Edit("shortened", left, goal.reason))
            shorter.append(_WordsCut(_MIDDLE_OF_A_LONG_MESSAGE, size.tokens - left.tokens, edit))
    return [*shorter, _WordsCut(rank, tokens - sum(cut.tokens for cut in shorter), move)]
