"""Read what the store knows about a request."""

from ctxbudget.budget.effects import Job, Load
from ctxbudget.budget.fitting.calibration import RECHECK_AFTER, Calibration
from ctxbudget.budget.learning import as_written
from ctxbudget.budget.store.keys import Keys
from ctxbudget.counters.learned import Drift, Held, LearnedLimit, PastCall
from ctxbudget.counters.local import CountedRequest
from ctxbudget.counters.reconciled import KnownSizes

CALLS_LOOKED_BACK = 6
"""The previous call is looked for this far back, in case some went through another process."""
STATED_LIMIT_LIFETIME, GUESSED_LIMIT_LIFETIME = 24 * 3600, 3600


def load_calibration(request: CountedRequest, keys: Keys, plain_keys: list[str]) -> Job[tuple[Calibration, str]]:
    """What the store knows about a request, and the key under which this call is to be kept."""
    conversation, follows = request.conversation, request.settings.follows
    lengths = conversation.recent_call_lengths(CALLS_LOOKED_BACK)
    calls = keys.calls(follows, conversation.identities, lengths)
    drift, limit, held, *stored = yield Load(
        [keys.drift, keys.limit, keys.held(follows or ""), *(calls[length] for length in lengths), *plain_keys]
    )
    stored, plain = stored[: len(lengths)], stored[len(lengths) :]
    found = ((length, call) for length, call in zip(lengths, map(PastCall.read, stored), strict=True) if call)
    length, previous = next(found, (0, None))
    if previous is None and keys.has_past and len(lengths) > 1:
        length, previous = yield from as_written.past_call(request, keys, lengths)
    stated, guessed = LearnedLimit.read(limit), previous and previous.limit
    known_held = Held.read(held) if follows and not conversation.held else None
    calibration = Calibration(
        KnownSizes(previous, Drift.read(drift), known_held),
        length,
        stated if stated and stated.age < (STATED_LIMIT_LIFETIME if stated.is_stated else RECHECK_AFTER) else None,
        guessed if guessed and guessed.age < GUESSED_LIMIT_LIFETIME else None,
        previous.invalid_thinking if previous and previous.has_head(request.head) else (),
        keeps_plain=any(plain),
    )
    return calibration, calls[len(request.messages)]
