"""Which excerpts, and which loose names, are most likely to be needed again."""

import itertools
import re
import string
from collections.abc import Collection

from ctxbudget.policies.forms.outline import SHORT, Excerpt, Outline

# Priorities. Only their ratios matter. They were chosen with `benchmarks/keeping.py` and by reading the prompts.
OUTCOME = 3.0
FAILURE, LATER_FAILURE = 1.8, 0.5
"""For the first few lines that report a failure, and for the rest."""
LAST_LINES = 0.8
RESULT_LINE = 0.9
"""For the first line of a short result. It falls with the length of the result, and with the place in it."""
WRITTEN_LINE, REPLACED_LINE = 1.6, 0.3
DEFINITION = 0.3
CONCLUSION, ANNOUNCEMENT = 2.3, 0.3
"""For what the model said, unless that was only what it was about to do."""

_FEW_FAILURES, _FEW_LINES, _LINES_AT_AN_END, _SHORT_RESULT = 3, 3, 5, 10
_HEADING = 50
"""Characters up to which a line that ends in a colon only announces what follows."""
_TELLING_LINE = 30
"""Characters from which a line of code is worth copying."""
_OPENING_FACTOR, _SHORT_LINE_FACTOR = 1.5, 0.4
"""For the lines that say what some code is, and for those too short to say much."""
_GIST = 700
"""Characters from the start of a reply, or half as many from its end, at which a line's priority has halved."""

_STATUS = re.compile(
    r"\W*(?:status|ok|succe\w+|state|is_?error|errors?|message)\W{0,2}[:=>]\W{0,3}\w|</?\w+>\s*$"
    r"|\W*\d+ (?:passed|failed|tests? )|Ran \d+ test"
    r"|.{0,30}(?:exit(?:ed with)?|return|status)[ _]?(?:code|status)\W{1,4}\w",
    re.IGNORECASE,
)
_FAILED_STATUS = re.compile(
    r"(?:exit(?:ed with)?|return)[ _]?(?:code|status)\W{1,4}[1-9]|is_?error\W{1,4}true", re.IGNORECASE
)
_OPENS_WITH_FAILURE = re.compile(r"\W*(?:FAIL|ERROR|FATAL|Traceback|[Ee]rror\b|fatal|panic)")
_HANDLES_AN_ERROR = re.compile(r"[\s\d:|+-]*(?:except|raise|catch|throw|class|def|import|from|with|#|//|\} catch)\b")
_DEFINITION = re.compile(
    r"[\s\d:|]*(?:(?:export|pub|async|public|static) )*(?:def|class|func|function|fn|interface|struct|#+) "
    r"|\*\*\* |diff --git|\+\+\+ "
)
_ANNOUNCEMENT = re.compile(
    r"\W*(?:THOUGHT:\W*)?(?:(?:Now|Next|First|Then|Also|Good|Great|Perfect|Excellent|OK|Okay)\W+)*"
    r"(?:let me|let's|I'll|I will|I need to|I should)\b(?:(?![.!?] ).)*$",
    re.IGNORECASE | re.DOTALL,
)
_BETWEEN_NAMES = str.maketrans(dict.fromkeys(set(string.punctuation) - set("_./:@-#"), " "))
_NAME = re.compile(r"(?=.*?(?:[\d_/]|\.\w|[a-z][A-Z]))[\w./:@#-]{5,120}|#\d+", re.ASCII)
_ESCAPE_OR_KEY = re.compile(r"(?<!\\)\\++[nrt]|\"[a-z_]{1,40}\\*\":")
_TIME_OF_DAY = re.compile(r"T?\d\d:\d\d:\d\d[.\d]*Z?")
_ID = re.compile(r"[A-Za-z_]\d|\d[A-Z]|\d{5}|/")
_AMOUNT = re.compile(r"-?\d*\.\d+|\d\d?/\d\d?/\d+")
"""A decimal or a date, which means little away from its row."""
_LONGEST_SEARCHED = 40_000
"""Characters of a text in which names are looked for."""


def names_in(text: str, *, whole: bool = False) -> list[str]:
    """The words that look like a path, an id or an identifier, which a model cannot write from memory. Each once."""
    read = text if whole else text[:_LONGEST_SEARCHED]
    if "\\" in read or '":' in read:
        read = _ESCAPE_OR_KEY.sub(" ", read)
    words = read.translate(_BETWEEN_NAMES).split()
    if not whole and len(text) > _LONGEST_SEARCHED:
        del words[-1:]  # It may be cut in two.
    unusual = [word for word in dict.fromkeys(words) if not (word.isalpha() and word.islower())]
    bare = [(_TIME_OF_DAY.sub("", word) if ":" in word else word).rstrip(".:-") for word in unusual]
    return list(dict.fromkeys(filter(_NAME.fullmatch, bare)))


def exits_with_failure(result: str) -> bool:
    """Whether a result has the exit status of a command that failed."""
    return any(map(_FAILED_STATUS.search, (result[:_GIST], result[-_GIST:])))


def is_id(name: str) -> bool:
    """Whether a name is an id or a path, which cannot be guessed as the name of a method can."""
    return _ID.search(name) is not None and not _AMOUNT.fullmatch(name)


def rank_result(outline: Outline, shared: Collection[str] = ()) -> list[Excerpt]:
    """Set the priorities in what a tool returned, and give the excerpts that say how its call came out.

    Args:
        shared: Lines that many results have. They say nothing of this one, unless they are all that it has.
    """
    leaves = [each for each in outline.excerpts if not each.total]
    leaves = [each for each in leaves if each.text.strip() not in shared] or leaves
    base = RESULT_LINE * min(_SHORT_RESULT / max(outline.root.total, len(leaves), 1), 1) ** 0.5
    for position, excerpt in enumerate(leaves):
        excerpt.priority = base / (1 + position / _SHORT_RESULT)
    for excerpt in leaves[-_FEW_LINES:] if outline.root.unit == "line" else ():
        excerpt.priority = max(excerpt.priority, LAST_LINES)
    failures = [each for each in leaves if each.fails and not _HANDLES_AN_ERROR.match(each.text)]
    for position, excerpt in enumerate(failures):
        excerpt.priority = max(excerpt.priority, FAILURE if position < _FEW_FAILURES else LATER_FAILURE)
    outcome = _outcome(outline, leaves, failures)
    for excerpt in outcome:
        excerpt.priority = OUTCOME + excerpt.fails
    return outcome


def _outcome(outline: Outline, leaves: list[Excerpt], failures: list[Excerpt]) -> list[Excerpt]:
    """A result's status and a failure, if it has either, or else its first line that says anything."""
    is_text, ends = outline.root.unit == "line", leaves[:_LINES_AT_AN_END] + leaves[-_LINES_AT_AN_END:]
    stating = outline.root.parts if outline.root.unit == "field" else ends
    status = {each.text: each for each in stating if len(each.text) <= SHORT and _STATUS.match(each.text)}
    outcome = [each for each in status.values() if not each.total]
    # In the middle of a text, most lines that mention a failure are code or prose that was only read.
    reported = [each for each in failures if each in ends or not is_text or _OPENS_WITH_FAILURE.match(each.text)]
    if reported:
        last = leaves[-1:] if is_text and len(leaves[-1].text) <= SHORT else []
        return outcome + reported[-1:] + last
    telling = (
        each for each in leaves[:_FEW_LINES] if len(each.text) > _HEADING or not each.text.rstrip().endswith(":")
    )
    return outcome or [each for each in itertools.islice(telling, 1) if len(each.text) <= 2 * SHORT]


def rank_definitions(outline: Outline) -> None:
    """Raise the lines of code that say what a file holds."""
    for excerpt in outline.excerpts:
        if excerpt.priority < DEFINITION and _DEFINITION.match(excerpt.text):
            excerpt.priority = DEFINITION


def rank_written(excerpts: list[Excerpt], name: str = "") -> None:
    """Set the priorities in a large argument or a block of code. What an edit replaced is no longer anywhere."""
    base = REPLACED_LINE if name.lower().startswith(("old", "search")) else WRITTEN_LINE
    for position, excerpt in enumerate(each for each in excerpts if not each.total):
        if position < _FEW_LINES or _DEFINITION.match(excerpt.text):
            excerpt.priority = base * _OPENING_FACTOR
        else:
            excerpt.priority = base if len(excerpt.text.strip()) >= _TELLING_LINE else base * _SHORT_LINE_FACTOR


def rank_words(outline: Outline) -> None:
    """Set the priorities in what the model said."""
    before, after = 0, sum(len(line.text) for line in outline.root.parts if not _is_code(line))
    for line in outline.root.parts:
        if _is_code(line):
            rank_written(line.parts or [line])
            continue
        after -= len(line.text)
        base = CONCLUSION / (1 + min(before, 2 * after + _GIST / 4) / _GIST)
        before += len(line.text)
        for excerpt in line.parts or [line]:
            excerpt.priority = ANNOUNCEMENT if _ANNOUNCEMENT.match(excerpt.text) else base


def _is_code(line: Excerpt) -> bool:
    return line.is_code or line.text.lstrip().startswith("```")
