"""Add to what is sent: what a question brings back, and the reminders of pinned text."""

import copy

from ctxbudget.budget.writing.choice import BroughtBack, Choice
from ctxbudget.budget.writing.texts import Texts
from ctxbudget.core import markers, notes
from ctxbudget.core.parts import JSON
from ctxbudget.core.tree import at
from ctxbudget.formats.base import Sourced
from ctxbudget.formats.breakpoints import with_breakpoint_before
from ctxbudget.formats.edits import MessageEditor

_MESSAGES_LOOKED_BACK = 4
"""Claude looks for a cached prefix only 20 blocks back from each breakpoint, and a message may have several."""


def with_additions(texts: Texts, choice: Choice, sent: list[Sourced]) -> list[Sourced]:
    """What is sent, with what was brought back before its question, and each reminder after its message."""
    fmt, added = texts.request.fmt, list[Sourced]()
    sent = _with_passages(texts, choice.brought_back, sent, choice.prompt.position) if choice.brought_back else sent
    for index, item in sent:
        if index is None or index not in choice.cuts.reminders:
            added.append((index, item))
        elif choice.prompt.messages[index].role == "user":
            content = fmt.joined([item, _reminder(texts, index)])[fmt.content_key]
            added.append((index, item | {fmt.content_key: content}))
        else:
            added += [(index, item), (None, texts.model_note(notes.MODEL_GOES_ON)), (None, _reminder(texts, index))]
    return added


def _with_passages(texts: Texts, brought: BroughtBack, sent: list[Sourced], end: int) -> list[Sourced]:
    request, fmt, sent, turns = texts.request, texts.request.fmt, sent.copy(), list(brought.turns)
    places = {index: position for position, (index, _) in enumerate(sent)}
    first = place = next(position for index, position in places.items() if index and index >= brought.question)
    if brought.host:
        first = places[index := brought.host[0]]
        sent[first] = index, _headed(texts, brought, sent[first][1])
    if turns and not (brought.carrier or turns[-1].is_models):
        sent[place] = sent[place][0], fmt.joined([fmt.note(turns.pop().text), sent[place][1]])
    items = [texts.model_note(text) if is_models else fmt.note(text) for is_models, text in turns]
    sent[place:place] = [(None, item) for item in (*items, *_carried(texts, brought))]
    if not fmt.breakpoint_keys:
        return sent
    # They go at the next question, so the cache has to be written up to where they begin, and read from there then.
    is_first_call = not any(message.role == "model" for message in request.messages[brought.question : end])
    questions = (n for i, n in places.items() if i and n < first and request.conversation.is_from_the_user(i))
    last_question = max(questions, default=first)
    if is_first_call and first - last_question > _MESSAGES_LOOKED_BACK:
        sent = with_breakpoint_before(fmt, request.body, sent, last_question)
    return with_breakpoint_before(fmt, request.body, sent, first, may_move=is_first_call)


def _headed(texts: Texts, brought: BroughtBack, item: JSON) -> JSON:
    """The host's message with the passages before its result. A cut may have moved that, so it is found by its rank."""
    assert brought.host
    (index, piece), fmt = brought.host, texts.request.fmt
    rank = [part.path for part in texts.parts(index) if part.kind == "result"].index(piece.path)
    editor = MessageEditor(fmt, item, parts := fmt.read(item).parts)
    editor.preface([part for part in parts if part.kind == "result"][rank], brought.in_result)
    return editor.result()


def _carried(texts: Texts, brought: BroughtBack) -> list[JSON]:
    """The carrier's call, its result, and the model's turn after that."""
    if not brought.carrier:
        return []
    fmt, end = texts.request.fmt, texts.model_note(notes.BROUGHT_BACK_END)
    call_id = f"ctx{brought.question:06d}"  # Mistral takes only nine letters and digits.
    item = fmt.call_item(call_id, brought.carrier.name, copy.deepcopy(brought.carrier.arguments))
    if "role" in item:  # A server may require fields on every message of the model's.
        item = texts.model_note(notes.MODEL_TURN) | item
    call = next(part for part in fmt.read(item).parts if part.kind == "call")
    return [item, *fmt.result_items([(call, brought.in_result)]), end]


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
