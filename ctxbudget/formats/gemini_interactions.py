"""Gemini's Interactions API."""

from collections.abc import Iterator
from typing import Any

from ctxbudget.core.own_notes import is_cut_result
from ctxbudget.core.parts import FAILED, JSON, Content, Media, Part, Path, Settings, Tool
from ctxbudget.core.tree import as_text, number, obj, parsed, seq, string
from ctxbudget.formats.base import Answer, StreamStage, lower_case, price_variant
from ctxbudget.formats.gateway_signatures import UNSIGNED
from ctxbudget.formats.gemini import GoogleFormat, clipped, required_fields, structured_result
from ctxbudget.formats.usage import Reply, Usage

_MEDIA = {"image": "image/*", "audio": "audio/*", "video": "video/*", "document": "application/pdf"}
_BILLED_TOOLS = {
    f"{tool}_call" for tool in ("url_context", "code_execution", "file_search", "mcp_server_tool", "tool_search")
}
"""What these add to the prompt is billed, and usage does not tell it from what Google Search adds."""
_LONGEST_STATE = 8000
"""Characters of JSON that may describe a browser's state. Longer results are not parsed."""
_ENDS = ("interaction.completed", "interaction.cancelled")


def _is_content(value: Any) -> bool:
    """Whether `input` is one user message's content, rather than a list of steps."""
    blocks = seq(value)
    return isinstance(value, str) or (
        bool(blocks) and all(string(obj(block).get("type")) in ("text", *_MEDIA) for block in blocks)
    )


def _object_in(content: list[Part]) -> JSON:
    """The object that opens a result as text, which is how computer use has it beside a screenshot."""
    text = content[0].text if content else ""
    return parsed(text) if text.startswith("{") and len(text) <= _LONGEST_STATE else {}


class GeminiInteractions(GoogleFormat):
    """`POST /interactions`. Each step is one message. It has no count endpoint."""

    api = "gemini.interactions"
    path = r"/interactions$"
    body_keys = frozenset({"input", "previous_interaction_id"})
    telltales = frozenset({
        ".system_instruction", ".generation_config", ".previous_interaction_id", ".response_format", ".agent",
        "user_input", "model_output", "function_result", "thought", "text", "image", "document",
    })  # fmt: skip
    messages_key = "input"
    system_key = "system_instruction"
    deferral = "set `defer_loading` on rarely used tools and add the tool `tool_search`"

    def messages(self, value: Any) -> list[Any]:
        if _is_content(value):
            return [{"type": "user_input", "content": value}]
        return [] if value is None else super().messages(value)

    def packed(self, original: Any, messages: list[JSON]) -> Any:
        if not _is_content(original):
            return None if original is None else messages
        content = messages[0]["content"]
        if len(messages) == 1:
            return content
        blocks = self.text_content(content) if isinstance(content, str) else seq(content)
        return [{**messages[0], "content": blocks}, *messages[1:]]

    def message(self, item: JSON) -> Content:
        kind, name = string(item.get("type")), string(item.get("name"))
        if kind in ("user_input", "model_output", "system_input"):
            parts = self.content(item.get("content"), ("content",))
            parts += [Part("tools", value=list(self.tools(added)))] if (added := item.get("added_tools")) else []
            return Content("user" if kind == "user_input" else "model" if kind == "model_output" else "system", parts)
        if kind == "thought":
            return Content("model", [Part("thinking", value=len(string(item.get("signature"))))])
        if kind in ("function_call", "mcp_server_tool_call"):
            arguments = item.get("arguments") or {}
            where = ("arguments",) if isinstance(arguments, dict) and kind == "function_call" else ()
            call = Part("call", as_text(arguments), where, name=name, id=string(item.get("id")), value=arguments)
            return Content("model", [call])
        if kind in ("function_result", "mcp_server_tool_result"):
            value, path = item.get("result"), ("result",)
            children = structured_result(value, path) if isinstance(value, dict) else self.content(value, path)
            call_id, state = string(item.get("call_id")), FAILED if item.get("is_error") else None
            result = Part("result", path=path, name=name, id=call_id, value=state, children=children)
            if required := required_fields(value if isinstance(value, dict) else _object_in(children)):
                result.required = required
                if len(children) > 1 and is_cut_result(children[1].text):  # From a stored history.
                    children[0].block = ()
            return Content("results" if kind == "function_result" else "model", [result])
        parts = self.unshaped(item)
        if kind == "tool_search_result":  # It may have whole definitions, or only their names.
            found = list(self.tools(item.get("result")))
            parts = [Part("tools", value=[tool for tool in found if tool.schema or tool.description])]
            parts += [Part("reference", name=tool.name) for tool in found if not (tool.schema or tool.description)]
        return Content("model" if kind.endswith(("_call", "_result")) else "fixed", parts)

    def block(self, block: JSON, path: Path) -> Iterator[Part]:
        kind = string(block.get("type"))
        if kind == "text" and isinstance(block.get("text"), str):
            yield Part("text", block["text"], (*path, "text"))
        elif kind in _MEDIA:
            mime = string(block.get("mime_type")) or _MEDIA[kind]
            media = Media(mime, string(block.get("data")) or None, string(block.get("resolution")))
            yield Part("media", value=clipped(media, block.get("processing")))
        else:
            yield from self.unshaped(block)

    def is_attachment(self, block: JSON) -> bool:
        return string(block.get("type")) in _MEDIA

    def settings(self, request: JSON) -> Settings:
        config, formats = obj(request.get("generation_config")), seq(request.get("response_format"))
        schemas = [schema for entry in formats if (schema := obj(entry).get("schema"))]
        return Settings(
            tools=request.get("tools"),
            schema={"schema": schemas[0]} if schemas else None,
            choice=string(config.get("tool_choice")) or "auto",
            max_output=number(config.get("max_output_tokens")) or None,
            held=bool(request.get("previous_interaction_id") or request.get("cached_content")),
            follows=string(request.get("previous_interaction_id") or request.get("cached_content")) or None,
            stored=request.get("store") is not False,
            resumes=bool(request.get("continuation_token")),
            variant=price_variant(request, "service_tier"),
            modalities=lower_case([*seq(request.get("response_modalities")), *(obj(e).get("type") for e in formats)]),
        )

    def with_max_output(self, request: JSON, tokens: int, name: str = "") -> JSON:
        return {**request, "generation_config": {**obj(request.get("generation_config")), "max_output_tokens": tokens}}

    def tools(self, definitions: Any) -> Iterator[Tool]:
        for entry in map(obj, seq(definitions)):
            if (kind := string(entry.get("type")) or "function") == "function":
                name, description = string(entry.get("name")), string(entry.get("description"))
                deferred, preview = (
                    bool(entry.get("defer_loading")),
                    string(entry.get("short_description")) or description,
                )
                yield Tool(name, description, entry.get("parameters"), deferred=deferred, strict=True, preview=preview)
            else:
                yield Tool(kind, builtin=kind)

    def text_content(self, text: str, cache_mark: Any = None) -> Any:
        return [self.text_block(text)]

    def result_content(self, text: str, cache_mark: Any = None) -> Any:
        return text

    def result_patches(self, item: JSON, result: Part, text: str) -> dict[Path, Any]:
        if not result.required:
            return super().result_patches(item, result, text)
        if isinstance(item["result"], dict):
            return {result.path: result.required | {"output": text}}
        return {result.path: [self.text_block(as_text(result.required)), self.text_block(text)]}

    def preface_patches(self, item: JSON, result: Part, text: str) -> dict[Path, Any]:
        if result.required and isinstance(content := item["result"], list):
            return {result.path: [content[0], self.text_block(text), *content[1:]]}
        return super().preface_patches(item, result, text)

    def note(self, text: str, cache_mark: Any = None) -> JSON:
        return {"type": "user_input", "content": self.text_content(text)}

    def text_block(self, text: str) -> JSON:
        return {"type": "text", "text": text}

    def model_note(self, text: str, neighbours: list[JSON]) -> JSON:
        return {"type": "model_output", "content": self.text_content(text)}

    def argument_patches(self, item: JSON, call: Part) -> dict[Path, Any]:
        return super().argument_patches(item, call) | ({("signature",): UNSIGNED} if item.get("signature") else {})

    def read_reply(self, body: JSON) -> Reply:
        raw = obj(body.get("usage")) or body
        usage = None
        if prompt := number(raw.get("total_input_tokens")):
            cached, thoughts = number(raw.get("total_cached_tokens")), number(raw.get("total_thought_tokens"))
            grounding = [obj(entry) for entry in seq(raw.get("grounding_tool_count"))]
            searches = sum(number(each.get("count")) for each in grounding if each.get("type") == "google_search")
            ran = {string(obj(step).get("type")) for step in seq(body.get("steps"))} | set(seq(body.get("step_types")))
            from_tools = number(raw.get("total_tool_use_tokens"))
            usage = Usage(
                input=max(prompt - cached, 0),
                cache_read=cached,
                output=number(raw.get("total_output_tokens")) + thoughts,
                reasoning=thoughts,
                tool_input=from_tools,
                search_input=from_tools if searches and not ran & _BILLED_TOOLS else 0,
                web_searches=searches,
                variant=price_variant(body, "service_tier"),
            )
        size = number(raw.get("initial_input_tokens")) or prompt or None
        return Reply(usage, size, string(body.get("id")) or None, string(body.get("model")) or None)

    def fold(self, body: JSON, event: JSON) -> StreamStage:
        body.update(obj(event.get("interaction")))
        if (kind := string(obj(event.get("step")).get("type"))) in _BILLED_TOOLS:
            body["step_types"] = [*seq(body.get("step_types")), kind]
        return "done" if event.get("event_type") in _ENDS else "output"

    def tool_definition(self, name: str, description: str, schema: JSON) -> JSON:
        return {"type": "function", "name": name, "description": description, "parameters": schema}

    def text_request(self, model: str, system: str, text: str) -> JSON:
        return {"model": model, "system_instruction": system, "input": [self.note(text)], "store": False}

    def answer(self, reply: JSON) -> Answer:
        said = [step for step in map(obj, seq(reply.get("steps"))) if step.get("type") == "model_output"]
        text = "".join(string(obj(block).get("text")) for step in said for block in seq(step.get("content")))
        return Answer(text, reply.get("status") != "incomplete")

    def call_item(self, call_id: str, name: str, arguments: JSON) -> JSON:
        return {"type": "function_call", "id": call_id, "name": name, "arguments": arguments, "signature": UNSIGNED}

    def result_items(self, results: list[tuple[Part, str]]) -> list[JSON]:
        return [
            {"type": "function_result", "call_id": call.id, "name": call.name, "result": text} for call, text in results
        ]

    def reply_items(self, reply: JSON) -> list[JSON]:
        return [step for step in map(obj, seq(reply.get("steps"))) if step.get("type") != "user_input"]
