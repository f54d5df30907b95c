"""OpenAI Responses."""

from dataclasses import replace
from typing import Any

from ctxbudget.core.parts import ALL_OR_TEXT, FAILED, JSON, Content, Media, Part, Path, Run, Settings
from ctxbudget.core.tree import as_text, at, number, obj, patched, seq, string, without
from ctxbudget.formats.base import Answer, Route, Sourced, StreamStage, price_variant, with_signature_in_id
from ctxbudget.formats.opaque import readable
from ctxbudget.formats.openai_shared import OpenAIFormat, call_part, tool_choice
from ctxbudget.formats.openai_usage import openai_reply
from ctxbudget.formats.usage import Reply

_COUNTED = {
    "model", "input", "instructions", "tools", "tool_choice", "parallel_tool_calls", "text", "reasoning",
    "truncation", "personality", "conversation", "previous_response_id",
}  # fmt: skip
_CLIENT_OUTPUT = {"message", "reasoning", "function_call", "custom_tool_call"}
_FROM_MODEL = ("_call", "_list_tools", "_approval_request")
_MAY_LOSE_ID = ("function_call", "custom_tool_call", "shell_call", "apply_patch_call", "tool_search_call")
"""Every other call must have its `id`, and so stays or goes with its reasoning."""
_BOOKKEEPING = {
    "type", "id", "call_id", "status", "caller", "created_by", "agent", "execution", "fingerprint", "environment",
    "pending_safety_checks", "internal_chat_message_metadata_passthrough",
}  # fmt: skip
"""The fields of a call that do not say what it does."""
_ASKED_OF_THE_SERVER = ("action", "queries", "code", "arguments")
"""Those that do, in a call that the server ran itself. The rest of it is its result."""
_VIDEO_OUTPUT = "video_read_call_output"
"""It holds frames and audio, or else a string."""
_PRO_MODE = (Run(max_output=0, added=2000),) * 3
"""It bills further passes over the prompt, whose number is not published. One recording has 1,549 tokens of input for
a prompt of 20, and no more output than the request's maximum."""
_ON_A_NOTE = {"phase": "commentary", "status": "completed"}
_JOINED_TO_LAST = "[Cut. What is left stands with the last command's output.]"


class OpenAIResponses(OpenAIFormat):
    """`POST /responses`. Each input item is one message."""

    api = "openai.responses"
    path = r"/responses(/compact)?$"
    body_keys = frozenset({"input", "previous_response_id", "prompt"})
    telltales = frozenset({
        ".instructions", ".max_output_tokens", ".previous_response_id", ".conversation", ".reasoning", ".text",
        ".prompt", "role", "message", "function_call_output", "reasoning", "item_reference",
    })  # fmt: skip
    messages_key = "input"
    system_key = "instructions"
    reasoning_options = ({"reasoning": {"effort": "low"}, "include": ["reasoning.encrypted_content"]},)
    deferral = "put rarely used tools in a `namespace` with `defer_loading` and add the tool `tool_search`"

    def route(self, path: str) -> Route | None:
        if not super().route(path):
            return None
        if path.endswith("/compact"):
            return Route(self.api, asks_for_summary=True)
        return Route(self.api, count_path=f"{path}/input_tokens")

    def messages(self, value: Any) -> list[Any]:
        if isinstance(value, str):
            return [{"role": "user", "content": value}]
        return [] if value is None else super().messages(value)

    def packed(self, original: Any, messages: list[JSON]) -> Any:
        if isinstance(original, str) and len(messages) == 1:
            return messages[0]["content"]
        return None if original is None else messages

    def message(self, item: JSON) -> Content:
        kind = string(item.get("type")) or ("message" if "role" in item else "item_reference")
        call_id = string(item.get("call_id") or (kind == "local_shell_call_output" and item.get("id")))
        if kind == "message":
            role, parts = item.get("role"), self.content(item.get("content"), ("content",))
            return Content("model" if role == "assistant" else "user" if role == "user" else "system", parts)
        by_program = obj(item.get("caller")).get("type") == "program"
        if kind in ("function_call", "custom_tool_call"):
            return Content(
                "model", with_signature_in_id(call_part(item, call_id, ())), programs_calls=(call_id,) * by_program
            )
        if kind == "mcp_call" and isinstance(item.get("output"), str):  # The server's own call, with its result.
            call = call_part(item, string(item.get("id")), ())
            children = [*self.content(item["output"], ("output",)), Part("data", readable(item.get("error")))]
            output = Part(
                "result", path=("output",), id=call.id, value=FAILED if item.get("error") else None, children=children
            )
            # An approved call opens the next response, before that has any reasoning.
            return Content("model", [call, output], needs_reasoning=not item.get("approval_request_id"))
        if result := self._result(kind, item):
            result.id, result.value = (
                call_id,
                FAILED if item.get("status") in ("failed", "incomplete") else result.value,
            )
            return Content("results", [result], programs_calls=(call_id,) * by_program)
        if kind == "reasoning":
            sealed = len(string(item.get("encrypted_content")))
            text = " ".join(string(obj(block).get("text")) for block in seq(item.get("content")))
            return Content(
                "model", [Part("thinking", text, value=sealed)], held=not (sealed or text), needs_repair=True
            )
        if kind == "item_reference":
            return Content("model", [], held=True)
        return self._other(kind, item, call_id)

    def _result(self, kind: str, item: JSON) -> Part | None:
        """The result in an item, if it holds text or media."""
        key = "result" if kind == "program_output" else "output"
        if kind == "shell_call_output" and isinstance(item.get(key), list):
            children = []
            for position, run in enumerate(map(obj, item[key])):
                streams = (name for name in ("stdout", "stderr") if string(run.get(name)))
                children += [Part("text", run[name], (key, position, name)) for name in streams]
                children.append(Part("data", readable(run.get("outcome"))))
            return Part("result", path=(key,), children=children)
        if kind == _VIDEO_OUTPUT and isinstance(item.get(key), dict):
            return Part("result", path=(key,), value=ALL_OR_TEXT, children=self.unshaped(item[key]))
        if kind.endswith("_call_output") and not item.keys() - _BOOKKEEPING - {key} and item.get(key) is None:
            # Its status says it all. Only of a patch is it known that text may stand there.
            return Part("result", path=(key,) if kind == "apply_patch_call_output" else ())
        is_text = kind.endswith("_output") and isinstance(item.get(key), str)
        if is_text or kind in ("function_call_output", "custom_tool_call_output", "computer_call_output"):
            is_fixed = kind == "computer_call_output"  # It has to be a screenshot.
            return Part("result", path=() if is_fixed else (key,), children=self.content(item.get(key), (key,)))
        return None

    def result_patches(self, item: JSON, result: Part, text: str) -> dict[Path, Any]:
        """A shell's output keeps its shape, and the outcome of each command."""
        if item.get("type") == "shell_call_output" and isinstance(runs := item["output"], list) and runs:
            outputs = [_JOINED_TO_LAST] * (len(runs) - 1) + [text]
            return {
                result.path: [{**obj(run), "stdout": new, "stderr": ""} for run, new in zip(runs, outputs, strict=True)]
            }
        return {result.path: text} if item.get("type") == _VIDEO_OUTPUT else super().result_patches(item, result, text)

    def preface_patches(self, item: JSON, result: Part, text: str) -> dict[Path, Any]:
        if item.get("type") == "shell_call_output":
            return self.result_patches(item, result, f"{text}\n{result.whole_text()}")
        return super().preface_patches(item, result, text)

    def _other(self, kind: str, item: JSON, call_id: str) -> Content:
        """Items whose content has a shape of its own: they are counted, and kept or dropped whole."""
        is_call = kind.endswith(_FROM_MODEL) or (bool(call_id) and not kind.endswith(("_output", "_approval_response")))
        asked = _asked_in(item) if is_call else {}
        if kind in ("additional_tools", "tool_search_output"):
            parts = [Part("tools", value=list(self.tools(item.get("tools"))))]
        elif kind == "image_generation_call":
            parts = [Part("media", value=Media("image/*", string(item.get("result")) or None))]
        elif kind == "compaction":
            parts = [Part("thinking", value=len(string(item.get("encrypted_content"))))]
        else:
            parts = self.unshaped({key: value for key, value in item.items() if key not in asked})
        if kind.endswith(("_output", "_approval_response")):
            answered = call_id or string(item.get("approval_request_id"))
            return Content("results", parts, answers=(answered,) if answered else ())
        if is_call:
            awaited = call_id or string(kind.endswith("_request") and item.get("id"))
            needs_reasoning = "id" in item and kind not in _MAY_LOSE_ID and not item.get("approval_request_id")
            only = next(iter(asked.values())) if len(asked) == 1 else None
            call = Part("call", as_text(obj(only) or asked or ""), name=kind, id=awaited)
            return Content("model", [*parts, call], needs_reasoning=needs_reasoning)
        return Content("fixed", parts, restarts=kind == "compaction")

    def settings(self, request: JSON) -> Settings:
        choice, chosen = tool_choice(request.get("tool_choice"))
        output_format = obj(obj(request.get("text")).get("format"))
        context = string(obj(request.get("reasoning")).get("context"))
        conversation = string(obj(request.get("conversation")).get("id") or request.get("conversation"))
        last = obj(request["input"][-1]) if isinstance(request.get("input"), list) and request["input"] else {}
        return Settings(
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
            cache_marks=self.cache_marks_of(request),
            managed=bool(request.get("context_management")) or request.get("truncation") == "auto",
            asks_for_summary=last.get("type") == "compaction_trigger",
            variables=readable(obj(request.get("prompt")).get("variables")),
            # What `/responses/compact` puts before its summary is meant to be read, and is billed.
            restarts=bool(request.get("context_management")),
            variant=price_variant(request, "service_tier"),
            other_runs=(
                *(_PRO_MODE if obj(request.get("reasoning")).get("mode") == "pro" else ()),
                *([Run()] if request.get("context_management") else ()),
            ),
        )

    def with_max_output(self, request: JSON, tokens: int, name: str = "") -> JSON:
        return {**request, "max_output_tokens": tokens}

    def text_block(self, text: str) -> JSON:
        return {"type": "input_text", "text": text}

    def model_note(self, text: str, neighbours: list[JSON]) -> JSON:
        """A note is no answer, so its `phase` is that of a remark. Some servers want every field of an output."""
        messages = [each for each in neighbours if each.get("role")]
        block: JSON = {"type": "output_text", "text": text}
        block |= (
            {"annotations": []} if any("annotations" in obj(b) for m in messages for b in seq(m.get("content"))) else {}
        )
        fields = {key: value for key, value in _ON_A_NOTE.items() if any(each.get(key) for each in messages)}
        return {"type": "message", "role": "assistant", "content": [block], **fields}

    def tool_definition(self, name: str, description: str, schema: JSON) -> JSON:
        return {"type": "function", "name": name, "description": description, "parameters": schema, "strict": False}

    def tool_entries(self, request: JSON) -> list[JSON]:
        """Each function of a namespace gets a copy of that namespace to itself."""
        entries: list[JSON] = []
        for entry in super().tool_entries(request):
            inside = seq(entry.get("tools")) if entry.get("type") == "namespace" else []
            entries += [entry | {"tools": [each]} for each in inside] or [entry]
        return entries

    def with_tool_entries(self, request: JSON, entries: list[JSON]) -> JSON:
        joined: dict[str | int, JSON] = {}
        for position, entry in enumerate(entries):
            key = string(entry.get("name")) if entry.get("type") == "namespace" else position
            joined[key] = (
                entry | {"tools": [*seq(joined[key].get("tools")), *seq(entry.get("tools"))]}
                if key in joined
                else entry
            )
        return super().with_tool_entries(request, list(joined.values()))

    def in_namespace_of(self, other: JSON, entry: JSON) -> JSON:
        return other | {"tools": [entry]} if other.get("type") == "namespace" else entry

    def with_tool_in_messages(self, items: list[JSON], definition: JSON) -> list[JSON]:
        """It joins the first `additional_tools`, in the namespace whose calls name none if that is there."""
        for index, item in enumerate(items):
            if item.get("type") == "additional_tools":
                tools = seq(item.get("tools"))
                spaces = (n for n, each in enumerate(tools) if obj(each).get("name") == "functions" and "tools" in each)
                path = next(((index, "tools", position, "tools") for position in spaces), (index, "tools"))
                return list(patched(items, {path: [*seq(at(items, path)), definition]})) if tools else items
        return items

    def repair(self, original: list[JSON], placed: list[Sourced]) -> list[Sourced]:
        """Unlink what outlives its reasoning. An item with an `id` is checked against that; one without is not.

        A caller who puts each output straight after its call makes one response look like several.
        """
        sent = {index for index, _ in placed}
        orphans, is_orphaned = set(), False
        for index, item in enumerate(original):
            if item.get("type") == "reasoning" or item.get("role") not in (None, "assistant"):
                is_orphaned = item.get("type") == "reasoning" and index not in sent
            elif is_orphaned and "id" in item and (item.get("type") in _MAY_LOSE_ID or item.get("role")):
                orphans.add(index)
        return [(index, without(item, "id") if index in orphans else item) for index, item in placed]

    def count_request(self, request: JSON, path: str) -> JSON | None:
        return None if request.get("prompt") else {key: value for key, value in request.items() if key in _COUNTED}

    def read_reply(self, body: JSON) -> Reply:
        output = [obj(item) for item in seq(body.get("output"))]
        searches = sum(
            item.get("type") == "web_search_call" and obj(item.get("action")).get("type", "search") == "search"
            for item in output
        )
        inflated = any(string(item.get("type")) not in _CLIENT_OUTPUT for item in output)
        reply = openai_reply(body, "input_tokens", "output_tokens", searches=searches, inflated=inflated)
        kinds = [string(item.get("type")).removesuffix("_call") for item in output]
        ran = ("image_generation",) * kinds.count("image_generation")
        ran += ("code_interpreter",) * ("code_interpreter" in kinds)  # It is billed by the container.
        usage = reply.usage and replace(reply.usage, file_searches=kinds.count("file_search"), other_tools=ran)
        return replace(reply, usage=usage)

    def fold(self, body: JSON, event: JSON) -> StreamStage:
        body.update(obj(event.get("response")))
        kind = event.get("type")
        if kind in ("response.completed", "response.incomplete", "response.failed"):
            return "done"
        return "opening" if kind in ("response.created", "response.in_progress", "response.queued") else "output"

    def error_in(self, event: JSON) -> Any:
        return obj(event.get("response")).get("error") or super().error_in(event)

    def text_request(self, model: str, system: str, text: str) -> JSON:
        return {"model": model, "instructions": system, "input": [self.note(text)], "store": False}

    def answer(self, reply: JSON) -> Answer:
        said = [item for item in map(obj, seq(reply.get("output"))) if item.get("type") == "message"]
        said = [item for item in said if item.get("phase") != "commentary"] or said
        text = "".join(string(obj(block).get("text")) for item in said for block in seq(item.get("content")))
        return Answer(text, reply.get("status") != "incomplete")

    def call_item(self, call_id: str, name: str, arguments: JSON) -> JSON:
        return {"type": "function_call", "call_id": call_id, "name": name, "arguments": as_text(arguments)}

    def result_items(self, results: list[tuple[Part, str]]) -> list[JSON]:
        return [{"type": "function_call_output", "call_id": call.id, "output": text} for call, text in results]

    def reply_items(self, reply: JSON) -> list[JSON]:
        return list(map(obj, seq(reply.get("output"))))


def _asked_in(call: JSON) -> JSON:
    """The arguments of a call that has a shape of its own, such as a patch's `operation` or a shell's `action`."""
    keys = call.keys() - _BOOKKEEPING if call.get("call_id") else _ASKED_OF_THE_SERVER
    return {key: value for key, value in call.items() if key in keys and value is not None}
