"""Count one message into a `Turn`, and find the pieces of it that can be cut."""

import functools
import zlib
from collections.abc import Iterable

from ctxbudget import markers
from ctxbudget.counters.framing import Tally
from ctxbudget.counters.profile import Profile
from ctxbudget.formats.base import Format
from ctxbudget.formats.parts import CITATIONS, JSON, Message, Part
from ctxbudget.formats.tree import digest, dump
from ctxbudget.policies import notes, weights
from ctxbudget.policies.turns import Piece, Turn
from ctxbudget.policies.weights import Weight, weigh

PROTECTED = "protected"
MARKER_BYTES = markers.PREFIX.encode()
_SECTION = {"system": "system", "results": "tool_results"}
# Taking a span out of a text can change how its neighbours are tokenized. That is allowed for in the first
# chunks of a message; over many, the changes cancel out, and the recount of what is sent has the last word.
_SEAM_TOKENS, _SEAMS = 2, 40


class Weigher:
    """Counts messages for one model and format. It is not shared between threads."""

    def __init__(self, fmt: Format, profile: Profile, detail: str | None = None) -> None:
        self.fmt, self.profile, self.tally = fmt, profile, Tally(profile, detail)
        self._mark_key = (fmt.breakpoint_key or "").encode()
        self._frames: dict[tuple[object, ...], Weight] = {}

    def parts(self, parts: Iterable[Part], section: str) -> Weight:
        """The weight of some parts."""
        for part in parts:
            self.tally.part(part)
        return weigh(section, *self.tally.take())

    def turn(self, item: JSON, data: bytes, message: Message, treatments: tuple[str, ...] = ()) -> Turn:
        """Count a message.

        Args:
            item: The message, in the provider's format.
            data: Its `dump`.
            message: Its parts.
            treatments: For each call that it answers, `retrieval`, PROTECTED or "". Empty if all are "".
        """
        fmt, marked = self.fmt, MARKER_BYTES in data
        clean = markers.unmarked_json(item) if marked else item
        originals, message = message.parts, fmt.read(clean) if marked else message
        has_mark = bool(self._mark_key) and self._mark_key in data
        canonical = fmt.canonical(clean) if has_mark or b'"text":' in data else clean
        turn = Turn(message.role, digest(data if canonical is item else dump(canonical)), 0, 0)
        if has_mark:
            turn.cache_mark = fmt.cache_mark(item)
        _describe(turn, message)
        turn.marked, turn.locked = marked, message.restarts or PROTECTED in treatments
        turn.core = self._frame(message, retrieved=bool(treatments) and {*treatments} == {"retrieval"})
        if message.role in ("user", "system") and (marked or any(part.kind == "source" for part in originals)):
            turn.spoken = any(map(_has_own_content, originals))
        turn.pieces = tuple(self._add_parts(turn, message, originals if marked else [], treatments))
        turn.weight = turn.core + turn.thinking
        for piece in turn.pieces:
            turn.weight += piece.weight
            for chunk in piece.chunks:
                turn.weight += chunk.weight
        turn.special = marked or bool(turn.thinking or turn.loads or message.flagged)
        return turn

    def _frame(self, message: Message, *, retrieved: bool) -> Weight:
        shape = (message.role, message.name, retrieved, *[part.kind for part in message.parts])
        if shape not in self._frames:
            self.tally.message(message)
            section = "retrieval" if retrieved else _SECTION.get(message.role, "history")
            self._frames[shape] = weigh(section, *self.tally.take())
        return self._frames[shape]

    def _add_parts(self, turn: Turn, message: Message, marked: list[Part], treatments: tuple[str, ...]) -> list[Piece]:
        """Add to the turn's core what cannot be cut from it, and give the rest as pieces."""
        host = "system" if message.role == "system" else "history"
        whole = "tool_results" if message.role == "results" and message.answers else host
        treatment = dict(zip(turn.answers, treatments, strict=True)) if treatments else {}
        originals = {part.path: part for part in marked if part.path} if marked else {}
        pieces: list[Piece] = []
        for part in message.parts:
            if part.kind == "result":
                how = treatment.get((part.id, part.name), "")
                turn.core += self._result(part, originals.get(part.path), how, pieces)
            elif part.kind == "source":
                pieces.append(self._source(part))
            elif part.kind == "thinking" and message.role == "model":
                turn.thinking += self.parts([part], "history")
            else:
                weight = self.parts([part], "tools" if part.kind == "tools" else whole)
                if part.kind == "text" and part.path in originals and message.role != "model" and whole == host:
                    weight = self._carve(originals[part.path], weight, host, pieces, in_result=False)
                turn.core += weight
        if not turn.spoken:
            self._note_after([piece for piece in pieces if piece.kind == "chunk"], host)
        return pieces

    def _source(self, part: Part) -> Piece:
        return Piece("chunk", "retrieval", self.parts([part], "retrieval"), path=part.path, block=part.block)

    def _result(self, part: Part, original: Part | None, treatment: str, pieces: list[Piece]) -> Weight:
        """Add a tool result to `pieces`, and give the weight of what must stay of it."""
        section = "retrieval" if treatment == "retrieval" else "tool_results"
        if (shape := (section, part.name)) not in self._frames:
            self._frames[shape] = self.parts([part], section)
        chunks, kept = [], treatment == PROTECTED
        for child in part.children:
            if child.kind == "source":
                chunks.append(self._source(child))
            # Clearing a reference to a deferred tool would take its definition away from later calls of it.
            kept |= child.kind == "reference" and child.name != CITATIONS
        if kept:
            return self._frames[shape] + self.parts(part.children, section)
        weight = self.parts([c for c in part.children if c.kind != "source"] if chunks else part.children, section)
        for child in original.children if original and treatment == "retrieval" else ():
            if child.kind == "text":
                weight = self._carve(child, weight, section, chunks, in_result=True)
        self._note_after(chunks, section)
        note = _note_weight(self.fmt, self.profile, notes.RESULT, section)
        pieces.append(Piece("result", section, weight, note, part.path, chunks=tuple(chunks)))
        return self._frames[shape]

    def _note_after(self, chunks: list[Piece], section: str) -> None:
        """Content cannot be left empty, so the chunk that goes last leaves a note."""
        if chunks:
            best = max(chunks, key=lambda chunk: float("-inf") if chunk.score is None else chunk.score)
            best.stub += _note_weight(self.fmt, self.profile, notes.RETRIEVAL, section)

    def _carve(self, part: Part, weight: Weight, host: str, pieces: list[Piece], *, in_result: bool) -> Weight:
        """Move marked spans out of the weight of the text that holds them. The total stays what was counted."""
        tokens, upper = weights.tokens(weight), weights.upper(weight)
        for number, (mark, text, score) in enumerate(markers.spans(part.text)):
            if mark is None or (in_result and mark != "retrieval"):
                continue
            self.tally.text(text)
            own, most = self.tally.take()
            own = min(own, tokens)
            most = max(min(most, upper - tokens + own), own)
            tokens, upper = tokens - own, upper - most
            section = "system" if mark == "pinned" else mark
            piece = Piece("chunk" if mark == "retrieval" else mark, section, weigh(section, own, most))
            piece.path, piece.block, piece.span, piece.score = part.path, part.block, number, score
            if mark != "retrieval":
                piece.key = digest(dump(text))
            elif len(pieces) < _SEAMS:
                piece.stub = weigh(host, 0, min(_SEAM_TOKENS, most))
            pieces.append(piece)
        return weigh(host, tokens, upper)


@functools.lru_cache(maxsize=512)
def _note_weight(fmt: Format, profile: Profile, text: str, section: str) -> Weight:
    return Weigher(fmt, profile).parts(fmt.result_parts(text), section)


def _has_own_content(part: Part) -> bool:
    if part.kind != "text":
        return part.kind not in ("source", "reference")
    return any(mark != "retrieval" and text.strip() for mark, text, _ in markers.spans(part.text))


def _describe(turn: Turn, message: Message) -> None:
    """Copy onto a turn what is known of its message without counting."""
    parts = message.parts
    calls, answers, loads = [], [], []
    for part in parts:
        if part.kind == "call":
            calls.append((part.id, part.name))
        elif part.kind == "result":
            answers.append((part.id, part.name))
        for child in part.children or (part,):
            if child.kind == "reference":
                loads.append(child.name)
    for call in message.answers:
        answers.append((call, ""))
    turn.calls, turn.answers, turn.loads = tuple(calls), tuple(answers), tuple(loads)
    if message.flagged:
        turn.restarts, turn.expires, turn.held = message.restarts, message.expires, message.held
        turn.delicate = message.delicate
    if message.role == "system":
        lines = "\n".join(part.text for part in parts).split("\n", 2000)
        turn.outline = b"".join(zlib.crc32(dump(line)).to_bytes(4)[:2] for line in lines)
