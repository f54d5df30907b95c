"""Where each fact is kept in the store. Stored entries must stay reachable, so no key may change."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from hashlib import sha256

from ctxbudget.counters.local import CountedRequest
from ctxbudget.counters.scripts import mix_of_scripts

PREFIX = "ctxbudget:1:"


def _hash(parts: Iterable[bytes | str]) -> str:
    data = b"".join([part.encode(errors="replace") if isinstance(part, str) else part for part in parts])
    return sha256(data).hexdigest()[:32]


def hashes_of_prefixes(seed: str, identities: Sequence[bytes], ends: Iterable[int]) -> dict[int, str]:
    """A hash of the seed and the messages before each end, in one pass."""
    running, start, hashes = sha256(seed.encode(errors="replace")), 0, {}
    for end in sorted(ends):
        running.update(b"".join(identities[start:end]))
        hashes[end], start = running.hexdigest()[:32], end
    return hashes


@dataclass(frozen=True)
class Keys:
    """The keys for one model on one server.

    Attributes:
        model: Stands for the model, the server and the scope.
        summaries: Stands for the model and the scope. A summary is good on any server.
        has_past: The store may hold entries under the keys of release 0.1. See `learning/as_written.py`.
        speakers: Stands for those who share a drift, where that is not everyone.
    """

    model: str
    summaries: str
    has_past: bool
    speakers: str = ""

    @staticmethod
    def of(request: CountedRequest, server: str, scope: str, tenant: str, *, has_past: bool) -> "Keys":
        """Callers with different `scope`s share nothing. An unknown model's drift goes by tenant and by script."""
        speakers = () if request.profile.known else (tenant, mix_of_scripts(request.messages))
        model = _hash([f"{scope}{server} {request.fmt.api} {request.model}"])
        return Keys(model, f"{scope}{request.model}", has_past, _hash([repr(speakers)]) if any(speakers) else "")

    @property
    def drift(self) -> str:
        """That of the model's `Drift`."""
        return f"{PREFIX}drift:{self.model}{self.speakers}"

    @property
    def limit(self) -> str:
        """That of the `LearnedLimit` that the server has stated."""
        return f"{PREFIX}limit:{self.model}"

    def held(self, name: str) -> str:
        """That of the context that the server holds under a name."""
        return f"{PREFIX}held:{_hash([self.model, name])}"

    def calls(self, follows: str | None, identities: Sequence[bytes], lengths: Iterable[int]) -> dict[int, str]:
        """That of the `PastCall` with each number of these messages."""
        hashes = hashes_of_prefixes(f"{self.model} {follows}", identities, lengths)
        return {length: f"{PREFIX}thread:{value}" for length, value in hashes.items()}

    def summary(self, *parts: bytes | str) -> str:
        """That of the summary of what these stand for."""
        return f"{PREFIX}summary:{_hash([self.summaries, *parts])}"

    def bookmark(self, identities: Sequence[bytes]) -> str:
        """That of the `Bookmark` at these messages."""
        return f"{PREFIX}bookmark:{_hash([self.summaries, *identities])}"
