"""Read the providers' errors that a changed request can get past."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ctxbudget.core.parts import JSON
from ctxbudget.core.tree import as_text, obj, parsed
from ctxbudget.formats.overflow_sense import NUMBER as _N
from ctxbudget.formats.overflow_sense import (
    figures_in,
    means_a_quota,
    means_one_thing_is_too_large,
    means_too_long,
    media_cap_in,
    to_number,
)

# Each form of "too long", with what its numbers are: the prompt's size, the window, or a cap on input alone.
_TOO_LONG = [
    (rf"prompt is too long: {_N} tokens > {_N} maximum", ("tokens", "window")),
    (rf"exceed context limit: {_N} \+ \d+ > {_N}", ("tokens", "window")),
    (rf"maximum context length is {_N} tokens\. However, your messages resulted in {_N} tokens", ("window", "tokens")),
    (rf"maximum context length is {_N} tokens\.[^(]*\({_N} in the messages, \d+ in the comp", ("window", "tokens")),
    # The size that vLLM gives is only a lower bound, and OpenRouter's is a guess.
    (rf"maximum context length is {_N} tokens", ("window",)),
    (rf"exceed the configured limit of {_N} tokens\. Your messages resulted in {_N} tokens", ("input_cap", "tokens")),
    (rf"input token count \({_N}\) exceeds the maximum number of tokens allowed \(?{_N}", ("tokens", "input_cap")),
    (rf"input token count exceeds the maximum number of tokens allowed \(?{_N}", ("input_cap",)),
    (rf"request \({_N} tokens\) exceeds the available context size \({_N} tokens\)", ("tokens", "window")),
    (rf"n_prompt_tokens\W+{_N}\W+n_ctx\W+{_N}", ("tokens", "window")),
    (rf"maximum prompt length is {_N} but the request contains {_N} tokens", ("input_cap", "tokens")),
    (rf"prompt contains {_N} tokens[^.]{{0,60}}model with {_N} maximum context", ("tokens", "window")),
    (rf"model's context length is only {_N} tokens", ("window",)),
    (rf"input \({_N} tokens\) is longer than the model's context length \({_N}", ("tokens", "window")),
    (rf"input token count is {_N} but model only supports up to {_N}", ("tokens", "input_cap")),
    (r"context_length_exceeded|exceeds the context window|input is too long", ()),
    (r"prompt is too long|exceed_context_size_error|request_too_large", ()),
]  # fmt: skip
_OVER_A_CAP = re.compile(rf"{_N}(?: \w+)? > {_N}")
_LONGEST_MESSAGE = 4000
_TOO_LARGE = 413
BAD_REQUEST = (400, 413, 422)
"""The statuses of an error about the request itself."""
_MESSAGE_KEYS = ("error", "detail", "message", "Message", "msg", "code", "type")


@dataclass(frozen=True)
class TooLong:
    """The prompt was too long. The figures are those that the server itself stated.

    Attributes:
        share: How much of the request would fit, where the limit is on bytes or media.
        media: The measure and the figure of a cap on attachments.
        figures: Numbers of tokens in a wording that does not show which is which.
    """

    tokens: int | None = None
    window: int | None = None
    input_cap: int | None = None
    share: float = 1
    media: tuple[str, int] | None = field(default=None, compare=False)
    figures: tuple[int, ...] = field(default=(), compare=False)


@dataclass(frozen=True)
class InvalidThinking:
    """Claude rejected a thinking block because what stands before it has changed."""


@dataclass(frozen=True)
class UsageOptionUnknown:
    """The server does not take the option that makes a stream report its usage."""


Rejection = TooLong | InvalidThinking | UsageOptionUnknown


def read_rejection(status: int | None, body: Any, request: JSON, max_output: int | None = None) -> Rejection | None:
    """What an error says is wrong with a request, if a changed one could get past it.

    Args:
        max_output: The request's limit on its reply.
    """
    if status is not None and status not in BAD_REQUEST:  # An error inside a stream has no status.
        return None
    message = " ".join(error_messages(body))
    if means_a_quota(message) and not any(re.search(form, message, re.I) for form, names in _TOO_LONG if names):
        return None
    for pattern, names in _TOO_LONG:
        if match := re.search(pattern, message, re.IGNORECASE):
            # Some servers quote the request. Figures that a user may have typed are not the server's statement.
            if not names or _occurs_in(request, match[0]):
                return TooLong()
            stated: dict[str, Any] = dict(zip(names, map(to_number, match.groups()), strict=True))
            is_reply_alone = max_output and max_output >= stated.get("window", math.inf) and str(max_output) in message
            return None if is_reply_alone else TooLong(**stated)
    opening = message[:_LONGEST_MESSAGE]
    if media := media_cap_in(opening):
        return TooLong(media=media)
    # A message with no figures but the reply's limit and a lower one is about the reply, in whatever words.
    sizes = sorted({*map(to_number, figures_in(opening))})
    is_one_thing = sizes[1:] == [max_output] or means_one_thing_is_too_large(opening)
    if (status == _TOO_LARGE or means_too_long(opening)) and not is_one_thing:
        over = _OVER_A_CAP.search(opening)
        size, cap = map(to_number, over.groups()) if over else (1, 1)
        if over and 0 < cap < size and not _occurs_in(request, over[0]):
            return TooLong(share=cap / size)
        figures = figures_in(opening) if "token" in opening.lower() else []
        return TooLong(figures=tuple(to_number(each) for each in figures if not _occurs_in(request, each)))
    if "bound to a different conversation" in message:
        return InvalidThinking()
    return UsageOptionUnknown() if re.search("stream_options|include_usage", as_text(body)) else None


class HTTPStatusError(Exception):
    """An error reply, from a driver that speaks HTTP itself. `response` is the driver's own handle on it."""

    def __init__(self, status_code: int, data: bytes, response: Any = None) -> None:
        super().__init__(f"HTTP {status_code}")
        self.status_code, self.response = status_code, response
        self.body = parsed(data) or data.decode(errors="replace")


def body_of(error: BaseException) -> Any:
    """The reply behind an SDK's error, under the names that the SDKs give it."""
    return getattr(error, "body", None) or getattr(error, "details", None) or str(error)


def error_messages(body: Any) -> Iterator[str]:
    """The messages and codes in an error, without the fields in which validators echo their input."""
    if isinstance(body, str):
        yield body
    elif isinstance(body, list):
        for entry in body:
            yield from error_messages(entry)
    elif isinstance(body, dict):
        for key in _MESSAGE_KEYS:
            yield from error_messages(body.get(key))
        yield from error_messages(obj(body.get("metadata")).get("raw"))  # OpenRouter relays the host's error here.
        if "n_ctx" in body:
            yield f"n_prompt_tokens {body.get('n_prompt_tokens')} n_ctx {body['n_ctx']}"


def _occurs_in(request: JSON, phrase: str) -> bool:
    """Whether a request has the phrase, however it is spaced or punctuated there."""
    words = r"(?:\W|\\[nrt]){1,8}".join(re.findall(r"\w+", phrase))
    return re.search(words, as_text(request), re.IGNORECASE) is not None
