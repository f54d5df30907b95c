"""The cuts for a request: replay its conversation, going on from its last call if this process has seen that."""

from dataclasses import dataclass

from ctxbudget.budget.writing.bring_back import bring_back
from ctxbudget.budget.writing.rewrite import Outgoing, rewrite
from ctxbudget.budget.writing.texts import Texts
from ctxbudget.core.cache import Cache
from ctxbudget.core.conversation import Conversation
from ctxbudget.core.count import Count
from ctxbudget.core.cut import Cut
from ctxbudget.core.message import Message
from ctxbudget.core.size import Size
from ctxbudget.policies.cutter import Overflow
from ctxbudget.policies.draft import Draft, as_draft
from ctxbudget.policies.fresh import fit_fresh
from ctxbudget.policies.listing import Change, by_kind, changes_in, in_order, measured, new_changes
from ctxbudget.policies.replay import Replay
from ctxbudget.policies.rules import Rules, Thresholds

_REMEMBERED_FROM = 16
"""Messages. A shorter conversation is quick to replay."""
_CALLS_LOOKED_BACK = 3
_BYTES_PER_MESSAGE = 1000


@dataclass(frozen=True, slots=True)
class Decision:
    """The cuts of one call. Other threads may be reading it, so nothing in it is changed.

    Attributes:
        before: Those of the call before, if there was one.
        cuts: Those of `draft`, with their tokens as it estimates them.
        overflow: The limit that this call cannot meet.
        room_wanted: The upper bound that it would have had, if the room as a hard limit made it cut.
    """

    draft: Draft
    before: Draft | None
    cuts: list[Cut]
    overflow: Overflow | None
    room_wanted: int | None


replays: Cache[tuple[Replay, Decision]] = Cache(256 << 20)
"""A replay is taken out while it is advanced, so that no two threads share one."""


def decide(texts: Texts, rules: Rules) -> Decision | None:
    """The cuts for a request, or None if it needs none."""
    conversation, head = texts.request.conversation, texts.request.overhead
    as_budgeted = not (rules.room_changes or rules.invalid_thinking or rules.cut_point or rules.remind_every)
    if as_budgeted and Thresholds(rules).no_cut_below.allow(conversation.size + head):
        return None
    length, context = len(conversation.messages), (rules, head, conversation.start, conversation.carries_thinking)
    calls = [
        end
        for end in conversation.recent_call_lengths(_CALLS_LOOKED_BACK)
        if end == length or conversation.response_starts_at(end)
    ]
    keys = (hash((context, texts.hash_of(conversation.dialogue_start, end))) for end in calls)
    found = next(filter(None, map(replays.take, keys)), None)
    replay, decision = (
        found if found and _leads_to(found[0].prompt.messages, conversation) else (Replay(rules, head), None)
    )
    previous = next((end for end in range(length - 1, 1, -1) if conversation.response_starts_at(end)), 0)
    for end in (previous, length):
        if replay.outcome.position < end:
            replay.advance(conversation, end)
            decision = _finished(texts, replay, decision)
    assert decision
    if length >= _REMEMBERED_FROM:
        key = hash((context, texts.hash_of(conversation.dialogue_start, length)))
        replays.put(key, (replay, decision), _BYTES_PER_MESSAGE * length)
    return decision if decision.overflow or decision.draft.has_changes else None


def _finished(texts: Texts, replay: Replay, last: Decision | None) -> Decision:
    """A replay's latest call, with what only that call decides."""
    prompt, lasting, brought_back, added = replay.prompt.snapshot(), replay.cuts, dict[int, str](), Size()
    fitted = lasting
    if not replay.outcome.overflow:
        lasting, brought_back, added = bring_back(texts, prompt, lasting, replay.questions)
        fitted = fit_fresh(prompt, lasting, replay.oversized(), replay.thresholds.hard, added)
    draft = as_draft(prompt, lasting, fitted, replay.question)
    draft.brought_back, draft.size = brought_back, draft.size + added
    is_same = (
        last and draft.has_cuts_of(last.draft) and (draft.gone, draft.demoted) == (last.draft.gone, last.draft.demoted)
    )
    cuts = last.cuts if last and is_same else by_kind(changes_in(draft).values())
    return Decision(draft, last.draft if last else None, cuts, replay.outcome.overflow, replay.outcome.room_wanted)


def _leads_to(old: list[Message], conversation: Conversation) -> bool:
    """Whether replaying a conversation would pass through the state in which the replay of `old` ended."""
    new = conversation.messages[: len(old)]
    return old == new or (len(old) == len(new) and all(a is b or _alike(a, b) for a, b in zip(old, new, strict=True)))


def _alike(old: Message, new: Message) -> bool:
    """Whether two messages are cut alike. Callers move cache breakpoints, and put the time into their system prompt."""

    def shape(message: Message) -> object:
        pieces = (each for piece in message.pieces for each in (piece, *piece.chunks))
        places = [(each.path, each.block, each.span, each.size, each.score, each.key) for each in pieces]
        return message.role, message.size, message.core, message.traits.expires, places

    return shape(old) == shape(new)


def list_cuts(texts: Texts, decision: Decision, outgoing: Outgoing, summary: str | None) -> tuple[Cut, ...]:
    """The cuts in force. Their tokens add up to what the request has lost, and the new ones to what this call took."""
    draft, before, request = decision.draft, decision.before, texts.request
    total, removed = _removed(request.count, outgoing.count)
    if before is None:
        return in_order(measured(decision.cuts, total, removed, 0))
    new = [] if draft.has_cuts_of(before) else new_changes(changes_in(draft), changes_in(before))
    if before.brought_back and before.question and before.brought_back != draft.brought_back:
        new.append(Change(("history", "dropped", "room"), before.question.message, 0, 0))
    if not new:
        return in_order(measured(decision.cuts, total, removed, None))
    # Only the previous prompt as it was written can say exactly what this call has taken from it.
    sent, now = rewrite(texts, before, summary), changes_in(draft)
    whole = request.conversation.with_messages(request.messages[: before.position])
    old_total, old_removed = _removed(Count.of(request.overhead + whole.size), sent.count)
    old = [change for key, change in changes_in(before).items() if key in now or change.message in draft.gone]
    old_total = min(old_total, total) if any(change.items for change in old) else 0
    new_removed = {name: tokens - old_removed[name] for name, tokens in removed.items()}
    cuts = measured(by_kind(new), total - old_total, new_removed, _cache_lost(sent.conversation, outgoing.conversation))
    return in_order(measured(by_kind(old), old_total, old_removed, None) + cuts)


def _removed(whole: Count, cut: Count) -> tuple[int, dict[str, int]]:
    """The tokens that cuts took out, in all and by section."""
    return max(whole.tokens - cut.tokens, 0), {name: n - cut.sections[name] for name, n in whole.sections.items()}


def _cache_lost(earlier: Conversation, later: Conversation) -> int:
    """The tokens of an earlier prompt from the first message on that a later one has changed."""
    pairs = enumerate(zip(earlier.identities, later.identities, strict=False))
    same = next((index for index, (old, new) in pairs if old != new), len(earlier.messages))
    return max(earlier.size.tokens - Size.total(each.size for each in earlier.messages[:same]).tokens, 0)
