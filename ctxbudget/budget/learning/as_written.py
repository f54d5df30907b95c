"""Find what release 0.1 stored. Its fingerprints of messages depend on the order of their keys.

They are worked out only once the present keys have missed.
"""

from ctxbudget.budget.effects import Job, Load
from ctxbudget.budget.store.keys import PREFIX, Keys, hashes_of_prefixes
from ctxbudget.core.tree import dump, fingerprint
from ctxbudget.counters.learned import PastCall
from ctxbudget.counters.local import CountedRequest
from ctxbudget.formats.opaque import unmarked_json


def _identities(request: CountedRequest, start: int, end: int) -> list[bytes]:
    pairs = zip(request.items[start:end], request.messages[start:end], strict=True)
    return [
        fingerprint(dump(request.fmt.canonical(unmarked_json(item) if each.traits.marked else item)))
        for item, each in pairs
    ]


def past_call(request: CountedRequest, keys: Keys, lengths: list[int]) -> Job[tuple[int, PastCall | None]]:
    """The longest of some earlier calls that was stored, with its length. If it was sent uncut, it still counts."""
    identities = _identities(request, 0, len(request.messages))
    calls = keys.calls(request.settings.follows, identities, lengths)
    stored = map(PastCall.read, (yield Load([calls[length] for length in lengths])))
    length, call = next(((length, call) for length, call in zip(lengths, stored, strict=True) if call), (0, None))
    if call and call.identity == fingerprint(b"".join(identities[: call.sent])).hex():
        sent = request.conversation.with_messages(request.messages[: call.sent])
        prefixes = tuple(sent.signed_prefixes().values()) if call.prefixes else ()
        call = call.model_copy(update={"identity": sent.identity, "prefixes": prefixes})
    return length, call


def last_summary(request: CountedRequest, keys: Keys, tokens: int, end: int) -> Job[tuple[str, int, bytes] | None]:
    """The key, the end and the entry of the latest summary of this size that stops at or before a message.

    Each was kept under the key of the one before and the messages that it added. The first message was never dropped.
    """
    start, link, found = request.conversation.dialogue_start + 1, f"{keys.summaries} {tokens}", None
    identities = _identities(request, start, end)
    while identities:
        hashes = hashes_of_prefixes(link, identities, range(1, len(identities) + 1))
        stored = yield Load([f"{PREFIX}summary:{value}" for value in hashes.values()])
        if not (lengths := [length for length, entry in zip(hashes, stored, strict=True) if entry]):
            break
        link, start, identities = hashes[lengths[-1]], start + lengths[-1], identities[lengths[-1] :]
        found = f"{PREFIX}summary:{link}", start, stored[lengths[-1] - 1]
    return found
