"""What level 3 keeps in the store. No entry holds prompt text.

Each is a JSON object. A reader ignores keys that it does not know, and an entry that it cannot read.
"""

from collections.abc import Callable, Sequence
from hashlib import sha256
from typing import Self

from pydantic import BaseModel, ConfigDict, ValidationError

KEY_PREFIX = "ctxbudget:1:"
_SAMPLES = 16
# The local count of a known model is worth this many tokens of evidence, and that of an unknown one this many.
TRUST = {True: 3000, False: 20}

Fetch = Callable[[Sequence[str]], list[bytes | None]]


def chain(identities: Sequence[bytes]) -> str:
    """The digest of a run of messages."""
    return sha256(b"".join(identities)).hexdigest()[:32]


def entry_key(model_key: str, kind: str, name: str = "") -> str:
    """The store's key for an entry about a model."""
    return f"{KEY_PREFIX}{kind}:{chain([model_key.encode(), name.encode(errors='replace')]) if name else model_key}"


class Entry(BaseModel):
    """Something learned."""

    model_config = ConfigDict(defer_build=True)

    @classmethod
    def read(cls, data: bytes | None) -> Self | None:
        """The entry in stored bytes, if they hold one."""
        try:
            return cls.model_validate_json(data) if data else None
        except ValidationError:
            return None

    def write(self) -> bytes:
        """The bytes to store."""
        return self.model_dump_json(exclude_defaults=True).encode()


class Thread(Entry):
    """The last call of a conversation, under the digest of the messages that the caller passed.

    Attributes:
        head: The digest of its tools.
        room: The room that `leans` were made for.
        leans, unbound: What moved its cuts away from those of the pure plan. See `Rules`.
        sent: How many items were sent, and `digest` their digest.
        tokens, upper: Their local count.
        seals: Checksums of the prefixes that its signed reasoning, and that of its reply, stand behind.
        actual: The provider's count of it.
        output, reasoning: Those of the reply.
        open_error: By how much the local count is short on reasoning that will lapse with the turn.
        cached: Whether the provider read or wrote its cache.
    """

    head: str
    room: int
    sent: int
    digest: str
    tokens: int
    upper: int
    leans: list[tuple[int, int, float]] = []
    unbound: list[tuple[int, int]] = []
    seals: list[int] = []
    actual: int | None = None
    output: int | None = None
    reasoning: int = 0
    open_error: int = 0
    cached: bool = False


class Held(Entry):
    """Context that the server holds, under its name. `reasoning` is the part that lapses with the turn."""

    tokens: int
    reasoning: int = 0


class Limit(Entry):
    """A model's real limit, from an overflow error, and the Unix time of that."""

    time: float
    window: int | None = None
    input_cap: int | None = None


class Drift(Entry):
    """How a model's real counts relate to local ones.

    Attributes:
        samples: The latest (local, actual) pairs.
        scale: The ratio as it places cuts. It moves only in steps, so that they do not jitter.
    """

    samples: list[tuple[int, int]] = []
    scale: float = 1.0

    def ratio(self, trust: int) -> float:
        """Actual over local: the median by tokens, drawn towards 1 as if `trust` tokens had shown that."""
        total = seen = sum(local for local, _ in self.samples)
        for local, actual in sorted(self.samples, key=lambda sample: sample[1] / max(sample[0], 1)):
            if (seen := seen - local) <= total / 2:
                return (actual / max(local, 1) * total + trust) / (total + trust)
        return 1.0

    def spread(self, ratio: float) -> float:
        """A share that covers how far samples lie above a ratio: four times their mean excess."""
        above = sum(max(actual - local * ratio, 0) for local, actual in self.samples)
        return 4 * above / max(sum(actual for _, actual in self.samples), 1)

    def add(self, local: int, actual: int, trust: int) -> "Drift":
        """This drift with one more sample."""
        drift = Drift(samples=[*self.samples[1 - _SAMPLES :], (local, actual)], scale=self.scale)
        if abs((ratio := drift.ratio(trust)) / self.scale - 1) > 0.08:
            drift.scale = round(ratio, 2)
        return drift
