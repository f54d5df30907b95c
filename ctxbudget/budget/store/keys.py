"""Where each fact is kept in the store. Stored entries must stay reachable, so no key may change."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import Literal

from ctxbudget.counters.local import CountedRequest
from ctxbudget.counters.scripts import mix_of_scripts

PREFIX = "ctxbudget:1:"
_MESSAGES_LOOKED_BACK, _RESPONSES_LOOKED_BACK, _RESPONSES_COMPARED = 200, 8, 3
"""For `Keys.plain_form`. In some formats one response is several of the model's messages."""
OWNER_TAGS = ("conversation", "session", "tenant", "user")
"""Calls that differ in one of these tags are of different conversations."""


def _hash(parts: Iterable[bytes | str]) -> str:
    data = b"".join([part.encode(errors="replace") if isinstance(part, str) else part for part in parts])
    return sha256(data).hexdigest()[:32]


def owners_of(tags: Mapping[str, str]) -> list[str]:
    """What stands for each tag with its value, in a store's list of whose each entry is."""
    return [_hash([ascii(tag)]) for tag in tags.items()]


def is_summary(key: str) -> bool:
    """Whether the entry under a key is conversation text."""
    return key.startswith(f"{PREFIX}summary:") and key.count(":") == PREFIX.count(":") + 1


def of_response(kind: Literal["background", "conversation"], response_id: str) -> str:
    """The key of what is known of a reply that the server holds."""
    return f"{PREFIX}{kind}:{_hash([response_id])}"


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

    def plain_form(self, request: CountedRequest, owner: str) -> list[str]:
        """Those under which this call, and then each of the last few, notes that its conversation keeps to that form.

        Apps change their system prompt and their old results, so a conversation is known by what the model has said.
        Until it has said anything, only the very same request counts as the same conversation.
        """
        messages, conversation = request.messages, request.conversation
        said = [each.identity for each in messages[-_MESSAGES_LOOKED_BACK:] if each.role == "model"]
        ends = range(len(said), max(len(said) - _RESPONSES_LOOKED_BACK, 0), -1)
        places = [said[max(end - _RESPONSES_COMPARED, 0) : end] for end in ends]
        if len(said) < _RESPONSES_LOOKED_BACK and len(messages) <= _MESSAGES_LOOKED_BACK:
            opening = next((n for n, each in enumerate(messages) if each.role == "model"), len(messages))
            places.append([request.head.identity, *conversation.identities[:opening]])
        return [f"{PREFIX}plain:{_hash([self.model, owner, *place])}" for place in places]

    def summary(self, *parts: bytes | str) -> str:
        """That of the summary of what these stand for."""
        return f"{PREFIX}summary:{_hash([self.summaries, *parts])}"

    def bookmark(self, identities: Sequence[bytes]) -> str:
        """That of the `Bookmark` at these messages."""
        return f"{PREFIX}bookmark:{_hash([self.summaries, *identities])}"
