"""Add to what is sent: what a question brings back, and the reminders of pinned text."""

from ctxbudget.budget.writing.bring_back import turns_brought_back
from ctxbudget.budget.writing.choice import Choice
from ctxbudget.budget.writing.texts import Texts
from ctxbudget.core import markers, notes
from ctxbudget.core.parts import JSON
from ctxbudget.core.tree import at


def with_additions(
    texts: Texts, choice: Choice, sources: list[int | None], sent: list[JSON]
) -> tuple[list[int | None], list[JSON]]:
    """What is sent, with what was brought back before its question, and each reminder after its message."""
    fmt, added = texts.request.fmt, list[tuple[int | None, JSON]]()
    for index, item in zip(sources, sent, strict=True):
        if choice.brought_back and index == choice.question:
            turns = turns_brought_back(choice)
            if not turns[-1].is_models:
                item = fmt.joined([fmt.note(turns.pop().text), item])
            added += [(None, texts.model_note(text) if is_models else fmt.note(text)) for is_models, text in turns]
        if index is None or index not in choice.cuts.reminders:
            added.append((index, item))
        elif choice.prompt.messages[index].role == "user":
            content = fmt.joined([item, _reminder(texts, index)])[fmt.content_key]
            added.append((index, item | {fmt.content_key: content}))
        else:
            added += [(index, item), (None, texts.model_note(notes.MODEL_GOES_ON)), (None, _reminder(texts, index))]
    return [index for index, _ in added], [item for _, item in added]


def _reminder(texts: Texts, last: int) -> JSON:
    """A user message with all that was pinned up to a message."""
    request = texts.request
    pins = {
        markers.spans(at(request.items[index], piece.path))[piece.span or 0].text: None
        for index in request.conversation.marked
        for piece in request.messages[index].pieces
        if index <= last and piece.kind == "pinned"
    }
    return request.fmt.note(notes.REMINDER.format("\n\n".join(pins)))
