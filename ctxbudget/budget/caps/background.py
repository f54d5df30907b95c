"""Settle a reply that the server goes on writing after its call has ended. Until then it stands at its worst case."""

import os
from typing import Any

from ctxbudget.budget.effects import Job, Load, Save, SaveFirst
from ctxbudget.budget.store.counters import Claim
from ctxbudget.budget.store.keys import of_response
from ctxbudget.core.tree import obj
from ctxbudget.counters.learned import StoreEntry

_STILL_RUNNING = ("queued", "in_progress")


class Unsettled(StoreEntry):
    """A background call, with the id of its `record`. Each of its `claims` has all that it was charged."""

    record: str
    model: str
    tags: dict[str, str]
    claims: list[Claim]


def is_running(reply: Any) -> bool:
    """Whether a reply, as a dict or an SDK's object, says that its usage is not final."""
    return (obj(reply).get("status") or getattr(reply, "status", None)) in _STILL_RUNNING


def leave(response_id: str, call: Unsettled) -> Job[None]:
    """Keep a call for whichever process fetches its reply."""
    yield SaveFirst(of_response("background", response_id), call.write())


def take(response_id: str) -> Job[Unsettled | None]:
    """The call that a reply is to. However many fetch the reply, only one gets it."""
    key, own = of_response("background", response_id), os.urandom(8)
    stored, taken = yield Load([key, f"{key}:settled"])  # To read them renews both alike.
    if taken or (call := Unsettled.read(stored)) is None:
        return None
    if (yield SaveFirst(f"{key}:settled", own)) != own:
        return None
    yield Save({key: b"{}"})
    return call
