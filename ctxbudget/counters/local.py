"""Level 1: count a request here, with no network and nothing learned.

Callers resend their history, so each message is counted once and found again by its digest.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import orjson

from ctxbudget.config.budget import Budget
from ctxbudget.counters.count import Count
from ctxbudget.counters.framing import Tally
from ctxbudget.counters.messages import MARKER_BYTES, PROTECTED, Weigher
from ctxbudget.counters.profile import profile_for
from ctxbudget.errors import InvalidRequest
from ctxbudget.formats import detect, format_named
from ctxbudget.formats.base import SYSTEM
from ctxbudget.formats.parts import CITATIONS, JSON, Message
from ctxbudget.formats.tree import check_depth, digest, dump, obj, plain, seq, string, without
from ctxbudget.lru import Cache
from ctxbudget.markers import unmarked_json
from ctxbudget.policies.conversation import Conversation
from ctxbudget.policies.turns import Turn
from ctxbudget.policies.weights import Weight, weigh

MAX_MESSAGES = 250_000
MAX_BYTES = 256 << 20
MAX_TEXT = 32_000_000
# Short messages of short requests are quick to count again, and most are never seen twice.
_WORTH_CACHING, _LONG_CONVERSATION = 2048, 12


@dataclass(frozen=True, slots=True)
class Head:
    """A request's tools, output schema and frame, counted. `tools` has a digest of each definition."""

    weight: Weight
    identity: bytes
    tools: tuple[bytes, ...]
    deferred: dict[str, Weight]
    builtin: bool
    marked: bool


turn_cache: Cache[Turn] = Cache(64 << 20)
head_cache: Cache[Head] = Cache(4 << 20)


class Counted:
    """A request, read and counted. Item 0 and turn 0 stand for its top-level system prompt."""

    def __init__(self, request: Any, api: str | None, model: str | None, budget: Budget | None) -> None:
        if isinstance(request, list | tuple):
            raise InvalidRequest('Got a bare list. Pass the whole request body: {"model": ..., "messages": [...]}.')
        if not isinstance(request, Mapping):
            raise InvalidRequest(f"A request is a JSON object, not {type(request).__name__}.")
        self.request: JSON = dict(request)
        self.model = model or string(request.get("model"))
        self.fmt = format_named(api) if api else detect(self.request, self.model.lower())
        self.budget = budget
        self.profile = profile_for(self.model, self.fmt.api, budget)
        self.items = self.fmt.items(self.request)
        if len(self.items) - 1 > MAX_MESSAGES:
            raise InvalidRequest(f"The request has {len(self.items) - 1:,} messages; the limit is {MAX_MESSAGES:,}.")
        self.envelope = self.fmt.envelope(self.request)
        self.weigher = Weigher(self.fmt, self.profile, self.envelope.resolution)
        self._context = hash((self.profile.key, self.fmt.api, self.envelope.resolution))
        self.carries = (
            self.profile.carries if self.envelope.carries_thinking is None else self.envelope.carries_thinking
        )
        self.use(self.items)

    def use(self, items: list[Any], reminders: Iterable[int] = ()) -> None:
        """Count these items as the request's own. `reminders` are the indexes of those that no person wrote."""
        self.items = items
        self.turns = self.turns_of(items)
        for index in reminders:
            self.turns[index] = replace(self.turns[index], role="reminder")
        if self.budget and (self.budget.retrieval_tools or self.budget.protected_tools):
            self._treat_results(self.budget)
        self.identities = [turn.identity for turn in self.turns]
        self.conversation = Conversation(self.turns, carries_thinking=self.carries)
        self.head = self._head()
        self.held = self.envelope.held or self.conversation.held
        self.overhead = self.head_weight(self.conversation)
        self.count = Count.of(self.overhead + self.conversation.weight, complete=not self.held)

    @property
    def has_system(self) -> bool:
        """Whether the request opens with a system prompt."""
        return self.items[0][SYSTEM] is not None or (len(self.turns) > 1 and self.turns[1].role == "system")

    @property
    def binds(self) -> bool:
        """Whether its signed reasoning is valid only behind the prefix that it was written after."""
        return self.profile.binds and self.fmt.signs_thinking

    def head_weight(self, conversation: Conversation) -> Weight:
        """The head with the deferred tools that a conversation loads."""
        return self.head.weight + sum(self.head.deferred.get(name, 0) for name in conversation.loads)

    def turns_of(self, items: list[Any]) -> list[Turn]:
        """Count items. SDK objects among them are replaced, in the list, by plain data."""
        context, recent = self._context, turn_cache.recent.get
        try:
            # Python's own hash is keyed afresh in each process, and twice as fast here as a digest.
            found = [recent(key ^ context) for key in map(hash, map(orjson.dumps, items))]
        except TypeError:
            items[:] = map(plain, items)
            found = [None] * len(items)
        turns: list[Any] = [entry and entry[0] for entry in found]
        missing = {}
        for index in [index for index, turn in enumerate(turns) if turn is None]:
            data = dump(items[index])
            if (turn := turn_cache.get(key := hash(data) ^ context)) is None:
                missing[index] = key, data
            turns[index] = turn
        if missing:
            messages = self._read(items, {index: data for index, (_, data) in missing.items()})
            self.weigher.tally.count_ahead(messages)
            for (index, (key, data)), message in zip(missing.items(), messages, strict=True):
                turns[index] = self._keep(key, data, self.weigher.turn(items[index], data, message))
        return turns

    def _read(self, items: list[Any], missing: dict[int, bytes]) -> list[Message]:
        """The parts of the items with these indexes and dumps, if they are within the limits."""
        for index, data in missing.items():
            if not isinstance(items[index], dict):
                found = type(items[index]).__name__
                raise InvalidRequest(f"{self.fmt.messages_key}[{index - 1}] must be an object, not {found}.")
            check_depth(items[index], data)
        if (size := sum(map(len, missing.values()))) > MAX_BYTES:
            raise InvalidRequest(f"The request is {size >> 20:,} MB; the limit is {MAX_BYTES >> 20} MB.")
        messages = [self.fmt.read(items[index]) for index in missing]
        if size > MAX_TEXT:
            _check_text(sum(len(c.text) for m in messages for part in m.parts for c in (part, *part.children)))
        return messages

    def _keep(self, key: int, data: bytes, turn: Turn) -> Turn:
        if len(data) >= _WORTH_CACHING or len(self.items) >= _LONG_CONVERSATION:
            turn_cache.put(key, turn, turn.size())
        return turn

    def _treat_results(self, budget: Budget) -> None:
        """Count again the results of tools that the budget names. Most formats name the tool only in the call."""
        special = dict.fromkeys(budget.retrieval_tools, "retrieval") | dict.fromkeys(budget.protected_tools, PROTECTED)
        names: dict[str, str] = {}
        for index, turn in enumerate(self.turns):
            names.update(turn.calls)
            if turn.role == "results":
                treatments = tuple(special.get((call and names.get(call)) or name, "") for call, name in turn.answers)
                if any(treatments):
                    self.turns[index] = self._treated(self.items[index], treatments)

    def _treated(self, item: JSON, treatments: tuple[str, ...]) -> Turn:
        data = dump(item)
        key = hash((data, self._context, treatments))
        return turn_cache.get(key) or self._keep(
            key, data, self.weigher.turn(item, data, self.fmt.read(item), treatments)
        )

    def _head(self) -> Head:
        envelope = self.envelope
        system = self.has_system
        citations = CITATIONS in self.conversation.loads
        settings = envelope.choice, envelope.chosen, envelope.parallel, envelope.thinking, system, citations
        data = dump((envelope.tools, envelope.schema, settings))
        key = hash(data) ^ self._context
        if head := head_cache.get(key):
            return head
        _check_text(len(data))
        definitions, envelope.schema = unmarked_json(plain((seq(envelope.tools), envelope.schema)))
        tools = list(self.fmt.tools(definitions))
        tally = Tally(self.profile)
        tally.tools(tools, envelope, system=system, citations=citations)
        weight = weigh("tools", *tally.take())
        tally.request(envelope)
        weight += weigh("history", *tally.take())
        deferred = {}
        for tool in tools:
            if tool.deferred:
                tally.definitions([tool])
                deferred[tool.name] = weigh("tools", *tally.take())
        each = tuple(digest(dump(without(obj(entry), "cache_control"))) for entry in definitions)
        identity = digest(b"".join(each) + dump(envelope.schema))
        head = Head(weight, identity, each, deferred, any(tool.builtin for tool in tools), MARKER_BYTES in data)
        head_cache.put(key, head, 600 + 250 * len(tools))
        return head


def _check_text(characters: int) -> None:
    if characters > MAX_TEXT:
        raise InvalidRequest(f"The request has {characters:,} characters of text; the limit is {MAX_TEXT:,}.")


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
    return Counted(request, api, model, budget).count
