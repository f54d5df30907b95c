"""The wire formats: a request into parts, edits back into the request, and usage out of the reply."""

import copy
import functools
import importlib
import re
from collections.abc import Iterator

from ctxbudget.core import recall
from ctxbudget.core.errors import InvalidRequest
from ctxbudget.core.parts import JSON
from ctxbudget.core.tree import obj, seq, string
from ctxbudget.formats.base import Format, Route
from ctxbudget.formats.foreign import refuse_foreign

APIS = {
    "openai.chat": ("openai_chat", "OpenAIChat"),
    "openai.responses": ("openai_responses", "OpenAIResponses"),
    "anthropic.messages": ("anthropic", "Anthropic"),
    "gemini.generate": ("gemini", "Gemini"),
    "gemini.interactions": ("gemini_interactions", "GeminiInteractions"),
    "bedrock.converse": ("bedrock_converse", "BedrockConverse"),
}
"""Each format's name, with its module and class. It is imported on first use, which keeps `wrap` quick."""
_loaded: dict[str, Format] = {}


def format_named(api: str) -> Format:
    """The format with this name."""
    if api in _loaded:
        return _loaded[api]
    if api not in APIS:
        raise InvalidRequest(f"Unknown api {api!r}. Use one of: {', '.join(APIS)}.")
    module, name = APIS[api]
    fmt = getattr(importlib.import_module(f"{__name__}.{module}"), name)()
    return _loaded.setdefault(api, fmt)  # Formats are compared by identity, so racing threads must get the same one.


@functools.cache
def all_formats() -> tuple[Format, ...]:
    """In the order of APIS."""
    return tuple(map(format_named, APIS))


@functools.cache
def _sole_keys(fmt: Format) -> frozenset[str]:
    """The keys of a request that only this format has."""
    return frozenset(fmt.body_keys).difference(*(other.body_keys for other in all_formats() if other.api != fmt.api))


def route_of(path: str) -> Route | None:
    """What a POST to this path is, or None if it runs no model. The path has no query."""
    return next(filter(None, (fmt.route(path) for fmt in all_formats())), None)


def format_of(request: JSON, api: str | None, model: str) -> Format:
    """The format that the caller has stated, or else the one that the request is in."""
    if not api:
        return _detect(request, model.lower())
    refuse_foreign(request, [fmt := format_named(api)], all_formats(), is_stated=True)
    return fmt


def usual_format(model: str) -> Format:
    """The format in which a model is most often called, for when there is no request to show it."""
    if re.search(r"^([a-z-]+\.)?(anthropic|amazon|meta|mistral|cohere)\.|^arn:", model):
        return format_named("bedrock.converse")
    own = map(format_named, ("anthropic.messages", "gemini.generate"))
    return next((fmt for fmt in own if re.match(fmt.models, model.lower())), format_named("openai.chat"))


def _detect(request: JSON, model: str) -> Format:
    """The format of a request, from what only that format has or else from the model's maker."""
    candidates = [fmt for fmt in all_formats() if fmt.body_keys & request.keys()]
    # A stray `input` or `prompt` beside a list of messages is some server's extension.
    candidates = [fmt for fmt in candidates if fmt.messages_key != "input"] or candidates
    candidates = [fmt for fmt in candidates if _sole_keys(fmt) & request.keys()] or candidates
    refuse_foreign(request, candidates, all_formats(), is_stated=False)
    if not candidates:
        raise InvalidRequest("This is not a request body: it has no 'messages', 'input' or 'contents'.")
    if len(candidates) == 1:
        return candidates[0]
    for telltales in _telltales(request):
        if matches := [fmt for fmt in candidates if telltales & fmt.telltales]:
            break
    else:
        matches = [fmt for fmt in candidates if re.search(fmt.models, model)][-1:]
        matches = matches or [fmt for fmt in candidates if fmt.is_default_for(request)]
    if len(matches) == 1:
        return matches[0]
    names = " or ".join(fmt.api for fmt in matches or candidates)
    raise InvalidRequest(f"This request could be {names}. Say which with api= (--api on the command line).")


def _telltales(request: JSON) -> Iterator[set[str]]:
    """What tells formats apart: first in the request's own keys (with a dot) and tools, then in each message."""
    entries = seq(request.get("messages") or request.get("input"))
    telltales = {f".{key}" for key in request}
    for tool in map(obj, seq(request.get("tools"))):
        telltales.update(tool.keys() & {"function", "input_schema"})
    if entries and obj(entries[0]).get("role") == "system":
        telltales.add("system first")
    yield telltales
    for entry in map(obj, entries):
        telltales = {*entry.keys() & {"role", "tool_calls"}, string(entry.get("role")), string(entry.get("type"))}
        if "messages" in request and isinstance(entry.get("content"), list):
            telltales.update(string(obj(block).get("type")) for block in entry["content"])
        yield telltales


def recall_tool(api: str) -> JSON:
    """The definition of `ctxbudget.recall`, for the `tools` of a request in a format such as `openai.chat`."""
    return format_named(api).tool_definition("recall", recall.DESCRIPTION, copy.deepcopy(recall.SCHEMA))
