"""The record of dropped history: the calls that were made, and the values that they used and returned.

It is sent in the user role. So no sentence from a tool or a document may be in it, and every line is quoted by a
prefix, which nothing in the line can close.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from ctxbudget.core.size import Size
from ctxbudget.core.tree import as_text
from ctxbudget.policies.digests.digest import is_error, names_something
from ctxbudget.policies.digests.excerpts import LONGEST_EXCERPT, Excerpt, excerpts_of, names_in
from ctxbudget.policies.digests.selection import best_that_fit
from ctxbudget.policies.digests.sentences import Source, has_sentence, may_be_sentence

# What things are worth, where a name that the model has just used is worth 1.
CALL = 0.5
WRITTEN_LINE = 0.7
"""A line of code that the model wrote. One that it wrote twice is worth as much as a name."""
WRITTEN_SENTENCE = 0.4
SEEN_NAME = 0.3
"""A name in a result of SHORT_RESULT excerpts. The longer the result, the less likely each name is to be used."""
SHORT_RESULT, SHORTEST_RESULT = 12, 3
IDENTIFIER_FACTOR, ERROR_FACTOR = 3, 2
PLAIN_VALUE = 1 / 3
"""Of what an id in the same place is worth, for a field such as an amount or a status. It is copied less often."""
HALF_LIFE = 2.0
"""Worth halves at this age, in rooms of conversation since."""

_KEY_AND_NAME = re.compile(r"(?:(\w{1,30})\W{1,4})?$", re.ASCII)
_CODE_BLOCK = re.compile(
    r"```[^\n]*\n(.*?)(?:```|\Z)|(<(?:function|invoke|execute|tool|code).*)|^(Action\b.*)", re.DOTALL | re.MULTILINE
)
_SHORTEST_LINE = 20
_LONGEST_KEY = 40
_MOST_REPEATS = 2
"""A field such as a status that is the same in more objects than this tells none of them apart."""


@dataclass
class Step:
    """One dropped call with its result, or one reply.

    Attributes:
        index: That of its message.
        age: In rooms of conversation since.
        tool: Empty for a reply.
        arguments: The small ones.
        written: Its large arguments, or the reply's text.
    """

    index: int
    age: float
    tool: str = ""
    arguments: dict[str, object] = field(default_factory=dict)
    written: str = ""
    result: str = ""
    ref: str = ""


def record(steps: Sequence[Step], source: Source, size: Size, measure: Callable[[str], Size]) -> dict[int, list[str]]:
    """The lines of a record within a size, by the index of their message.

    Args:
        source: What tools and documents said. A sentence of it that the model repeated is left out too.
    """
    used: dict[str, float] = defaultdict(float)
    entries = [_Entry(step, used, source) for step in reversed(steps)]
    excerpts = [excerpt for entry in entries for excerpt in (entry.call, *entry.written, *entry.returned)]
    # Squares are summed, so that the first use of a name counts most.
    worths = {name: math.sqrt(worth) for name, worth in used.items()}

    def lines(chosen: set[Excerpt]) -> dict[int, list[str]]:
        found: dict[int, list[str]] = defaultdict(list)
        for entry in reversed(entries):
            found[entry.index] += entry.lines(chosen)
        return {index: own for index, own in found.items() if own}

    def size_of(chosen: set[Excerpt]) -> Size:
        return measure("\n".join(line for own in lines(chosen).values() for line in own) + "\n")

    return lines(best_that_fit(excerpts, worths, size, size_of))


class _Entry:
    """What a record could show of one step. It adds the names and lines that the model used to `used`."""

    def __init__(self, step: Step, used: dict[str, float], source: Source) -> None:
        self.index, self._source = step.index, source
        recency = 1 / (1 + step.age / HALF_LIFE)
        code = step.written if step.tool else "\n".join("".join(found) for found in _CODE_BLOCK.findall(step.written))
        prose, lines = "" if step.tool else _CODE_BLOCK.sub("", step.written), excerpts_of(code)
        # In a reply that gives a command as text, the command's first line stands for the call.
        call = self._call(step) if step.tool else f"assistant wrote {self._argument(lines[0].text) if lines else ''}"
        self.call = Excerpt(_one_line(call.rstrip() + f" [ref {step.ref}]" * bool(step.ref)), names_in(call))
        self.call.worth = CALL * recency * bool(step.tool or lines)
        worthwhile = [each for each in lines[not step.tool :] if each.names or len(each.text.strip()) >= _SHORTEST_LINE]
        self.written = [each for line in worthwhile for each in self._written(line)]
        for name in {*names_in(prose), *(name for each in (self.call, *self.written) for name in each.names)}:
            used[name] += recency**2
        for line in (each for each in self.written if each.field is None and len(each.text) >= _SHORTEST_LINE):
            worth = 1 if line.text in used else WRITTEN_SENTENCE if has_sentence(line.text) else WRITTEN_LINE
            used[line.text] += (recency * worth) ** 2
            line.names.append(line.text)
        self.written += [each for sentence in excerpts_of(prose) if sentence.names for each in self._written(sentence)]
        returned = excerpts_of(step.result)
        weight = SEEN_NAME * recency * math.sqrt(SHORT_RESULT / max(len(returned), SHORTEST_RESULT))
        times = Counter(excerpt.text for excerpt in returned)
        telling = (each for each in returned if each.names or times[each.text] <= _MOST_REPEATS)
        self.returned = [each for excerpt in telling for each in _returned(excerpt, weight)]
        self._objects = {each: each.parent for each in (*self.written, *self.returned)}
        for excerpt in (*self.written, *self.returned):
            excerpt.parent = self.call

    def _call(self, step: Step) -> str:
        shown = (f"{key[:_LONGEST_KEY]}={self._argument(value)}" for key, value in step.arguments.items())
        return f"{step.tool[:LONGEST_EXCERPT]}({', '.join(shown)})"

    def _argument(self, value: object) -> str:
        text = as_text(value)
        if self._source.is_repeated_in(text):
            return " ... ".join(["", *names_in(text), ""]).strip()
        return f'"{text}"' if isinstance(value, str) else text

    def _written(self, excerpt: Excerpt) -> list[Excerpt]:
        if self._source.is_repeated_in(excerpt.text):
            return list(_named_values(excerpt.text))
        excerpt.text = excerpt.text.strip()
        return [excerpt]

    def lines(self, chosen: set[Excerpt]) -> list[str]:
        """The call, then what it wrote, then what it returned."""
        written, returned = ([each for each in group if each in chosen] for group in (self.written, self.returned))
        if not (written or returned or self.call in chosen):
            return []
        lines = [f"> {self.call.text}"]
        for prefix, excerpts in ((">  ", written), (">  returned ", returned)):
            for are_fields, run in groupby(excerpts, lambda each: each.field is not None):
                if are_fields:
                    objects = (_together(list(fields)) for _, fields in groupby(run, self._objects.get))
                    lines.append(prefix + _one_line(", ".join(objects)))
                else:
                    lines += [prefix + _one_line(each.text) for each in run]
        return lines


def _together(fields: list[Excerpt]) -> str:
    """The fields of one object, or the items of one list after its key."""
    values, first = ", ".join(each.text for each in fields), fields[0]
    if not all(each.in_list for each in fields):
        return f"{{{values}}}"
    key = first.field[0][:_LONGEST_KEY] if first.field else ""
    return f'"{key}": [{values}]' if key and not may_be_sentence(key, 1) else f"[{values}]"


def _returned(excerpt: Excerpt, weight: float) -> Iterator[Excerpt]:
    """What may be shown of an excerpt from a tool: all of it if it is not a sentence, and else only its names."""
    is_bare_name = excerpt.field is not None and excerpt.names == [excerpt.field[1]]
    is_identifier = is_bare_name or names_something(excerpt)
    if not excerpt.names and not is_identifier:
        return
    weight *= IDENTIFIER_FACTOR if is_identifier else ERROR_FACTOR if is_error(excerpt) else 1
    # A line may have its key as a plain word, and a field its key and a name of two words.
    is_prose = (
        may_be_sentence(excerpt.field[1], 2) or has_sentence(excerpt.text)
        if excerpt.field
        else may_be_sentence(excerpt.text, 1)
    )
    for each in _named_values(excerpt.text) if is_prose else (excerpt,):
        each.text, each.weight = each.text.strip(), weight
        each.worth = weight * PLAIN_VALUE if is_identifier and not each.names else 0
        yield each


def _named_values(sentence: str) -> Iterator[Excerpt]:
    """The names in a sentence, each with the word before it as its key."""
    position = 0
    for name in names_in(sentence):
        start = sentence.find(name, position)
        key = _KEY_AND_NAME.search(sentence, max(position, start - _LONGEST_KEY), start)
        yield Excerpt(f"{key[1]} {name}" if key and key[1] else name, [name], field=("", name))
        position = start + len(name)


def _one_line(text: str) -> str:
    return "\\n".join(text.splitlines())
