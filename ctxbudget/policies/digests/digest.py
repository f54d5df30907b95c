"""The digest of one result or argument: a heading that says how big it was, and its best excerpts."""

import re
from collections.abc import Callable, Collection

from ctxbudget.core.size import Size
from ctxbudget.policies import notes
from ctxbudget.policies.digests.excerpts import Excerpt, excerpts_of
from ctxbudget.policies.digests.selection import best_that_fit

# What things are worth, where a name that has only been seen is worth 1.
USED_NAME = 3
ERROR_LINE = 6
DEFINITION = 2
FIRST_OR_LAST = 2
_TELLING_LINE = 40
"""Characters from which a first or last line has its full worth."""
ID_FIELD = 2
ANY_TEXT = 0.1
"""So that spare room is filled, from the start of the text."""

_ERROR = re.compile(
    r"(?:Error|Exception)(?::|$)|[Ee]rror(?:\[\w+\]| \w+|\W)?:|ERROR|FAIL|FATAL|[Ff]ailed|fatal|panic|denied"
)
_DEFINITION = re.compile(
    r"[\s\d:|]*(?:(?:export|pub|async|public|static) )*(?:def|class|func|function|fn|interface|struct|#+) "
)
_LONGEST_KEY = 40
_ID_KEY = re.compile(r"(?:\b|_)(?:id|ID|key|number|name|path|url|status|error|amount|price|total)$|[a-z]Id$")


def is_error(excerpt: Excerpt) -> bool:
    """Whether an excerpt reports a failure."""
    return _ERROR.search(excerpt.text) is not None


def names_something(excerpt: Excerpt) -> bool:
    """Whether an excerpt is a field, or a `key: value` line, whose key says that it identifies its object."""
    key = excerpt.field[0] if excerpt.field else excerpt.text[:_LONGEST_KEY].partition(":")[0]
    return _ID_KEY.search(key) is not None and (excerpt.field is not None or bool(excerpt.names))


def digest(heading: str, text: str, used: Collection[str], size: Size, measure: Callable[[str], Size]) -> str | None:
    """A text's digest within a size, or None if no excerpt fits.

    Args:
        used: The names that the model or the person has used since.
    """
    excerpts = excerpts_of(text)
    for position, excerpt in enumerate(excerpts):
        excerpt.weight = 1
        excerpt.worth = ANY_TEXT * len(excerpt.text) / (position + len(excerpt.text)) + ERROR_LINE * is_error(excerpt)
        if excerpt.field:
            excerpt.worth += ID_FIELD * names_something(excerpt)
        elif _DEFINITION.match(excerpt.text):
            excerpt.worth += DEFINITION
    for excerpt in excerpts[:1] + excerpts[-1:]:
        excerpt.worth += FIRST_OR_LAST * (excerpt.field is None) * min(len(excerpt.text) / _TELLING_LINE, 1)
    worths = {name: USED_NAME for excerpt in excerpts for name in excerpt.names if name in used}
    chosen = best_that_fit(excerpts, worths, size, lambda chosen: measure(_shown(heading, excerpts, chosen)))
    return _shown(heading, excerpts, chosen) if chosen else None


def _shown(heading: str, excerpts: list[Excerpt], chosen: set[Excerpt]) -> str:
    """Lines stand as they were, with a mark where some are skipped. The fields of one object share a line."""
    lines, last, last_position = [heading], None, -1
    for position, excerpt in enumerate(excerpts):
        if excerpt not in chosen:
            continue
        same_parent = last is not None and last.parent is excerpt.parent
        if excerpt.field and last and last.field and same_parent:
            lines[-1] += f", {excerpt.text}"
        elif excerpt.field:
            lines.append(f"{excerpt.parent.text}: {excerpt.text}" if excerpt.parent else excerpt.text)
        else:
            if excerpt.parent and not same_parent:
                lines.append(f"{excerpt.parent.text}:")
            elif last and position > last_position + 1:
                lines.append(notes.SKIPPED)
            lines.append(excerpt.text)
        last, last_position = excerpt, position
    return "\n".join(lines)
