"""Documents and search results that a reply cites by their position among all those in the request.

The app looks that position up in the messages that it sent. So where a citable source is cut, a small stub keeps its
place, and one that is shortened keeps its opening, in which every offset still holds.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, Literal

from ctxbudget.core import notes
from ctxbudget.core.parts import JSON, Path
from ctxbudget.core.tree import at, obj, patched, seq, string
from ctxbudget.formats.opaque import unmarked_json

SourceKind = Literal["document", "search_result"]
UNTITLED = "Omitted"


class Sources(ABC):
    """One format's way of writing them, and their citations."""

    @abstractmethod
    def find(self, block: JSON) -> tuple[SourceKind, Path] | None:
        """If a block is a source, its kind and the path to its fields."""

    @abstractmethod
    def inside(self, block: JSON) -> Any:
        """The content of any other block, such as a tool's result."""

    @abstractmethod
    def text_path(self, block: JSON) -> Path:
        """Where a source has its text: one string, or a list of blocks."""

    @abstractmethod
    def stub(self, block: JSON, *, keeps_title: bool) -> JSON:
        """The smallest source of the same kind, with citations on as its neighbours have them."""

    @abstractmethod
    def document(self, title: str, text: str) -> JSON:
        """A plain document with citations on."""

    @abstractmethod
    def citations_in(self, block: JSON) -> list[Any]:
        """Those that a block of a reply makes."""

    @abstractmethod
    def cited_by(self, citation: JSON) -> tuple[SourceKind, int] | None:
        """The source that a citation names by position, if it does."""

    @abstractmethod
    def citing_only(self, block: JSON, citations: list[Any]) -> JSON:
        """A block of a reply with fewer citations, or none. Its text stays."""

    def is_citable(self, block: Any) -> bool:
        """Whether a block is a source with citations on."""
        found = self.find(obj(block))
        return bool(found and obj(at(block, found[1]).get("citations")).get("enabled"))

    def within(self, content: Any) -> Iterator[tuple[SourceKind, JSON]]:
        """The sources in a block or a list of them, at any depth, in order."""
        for block in map(obj, seq(content)):
            if found := self.find(block):
                yield found[0], block
            elif block:
                yield from self.within(self.inside(block))

    def stubs_for(self, content: Any, *, keeps_titles: bool = True) -> list[JSON]:
        """One for each citable source in some content. A tool's titles must not move into the user's role."""
        return [
            self.stub(block, keeps_title=keeps_titles) for _, block in self.within(content) if self.is_citable(block)
        ]

    def opening(self, block: JSON, characters: int, ref: str) -> JSON:
        """A source with about this many characters of its start, and a note on the rest."""
        content = at(block, path := self.text_path(block))
        texts = [content] if isinstance(content, str) else [string(obj(each).get("text")) for each in seq(content)]
        whole = 0
        while whole < len(texts) - 1 and len(texts[whole]) <= characters:
            characters, whole = characters - len(texts[whole]), whole + 1
        start = texts[whole][: _last_break(texts[whole], characters)]
        missing = notes.counted(sum(map(len, texts[whole:])) - len(start), "character")
        last = start + notes.GAP.format(missing, notes.WHY + ref)
        if isinstance(content, str):
            return dict(patched(block, {path: last}))
        entries = seq(content)
        entry = obj(entries[whole])
        if "text" not in entry:  # An image ends the document, and only Anthropic's documents can have one.
            entry, last = {"type": "text"}, notes.GAP.format("an image", notes.WHY + ref)
        return dict(patched(block, {path: [*entries[:whole], {**entry, "text": last}]}))

    def without_citations(self, item: JSON) -> JSON:
        """A message whose sources cannot be cited, and which cites none. Its sources' positions then mean nothing."""

        def changed(node: Any) -> Any:
            if isinstance(node, list):
                return list(map(changed, node))
            if not isinstance(node, dict):
                return node
            if self.is_citable(node) and (found := self.find(node)):
                return patched(node, {(*found[1], "citations"): {"enabled": False}})
            if citations := self.citations_in(node):
                return self.citing_only(node, [each for each in citations if not self.cited_by(obj(each))])
            return {key: changed(value) for key, value in node.items()} if self.inside(node) or "role" in node else node

        return dict(changed(item))

    def with_true_citations(self, original: list[JSON], sent: list[JSON]) -> list[JSON]:
        """Take out of earlier replies the citations of each source that is no longer whole and in its place."""
        citing = [
            position
            for position, item in enumerate(sent)
            if item.get("role") == "assistant"
            and any(self.citations_in(obj(each)) for each in seq(item.get("content")))
        ]
        if not citing:
            return sent
        before, after, mended = self._by_position(original), self._by_position(sent), sent.copy()

        def still_holds(citation: Any) -> bool:
            place = self.cited_by(obj(citation))
            if place not in before:  # It names no source here, or never did.
                return True
            return place in after and (after[place] == before[place] or after[place] == unmarked_json(before[place]))

        def checked(block: Any) -> Any:
            kept = list(filter(still_holds, citations := self.citations_in(obj(block))))
            return block if len(kept) == len(citations) else self.citing_only(block, kept)

        for position in citing:
            if (content := list(map(checked, seq(sent[position]["content"])))) != sent[position]["content"]:
                mended[position] = {**sent[position], "content": content}
        return mended

    def _by_position(self, items: list[JSON]) -> dict[tuple[SourceKind, int] | None, JSON]:
        """The fields of each source, without a cache breakpoint, which a cut may move."""
        found: dict[tuple[SourceKind, int] | None, JSON] = {}
        counts: dict[SourceKind, int] = defaultdict(int)
        for kind, block in (each for item in items for each in self.within(item.get("content"))):
            found[kind, counts[kind]] = {key: value for key, value in block.items() if not key.startswith("cache")}
            counts[kind] += 1
        return found


def _last_break(text: str, most: int) -> int:
    """The last end of a line or a sentence within some characters or, if there is none, of a word."""
    for ends in (("\n", ". ", "\u3002"), (" ",)):
        if found := [place + len(end) for end in ends if (place := text.rfind(end, 0, most)) >= 0]:
            return max(found)
    return min(most, len(text))
