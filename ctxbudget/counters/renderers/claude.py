"""How Claude reads calls and tools."""

from collections.abc import Sequence

from ctxbudget.core.parts import Part, Settings, Tool
from ctxbudget.core.tree import as_text
from ctxbudget.counters.renderers.base import Renderer


class ClaudeRenderer(Renderer):
    """Each argument has a frame of its own, and strict tools bring a further prompt."""

    def arguments(self, call: Part) -> None:
        if not isinstance(call.value, dict):
            super().arguments(call)
            return
        self.tally.add("call.argument", len(call.value))
        self.tally.text(" ".join(f"{key} {as_text(value, spaced=True)}" for key, value in call.value.items()))

    def tool_prompt(self, tools: Sequence[Tool], settings: Settings, *, system: bool) -> None:
        super().tool_prompt(tools, settings, system=system)
        self.tally.add("tools.strict", any(tool.strict for tool in tools))
