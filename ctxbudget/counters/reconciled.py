"""Levels 2 and 3: correct a local count with the provider's own, or with the usage of earlier calls."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from ctxbudget.core.conversation import Conversation
from ctxbudget.core.count import Count
from ctxbudget.core.message import Message
from ctxbudget.core.size import UNBOUNDED, Size
from ctxbudget.core.tree import fingerprint
from ctxbudget.counters.learned import MOST_EXTRAPOLATED, PRIOR_TOKENS, Drift, Held, PastCall, Scale
from ctxbudget.counters.local import CountedRequest

_RATIO_FROM_TOKENS = 2000
"""A shorter call's ratio says more about fixed overheads than about the tokenizer."""
_SLACK_ONCE_SCALED = 0.5
"""Once the tokenizer's scale is known, the slack of an unknown one is needed only for a change of language."""
_HELD_MARGIN = 0.01
_JOIN_TOKENS, _JOIN_SHARE = 8, 0.005
"""The margin on a known size once anything is added to it."""
_OTHER_REPLY_FACTOR, _OTHER_REPLY_TOKENS = 2, 200
"""Reasoning that looks this much longer than any that was billed belongs to a reply that was never reported."""
_SIGNATURE_ERROR = 1.5
"""Gemini's signatures show their reasoning's size to within this factor. A bill beyond it was for another reply."""


@dataclass(frozen=True, slots=True)
class Reconciled:
    """The best count of a request, and its `PastCall.thinking_error`."""

    count: Count
    thinking_error: int = 0


@dataclass(frozen=True)
class KnownSizes:
    """What real counts say about one request. With none, every count stays local.

    Attributes:
        previous: The latest earlier call of this conversation, or this same call if it was made before.
        held: The context that the server adds.
        counted: What the count endpoint gave during this call, by `Conversation.identity`.
        measured: A real count over the local count, of this request in some form.
    """

    previous: PastCall | None = None
    drift: Drift | None = None
    held: Held | None = None
    counted: Mapping[str, int] = field(default_factory=dict)
    measured: float | None = None

    @property
    def from_usage(self) -> bool:
        """Whether any of it comes from earlier calls."""
        return bool(self.drift or self.held or (self.previous and self.previous.actual))

    def extended_by(self, conversation: Conversation) -> PastCall | None:
        """The previous call, if the provider counted it and these messages begin with what it sent."""
        previous = self.previous
        if not previous or not previous.actual:
            return None
        opening = fingerprint(b"".join(conversation.identities[: previous.sent]))
        return previous if opening.hex() == previous.identity else None

    def scale(self, request: CountedRequest, tokens: int) -> Scale | None:
        """The best guess at actual over local for this many tokens of a request."""
        if self.measured:
            return Scale(self.measured)
        previous = self.previous
        comparable = previous and previous.has_head(request.head) and not request.held and not previous.unbounded
        if previous and previous.actual and comparable and previous.tokens >= _RATIO_FROM_TOKENS:
            return Scale(previous.actual / previous.tokens)
        return self.drift.scale(tokens, known_model=request.profile.known) if self.drift else None

    def with_real_count(self, request: CountedRequest, local: int, actual: int) -> "KnownSizes":
        """These, with a real count of the request in one form as the scale for its other forms."""
        if request.held:
            return replace(self, held=Held(tokens=max(actual - local, 0)))
        return replace(self, measured=actual / max(local, 1))

    def correct(self, request: CountedRequest, local: Count, conversation: Conversation) -> Reconciled:
        """The best count of a request when it is sent with these messages."""
        if self.counted and (tokens := self.counted.get(conversation.identity)):
            return Reconciled(local.corrected(tokens, tokens, "provider", held=request.held))
        slack = local.upper - local.tokens
        if held := self.held:
            expired = not conversation.carries_thinking and any(each.role == "user" for each in conversation.messages)
            tokens = local.tokens + held.tokens - held.reasoning * expired
            upper = tokens + slack + int(held.tokens * _HELD_MARGIN)
            return Reconciled(local.corrected(tokens, upper, "reconciled", held=True))
        if not request.settings.held and not self.measured and (previous := self.extended_by(conversation)):
            return self._extend(request, previous, local, conversation)
        previous, unbounded = self.previous, conversation.size[UNBOUNDED]
        if unbounded and previous and previous.actual and previous.unbounded and not (request.held or self.measured):
            # What the last bill had beyond its local count is put down to the files, for as long as they are sent.
            extra = max(previous.actual - previous.tokens, 0) * min(unbounded / previous.unbounded, 1)
            tokens, is_known = local.tokens + round(extra), unbounded <= previous.unbounded
            return Reconciled(local.corrected(tokens, tokens + slack, "reconciled", held=True, complete=is_known))
        if request.held or (scale := self.scale(request, local.tokens)) is None:
            return Reconciled(local)
        tokens = round(local.tokens * scale.ratio)
        narrowed = slack * scale.ratio * (1 if request.profile.known and not self.measured else _SLACK_ONCE_SCALED)
        upper = tokens + round(max(narrowed, scale.spread * tokens))
        return Reconciled(local.corrected(tokens, upper, "reconciled", complete=local.complete or bool(self.measured)))

    def _extend(
        self, request: CountedRequest, previous: PastCall, local: Count, conversation: Conversation
    ) -> Reconciled:
        """The known size of the earlier call, plus an estimate of what is new."""
        new, added = conversation.messages[previous.sent :], local.tokens - previous.tokens
        ratio, spread = self._scale_of_new_text(request, previous, added)
        tokens = (previous.actual or 0) + added * ratio
        size = Size.total(message.size for message in new)
        slack = (size.upper - size.tokens) * max(ratio, 1) + max(added, 0) * ratio * spread
        if not previous.has_head(request.head):
            slack += local.upper - local.tokens
        error = previous.thinking_error
        if not conversation.carries_thinking and any(message.role == "user" for message in new):
            tokens, error = tokens - error, 0
        elif thinking := _billed_thinking(previous, new, request.profile.style == "gemini"):
            guessed, billed, most = thinking
            tokens, error, slack = tokens + billed - guessed * ratio, error + billed - guessed, slack + most - billed
        total = max(round(tokens), 1)
        margin = round(slack) + (_JOIN_TOKENS + int(total * _JOIN_SHARE)) * bool(new or added)
        count = local.corrected(total, total + margin, "reconciled", complete=not size[UNBOUNDED])
        return Reconciled(count, 0 if conversation.carries_thinking else error)

    def _scale_of_new_text(self, request: CountedRequest, previous: PastCall, tokens: int) -> Scale:
        """That which others agree on or, failing that, this conversation's own."""
        if scale := self.drift and self.drift.scale(tokens, known_model=request.profile.known):
            return scale
        if not previous.plain_text or tokens > previous.tokens * MOST_EXTRAPOLATED:
            return Scale(1)
        prior, actual = PRIOR_TOKENS[request.profile.known], previous.actual or 0
        ratio = (actual + prior) / (previous.tokens + prior)
        return Scale(ratio, max(actual / max(previous.tokens, 1) / ratio - 1, 0))


def _billed_thinking(previous: PastCall, new: list[Message], trusts_signatures: bool) -> tuple[int, int, int] | None:
    """For the reasoning in the reply to a call: its local estimate, what was billed, and the most that it may be."""
    reply = next((new[:end] for end, message in enumerate(new) if message.role != "model"), new)
    guessed = sum(message.traits.thinking.tokens for message in reply)
    if not guessed and not any(message.traits.held for message in reply):
        return None
    visible = sum(message.size.tokens for message in reply) - guessed
    replies = ((previous.output or 0, previous.reasoning), *previous.other_replies)
    billed = [reasoning or max(output - visible, 0) for output, reasoning in replies]
    if not previous.bills_thinking:
        return guessed, 0, guessed
    if guessed > max(billed) * _OTHER_REPLY_FACTOR + _OTHER_REPLY_TOKENS:
        return None
    likeliest = min(billed, key=lambda tokens: abs(tokens - guessed))
    if trusts_signatures and not 1 / _SIGNATURE_ERROR < likeliest / max(guessed, 1) < _SIGNATURE_ERROR:
        return guessed, guessed, max(guessed, *billed)
    return guessed, likeliest, max(billed)
