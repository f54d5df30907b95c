"""Tell from their names which tools come from one MCP server, and which are a program's own.

Most programs write `github__create_issue`. Others have `github_create_issue` or `mcp_github_create_issue`, in which
only the other names show where the server's ends.
"""

import re
from collections import defaultdict
from collections.abc import Iterable

from ctxbudget.core.tools import is_a_verb

SEPARATORS = "_-.:/"
MOST_OWN = 75
"""No program has more tools of its own. A longer list of names without prefixes is a catalogue."""
_FEWEST_ALIKE = 3
"""So many names must share a first word for it to be a server's. A program has pairs such as `todo_read`."""
_FIRST_WORD = re.compile(r"(?P<mcp>mcp[_-](?:server[_-])?)?(?P<word>[^\W_]+)[_.:/-]")


def prefixes_of(names: Iterable[str]) -> dict[str, str]:
    """Each name with its server's prefix, such as `github__`, or with "" if it shows none."""
    prefixes = {name: name[: name.rfind("__") + 2] if name.rfind("__") > 0 else "" for name in names}
    unmarked = [name for name, prefix in prefixes.items() if not prefix]
    if len(unmarked) < len(prefixes) and len(unmarked) <= MOST_OWN:
        return prefixes
    return prefixes | _shared_prefixes(unmarked)


def may_have_prefix(name: str) -> bool:
    """Whether a name could be that of a server's only tool, as `time_get_now` could, and `read_file` could not."""
    return _first_word(name) is not None


def _first_word(name: str) -> re.Match[str] | None:
    first = _FIRST_WORD.match(name)
    return first if first and (first["mcp"] or not is_a_verb(first["word"])) else None


def _shared_prefixes(names: list[str]) -> dict[str, str]:
    by_first_word: dict[str, list[str]] = defaultdict(list)
    prefixes: dict[str, str] = {}
    for first in filter(None, map(_first_word, names)):
        by_first_word[first[0]].append(first.string)
        prefixes[first.string] = first[0] if first["mcp"] else ""
    for alike in by_first_word.values():
        if len(alike) >= _FEWEST_ALIKE:
            prefixes |= dict.fromkeys(alike, _shared_words(alike))
    return prefixes


def _shared_words(names: list[str]) -> str:
    """The longest opening that all have, and that ends with a separator."""
    openings = (names[0][: end + 1] for end, character in enumerate(names[0]) if character in SEPARATORS)
    return max((each for each in openings if all(name.startswith(each) for name in names)), key=len)
