"""Rank the passages of some texts by how well they match a query, with BM25."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ctxbudget.policies.search.passages import Passages
from ctxbudget.policies.search.terms import terms_of

MIN_OF_BEST = 0.2
"""A passage with less than this share of the best one's score is not worth its tokens."""
_SATURATION, _LENGTH_NORM = 1.2, 0.75
"""BM25's usual k1 and b."""
_NEIGHBOUR = 0.3
"""The share of a passage's score that goes to those beside it, where its answer often goes on."""
_COMMON_SHARE, _FEW = 0.2, 2
"""A passage is no match if each term that it shares with the query is in more than this share of all, and a few."""
_QUERY_END = 500
"""Characters at each end of a query. A question stands before or after what is pasted with it."""


class Match(NamedTuple):
    """A passage, by the position of its text among those searched and its own number there.

    Attributes:
        coverage: The share of what is distinctive in the query that it has. For a mere neighbour that is 0.
    """

    text: int
    number: int
    score: float
    coverage: float


class _Term(NamedTuple):
    """A term of the query. `postings` has each text that holds it, with the passage of each occurrence."""

    postings: list[tuple[int, Sequence[int]]]
    rarity: float
    is_distinctive: bool


def _found(term: str, texts: Sequence[Passages], passages: int) -> _Term:
    postings: list[tuple[int, Sequence[int]]] = [
        (place, numbers) for place, text in enumerate(texts) if (numbers := text.postings.get(term))
    ]
    holding = sum(len(set(numbers)) for _, numbers in postings)
    rarity = math.log(1 + (passages - holding + 0.5) / (max(holding, 1) + 0.5))
    return _Term(postings, rarity, holding <= max(passages * _COMMON_SHARE, _FEW))


def search(texts: Sequence[Passages], query: str) -> list[Match]:
    """The passages that match a query, and their neighbours. The best is first and, of equals, the latest."""
    query = query if len(query) <= 2 * _QUERY_END else f"{query[:_QUERY_END]} {query[-_QUERY_END:]}"
    count = sum(len(each.lengths) for each in texts)
    mean_length = max(sum(sum(each.lengths) for each in texts) / max(count, 1), 1)
    terms = [_found(term, texts, count) for term in dict.fromkeys(terms_of(query))]
    rarities = defaultdict[tuple[int, int], float](float)
    for term in (each for each in terms if each.is_distinctive):
        for key in dict.fromkeys((place, number) for place, numbers in term.postings for number in numbers):
            rarities[key] += term.rarity
    own, places = defaultdict[tuple[int, int], float](float), {place for place, _ in rarities}
    for term in terms:  # Common terms are in most passages, so only those that match otherwise are scored.
        found = ((place, number) for place, numbers in term.postings if place in places for number in numbers)
        for key, times in Counter(filter(rarities.__contains__, found)).items():
            norm = 1 - _LENGTH_NORM + _LENGTH_NORM * texts[key[0]].lengths[key[1]] / mean_length
            own[key] += term.rarity * times * (_SATURATION + 1) / (times + _SATURATION * norm)
    scores = defaultdict[tuple[int, int], float](float)
    for place, number in rarities:
        for each in range(max(number - 1, 0), min(number + 2, len(texts[place].lengths))):
            scores[place, each] += own[place, number] * (1 if each == number else _NEIGHBOUR)
    whole = sum(term.rarity for term in terms)
    matches = [Match(*key, score, rarities.get(key, 0) / whole) for key, score in scores.items()]
    return sorted(matches, key=lambda match: (match.score, match.text, -match.number), reverse=True)
