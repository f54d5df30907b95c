"""What was cut from a request, as the caller and the log see it."""

from dataclasses import dataclass
from typing import Literal

Action = Literal["dropped", "cleared", "shortened", "thinking_removed", "deferred"]
Reason = Literal["compaction", "room", "ceiling", "prefix_changed", "load"]


@dataclass(frozen=True, slots=True)
class Cut:
    """Cuts of one kind in one section.

    Attributes:
        action: `dropped` (chunks, or whole exchanges), `cleared` (a result replaced by a note), `shortened`,
            `thinking_removed` (signed reasoning that another cut made invalid), or `deferred` (tools).
        reason: `compaction`, `room`, `ceiling`, `prefix_changed`, or `load` where loading a tool has changed `tools`.
        tokens: How many it took out, less what stands in their place. Those of a plan add up to what it lost.
        count: How many chunks, results or messages it touched.
        first: The index of the first message touched, in the caller's list. -1 is a top-level system prompt.
        last: The index of the last.
        new: It is made on this call. Older cuts stay in force, and are listed with `new` false.
        cache_lost: For a new cut, the tokens of the previous call's prompt that can no longer be read from the
            cache. All new cuts of a call have the same figure.
    """

    section: str
    action: Action
    reason: Reason
    tokens: int
    count: int
    first: int
    last: int
    new: bool
    cache_lost: int = 0
