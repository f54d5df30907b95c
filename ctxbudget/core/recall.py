"""A tool by which the model asks for text that was cut.

The tool returns only a ticket. The caller resends the whole conversation anyway, so when the next request passes
through, the text is found in it and put in the ticket's place. Nothing is stored, and nothing can expire.
"""

import re
from typing import NamedTuple
from urllib.parse import quote, unquote

from ctxbudget.core.parts import JSON, Tool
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
    return Ticket(unquote(match[1]).strip(), unquote(match[2]).strip()) if match else None


def without_tickets(text: str) -> str:
    """A text with words in the place of each ticket."""
    return _TICKET.sub("[Earlier text was recalled here.]", text)


def ticket_for(arguments: JSON) -> Ticket:
    """What a call of the tool asks for."""
    ticket = read_ticket(recall(arguments.get("ref", ""), arguments.get("query", "")))
    assert ticket
    return ticket


def is_recall_tool(tool: Tool) -> bool:
    """Whether a definition is that of `recall`, under whatever name or prefix, and with any parameters added."""
    has_parameters = obj(obj(tool.schema).get("properties")).keys() >= SCHEMA["properties"].keys()
    is_exact = has_parameters and len(tool.schema["properties"]) == len(SCHEMA["properties"])
    return (is_exact and "recall" in tool.name.lower()) or (has_parameters and DESCRIPTION in tool.description)
