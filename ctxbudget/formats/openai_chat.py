"""OpenAI Chat Completions, and the servers that imitate it."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ctxbudget.core.parts import JSON, Content, Part, Path, Run, Settings, Tool
from ctxbudget.core.tree import as_text, number, obj, seq, string
from ctxbudget.formats.base import Answer, StreamStage, lower_case, price_variant
from ctxbudget.formats.gateway_signatures import signature_of, unsigning_patches
from ctxbudget.formats.opaque import readable
from ctxbudget.formats.openai_shared import OpenAIFormat, call_part, tool_choice
from ctxbudget.formats.openai_usage import openai_reply, usage_in
from ctxbudget.formats.output_limit import OLD_NAME
from ctxbudget.formats.usage import Reply

_NULL_USAGE = re.compile(rb',\s*"usage"\s*:\s*null|"usage"\s*:\s*null\s*,')
_SIGNED_KEYS = ("thinking_blocks", "reasoning_details")
_REASONING_KEYS = (*_SIGNED_KEYS, "reasoning_content", "reasoning")
"""Where gateways put reasoning, the signed forms first. A message may have the same reasoning in several."""


class OpenAIChat(OpenAIFormat):
    """`POST /chat/completions`. It has no count endpoint."""

    api = "openai.chat"
    path = r"/chat/completions$"
    body_keys = frozenset({"messages"})
    telltales = frozenset({
        ".max_completion_tokens", ".response_format", ".stream_options", ".functions", ".n", ".stop", ".seed",
        ".reasoning_effort", "function", "developer", "tool", "tool_calls", "image_url", "input_audio", "file",
        "system first",
    })  # fmt: skip
    messages_key = "messages"
    ends_with_event = False
    signs_thinking = True
    reasoning_options = ({"reasoning_effort": "low"}, {})
    deferral = "move to the Responses API, which has `defer_loading` and `tool_search`"

    def is_default_for(self, request: JSON) -> bool:
        return "max_tokens" not in request  # Anthropic's format requires it.

    def message(self, item: JSON) -> Content:
        role, name = item.get("role"), string(item.get("name"))
        parts = self.content(item.get("content"), ("content",))
        if role in ("tool", "function"):
            call_id = string(item.get("tool_call_id")) or name
            return Content("results", [Part("result", path=("content",), name=name, id=call_id, children=parts)])
        if role != "assistant":
            return Content("system" if role in ("system", "developer") else "user", parts, name)
        calls = item.get("tool_calls")
        for position, call in enumerate(map(obj, seq(calls))):
            key = "function" if call.get("function") else string(call.get("type")) or "custom"
            path = ("tool_calls", position, key) if isinstance(calls, list) and obj(call.get(key)) else None
            parts.append(call_part(obj(call.get(key)) or call, string(call.get("id")), path, key))
        if call := obj(item.get("function_call")):
            parts.append(call_part(call, "", ("function_call",)))
        if refusal := string(item.get("refusal")):
            parts.append(Part("data", refusal))
        parts += _reasoning(item)
        return Content("model", parts, name, held=bool(item.get("audio")))

    def settings(self, request: JSON) -> Settings:
        choice, chosen = tool_choice(request.get("tool_choice") or request.get("function_call"))
        return Settings(
            tools=request.get("tools") or request.get("functions"),
            schema=obj(request.get("response_format")).get("json_schema"),
            choice=choice,
            chosen=chosen,
            parallel=request.get("parallel_tool_calls") is not False and not request.get("functions"),
            max_output=max(number(request.get("max_completion_tokens")), number(request.get("max_tokens"))) or None,
            cache_marks=self.cache_marks_of(request),
            variant=price_variant(request, "service_tier"),
            replies=max(number(request.get("n")), number(request.get("best_of")), 1),
            prediction=readable(obj(request.get("prediction")).get("content")),
            modalities=lower_case(request.get("modalities")),
            other_runs=tuple(Run(name) for name in map(string, seq(request.get("models"))) if name),
        )

    def tools(self, definitions: Any) -> Iterator[Tool]:
        """Chat has no deferral. A gateway may pass the flag on, but a bound cannot count on that."""
        return (replace(each, deferred=False) for each in super().tools(definitions))

    def text_block(self, text: str) -> JSON:
        return {"type": "text", "text": text}

    def model_note(self, text: str, neighbours: list[JSON]) -> JSON:
        """In thinking mode, DeepSeek and others want the field of reasoning on every such message."""
        keys = [key for key in _REASONING_KEYS if any(isinstance(each.get(key), str) for each in neighbours)]
        return {"role": "assistant", "content": text} | dict.fromkeys(keys, "")

    def argument_patches(self, item: JSON, call: Part) -> dict[Path, Any]:
        """As in Gemini's own format, a signed call that is changed loses its signature."""
        unsigned = unsigning_patches(item, int(call.path[1])) if call.path[0] == "tool_calls" else {}
        return super().argument_patches(item, call) | unsigned

    def with_max_output(self, request: JSON, tokens: int, name: str = "") -> JSON:
        return {**request, name or OLD_NAME: tokens}

    def read_reply(self, body: JSON) -> Reply:
        body = body | {"usage": usage} if (usage := usage_in(body, {})) else body
        return openai_reply(body, "prompt_tokens", "completion_tokens")

    def fold(self, body: JSON, event: JSON) -> StreamStage:
        body.update((key, event[key]) for key in ("id", "model", "service_tier") if event.get(key))
        if usage := usage_in(event, obj(body.get("usage"))):
            body["usage"] = usage
        body["finished"] = bool(event.get("usage")) and not event.get("choices")
        return "output" if event.get("choices") else "opening"

    def asking_for_usage(self, request: JSON) -> JSON | None:
        options = obj(request.get("stream_options"))
        if request.get("stream") is not True or options.get("include_usage") is not None:
            return None
        return {**request, "stream_options": {**options, "include_usage": True}}

    def without_usage(self, raw: bytes, event: JSON) -> bytes:
        if "usage" not in event:
            return raw
        return b"" if event["usage"] and not event.get("choices") else _NULL_USAGE.sub(b"", raw)

    def text_request(self, model: str, system: str, text: str) -> JSON:
        return {"model": model, "messages": [{"role": "system", "content": system}, self.note(text)]}

    def with_tool(self, request: JSON, definition: JSON) -> JSON:
        """A request in the oldest form takes no `tools` beside its `functions`."""
        return (
            request if request.get("functions") and not request.get("tools") else super().with_tool(request, definition)
        )

    def tool_definition(self, name: str, description: str, schema: JSON) -> JSON:
        return {"type": "function", "function": {"name": name, "description": description, "parameters": schema}}

    def answer(self, reply: JSON) -> Answer:
        choice = obj(next(iter(seq(reply.get("choices"))), None))
        content, stop = obj(choice.get("message")).get("content"), choice.get("finish_reason")
        text = string(content) or "".join(string(obj(block).get("text")) for block in seq(content))
        return Answer("" if stop == "content_filter" else text, stop != "length")

    def call_item(self, call_id: str, name: str, arguments: JSON) -> JSON:
        call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": as_text(arguments)}}
        return {"role": "assistant", "tool_calls": [call]}

    def result_items(self, results: list[tuple[Part, str]]) -> list[JSON]:
        return [{"role": "tool", "tool_call_id": call.id, "content": text} for call, text in results]

    def reply_items(self, reply: JSON) -> list[JSON]:
        messages = (obj(obj(each).get("message")) for each in seq(reply.get("choices"))[:1])
        return [{key: value for key, value in each.items() if value} for each in messages]


def _reasoning(item: JSON) -> Iterator[Part]:
    """It is counted once, and taken out from under every key."""
    keys = [key for key in _REASONING_KEYS if item.get(key)]
    for key in keys[:1]:
        for entry in seq(item[key]):
            block = obj(entry) or {"text": entry}
            text = string(block.get("thinking") or block.get("text") or block.get("summary"))
            yield Part("thinking", text, block=(key,), value=len(string(block.get("signature") or block.get("data"))))
    yield from (Part("thinking", block=(key,), value=0) for key in keys[1:])
    if not any(key in keys for key in _SIGNED_KEYS):
        signatures = filter(None, map(signature_of, map(obj, seq(item.get("tool_calls")))))
        yield from (Part("thinking", value=len(signature)) for signature in signatures)
