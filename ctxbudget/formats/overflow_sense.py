"""Know an overflow by its sense, in any server's words: it names a part of a prompt, and says there is too much."""

import re

from ctxbudget.core.size import DOCUMENTS, FILE_BYTES, IMAGES

NUMBER = r"(\d[\d,]{0,15})"
_AT_MOST = "at most|up to|maximum(?: number)? of"
_PART_OF_A_PROMPT = re.compile(
    r"\btokens\b|token[ _](?:limit|count|length|budget)|context(?! deadline)|model[ _]len|max_seq_len|n_ctx"
    r"|\b(?:prompt|inputs?|messages?|conversation|history|sequence|payload|entity|body|request)\b"
    r"[ _](?:\w+ ){0,3}(?:length|size|too|exceed|longer|larger|over\b)"
    r"|\b(?:images|pages|documents|media|bytes)\b|total (?:\w+ )?size|length of the (?:messages|prompt|input)"
    r"|上下文|输入.{0,6}(?:长|token)",
    re.IGNORECASE,
)
_TOO_MUCH = re.compile(
    r"exceed|surpass|overflow|too[ _](?:long|large|big|many|much)|(?:longer|greater|larger|bigger|more) than"
    r"|reduce the length"
    r"|(?:over|above|beyond|past|reached|hit) (?:\S+ ){0,4}(?:limit|max|context|window)"
    r"|(?:limit|length|window|context) (?:\w+ ){0,2}reached|out of context"
    r"|(?:not|n't|cannot) fit|(?:window|context) is full|must (?:be|have) (?:<=|less|fewer|under)|should be \["
    rf"|(?:supports|accepts|allows|takes) (?:{_AT_MOST}) {NUMBER} (?:input )?tokens"
    rf"|(?:{_AT_MOST}) (?:\d+ )?(?:pdf )?(?:image|page|document)|超[过出长]|过长",
    re.IGNORECASE,
)
_ONE_FIELD = re.compile(
    r"\b(?:name|description|id|metadata|stop|enum|key|url|schema|logit_bias|cache_control|budget_tokens)\b"
    r"|array too long",
    re.IGNORECASE,
)
"""No cut helps where a limit is on one of these."""
_OF_A_QUOTA = re.compile(
    # A span of time.
    r"(?:\bper[ -]|/ ?)(?:\d+ )?(?:sec|min|h(?:ou)?r|day|week|month)|\b[TR]P[MD]\b"
    r"|hourly|daily|weekly|monthly|\bresets?\b"
    # Speed.
    r"|rate[ _-]?limit|throttl|concurren|too many requests|slow down|please wait"
    # Money, or what an account is allowed.
    r"|quota|credit|\bbalance\b|billing|afford|funds|spend|usage limit|a cap is reached|could cost"
    r"|free tier|your token budget|(?:for|on) (?:this|your|the) (?:api )?key|your account",
    re.IGNORECASE,
)
_TRY_LATER = re.compile(r"try again (?:later|in)", re.IGNORECASE)
_OF_A_LENGTH = re.compile(r"too (?:long|large|big)|shorten|context", re.IGNORECASE)
_TOO_LITTLE = re.compile(r"too (?:low|small|short|few)|must be (?:more|greater|longer) than", re.IGNORECASE)
_REPLY_LIMIT = re.compile(
    r"max(?:imum)?[ _]?(?:(?:completion|output|new|gen)[ _]?)?(?:tokens|gen_len)(?! (?:allowed|per|is|of|limit))"
    r"|max(?:imum)?[ _]?(?:completion|output|response|reply)|(?:output|completion|response|reply) (?:token|length)"
    r"|max_?tokens|tokens to generate|can generate|num_predict|n_predict",
    re.IGNORECASE,
)
_SIZE_OF_A_PROMPT = re.compile(
    r"(?:input|prompt|messages|conversation|history)(?![.\[]\d| request| validation| parameter| should)"
    r"(?<!your input)(?<!invalid input)",
    re.IGNORECASE,
)
_ONE_ATTACHMENT = re.compile(
    r"\b(?:image|file|document|pdf|video|audio)\b(?![ -](?:count|requests|pages|tokens))[^.]{0,60}?"
    r"(?:exceed|too (?:large|big|long)|larger than|dimensions|below \d|must be (?:less|smaller|under))"
    r"|max(?:imum)? (?:allowed )?(?:image|file|document|pdf|video|audio) (?:file )?size",
    re.IGNORECASE,
)
_ALL_TOGETHER = re.compile(
    r"total|combined|many|tokens|context|request (?:size|body|entity|payload|too)", re.IGNORECASE
)
_MEDIA_CAPS = (
    (r"many-image requests", IMAGES),
    (rf"(?:more than|{_AT_MOST}) {NUMBER} documents", DOCUMENTS),
    (rf"(?:more than|{_AT_MOST}) {NUMBER} images?\b", IMAGES),
    (
        rf"too many images.{{0,60}}?(?:allowed|limit|max\w*)\W+(?:is |of )?{NUMBER}",
        IMAGES,
    ),
    (
        rf"total (?:size of (?:all )?files|file size).{{0,80}}?(?:limit|max\w*|exceeds?)\W+(?:is |of )?{NUMBER} ?MB",
        FILE_BYTES,
    ),
)
_MANY_IMAGES, _MEGABYTE = 20, 10**6
_MOST_FIGURES = 6
_ERROR_CODE = re.compile(r"\b(?:error|code|errno|status|id)\W{1,4}\d+\b(?! tokens)|^\W?\d+[\]):]", re.IGNORECASE)
_FIGURE = re.compile(r"(?<![\w.-])(\d{1,3}(?:,\d{3})+|\d{4,9})(?![\w-]|\.\d| ?(?:bytes|char|pixel))")


def figures_in(message: str) -> list[str]:
    """The numbers that are large enough to be a prompt's size or a window, as they are written."""
    return _FIGURE.findall(_ERROR_CODE.sub("", message))[:_MOST_FIGURES]


def to_number(digits: str) -> int:
    """From digits that may have commas."""
    return int(digits.replace(",", ""))


def media_cap_in(message: str) -> tuple[str, int] | None:
    """The measure and the figure of a cap on attachments that a message states."""
    for pattern, measure in _MEDIA_CAPS:
        if match := re.search(pattern, message, re.IGNORECASE):
            cap = to_number(next(filter(None, match.groups()), str(_MANY_IMAGES)))
            return measure, cap * _MEGABYTE if measure == FILE_BYTES else cap
    return None


def means_a_quota(message: str) -> bool:
    """Whether the limit is on time, speed or money. Advice to try again says so only if nothing is called too long."""
    return bool(_OF_A_QUOTA.search(message) or (_TRY_LATER.search(message) and not _OF_A_LENGTH.search(message)))


def means_too_long(message: str) -> bool:
    """Two sizes with a "but" or a limit between them say so too, as in "has 5000 tokens, but the context is 4000"."""
    compares = len(set(figures_in(message))) > 1 and re.search(
        r"\b(?:but|only|however|limit|max\w*)\b|>", message, re.IGNORECASE
    )
    if not (_PART_OF_A_PROMPT.search(message) and (_TOO_MUCH.search(message) or compares)):
        return False
    is_about_one_field = _ONE_FIELD.search(message) and not re.search(
        "token|context", message.replace("budget_tokens", "")
    )
    return not (is_about_one_field or _TOO_LITTLE.search(message))


def means_one_thing_is_too_large(message: str) -> bool:
    """Whether the limit is on the reply or on a single attachment. A shorter history does not help with those."""
    is_about_the_reply = _REPLY_LIMIT.search(message) and not _SIZE_OF_A_PROMPT.search(message)
    is_per_file = re.search(r"per[ -](?:image|file|document)", message, re.IGNORECASE)
    return bool(
        is_about_the_reply or is_per_file or (_ONE_ATTACHMENT.search(message) and not _ALL_TOGETHER.search(message))
    )
