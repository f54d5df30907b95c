"""Read a request's own text again, for the digests, the recap and the messages that are brought back."""

import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from typing import TypeVar

from ctxbudget.core import markers, notes
from ctxbudget.core.cache import Cache, share_of_total
from ctxbudget.core.parts import JSON, Part
from ctxbudget.core.tree import fingerprint
from ctxbudget.counters.local import CountedRequest
from ctxbudget.policies.search.passages import Passages

T = TypeVar("T")
_LIKE_A_HEADING = re.compile(
    r"[\W_]{0,40}?[\[\uff3b](?:.{0,120}\bref\b"
    r"|\W{0,9}(?:Recalled|End of the repeated|End of recap|From .{0,300} ago)\b)",
    re.IGNORECASE,
)
_REF_BYTES, _NEIGHBOURS = 4, 4

written: Cache[object] = Cache(share_of_total("written"))
"""What is worked out from text, under fingerprints of all that it depends on."""


def remembered(key: Hashable, work: Callable[[], T], size: Callable[[T], int]) -> T:
    """The result of some work, which is done only if it is not in the cache."""
    if (value := written.get(key)) is None:
        written.put(key, result := work(), size(result))
        return result
    return value  # type: ignore[return-value]


def indexed(text: str, title: str = "") -> Passages:
    """The passages of a text, which is divided and indexed only once."""
    return remembered(("passages", len(text), hash(text), title), lambda: Passages(text, title), Passages.memory_bytes)


def inert(text: str) -> str:
    """A text in which no line can pass for a heading of ours. All others stay as they are, to be copied."""
    lines = text.splitlines(keepends=True)
    return "".join(notes.QUOTE + line if _LIKE_A_HEADING.match(line) else line for line in lines)


class Texts:
    """The text of one request's messages, by their index.

    Args:
        for_storing: What is written will take their place for good, so it keeps markers and offers no recall.
    """

    def __init__(self, request: CountedRequest, *, for_storing: bool = False) -> None:
        self.for_storing, self.recall_tool = for_storing, "" if for_storing else request.recall_tool
        self.request, self._messages = request, request.messages
        self._parts: dict[int, list[Part]] = {}

    def parts(self, index: int) -> list[Part]:
        """A message's parts, with their markers."""
        if index not in self._parts:
            self._parts[index] = self.request.fmt.read(self.request.items[index]).parts
        return self._parts[index]

    def words(self, index: int) -> str:
        """The text of a message, without its results, retrieval and memory."""
        return "\n".join(markers.own_words(part.text) for part in self.parts(index) if part.kind == "text")

    def result(self, part: Part) -> str:
        """The text of a result, with a note for any media in it."""
        lost = [notes.ATTACHMENT.format("")] * any(child.kind == "media" for child in part.children)
        return "\n".join(filter(None, [markers.unmarked(part.whole_text()), *lost]))

    @functools.cached_property
    def has_own_notes(self) -> bool:
        """Whether the history was stored with notes of ours in it."""
        return any(each.appearance in ("note", "summary", "excerpts") for each in self._messages)

    def hash_of(self, start: int, end: int) -> int:
        """A hash of some messages, and of how they are read, counted and referred to."""
        conversation = self.request.conversation
        context = self.request.counter.context, self.recall_tool, conversation.has_tools, conversation.start
        return hash((context, start, *conversation.wordings[start:end]))

    def model_note(self, text: str) -> JSON:
        """A message in the model's role, shaped like its own."""
        return self.request.fmt.model_note(text, self._first_responses)

    @functools.cached_property
    def _first_responses(self) -> list[JSON]:
        """The model's first few messages, and its first with words. Later ones would change notes already sent."""
        own = [index for index, each in enumerate(self._messages) if each.role == "model"]
        spoken = next(([index] for index in own if self._messages[index].has_words), [])
        return [self.request.items[index] for index in own[:_NEIGHBOURS] + spoken]

    def ref(self, index: int, position: int | None = None) -> str:
        """The name by which `recall` finds a message, or the result or call at a position among its parts."""
        identity, repeat = self._messages[index].identity, self._repeats[index]
        name = (fingerprint(identity + str(repeat).encode()) if repeat else identity)[:_REF_BYTES].hex()
        return f"{name}.{position}" if position else name

    @functools.cached_property
    def _repeats(self) -> list[int]:
        """For each message, how many before it are the same. A command that is run again may have another result."""
        counts: dict[bytes, Iterator[int]] = defaultdict(itertools.count)
        return [next(counts[message.identity]) for message in self._messages]

    def ref_note(self, index: int, position: int | None = None) -> str:
        """How to get a text back, or "" if the request has no tool for that."""
        tool = self.recall_tool
        return notes.REF.format(tool, self.ref(index, position)) if tool else ""
