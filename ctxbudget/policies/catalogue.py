"""Choose which of many tools the model always sees, write an index of the rest, and follow which are loaded."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from ctxbudget.core.tool_prefixes import MOST_OWN, SEPARATORS, may_have_prefix, prefixes_of
from ctxbudget.policies.search.passages import Passages
from ctxbudget.policies.search.ranking import search

_OWN_SHARE, _LEADING_SHARE, _MOST_LEADING = 0.6, 0.25, 2000
"""Of the room for tools. The program's own, which have no server's prefix, stay if they take no more than the first
share. Otherwise its leading ones stay, up to the second share and these tokens."""
_INDEX_SHARE, _CHARACTERS_PER_TOKEN = 0.5, 2
"""Of the room that those leave. Names are dense in tokens."""
_SIBLINGS, _SIBLINGS_SHARE = 3000, 0.3
"""Where a load loses the cache, the rest of a tool's server comes along if it takes no more than these tokens, and
this share of the room. That saves further loads."""
_FOUND = 5
"""The tools that are loaded for words which are no name."""
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])|[_-]+")


class Entry(NamedTuple):
    """A tool that may be deferred. A `namespace` is a group that the request itself has put it in."""

    tokens: int
    description: str
    namespace: str = ""


class Catalogue:
    """It depends on the tools and the limits alone, and is not changed once made.

    Args:
        room, slots: The tokens and the number of tools that there is room for, besides those that never go.

    Attributes:
        listed: The tools in the index. The others always stay.
    """

    def __init__(self, tools: Mapping[str, Entry], room: int, slots: int) -> None:
        self._prefixes = prefixes_of(name for name, each in tools.items() if not each.namespace)
        self._prefixes |= {name: f"{each.namespace}." for name, each in tools.items() if each.namespace}
        staying = _staying({name: each for name, each in tools.items() if not self._prefixes[name]}, room, slots)
        self.listed = {name: each for name, each in tools.items() if name not in staying}
        self.room, self.slots = room - sum(tools[name].tokens for name in staying), slots - len(staying)
        self._servers: dict[str, list[str]] = defaultdict(list)
        for name in self.listed:
            self._servers[self._prefixes[name]].append(name)
        self.index = self._index(int(self.room * _INDEX_SHARE * _CHARACTERS_PER_TOKEN))

    def _index(self, characters: int) -> str:
        """If the names are too many, the largest servers have only a count, and then the last go unnamed."""
        lines = {
            server: f"{server or '(no prefix)'}: {' '.join(name.removeprefix(server) for name in names)}"
            for server, names in self._servers.items()
        }
        for server in sorted(lines, key=lambda each: -len(lines[each])):
            if sum(map(len, lines.values())) > characters:
                short = f"{server or '(no prefix)'}: {len(self._servers[server])} tools, found by words"
                lines[server] = min(short, lines[server], key=len)
        shown = [line for line in lines.values() if (characters := characters - len(line)) >= 0]
        more = ["There are more, which are found by words."] * (len(shown) < len(lines))
        return "\n".join(["A name is its prefix and one word of that line:", *shown, *more])

    def tokens(self, names: Iterable[str]) -> int:
        """Those of some definitions."""
        return sum(self.listed[name].tokens for name in names)

    def named_by(self, words: str) -> list[str]:
        """A whole name comes first, then a prefix, then a name without its prefix. Other words are searched for.

        A server's prefix with an unknown name is not. That tool may be gone, and others are no stand-in for it.
        """
        if words in self.listed:
            return [words]
        prefixes = [(name, self._prefixes[name]) for name in self.listed]
        of_server = [name for name, prefix in prefixes if _is_the_server(words, prefix)]
        bare = [name for name, prefix in prefixes if name == prefix + words or words == prefix + name]
        return of_server or bare or ([] if "__" in words else self._found(words))

    def _found(self, words: str) -> list[str]:
        names = list(self.listed)
        texts = [Passages(f"{self.listed[name].description} ", _HUMP.sub(" ", name)) for name in names]
        return list(dict.fromkeys(names[match.text] for match in search(texts, _HUMP.sub(" ", words))))[:_FOUND]

    def small_servers_of(self, names: Iterable[str]) -> list[list[str]]:
        """All tools of each server that has one of some tools, if it is small enough to come along whole."""
        servers = (self._servers[server] for server in dict.fromkeys(map(self._prefixes.get, names)) if server)
        return [each for each in servers if self.tokens(each) <= min(_SIBLINGS, self.room * _SIBLINGS_SHARE)]


def _is_the_server(words: str, prefix: str) -> bool:
    """`github`, `mcp__github` and `mcp__github__*` all name `mcp__github__`."""
    asked, server = words.rstrip(f"{SEPARATORS}*"), prefix.rstrip(SEPARATORS)
    return bool(server) and asked in (server, server.removeprefix("mcp").lstrip(SEPARATORS))


def _staying(own: Mapping[str, Entry], room: int, slots: int) -> set[str]:
    """All that seem to be the program's own, or else those that surely are, or else the leading ones."""
    for names in (list(own), [name for name in own if not may_have_prefix(name)]):
        is_few = len(names) <= min(slots * _OWN_SHARE, MOST_OWN)
        if names and is_few and sum(own[name].tokens for name in names) <= room * _OWN_SHARE:
            return set(names)
    left = min(room * _LEADING_SHARE, _MOST_LEADING)
    return {name for name in list(own)[: int(slots * _LEADING_SHARE)] if (left := left - own[name].tokens) >= 0}


class Loaded:
    """The tools that a conversation has loaded, as its calls are read in order.

    Args:
        room: The tokens that they may take.
        chosen: Those that the request forces or allows by name. They take their room whether they are loaded or not.

    Attributes:
        last_used: Each that is loaded now, in the order of loading, with the number of the last response that used it.
            That is 0 for one that only came along with others.
    """

    def __init__(self, catalogue: Catalogue, room: int, chosen: Sequence[str]) -> None:
        self.catalogue, self._room, self.chosen = catalogue, room, chosen
        self.last_used: dict[str, int] = {}
        self._response = 0

    def begin_response(self) -> None:
        """From now on, what earlier responses used may be unloaded."""
        self._response += 1

    def use(self, names: Iterable[str]) -> list[str]:
        """Load as many as fit, unloading the longest unused for them. Gives those that are loaded."""
        taken = []
        for name in names:
            if self.has_room_for([name]):
                self.last_used[name] = self._response
                taken.append(name)
        for name in sorted(self.last_used, key=self.last_used.__getitem__):
            if self._are_within_limits(self.last_used):
                break
            if name not in self.chosen:
                del self.last_used[name]
        return taken

    def call(self, name: str) -> list[str]:
        """Use one. The chosen are all in the list already, and would lose the cache if they changed their order."""
        return self.use(self.chosen if name in self.chosen else [name])

    def add_siblings(self, names: Iterable[str]) -> None:
        """Load the rest of some tools' servers, where that unloads nothing."""
        for server in self.catalogue.small_servers_of(names):
            if self._are_within_limits([*self.last_used, *server]):
                self.last_used |= {name: 0 for name in server if name not in self.last_used}

    def has_room_for(self, names: Iterable[str]) -> bool:
        """Whether some would fit beside those that this response has used."""
        return self._are_within_limits(
            [*names, *(name for name, used in self.last_used.items() if used == self._response)]
        )

    def could_hold(self, name: str) -> bool:
        """Whether one would fit with no other loaded."""
        return self._are_within_limits([name])

    def _are_within_limits(self, names: Iterable[str]) -> bool:
        sent = {*names, *self.chosen}
        return len(sent) <= self.catalogue.slots and self.catalogue.tokens(sent) <= self._room
