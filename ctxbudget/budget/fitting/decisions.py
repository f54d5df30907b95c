"""The cuts for a request: replay its conversation, going on from its last call if this process has seen that."""

import functools
import math
from dataclasses import dataclass, replace

from ctxbudget.budget.fitting.listing import by_kind, changes_in
from ctxbudget.budget.writing.bring_back import bring_back, without_thinking_behind
from ctxbudget.budget.writing.choice import Choice
from ctxbudget.budget.writing.chunks import best_first
from ctxbudget.budget.writing.texts import Texts
from ctxbudget.core.cache import Cache, share_of_total
from ctxbudget.core.conversation import Conversation
from ctxbudget.core.cut import Cut
from ctxbudget.core.message import Message
from ctxbudget.core.size import NOTHING, Size
from ctxbudget.policies import shares
from ctxbudget.policies.cuts import CutPrompt
from ctxbudget.policies.cutter import Overflow
from ctxbudget.policies.fresh import Ranking, fit_fresh
from ctxbudget.policies.replay import Replay
from ctxbudget.policies.rules import Rules, Thresholds

_REMEMBERED_FROM = 16
"""Messages. A shorter conversation is quick to replay."""
_CALLS_LOOKED_BACK = 3
_MANY_CHUNKS = 12
_STEPS_OF_OPEN_FILES = 16
"""The room that is left for them is rounded up to this part of the whole."""
_BYTES_PER_MESSAGE = 1000


@dataclass(frozen=True, slots=True)
class Decision:
    """The cuts of one call. Other threads may be reading it, so nothing in it is changed.

    Attributes:
        before: The choice of the call before, if there was one.
        listed: The cuts in `choice`, with their tokens as they were estimated.
        overflow: The limit that this call cannot meet.
        room_wanted: The upper bound that it would have had, if the room as a hard limit made it cut.
    """

    choice: Choice
    before: Choice | None
    listed: list[Cut]
    overflow: Overflow | None
    room_wanted: int | None


replays: Cache[tuple[Replay, Decision]] = Cache(share_of_total("replays"))
"""A replay is taken out while it is advanced, so that no two threads share one."""


def decide(texts: Texts, rules: Rules) -> Decision | None:
    """The cuts for a request, or None if it needs none."""
    decision = _replayed(texts, with_block := _with_open_files(texts, rules))
    if decision and decision.overflow and with_block is not rules:  # What stands is never the cause of a refusal.
        decision = _replayed(texts, rules)
    else:
        rules = with_block
    if not decision or decision.overflow:
        return decision
    # An app need not store its chunks, so every call of the replay leaves the room that the one in question needs.
    claims = [_claim_of_retrieval(each) if each else 0 for each in (decision.choice, decision.before)]
    made = {claim: _replayed(texts, replace(rules, for_retrieval=claim)) for claim in set(claims) - {0}}
    now, then = (each if each and not each.overflow else decision for each in map(made.get, claims))
    return now if then is now else replace(now, before=then.before)


def _rounded_up(tokens: int, step: int) -> int:
    return math.ceil(tokens / step) * step


def _with_open_files(texts: Texts, rules: Rules) -> Rules:
    """Rules by which every call leaves room for an agent's open files, so that their moving does not move the cuts."""
    request = texts.request
    if not (moving := request.conversation.moving_messages()):
        return rules
    size, fixed = (
        Size.total(request.messages[index].size for index in moving),
        Size.total(each.size for each in request.messages[: request.conversation.dialogue_start]),
    )
    if size.tokens > shares.STANDING * Thresholds(rules).space_beside(request.overhead + fixed):
        return rules
    step = max(rules.room // _STEPS_OF_OPEN_FILES, 1)  # The files change a little with each edit, and this does not.
    tokens = _rounded_up(size.tokens, step) - size.tokens
    padding = Size.of("history", tokens, _rounded_up(size.upper + tokens, step) - size.upper)
    return replace(rules, moving=tuple(moving), for_moving=size + padding)


def _claim_of_retrieval(choice: Choice) -> int:
    """The room that history should leave, if it has cost the current question chunks that are within their share."""
    rules, fresh = choice.prompt.rules, CutPrompt(choice.prompt, choice.lasting).fresh
    cut = {each: edit for each, edit in choice.refitted.items() if each in fresh and edit and edit.reason == "room"}
    # With no ceiling, the worst of many chunks is not worth the cache that a claim loses when it comes and goes.
    is_slight = len(cut) * _MANY_CHUNKS < len(fresh) and "retrieval" not in dict(rules.ceilings)
    if not (cut and rules.compacts) or is_slight:
        return 0
    fair, wanted = max(int(shares.FRESH * rules.room), 1), sum(piece.size.upper for _, piece in fresh)
    # A ceiling far above what is wanted is claimed in coarse steps, so that the claim seldom changes between calls.
    share = min(dict(rules.ceilings).get("retrieval", fair), max(_rounded_up(wanted, fair // 2 + 1), fair))
    sent = wanted - sum(piece.size.upper - edit.size.upper for (_, piece), edit in cut.items())
    one_more = min(piece.size.upper if edit.action == "dropped" else 0 for (_, piece), edit in cut.items())
    return rules.room_for_chunks(share) if sent + one_more < share else 0


def _replayed(texts: Texts, rules: Rules) -> Decision | None:
    conversation, head = texts.request.conversation, texts.request.overhead
    as_budgeted = not (
        rules.room_changes or rules.invalid_thinking or rules.cut_point or rules.remind_every or rules.for_retrieval
    )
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
        found if found and _leads_to(found[0].now.prompt.messages, conversation) else (Replay(rules, head), None)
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
    cuts = decision.choice.cuts
    return decision if decision.overflow or cuts.edits or cuts.drops or cuts.unsigned or cuts.reminders else None


def _finished(texts: Texts, replay: Replay, last: Decision | None) -> Decision:
    """A replay's latest call, with what only that call decides."""
    lasting, question, (_, overflow, room_wanted) = replay.now.cuts, replay.question, replay.outcome
    now = CutPrompt(replay.now.prompt.snapshot(), lasting)
    brought, ranking = None, Ranking(replay.asked, functools.partial(best_first, texts, replay.asked))
    if not overflow:
        brought = bring_back(texts, now, question) if question else None
        now = without_thinking_behind(texts, now, replay.questions)
        now = now.without_thinking_after(brought.host[0], brought.question) if brought and brought.host else now
        now = fit_fresh(now, replay.oversized(), replay.thresholds.hard, brought.size if brought else NOTHING, ranking)
    choice = Choice(now.prompt, now.cuts, lasting, brought, replay.standing_lost(now))
    is_same = last and choice.has_cuts_of(last.choice) and choice.prompt.piece_sizes == last.choice.prompt.piece_sizes
    listed = last.listed if last and is_same else by_kind(changes_in(choice).values())
    return Decision(choice, last.choice if last else None, listed, overflow, room_wanted)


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
