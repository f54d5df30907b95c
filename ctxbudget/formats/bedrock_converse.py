"""Bedrock's Converse API, as boto3's keyword arguments or as JSON.

A cache point is a block of its own here. While a request is worked on, it is a key of the block before it, as in the
other formats, so that a cut moves it in the same way.
"""

import re
from collections.abc import Iterator
from http import HTTPStatus
from typing import Any, ClassVar
from urllib.parse import quote, unquote

from ctxbudget.core.errors import BudgetExceeded
from ctxbudget.core.parts import CITATIONS, DOCUMENT_NAME, FAILED, JSON, Content, Media, Part, Path, Settings, Tool
from ctxbudget.core.tree import as_text, number, obj, seq, string, without
from ctxbudget.formats.base import CLAUDES_REASONING, SYSTEM, Answer, Format, Route, StreamStage, lock_signed_parts
from ctxbudget.formats.converse_sources import ConverseSources
from ctxbudget.formats.event_stream import AwsEventStream
from ctxbudget.formats.opaque import readable
from ctxbudget.formats.sse import Framing
from ctxbudget.formats.usage import Reply, Usage

_POINT = "cachePoint"
_COUNTED = ("messages", "system", "toolConfig", "additionalModelRequestFields")
_BASE64, _BASE64_LOOKED_AT = re.compile(r"[A-Za-z0-9+/]+={0,2}"), 256
_MEDIA = ("image", "video", "audio")
_DOCUMENT_TYPES = {"pdf": "application/pdf", **dict.fromkeys(("txt", "md", "csv", "html"), "text/plain")}


class BedrockConverse(Format):
    """`converse` and `converse_stream`."""

    api = "bedrock.converse"
    provider = "aws.bedrock"
    path = r"/model/([^/]+)/converse(?:-stream)?$"
    body_keys = frozenset({"modelId", "inferenceConfig"})
    models = "claude|nova"
    messages_key = "messages"
    system_key = "system"
    breakpoint_keys = (_POINT,)
    signs_thinking = True
    reasoning_options = (*({"additionalModelRequestFields": each} for each in CLAUDES_REASONING), {})
    usual_breakpoint: ClassVar[JSON] = {"type": "default"}
    sources = ConverseSources()

    def route(self, path: str) -> Route | None:
        match = re.search(self.path, path)
        return Route(self.api, unquote(match[1]), platform="bedrock") if match else None

    def path_for(self, path: str, model: str, *, is_same: bool) -> str:
        return re.sub(self.path, lambda _: f"/model/{quote(model, safe='')}/converse", path)

    def body_beside(self, original: JSON, body: JSON) -> JSON:
        return without(body, "modelId")

    def owns(self, block: JSON, *, surely: bool) -> bool:
        is_bare_text = "text" in block and "type" not in block
        return "toolUse" in block or "toolResult" in block or (is_bare_text and not surely)

    def items(self, request: JSON) -> list[Any]:
        messages = self.messages(request.get("messages", ()))
        folded = (_with_content(each, _folded(obj(each).get("content"))) for each in messages)
        return [{SYSTEM: _folded(request.get("system"))}, *folded]

    def assemble(self, request: JSON, items: list[JSON]) -> JSON:
        messages = [_with_content(each, _unfolded(each.get("content"))) for each in items[1:]]
        return super().assemble(request, [{SYSTEM: _unfolded(items[0][SYSTEM])}, *messages])

    def message(self, item: JSON) -> Content:
        parts = self.content(item.get("content"), ("content",))
        if item.get("role") != "assistant":
            has_results = any(part.kind == "result" for part in parts)
            return Content("system" if item.get("role") == "system" else "results" if has_results else "user", parts)
        lock_signed_parts(parts)
        return Content(
            "model", parts, needs_repair=any(map(self.sources.citations_in, map(obj, seq(item.get("content")))))
        )

    def block(self, block: JSON, path: Path) -> Iterator[Part]:
        if isinstance(block.get("text"), str):
            yield Part("text", block["text"], (*path, "text"))
        elif call := obj(block.get("toolUse")):
            arguments, name = call.get("input"), string(call.get("name"))
            where = (*path, "toolUse", "input") if isinstance(arguments, dict) and not call.get("type") else ()
            yield Part("call", as_text(arguments), where, name=name, id=string(call.get("toolUseId")), value=arguments)
        elif result := obj(block.get("toolResult")):
            where = (*path, "toolResult", "content")
            children = self.content(result.get("content"), where)
            state = FAILED if result.get("status") == "error" else None
            yield Part("result", path=where, id=string(result.get("toolUseId")), value=state, children=children)
        elif cited := obj(block.get("citationsContent")):
            yield Part("text", "".join(string(obj(entry).get("text")) for entry in seq(cited.get("content"))))
            yield Part("data", readable(cited.get("citations")))
        elif "json" in block:
            yield Part("data", as_text(block["json"]))
        elif reasoning := obj(block.get("reasoningContent")):
            shown, redacted = obj(reasoning.get("reasoningText")), reasoning.get("redactedContent")
            sealed = redacted if isinstance(redacted, str | bytes) else string(shown.get("signature"))
            yield Part("thinking", string(shown.get("text")), value=len(sealed))
        elif kind := next((kind for kind in _MEDIA if block.get(kind)), None):
            yield Part("media", value=Media(f"{kind}/*", _inline(block[kind])))
        elif document := obj(block.get("document")):
            yield from self._document(document, (*path, *self.sources.text_path(block)))
        elif found := obj(block.get("searchResult")):
            body = "\n".join(string(obj(entry).get("text")) for entry in seq(found.get("content")))
            label = f"{string(found.get('title'))} {string(found.get('source'))}"
            yield Part("source", body, (*path, "searchResult", "content"), name=label)
            yield from [Part("reference", name=CITATIONS)] * self.sources.is_citable(block)
        elif guarded := obj(block.get("guardContent")):
            text = obj(guarded.get("text"))
            yield from self.block(text or guarded, (*path, "guardContent", "text") if text else ())
        elif rest := without(block, _POINT):
            yield Part("data", readable(rest))

    def _document(self, document: JSON, text_path: Path) -> Iterator[Part]:
        yield Part(
            "data", f"{string(document.get('name'))} {string(document.get('context'))}".strip(), value=DOCUMENT_NAME
        )
        if obj(document.get("citations")).get("enabled"):
            yield Part("reference", name=CITATIONS)
        if words := obj(document.get("source")).get(str(text_path[-1])):
            yield from self.document_parts(words, text_path)
        else:
            mime = _DOCUMENT_TYPES.get(string(document.get("format")), "application/octet-stream")
            yield Part("media", value=Media(mime, _inline(document)))

    def is_needed(self, block: Any, staying: list[Any]) -> bool:
        """A document needs a text block in its message, and most may not stand straight before a cache point."""
        has_document, has_text = (any(key in obj(each) for each in staying) for key in ("document", "text"))
        return has_document and (_POINT in obj(block) or ("text" in obj(block) and not has_text))

    def settings(self, request: JSON) -> Settings:
        config, extra = obj(request.get("toolConfig")), obj(request.get("additionalModelRequestFields"))
        choice, thinking = obj(config.get("toolChoice")), string(obj(extra.get("thinking")).get("type"))
        output = obj(obj(obj(obj(request.get("outputConfig")).get("textFormat")).get("structure")).get("jsonSchema"))
        return Settings(
            tools=[tool for tool in seq(config.get("tools")) if _POINT not in obj(tool)],
            schema=output or None,
            choice=next(iter(choice), "auto"),
            chosen=string(obj(choice.get("tool")).get("name")),
            thinking="" if thinking == "disabled" else thinking,
            max_output=number(obj(request.get("inferenceConfig")).get("maxTokens")) or None,
            held=":prompt/" in string(request.get("modelId")),
            variables=readable(request.get("promptVariables")),
            cache_marks=(self.cache_mark(config.get("tools")),),
            variant=_variant(request),
        )

    def tools(self, definitions: Any) -> Iterator[Tool]:
        for entry in map(obj, seq(definitions)):
            if spec := obj(entry.get("toolSpec")):
                schema = obj(spec.get("inputSchema")).get("json")
                yield Tool(
                    string(spec.get("name")), string(spec.get("description")), schema, strict=bool(spec.get("strict"))
                )
            else:
                yield Tool(name := string(obj(entry.get("systemTool")).get("name")), builtin=name or "unknown")

    def text_block(self, text: str) -> JSON:
        return {"text": text}

    def text_content(self, text: str, cache_mark: Any = None) -> Any:
        return [self.text_block(text) | self.as_breakpoint(cache_mark)]

    def note(self, text: str, cache_mark: Any = None) -> JSON:
        return {"role": "user", "content": self.text_content(text, cache_mark)}

    def model_note(self, text: str, neighbours: list[JSON]) -> JSON:
        return {"role": "assistant", "content": self.text_content(text)}

    def with_max_output(self, request: JSON, tokens: int, name: str = "") -> JSON:
        return {**request, "inferenceConfig": {**obj(request.get("inferenceConfig")), "maxTokens": tokens}}

    def count_request(self, request: JSON, path: str) -> JSON | None:
        """The count call takes a model's own id, and not that of an inference profile."""
        if self.settings(request).held:
            return None
        model = re.sub(r"^(.*:inference-profile/)?[a-z-]+\.(?=[a-z]+\.)", "", string(request.get("modelId")))
        return {"modelId": model, "input": {"converse": {key: request[key] for key in _COUNTED if key in request}}}

    def read_count(self, reply: JSON) -> int:
        return number(reply.get("inputTokens"))

    def error_body(self, status: int, message: str) -> JSON:
        kind = "ValidationException" if status < HTTPStatus.INTERNAL_SERVER_ERROR else "ServiceUnavailableException"
        return {"__type": kind, "message": message}

    def refusal_body(self, refusal: BudgetExceeded) -> JSON:
        return self.error_body(HTTPStatus.BAD_REQUEST, f"Input is too long for requested model. ctxbudget: {refusal}")

    def framing(self, content_type: str) -> Framing:
        return AwsEventStream()

    def read_reply(self, body: JSON) -> Reply:
        raw = obj(body.get("usage")) or body
        writes = map(obj, seq(raw.get("cacheDetails")))
        usage = Usage(
            input=number(raw.get("inputTokens")),
            cache_read=number(raw.get("cacheReadInputTokens")),
            cache_write=number(raw.get("cacheWriteInputTokens")),
            cache_write_1h=sum(number(each.get("inputTokens")) for each in writes if each.get("ttl") == "1h"),
            output=number(raw.get("outputTokens")),
            variant=_variant(body),
        )
        routed = string(obj(obj(body.get("trace")).get("promptRouter")).get("invokedModelId"))
        return Reply(usage, usage.prompt, model=routed or None) if usage.prompt else Reply()

    def fold(self, body: JSON, event: JSON) -> StreamStage:
        body.update(obj(event.get("metadata")))
        return "done" if "metadata" in event else "opening" if "messageStart" in event else "output"

    def text_request(self, model: str, system: str, text: str) -> JSON:
        return {"modelId": model, "system": self.text_content(system), "messages": [self.note(text)]}

    def tool_definition(self, name: str, description: str, schema: JSON) -> JSON:
        return {"toolSpec": {"name": name, "description": description, "inputSchema": {"json": schema}}}

    def with_tool(self, request: JSON, definition: JSON) -> JSON:
        return {**request, "toolConfig": super().with_tool(obj(request.get("toolConfig")), definition)}

    def tool_entries(self, request: JSON) -> list[JSON]:
        return super().tool_entries(obj(request.get("toolConfig")))

    def with_tool_entries(self, request: JSON, entries: list[JSON]) -> JSON:
        """The tools between two cache points may be gone, so only the first point stays, and it goes last."""
        tools = [each for each in entries if _POINT not in each] + [each for each in entries if _POINT in each][:1]
        return {**request, "toolConfig": super().with_tool_entries(obj(request.get("toolConfig")), tools)}

    def answer(self, reply: JSON) -> Answer:
        blocks = seq(obj(obj(reply.get("output")).get("message")).get("content"))
        text = "".join(string(obj(block).get("text")) for block in blocks)
        if reply.get("stopReason") in ("guardrail_intervened", "content_filtered"):  # The text is the guardrail's.
            return Answer("", True)
        return Answer(text, reply.get("stopReason") in (None, "end_turn", "stop_sequence"))

    def call_item(self, call_id: str, name: str, arguments: JSON) -> JSON:
        return {"role": "assistant", "content": [{"toolUse": {"toolUseId": call_id, "name": name, "input": arguments}}]}

    def result_items(self, results: list[tuple[Part, str]]) -> list[JSON]:
        blocks = [{"toolResult": {"toolUseId": call.id, "content": [{"text": text}]}} for call, text in results]
        return [{"role": "user", "content": blocks}]

    def reply_items(self, reply: JSON) -> list[JSON]:
        return [obj(obj(reply.get("output")).get("message"))]


def _with_content(message: Any, content: Any) -> Any:
    return message if content is obj(message).get("content") else {**message, "content": content}


def _folded(blocks: Any) -> Any:
    """Blocks with each cache point inside the block before it."""
    if not isinstance(blocks, list) or not any(_POINT in obj(block) for block in blocks):
        return blocks
    folded: list[Any] = []
    for block in blocks:
        if obj(block).keys() == {_POINT} and folded and obj(folded[-1]) and _POINT not in folded[-1]:
            folded[-1] = folded[-1] | block
        else:
            folded.append(block)
    return folded


def _unfolded(blocks: Any) -> Any:
    """The reverse of `_folded`."""
    if not isinstance(blocks, list) or not any(_POINT in obj(block) for block in blocks):
        return blocks
    unfolded = []
    for block in blocks:
        is_folded = _POINT in obj(block) and len(block) > 1
        unfolded += [without(block, _POINT), {_POINT: block[_POINT]}] if is_folded else [block]
    return unfolded


def _inline(attachment: Any) -> str | bytes | None:
    data = obj(obj(attachment).get("source")).get("bytes")
    if isinstance(data, str):  # In JSON that is base64, but to boto3 it is the content itself.
        return (
            data if _BASE64.fullmatch(data[:_BASE64_LOOKED_AT]) and not len(data) % 4 else data.encode(errors="replace")
        )
    return bytes(data) if isinstance(data, bytes | bytearray) else None


def _variant(source: JSON) -> tuple[tuple[str, str], ...]:
    options = (
        ("service_tier", obj(source.get("serviceTier")).get("type")),
        ("latency", obj(source.get("performanceConfig")).get("latency")),
    )
    return tuple((name, string(value)) for name, value in options if string(value))
