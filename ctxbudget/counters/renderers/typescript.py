"""Tool definitions as OpenAI's models read them: TypeScript declarations.

The API's rendering is unpublished. This one follows the open Harmony format where recorded usage agrees
with it, and the usage where it does not.
"""

import json
from collections.abc import Iterable
from typing import Any

from ctxbudget.core.parts import JSON, Tool
from ctxbudget.core.tree import obj, seq, string

_MAX_DEPTH = 24
_MAX_REPEATED = 20_000
_CONSTRAINTS = (
    "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "pattern", "format", "minLength", "maxLength",
    "minItems", "maxItems",
)  # fmt: skip
_KNOWN_KEYWORDS = {
    "type", "title", "description", "default", "enum", "const", "properties", "required", "additionalProperties",
    "items", "anyOf", "$ref", "$defs", "definitions", "$schema", "strict", *_CONSTRAINTS,
}  # fmt: skip


def namespace(tools: Iterable[Tool]) -> str:
    """The `functions` namespace that declares these tools."""
    text = ["namespace functions {\n\n"]
    for tool in tools:
        schema = obj(tool.schema)
        parameter = f"_: {_Types(schema).of(schema, 0)}" if schema.get("properties") or "$ref" in schema else ""
        description = tool.description.strip()
        comment = f"// {description}\n" if description else ""
        text.append(f"{comment}type {tool.name} = ({parameter}) => any;\n\n")
    return "".join(text) + "} // namespace functions"


def has_unknown_form(schema: Any) -> bool:
    """Whether a schema has a list as a `type`, or a keyword that recorded usage does not show the rendering of."""
    pending = [schema]
    while pending:
        node = obj(pending.pop())
        if isinstance(node.get("type"), list) or not node.keys() <= _KNOWN_KEYWORDS:
            return True
        if isinstance(node.get("additionalProperties"), dict):
            return True
        pending += [each for key in ("properties", "$defs", "definitions") for each in obj(node.get(key)).values()]
        pending += [each for key in ("items", "anyOf") for each in seq(node.get(key))]
    return False


def _comment(schema: JSON, *, described: bool = True) -> str:
    lines = [string(schema.get("title")), " ".join(string(schema.get("description")).split()) if described else ""]
    return "//\n".join(f"// {line}\n" for line in lines if line)


class _Types:
    """Renders one schema. A reference is written out in place, but not within itself and not without end."""

    def __init__(self, root: JSON) -> None:
        self.definitions = {**obj(root.get("definitions")), **obj(root.get("$defs"))}
        self.open: list[str] = []
        self.seen: set[str] = set()
        self.written = 0

    def of(self, schema: JSON, depth: int) -> str:
        if name := string(schema.get("$ref")).rsplit("/", 1)[-1]:
            if name in self.open or len(self.open) > _MAX_DEPTH or (name in self.seen and self.written > _MAX_REPEATED):
                return name
            self.seen.add(name)
            self.open.append(name)
            rendered = self.of(obj(self.definitions.get(name)), depth + 1)
            self.open.pop()
            self.written += len(rendered)
            return rendered
        if depth > 4 * _MAX_DEPTH:
            return json.dumps(schema, default=str)
        if options := seq(schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf")):
            return " | ".join([self.of(obj(option), depth + 1) for option in options])
        if values := seq(schema.get("enum") or schema.get("const")):
            return " | ".join(json.dumps(value, ensure_ascii=False, default=str) for value in values)
        kinds = dict.fromkeys(map(string, seq(schema.get("type") or ("properties" in schema and "object"))))
        return " | ".join([self._kind(kind, schema, depth) for kind in kinds]) or "any"

    def _kind(self, kind: str, schema: JSON, depth: int) -> str:
        if kind == "array":
            item = self.of(obj(schema.get("items")), depth + 1)
            return f"Array<{item}>" if "{" in item or "|" in item else f"{item}[]"
        if kind != "object" or not schema.get("properties"):
            return {"integer": "number", "object": "{}"}.get(kind, kind)
        required = set(map(string, seq(schema.get("required"))))
        text = [_comment(schema, described=depth == 0), "{\n"]
        for name, field in obj(schema["properties"]).items():
            spec = obj(field)
            notes = [f"default: {json.dumps(spec['default'], default=str)}"] if "default" in spec else []
            notes += [f"{key}: {spec[key]}" for key in _CONSTRAINTS if key in spec]
            remark = f" // {', '.join(notes)}" if notes else ""
            text.append(
                f"{_comment(spec)}{name}{'' if name in required else '?'}: {self.of(spec, depth + 1)},{remark}\n"
            )
        return "".join(text) + "}"
