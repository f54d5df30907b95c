"""Count one message."""

import zlib
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from ctxbudget.core import markers
from ctxbudget.core.authorship import Appearance, appearance_of_model, appearance_of_user
from ctxbudget.core.message import ORDINARY, Message, Piece, Result, Traits
from ctxbudget.core.parts import CITATIONS, JSON, Content, Part, Role
from ctxbudget.core.recall import TICKET_START, name_among
from ctxbudget.core.size import NOTHING, Size
from ctxbudget.core.standing import files_in, instruction_files_in, lists_files
from ctxbudget.core.thrown_away import ADDED_TOOLS, rejected_by
from ctxbudget.core.tools import changes_something
from ctxbudget.core.tree import at, dump, fingerprint, obj
from ctxbudget.counters.pieces import PieceFinder, Treatment, last_chunk_leaves_note
from ctxbudget.counters.profile import Profile
from ctxbudget.counters.renderers import RENDERERS
from ctxbudget.counters.scripts import script_of
from ctxbudget.counters.tally import Tally
from ctxbudget.formats.base import Format
from ctxbudget.formats.opaque import unmarked_json

MARKER_BYTES = markers.PREFIX.encode()
_SECTION = {"system": "system", "results": "tool_results"}
_LINES_CHECKED = 2000
_LONGEST_READ = 300
"""Characters of a command that reads a file."""
_WORTH_COUNTING_AHEAD = 100
"""Characters."""


class MessageCounter:
    """Counts messages for one model and format. It is not shared between threads."""

    def __init__(self, fmt: Format, profile: Profile, detail: str | None = None) -> None:
        self.fmt, self.profile, self.tally = fmt, profile, Tally(profile)
        self.renderer = RENDERERS[profile.style](self.tally, detail)
        self._mark_keys = [key.encode() for key in fmt.breakpoint_keys]
        self._frames: dict[tuple[object, ...], Size] = {}

    def parts(self, parts: Iterable[Part], section: str) -> Size:
        """The size of some parts."""
        for part in parts:
            self.renderer.part(part)
        return self.tally.take(section)

    def text(self, text: str, section: str = "history") -> Size:
        """The size of plain text."""
        self.tally.text(text)
        return self.tally.take(section)

    def result_frame(self, result: Part, section: str) -> Size:
        """The size of what stands around a result's content."""
        if (shape := (section, result.name)) not in self._frames:
            self._frames[shape] = self.parts([result], section)
        return self._frames[shape]

    def count_ahead(self, contents: Iterable[Content]) -> None:
        """Count the longer texts of many messages in one go."""
        self.tally.count_ahead(
            self.renderer.text_of(part)
            for content in contents
            for outer in content.parts
            for part in outer.children or (outer,)
            if len(part.text) > _WORTH_COUNTING_AHEAD and part.kind in ("text", "data")
        )

    def message(self, item: JSON, data: bytes, content: Content, treatments: tuple[Treatment, ...] = ()) -> Message:
        """Count a message.

        Args:
            item: The message, in the provider's format.
            data: Its `dump`.
            content: Its parts.
            treatments: That of each of its results or, for a user message, its own. Empty if all are "".
        """
        fmt, marked = self.fmt, MARKER_BYTES in data
        clean = unmarked_json(item) if marked else item
        originals, content = content.parts, fmt.read(clean) if marked else content
        has_mark = any(key in data for key in self._mark_keys)
        canonical = fmt.canonical(item) if has_mark or b'"text":' in data else item
        loads = tuple(
            each.name for part in content.parts for each in part.children or (part,) if each.kind == "reference"
        )
        tools = [tool for part in content.parts if part.kind == "tools" for tool in part.value]
        has_own_text = True
        if content.role in ("user", "system") and (marked or any(part.kind == "source" for part in originals)):
            has_own_text = any(map(_is_own_content, originals))
        words = "\n".join(markers.own_words(part.text) for part in originals if part.kind == "text")
        appearance = _appearance(content.role, originals, words)
        finder = PieceFinder(self, content, originals if marked else [], treatments, appearance)
        core, thinking, pieces = finder.core, finder.thinking, finder.pieces
        pieces = last_chunk_leaves_note(pieces, "system" if content.role == "system" else "history")
        stubs = self._size_of_stubs(clean.get(fmt.content_key)) if CITATIONS in loads else NOTHING
        pieces = [self._with_stub(piece, clean) for piece in pieces] if stubs else pieces
        core += self._frame(content, retrieved=bool(treatments) and {*treatments} == {"retrieval"})
        sizes = [core, thinking, *[each.size for piece in pieces for each in (piece, *piece.chunks)]]
        cache_mark, traits = fmt.cache_mark(item) if has_mark else None, ORDINARY
        has_ticket = TICKET_START in data
        rejects = rejected_by(content) if any(tool.encode() in data for tool in ADDED_TOOLS) else ()
        if thinking or loads or tools or cache_mark or marked or has_ticket or rejects or content.is_unusual:
            flags = {
                name: getattr(content, name)
                for name in ("restarts", "expires", "held", "needs_repair", "programs_calls", "needs_reasoning")
            }
            traits = Traits(
                thinking=thinking,
                stubs=stubs,
                loads=loads,
                defines=tuple(tool.name for tool in tools),
                recall_tool=name_among(tools),
                cache_mark=cache_mark,
                marked=marked,
                has_ticket=has_ticket,
                rejects=rejects,
                **flags,
            )
        return Message(
            role=content.role,
            identity=fingerprint(dump(fmt.canonical(clean) if marked else canonical, sort_keys=True)),
            wording=hash((data if canonical is item else dump(canonical), treatments)),
            size=Size.total(sizes),
            core=core,
            pieces=tuple(pieces),
            calls=tuple(finder.calls),
            results=(*finder.results, *map(Result, content.answers)),
            line_checksums=_line_checksums(content) if content.role == "system" else b"",
            has_own_text=has_own_text,
            has_words=bool(words.strip()),
            files=_files(content.role, appearance, words),
            lists_files=content.role == "user" and lists_files(words),
            appearance=appearance,
            locked=content.restarts or _defines_tools(content),
            traits=traits,
            script=None if self.profile.known else script_of(content.parts),
        )

    def _size_of_stubs(self, content: Any) -> Size:
        """That of what would keep the positions of the citable sources in some content."""
        return self.parts(self.fmt.content(self.fmt.stubs_for(content), ()), "history")

    def _with_stub(self, piece: Piece, item: JSON) -> Piece:
        if piece.kind not in ("result", "attachment", "chunk") or piece.span is not None:
            return piece
        holder = at(item, piece.path[:-1])
        content = at(item, piece.block) if piece.block else obj(holder).get(str(piece.path[-1]))
        chunks = tuple(self._with_stub(chunk, item) for chunk in piece.chunks)
        return replace(piece, stub=self._size_of_stubs(content), chunks=chunks)

    def _frame(self, content: Content, *, retrieved: bool) -> Size:
        shape = (content.role, content.name, retrieved, *[part.kind for part in content.parts])
        if shape not in self._frames:
            self.renderer.message(content)
            self._frames[shape] = self.tally.take("retrieval" if retrieved else _SECTION.get(content.role, "history"))
        return self._frames[shape]


def _defines_tools(content: Content) -> bool:
    """A tool search's result is the only definition of its tools, which any later call may use."""
    return content.role == "results" and any(part.kind == "tools" and part.value for part in content.parts)


def _is_own_content(part: Part) -> bool:
    if part.kind != "text":
        return part.kind not in ("source", "reference")
    return any(mark != "retrieval" and text.strip() for mark, text, _ in markers.spans(part.text))


def _appearance(role: Role, parts: list[Part], words: str) -> Appearance:
    if role == "user":
        return appearance_of_user(words, has_media=any(part.kind == "media" for part in parts))
    only_talks = role == "model" and not any(part.kind == "call" for part in parts)
    return appearance_of_model(words) if only_talks else ""


def _files(role: Role, appearance: Appearance, words: str) -> tuple[str, ...]:
    if appearance == "closing command":
        command = words[-_LONGEST_READ:]
        return () if changes_something("", words) else files_in(command.rstrip("`\n ").rpartition("```")[2])
    return instruction_files_in(words) if role == "user" and not appearance.startswith("output") else ()


def _line_checksums(content: Content) -> bytes:
    lines = "\n".join(part.text for part in content.parts).split("\n", _LINES_CHECKED)
    return b"".join(zlib.crc32(dump(line)).to_bytes(4)[:2] for line in lines)
