"""OpenAI Responses."""

from typing import Any

from ctxbudget.formats.base import Placed, Progress
from ctxbudget.formats.openai_shared import OpenAIFormat, openai_reply, tool_choice
from ctxbudget.formats.parts import JSON, Envelope, Media, Message, Part
from ctxbudget.formats.tree import as_text, number, obj, readable, seq, string, without
from ctxbudget.formats.usage import Reply

_COUNTED = {
    "model", "input", "instructions", "tools", "tool_choice", "parallel_tool_calls", "text", "reasoning",
    "truncation", "personality", "conversation", "previous_response_id",
}  # fmt: skip
_CLIENT_OUTPUT = {"message", "reasoning", "function_call", "custom_tool_call"}
_FROM_MODEL = ("_call", "_list_tools", "_approval_request")


class OpenAIResponses(OpenAIFormat):
    """`POST /responses`. Each input item is one message."""

    api = "openai.responses"
    messages_key = "input"
    system_key = "instructions"

    def messages(self, value: Any) -> list[Any]:
        if isinstance(value, str):
            return [{"role": "user", "content": value}]
        return [] if value is None else super().messages(value)

    def packed(self, original: Any, messages: list[JSON]) -> Any:
        if isinstance(original, str) and len(messages) == 1:
            return messages[0]["content"]
        return None if original is None else messages

    def message(self, item: JSON) -> Message:
        kind = string(item.get("type")) or ("message" if "role" in item else "item_reference")
        call_id = string(item.get("call_id"))
        if kind == "message":
            role, parts = item.get("role"), self.content(item.get("content"), ("content",))
            return Message("model" if role == "assistant" else "user" if role == "user" else "system", parts)
        if kind in ("function_call", "custom_tool_call"):
            arguments = as_text(item.get("arguments") or item.get("input") or "")
            return Message("model", [Part("call", arguments, name=string(item.get("name")), id=call_id)])
        if kind in ("function_call_output", "custom_tool_call_output") or (
            kind.endswith("_output") and isinstance(item.get("output"), str)
        ):
            children = self.content(item.get("output"), ("output",))
            return Message("results", [Part("result", path=("output",), id=call_id, children=children)])
        if kind == "reasoning":
            sealed = len(string(item.get("encrypted_content")))
            text = " ".join(string(obj(block).get("text")) for block in seq(item.get("content")))
            return Message("model", [Part("thinking", text, value=sealed)], held=not (sealed or text), delicate=True)
        if kind == "item_reference":
            return Message("model", [], held=True)
        return self._other(kind, item, call_id)

    def _other(self, kind: str, item: JSON, call_id: str) -> Message:
        """Items whose content has a shape of its own: they are counted, and kept or dropped whole."""
        if kind in ("additional_tools", "tool_search_output"):
            parts = [Part("tools", value=list(self.tools(item.get("tools"))))]
        elif kind == "computer_call_output":
            parts = self.content(item.get("output"), ("output",))
        elif kind == "image_generation_call":
            parts = [Part("media", value=Media("image/*", string(item.get("result")) or None))]
        elif kind == "compaction":
            parts = [Part("thinking", value=len(string(item.get("encrypted_content"))))]
        else:
            parts = [Part("data", readable(item))]
        if kind.endswith(("_output", "_approval_response")):
            answered = call_id or string(item.get("approval_request_id"))
            return Message("results", parts, answers=(answered,) if answered else ())
        if kind.endswith(_FROM_MODEL) or call_id:
            return Message("model", [*parts, Part("call", name=kind, id=call_id or string(item.get("id")))])
        return Message("fixed", parts)

    def envelope(self, request: JSON) -> Envelope:
        choice, chosen = tool_choice(request.get("tool_choice"))
        output_format = obj(obj(request.get("text")).get("format"))
        context = string(obj(request.get("reasoning")).get("context"))
        conversation = string(obj(request.get("conversation")).get("id") or request.get("conversation"))
        last = obj(request["input"][-1]) if isinstance(request.get("input"), list) and request["input"] else {}
        return Envelope(
            tools=request.get("tools"),
            schema=output_format if output_format.get("schema") else None,
            choice=choice,
            chosen=chosen,
            parallel=request.get("parallel_tool_calls") is not False,
            carries_thinking={"all_turns": True, "current_turn": False}.get(context),
            max_output=number(request.get("max_output_tokens")) or None,
            held=any(request.get(key) for key in ("previous_response_id", "conversation", "prompt")),
            follows=string(request.get("previous_response_id")) or conversation or None,
            extends=bool(conversation),
            stored=request.get("store") is not False,
            cache_marks=(request.get("prompt_cache_options") or {"ttl": "30m"},),
            managed=bool(request.get("context_management")) or request.get("truncation") == "auto",
            verbatim=last.get("type") == "compaction_trigger",
        )

    def text_block(self, text: str) -> JSON:
        return {"type": "input_text", "text": text}

    def repair(self, original: list[JSON], placed: list[Placed]) -> list[Placed]:
        """Unlink calls from reasoning that was dropped.

        A caller who puts each output straight after its call makes one response look like several. A call
        with an `id` is checked against its reasoning item; one without is not.
        """
        for start, (index, _) in enumerate(placed):
            if index is not None or start + 1 == len(placed):
                continue
            first = placed[start + 1][0]
            if first is None or not self._after_reasoning(original, first):
                continue
            for position in range(start + 1, len(placed)):
                source, item = placed[position]
                if item.get("type") not in ("function_call", "function_call_output"):
                    break
                if item["type"] == "function_call" and "id" in item:
                    placed[position] = source, without(item, "id")
        return placed

    @staticmethod
    def _after_reasoning(original: list[JSON], index: int) -> bool:
        """Whether only calls and outputs stand between the last reasoning item and this one."""
        for position in range(index - 1, 0, -1):
            if (kind := original[position].get("type")) not in ("function_call", "function_call_output"):
                return kind == "reasoning"
        return False

    def count_request(self, request: JSON) -> JSON | None:
        return None if request.get("prompt") else {key: value for key, value in request.items() if key in _COUNTED}

    def read_reply(self, body: JSON) -> Reply:
        output = [obj(item) for item in seq(body.get("output"))]
        searches = sum(
            item.get("type") == "web_search_call" and obj(item.get("action")).get("type", "search") == "search"
            for item in output
        )
        inflated = any(string(item.get("type")) not in _CLIENT_OUTPUT for item in output)
        return openai_reply(body, "input_tokens", "output_tokens", searches=searches, inflated=inflated)

    def fold(self, body: JSON, event: JSON) -> Progress:
        body.update(obj(event.get("response")))
        kind = event.get("type")
        if kind in ("response.completed", "response.incomplete", "response.failed"):
            return "done"
        return "opening" if kind in ("response.created", "response.in_progress", "response.queued") else "output"
