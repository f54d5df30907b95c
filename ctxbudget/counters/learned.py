"""The facts that calls teach, as the store keeps them. None holds prompt text.

Each is a JSON object. A reader ignores keys that it does not know, and an entry that it cannot read.
`budget/learning/` writes and reads them, and `Calibration.only_certain` says which may refuse a call.
"""

import statistics
import time
from collections.abc import Collection
from typing import NamedTuple, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from ctxbudget.counters.head import Head

_MAX_SAMPLES = 16
AGREEING_CALLS = 3
"""How many conversations must show the same drift before it applies to others."""
_AGREEMENT = 0.15
"""How far from their median those may lie."""
MOST_EXTRAPOLATED, _LONG_PROMPT = 10, 2000
"""A short prompt's drift may be a fixed overhead, so it speaks only for prompts up to this many times as long.
From _LONG_PROMPT tokens on, it speaks for all."""
PRIOR_TOKENS = {True: 3000, False: 20}
"""How many tokens of evidence the local count is worth, by whether the model is known."""
_SPREAD_FACTOR = 4
"""The bound covers this many times the mean excess of samples over the ratio."""
_STORED_AS = {
    "identity": "digest",
    "room_changes": "leans",
    "invalid_thinking": "unbound",
    "prefixes": "seals",
    "thinking_error": "open_error",
}
"""The names that version 1 of the store has for fields of `PastCall`."""


class StoreEntry(BaseModel):
    """Something learned."""

    model_config = ConfigDict(frozen=True, defer_build=True, populate_by_name=True)

    @classmethod
    def read(cls, data: bytes | None) -> Self | None:
        """The entry in stored bytes, if they hold one."""
        try:
            return cls.model_validate_json(data) if data else None
        except ValidationError:
            return None

    def write(self) -> bytes:
        """The bytes to store."""
        return self.model_dump_json(exclude_defaults=True, by_alias=True).encode()


class Dated(StoreEntry):
    """Something that can go out of date. `time` is when it was last seen to hold, in Unix time."""

    time: float = 0

    @property
    def age(self) -> float:
        """In seconds."""
        return time.time() - self.time


class LearnedLimit(Dated):
    """A limit that an overflow error showed. `media` has caps on attachments, by measure."""

    window: int | None = None
    input_cap: int | None = None
    stated: bool = False
    media: tuple[tuple[str, int], ...] = ()

    @property
    def is_stated(self) -> bool:
        """Release 0.1 stored its guesses like the caps that a server stated, but never guessed a window."""
        return self.stated or self.window is not None


class PastCall(StoreEntry):
    """One call, under the fingerprint of the messages that the caller passed. Only its own conversation finds it.

    Attributes:
        head: The fingerprint of its tools.
        room: The room that `room_changes` were made for.
        sent: How many messages were sent, and `identity` their fingerprint.
        tokens, upper: Their local count.
        unbounded: The part of `tokens` that stood for files of unknown length.
        room_changes, invalid_thinking: What moved its cuts away from those of the pure plan. See `Rules`.
        prefixes: Checksums of the prefixes that its signed reasoning, and that of its reply, stand behind.
        limit: A guess, from an overflow that stated none.
        actual: The provider's count of it.
        confirmed: That count was foreseen, so it is not one odd report.
        plain_text: Its size says something about the tokenizer: little of it is media, reasoning or the server's own.
        output, reasoning: Those of the latest reply.
        other_replies: The same pair for earlier replies to this very prompt. The caller may go on from any.
        thinking_error: By how much the local count is short on reasoning that will expire with the turn.
        bills_thinking: As for `Reply`.
        cached: Whether the provider read or wrote its cache.
    """

    model_config = ConfigDict(alias_generator=lambda name: _STORED_AS.get(name, name))

    head: str
    room: int
    sent: int
    identity: str
    tokens: int
    upper: int
    unbounded: int = 0
    room_changes: tuple[tuple[int, int, float], ...] = ()
    invalid_thinking: tuple[tuple[int, int], ...] = ()
    prefixes: tuple[int, ...] = ()
    limit: LearnedLimit | None = None
    actual: int | None = None
    confirmed: bool = False
    plain_text: bool = False
    output: int | None = None
    reasoning: int = 0
    other_replies: tuple[tuple[int, int], ...] = ()
    thinking_error: int = 0
    bills_thinking: bool = True
    cached: bool = False

    def has_head(self, head: Head) -> bool:
        """Whether it had these tools."""
        return self.head == head.identity.hex()


class Held(Dated):
    """Context that the server holds, under its name. `reasoning` is the part that expires with the turn."""

    tokens: int
    reasoning: int = 0


class Scale(NamedTuple):
    """Actual over local tokens, and the share above that which the bound should cover."""

    ratio: float
    spread: float = 0


class Drift(Dated):
    """How a model's real counts relate to local ones.

    Attributes:
        samples: The latest (local, actual) pair of each recent conversation.
        sources: The `Conversation.checkpoint` of the call behind each of the last samples.
    """

    samples: tuple[tuple[int, int], ...] = ()
    sources: tuple[int, ...] = ()

    def scale(self, tokens: int, *, known_model: bool) -> Scale | None:
        """What applies to a prompt of this size, if most conversations, and enough of them, agree on it."""
        shortest = max(min(tokens // MOST_EXTRAPOLATED, _LONG_PROMPT), 1)
        samples = [(local, actual) for local, actual in self.samples if local >= shortest]
        if len(samples) < AGREEING_CALLS:
            return None
        median = statistics.median([actual / local for local, actual in samples])
        agreeing = [(local, actual) for local, actual in samples if abs(actual - local * median) <= _AGREEMENT * actual]
        if len(agreeing) < AGREEING_CALLS or 2 * len(agreeing) <= len(samples):
            return None
        evidence, prior = sum([local for local, _ in agreeing]), PRIOR_TOKENS[known_model]
        ratio = (median * evidence + prior) / (evidence + prior)
        excess = sum([max(actual - local * ratio, 0) for local, actual in agreeing])
        return Scale(ratio, _SPREAD_FACTOR * excess / max(sum([actual for _, actual in agreeing]), 1))

    def with_sample(self, source: int, passed: Collection[int], local: int, actual: int) -> "Drift":
        """This drift with a conversation's latest sample in place of those from the checkpoints it has `passed`."""
        sources = ((0,) * len(self.samples) + self.sources)[len(self.sources) :]
        others = [(each, sample) for each, sample in zip(sources, self.samples, strict=True) if each not in passed]
        kept = [*others[1 - _MAX_SAMPLES :], (source, (local, actual))]
        return Drift(time=time.time(), samples=tuple(s for _, s in kept), sources=tuple(each for each, _ in kept))
