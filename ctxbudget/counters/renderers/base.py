"""The rendering that most models share, and that is assumed for an unknown one."""

from collections.abc import Sequence
from typing import Any

from ctxbudget.core.parts import DOCUMENT, DOCUMENT_NAME, JSON, UNSTREAMED, Content, Part, Settings, Tool
from ctxbudget.core.size import DOCUMENTS, Size
from ctxbudget.core.tree import as_text, obj, string
from ctxbudget.counters.media import measure
from ctxbudget.counters.renderers.shapes import SchemaOutline, tool_as_json
from ctxbudget.counters.tally import Tally

_CITATION_SLACK = 0.3
"""With citations on, each sentence of a document is numbered."""
_SIGNATURE_SLACK = 30
"""Tokens of reasoning that are too few to show in the length of a signature."""
_EXTRA_FRAME = 40
"""Tokens around a tool's examples or grammar."""


class Renderer:
    """Adds to a tally what the model reads of each part of a request.

    Args:
        detail: The resolution of media that state none of their own.
    """

    def __init__(self, tally: Tally, detail: str | None = None) -> None:
        self.tally, self.profile, self.detail = tally, tally.profile, detail

    def message(self, content: Content) -> None:
        """Add the frame of a message, without its parts."""
        tally = self.tally
        if content.parts or content.role != "system":
            tally.add(f"message.{content.role}")
            tally.bound("bound.message")
        if content.name:
            tally.add("message.name")
            tally.text(content.name)
        kinds = [part.kind for part in content.parts]
        tally.add("calls", "call" in kinds)
        if len(kinds) > 1:
            tally.add("text.further", max(kinds.count("text") - 1, 0))
            if (calls := kinds.count("call")) > 1:
                tally.add("calls.parallel")
                tally.add("call.parallel", calls)
            tally.add("call.after_text", calls > 0 and "text" in kinds)

    def part(self, part: Part) -> None:
        """Add one part. Of a result that is only its frame: `children` are added one by one."""
        tally = self.tally
        if part.kind == "text":
            tally.text(part.text)
        elif part.kind == "call":
            tally.add("call")
            tally.bound("bound.call")
            tally.scaled("call.name", part.name)
            self.arguments(part)
        elif part.kind == "result":
            self.result_frame(part)
        elif part.kind == "thinking" or (part.kind == "data" and isinstance(part.value, int)):
            self._encrypted(part)
        elif part.kind == "data":
            self.data(part)
        elif part.kind == "media":
            self._media(part)
        elif part.kind == "tools":
            tally.add("tools.added")
            self.definitions(part.value)
        elif part.kind == "source":
            tally.add("search_result")
            tally.bound("bound.tool_token", tally.text(f"{part.name} {part.text}"))

    def text_of(self, part: Part) -> str:
        """What the model reads of a `text` or `data` part."""
        return part.text

    def arguments(self, call: Part) -> None:
        """Add a call's arguments."""
        self.tally.text(call.text)

    def result_frame(self, result: Part) -> None:
        """Add what stands around a result's content."""
        self.tally.add("result")

    def data(self, part: Part) -> None:
        """Add content that is not plain text."""
        size = self.tally.text(part.text)
        if part.value == DOCUMENT_NAME:
            self.tally.media += Size.of_media({DOCUMENTS: 1})
        if part.value == DOCUMENT:
            self.tally.add("document")
            self.tally.slack += size * _CITATION_SLACK

    def _media(self, part: Part) -> None:
        measured = measure(part.value, self.profile, self.detail)
        self.tally.tokens += measured.tokens
        self.tally.slack += measured.most - measured.tokens
        self.tally.media += measured.description(part.value)
        if not part.value.mime.startswith(("image", "audio", "video")):
            self.tally.add("file")

    def _encrypted(self, part: Part) -> None:
        """A signature is not text, but it grows with the reasoning inside it, of which the text may be a summary."""
        empty, rate = self.profile.signature
        size = max(self.profile.text(part.text)[0] if part.text else 0, (part.value - empty) * rate)
        is_billed = part.name != UNSTREAMED or self.profile.bills_unstreamed_thinking
        self.tally.tokens += size * is_billed
        self.tally.slack += size * (not is_billed)
        self.tally.bound("bound.thinking", size + _SIGNATURE_SLACK)

    def request(self, settings: Settings) -> None:
        """Add what every request has: its start, the reply's opening and the thinking prompt."""
        self.tally.add("request")
        self.tally.bound("bound.request")
        if settings.thinking:
            self.tally.add("thinking_prompt.manual" if settings.thinking == "enabled" else "thinking_prompt.adaptive")

    def head(self, tools: Sequence[Tool], schema: Any, settings: Settings, *, system: bool, citations: bool) -> None:
        """Add the tool definitions, the output schema and the hidden prompts that come with them."""
        tally = self.tally
        if tools:
            self.tool_prompt(tools, settings, system=system)
            self.definitions(at_the_start(tools))
        if schema:
            tally.bound("bound.schema")
            tally.bound("bound.tool_token", self.output_schema(obj(schema), system=system))
            tally.add("schema.with_tools", bool(tools))
        tally.add("citations_prompt", citations)

    def tool_prompt(self, tools: Sequence[Tool], settings: Settings, *, system: bool) -> None:
        """Add what the provider tells the model about using tools."""
        tally, forced = self.tally, settings.choice in ("any", "tool")
        tally.tokens += self.profile.tool_prompt[forced]
        tally.add("tools")
        tally.bound("bound.tools")
        tally.add(f"tools.choice_{settings.choice}")
        tally.add("tools.with_system", system)
        tally.add("tools.serial", not settings.parallel and not forced)
        tally.add("tools.serial_forced", not settings.parallel and forced)
        tally.add("tools.deferred", any(tool.deferred for tool in tools))
        tally.scaled("tools.chosen_name", settings.chosen)

    def definitions(self, tools: Sequence[Tool]) -> None:
        """Add tool definitions."""
        tally = self.tally
        for tool in tools:
            if tool.builtin:
                name = f"builtin.{tool.builtin.split('_20')[0].removesuffix('_preview')}"
                tally.add(name if name in self.profile.terms else "builtin")
                tally.bound("bound.builtin")
        if own := [tool for tool in tools if not tool.builtin]:
            tally.add("tool", len(own))
            tally.add("tool.undescribed", sum(not tool.description for tool in own))
            tally.add("tool.no_parameters", sum(not obj(tool.schema).get("properties") for tool in own))
            tally.add("tool.token", size := self.functions(own))
            tally.bound("bound.tool_token", size)

    def functions(self, tools: Sequence[Tool]) -> float:
        """Add the text of the caller's own tools, and give its size."""
        size = self.tally.text(self.functions_text(tools))
        size += sum(self.tally.text(as_text(tool.extra, spaced=True)) + _EXTRA_FRAME for tool in tools if tool.extra)
        self.tally.add("tool.extra", sum(bool(tool.extra) for tool in tools))
        return size

    def functions_text(self, tools: Sequence[Tool]) -> str:
        """The caller's own tools as the model reads them."""
        return "\n".join(map(tool_as_json, tools))

    def output_schema(self, output: JSON, *, system: bool) -> float:
        """Add the schema that the reply must follow, and give the size of its text."""
        tally = self.tally
        tally.add("schema")
        tally.add("schema.with_system", system)
        size = tally.text(string(output.get("name")))
        size += tally.scaled("schema.description", string(output.get("description")))
        size += self.schema_body(output.get("schema"))
        tally.add("schema.token", size)
        return size

    def schema_body(self, schema: Any) -> float:
        """Add a JSON Schema, and give the size of its text."""
        self.tally.add("schema_field", SchemaOutline(schema).nodes["property"])
        return self.tally.text(as_text(schema, spaced=True))


def at_the_start(tools: Sequence[Tool]) -> list[Tool]:
    """What the model reads of some tools before any is loaded."""
    shown = (tool for tool in tools if not tool.deferred or tool.preview is not None)
    return [Tool(tool.name, tool.preview or "") if tool.deferred else tool for tool in shown]
