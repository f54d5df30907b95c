"""What every wire format provides."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from http import HTTPStatus
from typing import Any, ClassVar, Literal, NamedTuple

from ctxbudget.core.errors import BudgetExceeded, InvalidRequest
from ctxbudget.core.markers import PREFIX
from ctxbudget.core.parts import DOCUMENT, JSON, Content, Part, Path, Settings, Tool
from ctxbudget.core.server import Platform
from ctxbudget.core.tree import REMOVE, at, number, obj, plain, seq, string
from ctxbudget.formats.gateway_signatures import signature_in_id
from ctxbudget.formats.opaque import readable
from ctxbudget.formats.rejections import Rejection, read_rejection
from ctxbudget.formats.sources import Sources
from ctxbudget.formats.sse import Framing
from ctxbudget.formats.usage import Reply, Usage

SYSTEM = "ctxbudget:system"
"""The only key of item 0, which holds the request's top-level system prompt."""

CLAUDES_REASONING: tuple[JSON, ...] = (
    {"thinking": {"type": "adaptive"}},
    {"thinking": {"type": "enabled", "budget_tokens": 1024}},
)

_LIKE_A_STATUS = re.compile(r"4(?=29|08)|5(?=0[0-4]|2\d)")

StreamStage = Literal["opening", "output", "done"]
Sourced = tuple[int | None, JSON]
"""An item to send, with its index in the original request if it has one."""


OtherKind = Literal["embeddings", "images", "speech", "transcription", "batch", "conversation", "fetch", "unknown"]


class OtherCall(NamedTuple):
    """A request with no context to budget, or in no format of ours. A `fetch` gets a reply that the server holds.

    Attributes:
        name: For messages. It is a word of the API's, and holds no id or key.
    """

    kind: OtherKind
    name: str


class Route(NamedTuple):
    """What the path of a call says.

    Attributes:
        model: For a format whose body names none.
        count_path: Where the same server counts such a request, if it does.
        asks_for_summary: As for `Settings`.
        platform: The cloud that has such paths, whatever the server's address.
        other: What it is, if it is no conversation.
    """

    api: str
    model: str | None = None
    count_path: str | None = None
    asks_for_summary: bool = False
    platform: Platform = ""
    other: OtherCall | None = None


class Answer(NamedTuple):
    """The text of a reply. It is not `complete` if the model stopped at its output cap."""

    text: str
    complete: bool


class Format(ABC):
    """Reads one provider's request and reply, and writes edits back into the request.

    Attributes:
        api: The format's public name.
        provider: Its maker, as OpenTelemetry names them.
        path: Matches the end of the paths that run a model.
        body_keys: A request has at least one of these.
        telltales: What a request may have that one of a look-alike format may not. See `format_of`.
        models: Matches the models that are usually called in it.
        ends_with_event: A stream that is whole has a closing event.
        signs_thinking: Its reasoning can be bound to the prefix that it was written after.
        has_deployments: Its `model` may be a name that the caller chose, as on Azure.
        joins_strings: Messages that are plain strings are joined into a string, and not into blocks.
        sources: Its documents and search results, if replies cite those by position.
        tool_limits: The most tools that one or another of its servers takes in a request. The maker's own is first.
        reasoning_options: Fields that make one or another of its models reason, the likeliest first.
        usual_breakpoint: That with which a request asks for caching, where it has to.
        deferral: How to have the provider load tools only when they are needed, if it can.
    """

    api: ClassVar[str]
    provider: ClassVar[str]
    path: ClassVar[str]
    body_keys: ClassVar[frozenset[str]]
    telltales: ClassVar[frozenset[str]] = frozenset()
    models: ClassVar[str]
    messages_key: ClassVar[str]
    system_key: ClassVar[str | None] = None
    content_key: ClassVar[str] = "content"
    breakpoint_keys: ClassVar[tuple[str, ...]] = ()
    ends_with_event: ClassVar[bool] = True
    signs_thinking: ClassVar[bool] = False
    has_deployments: ClassVar[bool] = False
    joins_strings: ClassVar[bool] = False
    sources: ClassVar[Sources | None] = None
    tool_limits: ClassVar[tuple[int, ...]] = ()
    reasoning_options: ClassVar[tuple[JSON, ...]] = ({},)
    usual_breakpoint: ClassVar[JSON | None] = None
    deferral: ClassVar[str] = ""

    # Routes and detection

    def route(self, path: str) -> Route | None:
        """What a POST to this path is, or None if it does not run a model in this format."""
        return Route(self.api) if re.search(self.path, path) else None

    def path_for(self, path: str, model: str, *, is_same: bool) -> str:
        """Where the server that has this path takes an unstreamed call of a model, which may be the same."""
        return path

    def body_beside(self, original: JSON, body: JSON) -> JSON:
        """A body of our own, as the HTTP server that takes the caller's `original` wants it."""
        return body

    def is_default_for(self, request: JSON) -> bool:
        """Whether a request that has no sign of any format, and an unknown model, can only be in this one."""
        return False

    def owns(self, block: JSON, *, surely: bool) -> bool:
        """Whether a content block shows that its request is in this format: as a rule or, if `surely`, always."""
        return False

    # Reading a request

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

    def read(self, item: JSON) -> Content:
        """The parts of one item."""
        if SYSTEM in item:
            return Content("system", self.system_parts(item[SYSTEM]))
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

    def is_attachment(self, block: JSON) -> bool:
        """Whether an object, wherever it stands, is media or a document that `block` can read."""
        return False

    def unshaped(self, value: JSON) -> list[Part]:
        """The parts of something whose shape we do not follow: its words, and any attachments inside it."""
        attachments: list[Part] = []

        def rest(node: Any) -> Any:
            if isinstance(node, dict) and node is not value and self.is_attachment(node):
                attachments.extend(self.block(node, ()))
                return None
            if isinstance(node, dict):
                return {key: rest(item) for key, item in node.items()}
            return [rest(item) for item in node] if isinstance(node, list | tuple) else node

        return [Part("data", readable(rest(value))), *attachments]

    @abstractmethod
    def message(self, item: JSON) -> Content:
        """The parts of one message."""

    @abstractmethod
    def block(self, block: JSON, path: Path) -> Iterator[Part]:
        """The parts of one content block."""

    @abstractmethod
    def settings(self, request: JSON) -> Settings:
        """The settings that bear on counting and cutting."""

    @abstractmethod
    def tools(self, definitions: Any) -> Iterator[Tool]:
        """The tools in `Settings.tools`."""

    # Writing edits

    @abstractmethod
    def text_block(self, text: str) -> JSON:
        """A block of user text."""

    def text_content(self, text: str, cache_mark: Any = None) -> Any:
        """Content that holds only this text, and the cache breakpoint of what it replaces."""
        return [self.text_block(text) | self.as_breakpoint(cache_mark)] if cache_mark else text

    def result_content(self, text: str, cache_mark: Any = None) -> Any:
        """A tool result's content that holds only this text."""
        return self.text_content(text, cache_mark)

    def result_parts(self, text: str) -> list[Part]:
        """The parts of `result_content`."""
        return [Part("text", text)]

    @abstractmethod
    def note(self, text: str, cache_mark: Any = None) -> JSON:
        """A user-role message."""

    @abstractmethod
    def model_note(self, text: str, neighbours: list[JSON]) -> JSON:
        """A message in the model's role, with each field that a server may require as its neighbours have it."""

    def can_join(self, first: JSON, second: JSON) -> bool:
        """Whether two user messages differ only in content, and not, say, in who spoke."""
        keys = (first.keys() | second.keys()) - {self.content_key, "role", "type", "id", "status"}
        return all(first.get(key) == second.get(key) for key in keys)

    def joined(self, messages: list[JSON]) -> JSON:
        """User messages as one. Plain strings stay one, as some servers take nothing else."""
        contents = [message.get(self.content_key) for message in messages]
        if self.joins_strings and all(isinstance(content, str) for content in contents):
            return {**messages[-1], self.content_key: "\n\n".join(map(string, contents))}
        blocks = [[self.text_block(each)] if isinstance(each, str) and each.strip() else seq(each) for each in contents]
        return {**messages[-1], self.content_key: [block for each in blocks for block in each]}

    def result_patches(self, item: JSON, result: Part, text: str) -> dict[Path, Any]:
        """What makes a result hold only this text."""
        content = obj(at(item, result.path[:-1])).get(str(result.path[-1]))
        return {result.path: self.result_content(text, self.cache_mark(content))}

    def success_patches(self, item: JSON, result: Part) -> dict[Path, Any]:
        """What takes the flag of a failure off a result."""
        owner = result.path[:-1]
        return {(*owner, key): REMOVE for key in ("is_error", "status") if key in at(item, owner)}

    def preface_patches(self, item: JSON, result: Part, text: str) -> dict[Path, Any]:
        """What puts this text before all that a result holds."""
        content = at(item, result.path[:-1]).get(result.path[-1])
        if isinstance(content, list) and any(child.kind != "text" for child in result.children):
            return {result.path: [self.text_block(text), *content]}
        return self.result_patches(item, result, f"{text}\n{result.whole_text()}")

    def argument_patches(self, item: JSON, call: Part) -> dict[Path, Any]:
        """What gives the call at `call.path` the arguments of `call`."""
        return {call.path: call.text if call.value is None else call.value}

    @abstractmethod
    def with_max_output(self, request: JSON, tokens: int, name: str = "") -> JSON:
        """A request that sets no limit on its reply, with one. `name` is from `output_limit_name`, for Chat."""

    def cache_mark(self, value: Any) -> Any:
        """The first cache breakpoint in a message or its content, which is the one that lasts longest."""
        if isinstance(value, dict) and self.breakpoint_keys:
            inner = (self.cache_mark(value.get(key)) for key in ("content", "output", "tool_calls") if key in value)
            return next(filter(None, inner), None) or self.own_cache_mark(value)
        if isinstance(value, list | tuple):
            return next(filter(None, map(self.cache_mark, value)), None)
        return None

    def own_cache_mark(self, block: JSON) -> Any:
        """The cache breakpoint on a block itself."""
        return next(filter(None, map(block.get, self.breakpoint_keys)), None)

    def as_breakpoint(self, cache_mark: Any) -> JSON:
        """The field that puts a cache breakpoint on a block, or no field for None."""
        return {self.breakpoint_keys[0]: cache_mark} if cache_mark else {}

    def without_breakpoint(self, block: JSON) -> JSON:
        """A block, a message or a tool without its own cache breakpoint."""
        return {key: value for key, value in block.items() if key not in self.breakpoint_keys}

    def canonical(self, item: JSON) -> Any:
        """An item without what callers change freely: breakpoints, and text given as one block or as a string."""
        key = SYSTEM if SYSTEM in item else self.content_key
        item = self.without_breakpoint(item) if self.own_cache_mark(item) else item
        if not self.breakpoint_keys or not isinstance(item.get(key), list):
            return item
        blocks = [self.canonical(self.without_breakpoint(b)) if isinstance(b, dict) else b for b in item[key]]
        text = string(obj(blocks[0]).get("text")) if len(blocks) == 1 else ""
        return {**item, key: text if text and blocks[0] == self.text_block(text) else blocks}

    def repair(self, original: list[JSON], placed: list[Sourced]) -> list[Sourced]:
        """Meet the provider's rules on what surrounds a cut."""
        if not self.sources:
            return placed
        items = self.sources.with_true_citations(original, [item for _, item in placed])
        return [(index, item) for (index, _), item in zip(placed, items, strict=True)]

    def stubs_for(self, content: Any, *, keeps_titles: bool = True) -> list[JSON]:
        """As `Sources.stubs_for`."""
        return self.sources.stubs_for(content, keeps_titles=keeps_titles) if self.sources else []

    def is_needed(self, block: Any, staying: list[Any]) -> bool:
        """Whether a block that is cut must leave a note, as those that stay beside it would not be valid alone."""
        return False

    def document_parts(self, content: Any, path: Path) -> Iterator[Part]:
        """The parts of a document's text, which is a string or a list of blocks."""
        if isinstance(content, str):
            yield Part("data", content, path, value=DOCUMENT)
            return
        for part in self.content(content, path):
            # Only a marked entry can go on its own. The others go with the document.
            block = part.block if PREFIX in part.text else None
            yield (
                replace(part, block=None)
                if part.kind == "media"
                else Part("data", part.text, part.path, block, value=DOCUMENT)
            )

    # The count endpoint

    def count_request(self, request: JSON, path: str) -> JSON | None:
        """The body for the count endpoint at a path, or None where that would not take this request."""
        return None

    def read_count(self, reply: JSON) -> int:
        """The tokens in the count endpoint's reply, or 0."""
        return number(reply.get("input_tokens"))

    # Replies, streams and errors

    def rejection(self, status: int | None, body: Any, request: JSON) -> Rejection | None:
        """What an error says is wrong with a request, if a changed one could get past it.

        Gateways relay any provider's wording in any format, so the wordings are shared.
        """
        return read_rejection(status, body, request, self.settings(request).max_output)

    @abstractmethod
    def error_body(self, status: int, message: str) -> JSON:
        """An error as this provider would give it."""

    @abstractmethod
    def refusal_body(self, refusal: BudgetExceeded) -> JSON:
        """A refusal in this provider's words for an overflow, on which clients compact or stop, and do not retry."""

    def stop_body(self, code: str, message: str) -> JSON:
        """A refusal on which clients neither retry nor compact.

        Some agents retry any error that has such digits as 429 or 503, so an invisible joiner parts those. Others stop
        at the words "out of budget".
        """
        message = _LIKE_A_STATUS.sub("\\g<0>\N{WORD JOINER}", message)
        body = self.error_body(HTTPStatus.BAD_REQUEST, f"ctxbudget: out of budget. {message}")
        error = obj(body.get("error"))
        return {**body, "error": {**error, "code": error.get("code") or code}} if error else body

    @abstractmethod
    def framing(self, content_type: str) -> Framing:
        """What splits a stream of this type into events."""

    def asking_for_usage(self, request: JSON) -> JSON | None:
        """The request with usage switched on, if its stream would otherwise report none."""
        return None

    def without_usage(self, raw: bytes, event: JSON) -> bytes:
        """An event's bytes as they would be had `asking_for_usage` not been used."""
        return raw

    def error_in(self, event: JSON) -> Any:
        """The error that a stream's event reports, if any."""
        return event.get("error") or (event.get("type") == "error" and event)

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
    def fold(self, body: JSON, event: JSON) -> StreamStage:
        """Keep in `body` what `read_reply` needs of one stream event, and say how far the stream is.

        A format with no closing event sets `body["finished"]` once the usage is final.
        """

    # Summaries and recall

    @abstractmethod
    def tool_definition(self, name: str, description: str, schema: JSON) -> JSON:
        """An entry for the request's tools."""

    def with_tool(self, request: JSON, definition: JSON) -> JSON:
        """A request with one more tool. It goes last, so that the caller's own keep their place in the cache."""
        return {**request, "tools": [*seq(request.get("tools")), definition]}

    def tool_entries(self, request: JSON) -> list[JSON]:
        """A request's tools, with no two functions in one entry."""
        return list(map(obj, seq(request.get("tools"))))

    def with_tool_entries(self, request: JSON, entries: list[JSON]) -> JSON:
        """The reverse of `tool_entries`."""
        return {**request, "tools": entries}

    def in_namespace_of(self, other: JSON, entry: JSON) -> JSON:
        """An entry in the group of tools that another is in, where a format has such groups."""
        return entry

    def defers_for(self, model: str) -> bool:
        """Whether a result can load a deferred tool for this model. Only then are the next two methods used."""
        return False

    def deferred_entry(self, entry: JSON) -> JSON:
        """A tool that the model does not see until it is loaded. It may have no breakpoint."""
        return self.without_breakpoint(entry) | {"defer_loading": True}

    def reference_patches(self, item: JSON, result: Part, names: list[str]) -> dict[Path, Any]:
        """What makes a result load these tools. References stand alone in it, and its breakpoint moves outside."""
        mark = self.as_breakpoint(self.cache_mark(at(item, result.path[:-1])))
        references = [{"type": "tool_reference", "tool_name": name} for name in names]
        return {result.path: references} | {(*result.path[:-1], key): value for key, value in mark.items()}

    def with_tool_in_messages(self, items: list[JSON], definition: JSON) -> list[JSON]:
        """The items of a request that declares its tools among them, with one more. Most formats cannot."""
        return items

    @abstractmethod
    def text_request(self, model: str, system: str, text: str) -> JSON:
        """A request that asks one question, with no limit on the reply yet."""

    @abstractmethod
    def answer(self, reply: JSON) -> Answer:
        """The text of a reply. A refusal has none."""

    # Made-up conversations, for `doctor`

    @abstractmethod
    def call_item(self, call_id: str, name: str, arguments: JSON) -> JSON:
        """A response that calls one tool."""

    @abstractmethod
    def result_items(self, results: list[tuple[Part, str]]) -> list[JSON]:
        """The answers to the calls of one response, given each call with its result."""

    @abstractmethod
    def reply_items(self, reply: JSON) -> list[JSON]:
        """A reply as an app would add it to its history."""


def price_variant(source: JSON, *keys: str) -> tuple[tuple[str, str], ...]:
    """Those of a request's or a reply's settings that select a price list."""
    return tuple((key, source[key].lower()) for key in keys if string(source.get(key)))


def lower_case(values: Any) -> tuple[str, ...]:
    """The words in a list."""
    return tuple(string(value).lower() for value in seq(values))


def with_signature_in_id(call: Part) -> list[Part]:
    """A call and, if a gateway has signed it in its id, that reasoning. It cannot be unsigned, so it is locked."""
    signature = signature_in_id(call.id)
    return [replace(call, path=()), Part("thinking", value=len(signature))] if signature else [call]


def lock_signed_parts(parts: list[Part]) -> None:
    """Claude's signature covers what stands before it in its own message, so that may not be edited."""
    last_thinking = max((n for n, part in enumerate(parts) if part.kind == "thinking"), default=0)
    for part in parts[:last_thinking]:
        part.path = ()
