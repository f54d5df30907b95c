"""How Gemini reads calls, results and schemas: as keys and values, not as JSON."""

from collections.abc import Sequence
from typing import Any

from ctxbudget.core.parts import JSON, Part, Tool
from ctxbudget.counters.renderers.base import Renderer
from ctxbudget.counters.renderers.shapes import SchemaOutline, flattened


class GeminiRenderer(Renderer):
    """Each field, list item and kind of schema node has a frame."""

    def text_of(self, part: Part) -> str:
        return flattened(part.value)[0] if isinstance(part.value, dict) else part.text

    def arguments(self, call: Part) -> None:
        if isinstance(call.value, dict):
            self._structure("call", call.value)
        else:
            super().arguments(call)

    def result_frame(self, result: Part) -> None:
        super().result_frame(result)
        self.tally.scaled("result.name", result.name)

    def data(self, part: Part) -> None:
        if isinstance(part.value, dict):
            self._structure("result", part.value)
        else:
            super().data(part)

    def _structure(self, term: str, value: Any) -> None:
        words, fields, items = flattened(value)
        self.tally.add(f"{term}.item", items)
        self.tally.add(f"{term}.field", fields)
        self.tally.bound("bound.field", fields)
        self.tally.text(words)

    def functions(self, tools: Sequence[Tool]) -> float:
        return sum(map(self._function, tools))

    def _function(self, tool: Tool) -> float:
        size = self.tally.text(f"{tool.name} {tool.description}")
        parameters = self._parameters(tool.schema)
        self.tally.add("tool.json_schema_token", parameters * tool.strict)
        self.tally.add("tool.returns", bool(tool.extra))
        return size + parameters + self._parameters(tool.extra)

    def _parameters(self, schema: Any) -> float:
        """Descriptions and enum values are read once, and names once or twice."""
        tally, outline = self.tally, SchemaOutline(schema)
        for term, times in outline.nodes.items():
            tally.add(f"parameter.{term}", times)
        size = tally.text(" ".join(outline.words)) + tally.scaled("parameter.name", " ".join(outline.names))
        tally.bound("bound.field", outline.nodes.total())
        return size + tally.scaled("parameter.other", " ".join(outline.others))

    def output_schema(self, output: JSON, *, system: bool) -> float:
        outline = SchemaOutline(output.get("schema"))
        term = "schema.native_token" if output.get("native") else "schema.token"
        return self.tally.scaled(term, " ".join(outline.words + outline.names * 2))
