"""Divide a message into the pieces that can be cut, its reasoning, and the core that is left."""

import zlib
from dataclasses import replace
from typing import Literal, Protocol

from ctxbudget.core import markers
from ctxbudget.core.arguments import LARGE, OMITTED_KEY, split_arguments, with_note
from ctxbudget.core.authorship import Appearance, is_reminder, pattern_of
from ctxbudget.core.message import Call, Piece, Result
from ctxbudget.core.own_notes import has_recap, is_cut_result
from ctxbudget.core.parts import ALL_OR_TEXT, CITATIONS, DOCUMENT, FAILED, RUNNING, Content, Part, Path
from ctxbudget.core.size import NOTHING, Size
from ctxbudget.core.standing import appended_rules, files_in, is_rules
from ctxbudget.core.tools import changes_something, ends_in_failure, is_one_line, points_back, purpose_of, target_of
from ctxbudget.core.tree import as_text, dump, fingerprint

Treatment = Literal["", "retrieval", "unread", "tool output"]
"""What the rest of a conversation says about a result: it is `retrieval`, or it goes to a program and is `unread` by
the model. A user message may be `tool output`, which can pin nothing."""
# Taking a span out of a text can change how its neighbours are tokenized. That is allowed for in the first
# chunks of a message; over many, the changes cancel out, and the recount of what is sent has the last word.
SEAM_TOKENS, _SEAMS = 2, 40
_LONG_WORDS = 300
"""Characters from which a user message's text is worth being a piece. Shorter text stays or goes with its message."""
_LONG_REPLY = 1500
_OUTPUT = ("output tag", "output label")
"""The appearances of a user message that is surely what a command returned."""


class _Counter(Protocol):
    def parts(self, parts: list[Part], section: str) -> Size: ...
    def text(self, text: str) -> Size: ...
    def result_frame(self, result: Part, section: str) -> Size: ...


class PieceFinder:
    """Counts the parts of one message into `core`, `thinking` and `pieces`, and lists its `calls` and `results`.

    Args:
        content: The message without its markers.
        marked: Its parts with their markers, if it has any.
    """

    def __init__(
        self,
        counter: _Counter,
        content: Content,
        marked: list[Part],
        treatments: tuple[Treatment, ...],
        appearance: Appearance,
    ) -> None:
        self._counter, self._role, self._appearance = counter, content.role, appearance
        self._marked = {part.path: part for part in marked if part.path}
        self._host = "system" if content.role == "system" else "history"
        self._is_tool_output, remaining = "tool output" in treatments, iter(treatments)
        self.core = self.thinking = NOTHING
        self.pieces: list[Piece] = []
        self.calls: list[Call] = []
        self.results: list[Result] = []
        section = "tool_results" if content.role == "results" and content.answers else self._host
        attachments = self._attachments(content.parts) if section == "history" and content.role != "model" else {}
        for position, part in enumerate(content.parts):
            if part.kind == "result":
                self._result(part, position, next(remaining, ""))
            elif part.kind == "source":
                self.pieces.append(self._source(part))
            elif part.kind == "thinking" and content.role == "model":
                self.thinking += counter.parts([part], "history")
            elif part.kind == "call":
                self._call(part, position)
            elif content.role == "model" and part.kind == "text" and part.path and len(part.text) >= _LONG_REPLY:
                self.pieces.append(Piece("reply", "history", counter.parts([part], "history"), part.path, part.block))
            elif part.kind == "text" and content.role != "model" and section == self._host:
                self._text(part)
            elif part.block not in attachments:
                self.core += counter.parts([part], "tools" if part.kind == "tools" else section)
        for block, parts in attachments.items():
            self._attachment(block or (), parts)

    def _attachment(self, block: Path, parts: list[Part]) -> None:
        """A document with marked text is retrieval. One that can be cited is a single chunk, so its offsets hold."""
        marked = [self._marked[part.path] for part in parts if part.path in self._marked]
        scores = [span.score for part in marked for span in markers.spans(part.text) if span.mark == "retrieval"]
        size = self._counter.parts(parts, "history")
        if not scores:
            self.pieces.append(Piece("attachment", "history", size, block, block))
        elif any(part.name == CITATIONS for part in parts):
            score = max((each for each in scores if each is not None), default=None)
            self.pieces.append(
                Piece("chunk", "retrieval", size.moved_to("retrieval"), block, block, score=score, is_marked=True)
            )
        else:
            for part in marked:
                size = self._spans(part, size, "history", self.pieces, ("retrieval",))
            self.core += size

    @staticmethod
    def _attachments(parts: list[Part]) -> dict[Path | None, list[Part]]:
        """The parts of each block that holds media or a document."""
        blocks: dict[Path | None, list[Part]] = {
            part.block: [] for part in parts if part.block and (part.kind == "media" or part.value == DOCUMENT)
        }
        for part in parts if blocks else ():
            blocks.get(part.block, []).append(part)
        return blocks

    def _source(self, part: Part) -> Piece:
        return Piece("chunk", "retrieval", self._counter.parts([part], "retrieval"), part.path, part.block)

    def _call(self, call: Part, position: int) -> None:
        size, piece = self._counter.parts([call], "history"), None
        if call.path and len(call.text) >= LARGE and (arguments := split_arguments(call)).large.keys() - {OMITTED_KEY}:
            size, large = _divide(size, self._counter.parts([with_note(call, arguments.small, "")], "history"))
            self.pieces.append(piece := Piece("arguments", "history", large, call.path))
        self.core += size
        subject, target = (
            zlib.crc32(f"{call.name} {text}".encode(errors="replace")) for text in (call.text, target_of(call.text))
        )
        purpose, changes = purpose_of(call.name, call.text), changes_something(call.name, call.text)
        self.calls.append(
            Call(call.id, call.name, position, subject, target, purpose, piece, changes, files_in(call.text))
        )

    def _result(self, part: Part, position: int, treatment: Treatment) -> None:
        section = "retrieval" if treatment == "retrieval" else "tool_results"
        if treatment == "unread":
            self.results.append(Result(part.id, part.name))
            return
        self.core += self._counter.result_frame(part, section)
        text, piece = part.whole_text(), None
        # Clearing a reference to a deferred tool would take its definition away from later calls of it.
        if not part.path or any(c.kind == "reference" and c.name != CITATIONS for c in part.children):
            self.core += self._counter.parts(list(part.children), section)
        else:
            chunks = [self._source(child) for child in part.children if child.kind == "source"]
            size = self._counter.parts([child for child in part.children if child.kind != "source"], section)
            marked = self._marked.get(part.path) if treatment == "retrieval" else None
            for child in marked.children if marked else ():
                if child.kind == "text":
                    size = self._spans(child, size, section, chunks, ("retrieval",))
            inner, failed = last_chunk_leaves_note(chunks, section), part.value == FAILED or ends_in_failure(text)
            piece = Piece(
                "result",
                section,
                size,
                part.path,
                chunks=tuple(inner),
                failed=failed,
                is_one_line=is_one_line(text),
                is_cut=is_cut_result(text),
                has_recap=has_recap(text),
                takes_preface=part.value != ALL_OR_TEXT and not chunks and self._role != "model",
                rules=None if chunks else self._appended_rules(text, section),
                stub=self._counter.text(as_text(part.required)).moved_to(section) if part.required else NOTHING,
            )
            self.pieces.append(piece)
        checksum = hash((text, *[child.value.data or part.id for child in part.children if child.kind == "media"]))
        is_final = part.value != RUNNING
        self.results.append(Result(part.id, part.name, position, piece, is_final, points_back(text), checksum))

    def _appended_rules(self, result: str, section: str) -> Piece | None:
        if not (rules := appended_rules(result)):
            return None
        return Piece("words", section, self._counter.text(rules).moved_to(section), key=fingerprint(dump(rules)))

    def _text(self, part: Part) -> None:
        size = self._counter.parts([part], self._host)
        if (marked := self._marked.get(part.path)) and markers.PREFIX in marked.text:
            size = self._spans(marked, size, self._host, self.pieces, ("retrieval", "memory", "pinned", None))
        elif self._is_piece(part.text):
            is_agents = self._appearance == "attachment" or is_reminder(part.text)
            key = fingerprint(dump(pattern_of(part.text))) if is_agents else b""
            failed = bool(self._appearance) and ends_in_failure(part.text)
            self.pieces.append(
                Piece(
                    "words",
                    "history",
                    size,
                    part.path,
                    part.block,
                    key=key,
                    failed=failed,
                    is_cut=is_cut_result(part.text),
                    stands=fingerprint(dump(part.text)) if is_rules(part.text) else b"",
                    rules=self._appended_rules(part.text, "history") if self._appearance in _OUTPUT else None,
                )
            )
            return
        self.core += size

    def _is_piece(self, words: str) -> bool:
        """Words beside a result or a screenshot are one however short, as they have to outlive their message."""
        outlives = self._role == "results" or self._appearance in ("attachment", "reminder")
        if self._appearance == "summary":  # It stays or goes whole.
            return False
        return (
            self._role != "system"
            and bool(words.strip())
            and (outlives or len(words) >= _LONG_WORDS or is_rules(words))
        )

    def _spans(self, part: Part, size: Size, host: str, pieces: list[Piece], marks: tuple[str | None, ...]) -> Size:
        """Make pieces of a text's spans, and give what is left of its size. The total stays what was counted."""
        spans = list(enumerate(markers.spans(part.text)))
        # Marked spans first, so that it is they whose sizes are exact.
        for number, (mark, text, score) in sorted(spans, key=lambda span: span[1].mark is None):
            mark = None if self._is_tool_output and mark != "retrieval" else mark
            if mark not in marks or (mark is None and not self._is_piece(text)):
                continue
            section = {"pinned": "system", None: "history"}.get(mark, mark or "")
            alone = self._counter.text(text)
            # A document's bound is wider than that of plain text, and must go with its text when that is cut.
            own, size = _divide(size, size.shrunk_to("history", alone.tokens) if part.value == DOCUMENT else alone)
            place = section, own.moved_to(section), part.path, part.block, number, score
            if mark == "retrieval":
                seam = Size.of(host, 0, min(SEAM_TOKENS, own.upper)) if len(pieces) < _SEAMS else NOTHING
                pieces.append(Piece("chunk", *place, seam=seam, is_marked=True))
            else:
                key = fingerprint(dump(text)) if mark else b""
                pieces.append(Piece(mark or "words", *place, key=key, is_marked=bool(mark)))
        return size.moved_to(host)


def _divide(whole: Size, part: Size) -> tuple[Size, Size]:
    """A part of a size that was counted on its own, held within the whole, and the rest. Both are history."""
    tokens = min(part.tokens, whole.tokens)
    upper = max(min(part.upper, whole.upper - whole.tokens + tokens), tokens)
    return Size.of("history", tokens, upper), Size.of("history", whole.tokens - tokens, whole.upper - upper)


def last_chunk_leaves_note(pieces: list[Piece], section: str) -> list[Piece]:
    """A message whose chunks are cut says so once. The size of that note is counted with the best, which goes last."""
    chunks = [piece for piece in pieces if piece.kind == "chunk"]
    if not chunks:
        return pieces
    best = max(chunks, key=lambda chunk: float("-inf") if chunk.score is None else chunk.score)
    return [replace(piece, note_section=section) if piece is best else piece for piece in pieces]
