"""What a call for embeddings, images or audio may use, and what its reply says that it did."""

import contextlib
import json
import math
import re
from collections.abc import Callable
from typing import Any

from ctxbudget.core.parts import JSON
from ctxbudget.core.tree import number, obj, plain, seq, string
from ctxbudget.formats.base import OtherKind
from ctxbudget.formats.opaque import readable
from ctxbudget.formats.streams import ReplyStream
from ctxbudget.formats.usage import Usage

METERED = ("embeddings", "images", "speech", "transcription")
_TOKENS_OF_AN_IMAGE = 8000
"""A large one in high quality has 6,240 with gpt-image-1."""
_SPOKEN_PER_CHARACTER = 2
"""Tokens of audio. A second of speech has about 21 of them, and 15 characters."""
_HEARD, _TRANSCRIBED = 16_000, 2000
"""The window and the longest reply of OpenAI's models that transcribe by the token."""
_LEAST_BYTES_A_SECOND, _LARGEST_AUDIO = 2000, 25 << 20
"""Speech is rarely kept at under 16 kbit/s, and OpenAI takes no larger file."""
_USAGE = re.compile(r'"usage(?:Metadata)?"\s*:\s*(?=\{)')
_KEPT_BYTES = 1 << 14
"""Of each end of a reply. Its usage stands before or after the vectors and pictures."""
_PROMPT_KEYS = ("prompt_tokens", "input_tokens", "promptTokenCount", "total_tokens")


def most_used(kind: OtherKind, body: JSON, file_bytes: int, tokens_in: Callable[[str], int]) -> list[Usage]:
    """The most that a request can use, in each of the units in which one model or another is billed for it."""
    if kind == "speech":
        characters, tokens = max(len(text := string(body.get("input"))), 1), tokens_in(text)
        spoken = _SPOKEN_PER_CHARACTER * characters
        return [Usage(input=tokens, characters=characters), Usage(input=tokens, output=spoken, audio_output=spoken)]
    if kind == "transcription":
        seconds = math.ceil((file_bytes or _LARGEST_AUDIO) / _LEAST_BYTES_A_SECOND)
        return [Usage(input=_HEARD, audio_input=_HEARD, output=_TRANSCRIBED), Usage(seconds=seconds)]
    if kind == "images":
        seen = _TOKENS_OF_AN_IMAGE * max(len(seq(body.get("images"))), bool(file_bytes))
        drawn, prompt = _TOKENS_OF_AN_IMAGE * max(number(body.get("n")), 1), tokens_in(string(body.get("prompt")))
        return [Usage(input=prompt + seen, image_input=seen, output=drawn, image_output=drawn)]
    texts = body.get("input", body)
    ids = [len(each) if isinstance(each, list) else 1 for each in seq(texts) if isinstance(each, list | int)]
    return [Usage(input=max(sum(ids) if ids else tokens_in(readable(texts)), 1))]


def used(kind: OtherKind, reply: Any) -> Usage | None:
    """The usage in an SDK's object, a dict, or the text of a reply or its events."""
    raw = _usage_in_text(reply) if isinstance(reply, str) else obj(reply).get("usage") or getattr(reply, "usage", None)
    raw = obj(plain(raw))
    if seconds := raw.get("seconds"):
        return Usage(seconds=math.ceil(seconds)) if isinstance(seconds, int | float) else None
    if not (prompt := next(filter(None, (number(raw.get(key)) for key in _PROMPT_KEYS)), 0)):
        return None
    details = obj(raw.get("input_tokens_details") or raw.get("input_token_details"))
    output = number(raw.get("output_tokens"))
    return Usage(
        input=prompt,
        image_input=number(details.get("image_tokens")),
        audio_input=number(details.get("audio_tokens")),
        output=output,
        image_output=output if kind == "images" else 0,
    )


def _usage_in_text(text: str) -> Any:
    for match in reversed(list(_USAGE.finditer(text))):
        with contextlib.suppress(ValueError, RecursionError):
            return json.JSONDecoder().raw_decode(text, match.end())[0]
    return None


class MeteredStream(ReplyStream):
    """Passes a reply on as it comes. Once it is `done`, its `body` is the text of its two ends."""

    _head = _tail = b""

    def feed(self, chunk: Any) -> list[Any]:
        if chunk is None:
            self.body, self.done = (self._head + b"\n" + self._tail).decode(errors="replace"), True
        elif isinstance(chunk, bytes):
            self._head += chunk[: _KEPT_BYTES - len(self._head)]
            self._tail = (self._tail + chunk[-_KEPT_BYTES:])[-_KEPT_BYTES:]
        return [] if chunk is None else [chunk]
