"""Level 1: count a request here, with no network and nothing learned."""

import functools
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

from ctxbudget.config.budget import Budget
from ctxbudget.core.conversation import Conversation
from ctxbudget.core.count import Count
from ctxbudget.core.errors import InvalidRequest
from ctxbudget.core.loading import Deferral
from ctxbudget.core.message import Message, Result
from ctxbudget.core.parts import CITATIONS, JSON, Settings
from ctxbudget.core.size import Size
from ctxbudget.core.tree import string
from ctxbudget.counters.cached import CachedCounter
from ctxbudget.counters.head import Head, count_head
from ctxbudget.counters.pieces import Treatment
from ctxbudget.counters.profile import Profile, profile_for
from ctxbudget.formats import format_of
from ctxbudget.formats.base import SYSTEM, Format

MAX_MESSAGES = 250_000


@dataclass(frozen=True, eq=False)
class CountedRequest:
    """A request, read and counted.

    Attributes:
        items: Its messages in the provider's format. Item 0 stands for the top-level system prompt.
        conversation: The same messages, counted.
        counter: Counts further text for the same model.
        deferral: What `defer_tools` has done to it, if anything.
    """

    body: JSON
    fmt: Format
    model: str
    profile: Profile
    settings: Settings
    items: list[JSON]
    conversation: Conversation
    head: Head
    counter: CachedCounter
    deferral: Deferral | None = None

    @property
    def messages(self) -> list[Message]:
        """The counted messages."""
        return self.conversation.messages

    @property
    def held(self) -> bool:
        """Whether the server adds context that is not in the body."""
        return self.settings.held or self.conversation.held

    @property
    def recall_tool(self) -> str:
        """The tool that notes may point to, or "". What the server holds is not sent again, so cannot be recalled."""
        return "" if self.held else self.recall_name

    @property
    def recall_name(self) -> str:
        """The name under which it defines `ctxbudget.recall`, among its tools or in a message, or ""."""
        return self.head.recall_tool or self.conversation.recall_tool

    @property
    def binds_thinking(self) -> bool:
        """Whether its signed reasoning is valid only behind the prefix that it was written after."""
        return self.profile.binds_thinking and self.fmt.signs_thinking

    @property
    def overhead(self) -> Size:
        """All but the messages."""
        return self.head.size

    @functools.cached_property
    def count(self) -> Count:
        """The local count."""
        return Count.of(self.overhead + self.conversation.size, complete=not self.held)

    def with_tool(self, definition: JSON, budget: Budget) -> "CountedRequest":
        """The same request with one more tool."""
        if not self.head.functions:  # Its tools stand in a message.
            return self.with_items(self.fmt.with_tool_in_messages(self.items, definition), budget)
        body = self.fmt.with_tool(self.body, definition)
        settings = replace(self.settings, tools=self.fmt.settings(body).tools)
        return replace(
            self, body=body, settings=settings, head=_head(self.counter, settings, self.items, self.conversation)
        )

    def with_body(self, body: JSON, budget: Budget) -> "CountedRequest":
        """The same request with other tools and messages."""
        other = read_request(body, self.fmt.api, self.model, budget)
        return replace(other, settings=replace(self.settings, tools=other.settings.tools))

    def with_items(self, items: list[JSON], budget: Budget) -> "CountedRequest":
        """The same request with other messages."""
        conversation = self.conversation.with_messages(self.counter.messages(items))
        conversation = treated(conversation, self.counter, items, budget.retrieval_tools)
        head = _head(self.counter, self.settings, items, conversation)
        return replace(self, items=items, conversation=conversation, head=head)


def read_request(
    request: Any, api: str | None, model: str | None, budget: Budget | None, **facts: Any
) -> CountedRequest:
    """Read and count a wire body. `facts` are fields of `Settings` that its path or headers show."""
    if isinstance(request, list | tuple):
        raise InvalidRequest('Got a bare list. Pass the whole request body: {"model": ..., "messages": [...]}.')
    if not isinstance(request, Mapping):
        raise InvalidRequest(f"A request is a JSON object, not {type(request).__name__}.")
    body = dict(request)
    model = model or string(body.get("model") or body.get("modelId"))
    fmt = format_of(body, api, model)
    profile, items = profile_for(model, fmt.api, budget), fmt.items(body)
    if len(items) - 1 > MAX_MESSAGES:
        raise InvalidRequest(f"The request has {len(items) - 1:,} messages; the limit is {MAX_MESSAGES:,}.")
    settings = replace(fmt.settings(body), **facts) if facts else fmt.settings(body)
    counter = CachedCounter(fmt, profile, settings.resolution, len(items))
    messages = counter.messages(items)
    carries = profile.carries_thinking if settings.carries_thinking is None else settings.carries_thinking
    conversation = Conversation(
        messages, carries_thinking=carries, has_tools=bool(settings.tools), restarts=settings.restarts
    )
    conversation = treated(conversation, counter, items, budget.retrieval_tools if budget else ())
    head = _head(counter, settings, items, conversation)
    counter.deferred = head.deferred
    if head.deferred and conversation.loads:
        conversation = conversation.with_messages(counter.with_loaded_tools(conversation.messages))
    return CountedRequest(body, fmt, model, profile, settings, items, conversation, head, counter)


def _head(counter: CachedCounter, settings: Settings, items: list[JSON], conversation: Conversation) -> Head:
    system = has_system_prompt(items, conversation.messages)
    return count_head(counter, settings, system=system, citations=CITATIONS in conversation.loads)


def has_system_prompt(items: list[JSON], messages: list[Message]) -> bool:
    """Whether a request opens with a system prompt."""
    return items[0][SYSTEM] is not None or (len(messages) > 1 and messages[1].role == "system")


def treated(
    conversation: Conversation, counter: CachedCounter, items: list[JSON], retrieval_tools: Collection[str] = ()
) -> Conversation:
    """Count again the messages that cannot be understood alone. Most formats name a tool only in its call."""
    outputs = [index for index in conversation.marked if conversation.is_tool_output(index)]
    if not (outputs or retrieval_tools or conversation.programs_calls):
        return conversation
    messages, tools = conversation.messages.copy(), dict[str, str]()
    for index in outputs:
        messages[index] = counter.treated(items[index], ("tool output",))

    def treatment(result: Result) -> Treatment:
        if result.id in conversation.programs_calls:
            return "unread"
        return "retrieval" if ((result.id and tools.get(result.id)) or result.name) in retrieval_tools else ""

    for index, message in enumerate(messages):
        tools.update((call.id, call.name) for call in message.calls)
        if message.role == "results" and any(treatments := tuple(map(treatment, message.results))):
            messages[index] = counter.treated(items[index], treatments)
    return conversation.with_messages(messages)


def count(
    request: Mapping[str, Any], api: str | None = None, model: str | None = None, *, budget: Budget | None = None
) -> Count:
    """Count a request locally, with nothing learned.

    Args:
        request: The wire body.
        api: Its format. Left out, it is detected where that is unambiguous.
        model: The model, for a body that names none.
        budget: Supplies `models` and `retrieval_tools`. Its limits are not applied.
    """
    return read_request(request, api, model, budget).count
