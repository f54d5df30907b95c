"""Gemini generateContent. Its keys come in camelCase or snake_case, and each keeps the case that it came in."""

import base64
import functools
import re
from collections.abc import Iterator
from dataclasses import replace
from http import HTTPStatus
from typing import Any

from ctxbudget.core.errors import BudgetExceeded
from ctxbudget.core.markers import PREFIX
from ctxbudget.core.own_notes import is_cut_result
from ctxbudget.core.parts import JSON, UNSTREAMED, Content, Media, Part, Path, Settings, Tool
from ctxbudget.core.tree import REMOVE, as_text, at, leaves, number, obj, seq, string, without
from ctxbudget.formats.base import SYSTEM, Answer, Format, Route, StreamStage, lower_case
from ctxbudget.formats.gateway_signatures import UNSIGNED
from ctxbudget.formats.opaque import readable
from ctxbudget.formats.sse import Framing, ServerSentEvents
from ctxbudget.formats.usage import Reply, Usage

_COUNTED = ("contents", "systemInstruction", "tools", "toolConfig", "generationConfig", "cachedContent")
_VERTEX_PATH = re.compile(r"(^|/)(publishers|projects|endpoints)/")
_FIRST_FIELD = 0x0A
_REQUIRED_IN_A_RESULT = ("url", "current_url", "safety_acknowledgement")
"""Computer use rejects a response without its page's address, or without the consent that its call asked for."""
_LONGEST_URL = 4000
"""Characters. A longer value is content, such as a data URL, and may be cut."""
_CHOICES = {"ANY": "any", "NONE": "none"}


@functools.cache
def _snake(name: str) -> str:
    return re.sub("[A-Z]", lambda match: f"_{match[0].lower()}", name)


def _key(value: JSON, name: str) -> str:
    return name if value.get(name) is not None else _snake(name)


def _get(value: Any, name: str) -> Any:
    return value.get(name) or value.get(_snake(name)) if isinstance(value, dict) else None


def required_fields(response: Any) -> JSON:
    """The fields of a function's response that have to outlast a cut."""
    found = ((key, obj(response).get(key)) for key in _REQUIRED_IN_A_RESULT)
    return {key: value for key, value in found if value and len(as_text(value)) <= _LONGEST_URL}


def structured_result(value: Any, path: Path) -> list[Part]:
    """The content of a result that is an object: counted as a whole, with any marked string in it addressable."""
    text = as_text(value)
    is_cut = is_cut_result(string(obj(value).get("output")))  # In a stored history, beside its required fields.
    parts = [Part("data", text, value={"output": value["output"]} if is_cut else value)]
    if PREFIX in text:
        parts += [Part("text", leaf, where, ()) for where, leaf in leaves(value, path) if PREFIX in leaf]
    return parts


class GoogleFormat(Format):
    """What Gemini's two formats have in common."""

    provider = "gcp.gemini"
    models = "gemini|gemma"
    tool_limits = (512, 128)  # Today's models, and older ones.

    def framing(self, content_type: str) -> Framing:
        return ServerSentEvents()

    def error_body(self, status: int, message: str) -> JSON:
        name = "INVALID_ARGUMENT" if status < HTTPStatus.INTERNAL_SERVER_ERROR else "UNAVAILABLE"
        return {"error": {"code": int(status), "message": message, "status": name}}

    def refusal_body(self, refusal: BudgetExceeded) -> JSON:
        overflow = f"The input token count ({refusal.tokens}) exceeds the maximum number of tokens allowed"
        return self.error_body(HTTPStatus.BAD_REQUEST, f"{overflow} ({refusal.limit}). ctxbudget: {refusal}")


class Gemini(GoogleFormat):
    """`POST models/{model}:generateContent`. The model is in the path, not in the body."""

    api = "gemini.generate"
    path = r"(.*):(?:generateContent|streamGenerateContent)$"
    body_keys = frozenset({"contents"})
    messages_key = "contents"
    content_key = "parts"
    deferral = "move to the Interactions API, which has `defer_loading` and `tool_search`"
    ends_with_event = False

    def route(self, path: str) -> Route | None:
        if not (match := re.match(self.path, path)):
            return None
        return Route(self.api, match[1].rpartition("models/")[2], f"{match[1]}:countTokens")

    def path_for(self, path: str, model: str, *, is_same: bool) -> str:
        return f"{path.rpartition('/')[0]}/{model.removeprefix('models/')}:generateContent"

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

    def message(self, item: JSON) -> Content:
        parts = self.content(item.get("parts"), ("parts",))
        if item.get("role") in ("model", "assistant"):
            return Content("model", parts)
        if item.get("role") == "system":
            return Content("system", parts)
        return Content("results" if any(part.kind == "result" for part in parts) else "user", parts)

    def block(self, block: JSON, path: Path) -> Iterator[Part]:
        if signature := _get(block, "thoughtSignature"):
            yield Part("thinking", name=UNSTREAMED * _is_one_record(as_text(signature)), value=len(as_text(signature)))
        if isinstance(block.get("text"), str):
            yield Part("data" if block.get("thought") else "text", block["text"], () if signature else (*path, "text"))
        elif call := obj(_get(block, "functionCall")):
            name, arguments = string(call.get("name")), call.get("args") or {}
            where = (*path, _key(block, "functionCall"), "args") if isinstance(arguments, dict) else ()
            yield Part("call", as_text(arguments), where, name=name, id=string(call.get("id")), value=arguments)
        elif result := obj(_get(block, "functionResponse")):
            where = (*path, _key(block, "functionResponse"), "response")
            children = structured_result(result.get("response"), where)
            children += [part for part in self.content(result.get("parts"), ()) if part.kind == "media"]
            name, required = string(result.get("name")), required_fields(result.get("response"))
            yield Part(
                "result", path=where, name=name, id=string(result.get("id")), children=children, required=required
            )
        elif blob := obj(_get(block, "inlineData") or _get(block, "fileData")):
            level = string(_get(_get(block, "mediaResolution"), "level"))
            uri = string(_get(blob, "fileUri"))
            mime = string(_get(blob, "mimeType")) or ("video/*" if "youtu" in uri else "")
            data = blob.get("data") if isinstance(blob.get("data"), str | bytes) else None
            options = next(
                filter(None, (_get(block, f"{kind}Metadata") for kind in ("video", "audio", "document"))), None
            )
            yield Part("media", value=clipped(Media(mime, data, _resolution(level)), options))
        elif not signature or len(block) > 2 or "thought" not in block:
            yield Part("data", readable(block))

    def settings(self, request: JSON) -> Settings:
        config = _get(request, "generationConfig")
        calling = _get(_get(request, "toolConfig"), "functionCallingConfig")
        schema, json_schema = _get(config, "responseSchema"), _get(config, "responseJsonSchema")
        return Settings(
            tools=request.get("tools"),
            schema={"schema": schema or json_schema, "native": bool(schema)} if schema or json_schema else None,
            choice=_CHOICES.get(string(_get(calling, "mode")).upper(), "auto"),
            resolution=_resolution(string(_get(config, "mediaResolution"))),
            max_output=number(_get(config, "maxOutputTokens")) or None,
            held=bool(_get(request, "cachedContent")),
            follows=string(_get(request, "cachedContent")) or None,
            resumes=bool(_get(request, "continuationToken")),
            variant=_tier(_get(request, "serviceTier")),
            replies=number(_get(config, "candidateCount")) or 1,
            modalities=lower_case(_get(config, "responseModalities")),
        )

    def with_max_output(self, request: JSON, tokens: int, name: str = "") -> JSON:
        key = "generation_config" if "generation_config" in request else "generationConfig"
        return {**request, key: {**without(obj(request.get(key)), "max_output_tokens"), "maxOutputTokens": tokens}}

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

    def model_note(self, text: str, neighbours: list[JSON]) -> JSON:
        return {"role": "model", "parts": self.text_content(text)}

    def result_patches(self, item: JSON, result: Part, text: str) -> dict[Path, Any]:
        return {result.path: obj(result.required) | self.result_content(text), (*result.path[:-1], "parts"): REMOVE}

    def preface_patches(self, item: JSON, result: Part, text: str) -> dict[Path, Any]:
        return {result.path: obj(result.required) | self.result_content(f"{text}\n{result.whole_text()}")}

    def argument_patches(self, item: JSON, call: Part) -> dict[Path, Any]:
        """A signed part may not be changed, so the signature gives way to the value that Google provides for that."""
        block = at(item, call.path[:-2])
        signature = {(*call.path[:-2], _key(block, "thoughtSignature")): UNSIGNED}
        return super().argument_patches(item, call) | (signature if _get(block, "thoughtSignature") else {})

    def tool_definition(self, name: str, description: str, schema: JSON) -> JSON:
        return {"functionDeclarations": [{"name": name, "description": description, "parametersJsonSchema": schema}]}

    def with_tool(self, request: JSON, definition: JSON) -> JSON:
        """Some models take only one entry with functions."""
        tools = seq(request.get("tools")).copy()
        for position, entry in enumerate(map(obj, tools)):
            if functions := entry.get(key := _key(entry, "functionDeclarations")):
                tools[position] = {**entry, key: [*seq(functions), *definition["functionDeclarations"]]}
                return {**request, "tools": tools}
        return super().with_tool(request, definition)

    def tool_entries(self, request: JSON) -> list[JSON]:
        entries = []
        for entry in super().tool_entries(request):
            key = _key(entry, "functionDeclarations")
            rest = without(entry, key)
            entries += [rest] if any(each is not None for each in rest.values()) else []
            entries += [{"functionDeclarations": [each]} for each in seq(entry.get(key))]
        return entries

    def with_tool_entries(self, request: JSON, entries: list[JSON]) -> JSON:
        functions = [each for entry in entries for each in entry.get("functionDeclarations", ())]
        others = [entry for entry in entries if "functionDeclarations" not in entry]
        return {**request, "tools": others + [{"functionDeclarations": functions}] * bool(functions)}

    def count_request(self, request: JSON, path: str) -> JSON | None:
        """Vertex takes the request's own keys, but no cache. The Developer API takes all of it inside another."""
        counted = {name: value for name in _COUNTED if (value := _get(request, name))}
        if _VERTEX_PATH.search(path):
            return None if "cachedContent" in counted else without(counted, "toolConfig")
        model = re.sub(r"^.*?(?=(tunedModels|models)/)", "", path.rpartition(":")[0], count=1)
        return {"generateContentRequest": {"model": model, **counted}}

    def read_count(self, reply: JSON) -> int:
        return number(reply.get("totalTokens"))

    def read_reply(self, body: JSON) -> Reply:
        raw = obj(_get(body, "usageMetadata")) or body
        usage = None
        if prompt := number(_get(raw, "promptTokenCount")):
            cached, thoughts = number(_get(raw, "cachedContentTokenCount")), number(_get(raw, "thoughtsTokenCount"))
            audio = _of(raw, "promptTokensDetails", "AUDIO") - _of(raw, "cacheTokensDetails", "AUDIO")
            from_tools, searches = (
                number(_get(raw, "toolUsePromptTokenCount")),
                _searches(body) or number(body.get("searches")),
            )
            is_only_search = searches and not (_ran_other_tools(body) or body.get("ran_other_tools"))
            usage = Usage(
                input=max(prompt - cached, 0),
                cache_read=cached,
                output=number(_get(raw, "candidatesTokenCount")) + thoughts,
                reasoning=thoughts,
                tool_input=from_tools,
                search_input=from_tools if is_only_search else 0,
                audio_input=max(audio, 0),
                audio_output=_of(raw, "candidatesTokensDetails", "AUDIO"),
                image_output=_of(raw, "candidatesTokensDetails", "IMAGE"),
                web_searches=searches,
                variant=_tier(_get(raw, "trafficType")) or _tier(_get(raw, "serviceTier")),
            )
        model = string(_get(body, "modelVersion")) or None
        is_vertex = bool(_get(raw, "trafficType"))
        return Reply(usage, prompt or None, string(_get(body, "responseId")) or None, model, not is_vertex)

    def fold(self, body: JSON, event: JSON) -> StreamStage:
        body.update((name, value) for name in ("modelVersion", "responseId") if (value := _get(event, name)))
        if _get(usage := _get(event, "usageMetadata"), "promptTokenCount"):
            body["usageMetadata"] = usage
        if searches := _searches(event):
            body["searches"] = searches
        if _ran_other_tools(event):
            body["ran_other_tools"] = True
        if any(_get(candidate, "finishReason") for candidate in seq(event.get("candidates"))):
            body["finished"] = True
        return "output"

    def text_request(self, model: str, system: str, text: str) -> JSON:
        return {"systemInstruction": {"parts": self.text_content(system)}, "contents": [self.note(text)]}

    def answer(self, reply: JSON) -> Answer:
        candidate = obj(next(iter(seq(reply.get("candidates"))), None))
        parts = map(obj, seq(obj(candidate.get("content")).get("parts")))
        text = "".join(string(part.get("text")) for part in parts if not part.get("thought"))
        return Answer(text, _get(candidate, "finishReason") in (None, "STOP"))

    def call_item(self, call_id: str, name: str, arguments: JSON) -> JSON:
        return {
            "role": "model",
            "parts": [{"functionCall": {"name": name, "args": arguments}, "thoughtSignature": UNSIGNED}],
        }

    def result_items(self, results: list[tuple[Part, str]]) -> list[JSON]:
        answers = [
            {"name": call.name, "response": {"output": text}} | ({"id": call.id} if call.id else {})
            for call, text in results
        ]
        return [{"role": "user", "parts": [{"functionResponse": each} for each in answers]}]

    def reply_items(self, reply: JSON) -> list[JSON]:
        return [obj(obj(each).get("content")) for each in seq(reply.get("candidates"))[:1]]


def _is_one_record(signature: str) -> bool:
    """A signature is base64 of protobuf records: one for each chunk of a streamed reply, and otherwise just one."""
    try:
        tag, *head = base64.urlsafe_b64decode(signature[:8])
    except ValueError:
        return False
    length = 0
    for position, byte in enumerate(head):  # A varint: seven bits to a byte, the eighth set on all but the last.
        length |= (byte & 0x7F) << 7 * position
        if byte < 0x80:
            return tag == _FIRST_FIELD and 2 + position + length == len(signature.rstrip("=")) * 3 // 4
    return False


def _tier(name: Any) -> tuple[tuple[str, str], ...]:
    """Vertex's `ON_DEMAND_FLEX` is the Developer API's `flex`."""
    tier = re.sub(r"^(service_tier|traffic_type|on_demand)_?(unspecified)?", "", string(name).lower())
    return (("service_tier", tier),) if tier else ()


def clipped(media: Media, options: Any) -> Media:
    """Media with the part of it, the frame rate and the layers that its options name."""
    start, end, fps = (_seconds(_get(options, name)) for name in ("startOffset", "endOffset", "fps"))
    start, end = (
        start or max(number(_get(options, "startPage")) - 1, 0),
        end or number(_get(options, "endPage")) or None,
    )
    has_text = any("text" in name or "transcript" in name for name in lower_case(_get(options, "contentLayers")))
    return replace(media, start=start, end=end, fps=fps or 1, has_text_layer=has_text)


def _seconds(value: Any) -> float | None:
    """From a number, or from a duration such as `12.5s`."""
    match = re.fullmatch(r"(\d{1,9}(\.\d*)?)s?", str(value))
    return float(match[1]) if match else None


def _resolution(level: str) -> str | None:
    name = level.lower().removeprefix("media_resolution_")
    return None if name in ("", "unspecified") else name


def _of(raw: JSON, details: str, modality: str) -> int:
    return sum(number(_get(d, "tokenCount")) for d in seq(_get(raw, details)) if _get(d, "modality") == modality)


def _searches(body: JSON) -> int:
    groundings = (_get(candidate, "groundingMetadata") for candidate in seq(body.get("candidates")))
    queries = (string(query) for grounding in groundings for query in seq(_get(grounding, "webSearchQueries")))
    return len(set(queries) - {""})  # Only distinct queries that are not empty are billed.


def _ran_other_tools(body: JSON) -> bool:
    """Usage does not say which tool added what. Beside one whose input is billed, all is taken to be."""
    for candidate in map(obj, seq(body.get("candidates"))):
        parts, chunks = (
            seq(obj(candidate.get("content")).get("parts")),
            _get(_get(candidate, "groundingMetadata"), "groundingChunks"),
        )
        ran_code = any(_get(part, "executableCode") for part in parts)
        if (
            ran_code
            or _get(candidate, "urlContextMetadata")
            or any(_get(each, "retrievedContext") for each in seq(chunks))
        ):
            return True
    return False
