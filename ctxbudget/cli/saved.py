"""Read a prompt that was saved in a file."""

import json
from pathlib import Path
from typing import Any

from ctxbudget.config.budget import Budget
from ctxbudget.config.files import read_data, read_text
from ctxbudget.core.errors import InvalidRequest
from ctxbudget.core.tree import obj
from ctxbudget.counters.local import CountedRequest, read_request
from ctxbudget.formats import format_named

_PLAIN_TEXT = (".txt", ".md")


def _is_a_request(text: str) -> bool:
    """A request may be saved under any name, and a prompt may open with an example in JSON."""
    try:
        return isinstance(json.loads(text), dict | list)
    except (ValueError, RecursionError):
        return False


def load_request(path: Path, api: str | None, model: str | None, budget: Budget | None) -> CountedRequest:
    """The file has a request body, a list of its messages or, as plain text, a system prompt."""
    request: Any
    if path.suffix.lower() in _PLAIN_TEXT and not _is_a_request(text := read_text(path, InvalidRequest)):
        request, api = {"messages": [{"role": "system", "content": text}]}, "openai.chat"
    elif isinstance(request := read_data(path, InvalidRequest), list):
        keys = {key for message in request for key in obj(message)}
        guess = "contents" if "parts" in keys else "input" if "type" in keys else "messages"
        request = {format_named(api).messages_key if api else guess: request}
    try:
        return read_request(request, api, model, budget)
    except InvalidRequest as error:
        raise InvalidRequest(f"{path}: {error}") from None
