"""The text that a plan cuts, and what stands in its place."""

import difflib
from collections.abc import Iterator
from dataclasses import dataclass

from ctxbudget.core.parts import JSON, Part
from ctxbudget.formats import format_named
from ctxbudget.formats.opaque import unmarked_json

_CONTEXT = 2
"""How many unchanged lines are shown beside a change."""
_Line = tuple[str, str]
"""The heading of a message, and a line of its text."""


@dataclass(frozen=True, eq=False)
class Rewrite:
    """A request's messages before and after its cuts.

    Attributes:
        originals: Item 0 stands for the top-level system prompt.
        sources: For each item of `sent`, its index in `originals`, if it has one.
    """

    api: str
    originals: list[JSON]
    sent: list[JSON]
    sources: list[int | None]

    def diff(self) -> str:
        """Each changed message under its heading, with `-` before lines that went and `+` before those that came."""
        shown: list[str] = []
        heading = ""
        for indexes, items in self._stretches():
            before = [line for index in indexes for line in self._lines_of(index)]
            for place, line in _compared(before, [line for item in items for line in self._text_of(item)]):
                if place != heading:
                    shown.append(f"@@ {(heading := place)}")
                shown.append(line)
        return "\n".join(shown)

    def _stretches(self) -> Iterator[tuple[range, list[JSON]]]:
        """Runs of originals, each with the items that are sent for it. Unchanged messages are left out."""
        start, items = 0, []
        for source, item in zip(self.sources, self.sent, strict=True):
            if source is None or source < start:
                items.append(item)
                continue
            is_whole = item is self.originals[source]
            yield (range(start, source), items) if is_whole else (range(start, source + 1), [*items, item])
            start, items = source + 1, []
        yield range(start, len(self.originals)), items

    def _lines_of(self, index: int) -> list[_Line]:
        fmt, item = format_named(self.api), self.originals[index]
        heading = f"{fmt.messages_key}[{index - 1}] {fmt.read(item).role}" if index else "system"
        return [(heading, line) for line in self._text_of(unmarked_json(item))]

    def _text_of(self, item: JSON) -> list[str]:
        parts = format_named(self.api).read(item).parts
        return [line for part in parts for text in _texts(part) if text for line in text.split("\n")]


def _texts(part: Part) -> Iterator[str]:
    if part.kind == "call":
        yield f"{part.name}({part.text})"
    elif part.kind == "media":
        yield f"({part.value.mime or 'attachment'})"
    elif part.kind == "thinking":
        yield f"(reasoning) {part.text}".strip()
    else:
        yield part.whole_text()
        yield from (text for child in part.children if child.kind in ("media", "source") for text in _texts(child))


def _compared(before: list[_Line], after: list[str]) -> Iterator[_Line]:
    """The lines of a diff, each under the heading of the message that it is in or follows."""
    matcher = difflib.SequenceMatcher(None, [text for _, text in before], after)
    for number, hunk in enumerate(matcher.get_grouped_opcodes(_CONTEXT)):
        for step, (action, start, end, new_start, new_end) in enumerate(hunk):
            if number and not step:
                yield before[start][0], "  ..."
            sign = " " if action == "equal" else "-"
            yield from ((heading, f"{sign} {text}") for heading, text in before[start:end])
            if action != "equal":
                heading = before[max(end - 1, 0)][0] if before else "added"
                yield from ((heading, f"+ {text}") for text in after[new_start:new_end])
