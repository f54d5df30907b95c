"""A counted message: all that the ladder knows of it. It holds no text, so it can be cached."""

from dataclasses import dataclass
from typing import Any, Literal

from ctxbudget.formats.parts import Path, Role
from ctxbudget.policies.weights import Weight


@dataclass(eq=False, slots=True)
class Piece:
    """A part of a message that can be cut, or kept, apart from the rest.

    Attributes:
        stub: What stands in its place once it is cut.
        path: Where its text is, for the format.
        block: The list entry that goes with it, if it is all that the entry holds.
        span: Which marked span of that text it is, or None for all of it.
        key: For pinned text, a digest of it.
        chunks: For a result, the marked chunks inside it. Its own weight is without them.
    """

    kind: Literal["result", "chunk", "pinned", "memory"]
    section: str
    weight: Weight
    stub: Weight = 0
    path: Path = ()
    block: Path | None = None
    span: int | None = None
    score: float | None = None
    key: bytes = b""
    chunks: "tuple[Piece, ...]" = ()


@dataclass(eq=False, slots=True)
class Turn:
    """One message, counted.

    Attributes:
        identity: A digest that is equal for messages that the model reads alike.
        weight: All of it.
        core: What is left without its pieces and its reasoning.
        thinking: The weight of its reasoning.
        calls: (id, tool name) of each call that it makes.
        answers: (id, tool name or "") of each call that it answers.
        loads: Deferred tools that it brings into the prompt.
        outline: For a system message, a short digest of each line.
        marked: It holds markers, so it cannot go out as it is.
        spoken: It has content of its own besides marked text.
        locked: Its exchange may not be dropped.
        restarts, expires, held, delicate: As for `Message`.
        special: It needs more than adding up: it has markers, reasoning, tools to load or one of those flags.
        cleared: This message with results cleared, as last counted.
    """

    role: Role
    identity: bytes
    weight: Weight
    core: Weight
    pieces: tuple[Piece, ...] = ()
    thinking: Weight = 0
    calls: tuple[tuple[str, str], ...] = ()
    answers: tuple[tuple[str, str], ...] = ()
    loads: tuple[str, ...] = ()
    outline: bytes = b""
    cache_mark: Any = None
    marked: bool = False
    spoken: bool = True
    locked: bool = False
    restarts: bool = False
    expires: bool = False
    held: bool = False
    delicate: bool = False
    special: bool = False
    cleared: "Turn | None" = None

    def size(self) -> int:
        """About how many bytes it takes."""
        size = 700 + len(self.outline)
        for piece in self.pieces:
            size += 800 + 450 * len(piece.chunks)
        for call, name in self.calls + self.answers:
            size += 160 + len(call) + len(name)
        return size
