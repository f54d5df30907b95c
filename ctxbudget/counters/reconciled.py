"""Level 3: correct a local count with the usage of earlier calls."""

import time
import zlib
from hashlib import sha256

from ctxbudget.counters.count import Count
from ctxbudget.counters.learned import KEY_PREFIX, TRUST, Drift, Fetch, Held, Limit, Thread, chain, entry_key
from ctxbudget.counters.lesson import Lesson
from ctxbudget.counters.local import Counted
from ctxbudget.policies import weights
from ctxbudget.policies.conversation import Conversation

LIMIT_LIFETIME = 24 * 3600
_LOOK_BACK = 6


def seals(conversation: Conversation) -> tuple[dict[int, int], int]:
    """The checksum of the prefix before each message with reasoning, and that of the whole."""
    checksum, found = 0, {}
    for index, turn in enumerate(conversation.turns):
        if turn.thinking:
            found[index] = checksum
        checksum = zlib.crc32(turn.identity, checksum)
    return found, checksum


class Knowledge:
    """What the store knows that bears on one request.

    Attributes:
        model_key: Stands for this model on this server.
        thread: The latest earlier call of this conversation, or this same call if it was made before.
        position: How many items the caller passed in that call.
        measured: A real count over the local count, of this request in some form.
    """

    def __init__(self, counted: Counted, server: str, fetch: Fetch) -> None:
        self.counted = counted
        self.known_model = counted.profile.style != "generic"
        self.model_key = chain([f"{server} {counted.fmt.api} {counted.model}".encode(errors="replace")])
        self.identities = counted.identities
        self.measured: float | None = None
        follows = counted.envelope.follows
        threads = self._thread_keys()
        self.thread_key = threads[len(self.identities)]
        keys = [self.key("drift"), self.key("limit"), self.key("held", follows or ""), *threads.values()]
        drift, limit, held, *stored = fetch(keys)
        self.drift = Drift.read(drift) or Drift()
        self.limit = found if (found := Limit.read(limit)) and time.time() - found.time < LIMIT_LIFETIME else None
        self.held = Held.read(held) if follows and not counted.conversation.held else None
        latest = next(((n, data) for n, data in zip(reversed(threads), reversed(stored), strict=True) if data), None)
        self.position, self.thread = (latest[0], Thread.read(latest[1])) if latest else (0, None)

    def key(self, kind: str, name: str = "") -> str:
        """The store's key for an entry about this model."""
        return entry_key(self.model_key, kind, name)

    def _thread_keys(self) -> dict[int, str]:
        """Keys by number of items: for this call, and for where the last few calls would have ended."""
        turns, ends = self.counted.turns, [len(self.identities)]
        for index in range(len(turns) - 1, 1, -1):
            if len(turns) - index <= 2 or (turns[index].role == "model" and turns[index - 1].role != "model"):
                ends.append(index)
                if len(ends) > _LOOK_BACK:
                    break
        running = sha256(f"{self.model_key} {self.counted.envelope.follows}".encode(errors="replace"))
        keys, start = {}, 0
        for end in reversed(ends):
            running.update(b"".join(self.identities[start:end]))
            keys[end], start = f"{KEY_PREFIX}thread:{running.hexdigest()[:32]}", end
        return keys

    @property
    def own_thread(self) -> Thread | None:
        """The thread, if its tools were these too."""
        return self.thread if self.thread and self.thread.head == self.counted.head.identity.hex() else None

    @property
    def informed(self) -> bool:
        """Whether a count here can be better than local."""
        return bool(self.measured or self.drift.samples or (self.thread and self.thread.actual))

    def extended(self, identities: list[bytes]) -> Thread | None:
        """The thread, if the provider counted it and these items begin with what it sent."""
        thread = self.thread
        return thread if thread and thread.actual and chain(identities[: thread.sent]) == thread.digest else None

    def ratio(self) -> float | None:
        """The best guess at actual over local, for a request that extends none."""
        if self.measured:
            return self.measured
        thread = self.own_thread
        if thread and thread.actual and thread.tokens >= 2000 and not self.counted.held:
            return thread.actual / thread.tokens
        return self.drift.ratio(TRUST[self.known_model]) if self.drift.samples else None

    def measure(self, local: int, actual: int) -> None:
        """Take a real count of this request, in some form, as the scale for its other forms."""
        if self.counted.held:
            self.held = Held(tokens=max(actual - local, 0))
        else:
            self.measured = actual / max(local, 1)

    def lesson(self, thread: Thread, count: Count, conversation: Conversation, identities: list[bytes]) -> Lesson:
        """What to keep of a call until its reply comes."""
        counted, envelope = self.counted, self.counted.envelope
        earlier = self.extended(identities)
        new_turn = any(turn.role == "user" for turn in conversation.turns) if self.held else True
        # Where much of the count is a guess at media or reasoning, its error is not the tokenizer's.
        guessed = self.known_model and thread.upper > 1.25 * thread.tokens + 300
        return Lesson(
            self.model_key,
            self.thread_key,
            thread,
            count,
            known_model=self.known_model,
            settled=count.level == "provider" or bool(earlier) or len(self.drift.samples) >= 3,
            grown_from=earlier.actual if earlier and thread.tokens - earlier.tokens >= 100 else None,
            standing=0 if envelope.keeps_head else weights.tokens(counted.overhead + counted.turns[0].weight),
            clean=not (counted.held or counted.head.builtin or envelope.managed or envelope.verbatim or guessed),
            builtin_tools=counted.head.builtin,
            managed=envelope.managed or envelope.verbatim,
            open_reasoning=0 if new_turn or not self.held else self.held.reasoning,
            grows=envelope.follows if envelope.extends else None,
            constant=envelope.follows if not envelope.stored and not envelope.extends else None,
            stored=envelope.stored,
        )

    def correct(self, local: Count, conversation: Conversation, identities: list[bytes]) -> tuple[Count, int]:
        """The best count of these messages, and its `Thread.open_error`."""
        counted, slack = self.counted, local.upper - local.tokens
        if self.held:
            lapsed = not counted.carries and any(turn.role == "user" for turn in conversation.turns)
            tokens = local.tokens + self.held.tokens - self.held.reasoning * lapsed
            return local.corrected(tokens, tokens + slack + self.held.tokens // 100, "reconciled", held=True), 0
        if not counted.envelope.held and not self.measured and (thread := self.extended(identities)):
            return self._extend(thread, local, conversation)
        if counted.held or (ratio := self.ratio()) is None:
            return local, 0
        tokens = round(local.tokens * ratio)
        # Once the tokenizer's scale is known, the slack of an unknown one is needed only for a change of language.
        narrowed = slack * ratio * (1 if self.known_model and not self.measured else 0.5)
        spread = 0 if self.measured else self.drift.spread(ratio) * tokens
        return local.corrected(tokens, tokens + round(max(narrowed, spread)), "reconciled"), 0

    def _extend(self, thread: Thread, local: Count, conversation: Conversation) -> tuple[Count, int]:
        """The known size of the earlier call, plus an estimate of what is new."""
        new = conversation.turns[thread.sent :]
        ratio = self.drift.ratio(TRUST[self.known_model])
        tokens = (thread.actual or 0) + (local.tokens - thread.tokens) * ratio
        slack = sum(weights.upper(turn.weight) - weights.tokens(turn.weight) for turn in new) * max(ratio, 1)
        if thread.head != self.counted.head.identity.hex():
            slack += local.upper - local.tokens
        error = thread.open_error
        if not self.counted.carries and any(turn.role == "user" for turn in new):
            tokens, error = tokens - error, 0
        else:
            reply = next((new[:end] for end, turn in enumerate(new) if turn.role != "model"), new)
            if (guessed := sum(weights.tokens(turn.thinking) for turn in reply)) or any(turn.held for turn in reply):
                visible = sum(weights.tokens(turn.weight) for turn in reply) - guessed
                true = thread.reasoning or max((thread.output or 0) - visible, 0)
                tokens, error = tokens + true - guessed * ratio, error + true - guessed
        total = max(round(tokens), 1)
        margin = round(slack) + (8 + total // 200) * (bool(new) or local.tokens != thread.tokens)
        return local.corrected(total, total + margin, "reconciled"), 0 if self.counted.carries else error
