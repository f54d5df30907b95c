"""Divide a text into passages of whole sentences, lines or rows, and index them."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from ctxbudget.core import notes
from ctxbudget.policies.search.terms import terms_of

_PASSAGE_BYTES = 420
"""A passage ends at the first boundary after this many bytes of UTF-8, which gives about 110 tokens in most scripts."""
_LONGEST = 3
"""A passage that finds no boundary within this many times that length ends at a weaker one."""
_LINE_END = re.compile(r"\n+")
_ROW_END = re.compile(r"[}\]], ?(?=[{\[\"])|\\n")
_SENTENCE_END = re.compile(
    r"[.!?][\"')\]\u201d\u00bb]? +(?=[^a-z\u0430-\u044f\d])|[\u3002\uff01\uff1f][\u201d\u300d]?|\n+"
)
_SPACE = re.compile(r"\s+")
_CODE_OR_DATA = re.compile(r"[{}=]|\(\)")


def _ends(text: str) -> Iterator[int]:
    """Where each passage ends. Lines of code and data are not divided at what only looks like a sentence's end."""
    length = max(_PASSAGE_BYTES * len(text) // max(len(text.encode(errors="replace")), 1), 1)
    start = 0
    while len(text) - start > length:
        first, last = start + length, start + _LONGEST * length
        is_prose = not _CODE_OR_DATA.search(text, start, first)
        boundaries = (_SENTENCE_END,) if is_prose else (_LINE_END, _ROW_END, _SENTENCE_END)
        found = next(filter(None, (each.search(text, first, last) for each in boundaries)), None)
        if not found and last >= len(text):
            break
        found = found or _SPACE.search(text, first, last)
        yield (start := found.end() if found else first)
    if start < len(text):
        yield len(text)


def passages_of(text: str) -> list[str]:
    """The passages of a text. Joined, they are the text."""
    return [text[start:end] for start, end in itertools.pairwise([0, *_ends(text)])]


class Passages:
    """The passages of one text, by their terms. It is not changed once made, so that it can be cached.

    Args:
        title: What the text is called, such as a file's name. Each passage is found by that too.

    Attributes:
        postings: For each term the numbers of the passages that have it, each as often as it does.
        lengths: The number of terms in each passage.
    """

    def __init__(self, text: str, title: str = "") -> None:
        self.texts, self.lengths = passages_of(text), list[int]()
        of_title = list(dict.fromkeys(terms_of(title)))
        postings: dict[str, list[int]] = defaultdict(list)
        for number, passage in enumerate(self.texts):
            terms = terms_of(passage) + of_title
            self.lengths.append(len(terms))
            for term in terms:
                postings[term].append(number)
        self.postings = {term: tuple(numbers) for term, numbers in postings.items()}

    def memory_bytes(self) -> int:
        """About how much memory it takes."""
        return 400 + 170 * len(self.postings) + 8 * sum(self.lengths) + sum(100 + 2 * len(each) for each in self.texts)

    def spans(self) -> list[range]:
        """The characters of the text that each passage takes."""
        return list(itertools.starmap(range, itertools.pairwise(itertools.accumulate(map(len, self.texts), initial=0))))

    def show(self, numbers: Iterable[int]) -> str:
        """Some passages, word for word and in order, with each gap marked."""
        shown, lines = set(numbers), []
        for is_shown, run in itertools.groupby(range(len(self.texts)), shown.__contains__):
            text = "".join(self.texts[number] for number in run)
            lines.append(text.strip("\n") if is_shown else notes.GAP.format(notes.counted(len(text), "character"), ""))
        return "\n".join(lines)
