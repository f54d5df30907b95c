"""A tool by which the model asks for text that was cut.

The tool returns only a ticket. The caller resends the whole conversation anyway, so when the next request passes
through, the text is found in it and put in the ticket's place. Nothing is stored, and nothing can expire.
"""

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple
from urllib.parse import quote, unquote

from ctxbudget.core.parts import JSON, Part, Tool
from ctxbudget.core.thrown_away import is_an_argument
from ctxbudget.core.tree import obj

DESCRIPTION = "Get back text that was omitted from this conversation, by its ref or by searching for it."
SCHEMA: JSON = {
    "type": "object",
    "properties": {
        "ref": {"type": "string", "description": "The ref that a note on omitted text gives. Empty to search it all."},
        "query": {"type": "string", "description": "Words to search for. Empty for all of the ref's text."},
    },
}
TICKET_START = b"[ctxbudget recall ref="
_LONGEST_FIELD = 500
_TICKET = re.compile(r"\[ctxbudget recall ref=(\S{0,6000}) query=([^\s\]]{0,6000})\]")
_IN_A_SCRIPT = re.compile(r"""(?:ctxbudget|tools|mcp)[\w.\[\\"'-]{1,60}recall(?:\\?["']\])?\s{0,3}\(""")


class Ticket(NamedTuple):
    """What the model asked for."""

    ref: str
    query: str


def recall(ref: str = "", query: str = "") -> str:
    """Get back text that was omitted from this conversation, by its ref or by searching for it.

    Args:
        ref: The ref that a note on omitted text gives. Empty to search it all.
        query: Words to search for. Empty for all of the ref's text.
    """
    ref, query = (quote(str(field or "")[:_LONGEST_FIELD], safe="", errors="replace") for field in (ref, query))
    return f"[ctxbudget recall ref={ref} query={query}]"


def read_ticket(text: str) -> Ticket | None:
    """The ticket in a result, however a framework has wrapped it."""
    match = _TICKET.search(text)
    return _ticket(match) if match else None


def with_answers(text: str, answer: Callable[[Ticket], str]) -> str:
    """A text with an answer in the place of each ticket."""
    return _TICKET.sub(lambda match: answer(_ticket(match)), text)


def _ticket(match: re.Match[str]) -> Ticket:
    return Ticket(unquote(match[1]).strip(), unquote(match[2]).strip())


def ticket_for(arguments: JSON) -> Ticket:
    """What a call of the tool asks for."""
    ticket = read_ticket(recall(arguments.get("ref", ""), arguments.get("query", "")))
    assert ticket
    return ticket


def is_called_by(call: Part) -> bool:
    """Whether a call may be one of `recall`: under a prefix, through a tool that calls others, or in a script."""
    return call.name.lower().endswith("recall") or is_an_argument("recall", call) or is_in_script(call)


def is_in_script(call: Part) -> bool:
    """Whether a call runs code that calls `recall`, and so may print other things beside its ticket."""
    return _IN_A_SCRIPT.search(call.text) is not None


def name_among(tools: Iterable[Tool]) -> str:
    """The name under which some definitions have `recall`, or ""."""
    return next((tool.name for tool in tools if _is_recall_tool(tool)), "")


def _is_recall_tool(tool: Tool) -> bool:
    """Whether a definition is that of `recall`, under whatever name or prefix, and with any parameters added."""
    has_parameters = obj(obj(tool.schema).get("properties")).keys() >= SCHEMA["properties"].keys()
    is_exact = has_parameters and len(tool.schema["properties"]) == len(SCHEMA["properties"])
    return (is_exact and "recall" in tool.name.lower()) or (has_parameters and DESCRIPTION in tool.description)
