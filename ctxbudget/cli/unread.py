"""Find what a saved prompt holds that its format does not read, so that `check` never passes on a misreading.

A call can leave that to the provider, which rejects it. In CI, nothing else would notice.
"""

from collections.abc import Callable, Iterator
from typing import Any

from ctxbudget.core.parts import JSON
from ctxbudget.core.tree import leaves, obj, seq, without
from ctxbudget.counters.local import CountedRequest
from ctxbudget.formats.base import Format

_PROSE = 100
"""Characters of text with spaces from which a field is taken for a part of the prompt, and not for a setting."""
_NEVER_READ = {
    "metadata", "client_metadata", "requestMetadata", "labels", "$comment", "_meta", "annotations", "icons", "title",
    "outputSchema", "output_schema", "summary", "provider_specific_fields", "reasoning", "reasoning_content",
}  # fmt: skip
"""Fields that are for the caller, or that repeat another. No model reads them."""


def unread_parts(request: CountedRequest) -> Iterator[str]:
    """Each thing that would not be counted, in words that follow the file's name."""
    fmt, body, key = request.fmt, request.body, request.fmt.messages_key
    if len(request.items) == 1 and not (request.messages[0].size or request.settings.tools or request.held):
        yield "has no messages and no tools"
    for position, item in enumerate(request.items[1:]):
        if not any(part.text or part.kind != "text" for part in fmt.read(item).parts) and _holds_words(item):
            yield f"{key}[{position}] is no message of {fmt.api}: it has the keys {', '.join(item):.100}"
        yield from (f"{key}[{position}]: {each}" for each in _unread_fields(item, fmt.read, fmt.api))
    for position, entry in enumerate(seq(request.settings.tools)):
        yield from (f"tools[{position}]: {each}" for each in unread_in_tool(entry, fmt))
    others = {name: value for name, value in body.items() if name not in (key, fmt.system_key_in(body))}
    yield from _unread_fields(others, fmt.settings, fmt.api)


def unread_in_tool(entry: Any, fmt: Format) -> list[str]:
    """Each thing in a tool's definition that a format would not count. The provider's own tools have fixed sizes."""
    tools = list(fmt.tools([entry]))
    if not (tools and isinstance(entry, dict) and all(each.name or each.builtin for each in tools)):
        return [f"it is no tool of {fmt.api}"]
    if any(each.builtin for each in tools) and ("type" in entry or not has_schema(entry)):
        return []
    inner = next((key for key in ("function", "toolSpec") if obj(entry.get(key))), None)
    fields = entry[inner] if inner else entry
    return list(_unread_fields(fields, lambda each: list(fmt.tools([{inner: each} if inner else each])), fmt.api))


def _unread_fields(value: JSON, read: Callable[[JSON], object], api: str) -> Iterator[str]:
    """Those with text or a schema, without which an object is read just the same."""
    for name in (each for each in value if each not in _NEVER_READ):
        if (_has_prose(value[name]) or has_schema(value[name])) and read(without(value, name)) == read(value):
            yield f"{api} has no field {name!r:.40}, so its text would not be counted"


def has_schema(value: Any) -> bool:
    """Whether a JSON Schema with properties stands anywhere in a value."""
    return any("properties" in path for path, _ in leaves(value))


def _holds_words(item: JSON) -> bool:
    return any(
        text and path[-1] not in ("role", "type", "id", "name", "status", "phase") for path, text in leaves(item)
    )


def _has_prose(value: Any) -> bool:
    return sum(len(text) for _, text in leaves(value) if " " in text or not text.isascii()) >= _PROSE
