"""Anthropic Messages."""

import re
from collections.abc import Iterator
from http import HTTPStatus
from typing import Any, ClassVar
from urllib.parse import quote, unquote

from ctxbudget.core.errors import BudgetExceeded
from ctxbudget.core.parts import CITATIONS, FAILED, JSON, RUNNING, Content, Media, Part, Path, Run, Settings, Tool
from ctxbudget.core.tree import as_text, number, obj, seq, string, without
from ctxbudget.formats.anthropic_repair import with_system_in_place
from ctxbudget.formats.anthropic_sources import AnthropicSources
from ctxbudget.formats.anthropic_usage import anthropic_reply
from ctxbudget.formats.base import (
    CLAUDES_REASONING,
    Answer,
    Format,
    Route,
    Sourced,
    StreamStage,
    lock_signed_parts,
    price_variant,
    with_signature_in_id,
)
from ctxbudget.formats.event_stream import AWS_EVENT_STREAM, AwsEventStream
from ctxbudget.formats.sse import Framing, ServerSentEvents
from ctxbudget.formats.usage import Reply

_COUNTED = {
    "model", "messages", "system", "tools", "tool_choice", "thinking", "output_config", "output_format",
    "cache_control", "speed", "context_management", "mcp_servers",
}  # fmt: skip
_ON_VERTEX = re.compile(r"/publishers/anthropic/models/(?!count-tokens)([^/]+):(?:rawPredict|streamRawPredict)$")
_ON_BEDROCK = re.compile(r"/model/([^/]*anthropic\.claude[^/]*)/invoke(?:-with-response-stream)?$")
_LONGEST_ADVICE, _MOST_USES = 128_000, 1000
"""An advisor with no maximum may write as much as any model. More uses than that would be refused all the same."""
_DEFERS = re.compile(r"claude-(fable|mythos|(opus|sonnet|haiku)-(4[.-][5-9]\b|[5-9]))")
_STATES = {"running": RUNNING, "failed": FAILED}
_INPUT_KEYS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


class Anthropic(Format):
    """`POST /v1/messages`."""

    api = "anthropic.messages"
    provider = "anthropic"
    path = r"/v1/messages$"
    body_keys = frozenset({"messages"})
    telltales = frozenset({
        ".system", ".anthropic_version", ".stop_sequences", ".output_config", ".context_management", "input_schema",
        "tool_use", "tool_result", "image", "document", "search_result", "thinking", "redacted_thinking", "compaction",
    })  # fmt: skip
    models = "claude"
    messages_key = "messages"
    system_key = "system"
    breakpoint_keys = ("cache_control",)
    signs_thinking = True
    deferral = "set `defer_loading` on rarely used tools and add the tool `tool_search_tool_bm25_20251119`"
    reasoning_options = CLAUDES_REASONING
    usual_breakpoint: ClassVar[JSON] = {"type": "ephemeral"}
    sources = AnthropicSources()

    def route(self, path: str) -> Route | None:
        if match := _ON_VERTEX.search(path):
            return Route(self.api, match[1], platform="vertex")
        if match := _ON_BEDROCK.search(path):
            return Route(self.api, unquote(match[1]), platform="bedrock")
        return Route(self.api, count_path=f"{path}/count_tokens") if super().route(path) else None

    def path_for(self, path: str, model: str, *, is_same: bool) -> str:
        if match := _ON_VERTEX.search(path):
            return f"{path[: match.start(1)]}{quote(model, safe='@')}:rawPredict"
        match = _ON_BEDROCK.search(path)
        return f"{path[: match.start(1)]}{quote(model, safe='')}/invoke" if match else path

    def body_beside(self, original: JSON, body: JSON) -> JSON:
        """On a cloud the path names the model, and the body the API's version."""
        version = original.get("anthropic_version")
        return without(body, "model") | {"anthropic_version": version} if version and "model" not in original else body

    def message(self, item: JSON) -> Content:
        role = item.get("role")
        parts = self.content(item.get("content"), ("content",))
        if role == "system":
            return Content("system", parts, expires=item.get("clear_at") == "next_user_message", needs_repair=True)
        if role != "assistant":
            return Content("results" if any(part.kind == "result" for part in parts) else "user", parts)
        callers = [(block.get("id"), obj(block.get("caller"))) for block in map(obj, seq(item.get("content")))]
        programs_calls = tuple(string(call) for call, caller in callers if caller.get("type", "direct") != "direct")
        message = Content("model", parts, programs_calls=programs_calls)
        lock_signed_parts(parts)
        for part in parts:
            if part.kind == "data":
                message.answers += (part.id,) if part.id else ()
                message.restarts |= part.name == "compaction"
            elif part.kind == "text" and part.value:
                message.needs_repair = True
        return message

    def block(self, block: JSON, path: Path) -> Iterator[Part]:
        kind = string(block.get("type"))
        if kind == "text" and isinstance(block.get("text"), str):
            yield Part("text", block["text"], (*path, "text"), value=block.get("citations"))
        elif kind in ("tool_use", "server_tool_use", "mcp_tool_use"):
            arguments, name = block.get("input"), string(block.get("name"))
            where = (*path, "input") if kind == "tool_use" and isinstance(arguments, dict) else ()
            call = Part("call", as_text(arguments), where, name=name, id=string(block.get("id")), value=arguments)
            yield from with_signature_in_id(call)
        elif kind in ("tool_result", "mcp_tool_result"):
            children = self.content(block.get("content"), (*path, "content"))
            # A result that is only the browser's state has to stay just that.
            is_fixed = [obj(each).get("type") for each in seq(block.get("content"))] == ["browser_state"]
            state = FAILED if block.get("is_error") else _STATES.get(string(block.get("status")))
            where = () if is_fixed else (*path, "content")
            yield Part("result", path=where, id=string(block.get("tool_use_id")), value=state, children=children)
        elif kind in ("thinking", "redacted_thinking"):
            sealed = string(block.get("signature") or block.get("data"))
            yield Part("thinking", string(block.get("thinking")), value=len(sealed))
        elif kind in ("image", "document"):
            yield from self._attachment(kind, block, path)
        elif kind == "search_result":
            body = [string(obj(entry).get("text")) for entry in seq(block.get("content"))]
            label = f"{string(block.get('title'))} {string(block.get('source'))}"
            yield Part("source", "\n".join(body), (*path, "content"), name=label)
            if obj(block.get("citations")).get("enabled"):
                yield Part("reference", name=CITATIONS)
        elif kind in ("tool_reference", "tool_addition"):
            tool = obj(block.get("tool"))
            if definition := tool.get("definition"):
                yield Part("tools", value=list(self.tools(definition)))
            else:
                yield Part("reference", name=string(block.get("tool_name") or tool.get("name")))
        elif kind == "compaction":
            if block.get("content"):
                yield Part("data", as_text(block["content"]), name=kind)
        else:
            words, *attachments = self.unshaped(block)
            words.id = string(block.get("tool_use_id"))
            yield from (words, *attachments)
            for reference in seq(obj(block.get("content")).get("tool_references")):
                yield from self.block(obj(reference), ())
            for entry in map(obj, seq(block.get("content"))):
                if sealed := string(entry.get("encrypted_content")):
                    yield Part("data", value=len(sealed))

    def is_attachment(self, block: JSON) -> bool:
        return block.get("type") in ("image", "document") and "source" in block

    def _attachment(self, kind: str, block: JSON, path: Path) -> Iterator[Part]:
        source = obj(block.get("source"))
        if label := f"{string(block.get('title'))} {string(block.get('context'))}".strip():
            yield Part("data", label)
        if obj(block.get("citations")).get("enabled"):
            yield Part("reference", name=CITATIONS)
        if source.get("type") in ("text", "content"):
            where = self.sources.text_path(block)
            yield from self.document_parts(source.get(str(where[-1])), (*path, *where))
        else:
            data = string(source.get("data")) or None
            yield Part("media", value=Media("image/*" if kind == "image" else "application/pdf", data))

    def settings(self, request: JSON) -> Settings:
        choice = obj(request.get("tool_choice"))
        thinking = string(obj(request.get("thinking")).get("type"))
        output_format = obj(obj(request.get("output_config")).get("format") or request.get("output_format"))
        edits = [string(obj(edit).get("type")) for edit in seq(obj(request.get("context_management")).get("edits"))]
        thread = obj(request.get("thread"))
        servers = [{"type": "mcp_server"} for _ in seq(request.get("mcp_servers"))]
        return Settings(
            tools=seq(request.get("tools")) + servers,
            schema=output_format if output_format.get("schema") else None,
            choice=string(choice.get("type")) or "auto",
            chosen=string(choice.get("name")),
            parallel=not choice.get("disable_parallel_tool_use"),
            thinking="" if thinking == "disabled" else thinking,
            max_output=number(request.get("max_tokens")) or None,
            held=thread.get("type") == "continue",
            follows=string(thread.get("previous_message_id")) or None,
            stored=bool(thread),
            keeps_head=True,
            cache_marks=(request.get("cache_control"), self.cache_mark(request.get("tools"))),
            managed=any(not edit.startswith("clear_thinking") for edit in edits),
            asks_for_summary=bool(request.get("compaction")),
            resumes=bool(request.get("resumption") or request.get("fallback_credit_token")),
            variant=price_variant(request, "speed", "inference_geo"),
            other_runs=tuple(_other_runs(request, edits)),
        )

    def tools(self, definitions: Any) -> Iterator[Tool]:
        for entry in map(obj, seq(definitions)):
            kind = string(entry.get("type")) or "custom"
            yield Tool(
                string(entry.get("name")),
                string(entry.get("description")),
                entry.get("input_schema"),
                builtin=None if kind == "custom" else kind,
                deferred=bool(entry.get("defer_loading")),
                strict=bool(entry.get("strict")),
                extra=entry.get("input_examples"),
            )

    def defers_for(self, model: str) -> bool:
        return _DEFERS.search(model) is not None

    def text_block(self, text: str) -> JSON:
        return {"type": "text", "text": text}

    def note(self, text: str, cache_mark: Any = None) -> JSON:
        return {"role": "user", "content": self.text_content(text, cache_mark)}

    def model_note(self, text: str, neighbours: list[JSON]) -> JSON:
        return {"role": "assistant", "content": text}

    def with_max_output(self, request: JSON, tokens: int, name: str = "") -> JSON:
        return {**request, "max_tokens": tokens}

    def text_request(self, model: str, system: str, text: str) -> JSON:
        return {"model": model, "system": system, "messages": [self.note(text)]}

    def repair(self, original: list[JSON], placed: list[Sourced]) -> list[Sourced]:
        return super().repair(original, with_system_in_place(placed))

    def count_request(self, request: JSON, path: str) -> JSON | None:
        if obj(request.get("thread")).get("type") == "continue" or _fetches(request["messages"]):
            return None
        return {key: value for key, value in request.items() if key in _COUNTED}

    def read_count(self, reply: JSON) -> int:
        return super().read_count(reply) or number(reply.get("inputTokens"))  # Bedrock's name for it.

    def error_body(self, status: int, message: str) -> JSON:
        kind = "invalid_request_error" if status < HTTPStatus.INTERNAL_SERVER_ERROR else "api_error"
        return {"type": "error", "error": {"type": kind, "message": message}}

    def refusal_body(self, refusal: BudgetExceeded) -> JSON:
        overflow = f"prompt is too long: {refusal.tokens} tokens > {refusal.limit} maximum"
        return self.error_body(HTTPStatus.BAD_REQUEST, f"{overflow}. ctxbudget: {refusal}")

    def framing(self, content_type: str) -> Framing:
        return AwsEventStream() if content_type.startswith(AWS_EVENT_STREAM) else ServerSentEvents()

    def read_reply(self, body: JSON) -> Reply:
        return anthropic_reply(body)

    def fold(self, body: JSON, event: JSON) -> StreamStage:
        kind = event.get("type")
        if kind == "message_start":
            message = obj(event.get("message"))
            body.update(message, opening_usage=message.get("usage"))
        elif kind == "message_delta":
            # These figures are cumulative. Some routers send the input only here, others send zeros for it here.
            latest = {key: value for key, value in obj(event.get("usage")).items() if value is not None}
            if not any(latest.get(key) for key in _INPUT_KEYS):
                latest = {key: value for key, value in latest.items() if key not in _INPUT_KEYS}
            body["usage"] = {**obj(body.get("usage")), **latest}
            body.update(obj(event.get("delta")))
        elif kind == "content_block_start":
            block = obj(event.get("content_block"))
            if string(block.get("type")).endswith(("_tool_use", "fallback")):
                body["content"] = [*seq(body.get("content")), {key: block.get(key) for key in ("type", "trigger")}]
        return "done" if kind == "message_stop" else "opening" if kind == "ping" else "output"

    def tool_definition(self, name: str, description: str, schema: JSON) -> JSON:
        return {"name": name, "description": description, "input_schema": schema}

    def answer(self, reply: JSON) -> Answer:
        stop = reply.get("stop_reason")
        text = "".join(string(obj(block).get("text")) for block in seq(reply.get("content")))
        return Answer("" if stop == "refusal" else text, stop not in ("max_tokens", "model_context_window_exceeded"))

    def call_item(self, call_id: str, name: str, arguments: JSON) -> JSON:
        return {"role": "assistant", "content": [{"type": "tool_use", "id": call_id, "name": name, "input": arguments}]}

    def result_items(self, results: list[tuple[Part, str]]) -> list[JSON]:
        blocks = [{"type": "tool_result", "tool_use_id": call.id, "content": text} for call, text in results]
        return [{"role": "user", "content": blocks}]

    def reply_items(self, reply: JSON) -> list[JSON]:
        return [{"role": "assistant", "content": seq(reply.get("content"))}]


def _other_runs(request: JSON, edits: list[str]) -> Iterator[Run]:
    """After each piece of advice the model reads its prompt again. With no `max_uses`, one use is reckoned with."""
    for each in map(obj, seq(request.get("fallbacks"))):
        yield Run(string(each.get("model")), number(each.get("max_tokens")) or None)
    for tool in map(obj, seq(request.get("tools"))):
        if "model" in tool and "input_schema" not in tool:
            advice = number(tool.get("max_tokens")) or _LONGEST_ADVICE
            uses = min(number(tool.get("max_uses")) or 1, _MOST_USES)
            yield from (Run(string(tool["model"]), advice), Run(max_output=0, added=advice)) * uses
    if any(edit.startswith("compact") for edit in edits):
        yield Run()


def _fetches(content: Any) -> bool:
    """Whether any image or document is given by URL or file id."""
    return any(
        obj(block.get("source")).get("type") in ("url", "file") or _fetches(block.get("content"))
        for block in seq(content)
        if isinstance(block, dict)
    )
