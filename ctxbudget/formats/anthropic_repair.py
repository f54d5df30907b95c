"""Anthropic's rules on what surrounds a cut: where system messages stand, and what citations point at."""

from collections.abc import Iterator
from typing import Any

from ctxbudget.core.parts import JSON
from ctxbudget.core.tree import number, obj, seq, without
from ctxbudget.formats.base import Sourced

_CITATION_INDEX = {"document": "document_index", "search_result": "search_result_index"}


def with_system_in_place(placed: list[Sourced]) -> list[Sourced]:
    """Move each system message that lost its reply up to the next assistant turn, or to the end."""
    if not any(item.get("role") == "system" for _, item in placed):
        return placed
    result: list[Sourced] = []
    waiting: list[Sourced] = []
    for index, item in placed:
        if item.get("role") == "system":
            _wait(waiting, index, item)
            continue
        # One that is followed by what always followed it was put there by the caller, and stays.
        if waiting and (item.get("role") == "assistant" or (index is not None and waiting[0][0] == index - 1)):
            result += waiting
            waiting = []
        result.append((index, item))
    return result + waiting


def _wait(waiting: list[Sourced], index: int | None, item: JSON) -> None:
    """System messages that a cut brings together become one, as each must follow a user turn."""
    if waiting and index is not None and waiting[-1][0] != index - 1:
        earlier = waiting[-1][1]
        if without(earlier, "content") == without(item, "content"):
            waiting[-1] = None, {**earlier, "content": _blocks(earlier.get("content")) + _blocks(item.get("content"))}
            return
    waiting.append((index, item))


def _blocks(content: Any) -> list[Any]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else seq(content)


def without_shifted_citations(original: list[JSON], placed: list[Sourced]) -> list[Sourced]:
    """Take out citations of documents and search results from the first missing one on. The text stays."""
    citing = [
        position
        for position, (_, item) in enumerate(placed)
        if item.get("role") == "assistant" and type(item.get("content")) is list
        for block in item["content"]
        if isinstance(block, dict) and block.get("citations")
    ]
    if not citing:
        return placed
    sent = {index: item for index, item in placed if index is not None}
    intact = {key: _intact(original, sent, kind) for kind, key in _CITATION_INDEX.items()}

    def mended(block: Any) -> Any:
        citations = seq(obj(block).get("citations"))
        kept = [c for c in citations if all(key not in obj(c) or number(c[key]) < n for key, n in intact.items())]
        if len(kept) == len(citations):
            return block
        return {**block, "citations": kept} if kept else without(block, "citations")

    for position in set(citing):
        index, item = placed[position]
        content = [mended(block) for block in item["content"]]
        if content != item["content"]:
            placed[position] = index, {**item, "content": content}
    return placed


def _intact(original: list[JSON], sent: dict[int, JSON], kind: str) -> int:
    """How many blocks of a kind, from the start, still have their index and their text."""
    count = 0
    for index, item in enumerate(original):
        now = _nested(sent.get(index, {}).get("content"), kind)
        for block in _nested(item.get("content"), kind):
            if without(next(now, {}), "cache_control") != without(block, "cache_control"):
                return count
            count += 1
    return count


def _nested(content: Any, kind: str) -> Iterator[JSON]:
    for block in map(obj, seq(content)):
        if block.get("type") == kind:
            yield block
        elif block:
            yield from _nested(block.get("content"), kind)
