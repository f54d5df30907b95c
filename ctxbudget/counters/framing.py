"""What a provider wraps around a request's text, as named terms.

Each term stands for something that the provider writes into the prompt. `scripts/fit_frames.py` fits
its size from recorded usage. Terms under `bound.` add only to the upper bound.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from ctxbudget.counters.media import media_tokens
from ctxbudget.counters.profile import Profile
from ctxbudget.counters.shapes import Outline, flattened, shown_to_openai, tool_as_json
from ctxbudget.counters.typescript import namespace
from ctxbudget.formats.parts import Envelope, Message, Part, Tool
from ctxbudget.formats.tree import as_text, obj, string


class Tally:
    """Adds up tokens, and the slack between them and their upper bound.

    Attributes:
        ahead: Texts that have been counted in advance.
    """

    def __init__(self, profile: Profile, detail: str | None = None) -> None:
        self.profile, self.detail = profile, detail
        self.tokens = self.slack = 0.0
        self._margin = 1 + profile.terms.get("bound.token", 0) + profile.doubt
        self.ahead: dict[str, tuple[float, float]] = {}
        self._names: dict[str, float] = {}

    def take(self) -> tuple[int, int]:
        """The tokens and upper bound added since the last take."""
        tokens, upper = round(self.tokens), round(self.tokens * self._margin + self.slack)
        self.tokens = self.slack = 0.0
        return (tokens, upper) if 0 <= tokens <= upper else (max(tokens, 0), max(tokens, upper, 0))

    def add(self, term: str, times: float = 1) -> None:
        """Add a fitted term."""
        self.tokens += self.profile.terms.get(term, 0) * times

    def bound(self, term: str, times: float = 1) -> None:
        """Add a fitted allowance."""
        self.slack += self.profile.terms.get(term, 0) * times

    def text(self, text: str) -> float:
        """Add text, and give its size."""
        if not text:
            return 0
        tokens, slack = self.ahead.get(text) or self.profile.text(text)
        self.tokens += tokens
        self.slack += slack
        return tokens

    def scaled(self, term: str, text: str) -> float:
        """Add text of which the provider reads a fitted share, and give its size."""
        tokens = self.profile.text(text)[0] if text else 0
        self.add(term, tokens)
        return tokens

    def _name(self, term: str, name: str) -> None:
        if name not in self._names:
            self._names[name] = self.profile.text(name)[0]
        self.add(term, self._names[name])

    def message(self, message: Message) -> None:
        """Add the frame of a message, without its parts."""
        if message.parts or message.role != "system":
            self.add(f"message.{message.role}")
            self.bound("bound.message")
        if message.name:
            self.add("message.name")
            self.text(message.name)
        kinds = [part.kind for part in message.parts]
        self.add("calls", "call" in kinds)
        if len(kinds) > 1:
            self.add("text.further", max(kinds.count("text") - 1, 0))
            if (calls := kinds.count("call")) > 1:
                self.add("calls.parallel")
                self.add("call.parallel", calls)
            self.add("call.after_text", calls > 0 and "text" in kinds)

    def part(self, part: Part) -> None:
        """Add one part. Of a result that is only its frame: `children` are added one by one."""
        if part.kind == "text":
            self.text(part.text)
        elif part.kind == "call":
            self._call(part)
        elif part.kind == "result":
            self.add("result")
            self._name("result.name", part.name if self.profile.style == "gemini" else "")
        elif part.kind == "thinking":
            self._sealed(part)
        elif part.kind == "media":
            tokens, most = media_tokens(part.value, self.profile, self.detail)
            self.tokens += tokens
            self.slack += most - tokens
            if not part.value.mime.startswith(("image", "audio", "video")):
                self.add("file")
        elif part.kind == "tools":
            self.add("tools.added")
            self.definitions(part.value)
        elif part.kind == "source":
            self.add("search_result")
            self.bound("bound.tool_token", self.text(f"{part.name} {part.text}"))
        elif isinstance(part.value, dict) and self.profile.style == "gemini":
            self._structure("result", part.value)
        elif part.kind == "data" and isinstance(part.value, int):
            self._sealed(part)
        elif part.kind != "reference":
            size = self.text(part.text)
            if part.value == "document":
                self.add("document")
                self.slack += size * 0.3  # With citations on, each sentence is numbered.

    def _sealed(self, part: Part) -> None:
        """A signature is not text, but it grows with the reasoning inside it, of which the text may be a summary."""
        empty, rate = self.profile.seal
        size = max(self.profile.text(part.text)[0] if part.text else 0, (part.value - empty) * rate)
        self.tokens += size
        self.bound("bound.thinking", size + 30)

    def _call(self, part: Part) -> None:
        self.add("call")
        self.bound("bound.call")
        self._name("call.name", part.name)
        if self.profile.style == "gemini" and isinstance(part.value, dict):
            self._structure("call", part.value)
        elif self.profile.style == "claude" and isinstance(part.value, dict):
            self.add("call.argument", len(part.value))
            self.text(" ".join(f"{key} {as_text(value, spaced=True)}" for key, value in part.value.items()))
        else:
            self.text(part.text)

    def _structure(self, term: str, value: Any) -> None:
        """Gemini reads arguments and results as keys and values, not as JSON."""
        words, fields, items = flattened(value)
        self.add(f"{term}.item", items)
        self.add(f"{term}.field", fields)
        self.bound("bound.field", fields)
        self.text(words)

    def count_ahead(self, messages: Iterable[Message]) -> None:
        """Count the longer texts of many messages in one go, which is far quicker than between other work."""
        structured = self.profile.style == "gemini"
        texts = [
            flattened(part.value)[0] if structured and isinstance(part.value, dict) else part.text
            for message in messages
            for outer in message.parts
            for part in outer.children or (outer,)
            if len(part.text) > 100 and part.kind in ("text", "data")
        ]
        self.ahead = dict(zip(texts, map(self.profile.text, texts), strict=True))

    def request(self, envelope: Envelope) -> None:
        """Add what every request has: its start, the reply's opening and the thinking prompt."""
        self.add("request")
        self.bound("bound.request")
        if envelope.thinking:
            self.add("thinking_prompt.manual" if envelope.thinking == "enabled" else "thinking_prompt.adaptive")

    def tools(self, tools: Sequence[Tool], envelope: Envelope, *, system: bool, citations: bool) -> None:
        """Add the definitions, the output schema and the hidden prompts that come with them."""
        if tools:
            forced = envelope.choice in ("any", "tool")
            self.tokens += self.profile.tool_prompt[forced]
            self.add("tools")
            self.bound("bound.tools")
            self.add(f"tools.choice_{envelope.choice}")
            self.add("tools.with_system", system)
            self.add("tools.serial", not envelope.parallel and not forced)
            self.add("tools.serial_forced", not envelope.parallel and forced)
            self.add("tools.strict", any(tool.strict for tool in tools) and self.profile.style == "claude")
            self.add("tools.deferred", any(tool.deferred for tool in tools))
            self.scaled("tools.chosen_name", envelope.chosen)
            self.definitions([tool for tool in tools if not tool.deferred])
        if envelope.schema:
            self._schema(obj(envelope.schema), system=system)
            self.add("schema.with_tools", bool(tools))
        self.add("citations_prompt", citations)

    def definitions(self, tools: Sequence[Tool]) -> None:
        """Add tool definitions."""
        own = [tool for tool in tools if not tool.builtin]
        for tool in tools:
            if tool.builtin:
                name = f"builtin.{tool.builtin.split('_20')[0].removesuffix('_preview')}"
                self.add(name if name in self.profile.terms else "builtin")
                self.bound("bound.builtin")
        if not own:
            return
        self.add("tool", len(own))
        self.add("tool.undescribed", sum(not tool.description for tool in own))
        self.add("tool.no_parameters", sum(not obj(tool.schema).get("properties") for tool in own))
        if self.profile.style == "gemini":
            size = sum(map(self._gemini_tool, own))
        else:
            size = self.text(namespace(own) if self.profile.style == "openai" else "\n".join(map(tool_as_json, own)))
            size += sum(self.text(as_text(tool.extra, spaced=True)) + 40 for tool in own if tool.extra)
            self.add("tool.extra", sum(bool(tool.extra) for tool in own))
        self.add("tool.token", size)
        self.bound("bound.tool_token", size)

    def _gemini_tool(self, tool: Tool) -> float:
        size = self.text(f"{tool.name} {tool.description}")
        parameters = self._gemini_schema(tool.schema)
        self.add("tool.json_schema_token", parameters * tool.strict)
        self.add("tool.returns", bool(tool.extra))
        return size + parameters + self._gemini_schema(tool.extra)

    def _gemini_schema(self, schema: Any) -> float:
        """Descriptions and enum values are read once, names once or twice, and each kind of node has a frame."""
        outline = Outline(schema)
        for term, times in outline.nodes.items():
            self.add(f"parameter.{term}", times)
        size = self.text(" ".join(outline.words)) + self.scaled("parameter.name", " ".join(outline.names))
        self.bound("bound.field", outline.nodes.total())
        return size + self.scaled("parameter.other", " ".join(outline.others))

    def _schema(self, output: dict[str, Any], *, system: bool) -> None:
        schema = output.get("schema")
        self.bound("bound.schema")
        if self.profile.style == "gemini":
            outline = Outline(schema)
            term = "schema.native_token" if output.get("native") else "schema.token"
            size = self.scaled(term, " ".join(outline.words + outline.names * 2))
        else:
            self.add("schema")
            self.add("schema.with_system", system)
            size = self.text(string(output.get("name"))) + self.scaled(
                "schema.description", string(output.get("description"))
            )
            if self.profile.style == "openai":
                size += self.text(as_text(shown_to_openai(schema)))
            else:
                size += self.text(as_text(schema, spaced=True))
                self.add("schema_field", Outline(schema).nodes["property"])
            self.add("schema.token", size)
        self.bound("bound.tool_token", size)
