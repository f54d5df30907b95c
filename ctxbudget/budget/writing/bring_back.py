"""A new question brings back the dropped messages that it is about, each in its own role.

No history is cut to make room for them, and nothing comes back without a real match. They go again with the next
question, so only the current one is searched for.
"""

from ctxbudget.budget.writing.choice import Choice
from ctxbudget.budget.writing.texts import Texts, remembered
from ctxbudget.core import notes
from ctxbudget.core.size import NOTHING, Size
from ctxbudget.policies.cuts import CutPrompt
from ctxbudget.policies.forms.recap import Turn, merged
from ctxbudget.policies.prompt import Prompt
from ctxbudget.policies.replay import Question
from ctxbudget.policies.search import Index, best_passage, terms_of

_MIN_OF_BEST = 0.5
"""Of the score of the best match, which may be a message that is still there."""
_MOST_MATCHES = 32
_MOST_WHOLE = 0.75
"""Of the room for them. Of a longer message only the best passage comes back."""
_LONGEST_SEARCHED = 20_000
"""Characters of a message by which it is found."""


def bring_back(texts: Texts, now: CutPrompt, question: Question) -> tuple[dict[int, str], Size]:
    """The messages that a question brings back, by their index, and what they take."""
    shortened = [index for index, piece in now.cuts.edits if piece.kind == "words"]
    dropped = [index for gap in now.cuts.gaps for place in gap for index in now.prompt.steps[place].indexes]
    missing = frozenset(index for index in (*dropped, *shortened) if index < question.message)
    key = texts.hash_of(texts.request.conversation.dialogue_start, question.message + 1), hash(missing), question[:2]
    return remembered(key, lambda: _choose(texts, now.prompt, question, missing), lambda found: 8 * found[1].tokens)


def without_thinking_behind(texts: Texts, now: CutPrompt, questions: list[Question]) -> CutPrompt:
    """A prompt without the signed reasoning that was written behind what earlier questions brought back."""
    signed, void = now.signed_after(0) if questions else [], set[int]()
    for question in (each for each in questions if signed and each.ended > min(signed)):
        behind = [index for index in signed if question.message < index < question.ended]
        void.update(behind if behind and bring_back(texts, now, question)[0] else ())
    return now.changed(unsigned=now.cuts.unsigned | void) if void else now


def turns_brought_back(choice: Choice) -> list[Turn]:
    """The turns that repeat messages. They open in the user role, like the question that they stand before."""
    messages = choice.prompt.messages
    turns = [Turn(messages[index].role == "model", text) for index, text in sorted(choice.brought_back.items())]
    return merged([Turn(False, notes.BROUGHT_BACK), *turns, turns[-1]._replace(text=notes.BROUGHT_BACK_END)])


def _choose(texts: Texts, prompt: Prompt, question: Question, missing: frozenset[int]) -> tuple[dict[int, str], Size]:
    messages, count, room = prompt.messages, texts.request.counter.text, question.room
    terms = terms_of(texts.words(question.message)[:_LONGEST_SEARCHED])
    matches = _index(texts, max(missing, default=0) + 1).search(terms)[:_MOST_MATCHES]
    wanted = [each.key for each in matches if each.is_real and each.score >= _MIN_OF_BEST * matches[0].score]
    if wanted and messages[wanted[0]].role == "user" and messages[wanted[0] + 1].is_plain_reply:
        wanted.insert(1, wanted[0] + 1)  # The answer need not repeat the words of its question.
    chosen, size = {}, count(f"{notes.BROUGHT_BACK}\n\n{notes.BROUGHT_BACK_END}") + prompt.rules.notes.turn
    for index in filter(missing.__contains__, dict.fromkeys(wanted)):
        if messages[index].size["history"] > room.tokens * _MOST_WHOLE:
            text = _passage(texts.words(index), terms)
        else:
            text = texts.words(index)
        larger = size + count(text) + prompt.rules.notes.turn
        if text and larger.tokens <= room.tokens and larger.upper <= room.upper:
            chosen[index], size = text, larger
    return chosen, size if chosen else NOTHING


def _passage(text: str, terms: dict[str, int]) -> str:
    if not (passage := best_passage(text[:_LONGEST_SEARCHED], terms)):
        return ""
    before, after = (
        notes.GAP.format(notes.counted(len(each), "character"), "") * bool(each) for each in text.split(passage, 1)
    )
    return f"{before}\n{passage.rstrip()}\n{after}".strip("\n")


def _index(texts: Texts, end: int) -> Index:
    """What the person and the model said before a message. It serves every question until the next cut."""
    conversation = texts.request.conversation

    def build() -> Index:
        index = Index()
        for number, message in enumerate(conversation.messages[:end]):
            only_talks = message.has_words and message.role in ("user", "model") and not message.calls
            if only_talks and number >= conversation.start and not conversation.is_tool_output(number):
                index.add(number, terms_of(texts.words(number)[:_LONGEST_SEARCHED]))
        return index

    start = conversation.dialogue_start
    return remembered(("index", start, texts.hash_of(start, end)), build, Index.memory_bytes)
