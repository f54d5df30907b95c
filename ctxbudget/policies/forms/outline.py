"""Divide a text into excerpts that are true on their own, and show some of them with the gaps marked.

An excerpt is a whole line or a whole JSON row. One that is too long is divided in turn: an object into its members,
and a line at the line breaks escaped in it or at the ends of its sentences. Each is shown only with those that it
needs for its meaning, such as the key that it stands under.
"""

import bisect
import itertools
import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from ctxbudget.core import notes
from ctxbudget.core.own_notes import LINES_OMITTED, number
from ctxbudget.core.tools import FAILURE_WORDS, LONGEST_ROW, reports_failure

TextKind = Literal["result", "argument", "lines", "reply"]
SHORT = 240
"""Characters up to which a text, or a member of an object, is shown whole or not at all."""
_FIELDS_OF_A_ROW, _LONGEST_FIELD = 24, 120
"""An object with no more members than that is shown only with all its short fields, since any may be its status."""
_NO_MORE_THAN_A_MARK = 26
"""Characters up to which a gap is shown, as its mark would take as much."""
_SHORTEST_LINE = 4
"""A wanted part is marked at every so many characters, so that each of its lines has a mark."""
_DEEPEST, _MOST_FOUND = 10, 50
"""How far JSON is followed, and how often each word for a failure is looked up."""

_MOST_ITEMS = 20_000
"""A longer list is not walked to its end for the sake of its last items."""
_REACH_PER_FAILURE = 40
"""The less of a text is read, the fewer words for a failure are followed up in its middle. The last come first."""

_DECODER = json.JSONDecoder(strict=False)
_BETWEEN_VALUES = re.compile(r"[\s,:]*")
_JSON_START = re.compile(r"[^{\[\n]{0,80}?(?=\{\s*\"|\[\s*[\"{\[\d-])")
_ESCAPED_BREAK = re.compile(r"\\n")
_WINDOWS_PATH = re.compile(r"\b[A-Z]:\\|\\\\\w+\\\w+\\")
_SENTENCE_END = re.compile(r"[.!?\u3002\uff01\uff1f](?:(?<![.!?])|(?<=[^\d\s.]{3}.) (?=[^a-z ]))")
"""A CJK stop, or a Latin one between a word and a capital. It opens with the stop, which is quick to search for."""
_RUN_OF_WORDS = re.compile(r".{1,80}(?:\s|\Z)|.{1,80}", re.DOTALL)
CODE_BLOCK = re.compile(r"^( *```.*?(?:\n *```[^\S\n]*$\n?|\Z)|<(?:function|invoke|execute|tool|code).*)", re.S | re.M)


@dataclass(eq=False, slots=True)
class Excerpt:
    """A verbatim part of a text.

    Attributes:
        text: All of it or, if it is divided, what opens it. `closing` is then what ends it.
        start, end: The lines or items of its container that it takes.
        needs: What has to be shown with it.
        parts: Those that were read, of `total` of this `unit`.
        is_code: It is divided code, which is shown as a quotation, so that it cannot pass for a whole command.
        is_head: It stands for a call in a recap, and is not part of any text.
        wanted: The rank, from 1, of the wanted part of the text that it is in, or 0.
        priority: The highest are shown first.
    """

    text: str
    start: int = 0
    end: int = 0
    needs: list["Excerpt"] = field(default_factory=list)
    parts: list["Excerpt"] = field(default_factory=list)
    total: int = 0
    unit: str = "line"
    closing: str = ""
    is_code: bool = False
    is_head: bool = False
    fails: bool = False
    wanted: int = 0
    priority: float = 0


class Outline:
    """The excerpts of one text.

    Args:
        reach: The characters at each end that are read. Between those, only failures and what is `wanted` are.
        wanted: Parts of the text, by their characters, the best first.
        kind: A short `result` is not divided, unlike an `argument` or the `lines` of one.
            In a `reply`, a block of code may be a command, and is kept apart.
        divides_words: A line with no better place to divide it is divided between any two words.

    Attributes:
        root: What stands for the whole. `excerpts` has all others, in order.
    """

    def __init__(
        self,
        text: str,
        reach: int,
        wanted: Sequence[range] = (),
        *,
        kind: TextKind = "result",
        divides_words: bool = False,
    ) -> None:
        self._reach, self._tail, self._divides_words = reach, len(text) - reach, divides_words
        self.root, self.excerpts = Excerpt(text), list[Excerpt]()
        if not text or (len(text) <= SHORT and kind == "result" and not divides_words):
            return
        self._has_gaps = " omitted" in text
        failures = sorted(_found(text.lower(), FAILURE_WORDS, _MOST_FOUND))
        self._failures = failures[-max(reach // _REACH_PER_FAILURE, 1) :]
        self._ranks = {at: rank for rank, part in enumerate(wanted, 1) for at in part[::_SHORTEST_LINE]}
        self._wanted = sorted([*self._failures, *self._ranks])  # The offsets that are read wherever they are.
        if kind == "reply":
            blocks = enumerate(CODE_BLOCK.split(text))
            units = [unit for n, block in blocks for unit in ([block] if n % 2 else block.splitlines(keepends=True))]
            self._add_lines(self.root, units, 0, 0, has_code=True)
        elif not self._add_json(self.root, 0, 0):
            self._add_lines(self.root, text.splitlines(keepends=True), 0, 0)

    def show(self, shown: Collection[Excerpt], why: str = "") -> str:
        """The text with only some of its excerpts. `why` goes into the first mark of a gap."""
        return "".join(_shown(self.root, shown, [why])).rstrip() if self.root.total else self.root.text

    def _is_read(self, start: int, end: int) -> bool:
        return start < self._reach or end > self._tail or _count(self._wanted, start, end) > 0

    def _add(self, container: Excerpt, excerpt: Excerpt) -> Excerpt:
        container.parts.append(excerpt)
        self.excerpts.append(excerpt)
        return excerpt

    def _note_finds(self, excerpt: Excerpt, start: int) -> None:
        end = start + len(excerpt.text)
        if _count(self._wanted, start, end):
            excerpt.fails = _count(self._failures, start, end) > 0 and reports_failure(excerpt.text)
            inside = self._wanted[bisect.bisect_left(self._wanted, start) : bisect.bisect_left(self._wanted, end)]
            excerpt.wanted = min(filter(None, map(self._ranks.get, inside)), default=0)

    def _add_lines(self, container: Excerpt, lines: list[str], start: int, depth: int, has_code: bool = False) -> None:
        """Add the lines that are read. Each needs the less indented one above it, which says what it is part of."""
        offsets = list(itertools.accumulate(map(len, lines), initial=start))
        heights = map(_height, lines) if has_code or self._has_gaps else itertools.repeat(1, len(lines))
        numbers = list(itertools.accumulate(heights, initial=0))
        container.text, container.total = "", numbers[-1]
        above: list[tuple[int, Excerpt]] = []  # With their indents.
        for place, indent in _with_parents(lines, self._places_read(offsets)):
            if self._has_gaps and LINES_OMITTED.match(lines[place]):
                continue
            while above and above[-1][0] >= indent:
                above.pop()
            end = place + 1
            while end < len(lines) and lines[end].isspace():  # Blank lines go with the one before.
                end += 1
            line = Excerpt(lines[place], numbers[place], numbers[end], [above[-1][1] if above else container])
            above.append((indent, line))
            self._divide(self._add(container, line), offsets[place], depth + 1, has_code)
            line.closing += "".join(lines[place + 1 : end])

    def _places_read(self, offsets: list[int]) -> list[int]:
        """Which lines are read, given where each starts and the last ends."""
        count, wanted = len(offsets) - 1, self._wanted
        first, last = bisect.bisect_left(offsets, self._reach), bisect.bisect_right(offsets, self._tail) - 1
        inside = wanted[bisect.bisect_left(wanted, offsets[0]) : bisect.bisect_left(wanted, offsets[-1])]
        between = [bisect.bisect_right(offsets, each) - 1 for each in inside]
        return sorted({*range(min(first, count)), *between, *range(max(last, 0), count)})

    def _divide(self, line: Excerpt, start: int, depth: int, has_code: bool) -> None:
        text = line.text
        if len(text) <= (SHORT if self._divides_words and len(text) > self._reach else LONGEST_ROW):
            self._note_finds(line, start)
        elif has_code and CODE_BLOCK.match(text):
            inner = [each for each in text.splitlines(keepends=True) if not each.lstrip().startswith("```")]
            line.is_code = True
            self._add_lines(line, inner, start, depth)
        elif not self._add_json(line, start, depth):
            body = text.rstrip("\r\n")
            self._add_long_text(line, "", body, text[len(body) :], start, depth)

    def _add_long_text(self, excerpt: Excerpt, opening: str, body: str, closing: str, start: int, depth: int) -> None:
        """Data that is not JSON is not divided into sentences: the end of one row could pass for that of another."""
        lines = _split_after(_ESCAPED_BREAK, body) if "\\n" in body and not _WINDOWS_PATH.search(body) else []
        sentences = [] if "{" in body or len(lines) > 1 else _split_after(_SENTENCE_END, body)
        if len(lines) > 1 or len(sentences) > 1:
            self._add_lines(excerpt, sentences or lines, start + len(opening), depth)
            excerpt.unit = "sentence" if sentences else "escaped line"
        elif self._divides_words:
            excerpt.unit, excerpt.total = "character", len(body)
            for run in _RUN_OF_WORDS.finditer(body):
                if self._is_read(start + run.start(), start + run.end()):
                    self._note_finds(self._add(excerpt, Excerpt(run[0], *run.span(), [excerpt])), start + run.start())
        else:
            self._note_finds(excerpt, start)
            return
        excerpt.text, excerpt.closing = opening, closing

    def _add_json(self, excerpt: Excerpt, start: int, depth: int) -> bool:
        """Divide an object or a list, which may follow a few words, and say whether it was one."""
        if not (opening := _JSON_START.match(excerpt.text)) or depth > _DEEPEST:
            return False
        try:
            value, end = _DECODER.raw_decode(excerpt.text, opening.end())
        except (ValueError, RecursionError):
            return False
        if is_whole := not excerpt.text[end:].strip(" \t\r\n,"):
            self._add_members(excerpt, opening.end(), end, len(value), start, depth)
        return is_whole

    def _add_members(self, container: Excerpt, first: int, end: int, total: int, start: int, depth: int) -> None:
        """Divide an excerpt whose text has an object or a list between two offsets."""
        text, is_list = container.text, container.text[first] == "["
        position = _skipped(text, first + 1)
        container.text, container.closing, container.total = text[:position], text[end - 1 :], total
        container.unit = "item" if is_list else "field"
        is_row = not is_list and total <= _FIELDS_OF_A_ROW and container is not self.root
        place = 0
        last_read = max([self._reach, *self._wanted[-1:]]) if is_list and total > _MOST_ITEMS else start + end
        while position < end - 1 and start + position <= last_read:
            value_start = position if is_list else _skipped(text, _DECODER.raw_decode(text, position)[1])
            value, value_end = _DECODER.raw_decode(text, value_start)
            following = _skipped(text, value_end)
            if is_row or self._is_read(start + position, start + following):
                member = self._add(container, Excerpt(text[position:following], place, place + 1, [container]))
                inner, length = (value_start - position, value_end - position), value_end - position
                if length <= (LONGEST_ROW if is_list else SHORT) or not value or depth >= _DEEPEST:
                    self._note_finds(member, start + position)
                elif isinstance(value, dict | list):
                    self._add_members(member, *inner, len(value), start + position, depth + 1)
                elif isinstance(value, str):
                    whole, (left, right) = member.text, (inner[0] + 1, inner[1] - 1)
                    self._add_long_text(member, whole[:left], whole[left:right], whole[right:], start + position, depth)
                if is_row and length <= _LONGEST_FIELD and not isinstance(value, dict | list):
                    container.needs.append(member)
            position, place = following, place + 1
        container.total = max(place, total)  # A key may be repeated.


def _height(unit: str) -> int:
    """The lines that a line or a block of code stands for. A text that was cut before has marks that stand for many."""
    gap = LINES_OMITTED.match(unit)
    return max(number(gap[1]) if gap else len(unit.splitlines()), 1)


def _with_parents(lines: list[str], places: list[int]) -> Iterator[tuple[int, int]]:
    """The lines at some places that are not blank, and the less indented ones above them, each with its indent."""
    previous = -1
    for place in places:
        found: list[tuple[int, int]] = []
        for each in range(place, previous, -1):
            if stripped := lines[each].lstrip():
                indent = len(lines[each]) - len(stripped) + stripped.startswith(("- ", "* "))
                if not found or indent < found[-1][1]:
                    found.append((each, indent))
                if not indent:
                    break
        yield from reversed(found)
        previous = place


def _shown(excerpt: Excerpt, shown: Collection[Excerpt], why: list[str]) -> Iterator[str]:
    if excerpt.is_code:
        yield notes.CODE + quoted("".join(_parts_shown(excerpt, shown, why))) + "\n"
    else:
        yield excerpt.text
        yield from _parts_shown(excerpt, shown, why) if excerpt.total else ()
    yield excerpt.closing


def _parts_shown(container: Excerpt, shown: Collection[Excerpt], why: list[str]) -> Iterator[str]:
    position, skipped = 0, list[Excerpt]()
    for part in (*container.parts, None):
        if part and part not in shown:
            skipped.append(part)
            continue
        if missing := (part.start if part else container.total) - position:
            is_all_read = sum([each.end - each.start for each in skipped if not each.total]) == missing
            text = "".join([each.text + each.closing for each in skipped]) if is_all_read else ""
            if 0 < len(text) <= _NO_MORE_THAN_A_MARK and not CODE_BLOCK.search(text):  # A command needs its outcome.
                yield text
            else:
                yield notes.GAP.format(
                    notes.counted(missing, container.unit.removeprefix("escaped ")), why.pop() if why else ""
                )
                yield "\n" if container.unit == "line" else " " * bool(part)
        if part:
            yield from _shown(part, shown, why)
            position, skipped = part.end, []


def quoted(text: str) -> str:
    """A text with a mark before each line, so that no line can pass for anything but a quotation."""
    return "\n".join([notes.QUOTE + line for line in text.splitlines() if line.strip()])


def _split_after(pattern: re.Pattern[str], text: str) -> list[str]:
    ends = [0, *(match.end() for match in pattern.finditer(text)), len(text)]
    return [text[start:end] for start, end in itertools.pairwise(ends) if start < end]


def _skipped(text: str, position: int) -> int:
    between = _BETWEEN_VALUES.match(text, position)
    return between.end() if between else position


def _count(offsets: list[int], start: int, end: int) -> int:
    return bisect.bisect_left(offsets, end) - bisect.bisect_left(offsets, start)


def _found(text: str, words: Iterable[str], most: int) -> Iterator[int]:
    """Where some words first stand, and where they last do."""
    for word in words:
        position, left = text.find(word), most + 1
        while position >= 0 and (left := left - 1):
            yield position
            position = text.find(word, position + 1)
        if position >= 0:
            yield text.rfind(word)
