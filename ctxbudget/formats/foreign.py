"""Refuse bodies of other APIs that look like one of ours. Cutting one would part its calls from their results."""

from ctxbudget.core.errors import InvalidRequest
from ctxbudget.core.parts import JSON
from ctxbudget.core.tree import obj, seq, string
from ctxbudget.formats.bedrock_converse import BedrockConverse

_LOOKED_AT = 8
"""Messages at each end. A body is in one format throughout."""
_CONVERSE, _AI_SDK = "Bedrock's Converse API", "the Vercel AI SDK"
_BY_REQUEST_KEY = {
    "chat_history": "Cohere's API", "documents": "Cohere's API",
    "keep_alive": "Ollama's own API", "options": "Ollama's own API",
    "encoding_format": "an embeddings API", "dimensions": "an embeddings API",
}  # fmt: skip
_BY_BLOCK = {"toolUse": _CONVERSE, "toolResult": _CONVERSE, "tool-call": _AI_SDK, "tool-result": _AI_SDK}


def refuse_foreign(request: JSON, api: str | None) -> None:
    """Raise `InvalidRequest` for a body in a format that we do not read.

    Where the caller has stated the format, only what no server of it would take counts.
    """
    if api == BedrockConverse.api or (not api and BedrockConverse.body_keys & request.keys()):
        return
    if (found := _by_messages(request, bool(api)) or (not api and _by_keys(request))) == _CONVERSE:
        raise InvalidRequest(f"This looks like a request for {found}. Say so with api={BedrockConverse.api!r}.")
    if found:
        raise InvalidRequest(
            f"This looks like a request for {found}, which ctxbudget cannot read. "
            "Pass an OpenAI, Anthropic, Gemini or Converse request body."
        )


def _by_keys(request: JSON) -> str:
    if isinstance(request.get("prompt"), str) and not request.keys() & {"messages", "contents"}:
        return "a text completions API"
    return next((name for key, name in _BY_REQUEST_KEY.items() if key in request), "")


def _by_messages(request: JSON, api_is_stated: bool) -> str:
    messages = seq(request.get("messages"))
    for message in filter(None, map(obj, messages[:_LOOKED_AT] + messages[-_LOOKED_AT:])):
        if "role" not in message and message.keys() & {"type", "kind", "lc", "author"}:
            return "a framework's own message classes"
        if "parts" in message and "content" not in message:
            return _AI_SDK
        if message.get("role") == "user" and message.get("images") and not api_is_stated:
            return "Ollama's own API"
        blocks = message["content"] if isinstance(message.get("content"), list) else ()
        for block in filter(None, map(obj, blocks)):
            if signs := _BY_BLOCK.keys() & {string(block.get("type")), *block}:
                return _BY_BLOCK[min(signs)]
            if "type" not in block and "text" in block and not api_is_stated:
                return _CONVERSE
    return ""
