"""What every wire format provides."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar, Literal

from ctxbudget.errors import InvalidRequest
from ctxbudget.formats.parts import JSON, Envelope, Message, Part, Path, Tool
from ctxbudget.formats.tree import obj, plain, readable, seq, string, without
from ctxbudget.formats.usage import Reply, Usage

SYSTEM = "ctxbudget:system"
"""The only key of item 0, which holds the request's top-level system prompt."""

Progress = Literal["opening", "output", "done"]
Placed = tuple[int | None, JSON]
"""An item to send, with its index in the original request if it has one."""


class Format(ABC):
    """Reads one provider's request and reply, and writes edits back into the request."""

    api: ClassVar[str]
    messages_key: ClassVar[str]
    system_key: ClassVar[str | None] = None
    content_key: ClassVar[str] = "content"
    breakpoint_key: ClassVar[str | None] = None
    ends_with_event: ClassVar[bool] = True
    signs_thinking: ClassVar[bool] = False

    def items(self, request: JSON) -> list[Any]:
        """The system prompt, then each message."""
        key = self.system_key_in(request)
        return [{SYSTEM: request.get(key) if key else None}, *self.messages(request.get(self.messages_key))]

    def system_key_in(self, request: JSON) -> str | None:
        """Where this request keeps its system prompt."""
        return self.system_key

    def messages(self, value: Any) -> list[Any]:
        """The request's messages as a list."""
        if not isinstance(value, list | tuple):
            found = "it is missing" if value is None else f"found {type(value).__name__}"
            raise InvalidRequest(f"A request for {self.api} needs a list in '{self.messages_key}'; {found}.")
        return seq(value)

    def assemble(self, request: JSON, items: list[JSON]) -> JSON:
        """The request with these items in place of its own."""
        result = dict(request)
        if self.messages_key in request:
            result[self.messages_key] = self.packed(request[self.messages_key], items[1:])
        if (key := self.system_key_in(request)) and key in request:
            result[key] = items[0][SYSTEM]
        return result

    def packed(self, original: Any, messages: list[JSON]) -> Any:
        """The reverse of `messages`: shorthand stays shorthand where it can."""
        return messages

    def read(self, item: JSON) -> Message:
        """The parts of one item."""
        if SYSTEM in item:
            return Message("system", self.system_parts(item[SYSTEM]))
        return self.message(item)

    def system_parts(self, value: Any) -> list[Part]:
        """The parts of the top-level system prompt."""
        return self.content(value, (SYSTEM,))

    def content(self, value: Any, path: Path) -> list[Part]:
        """The parts of a string, a block or a list of blocks."""
        if isinstance(value, str):
            return [Part("text", value, path)]
        parts: list[Part] = []
        if isinstance(value, dict):
            parts += self.block(value, path)
        elif isinstance(value, list | tuple):
            for index, block in enumerate(value):
                for part in self.content(block, (*path, index)):
                    part.block = part.block or (*path, index)
                    parts.append(part)
        elif value is not None:
            parts.append(Part("data", readable(value)))
        return parts

    @abstractmethod
    def message(self, item: JSON) -> Message:
        """The parts of one message."""

    @abstractmethod
    def block(self, block: JSON, path: Path) -> Iterator[Part]:
        """The parts of one content block."""

    @abstractmethod
    def envelope(self, request: JSON) -> Envelope:
        """The settings that bear on counting and cutting."""

    @abstractmethod
    def tools(self, definitions: Any) -> Iterator[Tool]:
        """The tools in `Envelope.tools`."""

    def text_block(self, text: str) -> JSON:
        """A block of user text."""
        return {"type": "text", "text": text}

    def text_content(self, text: str, cache_mark: Any = None) -> Any:
        """Content that holds only this text, and the cache breakpoint of what it replaces."""
        return [{**self.text_block(text), self.breakpoint_key: cache_mark}] if cache_mark else text

    def result_content(self, text: str, cache_mark: Any = None) -> Any:
        """A tool result's content that holds only this text."""
        return self.text_content(text, cache_mark)

    def result_parts(self, text: str) -> list[Part]:
        """The parts of `result_content`."""
        return [Part("text", text)]

    def note(self, text: str, cache_mark: Any = None) -> JSON:
        """A user-role message."""
        return {"role": "user", "content": self.text_content(text, cache_mark)}

    def cache_mark(self, value: Any) -> Any:
        """The first cache breakpoint in a message or its content, which is the one that lasts longest."""
        if isinstance(value, dict):
            return self.cache_mark(value.get("content") or value.get("output")) or value.get(self.breakpoint_key)
        if isinstance(value, list | tuple):
            return next(filter(None, map(self.cache_mark, value)), None)
        return None

    def canonical(self, item: JSON) -> Any:
        """An item without what callers change freely: breakpoints, and text given as one block or as a string."""
        key = SYSTEM if SYSTEM in item else self.content_key
        if not self.breakpoint_key or not isinstance(item.get(key), list):
            return item
        blocks = [self.canonical(without(b, self.breakpoint_key)) if isinstance(b, dict) else b for b in item[key]]
        text = string(obj(blocks[0]).get("text")) if len(blocks) == 1 else ""
        return {**item, key: text if text and blocks[0] == self.text_block(text) else blocks}

    def repair(self, original: list[JSON], placed: list[Placed]) -> list[Placed]:
        """Meet the provider's rules on what surrounds a cut."""
        return placed

    def count_request(self, request: JSON) -> JSON | None:
        """The body for the provider's count endpoint, or None where that would not take this request."""
        return None

    def reply(self, value: Any) -> Reply:
        """Read a response, a usage object or a stream's events."""
        if isinstance(value, Usage):
            return Reply(value, value.prompt or None)
        body: JSON = {}
        if isinstance(value := plain(value), list):
            for event in value:
                self.fold(body, obj(event))
        else:
            body = obj(value)
        return self.read_reply(body)

    @abstractmethod
    def read_reply(self, body: JSON) -> Reply:
        """Read a response body, or a usage object on its own."""

    @abstractmethod
    def fold(self, body: JSON, event: JSON) -> Progress:
        """Keep in `body` what `read_reply` needs of one stream event, and say how far the stream is.

        A format with no closing event sets `body["finished"]` once the usage is final.
        """


def price_variant(source: JSON, *keys: str) -> tuple[tuple[str, str], ...]:
    """Those of a reply's settings that select a price list."""
    return tuple((key, source[key]) for key in keys if string(source.get(key)))
