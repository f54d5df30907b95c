"""Notice when the caller's own prefix changes from one call of a conversation to the next."""

from typing import NamedTuple

from ctxbudget.core.cache import Cache
from ctxbudget.core.message import Message
from ctxbudget.core.tree import fingerprint
from ctxbudget.counters.local import CountedRequest
from ctxbudget.ledger.record import CacheBreak

_SHORT = 4
"""Bytes kept of each message's fingerprint."""


class _Seen(NamedTuple):
    head: bytes
    tools: tuple[bytes, ...]
    system: tuple[tuple[bytes, bytes], ...]
    dialogue: bytes


class BreakFinder:
    """Remembers fingerprints of recent calls in this process.

    A request continues an earlier call if, without its newest response and what follows, it ends in that call's
    last message and has most of its other messages. Requests that merely look alike are never compared.
    """

    def __init__(self) -> None:
        self._exact: Cache[bool] = Cache(2 << 20)
        self._by_ending: Cache[_Seen] = Cache(4 << 20)

    def check(self, request: CountedRequest, scope: str) -> CacheBreak | None:
        """Compare a request with the previous call of its conversation, and remember it."""
        messages, head, model = request.messages, request.head, scope + request.model
        identities = request.conversation.identities
        start = request.conversation.dialogue_start
        end = _previous_end(messages)
        system = tuple((message.identity, message.line_checksums) for message in messages[:start])
        now = _Seen(head.identity, head.tools, system, b"".join([identity[:_SHORT] for identity in identities[start:]]))
        prefix = fingerprint(head.identity + b"".join(identities[:start]))
        before = now._replace(dialogue=now.dialogue[: max(end - start, 0) * _SHORT])
        found = None
        if before.dialogue and not self._exact.get(hash((model, prefix, before.dialogue))):
            earlier = self._by_ending.get((model, identities[end - 1]))
            if earlier and _same_conversation(earlier.dialogue, before.dialogue):
                found = _difference(earlier, before, request, start)
        self._exact.put(hash((model, prefix, now.dialogue)), True, 0)
        size = 500 + len(now.dialogue) + sum(len(outline) + 150 for _, outline in system)
        self._by_ending.put((model, identities[-1]), now, size)
        return found


def _previous_end(messages: list[Message]) -> int:
    """Where the newest response begins, or 0."""
    index = len(messages) - 1
    while index and messages[index].role != "model":
        index -= 1
    while index and messages[index - 1].role == "model":
        index -= 1
    return index


def _split(dialogue: bytes) -> list[bytes]:
    return [dialogue[start : start + _SHORT] for start in range(0, len(dialogue), _SHORT)]


def _same_conversation(earlier: bytes, now: bytes) -> bool:
    old, new = _split(earlier), _split(now)
    matching = sum(a == b for a, b in zip(reversed(old), reversed(new), strict=False))
    return earlier == now or (len(new) <= len(old) and matching >= 2 and matching * 2 > len(new))


def _difference(earlier: _Seen, now: _Seen, request: CountedRequest, start: int) -> CacheBreak | None:
    if earlier.head != now.head:
        if earlier.tools == now.tools:
            return CacheBreak("tools", "output schema", "changed")
        position = _first_difference(earlier.tools, now.tools)
        return CacheBreak("tools", f"tools[{position}]", "reordered" if {*earlier.tools} == {*now.tools} else "changed")
    key = request.fmt.messages_key
    if earlier.system != now.system:
        index = _first_difference(earlier.system, now.system)
        where = f"{key}[{index - 1}]" if index else "system"
        if index >= min(len(earlier.system), len(now.system)):
            return CacheBreak("system", where, "changed")
        line = _first_difference(earlier.system[index][1], now.system[index][1]) // 2 + 1
        return CacheBreak(_section(request.messages[index], "system"), f"{where}, line {line}", "changed")
    if earlier.dialogue == now.dialogue:
        return None
    index = start + _first_difference(earlier.dialogue, now.dialogue) // _SHORT
    if len(now.dialogue) < len(earlier.dialogue):
        return CacheBreak("history", f"{key}[{index - 1}]", "removed")
    message = request.messages[index]
    default = {"results": "tool_results", "system": "system"}.get(message.role, "history")
    return CacheBreak(_section(message, default), f"{key}[{index - 1}]", "changed")


def _section(message: Message, default: str) -> str:
    """A message that is mostly retrieval or memory has most likely changed there."""
    sections = message.size.sections()
    return next((name for name in ("retrieval", "memory") if sections[name] > sections[default]), default)


def _first_difference(a: "tuple[object, ...] | bytes", b: "tuple[object, ...] | bytes") -> int:
    return next((index for index, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))
