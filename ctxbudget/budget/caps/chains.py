"""Know a conversation that the server holds, where each call names only the reply before it."""

from dataclasses import replace

from ctxbudget.budget.caps.allowances import OF_A_CONVERSATION, Caller
from ctxbudget.budget.effects import Job, Load, Save
from ctxbudget.budget.store.keys import of_response
from ctxbudget.config.budget import Budget
from ctxbudget.core.tree import short_name
from ctxbudget.counters.learned import StoreEntry


class _Link(StoreEntry):
    """The conversation that a reply is part of, as `Caller` has it."""

    conversation: str


def needs_a_name(budget: Budget, caller: Caller) -> bool:
    """Whether a cap is on each conversation, and no tag says which this is."""
    return any(cap.per in OF_A_CONVERSATION and cap.per not in caller.tags for cap in budget.caps)


def following(caller: Caller, response_id: str) -> Job[Caller]:
    """The caller of a call that follows a reply. If that is not known, the conversation is counted from there."""
    link = _Link.read((yield Load([of_response("conversation", response_id)]))[0])
    name = link.conversation if link else short_name(response_id.encode(errors="replace"))
    return replace(caller, conversation=name, is_guess=True)


def link(caller: Caller, response_id: str) -> Job[None]:
    """Let a call that follows this reply count for the same conversation."""
    if caller.conversation:
        yield Save({of_response("conversation", response_id): _Link(conversation=caller.conversation).write()})
