"""Read a request's own text again, for the digests, the record and the messages that are brought back."""

import functools
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TypeVar

from ctxbudget.core import markers
from ctxbudget.core.arguments import split_arguments
from ctxbudget.core.cache import Cache
from ctxbudget.core.parts import Part
from ctxbudget.core.size import Size
from ctxbudget.core.tree import fingerprint
from ctxbudget.counters.local import CountedRequest
from ctxbudget.policies import notes
from ctxbudget.policies.digests.excerpts import names_in
from ctxbudget.policies.digests.search import Index, Match, best_passage, terms_of
from ctxbudget.policies.reader import Quotation

T = TypeVar("T")
_REF_BYTES = 4
_USE_WINDOW = 60
"""Messages after a result in which its names count as having been used."""
_RECORDABLE_SHARE, _TOKENS_PER_NAME = 0.5, 16
"""A record is at most half of what it stands for. Of a result it has only the names, each with its line or key."""
_MOST_MATCHES = 32
_LONGEST_SEARCHED = 20_000
"""Characters of a message by which it is found."""

written: Cache[object] = Cache(32 << 20)
"""What is worked out from text, under fingerprints of all that it depends on."""


def remembered(key: Hashable, work: Callable[[], T], size: Callable[[T], int]) -> T:
    """The result of some work, which is done only if it is not in the cache."""
    if (value := written.get(key)) is None:
        written.put(key, result := work(), size(result))
        return result
    return value  # type: ignore[return-value]


class Texts:
    """The text of one request's messages, by their index. It is the policies' `Reader`."""

    def __init__(self, request: CountedRequest) -> None:
        self.request, self._messages = request, request.messages
        self._parts: dict[int, list[Part]] = {}
        self._names: dict[int, set[str]] = {}
        self._index, self._indexed = Index(), request.conversation.start

    def parts(self, index: int) -> list[Part]:
        """A message's parts, with their markers."""
        if index not in self._parts:
            self._parts[index] = self.request.fmt.read(self.request.items[index]).parts
        return self._parts[index]

    def words(self, index: int) -> str:
        """What a person or the model wrote in a message."""
        if self.request.conversation.is_tool_output(index):
            return ""
        return "\n".join(markers.own_words(part.text) for part in self.parts(index) if part.kind == "text")

    def tool_output(self, index: int) -> Iterator[tuple[str, str]]:
        """What tools and documents said in a message, each with the id of the call that it answers."""
        from_tool = self.request.conversation.is_tool_output(index)
        for part in self.parts(index):
            if part.kind in ("result", "source", "data") or (part.kind == "text" and from_tool):
                yield part.id, markers.unmarked(part.whole_text())
            elif part.kind == "text" and self._messages[index].traits.marked:
                yield from (("", span.text) for span in markers.spans(part.text) if span.mark == "retrieval")

    def used_after(self, index: int, call: int) -> set[str]:
        """The names that the model or the person used after a message, as far as a call had got."""
        return {name for later in range(index + 1, min(call, index + _USE_WINDOW)) for name in self._used_in(later)}

    def context_of(self, index: int, call: int) -> int:
        """A hash of all that `used_after` depends on, and of the message itself."""
        return hash(tuple(self.request.conversation.identities[index : min(call, index + _USE_WINDOW)]))

    def _used_in(self, index: int) -> set[str]:
        if index not in self._names:
            is_read = self._messages[index].role in ("model", "user")
            calls = map(split_arguments, (part for part in self.parts(index) if part.kind == "call")) if is_read else ()
            texts = [self.words(index), *(f"{each.small} {each.large_text()}" for each in calls)] if is_read else []
            self._names[index] = set(names_in("\n".join(texts)))
        return self._names[index]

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
        tool = self.request.head.recall_tool
        return notes.REF.format(tool, self.ref(index, position)) if tool else ""

    def quoted(self, wanted: Sequence[Quotation], question: int) -> str:
        """Messages as they are brought back: verbatim, each between tags that say who spoke."""
        quotations = (
            notes.QUOTED_MESSAGE.format(
                speaker="assistant" if self._messages[index].role == "model" else "user",
                tag=self.ref(index),
                text=self.words(index) if is_whole else self._passage(index, question),
            )
            for index, is_whole in wanted
        )
        return "\n".join((notes.BROUGHT_BACK, *quotations))

    def passage_size(self, index: int, question: int) -> Size:
        """See `Reader`."""
        return self.request.counter.text(self._passage(index, question))

    def _passage(self, index: int, question: int) -> str:
        passage = best_passage(self.words(index)[:_LONGEST_SEARCHED], self._terms(question))
        return passage and f"{notes.SKIPPED}\n{passage.strip()}\n{notes.SKIPPED}"

    def recordable_tokens(self, index: int) -> int:
        """See `Reader`."""
        message = self._messages[index]
        if message.role == "model":
            return int(message.size.tokens * _RECORDABLE_SHARE) if message.calls or message.sign else 0

        def names() -> int:
            return len({name for _, text in self.tool_output(index) for name in names_in(text[:_LONGEST_SEARCHED])})

        key = "names", message.identity, message.size, self.request.conversation.is_tool_output(index)
        return min(
            remembered(key, names, lambda _: 100) * _TOKENS_PER_NAME, int(message.size.tokens * _RECORDABLE_SHARE)
        )

    def matches(self, question: int) -> Sequence[Match]:
        """See `Reader`. They are remembered, as a changed system prompt has every question of a chat replayed."""
        key = "matches", self._dialogue_hashes[question]
        return remembered(key, lambda: self._search(question)[:_MOST_MATCHES], lambda found: 100 + 200 * len(found))

    @functools.cached_property
    def _dialogue_hashes(self) -> list[int]:
        """For each message, a hash of all that a search up to it depends on."""
        conversation = self.request.conversation
        hashes = [hash((conversation.start, conversation.has_tools))]
        for each in self._messages:
            hashes.append(hash((hashes[-1], each.role, each.role == "system" or (each.identity, each.size))))
        return hashes[1:]

    def _search(self, question: int) -> list[Match]:
        if question < self._indexed:  # Another replay of this request has begun.
            self._index, self._indexed = Index(), self.request.conversation.start
        for index in range(self._indexed, question):
            message = self._messages[index]
            only_talks = message.has_words and message.role in ("user", "model") and not message.calls
            if only_talks and not self.request.conversation.is_tool_output(index):
                self._index.add(index, self._terms(index))
        self._indexed = question
        return self._index.search(self._terms(question))

    def _terms(self, index: int) -> Counter[str]:
        message = self._messages[index]
        key = "terms", message.identity, message.size
        return remembered(key, lambda: terms_of(self.words(index)[:_LONGEST_SEARCHED]), lambda terms: 100 * len(terms))
