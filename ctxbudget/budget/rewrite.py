"""Write a draft's cuts into the provider's own messages. What is not cut is shared, never copied or changed."""

import bisect
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from ctxbudget import markers
from ctxbudget.counters.local import Counted
from ctxbudget.formats.base import Placed
from ctxbudget.formats.parts import JSON, Part, Path
from ctxbudget.formats.tree import REMOVE, at, obj, replaced
from ctxbudget.lru import Cache
from ctxbudget.policies import notes, weights
from ctxbudget.policies.conversation import Unit
from ctxbudget.policies.draft import DROPPED, HIDDEN, Draft, Edit
from ctxbudget.policies.turns import Piece
from ctxbudget.policies.weights import Weight

_kept_lengths: Cache[int] = Cache(1 << 20)


def shortened(text: str, length: int, missing: int) -> str:
    """The start and end of a text, `length` characters in all, around a note of the tokens that are missing."""
    head = length * 3 // 5
    return text[:head] + notes.SHORTENED.format(missing) + text[len(text) - (length - head) :]


def longest_that_fits(text: str, missing: int, size: Weight, weigh: Callable[[str], Weight]) -> int:
    """How many characters of a text `shortened` can keep within a weight, to within a few percent."""
    length, best = min(len(text), weights.tokens(size) * 4), 0
    for attempt in range(24):
        found = weigh(shortened(text, length, missing))
        share = min(
            weights.tokens(size) / max(weights.tokens(found), 1), weights.upper(size) / max(weights.upper(found), 1)
        )
        if share >= 1:
            best = max(best, length)
            if share < 1.02 or length == len(text) or attempt > 4:
                break
        elif length <= best:
            break
        length = min(int(length * share * (0.995 if attempt < 6 else 0.8)), len(text))
    return best


class Rewriter:
    """Turns one draft into the items to send."""

    def __init__(self, counted: Counted, draft: Draft) -> None:
        self.counted, self.draft, self.fmt = counted, draft, counted.fmt

    def placed(self, summary: str | None) -> list[Placed]:
        """The items in order, with a note in each gap. The last gap gets the summary."""
        draft, conversation, absent = self.draft, self.counted.conversation, self.draft.absent
        items, turns = list(self.counted.items), self.counted.turns
        for index, edits in draft.edits.items():
            if absent[index] == DROPPED:
                continue
            for piece, edit in edits.items():
                if edit.action != "cleared" or turns[index].cache_mark or piece.chunks:
                    items[index] = self._edited(index, edits)
                    break
                items[index] = replaced(items[index], piece.path, self.fmt.result_content(notes.RESULT))
        for index in draft.unsigned:
            if not absent[index]:
                items[index] = self._without_thinking(items[index])
        for index in conversation.marked:
            if absent[index] != DROPPED:
                items[index] = markers.unmarked_json(items[index])
        # A system message that is no longer shown goes with the reply that followed it.
        placed: list[Placed] = [
            (index, item)
            for index, item in enumerate(items)
            if not absent[index] or (absent[index] == HIDDEN and absent[index + 1] != DROPPED)
        ]
        gaps = list(draft.gaps())
        places = [bisect.bisect_left(placed, start, key=lambda each: each[0] or 0) for start, _ in gaps]
        for number in reversed(range(len(gaps))):
            note = self._note(gaps[number][1], summary if number == len(gaps) - 1 else None)
            placed.insert(places[number], (None, note))
        return self.fmt.repair(self.counted.items, placed) if conversation.delicate else placed

    def _note(self, units: list[Unit], summary: str | None) -> JSON:
        start, end = units[0].start, units[-1].end
        texts = [notes.SUMMARY.format(summary) if summary else notes.HISTORY]
        for index, piece in self.draft.carried:
            if start <= index < end and piece.span is not None:
                texts.append(markers.spans(at(self.counted.items[index], piece.path))[piece.span].text)
        turns, absent = self.counted.turns, self.draft.absent
        marks = (turns[i].cache_mark for i in range(start, end) if turns[i].cache_mark and absent[i] == DROPPED)
        return self.fmt.note(markers.unmarked("\n\n".join(texts)), next(marks, None))

    def _edited(self, index: int, edits: dict[Piece, Edit]) -> JSON:
        item: JSON = self.counted.items[index]
        by_text: dict[Path, list[Piece]] = defaultdict(list)
        for piece in edits:
            by_text[piece.path].append(piece)
        # From the end and from the inside, so that removing a block moves no path that is still to be used.
        for path in sorted(by_text, reverse=True):
            piece = by_text[path][0]
            if piece.kind == "result":
                item = self._cut_result(index, item, piece, edits[piece])
            elif piece.span is not None:
                item = self._cut_spans(index, item, {each: edits[each] for each in by_text[path]})
            elif edits[piece].action == "shortened":
                item = self._shorten_source(index, item, piece, edits[piece])
            else:
                item = self._remove(item, piece.block or path, notes.RETRIEVAL)
        return item

    def _cut_result(self, index: int, item: JSON, piece: Piece, edit: Edit) -> JSON:
        text = notes.RESULT
        if edit.action == "shortened":
            result = self._part_at(item, piece.path)
            whole = "\n".join(child.text for child in result.children if child.text and child.block != ())
            text = self._shorten(index, piece, edit, markers.unmarked(whole), self.fmt.result_parts)
        mark = self.counted.turns[index].cache_mark and self.fmt.cache_mark(
            obj(at(item, piece.path[:-1])).get(str(piece.path[-1]))
        )
        return replaced(item, piece.path, self.fmt.result_content(text, mark))

    def _part_at(self, item: JSON, path: Path) -> Part:
        return next(c for part in self.fmt.read(item).parts for c in (part, *part.children) if c.path == path)

    def _cut_spans(self, index: int, item: JSON, edits: dict[Piece, Edit]) -> JSON:
        first = next(iter(edits))
        texts = [span.text for span in markers.spans(at(item, first.path))]
        for piece, edit in edits.items():
            whole = texts[piece.span or 0]
            kept = edit.action == "shortened" and self._shorten(index, piece, edit, whole, lambda t: [Part("text", t)])
            texts[piece.span or 0] = kept or ""
        text = "".join(texts)
        if not text.strip() and first.block:
            return self._remove(item, first.block, notes.RETRIEVAL)
        return replaced(item, first.path, text if text.strip() or first.block == () else notes.RETRIEVAL)

    def _shorten_source(self, index: int, item: JSON, piece: Piece, edit: Edit) -> JSON:
        source = self._part_at(item, piece.path)
        text = self._shorten(index, piece, edit, source.text, lambda t: [Part("source", t, name=source.name)])
        return replaced(item, piece.path, [self.fmt.text_block(text)])

    def _shorten(self, index: int, piece: Piece, edit: Edit, text: str, parts: Callable[[str], list[Part]]) -> str:
        # A chunk's neighbours may be tokenized differently around its new ends.
        size = edit.weight - weights.weigh(piece.section, 2, 2) * (piece.span is not None)
        missing = weights.tokens(piece.weight) - weights.tokens(size)
        key = self.counted.turns[index].identity, self.counted.profile.key, piece.path, piece.span, size
        if (length := _kept_lengths.get(key)) is None:
            length = longest_that_fits(
                text, missing, size, lambda t: self.counted.weigher.parts(parts(t), piece.section)
            )
            _kept_lengths.put(key, length, 300)
        return shortened(text, length, missing)

    def _without_thinking(self, item: JSON) -> JSON:
        for part in reversed(self.fmt.read(item).parts):
            if part.kind == "thinking" and part.block:
                item = self._remove(item, part.block, notes.THINKING)
        return item

    def _remove(self, item: JSON, block: Path, note: str) -> JSON:
        """Take a block out of its list. A neighbour inherits its cache breakpoint; the last block leaves a note."""
        siblings, position = at(item, block[:-1]), int(block[-1])
        mark: dict[Any, Any] = (
            {self.fmt.breakpoint_key: found} if (found := self.fmt.cache_mark(siblings[position])) else {}
        )
        if len(siblings) == 1:
            return replaced(item, block, self.fmt.text_block(note) | mark)
        heir = position - 1 if position else 1
        if mark and isinstance(siblings[heir], dict):
            item = replaced(
                item, (*block[:-1], heir), siblings[heir] | mark if position == 0 else mark | siblings[heir]
            )
        return replaced(item, block, REMOVE)
