"""The wire formats: a request into parts, edits back into the request, and usage out of the reply."""

import re

from ctxbudget.errors import InvalidRequest
from ctxbudget.formats.anthropic import Anthropic
from ctxbudget.formats.base import Format
from ctxbudget.formats.gemini import Gemini
from ctxbudget.formats.gemini_interactions import GeminiInteractions
from ctxbudget.formats.openai_chat import OpenAIChat
from ctxbudget.formats.openai_responses import OpenAIResponses
from ctxbudget.formats.parts import JSON
from ctxbudget.formats.tree import obj, seq, string

FORMATS: dict[str, Format] = {
    fmt.api: fmt for fmt in (OpenAIChat(), OpenAIResponses(), Anthropic(), Gemini(), GeminiInteractions())
}

# Keys, roles and block types that only one of two look-alike formats has.
_SIGNS = {
    "anthropic.messages": {
        ".system", ".anthropic_version", ".stop_sequences", ".output_config", ".context_management", "input_schema",
        "tool_use", "tool_result", "image", "document", "search_result", "thinking", "redacted_thinking", "compaction",
    },
    "openai.chat": {
        ".max_completion_tokens", ".response_format", ".stream_options", ".functions", ".n", ".stop", ".seed",
        ".reasoning_effort", "function", "developer", "tool", "tool_calls", "image_url", "input_audio", "file",
        "system first",
    },
    "gemini.interactions": {
        ".system_instruction", ".generation_config", ".previous_interaction_id", ".response_format", ".agent",
        "user_input", "model_output", "function_result", "thought", "text", "image", "document",
    },
    "openai.responses": {
        ".instructions", ".max_output_tokens", ".previous_response_id", ".conversation", ".reasoning", ".text",
        ".prompt", "role", "message", "function_call_output", "reasoning", "item_reference",
    },
}  # fmt: skip


def format_named(api: str) -> Format:
    """The format with this name."""
    if api not in FORMATS:
        raise InvalidRequest(f"Unknown api {api!r}. Use one of: {', '.join(FORMATS)}.")
    return FORMATS[api]


def detect(request: JSON, model: str) -> Format:
    """The format of a request, from what only that format has or else from the model's maker."""
    if "contents" in request:
        return FORMATS["gemini.generate"]
    if "messages" in request:
        usual, other, maker = "openai.chat", "anthropic.messages", "claude"
    elif request.keys() & {"input", "previous_response_id", "previous_interaction_id", "prompt"}:
        usual, other, maker = "openai.responses", "gemini.interactions", "gemini|gemma"
    else:
        raise InvalidRequest("This is not a request body: it has no 'messages', 'input' or 'contents'.")
    entries = seq(request.get("messages") or request.get("input"))
    signs = {f".{key}" for key in request}
    for tool in map(obj, seq(request.get("tools"))):
        signs.update(tool.keys() & {"function", "input_schema"})
    if entries and obj(entries[0]).get("role") == "system":
        signs.add("system first")
    for entry in (None, *entries):
        if isinstance(entry, dict):
            signs.update(entry.keys() & {"role", "tool_calls"}, (string(entry.get("role")), string(entry.get("type"))))
            if "messages" in request and isinstance(entry.get("content"), list):
                signs.update(string(obj(block).get("type")) for block in entry["content"])
        matches = [api for api in (usual, other) if signs & _SIGNS[api]]
        if len(matches) == 1:
            return FORMATS[matches[0]]
        if matches:
            break
    else:
        if re.search(maker, model):
            return FORMATS[other]
        if re.search(r"gpt|\bo\d", model) or ("messages" in request and "max_tokens" not in request):
            return FORMATS[usual]
    raise InvalidRequest(f"This request could be {usual} or {other}. Say which with api= (--api on the command line).")
