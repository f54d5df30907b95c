"""What the ladder is given, and what it gives back."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from ctxbudget.policies.weights import Weight

Action = Literal["dropped", "cleared", "shortened", "thinking_removed"]
Reason = Literal["compaction", "room", "ceiling", "prefix_changed"]


class Lean(NamedTuple):
    """From the call with `position` items on, hold local counts to this room, and to this share of each ceiling.

    It is how a truer count moves the cuts: once, at a known call, and the same way on every replay.
    """

    position: int
    room: int
    ceilings: float = 1.0


@dataclass(frozen=True, slots=True)
class Rules:
    """A budget as it applies to one request.

    Attributes:
        ceilings: By the name of a count in a weight.
        compacts: False where the server has been asked to do that.
        note: The weight of the message that stands in for dropped history.
        summary: What is set aside for a summary in it.
        binds: Reasoning is valid only behind the prefix that it was written after.
        opens: A turn must begin with the response that holds its reasoning.
        unbound: Spans of messages, as (after, before), whose reasoning is known to be invalid.
    """

    room: int
    ceilings: dict[str, int]
    compact_at: float
    compact_to: float
    keep_results: int
    compacts: bool
    note: Weight
    summary: Weight = 0
    binds: bool = False
    opens: bool = False
    leans: tuple[Lean, ...] = ()
    unbound: tuple[tuple[int, int], ...] = ()


@dataclass(frozen=True, slots=True)
class Cut:
    """Cuts of one kind in one section.

    Attributes:
        action: `dropped` (chunks, or whole exchanges), `cleared` (a result replaced by a note), `shortened`,
            or `thinking_removed` (signed reasoning that another cut made invalid).
        reason: `compaction`, `room`, `ceiling` or `prefix_changed`.
        tokens: How many it took out.
        count: How many chunks, results or messages it touched.
        first: The index of the first message touched, in the caller's list. -1 is a top-level system prompt.
        last: The index of the last.
        new: It is made on this call. Older cuts stay in force, and are listed with `new` false.
        cache_lost: For a new cut, the tokens of the previous call's prompt from `first` on, which can no
            longer be read from the cache. The cuts of one call overlap: its loss is the largest of them.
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


class Overflow(NamedTuple):
    """A hard limit that cannot be met. `name` is the count that is over, and `weight` what could not be cut."""

    name: str
    weight: Weight
