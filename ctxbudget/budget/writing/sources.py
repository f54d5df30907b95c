"""The texts of a conversation that a question may be about, each indexed once."""

from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from ctxbudget.budget.writing.texts import Texts, indexed, remembered
from ctxbudget.core import markers
from ctxbudget.core.arguments import split_arguments
from ctxbudget.core.authorship import NOT_A_QUESTION, is_reminder
from ctxbudget.core.message import Call
from ctxbudget.core.parts import DOCUMENT, Part
from ctxbudget.core.tools import target_of
from ctxbudget.policies.search.passages import Passages

Origin = Literal["message", "document", "reply", "output", "result", "arguments"]
"""The user's `message` or `document`, the model's `reply`, the `output` of a command that the model wrote as text, or
a tool's `result` or large `arguments`."""
_Answered = Mapping[int | None, tuple[int, Call]]
"""For the position of each result in a message, its call and the index of that."""
_FEW_PASSAGES, _LONGEST_TITLE = 3, 100


class Source(NamedTuple):
    """One text, and the position among its message's parts of that which holds it."""

    origin: Origin
    position: int
    passages: Passages
    title: str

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
    found: list[tuple[int, Source]] = []
    calls: dict[str, tuple[int, Call]] = {}  # The latest with each id, or with each name where there are no ids.
    for index in indexes:
        message = conversation.messages[index]
        calls.update((call.id or call.name, (index, call)) for call in message.calls)
        answered = {each.position: call for each in message.results if (call := calls.get(each.id or each.name))}
        found += [(index, each) for each in _remembered_sources(texts, index, answered)]
    return found


def _remembered_sources(texts: Texts, index: int, answered: _Answered) -> list[Source]:
    conversation, subjects = texts.request.conversation, [call.subject for _, call in answered.values()]
    key = "sources", conversation.wordings[index], texts.request.fmt.api, conversation.is_tool_output(index), *subjects
    return remembered(
        key, lambda: list(_sources_in(texts, index, answered)), lambda own: sum(s.passages.memory_bytes() for s in own)
    )


def _sources_in(texts: Texts, index: int, answered: _Answered) -> Iterator[Source]:
    """Notes of ours and of an agent's are left out, and so is memory, which may have been replaced."""
    message = texts.request.messages[index]
    if message.role in ("system", "fixed") or message.appearance in NOT_A_QUESTION:
        return
    unread = not all(each.position is not None for each in message.results)  # Those went to a program.
    for position, part in enumerate(texts.parts(index)):
        title = _title_of(texts, index, part, answered.get(position))
        for origin, text in _texts_in(texts, index, part):
            if text.strip() and not (unread and origin == "result"):
                yield Source(origin, position, indexed(text, title), title)


def _title_of(texts: Texts, index: int, part: Part, call: tuple[int, Call] | None) -> str:
    """What a text is called: the title of a document, or the first text among the arguments of a call."""
    if part.kind in ("call", "result"):
        title = target_of(texts.parts(call[0])[call[1].position].text if call else part.text)
    elif part.kind == "source":
        title = part.whole_text().partition("\n")[0]
    else:
        beside = (each for each in texts.parts(index) if each.kind == "data" and each.value != DOCUMENT)
        title = next((each.text for each in beside if part.value == DOCUMENT and each.block == part.block), "")
    return " ".join(markers.unmarked(title).split())[:_LONGEST_TITLE]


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
