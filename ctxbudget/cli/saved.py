"""Read a prompt that was saved in a file."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from ctxbudget.cli.unread import unread_in_tool
from ctxbudget.config.budget import Budget
from ctxbudget.config.files import read_data, read_text
from ctxbudget.core.errors import InvalidRequest
from ctxbudget.core.parts import JSON, Tool
from ctxbudget.core.tree import obj, parsed, string, without
from ctxbudget.counters.local import CountedRequest, read_request
from ctxbudget.formats import all_formats, format_named, usual_format
from ctxbudget.formats.base import Format
from ctxbudget.formats.batches import Batched, request_in

_PLAIN_TEXT = (".txt", ".md")
_JSON_LINES = (".jsonl", ".ndjson")
_OF_A_TOOL_LIST = {"tools", "nextCursor", "_meta", "ttlMs", "cacheScope", "resultType"}
_OF_A_TOOL = {
    "description", "inputSchema", "input_schema", "parameters", "function", "functionDeclarations",
    "function_declarations", "toolSpec",
}  # fmt: skip


def _is_a_request(text: str) -> bool:
    """A request may be saved under any name, and a prompt may open with an example in JSON."""
    try:
        return isinstance(json.loads(text), dict | list)
    except (ValueError, RecursionError):
        return False


def load_request(path: Path, api: str | None, model: str | None, budget: Budget | None) -> CountedRequest:
    """The file has a request body, a list of its messages, a list of tools or, as plain text, a system prompt."""
    request: Any
    if path.suffix.lower() in _PLAIN_TEXT and not _is_a_request(text := read_text(path, InvalidRequest)):
        request, api = {"messages": [{"role": "system", "content": text}]}, "openai.chat"
    else:
        request = read_data(path, InvalidRequest)
    try:
        if tools := _only_tools(request):
            fmt = format_named(api) if api else usual_format(model or "")
            request, api = _request_with(tools, fmt), fmt.api
        elif isinstance(request, list):
            keys = {key for message in request for key in obj(message)}
            guess = "contents" if "parts" in keys else "input" if "type" in keys else "messages"
            request = {format_named(api).messages_key if api else guess: request}
        return read_request(request, api, model, budget)
    except InvalidRequest as error:
        raise InvalidRequest(f"{path}: {error}") from None


class BatchLine(NamedTuple):
    """One line of a batch file, counted from 1, and the request in it. That is the whole line if it is a bare one."""

    number: int
    entry: JSON
    request: Batched

    def read(self, api: str | None, model: str | None, budget: Budget) -> CountedRequest:
        """Its request. `api` and `model` are for a line that does not give its own."""
        body = self.request.body
        return read_request(body, self.request.api or api, None if body.get("model") else model, budget)


def load_batch(path: Path) -> list[BatchLine] | None:
    """The lines of a batch in JSON Lines, or None for another kind of file."""
    suffix = path.suffix.lower()
    if suffix == ".toml" or not (suffix in _JSON_LINES or path.is_file()):  # A pipe can be read only once.
        return None
    # Only a line feed ends a line. Other breaks may stand in a string as they are.
    texts = [(n, text) for n, text in enumerate(read_text(path, InvalidRequest).split("\n"), 1) if text.strip()]
    first = request_in(parsed(texts[0][1])) if texts else None
    if not (texts and (suffix in _JSON_LINES or (first and first.is_conversation))):
        return None
    lines = []
    for number, text in texts:
        if not (entry := parsed(text.lstrip("\ufeff"))):
            raise InvalidRequest(f"{path}: line {number} is not a JSON object. A batch has one request on each line.")
        lines.append(BatchLine(number, entry, request_in(entry) or Batched((), entry)))
    return lines


def _only_tools(data: Any) -> list[Tool]:
    """The tools of a file that has nothing else: a list, or an MCP server's answer to `tools/list`."""
    data = obj(data).get("result", data)
    entries = data.get("tools") if isinstance(data, dict) and data.keys() <= _OF_A_TOOL_LIST else data
    if not isinstance(entries, list) or not all(map(_is_a_tool, entries)):
        return []
    return [tool for position, entry in enumerate(entries) for tool in _read_tool(entry, position)]


def _read_tool(entry: JSON, position: int) -> list[Tool]:
    """A definition in MCP's form or any provider's. The reading that finds its schema is the right one."""
    own = without(entry, "inputSchema") | {"parameters": entry["inputSchema"]} if "inputSchema" in entry else entry
    for fmt in all_formats():
        if not unread_in_tool(own, fmt) and not any(each.builtin for each in fmt.tools([own])):
            return [replace(each, schema=obj(each.schema) or parsed(string(each.schema))) for each in fmt.tools([own])]
    raise InvalidRequest(f"the tool at [{position}] is in no form that ctxbudget reads.")


def _is_a_tool(entry: Any) -> bool:
    return bool(obj(entry).keys() & _OF_A_TOOL) and not entry.keys() & {"role", "call_id", "content"}


def _request_with(tools: list[Tool], fmt: Format) -> JSON:
    """A request that has these tools, and no messages."""
    request: JSON = {fmt.messages_key: []}
    for tool in tools:
        request = fmt.with_tool(request, fmt.tool_definition(tool.name, tool.description, tool.schema or {}))
    return request
