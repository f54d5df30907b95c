"""Put new text in the place of parts of one message. What is not replaced is shared, never copied or changed."""

from typing import Any

from ctxbudget.core.parts import JSON, Part, Path
from ctxbudget.core.tree import REMOVE, at, patched
from ctxbudget.formats.base import Format


class MessageEditor:
    """Collects the changes to one message, and makes them in one pass."""

    def __init__(self, fmt: Format, item: JSON, parts: list[Part]) -> None:
        self._fmt, self._item = fmt, item
        self._by_path = {each.path: each for part in reversed(parts) for each in (*part.children, part)}
        self._patches: dict[Path, Any] = {}
        self._removed: dict[Path, dict[int, str]] = {}

    def part_at(self, path: Path) -> Part:
        """The outermost part whose text or content is at a path."""
        return self._by_path[path]

    def replace(self, part: Part, text: str) -> None:
        """Make a result, a search result or a text hold only this text."""
        if part.kind == "result":
            self._patches |= self._fmt.result_patches(self._item, part, text)
        else:
            self._patches[part.path] = [self._fmt.text_block(text)] if part.kind == "source" else text

    def mark_as_success(self, result: Part) -> None:
        """Take the flag of a failure off a result."""
        self._patches |= self._fmt.success_patches(self._item, result)

    def preface(self, result: Part, text: str) -> None:
        """Put text before all that a result holds."""
        self._patches |= self._fmt.preface_patches(self._item, result, text)

    def replace_arguments(self, call: Part) -> None:
        """Give the call at `call.path` the arguments of `call`."""
        self._patches |= self._fmt.argument_patches(self._item, call)

    def replace_block(self, block: Path, text: str) -> None:
        """Put text in the place of a whole block, with its cache breakpoint."""
        mark = self._fmt.breakpoint_key and self._fmt.cache_mark(at(self._item, block))
        self._patches[block] = self._fmt.text_block(text) | ({str(self._fmt.breakpoint_key): mark} if mark else {})

    def replace_text(self, path: Path, text: str) -> None:
        """Put text in the place of the string at a path."""
        self._patches[path] = text

    def remove(self, block: Path, note: str) -> None:
        """Take a block out of its list. If that would leave the list empty, the note stands there.

        A path of one key names a field of the message, which just goes.
        """
        if len(block) == 1:
            self._patches[block] = REMOVE
        else:
            self._removed.setdefault(block[:-1], {})[int(block[-1])] = note

    def result(self) -> JSON:
        """The message with the changes made."""
        patches = dict(self._patches)
        for path, notes in self._removed.items():
            patches |= self._removals(path, notes)
        edited: JSON = patched(self._item, patches) if patches else self._item
        return edited

    def _removals(self, path: Path, notes: dict[int, str]) -> dict[Path, Any]:
        """The cache breakpoint of a removed block goes to the block before it or, failing that, after it."""
        fmt, blocks = self._fmt, at(self._item, path)
        patches: dict[Path, Any] = {(*path, position): REMOVE for position in notes}
        staying = [position for position in range(len(blocks)) if position not in notes]
        marks = {n: mark for n in sorted(notes) if fmt.breakpoint_key and (mark := fmt.cache_mark(blocks[n]))}
        if not staying:
            kept = {fmt.breakpoint_key: next(iter(marks.values()))} if marks else {}
            return {path: [{**fmt.text_block(notes[0]), **kept}]}
        # Earlier breakpoints live longer, so where two meet the earlier stays.
        for position, mark in reversed(marks.items()):
            heir = max((each for each in staying if each < position), default=staying[0])
            if isinstance(blocks[heir], dict) and (heir > position or not blocks[heir].get(fmt.breakpoint_key)):
                patches[*path, heir, str(fmt.breakpoint_key)] = mark
        return patches
