"""Write the edits of one message: a form gives each piece's text, and the format puts that in place."""

from collections import defaultdict
from collections.abc import Callable, Mapping

from ctxbudget.budget.writing.texts import Texts, indexed, remembered
from ctxbudget.core import markers, notes
from ctxbudget.core.arguments import split_arguments, with_note
from ctxbudget.core.message import Piece
from ctxbudget.core.parts import JSON, Part, Path
from ctxbudget.core.size import Size
from ctxbudget.core.standing import appended_rules
from ctxbudget.core.tree import at
from ctxbudget.counters.pieces import SEAM_TOKENS
from ctxbudget.formats.edits import MessageEditor
from ctxbudget.formats.opaque import unmarked_json
from ctxbudget.policies.cuts import Edit
from ctxbudget.policies.forms.digests import Measure, arguments_digest, result_digest, shortened
from ctxbudget.policies.forms.rows import as_rows
from ctxbudget.policies.forms.selection import largest_that_fits
from ctxbudget.policies.forms.sizes import keeps_rules
from ctxbudget.policies.search.ranking import MIN_OF_BEST, search

_NAMED_ARGUMENTS = 40
"""Characters of the removed arguments' names that their note gives."""


class MessageWriter:
    """Makes the edits of one message."""

    def __init__(self, texts: Texts, index: int) -> None:
        self._texts, self._index, self._request = texts, index, texts.request
        self._item, self._parts = self._request.items[index], texts.parts(index)
        self._results, self._noted = (
            [part.path for part in self._parts if part.kind == "result" and part.path],
            set[Path](),
        )
        self._positions = {part.path: position for position, part in enumerate(self._parts)}
        self._editor = MessageEditor(self._request.fmt, self._item, self._parts, leaves_stubs=not texts.for_storing)

    def message(self, edits: Mapping[Piece, Edit], prefaces: Mapping[Path, str], *, without_thinking: bool) -> JSON:
        """The message with its edits made, text before the results at some paths, and its markers taken out."""
        editor = self._editor
        spans: dict[Path, dict[Piece, Edit]] = defaultdict(dict)
        for path, preface in prefaces.items():
            editor.preface(editor.part_at(path), preface)
        # A chunk without an action goes with the result around it.
        for piece, edit in ((piece, edit) for piece, edit in edits.items() if edit.action and piece.path):
            if piece.span is not None:
                spans[piece.path][piece] = edit
            elif piece.kind == "arguments":
                small = split_arguments(call := editor.part_at(piece.path)).small
                editor.replace_arguments(
                    with_note(call, small, "" if small is None else self.digest_of_call(piece, edit))
                )
            elif piece.kind == "chunk" and piece.stub:
                self._cut_source(piece, edit)
            elif piece.kind == "attachment":
                has_text = any(part.text for part in self._parts if part.block == piece.block)
                editor.replace_block(piece.path, notes.ATTACHMENT.format(self._ref(piece) * has_text))
            else:
                self._cut_part(piece, edit, prefaces.get(piece.path))
        for edits_of_text in spans.values():
            self._cut_spans(edits_of_text)
        for part in self._parts if without_thinking else ():
            if part.kind == "thinking" and part.block:
                editor.remove(part.block, notes.THINKING)
        item = editor.result()
        return (
            unmarked_json(item)
            if self._request.messages[self._index].traits.marked and not self._texts.for_storing
            else item
        )

    def carried(self, piece: Piece, edit: Edit | None) -> str:
        """The text of a piece that outlives the message."""
        text: str = at(self._item, piece.path)
        span = markers.Span(None, markers.unmarked(text)) if piece.span is None else markers.spans(text)[piece.span]
        return self._joined([self._cut_span(span, piece, edit) if edit else span])

    def is_free_text(self, arguments: Piece) -> bool:
        """Whether a call's input has no place for a note, which then has to head its result."""
        return split_arguments(self._editor.part_at(arguments.path)).small is None

    def digest_of_call(self, piece: Piece, edit: Edit) -> str:
        """The note on a call's large arguments, with excerpts from them."""
        call, counter = self._editor.part_at(piece.path), self._request.counter
        arguments, fields = split_arguments(call), (piece.size.tokens, self._ref(piece))
        large = {name: markers.unmarked(text) for name, text in arguments.large_texts().items()}
        if arguments.small is None:
            heading, end = notes.FREE_TEXT.format(*fields), f"\n{notes.FREE_TEXT_END}"
            return arguments_digest(heading, large, edit.size, lambda text: counter.text(text + end)) + end
        bare = counter.parts([with_note(call, arguments.small, "")], "history")

        def measure(text: str) -> Size:
            size = counter.parts([with_note(call, arguments.small, text)], "history")
            return Size.of("history", max(size.tokens - bare.tokens, 0), max(size.upper - bare.upper, 0))

        heading = notes.ARGUMENTS.format(", ".join(large)[:_NAMED_ARGUMENTS], *fields)
        return self._remembered(piece, edit, lambda: arguments_digest(heading, large, edit.size, measure))

    def _says_what_is_missing(self, dropped: Piece) -> bool:
        """Whether a piece leaves a note, as the first chunk that goes from a message or a result does."""
        owner = next((path for path in self._results if dropped.path[: len(path)] == path), ())
        is_first = dropped.kind == "chunk" and owner not in self._noted
        self._noted |= {owner} if is_first else set()
        return is_first

    def _ref(self, piece: Piece) -> str:
        return self._texts.ref_note(self._index, self._positions.get(piece.path))

    def _remembered(self, piece: Piece, edit: Edit, write: Callable[[], str]) -> str:
        context = self._texts.hash_of(self._index, self._index + 1)
        asked = self._texts.request.messages[edit.asked].wording if edit.asked else 0
        return remembered((context, piece.path, piece.span, piece.size, edit[:2], asked, self._ref(piece)), write, len)

    def _text(self, piece: Piece, edit: Edit, text: str, measure: Measure) -> str:
        """What takes the place of a piece's text."""
        # A span's neighbours may be tokenized differently around its new ends.
        size = edit.size - Size.of(piece.section, SEAM_TOKENS, SEAM_TOKENS) * (piece.span is not None)
        size -= piece.stub * (edit.action == "cleared")

        rules = appended_rules(text) if keeps_rules(piece, edit.size) else ""
        if rules and piece.rules:
            text, size = text.removesuffix(rules), size - piece.rules.size

        def write() -> str:
            if edit.action == "shortened":
                whole = as_rows(text) if piece.kind == "result" else text
                wanted = self._matching(whole, edit.asked) if edit.asked else []
                return shortened(whole, self._ref(piece), size, measure, wanted, is_models=piece.kind == "reply")
            fields = sum(each.size.tokens for each in (piece, *piece.chunks)), self._ref(piece)
            if piece.section == "retrieval":
                return notes.RESULT.format(*fields)
            return result_digest(text, fields, size, measure)

        return "" if edit.action == "dropped" else self._remembered(piece, edit, write) + rules

    def _matching(self, text: str, asked: int) -> list[range]:
        """Where the passages of a text stand that match a question, the best first."""
        passages = indexed(text)
        matches, spans = search([passages], self._texts.words(asked)), passages.spans()
        return [spans[match.number] for match in matches if match.score >= MIN_OF_BEST * matches[0].score]

    def _cut_part(self, piece: Piece, edit: Edit, preface: str | None) -> None:
        part, fmt = self._editor.part_at(piece.path), self._request.fmt

        def measure(text: str) -> Size:
            parts = fmt.result_parts(text) if part.kind == "result" else [Part(part.kind, text, name=part.name)]
            return self._request.counter.parts(parts, piece.section)

        if text := self._text(piece, edit, self._texts.result(part), measure):
            self._editor.replace(part, f"{preface}\n{text}" if preface else text)
        elif part in self._parts and piece.block and self._says_what_is_missing(piece):
            self._editor.replace_block(piece.block, notes.RETRIEVAL)
        else:  # A result with search results must hold nothing else, so there only the last leaves a note.
            self._editor.remove(piece.block or piece.path, notes.RETRIEVAL)

    def _cut_source(self, piece: Piece, edit: Edit) -> None:
        """A citable source keeps its opening, or else only its position."""
        fmt, path = self._request.fmt, piece.block or piece.path
        if edit.action != "shortened" or not (sources := fmt.sources):
            self._editor.remove(path, notes.RETRIEVAL)
            return
        block = unmarked_json(at(self._item, path))
        opening = largest_that_fits(
            lambda characters: sources.opening(block, int(characters), self._ref(piece)),
            lambda each: self._request.counter.parts(fmt.content(each, ()), piece.section),
            edit.size,
        )
        self._editor.put(path, opening)

    def _cut_span(self, span: markers.Span, piece: Piece, edit: Edit) -> markers.Span:
        return span._replace(text=self._text(piece, edit, span.text, self._request.counter.text))

    def _joined(self, spans: list[markers.Span]) -> str:
        return markers.joined(spans) if self._texts.for_storing else "".join(span.text for span in spans)

    def _cut_spans(self, edits: dict[Piece, Edit]) -> None:
        """Cut marked spans of one text."""
        first = next(iter(edits))
        spans = markers.spans(at(self._item, first.path))
        for piece, edit in edits.items():
            spans[piece.span or 0] = self._cut_span(spans[piece.span or 0], piece, edit)
        if any(edit.action == "dropped" and self._says_what_is_missing(piece) for piece, edit in edits.items()):
            last = max(number for number, span in enumerate(spans) if span.mark == "retrieval")
            spans.insert(last + 1, markers.Span(None, "\n" * bool(spans[last].text) + notes.RETRIEVAL))
        text = self._joined(spans)
        if not text.strip() and first.block:
            self._editor.remove(first.block, notes.RETRIEVAL)
        else:
            self._editor.replace_text(first.path, text if text.strip() or first.block == () else notes.RETRIEVAL)
