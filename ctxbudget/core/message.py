"""A counted message and its pieces. Neither holds text, so they can be cached and shared between calls."""

from dataclasses import dataclass
from typing import Any, Literal

from ctxbudget.core.authorship import Sign
from ctxbudget.core.parts import Path, Role
from ctxbudget.core.size import NOTHING, Size

PieceKind = Literal["result", "arguments", "reply", "attachment", "words", "chunk", "pinned", "memory", "brought back"]
"""`words` are text in the user role, and a `reply` in the model's. The policies add what is `brought back`."""


@dataclass(frozen=True, eq=False, slots=True)
class Piece:
    """A part of a message that can be cut, or kept, apart from the rest.

    Attributes:
        path: Where its text is, for the format.
        block: The list entry that goes with it, if it is all that the entry holds.
        span: Which marked span of that text it is, or None for all of it.
        key: A fingerprint of pinned text or memory, or of the pattern of a screenshot's caption.
        seam: By how much the text around a chunk may grow when the chunk is taken out.
        note_section: For the chunk that is the last to go from content that may not be left empty: the section
            in which the note that it leaves is counted.
        chunks: For a result, the marked chunks inside it. Its own size is without them.
    """

    kind: PieceKind
    section: str
    size: Size
    path: Path = ()
    block: Path | None = None
    span: int | None = None
    score: float | None = None
    key: bytes = b""
    seam: Size = NOTHING
    note_section: str = ""
    chunks: "tuple[Piece, ...]" = ()

    @property
    def can_be_shortened(self) -> bool:
        """Whether, when it is new and too big, it keeps its start and end rather than becoming a digest or a note."""
        return self.kind in ("result", "words")

    @property
    def is_models(self) -> bool:
        """Whether the model wrote it."""
        return self.kind in ("arguments", "reply")


@dataclass(frozen=True, slots=True)
class Traits:
    """What only a few messages have. The rest share `ORDINARY`, and need nothing but adding up.

    Attributes:
        thinking: The size of its reasoning.
        loads: Deferred tools that it brings into the prompt.
        cache_mark: Its first cache breakpoint.
        marked: It holds markers, so it cannot go out as it is.
        restarts, expires, held, needs_repair: As for `Content`.
    """

    thinking: Size = NOTHING
    loads: tuple[str, ...] = ()
    cache_mark: Any = None
    marked: bool = False
    restarts: bool = False
    expires: bool = False
    held: bool = False
    needs_repair: bool = False


ORDINARY = Traits()


@dataclass(frozen=True, eq=False, slots=True)
class Message:
    """One message, counted.

    Attributes:
        identity: A fingerprint that is equal for messages that the model reads alike, whatever their key order.
        identity_as_written: One that depends on key order. Stores written by release 0.1 are keyed by it.
        core: What is left of `size` without its pieces and its reasoning.
        calls: (id, tool name) of each call that it makes.
        answers: (id, tool name or "") of each call that it answers.
        line_checksums: For a system message, two bytes for each line.
        has_own_text: It has content besides retrieval.
        has_words: Some of that is text.
        sign: What it shows of being a command or a command's output.
        locked: It may not be dropped.
    """

    role: Role
    identity: bytes
    identity_as_written: bytes
    size: Size
    core: Size
    pieces: tuple[Piece, ...] = ()
    calls: tuple[tuple[str, str], ...] = ()
    answers: tuple[tuple[str, str], ...] = ()
    line_checksums: bytes = b""
    has_own_text: bool = True
    has_words: bool = False
    sign: Sign = ""
    locked: bool = False
    traits: Traits = ORDINARY

    def memory_bytes(self) -> int:
        """About how much memory it takes."""
        taken = 800 + len(self.line_checksums)
        for piece in self.pieces:
            taken += 800 + 550 * len(piece.chunks)
        for call, name in self.calls + self.answers:
            taken += 160 + len(call) + len(name)
        return taken

    @property
    def is_plain_reply(self) -> bool:
        """Whether the model speaks in it and calls no tool."""
        return self.role == "model" and self.has_words and not self.calls
