"""Level 3's other half: learn from a call's usage, unless that cannot be the prompt's own size."""

import math
from dataclasses import dataclass

from ctxbudget.counters.count import Count
from ctxbudget.counters.learned import TRUST, Drift, Fetch, Held, Thread, entry_key
from ctxbudget.formats.usage import Reply

_MIN_SAMPLE = 30


@dataclass
class Lesson:
    """What is needed to learn from a call's reply. It holds no prompt text.

    Attributes:
        thread: This call, still without its usage.
        expected: The best count of it.
        grown_from: The real size of the call that it extends by a fair amount.
        settled: The count rests on enough usage that a large shortfall cannot be its own error.
        standing: Tokens of system prompt and tools, which a request that follows this one sends again.
        clean: Its size says something about the tokenizer: the server adds nothing to it and removes nothing.
        open_reasoning: Reasoning of the current turn that the server already holds.
        grows: The server's name for a conversation that this call adds to.
        constant: The server's name for a cache that this call reads.
        stored: A later request may follow this reply by its id.
    """

    model_key: str
    thread_key: str
    thread: Thread
    expected: Count
    known_model: bool
    settled: bool
    grown_from: int | None
    standing: int
    clean: bool
    builtin_tools: bool
    managed: bool
    open_reasoning: int = 0
    grows: str | None = None
    constant: str | None = None
    stored: bool = False

    def truncated(self, size: int) -> bool:
        """Whether the server seems to have dropped part of the prompt without saying so."""
        expected = self.expected.tokens
        if self.managed or expected - size < 100:
            return False
        at_a_round_limit = (
            size >= 1000 and abs(size / 2 ** round(math.log2(size)) - 1) < 0.01 and size < expected * 0.92
        )
        stalled = self.grown_from is not None and size <= self.grown_from
        least = expected * (0.85 if self.settled else 0.7 if self.known_model else 0.6)
        doubt = self.expected.upper - expected if self.known_model else 0
        return size < least - doubt or (size < expected - doubt and (at_a_round_limit or stalled))

    def learn(self, reply: Reply, fetch: Fetch) -> dict[str, bytes]:
        """The entries to store after a reply. A size that cannot be the prompt's own teaches nothing."""
        size, usage, thread = reply.size, reply.usage, self.thread
        if size is None or self.truncated(size):
            return {}
        if self.expected.complete and size > (
            self.expected.upper if self.builtin_tools else self.expected.upper * 3 + 200
        ):
            return {}
        output, reasoning = (usage.output, usage.reasoning) if usage else (None, 0)
        cached = bool(usage and usage.cache_read + usage.cache_write)
        known = thread.model_copy(update={"actual": size, "output": output, "reasoning": reasoning, "cached": cached})
        entries = {self.thread_key: known.write()}
        if self.clean and thread.tokens >= _MIN_SAMPLE:
            key = entry_key(self.model_key, "drift")
            drift = Drift.read(fetch([key])[0]) or Drift()
            entries[key] = drift.add(thread.tokens, size, TRUST[self.known_model]).write()
        if self.constant:
            entries[entry_key(self.model_key, "held", self.constant)] = Held(
                tokens=max(size - thread.tokens, 0)
            ).write()
        if usage:
            context = Held(
                tokens=max(size - self.standing, 0) + usage.output, reasoning=self.open_reasoning + reasoning
            )
            for name in filter(None, (self.grows, reply.id if self.stored else None)):
                entries[entry_key(self.model_key, "held", name)] = context.write()
        return entries
