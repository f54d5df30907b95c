"""Tell sentences, which could instruct a model, from names and code, which only inform it."""

import functools
import re
from collections.abc import Iterator

from ctxbudget.policies.digests.search import UNSPACED

_WORD = r"[^\W\d_]++(?:['\u2019][^\W\d_]++)?"
_RUN_OF_WORDS = re.compile(rf"(?<![\w./-]){_WORD}(?:[\s,\"*`]++{_WORD}(?![\w(]|\.\w)){{2,}}")
_UNSPACED = re.compile(rf"[{UNSPACED}]{{5,}}")
_LONE_WORD = re.compile(rf"(?:^|(?<=[\s\"]))({_WORD})(?=[.,:;!?\"]*(?:\s|$))")
_LETTERS = re.compile(_WORD)
_KEYWORDS_TEXT = (
    "and as assert async await class const def elif else except export extends false finally for from function if "
    "import in is let new none not null or private public raise return self static throw true try type var while with"
)
_KEYWORDS = frozenset(_KEYWORDS_TEXT.split())
_COMPARED = 4
"""Shorter runs, such as `npm run check`, are shared by texts that have nothing to do with each other."""
_PHRASE, _LONGEST_CODE = 3, 4
"""This many words in a row are a phrase, unless they are no more than _LONGEST_CODE and some are keywords."""


def _phrases(text: str) -> Iterator[tuple[str, ...]]:
    """Every four words in a row in each sentence, or all of a shorter one. Without spaces, characters are words."""
    runs = [_LETTERS.findall(run.lower()) for run in _RUN_OF_WORDS.findall(text)]
    runs = [run for run in runs if len(run) > _LONGEST_CODE or sum(word not in _KEYWORDS for word in run) >= _PHRASE]
    for words in runs if text.isascii() else (*runs, *map(list, _UNSPACED.findall(text))):
        yield from (tuple(words[start : start + _COMPARED]) for start in range(max(len(words) - _COMPARED + 1, 1)))


def has_sentence(text: str) -> bool:
    """Whether any part of a text reads as a sentence."""
    return any(_phrases(text))


def may_be_sentence(text: str, words_allowed: int) -> bool:
    """The stricter test, which a sentence cannot pass by having names between its words."""
    words = [word for word in _LONE_WORD.findall(text.lower()) if word not in _KEYWORDS]
    return len(words) > words_allowed or has_sentence(text)


class Source:
    """What tools and documents have said."""

    def __init__(self, text: str) -> None:
        self._text = text

    @functools.cached_property
    def _all_phrases(self) -> set[tuple[str, ...]]:
        return set(_phrases(self._text))

    def is_repeated_in(self, text: str) -> bool:
        """Whether a text has part of one of its sentences."""
        return any(phrase in self._all_phrases for phrase in _phrases(text))
