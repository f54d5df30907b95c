"""Read the providers' errors that a changed request can get past."""

import re
from typing import NamedTuple

_N = r"(\d[\d,]*)"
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
    (r"context_length_exceeded|exceeds the context window|input is too long", ()),
    (r"prompt is too long|exceed_context_size_error", ()),
]  # fmt: skip


class TooLong(NamedTuple):
    """What an overflow error tells. `in_bytes` is for a body that was too large whatever its tokens."""

    tokens: int | None = None
    window: int | None = None
    input_cap: int | None = None
    in_bytes: bool = False


def too_long(message: str) -> TooLong | None:
    """What an error says about the prompt being too long, if it says so."""
    for pattern, names in _TOO_LONG:
        if match := re.search(pattern, message, re.IGNORECASE):
            found = {name: int(digits.replace(",", "")) for name, digits in zip(names, match.groups(), strict=True)}
            return TooLong(found.get("tokens"), found.get("window"), found.get("input_cap"))
    return TooLong(in_bytes=True) if "request_too_large" in message else None


def thinking_unbound(message: str) -> bool:
    """Whether Claude rejected a thinking block because what stands before it has changed."""
    return "bound to a different conversation" in message
