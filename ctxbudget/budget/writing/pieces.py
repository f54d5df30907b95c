"""Cut the pieces of one message: each reducer writes its text, and the format puts that in place."""

from collections import defaultdict
from collections.abc import Callable

from ctxbudget.budget.writing.texts import Texts, remembered
from ctxbudget.core import markers
from ctxbudget.core.arguments import split_arguments, with_note
from ctxbudget.core.message import Piece
from ctxbudget.core.parts import JSON, Part, Path
from ctxbudget.core.size import Size
from ctxbudget.core.tree import at
from ctxbudget.counters.pieces import SEAM_TOKENS
from ctxbudget.formats.edits import MessageEditor
from ctxbudget.policies import notes
from ctxbudget.policies.draft import Edit
from ctxbudget.policies.reducers import REDUCERS
from ctxbudget.policies.reducers.base import Original
from ctxbudget.policies.shortening import shorten


class PieceCutter:
    """Makes the edits of one message."""

    def __init__(self, texts: Texts, index: int) -> None:
        self._texts, self._index, self._request = texts, index, texts.request
        self._parts = texts.parts(index)
        self._positions = {part.path: position for position, part in enumerate(self._parts)}

    def message(self, edits: dict[Piece, Edit], *, without_thinking: bool) -> JSON:
        """The message with its edits made and its markers taken out."""
        editor = MessageEditor(self._request.fmt, self._request.items[self._index], self._parts)
        spans: dict[Path, dict[Piece, Edit]] = defaultdict(dict)
        # A chunk without an action goes with the result around it.
        for piece, edit in ((piece, edit) for piece, edit in edits.items() if edit.action and piece.path):
            if piece.span is not None:
                spans[piece.path][piece] = edit
            elif piece.kind == "arguments":
                self._cut_arguments(editor, piece, edit)
            elif piece.kind == "attachment":
                text = "".join(part.text for part in self._parts if part.block == piece.block)
                editor.replace_block(piece.path, self._text(piece, edit, text, self._request.counter.text))
            else:
                self._cut_part(editor, piece, edit)
        for edits_of_text in spans.values():
            self._cut_spans(editor, edits_of_text)
        for part in self._parts if without_thinking else ():
            if part.kind == "thinking" and part.block:
                editor.remove(part.block, notes.THINKING)
        item = editor.result()
        return markers.unmarked_json(item) if self._request.messages[self._index].traits.marked else item

    def carried(self, piece: Piece, edit: Edit | None) -> str:
        """The text of a piece that outlives the message."""
        text: str = at(self._request.items[self._index], piece.path)
        text = markers.unmarked(text) if piece.span is None else markers.spans(text)[piece.span].text
        if edit is None or edit.action == "dropped":
            return "" if edit else text
        return self._text(piece, edit, text, self._request.counter.text)

    def _text(self, piece: Piece, edit: Edit, text: str, measure: Callable[[str], Size], label: str = "") -> str:
        """What takes the place of a piece's text."""
        texts, index = self._texts, self._index
        if edit.action == "dropped":
            return ""
        ref = texts.ref_note(index, self._positions.get(piece.path))
        # A span's neighbours may be tokenized differently around its new ends.
        size = edit.size - Size.of(piece.section, SEAM_TOKENS, SEAM_TOKENS) * (piece.span is not None)

        def write() -> str:
            if edit.action == "shortened":
                return shorten(text, piece.size.tokens - size.tokens, size, measure, ref)
            original = Original(piece, text, measure, ref, texts.used_after(index, edit.call), label)
            return REDUCERS[piece.kind].write(original, size)

        context = texts.context_of(index, edit.call), self._request.counter.context
        return remembered((*context, piece.path, piece.span, piece.size, edit.action, size, ref), write, len)

    def _cut_part(self, editor: MessageEditor, piece: Piece, edit: Edit) -> None:
        part, fmt = editor.part_at(piece.path), self._request.fmt

        def measure(text: str) -> Size:
            parts = fmt.result_parts(text) if part.kind == "result" else [Part(part.kind, text, name=part.name)]
            return self._request.counter.parts(parts, piece.section)

        if text := self._text(piece, edit, markers.unmarked(part.whole_text()), measure):
            editor.replace(part, text)
        else:
            editor.remove(piece.block or piece.path, notes.RETRIEVAL)

    def _cut_arguments(self, editor: MessageEditor, piece: Piece, edit: Edit) -> None:
        call, counter = editor.part_at(piece.path), self._request.counter
        arguments = split_arguments(call)
        bare = counter.parts([with_note(call, arguments.small, "")], "history")

        def measure(text: str) -> Size:
            size = counter.parts([with_note(call, arguments.small, text)], "history")
            return Size.of("history", max(size.tokens - bare.tokens, 0), max(size.upper - bare.upper, 0))

        note = self._text(piece, edit, markers.unmarked(arguments.large_text()), measure, ", ".join(arguments.large))
        editor.replace_arguments(with_note(call, arguments.small, note))

    def _cut_spans(self, editor: MessageEditor, edits: dict[Piece, Edit]) -> None:
        """Cut marked spans of one text."""
        first = next(iter(edits))
        texts = [span.text for span in markers.spans(at(self._request.items[self._index], first.path))]
        for piece, edit in edits.items():
            texts[piece.span or 0] = self._text(piece, edit, texts[piece.span or 0], self._request.counter.text)
        text = "".join(texts)
        if not text.strip() and first.block:
            editor.remove(first.block, notes.RETRIEVAL)
        else:
            editor.replace_text(first.path, text if text.strip() or first.block == () else notes.RETRIEVAL)
