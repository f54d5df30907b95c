"""Rank texts by how well they match a query, with BM25, in any script."""

import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import NamedTuple

UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u2e80-\ud7af\uf900-\ufaff"
"""Thai, Lao, Burmese, Khmer, Chinese, Japanese and Korean, in which spaces do not mark off words."""
_TERM = re.compile(rf"([{UNSPACED}]+)|((?:(?![{UNSPACED}_])[\w\u0900-\u0dff])+)")
_ASCII_TERM = re.compile(r"[a-z0-9]+")
_LONGEST_NORMALIZED = 1 << 16
"""Characters. Normalizing can take quadratic time."""
_UP_TO_A_PASSAGE = ".{1,800}"
"""About a paragraph."""
_PASSAGE = re.compile(rf"{_UP_TO_A_PASSAGE}(?:\n|\Z)|{_UP_TO_A_PASSAGE}\s|{_UP_TO_A_PASSAGE}", re.DOTALL)
_STEM = 5
"""Words are compared by this many first letters, which stands in for stemming in any language."""
_SATURATION, _LENGTH_NORM = 1.2, 0.75
"""BM25's usual k1 and b."""
_COMMON_SHARE, _FEW = 0.2, 2
"""A term in more than this share of the texts, and more than a few, is no sign of a real match."""
_ENOUGH_COVERAGE, _MIN_COVERAGE, _MIN_RARITY = 0.5, 0.28, 5
_COMMONEST = 300
"""A term in more texts than this tells none of them apart, and is not looked up."""
_ENGLISH = (
    "a about after again all also am an and any are as at be been before but by can could d did do does earlier for "
    "from had has have he her here him his how i if in into is it its just let like ll m me more my no not now of ok "
    "okay on or our out please re remember remind s said say she should so some t tell than thank thanks that the "
    "their them then there these they this to told too up us ve was we were what when where which who why will with "
    "would yes you your"
)
_FUNCTION_WORDS = frozenset(_ENGLISH.split())
"""English only. In other languages such words are discounted as they are common."""


def terms_of(text: str) -> Counter[str]:
    """How often each term is in a text. Text without spaces is taken as overlapping pairs of characters."""
    if text.isascii():
        words, pairs = _ASCII_TERM.findall(text.lower()), []
    else:
        found = _TERM.findall(
            unicodedata.normalize("NFKC", text).casefold() if len(text) < _LONGEST_NORMALIZED else text.casefold()
        )
        words = [word for _, word in found if word]
        pairs = [run[start : start + 2] for run, _ in found if run for start in range(max(len(run) - 1, 1))]
    stems = [
        word.removesuffix("s")[:_STEM] if word.isalpha() else word for word in words if word not in _FUNCTION_WORDS
    ]
    return Counter(stems + pairs)


def distinctive_words(text: str) -> list[str]:
    """The whole words of a text in lower case, but for those that any text has."""
    return [word for word in re.findall(r"[^\W_]+", text) if word not in _FUNCTION_WORDS]


class Match(NamedTuple):
    """`rarity` adds up how rare the matching terms are, as inverse document frequencies."""

    key: int
    score: float
    rarity: float
    coverage: float

    @property
    def is_real(self) -> bool:
        """Whether it has half of what is distinctive in the query, or less of it if that much is rare."""
        return self.coverage >= (_MIN_COVERAGE if self.rarity >= _MIN_RARITY else _ENOUGH_COVERAGE)


class Index:
    """Texts by their terms."""

    def __init__(self) -> None:
        self._postings: dict[str, list[tuple[int, int]]] = defaultdict(list)
        self._lengths: dict[int, int] = {}
        self._total_length = 0

    def add(self, key: int, terms: Mapping[str, int]) -> None:
        """Take in a text."""
        for term, times in terms.items():
            self._postings[term].append((key, times))
        self._lengths[key] = sum(terms.values())
        self._total_length += self._lengths[key]

    def memory_bytes(self) -> int:
        """About how much memory it takes."""
        return sum(160 + 64 * len(postings) for postings in self._postings.values())

    def search(self, query: Mapping[str, int]) -> list[Match]:
        """The texts that have any of a query's terms, best first. `coverage` is the share of the query in each."""
        count = len(self._lengths)
        mean_length = max(self._total_length / max(count, 1), 1)
        scores: dict[int, float] = defaultdict(float)
        rarities: dict[int, float] = defaultdict(float)
        whole = 0.0
        for term in query:
            postings = self._postings.get(term, ())
            whole += (rarity := _rarity(max(len(postings), 1), count))
            for key, times in postings if len(postings) <= _COMMONEST else ():
                norm = 1 - _LENGTH_NORM + _LENGTH_NORM * self._lengths[key] / mean_length
                scores[key] += rarity * times * (_SATURATION + 1) / (times + _SATURATION * norm)
                rarities[key] += rarity * (len(postings) <= max(count * _COMMON_SHARE, _FEW))
        matches = [Match(key, score, rarities[key], rarities[key] / whole) for key, score in scores.items()]
        return sorted(matches, key=lambda match: (-match.score, -match.key))


def _rarity(texts_with_term: int, texts: int) -> float:
    return math.log(1 + (max(texts - texts_with_term, 0) + 0.5) / (texts_with_term + 0.5))


def passages_of(text: str) -> list[str]:
    """A text in parts that are each worth finding on their own: whole lines where it can."""
    return _PASSAGE.findall(text)


def best_passage(text: str, query: Mapping[str, int]) -> str:
    """The passage that best matches a query, or "" if none does."""
    passages, index = passages_of(text), Index()
    for key, passage in enumerate(passages):
        index.add(key, terms_of(passage))
    return next((passages[match.key] for match in index.search(query)), "")
