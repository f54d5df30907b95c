"""The command that serves the tools `recall` and `load_tools` to an agent."""

import argparse
from typing import Annotated

from pydantic import BeforeValidator, Field

from ctxbudget.core import loading, recall
from ctxbudget.core.errors import CtxBudgetError

_Text = Annotated[str, BeforeValidator(lambda given: given or "")]  # Models send null for what they leave out.
_FIELDS = {name: Field(description=each["description"]) for name, each in recall.SCHEMA["properties"].items()}


def _recall(ref: Annotated[_Text, _FIELDS["ref"]] = "", query: Annotated[_Text, _FIELDS["query"]] = "") -> str:
    return recall.recall(ref, query)


def serve(_: argparse.Namespace) -> int:
    """Serve the tools recall and load_tools over MCP, on standard input and output."""
    try:
        from mcp.server import MCPServer
        from mcp.types import ToolAnnotations
    except ImportError:
        raise CtxBudgetError("This command needs the `mcp` extra of ctxbudget.") from None
    server = MCPServer("ctxbudget", log_level="WARNING")
    harmless = ToolAnnotations(read_only_hint=True, open_world_hint=False)  # So that agents need not ask first.
    server.add_tool(_recall, "recall", description=recall.DESCRIPTION, annotations=harmless, structured_output=False)
    server.add_tool(loading.load_tools, description=loading.DESCRIPTION, annotations=harmless, structured_output=False)
    server.run("stdio")
    return 0
