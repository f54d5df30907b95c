"""The texts of a conversation that a question may be about, each indexed once."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from ctxbudget.budget.writing.texts import Texts, indexed, remembered
from ctxbudget.core import markers
from ctxbudget.core.arguments import split_arguments
from ctxbudget.core.authorship import NOT_A_QUESTION, is_reminder
from ctxbudget.core.parts import DOCUMENT, Part
from ctxbudget.policies.search.passages import Passages

Origin = Literal["message", "document", "reply", "output", "result", "arguments"]
"""The user's `message` or `document`, the model's `reply`, the `output` of a command that the model wrote as text, or
a tool's `result` or large `arguments`."""
_FEW_PASSAGES = 3


class Source(NamedTuple):
    """One text, and the position among its message's parts of that which holds it."""

    origin: Origin
    position: int
    passages: Passages

    @property
    def is_short(self) -> bool:
        """Whether it has only a few passages. A longer message has something pasted in it."""
        return len(self.passages.texts) <= _FEW_PASSAGES

    @property
    def is_talk(self) -> bool:
        """Whether it is something that was said, and not something that was read or pasted."""
        return self.origin == "reply" or (self.origin == "message" and self.is_short)


def sources_up_to(texts: Texts, end: int) -> list[tuple[int, Source]]:
    """The texts of the dialogue before a message, each with the index of its own."""
    conversation = texts.request.conversation
    indexes = range(max(conversation.start, conversation.dialogue_start), end)
    return [(index, each) for index in indexes for each in _remembered_sources(texts, index)]


def _remembered_sources(texts: Texts, index: int) -> list[Source]:
    conversation = texts.request.conversation
    key = "sources", conversation.wordings[index], texts.request.fmt.api, conversation.is_tool_output(index)
    return remembered(
        key, lambda: list(_sources_in(texts, index)), lambda own: sum(s.passages.memory_bytes() for s in own)
    )


def _sources_in(texts: Texts, index: int) -> Iterator[Source]:
    """Notes of ours and of an agent's are left out, and so is memory, which may have been replaced."""
    message = texts.request.messages[index]
    if message.role in ("system", "fixed") or message.appearance in NOT_A_QUESTION:
        return
    unread = not all(each.position is not None for each in message.results)  # Those went to a program.
    for position, part in enumerate(texts.parts(index)):
        for origin, text in _texts_in(texts, index, part):
            if text.strip() and not (unread and origin == "result"):
                yield Source(origin, position, indexed(text))


def _texts_in(texts: Texts, index: int, part: Part) -> Iterator[tuple[Origin, str]]:
    is_models = texts.request.messages[index].role == "model"
    if part.kind == "result":
        yield "result", markers.unmarked(part.whole_text())
    elif part.kind == "call" and part.text:
        yield from (("arguments", markers.unmarked(text)) for text in split_arguments(part).large_texts().values())
    elif part.kind == "text" and (is_models or texts.request.conversation.is_tool_output(index)):
        yield "reply" if is_models else "output", markers.unmarked(part.text)
    elif part.kind == "text" and not is_reminder(part.text):
        spans = markers.spans(part.text)
        yield from (("document", span.text) for span in spans if span.mark == "retrieval")
        yield "message", "".join(span.text for span in spans if span.mark in (None, "pinned")).strip("\n")
    elif not is_models and (part.kind == "source" or part.value == DOCUMENT):
        yield "document", markers.unmarked(part.whole_text())
