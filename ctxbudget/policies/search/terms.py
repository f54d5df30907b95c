"""The terms by which a text is found, in any script."""

import re
import unicodedata

UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u2e80-\ud7af\uf900-\ufaff"
"""Thai, Lao, Burmese, Khmer, Chinese, Japanese and Korean, in which spaces do not mark off words."""
_TERM = re.compile(rf"([{UNSPACED}]+)|((?:(?![{UNSPACED}_])[\w\u0900-\u0dff])+)")
_ASCII_TERM = re.compile(r"[a-z0-9]+")
_LONGEST_NORMALIZED = 1 << 16
"""Characters. Normalizing can take quadratic time."""
_PLURAL = re.compile(r"(?<=ss)es$|(?<!s)s$")
_STEM = 5
"""Words are compared by this many first letters, which stands in for stemming in any language."""
_ENGLISH = (
    "a about after again all also am an and any are as at be been before but by can could d did do does earlier for "
    "from had has have he her here him his how i if in into is it its just let like ll m me more my no not now of ok "
    "okay on or our out please re remember remind s said say she should so some t tell than thank thanks that the "
    "their them then there these they this to told too up us ve was we were what when where which who why will with "
    "would yes you your"
)
_FUNCTION_WORDS = frozenset(_ENGLISH.split())
"""English only. In other languages such words are discounted as they are common."""


def terms_of(text: str) -> list[str]:
    """The terms of a text, in order. Text without spaces is taken as overlapping pairs of characters."""
    if text.isascii():
        words, pairs = _ASCII_TERM.findall(text.lower()), []
    else:
        found = _TERM.findall(
            unicodedata.normalize("NFKC", text).casefold() if len(text) < _LONGEST_NORMALIZED else text.casefold()
        )
        words = [word for _, word in found if word]
        pairs = [run[start : start + 2] for run, _ in found if run for start in range(max(len(run) - 1, 1))]
    stems = [
        (_PLURAL.sub("", word) if word[-1] == "s" else word)[:_STEM] if word.isalpha() else word
        for word in words
        if word not in _FUNCTION_WORDS
    ]
    return stems + pairs


def distinctive_words(text: str) -> list[str]:
    """The whole words of a text in lower case, but for those that any text has."""
    return [word for word in re.findall(r"[^\W_]+", text) if word not in _FUNCTION_WORDS]
