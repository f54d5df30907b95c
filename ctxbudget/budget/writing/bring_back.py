"""A new question brings back the passages that it is about, from all that was cut, each in its own role.

No history is cut to make room for them. They go again with the next question, so only the current one is searched for.
"""

import functools
import re
from collections import defaultdict

from ctxbudget.budget.writing.choice import BroughtBack
from ctxbudget.budget.writing.messages import MessageWriter
from ctxbudget.budget.writing.repeats import write_repeats
from ctxbudget.budget.writing.sources import Source, sources_up_to
from ctxbudget.budget.writing.texts import Texts, remembered
from ctxbudget.policies.cuts import CutPrompt
from ctxbudget.policies.documents import is_too_large_to_cite
from ctxbudget.policies.replay import Question
from ctxbudget.policies.search.ranking import MIN_OF_BEST, Match, search

_FOR_THE_EXCHANGE_BEFORE = 0.3
"""The share of the room for what the last question and its answer were about, so that "quote that" works."""
_OF_AN_ANSWER = 300
"""Characters at the start of the last question, and of its answer, that are searched for."""
_OF_A_SENT_PASSAGE = 0.5
"""A good passage that is still sent takes this share of its size from the room, so less comes back beside it."""
_FOR_AN_INSTRUCTION = 0.3
"""The share of the room for a message that asks nothing of a model which has tools. It gets that only if its very best
match is missing. Most such messages say what to do next, and passages are paid for at each."""
_QUESTION_MARK = re.compile("[?\uff1f\u061f]")
_OF_AN_EXCHANGE = 8
"""The most passages of one exchange that come back for the sake of its first."""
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
    missing, room = _best_missing(texts, now, question, sources), question.room
    while missing:
        chosen: dict[tuple[int, Source], list[int]] = defaultdict(list)
        for match in sorted(missing):
            chosen[sources[match.text]].append(match.number)
        written = write_repeats(texts, now, question, chosen)
        if not written or (share := min(room.tokens / written.size.tokens, room.upper / written.size.upper)) >= 1:
            return written
        del missing[int(len(missing) * share) :]
    return None


def _best_missing(texts: Texts, now: CutPrompt, question: Question, sources: list[tuple[int, Source]]) -> list[Match]:
    """The best passages for each query take its share of the room, and those that are not sent come back."""
    sent_text, indexes = (
        functools.cache(functools.partial(_sent_text, texts, now)),
        [each.passages for _, each in sources],
    )
    exchange = " ".join(texts.words(index)[:_OF_AN_ANSWER] for index in _exchange_before(texts, question.message))
    asked = _with_whole_of_best(search(indexes, texts.words(question.message)), sources)
    # What the last exchange was about is in what was read. Other talk only shares its manner.
    before = [match for match in search(indexes, exchange) if not sources[match.text][1].is_talk]
    holders: dict[str, set[int]] = defaultdict(set)  # The messages that have each passage.
    for match in (*asked, *before):
        holders[indexes[match.text].texts[match.number]].add(sources[match.text][0])
    is_instruction = any(step.has_results for step in now.steps) and not _QUESTION_MARK.search(
        texts.words(question.message)
    )
    found: list[tuple[float, Match]] = []
    for matches, share in ((asked, 1 - _FOR_THE_EXCHANGE_BEFORE), (before, _FOR_THE_EXCHANGE_BEFORE)):
        taken, most = 0.0, question.room.tokens * (min(share, _FOR_AN_INSTRUCTION) if is_instruction else share)
        for match in matches:
            if taken > most or match.score < MIN_OF_BEST * matches[0].score or (is_instruction and taken and not found):
                break
            if own := holders.pop(text := indexes[match.text].texts[match.number], None):
                is_sent = any((sent := sent_text(index)) is None or text.strip() in sent for index in own)
                found += [] if is_sent else [(taken / most, match)]
                taken += (texts.request.counter.text(text).tokens + _TOKENS_OF_A_GAP) * (
                    _OF_A_SENT_PASSAGE if is_sent else 1
                )
    return [match for _, match in sorted(found)]  # Should they not all fit when written, the worst of each query go.


def _with_whole_of_best(matches: list[Match], sources: list[tuple[int, Source]]) -> list[Match]:
    """Where the best match is in a short text, the rest of that follows, and so does the reply if the person said it.

    An answer need not repeat the words of its question.
    """
    if not matches or not (source := sources[matches[0].text][1]).is_short:
        return matches
    best, following = matches[0], sources[matches[0].text + 1 : matches[0].text + 2]
    texts = [
        best.text,
        *(best.text + 1 for _, each in following if (source.origin, each.origin) == ("message", "reply")),
    ]
    whole = [best._replace(text=text, number=n) for text in texts for n in range(len(sources[text][1].passages.texts))]
    return [best, *whole[:_OF_AN_EXCHANGE], *matches[1:]]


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
    if any(is_too_large_to_cite(now.prompt, (index, piece)) for piece in pieces):
        return ""
    if not edits:
        return None
    item = MessageWriter(texts, index).message(edits, {}, without_thinking=False)
    return "\n".join(part.whole_text() for part in texts.request.fmt.read(item).parts)
