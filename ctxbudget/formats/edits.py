"""Put new text in the place of parts of one message. What is not replaced is shared, never copied or changed."""

from typing import Any

from ctxbudget.core.parts import JSON, Part, Path
from ctxbudget.core.tree import REMOVE, at, patched
from ctxbudget.formats.base import Format


class MessageEditor:
    """Collects the changes to one message, and makes them in one pass.

    Args:
        leaves_stubs: Citable sources keep their positions. In a history that the app stores, they need not.
    """

    def __init__(self, fmt: Format, item: JSON, parts: list[Part], *, leaves_stubs: bool = True) -> None:
        self._fmt, self._item, self._leaves_stubs = fmt, item, leaves_stubs
        self._by_path = {each.path: each for part in reversed(parts) for each in (*part.children, part)}
        self._patches: dict[Path, Any] = {}
        self._removed: dict[Path, dict[int, str]] = {}

    def part_at(self, path: Path) -> Part:
        """The outermost part whose text or content is at a path."""
        return self._by_path[path]

    def replace(self, part: Part, text: str) -> None:
        """Make a result, a search result or a text hold only this text."""
        if part.kind == "result" and (stubs := part.children and self._stubs_at(part.path)):
            # A result with search results must hold nothing else, so there the stubs stand without the text.
            is_alone = any(child.kind == "source" for child in part.children)
            *others, last = stubs if is_alone else [self._fmt.text_block(text), *stubs]
            self._patches[part.path] = [*others, self._with_mark_of(part.path, last)]
        elif part.kind == "result":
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
        self.put(block, next(iter(self._stubs_at(block)), self._fmt.text_block(text)))

    def put(self, block: Path, new: JSON) -> None:
        """Put one block in the place of another, with its cache breakpoint."""
        self._patches[block] = self._with_mark_of(block, new)

    def _with_mark_of(self, path: Path, new: JSON) -> JSON:
        return new | self._fmt.as_breakpoint(self._fmt.cache_mark(at(self._item, path)))

    def _stubs_at(self, path: Path) -> list[JSON]:
        return self._fmt.stubs_for(at(self._item, path)) if self._leaves_stubs else []

    def replace_text(self, path: Path, text: str) -> None:
        """Put text in the place of the string at a path."""
        self._patches[path] = text

    def remove(self, block: Path, note: str) -> None:
        """Take a block out of its list. If that would leave the list empty, the note stands there.

        A path of one key names a field of the message, which just goes.
        """
        if len(block) == 1:
            self._patches[block] = REMOVE
        elif self._stubs_at(block):
            self.replace_block(block, note)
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
        now = {n: self._patches.get((*path, n), block) for n, block in enumerate(blocks) if n not in notes}
        for position in sorted(notes, reverse=True):
            if fmt.is_needed(blocks[position], list(now.values())):
                note = self._with_mark_of((*path, position), fmt.text_block(notes[position]))
                now[position] = patches[*path, position] = note
        staying = sorted(now)
        marks = {n: mark for n in sorted(notes) if n not in now and (mark := fmt.cache_mark(blocks[n]))}
        if not staying:
            return {path: [fmt.text_block(notes[0]) | fmt.as_breakpoint(next(iter(marks.values()), None))]}
        # Earlier breakpoints live longer, so where two meet the earlier stays.
        for position, mark in reversed(marks.items()):
            heir = max((each for each in staying if each < position), default=staying[0])
            if isinstance(blocks[heir], dict) and (heir > position or not fmt.own_cache_mark(blocks[heir])):
                if (*path, heir) in self._patches:  # It is a new block itself.
                    patches[*path, heir] = now[heir] | fmt.as_breakpoint(mark)
                else:
                    patches |= {(*path, heir, key): mark for key in fmt.as_breakpoint(mark)}
        return patches
