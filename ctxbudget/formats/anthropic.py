"""Anthropic Messages."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ctxbudget.formats.anthropic_repair import with_system_in_place, without_shifted_citations
from ctxbudget.formats.base import Format, Placed, Progress, price_variant
from ctxbudget.formats.parts import CITATIONS, JSON, Envelope, Media, Message, Part, Path, Tool
from ctxbudget.formats.tree import as_text, number, obj, readable, seq, string
from ctxbudget.formats.usage import Reply, Usage

_COUNTED = {
    "model", "messages", "system", "tools", "tool_choice", "thinking", "output_config", "output_format",
    "cache_control", "speed", "context_management",
}  # fmt: skip
_COUNTABLE_TOOLS = ("custom", "bash", "text_editor", "computer", "memory")
_INPUT_KEYS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


class Anthropic(Format):
    """`POST /v1/messages`."""

    api = "anthropic.messages"
    messages_key = "messages"
    system_key = "system"
    breakpoint_key = "cache_control"
    signs_thinking = True

    def message(self, item: JSON) -> Message:
        role = item.get("role")
        parts = self.content(item.get("content"), ("content",))
        if role == "system":
            return Message("system", parts, expires=item.get("clear_at") == "next_user_message", delicate=True)
        if role != "assistant":
            return Message("results" if any(part.kind == "result" for part in parts) else "user", parts)
        message = Message("model", parts)
        for part in parts:
            if part.kind == "data":
                message.answers += (part.id,) if part.id else ()
                message.restarts |= part.name == "compaction"
            elif part.kind == "text" and part.value:
                message.delicate = True
        return message

    def block(self, block: JSON, path: Path) -> Iterator[Part]:
        kind = string(block.get("type"))
        if kind == "text" and isinstance(block.get("text"), str):
            yield Part("text", block["text"], (*path, "text"), value=block.get("citations"))
        elif kind in ("tool_use", "server_tool_use", "mcp_tool_use"):
            arguments = block.get("input")
            yield Part(
                "call", as_text(arguments), name=string(block.get("name")), id=string(block.get("id")), value=arguments
            )
        elif kind == "tool_result":
            children = self.content(block.get("content"), (*path, "content"))
            yield Part("result", path=(*path, "content"), id=string(block.get("tool_use_id")), children=children)
        elif kind in ("thinking", "redacted_thinking"):
            sealed = string(block.get("signature") or block.get("data"))
            yield Part("thinking", string(block.get("thinking")), value=len(sealed))
        elif kind in ("image", "document"):
            yield from self._attachment(kind, block)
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
            yield Part("data", readable(block), id=string(block.get("tool_use_id")))
            for entry in map(obj, seq(block.get("content"))):
                if sealed := string(entry.get("encrypted_content")):
                    yield Part("data", value=len(sealed))

    def _attachment(self, kind: str, block: JSON) -> Iterator[Part]:
        source = obj(block.get("source"))
        if label := f"{string(block.get('title'))} {string(block.get('context'))}".strip():
            yield Part("data", label)
        if obj(block.get("citations")).get("enabled"):
            yield Part("reference", name=CITATIONS)
        if source.get("type") == "text":
            yield Part("data", string(source.get("data")), value="document")
        elif source.get("type") == "content":
            for part in self.content(source.get("content"), ()):
                yield part if part.kind == "media" else Part("data", part.text, value="document")
        else:
            data = string(source.get("data")) or None
            yield Part("media", value=Media("image/*" if kind == "image" else "application/pdf", data))

    def envelope(self, request: JSON) -> Envelope:
        choice = obj(request.get("tool_choice"))
        thinking = string(obj(request.get("thinking")).get("type"))
        output_format = obj(obj(request.get("output_config")).get("format") or request.get("output_format"))
        edits = [string(obj(edit).get("type")) for edit in seq(obj(request.get("context_management")).get("edits"))]
        thread = obj(request.get("thread"))
        servers = [{"type": "mcp_server"} for _ in seq(request.get("mcp_servers"))]
        return Envelope(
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
            verbatim=bool(request.get("compaction")),
            resumes=bool(request.get("resumption") or request.get("fallback_credit_token")),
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

    def repair(self, original: list[JSON], placed: list[Placed]) -> list[Placed]:
        return without_shifted_citations(original, with_system_in_place(placed))

    def count_request(self, request: JSON) -> JSON | None:
        kinds = [string(obj(tool).get("type")) or "custom" for tool in seq(request.get("tools"))]
        server_side = request.get("mcp_servers") or obj(request.get("thread")).get("type") == "continue"
        if server_side or not all(kind.startswith(_COUNTABLE_TOOLS) for kind in kinds) or _fetches(request["messages"]):
            return None
        return {key: value for key, value in request.items() if key in _COUNTED}

    def read_reply(self, body: JSON) -> Reply:
        raw = obj(body.get("usage")) or body
        usage = _usage(raw)
        runs = [obj(run) for run in seq(raw.get("iterations"))]
        own = [_usage(run) for run in runs if run.get("type") == "message"]
        if len(runs) > 1 and own:
            usage = replace(
                own[-1],
                output=usage.output,
                reasoning=usage.reasoning,
                web_searches=usage.web_searches,
                variant=usage.variant,
                iterations=tuple((string(run.get("model")) or None, _usage(run)) for run in runs),
            )
        size: int | None = usage.prompt
        ran_tools = any(string(obj(block).get("type")).endswith("_tool_use") for block in seq(body.get("content")))
        if any(run.get("type") == "compaction" for run in runs):
            size = None
        elif len(runs) > 1 and own:
            size = own[0].prompt
        elif ran_tools or any(obj(raw.get("server_tool_use")).values()):
            size = _usage(obj(body.get("opening_usage"))).prompt
        reported = usage if usage.prompt else None
        return Reply(reported, size or None, string(body.get("id")) or None, string(body.get("model")) or None)

    def fold(self, body: JSON, event: JSON) -> Progress:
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
        elif kind == "content_block_start" and string(obj(event.get("content_block")).get("type")).endswith(
            "_tool_use"
        ):
            body["content"] = [{"type": "server_tool_use"}]
        return "done" if kind == "message_stop" else "opening" if kind == "ping" else "output"


def _fetches(content: Any) -> bool:
    """Whether any image or document is given by URL or file id."""
    return any(
        obj(block.get("source")).get("type") in ("url", "file") or _fetches(block.get("content"))
        for block in seq(content)
        if isinstance(block, dict)
    )


def _usage(raw: JSON) -> Usage:
    return Usage(
        input=number(raw.get("input_tokens")),
        cache_read=number(raw.get("cache_read_input_tokens")),
        cache_write=number(raw.get("cache_creation_input_tokens")),
        cache_write_1h=number(obj(raw.get("cache_creation")).get("ephemeral_1h_input_tokens")),
        output=number(raw.get("output_tokens")),
        reasoning=number(obj(raw.get("output_tokens_details")).get("thinking_tokens")),
        web_searches=number(obj(raw.get("server_tool_use")).get("web_search_requests")),
        variant=price_variant(raw, "service_tier", "speed", "inference_geo"),
    )
