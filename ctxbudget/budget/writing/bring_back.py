"""A new question brings back the passages that it is about, from all that was cut, each in its own role.

No history is cut to make room for them. They go again with the next question, so only the current one is searched for.
"""

import functools
from collections import defaultdict
from collections.abc import Iterator

from ctxbudget.budget.writing.choice import BroughtBack
from ctxbudget.budget.writing.messages import MessageWriter
from ctxbudget.budget.writing.repeats import write_repeats
from ctxbudget.budget.writing.sources import Source, sources_up_to
from ctxbudget.budget.writing.texts import Texts, remembered
from ctxbudget.policies.cuts import CutPrompt
from ctxbudget.policies.replay import Question
from ctxbudget.policies.search.ranking import Match, search

_FOR_THE_EXCHANGE_BEFORE = 0.25
"""The share of the room for what the last question and its answer were about, so that "quote that" works."""
_OF_AN_ANSWER = 300
"""Characters at the start of the last question, and of its answer, that are searched for."""
_MIN_OF_BEST = 0.2
"""Of the score of the best match, which may be a passage that is still there."""
_TOKENS_OF_A_GAP = 8


def bring_back(texts: Texts, now: CutPrompt, question: Question) -> BroughtBack | None:
    """What a question brings back, if anything."""
    key = texts.hash_of(texts.request.conversation.dialogue_start, question.message + 1), texts.request.head.identity
    found = remembered(
        (key, now.cuts, question[:2]),
        lambda: [_brought_back(texts, now, question)],
        lambda found: 8 * found[0].size.tokens if found[0] else 0,
    )
    return found[0]


def without_thinking_behind(texts: Texts, now: CutPrompt, questions: list[Question]) -> CutPrompt:
    """A prompt without the signed reasoning that was written behind what earlier questions brought back."""
    signed, void = now.signed_after(0) if questions else [], set[int]()
    for question in (each for each in questions if signed and each.ended > min(signed)):
        behind = [index for index in signed if question.message < index < question.ended]
        void.update(behind if behind and bring_back(texts, now, question) else ())
    return now.changed(unsigned=now.cuts.unsigned | void) if void else now


def _brought_back(texts: Texts, now: CutPrompt, question: Question) -> BroughtBack | None:
    """The most of the best missing passages that fit the question's room once they are written."""
    # The question's own documents are among the sources, so that a passage which they have is not sent twice.
    sources = sources_up_to(texts, question.message + 1)
    sources = [each for each in sources if each[0] < question.message or each[1].origin == "document"]
    missing, room = list(_best_missing(texts, now, question, sources)), question.room
    while missing:
        chosen: dict[tuple[int, Source], list[int]] = defaultdict(list)
        for match in sorted(missing):
            chosen[sources[match.text]].append(match.number)
        written = write_repeats(texts, now, question, chosen)
        if not written or (share := min(room.tokens / written.size.tokens, room.upper / written.size.upper)) >= 1:
            return written
        del missing[int(len(missing) * share) :]
    return None


def _best_missing(
    texts: Texts, now: CutPrompt, question: Question, sources: list[tuple[int, Source]]
) -> Iterator[Match]:
    """The best passages for each query take its share of the room, and those that are not sent come back.

    So little comes back where what a question is about is still there.
    """
    sent_text = functools.cache(functools.partial(_sent_text, texts, now))
    exchange = _exchange_before(texts, question.message)
    queries = [
        (texts.words(question.message), 1 - _FOR_THE_EXCHANGE_BEFORE, []),
        (" ".join(texts.words(index)[:_OF_AN_ANSWER] for index in exchange), _FOR_THE_EXCHANGE_BEFORE, exchange),
    ]
    seen: set[str] = set()
    found: list[list[Match]] = []
    for query, share, quoted in queries:
        matches = search([each.passages for _, each in sources], query)
        matches = [m for m in matches if sources[m.text][0] not in quoted or sources[m.text][1].origin == "document"]
        holders: dict[str, list[int]] = defaultdict(list)  # The messages that have each passage.
        for match in matches:
            holders[sources[match.text][1].passages.texts[match.number]].append(sources[match.text][0])
        left = question.room.tokens * share
        found.append([])
        for match in [each for each in matches if each.score >= _MIN_OF_BEST * matches[0].score]:
            if (text := sources[match.text][1].passages.texts[match.number]) in seen:
                continue
            if (left := left - texts.request.counter.text(text).tokens - _TOKENS_OF_A_GAP) < 0:
                break
            seen.add(text)
            if not any((sent := sent_text(index)) is None or text.strip() in sent for index in holders[text]):
                found[-1].append(match)
    # Should they not all fit when they are written, the worst of each query go.
    ranked = ((rank / len(own), each) for own in found for rank, each in enumerate(own))
    yield from (match for _, match in sorted(ranked))


def _exchange_before(texts: Texts, question: int) -> list[int]:
    """The indexes of the person's last message before a question, and of the model's last words."""
    conversation, last = texts.request.conversation, dict[str, int]()
    for index in range(question - 1, conversation.start, -1):
        message = conversation.messages[index]
        if message.has_words and message.role in ("user", "model") and not conversation.is_tool_output(index):
            last.setdefault(message.role, index)
            if message.role == "user" and "model" in last:
                break
    return sorted(last.values())


def _sent_text(texts: Texts, now: CutPrompt, index: int) -> str | None:
    """The text that is left of a message, or None if that is all of it."""
    pieces = [each for piece in now.prompt.messages[index].pieces for each in (piece, *piece.chunks)]
    edits = {piece: edit for piece in pieces if (edit := now.cuts.edits.get((index, piece)))}
    if now.cuts.has_dropped(now.prompt.step_at(index)):
        carried = [piece for piece in pieces if (index, piece) in now.cuts.carried]
        return "\n".join(MessageWriter(texts, index).carried(piece, edits.get(piece)) for piece in carried)
    if not edits:
        return None
    item = MessageWriter(texts, index).message(edits, {}, without_thinking=False)
    return "\n".join(part.whole_text() for part in texts.request.fmt.read(item).parts)
