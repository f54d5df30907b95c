"""Know when a server calls a request invalid, and quote it without any of the prompt."""

import re
from collections.abc import Iterable
from http import HTTPStatus
from typing import Any

from ctxbudget.core.parts import JSON
from ctxbudget.core.tree import as_text, leaves
from ctxbudget.formats.overflow_sense import means_a_quota, means_one_thing_is_too_large, means_too_long
from ctxbudget.formats.rejections import error_messages

_INVALID = (HTTPStatus.BAD_REQUEST, HTTPStatus.UNPROCESSABLE_ENTITY)
_INVALID_IN_A_STREAM = re.compile(r"invalid_(?:request|argument)|validation|bad_?request", re.IGNORECASE)
_OF_A_TEMPLATE = re.compile(r"jinja|chat template|roles must alternate", re.IGNORECASE)
"""llama.cpp answers 500 when the model's chat template rejects a conversation."""
_OF_A_POLICY = re.compile(
    r"guardrail|content[ _-]?(?:filter|management|moderation|safety|exists risk|blocked)|polic(?:y|ies)|moderat"
    r"|violat\w+ .{0,40}(?:guideline|terms)|responsible ?ai|model ?armor|flagged|jailbreak|injection|\bpii\b|\bdlp\b"
    r"|prohibited|inappropriate|harmful|unsafe|toxic|(?<!case.)sensitive"
    r"|safety(?![ _]?(?:ack|settings|identifier|checks))"
    r"|\b(?:blocked|blocklist|banned|denied|disallowed|detected in)\b|invalid_prompt|data_?inspection|敏感|违规|不安全",
    re.IGNORECASE,
)
"""To send other parts of a conversation until some get through would be to work around such a rule."""
_NAMES_SOMETHING = re.compile(r"`[^`]*`|\w*[^\W_]_\w+_\w+|\w+:\w+|tool use concurrency")
"""Such as a tool of the user's that is called `get_billing_info`. It says nothing about the kind of an error."""
_CODES = ("code", "reason", "status", "type")
_OF_THE_CALLER = re.compile(r"api[ _-]?key|credential|unauthori[sz]ed|location is not supported", re.IGNORECASE)

_LOOKED_AT, _LONGEST_QUOTE = 4000, 300
"""Characters of an error."""
_WINDOW = 20
"""Characters in a row that a message and a prompt do not share by chance."""
_THREE_WORDS = re.compile(r"(?=\b(\w+\W+\w+\W+\w+))")
_ESCAPE = re.compile(r"\\+(?:u([0-9a-fA-F]{4})|[nrt])")
_TELLING = re.compile(r"""(?<=['"`])[^'"`\n]+(?=['"`])|[^\s'"`,;()]*[\d@][^\s'"`,;()]*[^\W_]|[^\x00-\x7f]+""")
"""What is private however short it is: a quotation, an id, an address, or words in a script that errors seldom use."""
_SHORTEST_TELLING = 4
_NOT_PROSE = ("type", "role", "name", "model", "modelId", "id", "call_id", "tool_call_id", "tool_use_id", "toolUseId")
_SECRET = re.compile(r"\b(?:sk|key|gsk|xai)[-_][\w*-]{8,}|\bAIza[\w-]{20,}|\bA[KS]IA\w{12,}|\borg-\w{12,}|\b\d{12}\b")
"""Keys, and the ids of OpenAI's and AWS's accounts."""
_LEFT_OUT = "[...]"


def calls_it_invalid(status: int | None, body: Any) -> bool:
    """Whether an error that is no overflow is about a request's form. One inside a stream has no status."""
    words = " ".join(error_messages(body))[:_LOOKED_AT]
    codes = " ".join(text for path, text in leaves(body) if path and path[-1] in _CODES and "input" not in path)
    if status is None:
        is_invalid = bool(_INVALID_IN_A_STREAM.search(as_text(body)))
    else:
        is_invalid = status in _INVALID or (
            status == HTTPStatus.INTERNAL_SERVER_ERROR and bool(_OF_A_TEMPLATE.search(words))
        )
    prose = _NAMES_SOMETHING.sub(" ", words)
    is_about_more = _OF_A_POLICY.search(f"{prose} {codes}") or _OF_THE_CALLER.search(prose) or means_a_quota(prose)
    return is_invalid and not (is_about_more or means_too_long(words) or means_one_thing_is_too_large(words))


def names_a_field(body: Any, request: JSON) -> bool:
    """Whether an error speaks of one of a request's own fields."""
    words = set(re.findall(r"\w+", " ".join(error_messages(body))[:_LOOKED_AT]))
    return not words.isdisjoint(request.keys() - {"stream", "model"})


def quotation_of(body: Any, requests: list[JSON], hidden: Iterable[str] = ()) -> str:
    """An error's own words on one line, without what it repeats of some requests' text. They may go into a log."""
    words = max(error_messages(body), key=len, default="")
    words = _ESCAPE.sub(lambda found: chr(int(found[1], 16)) if found[1] else " ", words[:_LOOKED_AT])
    for secret in hidden:
        words = words.replace(secret, _LEFT_OUT)
    words = " ".join(_SECRET.sub(_LEFT_OUT, words).split())[:_LONGEST_QUOTE]
    found = list(leaves(requests))
    prompt = " ".join(" ".join(text for path, text in found if path[-1] not in _NOT_PROSE).split())
    fields = {step for path, _ in found for step in path} | {text for path, text in found if path[-1] in _NOT_PROSE}
    spans = [(start, start + _WINDOW) for start in range(len(words) - _WINDOW + 1)]
    spans += [
        each.span() for each in _TELLING.finditer(words) if len(each[0]) >= _SHORTEST_TELLING and each[0] not in fields
    ]
    spans += [each.span(1) for each in _THREE_WORDS.finditer(words)]
    private = {
        place
        for start, end in spans
        if words[start:end] in prompt
        for place in range(start + (words[start] == " "), end)
    }
    shown = (each if n not in private else _LEFT_OUT * (n - 1 not in private) for n, each in enumerate(words))
    return "".join(filter(str.isprintable, "".join(shown))) or "no message"
