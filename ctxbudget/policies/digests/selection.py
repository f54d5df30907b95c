"""Choose the excerpts that give the most for their length."""

import heapq
from collections.abc import Callable, Mapping, Sequence

from ctxbudget.core.size import Size
from ctxbudget.policies.digests.excerpts import Excerpt

_LINE_COST, _FIELD_COST = 10, 4
"""Characters that an excerpt costs besides its own: its line break, its prefix and the mark of a skip."""
_CHARACTERS_PER_TOKEN = 3.4
"""The first guess. Names are denser than prose."""
_MOST_NAMES = 4
"""An excerpt is valued by this many names at most. More are a list, of which few are ever used."""
_ATTEMPTS, _AIM, _FULL_ENOUGH = 6, 0.98, 1.06


def _ranked(excerpts: Sequence[Excerpt], used: Mapping[str, float], characters: float) -> list[tuple[Excerpt, int]]:
    """The best excerpts with their costs, best first. A name counts only in the first that has it."""
    shown: set[object] = set()

    def cost(excerpt: Excerpt) -> int:
        parent = excerpt.parent
        return (
            len(excerpt.text)
            + (_FIELD_COST if excerpt.field else _LINE_COST)
            + (len(parent.text) if parent and parent not in shown else 0)
        )

    def density(excerpt: Excerpt) -> float:
        gains = [max(used.get(name, 0), excerpt.weight) for name in excerpt.names if name not in shown]
        if len(gains) > _MOST_NAMES:
            gains = heapq.nlargest(_MOST_NAMES, gains)
        return (excerpt.worth + sum(gains)) / cost(excerpt)

    heap = [(-density(excerpt), position) for position, excerpt in enumerate(excerpts)]
    heapq.heapify(heap)
    ranked = []
    while heap and characters > 0:
        expected, position = heapq.heappop(heap)
        excerpt = excerpts[position]
        if excerpt in shown or (excerpt.field is None and excerpt.text.strip() in shown):
            continue
        if (now := density(excerpt)) < -expected:  # Some of its names have been shown since it was valued.
            heapq.heappush(heap, (-now, position))
        elif now > 0:
            ranked.append((excerpt, cost(excerpt)))
            characters -= ranked[-1][1]
            for each in filter(None, (excerpt, excerpt.parent)):
                shown.update((each, each.text.strip(), *each.names))
    return ranked


def best_that_fit(
    excerpts: Sequence[Excerpt], used: Mapping[str, float], size: Size, measure: Callable[[set[Excerpt]], Size]
) -> set[Excerpt]:
    """The best excerpts that fit a size.

    Args:
        used: What each name is worth that the model or the person has used.
        measure: Gives the size of the text that would show some excerpts.
    """
    characters = size.tokens * _CHARACTERS_PER_TOKEN
    ranked = _ranked(excerpts, used, 2 * characters)
    best: set[Excerpt] = set()
    for _ in range(_ATTEMPTS):
        chosen, left = set(), characters
        for excerpt, cost in ranked:
            if cost <= left:
                chosen.add(excerpt)
                left -= cost
        if chosen == best:
            break
        found = measure(chosen)
        share = min(size.tokens / max(found.tokens, 1), size.upper / max(found.upper, 1))
        if share >= 1:
            best = chosen
            if share < _FULL_ENOUGH:
                break
        elif best:
            break
        characters = (characters - left) * (share * _AIM if share >= 1 else share**2)
    return best
