"""Anthropic's rules on where a system message may stand once a cut has taken its neighbours."""

from typing import Any

from ctxbudget.core.parts import JSON
from ctxbudget.core.tree import seq, without
from ctxbudget.formats.base import Sourced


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
