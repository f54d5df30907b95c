"""A counted message and its pieces. Neither holds text, so they can be cached and shared between calls."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from ctxbudget.core.authorship import Appearance
from ctxbudget.core.parts import Path, Role
from ctxbudget.core.size import NOTHING, Size
from ctxbudget.core.tools import Purpose

_ACKNOWLEDGEMENT = 30
"""The most tokens of such a reply as "Ok, I will use these files"."""
PieceKind = Literal["result", "arguments", "reply", "attachment", "words", "chunk", "pinned", "memory"]
"""`words` are text in the user role, and a `reply` in the model's."""


@dataclass(frozen=True, eq=False, slots=True)
class Piece:
    """A part of a message that can be cut, or kept, apart from the rest.

    Attributes:
        path: Where its text is, for the format.
        block: The list entry that goes with it, if it is all that the entry holds.
        span: Which marked span of that text it is, or None for all of it.
        key: A fingerprint of pinned text or memory, or of the pattern of a caption or a reminder.
        seam: By how much the text around a chunk may grow when the chunk is taken out.
        note_section: For the best chunk of a message or a result, the section in which the note on cut ones counts.
        chunks: For a result, the marked chunks inside it. Its own size is without them.
        is_marked: It is in its section only by its markers.
        failed: It is a result that reports a failure.
        is_one_line: It is a long result with no lines, sentences or rows, so no excerpt can be taken from it.
        is_cut: It comes from a stored history, and holds a digest or a recap.
        has_recap: It holds a recap.
        takes_preface: Text can be put before what it holds.
        stands: A fingerprint of words that are a project's rules.
        rules: For a result, the rules that an agent has appended to it. Its own size is with them.
        stub: What stays of it when it is cut: the places of its citable sources, or a result's required fields.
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
    is_marked: bool = False
    failed: bool = False
    is_one_line: bool = False
    is_cut: bool = False
    has_recap: bool = False
    takes_preface: bool = True
    stands: bytes = b""
    rules: "Piece | None" = None
    stub: Size = NOTHING


Placed = tuple[int, Piece]
"""A piece with the index of its message. Equal messages share their pieces, so a piece alone does not say."""


class Call(NamedTuple):
    """A call of a tool.

    Attributes:
        position: That among the parts of its message.
        subject: Equal for calls of one tool with the same arguments.
        target: Equal for those whose first text among the arguments is the same.
        arguments: The large ones, if it has any.
        changes: It does not only read.
        files: The documents that it names.
    """

    id: str
    name: str
    position: int
    subject: int
    target: int
    purpose: Purpose
    arguments: Piece | None
    changes: bool = False
    files: tuple[str, ...] = ()


class Result(NamedTuple):
    """The answer to a call.

    Attributes:
        name: That of its tool, where the format gives it here.
        position: That among the parts of its message.
        piece: None if no other text may stand in for it.
        is_final: False if the call is still running, so that another result will follow.
        points_back: It only says that an earlier result still holds.
        checksum: Equal for results with the same text and media. 0 if it could not be read.
    """

    id: str
    name: str = ""
    position: int | None = None
    piece: Piece | None = None
    is_final: bool = True
    points_back: bool = False
    checksum: int = 0


@dataclass(frozen=True, slots=True)
class Traits:
    """What only a few messages have. The rest share `ORDINARY`, and need nothing but adding up.

    Attributes:
        thinking: The size of its reasoning.
        stubs: What stays of its citable sources when it is dropped.
        loads: Deferred tools that it brings into the prompt by name.
        defines: Tools whose whole definitions it holds.
        recall_tool: The name of `ctxbudget.recall` among those, or "".
        cache_mark: Its first cache breakpoint.
        marked: It holds markers, so it cannot go out as it is.
        has_ticket: It may hold a ticket of the recall tool.
        rejects: `recall` or `load_tools`, if it is an agent's complaint that it has no such tool.
        restarts, expires, held, needs_repair, programs_calls, needs_reasoning: As for `Content`.
    """

    thinking: Size = NOTHING
    stubs: Size = NOTHING
    loads: tuple[str, ...] = ()
    defines: tuple[str, ...] = ()
    recall_tool: str = ""
    cache_mark: Any = None
    marked: bool = False
    has_ticket: bool = False
    rejects: tuple[str, ...] = ()
    restarts: bool = False
    expires: bool = False
    held: bool = False
    needs_repair: bool = False
    programs_calls: tuple[str, ...] = ()
    needs_reasoning: bool = False


ORDINARY = Traits()


@dataclass(frozen=True, eq=False, slots=True)
class Message:
    """One message, counted.

    Attributes:
        identity: A fingerprint that is equal for messages that the model reads alike, whatever their key order.
        wording: A hash, for this process only, of all that is written from it. Unlike `identity` it takes in key
            order and markers. Both leave out cache breakpoints, so what a memo holds under them must have none.
        core: What is left of `size` without its pieces and its reasoning.
        line_checksums: For a system message, two bytes for each line.
        has_own_text: It has content besides retrieval.
        has_words: Some of that is text.
        files: Those that the person names as instructions in it, or that the model's command reads.
        lists_files: It is a user message that holds the text of some files.
        locked: It may not be dropped.
        script: Its `script_of`, for a model whose tokenizer is not known.
    """

    role: Role
    identity: bytes
    wording: int
    size: Size
    core: Size
    pieces: tuple[Piece, ...] = ()
    calls: tuple[Call, ...] = ()
    results: tuple[Result, ...] = ()
    line_checksums: bytes = b""
    has_own_text: bool = True
    has_words: bool = False
    appearance: Appearance = ""
    files: tuple[str, ...] = ()
    lists_files: bool = False
    locked: bool = False
    traits: Traits = ORDINARY
    script: tuple[str, float] | None = None

    def memory_bytes(self) -> int:
        """About how much memory it takes."""
        taken = 600 + len(self.line_checksums)
        for piece in self.pieces:
            taken += 500 + 550 * len(piece.chunks)
        links: tuple[Call | Result, ...] = (*self.calls, *self.results)
        return taken + sum(240 + len(each.id) + len(each.name) for each in links)

    def acknowledged_by(self, reply: "Message") -> bool:
        """Whether it is an agent's block of open files, which a made-up reply of a few words follows."""
        return self.lists_files and reply.is_plain_reply and reply.size.tokens <= _ACKNOWLEDGEMENT

    @property
    def is_plain_reply(self) -> bool:
        """Whether the model speaks in it and calls no tool."""
        return self.role == "model" and self.has_words and not self.calls
