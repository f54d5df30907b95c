"""OpenAI Chat Completions, and the servers that imitate it."""

from ctxbudget.formats.base import Progress
from ctxbudget.formats.openai_shared import OpenAIFormat, openai_reply, tool_choice
from ctxbudget.formats.parts import JSON, Envelope, Message, Part
from ctxbudget.formats.tree import as_text, number, obj, seq, string
from ctxbudget.formats.usage import Reply


class OpenAIChat(OpenAIFormat):
    """`POST /chat/completions`. It has no count endpoint."""

    api = "openai.chat"
    messages_key = "messages"
    ends_with_event = False

    def message(self, item: JSON) -> Message:
        role, name = item.get("role"), string(item.get("name"))
        parts = self.content(item.get("content"), ("content",))
        if role in ("tool", "function"):
            call_id = string(item.get("tool_call_id")) or name
            return Message("results", [Part("result", path=("content",), name=name, id=call_id, children=parts)])
        if role != "assistant":
            return Message("system" if role in ("system", "developer") else "user", parts, name)
        for call in map(obj, seq(item.get("tool_calls")) + seq(item.get("function_call"))):
            spec = obj(call.get("function") or call.get("custom")) or call
            tool, arguments = string(spec.get("name")), as_text(spec.get("arguments") or spec.get("input") or "")
            parts.append(Part("call", arguments, name=tool, id=string(call.get("id")) or tool))
        if refusal := string(item.get("refusal")):
            parts.append(Part("data", refusal))
        if reasoning := string(item.get("reasoning_content") or item.get("reasoning")):
            parts.append(Part("thinking", reasoning, value=0))
        return Message("model", parts, name, held=bool(item.get("audio")))

    def envelope(self, request: JSON) -> Envelope:
        choice, chosen = tool_choice(request.get("tool_choice") or request.get("function_call"))
        return Envelope(
            tools=request.get("tools") or request.get("functions"),
            schema=obj(request.get("response_format")).get("json_schema"),
            choice=choice,
            chosen=chosen,
            parallel=request.get("parallel_tool_calls") is not False and not request.get("functions"),
            max_output=number(request.get("max_completion_tokens") or request.get("max_tokens")) or None,
            cache_marks=(request.get("prompt_cache_options") or {"ttl": "30m"},),
        )

    def read_reply(self, body: JSON) -> Reply:
        return openai_reply(body, "prompt_tokens", "completion_tokens")

    def fold(self, body: JSON, event: JSON) -> Progress:
        body.update((key, event[key]) for key in ("id", "model", "service_tier", "usage") if event.get(key))
        body["finished"] = bool(event.get("usage")) and not event.get("choices")
        return "output" if event.get("choices") else "opening"
