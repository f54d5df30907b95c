"""Gemini generateContent. Its keys come in camelCase or snake_case, and each keeps the case that it came in."""

import functools
import re
from collections.abc import Iterator
from typing import Any

from ctxbudget.formats.base import SYSTEM, Format, Progress
from ctxbudget.formats.parts import JSON, Envelope, Media, Message, Part, Path, Tool
from ctxbudget.formats.tree import as_text, leaves, number, obj, readable, seq, string
from ctxbudget.formats.usage import Reply, Usage
from ctxbudget.markers import PREFIX

_COUNTED = ("contents", "systemInstruction", "tools", "toolConfig", "generationConfig", "cachedContent")
_CHOICES = {"ANY": "any", "NONE": "none"}


@functools.cache
def _snake(name: str) -> str:
    return re.sub("[A-Z]", lambda match: f"_{match[0].lower()}", name)


def _key(value: JSON, name: str) -> str:
    return name if value.get(name) is not None else _snake(name)


def _get(value: Any, name: str) -> Any:
    return value.get(name) or value.get(_snake(name)) if isinstance(value, dict) else None


def structured_result(value: Any, path: Path) -> list[Part]:
    """The content of a result that is an object: counted as a whole, with any marked string in it addressable."""
    text = as_text(value)
    parts = [Part("data", text, value=value)]
    if PREFIX in text:
        parts += [Part("text", leaf, where, ()) for where, leaf in leaves(value, path) if PREFIX in leaf]
    return parts


class Gemini(Format):
    """`POST models/{model}:generateContent`. The model is in the path, not in the body."""

    api = "gemini.generate"
    messages_key = "contents"
    content_key = "parts"
    ends_with_event = False

    def system_key_in(self, request: JSON) -> str:
        return _key(request, "systemInstruction")

    def messages(self, value: Any) -> list[Any]:
        return [value] if isinstance(value, dict) else super().messages(value)

    def packed(self, original: Any, messages: list[JSON]) -> Any:
        return messages[0] if isinstance(original, dict) and len(messages) == 1 else messages

    def system_parts(self, value: Any) -> list[Part]:
        if "parts" in obj(value):
            return self.content(value["parts"], (SYSTEM, "parts"))
        return super().system_parts(value)

    def message(self, item: JSON) -> Message:
        parts = self.content(item.get("parts"), ("parts",))
        if item.get("role") in ("model", "assistant"):
            return Message("model", parts)
        if item.get("role") == "system":
            return Message("system", parts)
        return Message("results" if any(part.kind == "result" for part in parts) else "user", parts)

    def block(self, block: JSON, path: Path) -> Iterator[Part]:
        if signature := _get(block, "thoughtSignature"):
            yield Part("thinking", value=len(as_text(signature)))
        if isinstance(block.get("text"), str):
            yield Part("data" if block.get("thought") else "text", block["text"], (*path, "text"))
        elif call := obj(_get(block, "functionCall")):
            name, arguments = string(call.get("name")), call.get("args") or {}
            yield Part("call", as_text(arguments), name=name, id=string(call.get("id")), value=arguments)
        elif result := obj(_get(block, "functionResponse")):
            where = (*path, _key(block, "functionResponse"), "response")
            children = structured_result(result.get("response"), where)
            yield Part("result", path=where, name=string(result.get("name")), children=children)
            yield from (part for part in self.content(result.get("parts"), ()) if part.kind == "media")
        elif blob := obj(_get(block, "inlineData") or _get(block, "fileData")):
            level = string(_get(_get(block, "mediaResolution"), "level"))
            uri = string(_get(blob, "fileUri"))
            mime = string(_get(blob, "mimeType")) or ("video/*" if "youtu" in uri else "")
            data = blob.get("data") if isinstance(blob.get("data"), str | bytes) else None
            yield Part("media", value=Media(mime, data, _resolution(level)))
        elif not signature or len(block) > 2 or "thought" not in block:
            yield Part("data", readable(block))

    def envelope(self, request: JSON) -> Envelope:
        config = _get(request, "generationConfig")
        calling = _get(_get(request, "toolConfig"), "functionCallingConfig")
        schema, json_schema = _get(config, "responseSchema"), _get(config, "responseJsonSchema")
        return Envelope(
            tools=request.get("tools"),
            schema={"schema": schema or json_schema, "native": bool(schema)} if schema or json_schema else None,
            choice=_CHOICES.get(string(_get(calling, "mode")).upper(), "auto"),
            resolution=_resolution(string(_get(config, "mediaResolution"))),
            max_output=number(_get(config, "maxOutputTokens")) or None,
            held=bool(_get(request, "cachedContent")),
            follows=string(_get(request, "cachedContent")) or None,
            resumes=bool(_get(request, "continuationToken")),
        )

    def tools(self, definitions: Any) -> Iterator[Tool]:
        for entry in map(obj, seq(definitions)):
            for spec in map(obj, seq(_get(entry, "functionDeclarations"))):
                json_schema = _get(spec, "parametersJsonSchema")
                yield Tool(
                    string(spec.get("name")),
                    string(spec.get("description")),
                    spec.get("parameters") or json_schema,
                    strict=bool(json_schema),
                    extra=spec.get("response") or _get(spec, "responseJsonSchema"),
                )
            for key, value in entry.items():
                if value is not None and key not in ("functionDeclarations", "function_declarations"):
                    yield Tool(key, builtin=key)

    def text_block(self, text: str) -> JSON:
        return {"text": text}

    def text_content(self, text: str, cache_mark: Any = None) -> Any:
        return [self.text_block(text)]

    def result_content(self, text: str, cache_mark: Any = None) -> Any:
        return {"output": text}

    def result_parts(self, text: str) -> list[Part]:
        return structured_result(self.result_content(text), ())

    def note(self, text: str, cache_mark: Any = None) -> JSON:
        return {"role": "user", "parts": self.text_content(text)}

    def count_request(self, request: JSON) -> JSON | None:
        return {name: value for name in _COUNTED if (value := _get(request, name))}

    def read_reply(self, body: JSON) -> Reply:
        raw = obj(_get(body, "usageMetadata")) or body
        usage = None
        if prompt := number(_get(raw, "promptTokenCount")):
            cached, thoughts = number(_get(raw, "cachedContentTokenCount")), number(_get(raw, "thoughtsTokenCount"))
            audio = _of(raw, "promptTokensDetails", "AUDIO") - _of(raw, "cacheTokensDetails", "AUDIO")
            tier = string(_get(raw, "serviceTier")).lower()
            usage = Usage(
                input=max(prompt - cached, 0),
                cache_read=cached,
                output=number(_get(raw, "candidatesTokenCount")) + thoughts,
                reasoning=thoughts,
                tool_input=number(_get(raw, "toolUsePromptTokenCount")),
                audio_input=max(audio, 0),
                audio_output=_of(raw, "candidatesTokensDetails", "AUDIO"),
                image_output=_of(raw, "candidatesTokensDetails", "IMAGE"),
                web_searches=_searches(body) or number(body.get("searches")),
                variant=(("service_tier", tier),) if tier else (),
            )
        model = string(_get(body, "modelVersion")) or None
        return Reply(usage, prompt or None, string(_get(body, "responseId")) or None, model)

    def fold(self, body: JSON, event: JSON) -> Progress:
        body.update((name, value) for name in ("modelVersion", "responseId") if (value := _get(event, name)))
        if _get(usage := _get(event, "usageMetadata"), "promptTokenCount"):
            body["usageMetadata"] = usage
        if searches := _searches(event):
            body["searches"] = searches
        if any(_get(candidate, "finishReason") for candidate in seq(event.get("candidates"))):
            body["finished"] = True
        return "output"


def _resolution(level: str) -> str | None:
    name = level.lower().removeprefix("media_resolution_")
    return None if name in ("", "unspecified") else name


def _of(raw: JSON, details: str, modality: str) -> int:
    return sum(number(_get(d, "tokenCount")) for d in seq(_get(raw, details)) if _get(d, "modality") == modality)


def _searches(body: JSON) -> int:
    groundings = (_get(candidate, "groundingMetadata") for candidate in seq(body.get("candidates")))
    return sum(len(seq(_get(grounding, "webSearchQueries"))) for grounding in groundings)
