"""Mark text as retrieval, memory or pinned, and find those marks again.

A marker is plain ASCII with no quote, brace, backslash or angle bracket, so JSON, HTML escaping and
`str.format` leave it alone. Both ends carry a digest of the text between them, which that text
cannot itself contain: it can therefore never close its own marker.
"""

import hashlib
import math
import re
from typing import Any, Literal, NamedTuple, cast

Mark = Literal["retrieval", "memory", "pinned"]

PREFIX = "[[ctxbudget:"
_MARKER = re.compile(
    r"\[\[ctxbudget:(retrieval|memory|pinned|end):([0-9a-f]{16})(?::(-?\d{1,17}(?:\.\d{1,24})?(?:e-?\d{1,3})?))?\]\]"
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
    """The text without markers. Any that the removal would bring together are broken up."""
    text, found = _MARKER.subn("", text)
    return _MARKER.sub(lambda match: f"[ {match[0][1:]}", text) if found else text


def unmarked_json(value: Any) -> Any:
    """A copy of JSON data without markers. Thinking is signed, so it is left as it is."""
    if isinstance(value, str):
        return unmarked(value) if PREFIX in value else value
    if isinstance(value, dict):
        return {key: item if key == "thinking" else unmarked_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [unmarked_json(item) for item in value]
    return value


def spans(text: str) -> list[Span]:
    """Split text at its markers. Markers inside a marker, and ends without a partner, mean nothing."""
    found = list(_MARKER.finditer(text))
    partner: dict[int, re.Match[str]] = {}
    ends: dict[str, re.Match[str]] = {}
    for match in reversed(found):
        if match[1] == "end":
            ends[match[2]] = match
        elif match[2] in ends:
            partner[match.start()] = ends[match[2]]
    result, position = [], 0
    for match in found:
        if match.start() >= position and (end := partner.get(match.start())):
            score = float(match[3]) if match[3] else None
            result.append(Span(None, unmarked(text[position : match.start()])))
            result.append(Span(cast(Mark, match[1]), unmarked(text[match.end() : end.start()]), score))
            position = end.end()
    result.append(Span(None, unmarked(text[position:])))
    return result


def joined(parts: list[Span]) -> str:
    """The reverse of `spans`."""
    return "".join(
        retrieval(text, score) if mark == "retrieval" else _marked(mark, text) if mark else text
        for mark, text, score in parts
    )
