"""Take the summary out of a summarizer's answer, and know an answer that is none."""

import re

from ctxbudget.policies.search.terms import terms_of

_REASONING_TAGS = "think|thinking|thought|reasoning|analysis|scratchpad"
_END_OF_REASONING = re.compile(rf"</(?:{_REASONING_TAGS})>|\[/THINK\]|<\|channel\|>final<\|message\|>", re.IGNORECASE)
_START_OF_REASONING = re.compile(rf"\s*(?:<(?:{_REASONING_TAGS})>|\[THINK\]|<\|channel\|>analysis)", re.IGNORECASE)
_END_ON_ITS_OWN_LINE = re.compile(r"^</think>\s*$", re.MULTILINE)
"""Some chat templates open the reasoning themselves, so the reply has only its end."""
_WRAPPED = re.compile(r"(?:[^\n]{0,200}\n+)?(?:<summary>(?P<tagged>.*)</summary>(?:\s*\n[^\n]{0,200})?)", re.DOTALL)
_FENCED = re.compile(r"```\w*\n((?:(?!```).)*)\n```", re.DOTALL)
_PREAMBLE = re.compile(
    r"\A(?:(?:sure|certainly|of course|okay)\W+)?(?:here(?: is|.s)|below is)\b[^\n]{0,120}:\s*\n", re.I
)
_OFFER = re.compile(r"\n\s*(?:let me know|would you like|if you.d like|i hope this)\b[^\n]{0,200}\Z", re.IGNORECASE)

_LONGEST_REFUSAL = 600
"""Characters. A longer answer has something to say, even if it opens with an apology."""
_DECLINES = re.compile(
    r"\W*(?:(?:unfortunately|as an ai[^,.]{0,30})\W+)?"
    r"(?:sorry|i(?:.m| am) (?:\w+ )?(?:sorry|afraid|unable|not able)|i apologi[sz]e|my apologies"
    r"|i (?:can.?t|cannot|can not|won.t|will not|must decline|have to decline|do(?: not|n.t) (?:feel|see))"
    r"|lo siento|no puedo|(?:je suis )?désolé|je ne (?:peux|suis) pas|(?:es )?tut mir leid|ich kann|desculpe|não posso"
    r"|извините|простите|к сожалению|(?:я )?не могу|很?抱歉|对不起|我无法|我不能|申し訳|죄송)",
    re.IGNORECASE,
)
_DECLINES_THE_JOB = re.compile(
    r"[^\n\"\u201c]{0,160}?(?:\bI(?:.m| am)? (?:can.?t|cannot|won.t|will not|unable to|not (?:able|going) to) "
    r"(?:\w+ ){0,4}(?:summar|assist|comply|fulfil|help)|can(?:not|.t) be (?:summari[sz]ed|fulfilled))",
    re.IGNORECASE,
)
"""Near the start and outside any quotation, this is a refusal however long it goes on."""
_TERMS_OF_A_SUMMARY, _CARRIED_ON = 8, 0.15
"""A summary with at least that many terms is not replaced by a short text that has less than this share of them."""


class NoSummary(Exception):
    """The summarizer declined, or its answer has nothing else in it."""


def summary_from(answer: str, earlier: str) -> str:
    """An answer without the reasoning before it, and without words that only present it.

    Args:
        earlier: The summary that it was to take in, or "".

    Raises:
        NoSummary: It must not be stored.
    """
    text = _without_reasoning(answer).strip()
    if wrapped := _WRAPPED.fullmatch(text):
        text = wrapped["tagged"].strip()
    text = _OFFER.sub("", _PREAMBLE.sub("", text)).strip()
    text = fenced[1] if (fenced := _FENCED.fullmatch(text)) else text
    is_short_refusal = len(text) <= _LONGEST_REFUSAL and (_DECLINES.match(text) or _forgets(text, earlier))
    if not text or is_short_refusal or _DECLINES_THE_JOB.match(text):
        raise NoSummary
    return text


def _without_reasoning(answer: str) -> str:
    """A summary may itself speak of such tags, so they count only where reasoning stands: at the start."""
    while _START_OF_REASONING.match(answer):
        answer = answer[end.end() :] if (end := _END_OF_REASONING.search(answer)) else ""
    return answer[end.end() :] if (end := _END_ON_ITS_OWN_LINE.search(answer)) else answer


def _forgets(text: str, earlier: str) -> bool:
    """Whether a text has next to nothing of the earlier summary. That shows a refusal whose words are not known."""
    known, own = set(terms_of(earlier)), set(terms_of(text))
    return len(known) >= _TERMS_OF_A_SUMMARY and len(known & own) < _CARRIED_ON * min(len(known), len(own) or 1)
