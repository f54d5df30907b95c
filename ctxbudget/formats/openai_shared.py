"""What OpenAI's two formats have in common."""

import re
from collections.abc import Iterator
from dataclasses import replace
from http import HTTPStatus
from typing import Any
from urllib.parse import quote

from ctxbudget.core.errors import BudgetExceeded
from ctxbudget.core.parts import JSON, Media, Part, Path, Tool
from ctxbudget.core.tree import as_text, at, obj, patched, seq, string
from ctxbudget.formats.base import Format
from ctxbudget.formats.sse import Framing, ServerSentEvents

_BY_URL = {"image_url": "image/*", "audio_url": "audio/*", "video_url": "video/*", "document_url": "application/pdf"}
_ATTACHMENTS = ("image", "input_image", "computer_screenshot", "input_file", "input_audio")


class OpenAIFormat(Format):
    """Content blocks and tool definitions, which Chat nests one level deeper than Responses."""

    provider = "openai"
    has_deployments = joins_strings = True
    models = r"gpt|\bo\d"
    tool_limits = (128, 200, 512)  # OpenAI, Azure, Groq and DeepSeek; xAI; Gemini.
    breakpoint_keys = ("prompt_cache_breakpoint", "cache_control")  # Gateways take Claude's as it is.

    def as_breakpoint(self, cache_mark: Any) -> JSON:
        return (
            {"cache_control": cache_mark}
            if obj(cache_mark).get("type") == "ephemeral"
            else super().as_breakpoint(cache_mark)
        )

    def cache_marks_of(self, request: JSON) -> tuple[Any, ...]:
        """As `Settings.cache_marks`. OpenAI writes to its cache unasked."""
        own = request.get("prompt_cache_options") or {"ttl": "30m"}
        return own, request.get("cache_control"), self.cache_mark(request.get("tools"))

    def with_tool(self, request: JSON, definition: JSON) -> JSON:
        """Some servers reject a mix of strict tools and others."""
        specs = [obj(obj(each).get("function")) or obj(each) for each in seq(request.get("tools"))]
        if all(spec.get("strict") for spec in specs if "parameters" in spec) and any(
            spec.get("strict") for spec in specs
        ):
            where = ("function",) if "function" in definition else ()
            schema = at(definition, (*where, "parameters"))
            closed = {**schema, "required": list(schema["properties"]), "additionalProperties": False}
            definition = patched(definition, {(*where, "strict"): True, (*where, "parameters"): closed})
        return super().with_tool(request, definition)

    def note(self, text: str, cache_mark: Any = None) -> JSON:
        return {"role": "user", "content": self.text_content(text, cache_mark)}

    def framing(self, content_type: str) -> Framing:
        return ServerSentEvents()

    def error_body(self, status: int, message: str) -> JSON:
        kind = "invalid_request_error" if status < HTTPStatus.INTERNAL_SERVER_ERROR else "api_error"
        return {"error": {"message": message, "type": kind, "param": None, "code": None}}

    def refusal_body(self, refusal: BudgetExceeded) -> JSON:
        message = f"Your input exceeds the context window of this model. ctxbudget: {refusal}"
        error = self.error_body(HTTPStatus.BAD_REQUEST, message)["error"]
        return {"error": {**error, "param": self.messages_key, "code": "context_length_exceeded"}}

    def path_for(self, path: str, model: str, *, is_same: bool) -> str:
        """On Azure the path names the deployment, and the body's `model` is not read."""
        return path if is_same else re.sub(r"(?<=/deployments/)[^/]+", lambda _: quote(model, safe=""), path)

    def block(self, block: JSON, path: Path) -> Iterator[Part]:
        kind = string(block.get("type"))
        if kind in ("text", "input_text", "output_text") and isinstance(block.get("text"), str):
            yield Part("text", block["text"], (*path, "text"))
        elif kind in ("image_url", "input_image", "computer_screenshot"):
            image = obj(block.get("image_url")) or block
            url = string(image.get("url") or block.get("image_url"))
            media = Media("image/*", url if url.startswith("data:") else None, string(image.get("detail")) or None)
            yield Part("media", value=media)
        elif kind in ("file", "input_file"):
            file = obj(block.get("file")) or block
            data = string(file.get("file_data"))
            mime = data[5:200].split(";")[0] if data.startswith("data:") else "application/pdf"
            media = Media(mime, data or None, string(file.get("detail")) or None)
            yield Part("media", name=string(file.get("filename")), value=media)
        elif key := next((key for key in _BY_URL if block.get(key)), "url" if kind == "image" else ""):
            url = string(obj(block.get(key)).get("url") or block.get(key))
            yield Part("media", value=Media(_BY_URL.get(key, "image/*"), url if url.startswith("data:") else None))
        elif kind == "input_audio":
            yield Part("media", value=Media("audio/*", string((obj(block.get(kind)) or block).get("data")) or None))
        elif refusal := string(block.get("refusal")):
            yield Part("data", refusal)
        else:
            yield from self.unshaped(block)

    def is_attachment(self, block: JSON) -> bool:
        return string(block.get("type")) in _ATTACHMENTS or any(map(block.get, _BY_URL))

    def tools(self, definitions: Any) -> Iterator[Tool]:
        for entry in map(obj, seq(definitions)):
            kind = string(entry.get("type")) or "function"
            spec = obj(entry.get(kind)) or entry
            if kind == "namespace":
                yield Tool(string(entry.get("name")), string(entry.get("description")))
                yield from (replace(each, preview=None) for each in self.tools(entry.get("tools")))
            elif kind in ("function", "custom"):
                yield Tool(
                    string(spec.get("name")),
                    string(spec.get("description")),
                    spec.get("parameters"),
                    deferred=bool(spec.get("defer_loading")),
                    extra=spec.get("format"),
                    preview=string(spec.get("description")),
                )
            else:
                yield Tool(kind, builtin=kind)


def call_part(call: JSON, call_id: str, path: Path | None, kind: str = "") -> Part:
    """A call of a function or of a custom tool. One in the oldest form has no id, and goes by its name.

    One of another `kind` may have neither a name nor a field for its arguments. All its fields then stand for those.
    """
    key, name = "arguments" if call.get("arguments") else "input", string(call.get("name"))
    where = (*path, key) if path is not None and isinstance(call.get(key), str) else ()
    fields = {} if name else {each: value for each, value in call.items() if each not in ("id", "index")}
    return Part("call", as_text(call.get(key) or fields or ""), where, name=name or kind, id=call_id or name)


def tool_choice(value: Any) -> tuple[str, str]:
    """`Settings.choice` and `Settings.chosen`."""
    if name := string((obj(obj(value).get("function")) or obj(value)).get("name")):
        return "tool", name
    return {"required": "any", "none": "none"}.get(string(value), "auto"), ""
