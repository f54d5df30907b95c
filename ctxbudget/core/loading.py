"""A tool by which the model loads the definitions of others.

Like `recall`, it does nothing itself. Its calls stand in the history, where each later request is read for them.
"""

from collections.abc import Iterable
from typing import NamedTuple

from ctxbudget.core.count import Count
from ctxbudget.core.parts import JSON, Tool
from ctxbudget.core.tree import obj

NAME = "load_tools"
DESCRIPTION = "Load tools so that you can call them. Look at its list before you say that you cannot do something."
NAMES = "All the tools that you expect to need: names, prefixes or words to search for."

WORTH_DEFERRING = 20_000
"""Tokens of tools from which the provider's own deferral, which keeps the cache, pays for its further calls."""
OF_THE_ROOM = 0.5
"""Tools that take more than this share are deferred even where each load loses the cache."""


class Deferral(NamedTuple):
    """What `defer_tools` has made of a request.

    Attributes:
        locked_calls: Those without which a loaded tool would be gone, each by its message and its position there.
            Their steps are not dropped.
        protected_calls: The loads among them, whose input and result are not cut either.
        requested: The size of the request with all its tools.
        deferred, loaded: The tools in the index that the model cannot call now, and those that it can.
        just_loaded: Those that the model's last response asked for and got. None if it did not call the loader.
        tokens: How many fewer the request has.
        is_first, has_changed: It is the conversation's first call, or its `tools` differ from the previous one's.
    """

    protected_calls: frozenset[tuple[int, int]]
    locked_calls: frozenset[tuple[int, int]]
    requested: Count
    deferred: tuple[str, ...]
    loaded: tuple[str, ...]
    just_loaded: tuple[str, ...] | None
    tokens: int
    is_first: bool
    has_changed: bool


def load_tools(names: list[str]) -> str:
    """Load tools so that you can call them. Look at its list before you say that you cannot do something.

    Args:
        names: All the tools that you expect to need: names, prefixes or words to search for.
    """
    return "[There is nothing to load: all tools are in your list.]"


def schema_with(index: str) -> JSON:
    """The tool's parameters. The index stands here, since some servers cap a tool's own description."""
    names = {"type": "array", "items": {"type": "string"}, "description": f"{NAMES} {index}"}
    return {"type": "object", "properties": {"names": names}, "required": ["names"]}


def name_among(tools: Iterable[Tool]) -> str:
    """The name under which some definitions have `load_tools`, with whatever prefix, or ""."""
    alike = (tool for tool in tools if tool.name.endswith(NAME) and "names" in obj(obj(tool.schema).get("properties")))
    return next((tool.name for tool in alike if DESCRIPTION in tool.description), "")
