"""Refuse bodies of other APIs that look like one of ours. Cutting one would part its calls from their results."""

from collections.abc import Collection, Iterable

from ctxbudget.core.errors import InvalidRequest
from ctxbudget.core.parts import JSON
from ctxbudget.core.tree import obj, seq, string
from ctxbudget.formats.base import Format

_LOOKED_AT = 8
"""Messages at each end. A body is in one format throughout."""
_BY_REQUEST_KEY = {
    "chat_history": "Cohere's API", "documents": "Cohere's API",
    "keep_alive": "Ollama's own API", "options": "Ollama's own API",
    "encoding_format": "an embeddings API", "dimensions": "an embeddings API",
}  # fmt: skip


def refuse_foreign(request: JSON, expected: Collection[Format], formats: Iterable[Format], *, is_stated: bool) -> None:
    """Raise `InvalidRequest` for a body that is in none of the expected formats, though it has their keys.

    Where the caller has stated the format, only what no server of it would take counts.
    """
    messages = seq(request.get("messages"))
    messages = list(filter(None, map(obj, messages[:_LOOKED_AT] + messages[-_LOOKED_AT:])))
    blocks = [obj(block) for each in messages if isinstance(each.get("content"), list) for block in each["content"]]
    if found := _by_messages(messages, blocks, is_stated) or (not is_stated and _by_keys(request)):
        raise InvalidRequest(
            f"This looks like a request for {found}, which ctxbudget cannot read. "
            "Pass an OpenAI, Anthropic, Gemini or Converse request body."
        )
    for fmt in formats:
        if fmt not in expected and any(fmt.owns(block, surely=is_stated) for block in blocks):
            raise InvalidRequest(f"This looks like a request for {fmt.api}. Say so with api={fmt.api!r}.")


def _by_keys(request: JSON) -> str:
    if isinstance(request.get("prompt"), str) and not request.keys() & {"messages", "contents"}:
        return "a text completions API"
    return next((name for key, name in _BY_REQUEST_KEY.items() if key in request), "")


def _by_messages(messages: list[JSON], blocks: list[JSON], is_stated: bool) -> str:
    if any("role" not in each and each.keys() & {"type", "kind", "lc", "author"} for each in messages):
        return "a framework's own message classes"
    has_parts = any("parts" in each and "content" not in each for each in messages)
    if has_parts or any(string(block.get("type")) in ("tool-call", "tool-result") for block in blocks):
        return "the Vercel AI SDK"
    has_images = any(each.get("role") == "user" and each.get("images") for each in messages)
    return "Ollama's own API" if has_images and not is_stated else ""
