"""Divide a conversation into steps, and pair each call with its result."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from ctxbudget.core.conversation import Conversation
from ctxbudget.core.message import ORDINARY, Call, Message, Placed, Result

_LONGEST_RESPONSE = 24
"""Messages. Calls further than this from the last reasoning are taken for responses that had none."""


@dataclass(eq=False, slots=True)
class ToolUse:
    """A call, with its latest result once that has come. `called_at` and `answered_at` are indexes of messages."""

    call: Call
    step: "Step"
    called_at: int
    result: Result | None = None
    answered_at: int = 0

    @property
    def is_open(self) -> bool:
        """Whether a result is still to come. A call that the server ran itself has no id, and gets none."""
        return not self.result.is_final if self.result else bool(self.call.id)

    @property
    def pieces(self) -> list[Placed]:
        """Its large arguments and its result, as far as they can be cut."""
        both = (self.called_at, self.call.arguments), (self.answered_at, self.result and self.result.piece)
        return [(index, piece) for index, piece in both if piece]


@dataclass(eq=False, slots=True)
class Step:
    """Messages that stay or go together: a user message, or one response of the model with its results.

    Attributes:
        kind: `fixed` is a message that stands alone and is never dropped.
        place: Its position among the steps that are not `fixed`.
        own: The indexes of the messages that go with it. A `fixed` message inside it stays.
        pieces: Those of its own messages. The chunks inside a result are not listed apart.
        uses: The calls that it makes.
        answers: The calls that it answers. Nearly always they are its own.
        tied: All the steps that a late result, or shared reasoning, binds together, the newest last. They share this
            list. Empty for most.
        has_results: Of a tool call, or of a command that the model wrote as text.
        locked: It is never dropped.
    """

    kind: Literal["user", "model", "fixed"]
    start: int
    end: int
    place: int = 0
    own: list[int] = field(default_factory=list)
    pieces: list[Placed] = field(default_factory=list)
    uses: list[ToolUse] = field(default_factory=list)
    answers: list[ToolUse] = field(default_factory=list)
    tied: list["Step"] = field(default_factory=list)
    has_results: bool = False
    locked: bool = False

    @property
    def indexes(self) -> range:
        """The indexes of its messages."""
        return range(self.start, self.end)


class StepReader:
    """Reads a conversation's steps, and goes on from there once it has grown."""

    def __init__(self) -> None:
        self._position = self._places = 0
        self._reasoned: Step | None = None  # The latest with reasoning, while its response may still go on.
        self._waiting: dict[tuple[str, str], deque[ToolUse]] = {}

    def read(self, conversation: Conversation, end: int | None = None) -> Iterator[Step]:
        """The steps that have not been read yet, up to a message. Each is whole when it is given."""
        messages, start = conversation.messages, self._position
        self._position = len(messages) if end is None else end
        yield from (Step("fixed", index, index + 1) for index in conversation.preamble if index >= start)
        step: Step | None = None
        for index in range(max(conversation.start, start), self._position):
            message = messages[index]
            is_result = message.role == "results" or conversation.is_tool_output(index)
            is_output = message.role in ("model", "fixed")
            if not (step and step.kind == "model" and (is_result or (is_output and not step.has_results))):
                yield from filter(None, [step])
                is_models = is_result or message.role == "model"
                step = Step("model" if is_models else "user" if message.role == "user" else "fixed", index, index)
                step.place, self._places = self._places, self._places + (step.kind != "fixed")
            step.end, step.has_results = index + 1, step.has_results or is_result
            step.locked |= message.locked
            if message.role not in ("system", "fixed"):
                step.own.append(index)
                step.pieces += [(index, piece) for piece in message.pieces]
            if message.traits is not ORDINARY or message.role == "user":
                self._follow_reasoning(message, step)
            for call in message.calls:
                self._called(ToolUse(call, step, index))
            for result in message.results:
                self._answered(result, step, index)
        yield from filter(None, [step])

    def _follow_reasoning(self, message: Message, step: Step) -> None:
        """Where each output stands straight after its call, the calls of one response look like several steps."""
        if message.role == "user" or message.traits.thinking:
            self._reasoned = step if message.role == "model" else None
        elif message.traits.needs_reasoning and self._reasoned and step.end - self._reasoned.start <= _LONGEST_RESPONSE:
            _tie(self._reasoned, step)

    def _called(self, use: ToolUse) -> None:
        """Calls wait in order, as some servers give several one id. One without an id goes by its name."""
        waiting = self._waiting.setdefault(_key(use.call), deque())
        while waiting and waiting[0].step is not use.step:
            waiting.popleft()
        waiting.append(use)
        use.step.uses.append(use)

    def _answered(self, result: Result, step: Step, index: int) -> None:
        key = _key(result) if _key(result) in self._waiting else ("", result.name)
        if (waiting := self._waiting.get(key)) is None:
            step.locked |= not step.uses  # The server holds the call, and needs the answer.
            return
        use = waiting.popleft() if result.is_final else waiting[0]
        if not waiting:
            del self._waiting[key]
        use.result, use.answered_at = result, index
        step.answers.append(use)
        _tie(use.step, step)


def _tie(earlier: Step, step: Step) -> None:
    if earlier is not step and step not in earlier.tied[-1:]:
        tied = earlier.tied = earlier.tied or [earlier]
        for each in step.tied or [step]:
            tied.append(each)
            each.tied = tied


def _key(link: Call | Result) -> tuple[str, str]:
    return (link.id, "") if link.id else ("", link.name)
