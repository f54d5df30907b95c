"""Schemas, arguments and results, reduced to what a model is shown of them."""

from collections import Counter
from typing import Any

from ctxbudget.core.parts import Tool
from ctxbudget.core.tree import as_text, obj, seq

_UNREAD = {"type", "title", "required", "additionalProperties", "$schema", "propertyOrdering", "property_ordering"}


def flattened(value: Any) -> tuple[str, int, int]:
    """The keys and values in some data as words, and how many fields and list items it has."""
    words: list[str] = []
    fields, items, pending = 0, 0, [value]
    while pending:
        node = pending.pop()
        if isinstance(node, dict):
            fields += len(node)
            words += map(str, node)
            pending += node.values()
        elif isinstance(node, list | tuple):
            items += len(node)
            pending += node
        elif node is not None:
            words.append(str(node))
    return " ".join(words), fields, items


class SchemaOutline:
    """A JSON Schema as its words, its property names, its other keywords and the number of each kind of node."""

    def __init__(self, schema: Any) -> None:
        self.words: list[str] = []
        self.names: list[str] = []
        self.others: list[str] = []
        self.nodes: Counter[str] = Counter()
        pending = [schema]
        while pending:
            node = obj(pending.pop())
            for key, value in node.items():
                if key in ("properties", "$defs", "defs") and obj(value):
                    self.names += map(str, value)
                    self.nodes["property"] += len(value)
                    self.nodes["optional"] += max(len(value) - len(seq(node.get("required"))), 0)
                    self.nodes["root" if node is schema else "object"] += 1
                    pending += value.values()
                elif key in ("items", "anyOf", "any_of", "oneOf", "allOf"):
                    self.nodes["nested"] += len(seq(value))
                    pending += seq(value)
                elif key in ("description", "enum"):
                    self.words += map(as_text, seq(value))
                    self.nodes[key] += len(seq(value))
                elif key not in _UNREAD and key != "properties":
                    self.others.append(f"{key} {as_text(value)}")


def tool_as_json(tool: Tool) -> str:
    """A definition as Claude, and most open models, read it."""
    return as_text({"description": tool.description, "name": tool.name, "parameters": tool.schema}, spaced=True)
