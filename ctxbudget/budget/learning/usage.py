"""Learn from a call's usage, unless that cannot be the prompt's own size."""

import math
import time
from dataclasses import dataclass, replace

from ctxbudget.budget.effects import Job, Load, Save
from ctxbudget.budget.fitting.calibration import Calibration
from ctxbudget.budget.fitting.limits import limits_for
from ctxbudget.budget.fitting.result import Fit
from ctxbudget.budget.store.keys import Keys
from ctxbudget.config.budget import Budget
from ctxbudget.core.conversation import Conversation
from ctxbudget.core.count import Count
from ctxbudget.core.size import MEDIA, UNBOUNDED
from ctxbudget.counters.learned import Drift, Held, LearnedLimit, PastCall
from ctxbudget.counters.local import CountedRequest
from ctxbudget.formats.rejections import TooLong
from ctxbudget.formats.usage import Reply

_NOTICEABLE = 100
"""Tokens. A smaller difference between two sizes shows nothing."""
_SHORTEST_SAMPLE = 30
_IMPLAUSIBLE_FACTOR, _IMPLAUSIBLE_TOKENS = 3, 200
"""Usage this far above the bound includes something besides the prompt."""
_MOSTLY_GUESSED_FACTOR, _MOSTLY_GUESSED_TOKENS = 1.25, 300
"""A bound this far above its estimate is mostly a guess at media or reasoning."""
# The share of the expected size below which a prompt was truncated, by how well founded that size is.
_TRUNCATED_IF_MEASURED, _TRUNCATED_IF_KNOWN, _TRUNCATED_IF_UNKNOWN = 0.85, 0.7, 0.6
_TRUNCATED_AT_A_ROUND_SIZE, _ROUND_WITHIN, _SMALLEST_WINDOW = 0.92, 0.01, 1000
"""Less of a shortfall is enough if the size is a power of two, as default windows are."""
_SMALLEST_TRUNCATED = 500
"""Servers truncate to their window or to half of it. A smaller size is an odd report."""
_AS_LARGE_AS_LOCAL = 0.95
_MAX_OTHER_REPLIES = 16
_UNDER_A_FIGURE = 0.9
"""How much of a window named in an error is used, since the server's tokenizer may count more than ours."""
_BLIND_SHRINK = 0.7
"""How much of a prompt is sent again when the provider says only that it was too long."""


@dataclass(frozen=True)
class Expectation:
    """What was sent, kept until the reply comes so as to learn from it. It holds no prompt text.

    Attributes:
        call: This call, still without its usage, and `key` where it is kept.
        count: The best count of it.
        checkpoint, passed: Its conversation's `checkpoint` and `checkpoints`.
        measured: The count rests on enough usage that a large shortfall cannot be its own error.
        grown_from: The real size of the call that it extends by a fair amount.
        resent: Tokens of system prompt and tools, which a request that follows this one sends again.
        managed: The server has been asked to shorten the context.
        open_reasoning: Reasoning of the current turn that the server already holds.
        adds_to: The server's name for a conversation that this call adds to.
        reads: The server's name for a cache that this call reads.
        stored: A later request may follow this reply by its id.
        may_truncate: The server could be one that cuts prompts silently, and nothing else would explain a shortfall.
    """

    keys: Keys
    key: str
    call: PastCall
    count: Count
    checkpoint: int
    passed: frozenset[int]
    known_model: bool
    measured: bool
    grown_from: int | None
    resent: int
    builtin_tools: bool
    managed: bool
    open_reasoning: int
    adds_to: str | None
    reads: str | None
    stored: bool
    may_truncate: bool

    def was_truncated(self, size: int) -> bool:
        """Whether the server seems to have dropped part of the prompt without saying so."""
        return self.may_truncate and size >= _SMALLEST_TRUNCATED and self._is_far_too_small(size)

    def _is_far_too_small(self, size: int) -> bool:
        local = self.call.tokens
        expected = self.count.tokens if self.measured else min(self.count.tokens, local)
        is_round = size >= _SMALLEST_WINDOW and abs(size / 2 ** round(math.log2(size)) - 1) < _ROUND_WITHIN
        # A size that is no less than the local count more likely shows that what was learned is wrong.
        if self.managed or expected - size < _NOTICEABLE or (size >= _AS_LARGE_AS_LOCAL * local and not is_round):
            return False
        stalled = self.grown_from is not None and size <= self.grown_from
        share = _TRUNCATED_IF_KNOWN if self.known_model else _TRUNCATED_IF_UNKNOWN
        doubt = self.count.upper - self.count.tokens if self.known_model else 0
        if size < expected * (_TRUNCATED_IF_MEASURED if self.measured else share) - doubt:
            return True
        return size < expected - doubt and (stalled or (is_round and size < expected * _TRUNCATED_AT_A_ROUND_SIZE))

    def is_prompts_own(self, size: int) -> bool:
        """Whether a reported size can be that of the prompt as it was sent."""
        upper = max(self.count.upper, self.call.upper)
        most = upper if self.builtin_tools else upper * _IMPLAUSIBLE_FACTOR + _IMPLAUSIBLE_TOKENS
        return not self._is_far_too_small(size) and (size <= most or not self.count.complete)


def expect(fitted: Fit, calibration: Calibration, keys: Keys, key: str) -> Expectation:
    """What to keep of a call that is about to be sent."""
    request, sizes, conversation, local = (
        fitted.request,
        calibration.sizes,
        fitted.outgoing.conversation,
        fitted.outgoing.count,
    )
    settings, known = request.settings, request.profile.known
    managed = settings.managed or settings.asks_for_summary
    guessed = known and local.upper > _MOSTLY_GUESSED_FACTOR * local.tokens + _MOSTLY_GUESSED_TOKENS
    is_repeat = sizes.previous and calibration.previous_length == len(request.messages)
    call = PastCall(
        head=request.head.identity.hex(),
        room=fitted.limits.room,
        sent=len(conversation.messages),
        identity=conversation.identity,
        tokens=local.tokens,
        upper=local.upper,
        unbounded=conversation.size[UNBOUNDED],
        room_changes=fitted.room_changes,
        invalid_thinking=fitted.invalid_thinking,
        prefixes=tuple(conversation.signed_prefixes().values()) if request.binds_thinking else (),
        plain_text=not (request.held or request.head.builtin or managed or guessed or not local.complete),
        other_replies=_replies(sizes.previous) if is_repeat else (),
        thinking_error=fitted.size.thinking_error,
    )
    earlier = sizes.extended_by(conversation)
    agreed = sizes.drift and sizes.drift.scale(local.tokens, known_model=known)
    same_turn = sizes.held and not any(message.role == "user" for message in conversation.messages)
    return Expectation(
        keys=keys,
        key=key,
        call=call,
        count=fitted.size.count,
        checkpoint=request.conversation.checkpoint,
        passed=frozenset(request.conversation.checkpoints),
        known_model=known,
        measured=bool(
            fitted.size.count.level == "provider" or (earlier.confirmed if earlier else agreed) or sizes.held
        ),
        grown_from=earlier.actual if earlier and local.tokens - earlier.tokens >= _NOTICEABLE else None,
        resent=0 if settings.keeps_head else (request.overhead + request.messages[0].size).tokens,
        builtin_tools=request.head.builtin,
        managed=managed,
        open_reasoning=sizes.held.reasoning if sizes.held and same_turn else 0,
        adds_to=settings.follows if settings.extends else None,
        reads=settings.follows if not settings.stored and not settings.extends else None,
        stored=settings.stored,
        may_truncate=not (known and (settings.server.is_a_makers or _is_billed_unevenly(conversation))),
    )


def _is_billed_unevenly(conversation: Conversation) -> bool:
    """Whether it has media or resent reasoning, for which some platforms bill next to nothing."""
    return bool(conversation.size[MEDIA]) or any(message.traits.thinking for message in conversation.messages)


def _replies(call: PastCall | None) -> tuple[tuple[int, int], ...]:
    """The output and reasoning of every known reply to a prompt."""
    if call is None:
        return ()
    return call.other_replies if call.output is None else ((call.output, call.reasoning), *call.other_replies)


def learn(expected: Expectation, reply: Reply, guessed_limit: LearnedLimit | None) -> Job[None]:
    """Store what a reply shows. A guessed limit is kept only now, as the call has been seen to work under it."""
    keys, size, usage = expected.keys, reply.size, reply.usage
    if size is None or not expected.is_prompts_own(size):
        if guessed_limit:
            yield Save({expected.key: expected.call.model_copy(update={"limit": guessed_limit}).write()})
        return
    drift, stated, same_prompt = yield Load([keys.drift, keys.limit, expected.key])
    others = dict.fromkeys(_replies(PastCall.read(same_prompt)) + expected.call.other_replies)
    foreseen = size <= expected.count.upper
    seen = {
        "actual": size,
        "confirmed": foreseen or usage is None,  # With no usage, it is an error that stated the size.
        "limit": guessed_limit if foreseen else None,  # A miscount explains the overflow without any limit.
        "output": usage.output if usage else None,
        "reasoning": usage.reasoning if usage else 0,
        "other_replies": tuple(others)[:_MAX_OTHER_REPLIES],
        "bills_thinking": reply.bills_thinking,
        "cached": bool(usage and usage.cache_read + usage.cache_write),
    }
    entries = {expected.key: expected.call.model_copy(update=seen).write()}
    local = expected.call.tokens
    if expected.call.plain_text and local >= _SHORTEST_SAMPLE:
        entries[keys.drift] = (
            (Drift.read(drift) or Drift()).with_sample(expected.checkpoint, expected.passed, local, size).write()
        )
    if usage and (limit := LearnedLimit.read(stated)) and size > (limit.input_cap or limit.window or size):
        entries[keys.limit] = LearnedLimit().write()  # The server has taken more than it said it would.
    if expected.reads:
        entries[keys.held(expected.reads)] = Held(time=time.time(), tokens=max(size - local, 0)).write()
    if usage:
        tokens, reasoning = max(size - expected.resent, 0) + usage.output, expected.open_reasoning + usage.reasoning
        for name in filter(None, (expected.adds_to, reply.id if expected.stored else None)):
            entries[keys.held(name)] = Held(time=time.time(), tokens=tokens, reasoning=reasoning).write()
    yield Save(entries)


def learn_from_overflow(
    error: TooLong, expected: Expectation, calibration: Calibration, request: CountedRequest, budget: Budget
) -> Job[Calibration]:
    """Store what the server stated, and give the calibration with which to plan the call again."""
    sizes = replace(calibration.sizes, counted={})
    if error.media and (measure := error.media[0]) and request.conversation.size[measure] > error.media[1]:
        earlier = calibration.guessed_limit or LearnedLimit()
        media = tuple((dict(earlier.media) | dict([error.media])).items())
        return replace(calibration, guessed_limit=earlier.model_copy(update={"time": time.time(), "media": media}))
    if error.window or error.input_cap:
        stated = LearnedLimit(time=time.time(), window=error.window, input_cap=error.input_cap, stated=True)
        calibration = replace(calibration, stated_limit=stated)
        yield Save({expected.keys.limit: stated.write()})
    if error.tokens:
        yield from learn(expected, Reply(size=error.tokens), None)
        sizes = sizes.with_real_count(request, expected.call.tokens, error.tokens)
    if (size := error.tokens or expected.count.upper) <= limits_for(request, budget, calibration.limits).room:
        # Nothing that the server said explains the error, so the limit is lower or our count is, by some amount.
        # The lowest large figure in its message, if it has any, is likely to be its window.
        reply = request.settings.max_output or budget.reserved_for(request.model)
        window = min(error.figures, default=math.inf)
        cap = min(size * error.share * _BLIND_SHRINK, max(window - reply, window / 2) * _UNDER_A_FIGURE)
        guess = LearnedLimit(time=time.time(), input_cap=int(cap), media=tuple(calibration.media_caps.items()))
        calibration = replace(calibration, guessed_limit=guess)
    return replace(calibration, sizes=sizes)
