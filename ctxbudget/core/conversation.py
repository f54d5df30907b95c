"""The shape of a conversation: who wrote each message, and what stops counting as it goes on."""

import functools
import itertools
import zlib
from typing import NamedTuple

from ctxbudget.core.authorship import NOT_A_QUESTION
from ctxbudget.core.message import ORDINARY, Message, Piece
from ctxbudget.core.size import Size
from ctxbudget.core.tree import fingerprint

_COMMANDS_IN_A_ROW = {"output label": 1, "raw output": 3, "long text": 6}
"""After how many responses that each end in a command a message is taken for its output. The weaker the evidence, the
more: to lose what a person wrote is worse than to keep what a tool did."""
_AFTER_OPEN_FILES = 4
"""The most user messages after such a block: the request, and the agent's reports of errors in its edits."""
_CHECKPOINTS = 32
_SCREENSHOTS = 8
"""The most messages in which a framework sends the images of one step."""


class Expiry(NamedTuple):
    """A change in the size of an earlier message, which a later one brings about.

    A repeated pin or a superseded memory (`piece`) counts as history, the reasoning of a finished turn stops
    being read, or the whole message is `hidden`.
    """

    message: int
    change: Size
    piece: Piece | None = None
    hidden: bool = False


class Conversation:
    """Counted messages in order. Message 0 stands for the top-level system prompt. It is not changed once made.

    Attributes:
        carries_thinking: The model reads the reasoning of earlier turns.
        has_tools: The request defines tools, so code in a reply is less likely to be a command.
        start: The first message that the server reads, system messages aside.
        preamble: The system messages before `start`.
        expiries: By the index of the message whose arrival brings them about.
        size: All that the model reads.
        marked: The messages that hold markers.
        defines, recall_tool: The tools that messages define, as for `Traits`.
        thrown_away: The added tools of which the program has thrown a call away, or made it one of another tool.
    """

    def __init__(
        self, messages: list[Message], *, carries_thinking: bool, has_tools: bool = False, restarts: bool = True
    ) -> None:
        self.messages, self.carries_thinking, self.has_tools = messages, carries_thinking, has_tools
        self._restarts = restarts
        unusual = {index: each.traits for index, each in enumerate(messages) if each.traits is not ORDINARY}
        self.start = max((index for index, traits in unusual.items() if traits.restarts and restarts), default=0)
        self.loads = {name for traits in unusual.values() for name in traits.loads}
        self.marked = [index for index, traits in unusual.items() if traits.marked]
        self.has_tickets = any(traits.has_ticket for traits in unusual.values())
        self.defines = {name for traits in unusual.values() for name in traits.defines}
        self.recall_tool = next((traits.recall_tool for traits in unusual.values() if traits.recall_tool), "")
        self.thrown_away = {
            tool
            for index, traits in unusual.items()
            for tool in traits.rejects
            if messages[index].role == "model" or messages[index - 1].role != "model"
        }
        self.cache_marks = [traits.cache_mark for traits in unusual.values() if traits.cache_mark]
        self.needs_repair = any(traits.needs_repair for traits in unusual.values())
        self.programs_calls = {call for traits in unusual.values() for call in traits.programs_calls}
        self.held = any(traits.held for traits in unusual.values())
        self.preamble = [index for index in range(self.start) if messages[index].role == "system"]
        self.expiries: dict[int, list[Expiry]] = {}
        read = [index for index in unusual if index >= self.start or messages[index].role == "system"]
        self._expire_repeats(read)
        self._expire_at_next_turn(read)
        sizes = [message.size for message in messages[self.start :]] + [messages[i].size for i in self.preamble]
        self.size = Size.total(sizes + [expiry.change for due in self.expiries.values() for expiry in due])

    def with_messages(self, messages: list[Message]) -> "Conversation":
        """Another conversation in the same request."""
        return Conversation(
            messages, carries_thinking=self.carries_thinking, has_tools=self.has_tools, restarts=self._restarts
        )

    @functools.cached_property
    def identities(self) -> list[bytes]:
        """The `identity` of each message."""
        return [message.identity for message in self.messages]

    @functools.cached_property
    def wordings(self) -> list[int]:
        """The `wording` of each message."""
        return [message.wording for message in self.messages]

    @functools.cached_property
    def identity(self) -> str:
        """A fingerprint of the whole."""
        return fingerprint(b"".join(self.identities)).hex()

    @functools.cached_property
    def dialogue_start(self) -> int:
        """The index of the first message after the opening system messages."""
        return next((i for i, message in enumerate(self.messages) if message.role != "system"), len(self.messages))

    @property
    def newest_user_message(self) -> int:
        """Its index, or 0 if there is none."""
        return max((index for index, message in enumerate(self.messages) if message.role == "user"), default=0)

    @functools.cached_property
    def checkpoints(self) -> list[int]:
        """Checksums of the latest pairs of messages, by which a later call of this conversation knows it.

        An opening will not do: many conversations share one, and an app that sends its last N messages has none.
        """
        return [zlib.crc32(first + second) for first, second in itertools.pairwise(self.identities[-_CHECKPOINTS:])]

    @property
    def checkpoint(self) -> int:
        """The one that ends in the last response. What follows that, an app may send differently next time."""
        pairs = zip(reversed(self.messages), reversed(self.checkpoints), strict=False)
        return next(
            (checkpoint for message, checkpoint in pairs if message.role == "model"), sum(self.checkpoints[-1:])
        )

    def signed_prefixes(self) -> dict[int, int]:
        """A checksum of the prefix before each message with reasoning, and before the reply that is to come."""
        checksum, found = 0, {}
        for position, message in enumerate(self.messages):
            if message.traits.thinking:
                found[position] = checksum
            checksum = zlib.crc32(message.identity, checksum)
        return {**found, len(self.messages): checksum}

    def _expire_repeats(self, indexes: list[int]) -> None:
        pins: set[bytes] = set()
        memories: list[tuple[int, Piece]] = []
        for index in indexes:
            message = self.messages[index]
            for piece in message.pieces:
                if piece.kind == "pinned":
                    if piece.key in pins and message.role != "system":
                        self._demote(index, index, piece)
                    pins.add(piece.key)
            if message.role != "system" and (own := [(index, p) for p in message.pieces if p.kind == "memory"]):
                for earlier, piece in memories:
                    self._demote(index, earlier, piece)
                memories = own

    def _demote(self, when: int, index: int, piece: Piece) -> None:
        self.expiries.setdefault(when, []).append(Expiry(index, piece.size.moved_to("history") - piece.size, piece))

    def _expire_at_next_turn(self, indexes: list[int]) -> None:
        messages, next_user = self.messages, 0
        for index in indexes:
            traits = messages[index].traits
            if traits.expires:
                later = (i for i in range(index + 1, len(messages)) if messages[i].role not in ("model", "system"))
                if (when := next(later, None)) is not None:
                    hidden = Expiry(index, -messages[index].size, hidden=True)
                    self.expiries.setdefault(max(when, self.start), []).append(hidden)
            elif traits.thinking and not self.carries_thinking:
                next_user = max(next_user, index)
                while next_user < len(messages) and messages[next_user].role != "user":
                    next_user += 1
                if next_user < len(messages):
                    self.expiries.setdefault(next_user, []).append(Expiry(index, -traits.thinking))

    def is_tool_output(self, index: int) -> bool:
        """Whether a user message is what a tool returned. That depends only on it and on the messages before it."""
        messages = self.messages
        appearance, before = messages[index].appearance, messages[index - 1]
        if messages[index].role != "user" or not appearance or appearance in NOT_A_QUESTION:
            return False
        if appearance == "output tag":
            return before.role in ("model", "results")
        if appearance == "attachment":
            return self._follows_a_step(index)
        if appearance == "captioned":  # A person does that once, and a framework on every step.
            earlier = range(max(index - _SCREENSHOTS, 1), index - 1)
            repeats = any(messages[each].appearance == appearance and self._follows_a_step(each) for each in earlier)
            return repeats and self._follows_a_step(index)
        if self.has_tools and appearance != "output label":
            return False
        needed = _COMMANDS_IN_A_ROW["raw output" if self.has_tools else appearance]
        earlier_ones = [each.appearance for each in messages[max(index - 2 * needed + 1, 0) : index : 2]]
        labelled = [each.appearance for each in messages[max(index - 2, 0) : index]] == ["output label", "command"]
        return earlier_ones == ["closing command"] * needed or (appearance == "output label" and labelled)

    def is_from_the_user(self, index: int) -> bool:
        """Whether a message is in the user role, and is not what a tool returned."""
        return self.messages[index].role == "user" and not self.is_tool_output(index)

    def _follows_a_step(self, index: int) -> bool:
        recent = self.messages[max(index - _SCREENSHOTS, 0) : index]
        last = next((each for each in reversed(recent) if each.appearance != "attachment"), recent[-1])
        return last.role == "results" or (last.appearance == "closing command" and not self.messages[index].has_words)

    def moving_messages(self) -> list[int]:
        """The block of open files that an agent sends anew before the person's request, and what moves with it.

        Such a request ends: files, acknowledgement, the request, perhaps a few more turns and a system message.
        """
        messages, users = self.messages, 0
        for index in range(len(messages) - 3, max(self.start, len(messages) - 4 * _AFTER_OPEN_FILES), -1):
            users += messages[index + 2].role == "user"
            if users and messages[index].acknowledged_by(messages[index + 1]):
                closing = [len(messages) - 1] * (messages[-1].role == "system")
                return [index, index + 1, *closing]
            if users > _AFTER_OPEN_FILES:
                break
        return []

    def response_starts_at(self, index: int) -> bool:
        """Whether a message opens a response, so that a call was made with those before it."""
        before = next((each for each in range(index - 1, 0, -1) if self.messages[each].role != "fixed"), 0)
        return self.messages[index].role == "model" and self.messages[before].role != "model"

    def recent_call_lengths(self, most: int) -> list[int]:
        """How many messages this call has, and how many the last few calls probably had, longest first."""
        messages, lengths = self.messages, [len(self.messages)]
        for index in range(len(messages) - 1, 1, -1):
            if len(messages) - index <= 2 or self.response_starts_at(index):
                lengths.append(index)
                if len(lengths) > most:
                    break
        return lengths
