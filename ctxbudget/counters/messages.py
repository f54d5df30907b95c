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
# Taking a span out of a text can change how its neighbours are tokenized.
_SEAM_TOKENS = 2


class Weigher:
    """Counts messages for one model and format. It is not shared between threads."""

    def __init__(self, fmt: Format, profile: Profile, detail: str | None = None) -> None:
        self.fmt, self.profile, self.tally = fmt, profile, Tally(profile, detail)

    def parts(self, parts: Iterable[Part], section: str) -> Weight:
        """The weight of some parts."""
        for part in parts:
            self.tally.part(part)
        return weigh(section, *self.tally.take())

    def turn(self, item: JSON, data: bytes, treatments: tuple[str, ...] = ()) -> Turn:
        """Count a message.

        Args:
            item: The message, in the provider's format.
            data: Its `dump`.
            treatments: For each call that it answers, `retrieval`, PROTECTED or "". Empty if all are "".
        """
        marked = MARKER_BYTES in data
        clean = markers.unmarked_json(item) if marked else item
        message = self.fmt.read(clean)
        canonical = self.fmt.canonical(clean)
        turn = Turn(message.role, digest(data if canonical is item else dump(canonical)), 0, 0, marked=marked)
        if self.fmt.breakpoint_key and self.fmt.breakpoint_key.encode() in data:
            turn.cache_mark = self.fmt.cache_mark(item)
        _describe(turn, message)
        turn.locked = PROTECTED in treatments or message.restarts

        self.tally.message(message)
        frame = "retrieval" if {*treatments} == {"retrieval"} else _SECTION.get(message.role, "history")
        turn.core = weigh(frame, *self.tally.take())
        originals = self.fmt.read(item).parts if marked else message.parts
        if message.role in ("user", "system") and (marked or any(part.kind == "source" for part in originals)):
            turn.spoken = any(map(_has_own_content, originals))
        pieces = self._add_parts(turn, message, originals if marked else [], treatments)
        turn.pieces = tuple(pieces)
        turn.weight = turn.core + turn.thinking
        for piece in pieces:
            turn.weight += piece.weight + sum(chunk.weight for chunk in piece.chunks)
        turn.special = bool(marked or turn.thinking or turn.loads or turn.restarts or turn.expires or turn.held)
        return turn

    def _add_parts(self, turn: Turn, message: Message, marked: list[Part], treatments: tuple[str, ...]) -> list[Piece]:
        """Add to the turn's core what cannot be cut from it, and give the rest as pieces."""
        host = "system" if message.role == "system" else "history"
        whole = "tool_results" if message.role == "results" and message.answers else host
        treatment = dict(zip(turn.answers, treatments, strict=False))
        originals = {part.path: part for part in marked if part.path}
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
        frame = self.parts([part], section)
        # Clearing a reference to a deferred tool would take its definition away from later calls of it.
        if treatment == PROTECTED or any(c.kind == "reference" and c.name != CITATIONS for c in part.children):
            return frame + self.parts(part.children, section)
        weight = self.parts([child for child in part.children if child.kind != "source"], section)
        chunks = [self._source(child) for child in part.children if child.kind == "source"]
        for child in original.children if original and treatment == "retrieval" else ():
            if child.kind == "text":
                weight = self._carve(child, weight, section, chunks, in_result=True)
        self._note_after(chunks, section)
        note = _note_weight(self.fmt, self.profile, notes.RESULT, section)
        pieces.append(Piece("result", section, weight, note, part.path, chunks=tuple(chunks)))
        return frame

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
            if mark == "retrieval":
                piece.stub = weigh(host, 0, min(_SEAM_TOKENS, most))
            else:
                piece.key = digest(dump(text))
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
    turn.restarts, turn.expires, turn.held = message.restarts, message.expires, message.held
    turn.calls = tuple([(part.id, part.name) for part in parts if part.kind == "call"])
    turn.answers = tuple(
        [(part.id, part.name) for part in parts if part.kind == "result"] + [(call, "") for call in message.answers]
    )
    turn.loads = tuple({c.name for part in parts for c in (part, *part.children) if c.kind == "reference"})
    if message.role == "system":
        lines = "\n".join(part.text for part in parts).split("\n", 2000)
        turn.outline = b"".join(zlib.crc32(dump(line)).to_bytes(4)[:2] for line in lines)
