"""Mark text as retrieval, memory or pinned, and find those marks again.

A marker is plain ASCII with no quote, brace, backslash or angle bracket, so JSON, HTML escaping and
`str.format` leave it alone. Both ends carry a digest of the text between them, which that text
cannot itself contain: it can therefore never close its own marker.
"""

import hashlib
import itertools
import math
import re
from typing import Literal, NamedTuple, cast

Mark = Literal["retrieval", "memory", "pinned"]

PREFIX = "[[ctxbudget:"
_MARKER = re.compile(
    r"\[\[ctxbudget:(retrieval|memory|pinned|end):([0-9a-f]{16})(?::(-?\d{1,17}(?:\.\d{1,24})?(?:e-?\d{1,3})?))?\]\]"
)
_MARKER_OR_ITS_START = re.compile(
    rf"{_MARKER.pattern}|\[\[ctxbudget:(?:retrieval|memory|pinned|end):[0-9a-f]{{1,16}}(?::[-\d.]*)?\]?"
)


class Span(NamedTuple):
    """A run of text with its markers taken out. `mark` is None for ordinary text."""

    mark: Mark | None
    text: str
    score: float | None = None


def retrieval(text: str, score: float | None = None) -> str:
    """Mark one retrieved chunk. Chunks are the first thing to be cut, the lowest score first."""
    if score is not None and not math.isfinite(score):
        raise ValueError(f"A retrieval score must be a finite number or None, not {score}.")
    return _marked("retrieval", text, "" if score is None else f":{float(score)!r}".replace("e+", "e"))


def memory(text: str) -> str:
    """Mark remembered facts. Those in the system prompt, and in the latest message with any, are never cut."""
    return _marked("memory", text)


def pinned(text: str) -> str:
    """Mark text that is never cut, even when the exchange around it is dropped."""
    return _marked("pinned", text)


def _marked(mark: Mark, text: str, suffix: str = "") -> str:
    if not isinstance(text, str):
        raise TypeError(f"{mark}() takes a str, not {type(text).__name__}.")
    if not (text := unmarked(text)):
        return ""
    tag = hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:16]
    return f"{PREFIX}{mark}:{tag}{suffix}]]{text}{PREFIX}end:{tag}]]"


def unmarked(text: str) -> str:
    """The text without markers, whole or cut short. Any that the removal would bring together are broken up."""
    text, found = _MARKER_OR_ITS_START.subn("", text)
    return _MARKER_OR_ITS_START.sub(lambda match: f"[ {match[0][1:]}", text) if found else text


def spans(text: str) -> list[Span]:
    """Split text at its markers.

    Marked text never holds a marker, so only a start that is directly followed by its own end counts. A marker that
    was typed or cut short can therefore not reach across another, or change what that one means.
    """
    result, position = [], 0
    for start, end in itertools.pairwise(_MARKER.finditer(text)):
        if start[1] != "end" and end[1] == "end" and start[2] == end[2]:
            score = float(start[3]) if start[3] else None
            result.append(Span(None, unmarked(text[position : start.start()])))
            result.append(Span(cast(Mark, start[1]), unmarked(text[start.end() : end.start()]), score))
            position = end.end()
    result.append(Span(None, unmarked(text[position:])))
    return result


def own_words(text: str) -> str:
    """A text without the retrieval and memory in it."""
    return "".join(span.text for span in spans(text) if span.mark in (None, "pinned")) if PREFIX in text else text


def joined(parts: list[Span]) -> str:
    """The reverse of `spans`."""
    return "".join(
        retrieval(text, score) if mark == "retrieval" else _marked(mark, text) if mark else text
        for mark, text, score in parts
    )
