"""The ladder: what is cut first, what is spared, and how far each cut goes.

A rung cuts one kind of content. The tables at the end list the rungs for compaction and for a hard limit.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ctxbudget.core.conversation import Group
from ctxbudget.core.cut import Reason
from ctxbudget.core.size import DIALOGUE, MEDIA, MEDIA_BYTES, NOTHING, TOKENS, UPPER, Caps, Size
from ctxbudget.policies import shares, words
from ctxbudget.policies.candidates import Candidates, Seen
from ctxbudget.policies.draft import PRESENT, Draft, Placed
from ctxbudget.policies.reader import Reader
from ctxbudget.policies.reducers import REDUCERS
from ctxbudget.policies.shortening import shorten_results

_WITH_RETRIEVAL = (TOKENS, UPPER, "retrieval")
_WITH_HISTORY = (TOKENS, UPPER, DIALOGUE, "history")
_WORTH_A_DIGEST = 2
"""A piece is cut only if it is this many times the size of its digest."""
_SMALLEST_RECORD = 80
"""Tokens. Less would hold little but the heading."""


@dataclass(slots=True)
class Descent:
    """One way down the ladder, to bring a measure under a limit.

    Attributes:
        target: How far below the limit to go, so that the cut lasts.
        space: The tokens that there are for all that can be cut. See `shares.py`.
        fresh: The size of fresh retrieval, which is left out of every comparison.
    """

    candidates: Candidates
    reader: Reader
    measure: str
    limit: float
    target: float
    space: float
    reason: Reason
    fresh: Size

    @property
    def draft(self) -> Draft:
        """What is being cut."""
        return self.candidates.draft

    def now(self) -> int:
        """The measure as it stands."""
        return (self.candidates.draft.size - self.fresh)[self.measure]


class Rung(NamedTuple):
    """One step of the ladder.

    Attributes:
        measures: Those that it can lower. Empty for all.
        follows_through: It is taken after the rung above even if the limit has been met, to reach the target.
    """

    cut: Callable[[Descent], None]
    measures: tuple[str, ...] = ()
    follows_through: bool = False


def descend(descent: Descent, rungs: Sequence[Rung]) -> None:
    """Take rungs in order until the limit is met."""
    taken = False
    for rung in rungs:
        taken = descent.now() > descent.limit or (taken and rung.follows_through)
        if taken and (not rung.measures or descent.measure in rung.measures):
            rung.cut(descent)


def reduce(descent: Descent, placed: Placed, *, to_least: bool = False) -> None:
    """Have a piece's reducer cut it, if that is worthwhile."""
    draft, piece, reducer = descent.draft, placed[1], REDUCERS[placed[1].kind]
    size = reducer.least(piece, draft.rules) if to_least else reducer.reduced(piece, draft.rules, descent.space)
    if reducer.action == "dropped":
        worthwhile = draft.has_text(placed)
    else:
        factor = 1 if to_least or piece.section == "retrieval" else _WORTH_A_DIGEST
        now = draft.size_of(placed)
        over_a_cap = descent.measure in (MEDIA, MEDIA_BYTES) and now[descent.measure] > 0
        worthwhile = draft.counts(placed) and (now.tokens > factor * size.tokens or over_a_cap)
    if worthwhile:
        draft.edit(placed, reducer.action, size, descent.reason)


def _old_retrieval(descent: Descent) -> None:
    queue = descent.candidates.old_retrieval
    while queue and descent.now() > descent.target:
        reduce(descent, queue.popleft())


def _reduce_seen(descent: Descent, target: float, spared: Collection[Seen]) -> None:
    draft, candidates, passed = descent.draft, descent.candidates, []
    for position, seen in enumerate(candidates.seen):
        if descent.now() <= target:
            passed += candidates.seen[position:]
            break
        if draft.states[seen.placed[0]] != PRESENT:
            continue
        if seen in spared or not draft.size_of(seen.placed)[descent.measure]:
            passed.append(seen)
        else:
            reduce(descent, seen.placed)
    candidates.seen = passed


def _old_pieces(descent: Descent) -> None:
    """Results and attachments, then large arguments, each oldest first."""
    candidates, draft = descent.candidates, descent.draft
    excess = draft.size_of_outliving(candidates.superseded).tokens - descent.space * shares.SUPERSEDED_MEMORY
    for placed in draft.largest_first(candidates.superseded) if excess > 0 else ():
        excess -= draft.size_of(placed).tokens
        draft.stop_carrying(placed)
        reduce(descent, placed)
        if excess <= 0:
            break
    candidates.superseded = [placed for placed in candidates.superseded if placed in draft.outliving]
    kept = set(candidates.kept(descent.space))
    arguments = [seen for seen in candidates.seen if seen.placed[1].kind == "arguments" and draft.counts(seen.placed)]
    _reduce_seen(descent, descent.target, kept | set(arguments))
    left = descent.space * shares.KEPT_ARGUMENTS
    recent = [seen for seen in reversed(arguments) if (left := left - seen.placed[1].size.tokens) >= 0]
    _reduce_seen(descent, descent.target, kept | set(recent))


def _kept_results(descent: Descent) -> None:
    """All but the newest, and only as many as the limit demands."""
    _reduce_seen(descent, descent.limit, ())


def _digests_to_notes(descent: Descent) -> None:
    """When digests alone fill the ceiling of tool results, the oldest become bare notes. Their calls stay."""
    for placed in [placed for placed, edit in descent.draft.edits.items() if edit.action == "cleared"]:
        if placed[1].section == descent.measure and descent.now() > descent.target:
            reduce(descent, placed, to_least=True)


def _pastes(descent: Descent) -> None:
    """So that one large paste goes alone, and takes no history with it."""
    share = descent.space * shares.WORDS
    words.shorten_longest(
        descent.draft, descent.candidates.earlier_words(), descent.now() - descent.target, descent.reason, share
    )


def _history(descent: Descent) -> None:
    """The model's groups, oldest first, and what the person wrote among them once that outgrows its share."""
    candidates = descent.candidates
    fits = descent.now() <= descent.limit
    if fits and (
        descent.measure not in _WITH_HISTORY or descent.now() - descent.target < descent.space * shares.WORTH_A_DROP
    ):
        return
    spares_kept = fits or descent.reason == "compaction"
    _drop_history(descent, candidates.spared(candidates.kept(descent.space) if spares_kept else [])[0])


def _drop_history(descent: Descent, spared: Collection[Group], end: int | None = None) -> None:
    """For the ceiling of a section other than history, only groups that hold some of that section go."""
    draft, candidates, measure = descent.draft, descent.candidates, descent.measure
    said = candidates.earlier_words() if measure in _WITH_HISTORY else []
    # How many of `said` have lost what stood around them, and by how much those are over their share.
    share = descent.space * shares.WORDS
    alone, excess = 0, -share
    passed: list[Group] = []
    for position, group in enumerate(candidates.responses):
        if descent.now() - max(excess, 0) <= descent.target or (end is not None and group.end > end):
            passed += candidates.responses[position:]
            break
        helps = measure in _WITH_HISTORY or Size.total(draft.sizes[group.start : group.end])[measure]
        if group.locked or group in spared or not helps:
            passed.append(group)
            continue
        draft.drop(group, descent.reason)
        if group.kind == "model" and draft.gaps.recordable < descent.space:
            draft.gaps.recordable += sum(map(descent.reader.recordable_tokens, range(group.start, group.end)))
        while alone < len(said) and said[alone].message < group.end:
            excess, alone = excess + said[alone].size(draft).tokens, alone + 1
        reserve_notes(candidates, descent.space, share + min(excess, 0))
    else:  # Messages that no response follows have nothing around them to lose.
        excess, alone = excess + Size.total(each.size(draft) for each in said[alone:]).tokens, len(said)
    candidates.responses = passed
    if excess > 0:
        _cut_words(descent, said[:alone], max(descent.now() - excess, descent.target))


def reserve_notes(candidates: Candidates, space: float, words_kept: float) -> None:
    """Set aside room for the summary and the record of what has been dropped, beside some tokens of words."""
    draft = candidates.draft
    left = space * candidates.depth()
    tokens = int(
        min(
            left * shares.RECORD,
            max(left - words_kept, space * shares.LEAST_RECORD),
            draft.gaps.recordable,
        )
    )
    record = draft.rules.notes.excerpt.shrunk_to("history", tokens) if tokens >= _SMALLEST_RECORD else NOTHING
    draft.reserve(draft.rules.summary if draft.gaps.drops else NOTHING, record)


def _cut_words(descent: Descent, said: list[words.Said], target: float) -> None:
    """Shorten the long ones, then drop."""
    draft, candidates, dropped = descent.draft, descent.candidates, []
    words.shorten_longest(draft, said, descent.now() - target, descent.reason, 0)
    for each in words.in_order_of_loss(draft, said, candidates.first):
        if descent.now() <= target:
            break
        # Dropping a message that is smaller than its note would only take room.
        if draft.gaps.drops or len(said) > 1 or each.size(draft).upper > draft.rules.notes.history.upper:
            each.drop(draft, descent.reason)
            dropped.append(each)
    gone = set(dropped)
    candidates.said = [each for each in candidates.said if each not in gone]
    if draft.size_of_all(list(candidates.turn.request)).tokens > descent.space:
        candidates.displaced += tuple(dropped)


def _brought_back(descent: Descent) -> None:
    if placed := descent.candidates.turn.brought_back:
        reduce(descent, placed)


def _newest_arguments(descent: Descent) -> None:
    """The call has been made, so the model needs its result more than what it wrote itself."""
    for placed in descent.draft.largest_first([each for each in descent.candidates.newest if each[1].is_models]):
        if descent.now() > descent.limit:
            reduce(descent, placed)


def _newest_results(descent: Descent) -> None:
    draft, candidates = descent.draft, descent.candidates
    newest = [placed for placed in candidates.newest if draft.has_text(placed) and placed[1].size[descent.measure]]
    results = [placed for placed in newest if placed[1].can_be_shortened]
    shorten_results(draft, results, Caps({descent.measure: int(descent.limit)}), descent.reason, aside=descent.fresh)
    for placed in newest:
        if placed not in results and descent.now() > descent.limit:
            reduce(descent, placed, to_least=True)
    if descent.fresh:
        descent.fresh = candidates.fresh.size(draft)


def _last_responses(descent: Descent) -> None:
    """The response that opened the turn, and the last one if a user message follows it."""
    candidates = descent.candidates
    last, asking = candidates.last_response, candidates.turn.asking
    is_followed = last and asking and asking[-1].start > last.start
    descent.fresh, descent.target = NOTHING if is_followed else descent.fresh, descent.limit
    _drop_history(descent, asking if is_followed or not last else (*asking, last))


def _summary_and_record(descent: Descent) -> None:
    descent.draft.reserve(NOTHING, NOTHING)


def _all_earlier_words(descent: Descent) -> None:
    candidates, draft = descent.candidates, descent.draft
    for placed in candidates.superseded:
        draft.stop_carrying(placed)
        reduce(descent, placed)
    _cut_words(descent, candidates.earlier_words(), descent.limit)


def cut_through(descent: Descent, end: int) -> None:
    """Take the whole ladder as far as a message, as a compaction did that dropped the history before it."""
    for rung in (OLD_RETRIEVAL, OLD_PIECES):
        rung.cut(descent)
    _drop_history(descent, descent.candidates.spared([])[0], end)


OLD_RETRIEVAL = Rung(_old_retrieval, _WITH_RETRIEVAL)
# If old retrieval was enough, the rest stays: otherwise every few turns of it would move the history.
OLD_PIECES = Rung(_old_pieces)
PASTES = Rung(_pastes, _WITH_HISTORY, follows_through=True)
HISTORY = Rung(_history, follows_through=True)

COMPACTION = (OLD_RETRIEVAL, OLD_PIECES, PASTES, HISTORY)
HARD_LIMIT = (
    OLD_RETRIEVAL,
    OLD_PIECES,
    PASTES,
    Rung(_kept_results, follows_through=True),
    Rung(_digests_to_notes, ("tool_results",), follows_through=True),
    HISTORY,
    Rung(_brought_back, _WITH_HISTORY),
    Rung(_newest_arguments, _WITH_HISTORY),
    Rung(_newest_results),
    Rung(_last_responses),
    Rung(_summary_and_record, _WITH_HISTORY),
    Rung(_all_earlier_words, _WITH_HISTORY),
)
