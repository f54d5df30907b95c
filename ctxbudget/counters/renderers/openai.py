"""How OpenAI's models read tools and schemas."""

from collections.abc import Sequence
from typing import Any

from ctxbudget.core.parts import Tool
from ctxbudget.core.tree import as_text
from ctxbudget.counters.renderers.base import Renderer
from ctxbudget.counters.renderers.shapes import tool_as_json
from ctxbudget.counters.renderers.typescript import has_unknown_form, namespace

_UNRENDERED = {"required", "additionalProperties", "$schema", "strict"}


class OpenAIRenderer(Renderer):
    """Tools are TypeScript declarations, and an output schema is compact JSON."""

    def functions_text(self, tools: Sequence[Tool]) -> str:
        return namespace(tools)

    def functions(self, tools: Sequence[Tool]) -> float:
        """Where it is not known how a schema is declared, the bound covers its being shown whole, as JSON."""
        for tool in filter(lambda tool: has_unknown_form(tool.schema), tools):
            whole, declared = (self.profile.text(text)[0] for text in (tool_as_json(tool), namespace([tool])))
            self.tally.slack += max(whole - declared, 0)
        return super().functions(tools)

    def schema_body(self, schema: Any) -> float:
        return self.tally.text(as_text(_shown(schema)))


def _shown(schema: Any, *, names: bool = False) -> Any:
    """Some keywords are enforced while decoding, and left out of the prompt."""
    if isinstance(schema, list):
        return [_shown(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    return {
        key: _shown(value, names=not names and key in ("properties", "$defs"))
        for key, value in schema.items()
        if names or key not in _UNRENDERED
    }
