"""Keep the start and the end of a text that has to be sent in part."""

import bisect
from collections.abc import Callable

from ctxbudget.core.cut import Reason
from ctxbudget.core.size import NOTHING, Caps, Size
from ctxbudget.policies import notes
from ctxbudget.policies.draft import Draft, Placed

MIN_SHORTENED = 40
"""The fewest tokens that are worth keeping of a text, with the note of what is missing."""
_START_SHARE = 3 / 5
_CHARACTERS_PER_TOKEN = 4
"""The first guess at how long a text of some size is."""
_CLOSE_ENOUGH = 1.02
_CAREFUL_ATTEMPTS, _ATTEMPTS = 6, 24
# Each guess aims a little low. Where tokens are spread too unevenly for that to settle, it aims much lower.
_CAREFUL_AIM, _BLUNT_AIM = 0.995, 0.8


def most_tokens(most: int, fits: Callable[[int], bool]) -> int:
    """The largest number of tokens up to `most` that fits, or less than MIN_SHORTENED."""
    return MIN_SHORTENED - 1 + bisect.bisect_left(range(MIN_SHORTENED, most + 1), True, key=lambda n: not fits(n))


def shorten_results(
    draft: Draft, results: list[Placed], caps: Caps, reason: Reason, most: int | None = None, aside: Size = NOTHING
) -> None:
    """Shorten results to the greatest common length that fits without `aside`, or to `most`. Shorter ones stay."""
    rest = draft.size - aside - Size.total(map(draft.size_of, results))

    def sizes(tokens: int) -> list[Size]:
        return [p.size.shrunk_to(p.section, tokens) if p.size.tokens > tokens else p.size for _, p in results]

    if most is None:
        longest = max((piece.size.tokens for _, piece in results), default=0)
        most = most_tokens(longest - 1, lambda tokens: caps.allow(rest + Size.total(sizes(tokens))))
    for placed, size in zip(results, sizes(max(most, MIN_SHORTENED)), strict=True):
        if size not in (placed[1].size, draft.size_of(placed)):
            draft.edit(placed, "shortened", size, reason)


def shorten(text: str, missing: int, size: Size, measure: Callable[[str], Size], ref: str = "") -> str:
    """As much of a text as fits a size, to within a few percent, around a note that `missing` tokens are gone."""

    def cut_to(length: int) -> str:
        start = int(length * _START_SHARE)
        return text[:start] + notes.SHORTENED.format(missing, ref) + text[len(text) - (length - start) :]

    length, best = min(len(text), size.tokens * _CHARACTERS_PER_TOKEN), 0
    for attempt in range(1, _ATTEMPTS + 1):
        found = measure(cut_to(length))
        share = min(size.tokens / max(found.tokens, 1), size.upper / max(found.upper, 1))
        if share >= 1:
            best = max(best, length)
            if share < _CLOSE_ENOUGH or length == len(text) or attempt >= _CAREFUL_ATTEMPTS:
                break
        elif length <= best:
            break
        length = min(int(length * share * (_CAREFUL_AIM if attempt <= _CAREFUL_ATTEMPTS else _BLUNT_AIM)), len(text))
    return cut_to(best)
