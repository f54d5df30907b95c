"""Find what a saved prompt holds that its format does not read, so that `check` never passes on a misreading.

A call can leave that to the provider, which rejects it. In CI, nothing else would notice.
"""

from collections.abc import Iterator
from typing import Any

from ctxbudget.core.parts import JSON
from ctxbudget.core.tree import leaves, obj, seq, without
from ctxbudget.counters.local import CountedRequest

_PROSE = 100
"""Characters of text with spaces from which a field is taken for a part of the prompt, and not for a setting."""
_NEVER_READ = ("metadata", "client_metadata", "requestMetadata", "labels", "$comment")
"""Fields for the caller's own notes, which no model sees."""


def unread_parts(request: CountedRequest) -> Iterator[str]:
    """Each thing that would not be counted, in words that follow the file's name."""
    fmt, body, key = request.fmt, request.body, request.fmt.messages_key
    if len(request.items) == 1 and not (request.messages[0].size or request.settings.tools or request.held):
        yield "has no messages and no tools"
    for position, item in enumerate(request.items[1:]):
        parts = fmt.read(item).parts
        if not any(part.text or part.kind != "text" for part in parts) and _holds_words(item):
            yield f"{key}[{position}] is no message of {fmt.api}: it has {_listed(item)}"
    for position, entry in enumerate(seq(request.settings.tools)):
        if has_schema(entry) and not any(tool.schema or tool.builtin for tool in fmt.tools([entry])):
            yield f"tools[{position}] is no tool of {fmt.api}: it has {_listed(obj(entry))}"
    read = fmt.settings(body)
    for name in (each for each in body if each not in (key, fmt.system_key_in(body), *_NEVER_READ)):
        if (_has_prose(body[name]) or has_schema(body[name])) and fmt.settings(without(body, name)) == read:
            yield f"{fmt.api} has no field {name!r:.40}, so its text would not be counted"


def has_schema(value: Any) -> bool:
    """Whether a JSON Schema with properties stands anywhere in a value."""
    return any("properties" in path for path, _ in leaves(value))


def _holds_words(item: JSON) -> bool:
    return any(
        text and path[-1] not in ("role", "type", "id", "name", "status", "phase") for path, text in leaves(item)
    )


def _has_prose(value: Any) -> bool:
    return sum(len(text) for _, text in leaves(value) if " " in text or not text.isascii()) >= _PROSE


def _listed(entry: JSON) -> str:
    return f"the keys {', '.join(entry):.100}"
