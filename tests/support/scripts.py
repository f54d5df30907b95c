"""Random conversations for the property tests, in every format.

Each line says who wrote it, in which text, and its number: `PERSON7x2 ... .`, or `{"row": "TOOL3x0", ...}`.
"""

import base64
import io
import itertools
import json
from typing import NamedTuple

from hypothesis import strategies as st
from PIL import Image

from ctxbudget import memory, pinned, retrieval
from tests.support.dialects import ANTHROPIC, CHAT, CONVERSE, DIALECTS, GEMINI, INTERACTIONS, RESPONSES, prose

TOOLS = ("search", "docs", "ledger")
Image.new("RGB", (200, 200)).save(_png := io.BytesIO(), "PNG")
_PNG = base64.b64encode(_png.getvalue()).decode()
IMAGES = {
    CHAT: {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{_PNG}"}},
    RESPONSES: {"type": "input_image", "image_url": f"data:image/png;base64,{_PNG}"},
    ANTHROPIC: {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": _PNG}},
    GEMINI: {"inlineData": {"mimeType": "image/png", "data": _PNG}},
    INTERACTIONS: {"type": "image", "mime_type": "image/png", "data": _PNG},
    CONVERSE: {"image": {"format": "png", "source": {"bytes": _PNG}}},
}


class Work(NamedTuple):
    """One step with tools. Sizes are in lines."""

    tool: str
    results: list[int]
    shape: str
    said: int = 0
    written: int = 0
    thinks: bool = False


class Turn(NamedTuple):
    lines: int
    chunks: list[tuple[int, float | None]]
    extra: str
    work: list[Work]


lines = st.sampled_from([1, 1, 4, 20, 70])
chunks = st.lists(st.tuples(st.sampled_from([1, 8, 60, 250, 900]), st.none() | st.floats(0, 1)), max_size=3)
work = st.builds(
    Work,
    st.sampled_from(["search", "search", "search", "docs", "ledger"]),
    st.lists(lines, min_size=1, max_size=3),
    st.sampled_from(["lines", "rows", "json lines"]),
    st.sampled_from([0, 0, 1, 6]),
    st.sampled_from([0, 0, 0, 40]),
    st.booleans(),
)
extras = st.sampled_from(["", "", "pin", "memory", "image"])
turns = st.lists(st.builds(Turn, lines, chunks, extras, st.lists(work, max_size=5)), min_size=2, max_size=7)
dialects = st.sampled_from([*DIALECTS, CONVERSE])


def documents(found, label):
    return "".join(retrieval(f"DOC{label}-{n} {prose(size, n)}", score) + "\n" for n, (size, score) in enumerate(found))


class Script:
    """A conversation, written out.

    Attributes:
        lines: Each line or row, by its label.
        kept: The texts that must survive any cut.
        least: Its messages that nothing may cut or drop, more or less.
    """

    def __init__(self, dialect, script, system_chunks=(), protected=()):
        self.dialect, self.messages, self.lines, self._numbers = dialect, [], {}, itertools.count()
        self.kept, self.least, remembered = ["SYSTEM rules", "END of rules"], [], []
        self.system = f"SYSTEM rules\n{documents(system_chunks, 's')}END of rules"
        for number, turn in enumerate(script):
            question = "\n".join(self._text("PERSON", turn.lines))
            extra = {"pin": pinned("PINNED fact"), "memory": memory(f"MEMORY{number} fact")}.get(turn.extra, "")
            self.kept += ["PINNED fact"] * (turn.extra == "pin")
            remembered = [f"MEMORY{number} fact"] if turn.extra == "memory" else remembered
            self.messages += self._user(f"{documents(turn.chunks, number)}{question}\n{extra}", turn.extra)
            for each in turn.work:
                self.messages += (step := self._step(each))
                self.least += step * (each.tool in protected)
            if number < len(script) - 1:
                self.messages += dialect.reply("\n".join(self._text("MODEL", turn.lines)))
        self.kept += [*remembered, *question.splitlines()]
        self.least += self._user(f"{question} PINNED fact MEMORY fact", turn.extra)
        for each in turn.work[-1:]:
            note = min(each.written, 2)  # A cut argument leaves a note of about this many lines in each call.
            self.least += self._step(each._replace(results=[1] * len(each.results), written=note, shape="lines"))
        self._passes_reasoning_back = any("reasoning_content" in each for each in self.messages)
        self.messages = self.like_the_rest(self.messages)

    def like_the_rest(self, messages):
        """A server that gives `reasoning_content` wants it back on every reply."""
        blank = {"reasoning_content": ""} if self._passes_reasoning_back else {}
        return [blank | each if each.get("role") == "assistant" else each for each in messages]

    def request(self, messages=None):
        return self.dialect.request(self.messages if messages is None else messages, self.system, TOOLS)

    def _text(self, speaker, count, shape="lines"):
        number, made = next(self._numbers), []
        for row in range(count):
            label, words = f"{speaker}{number}x{row}", prose(9, 100 * number + row)
            line = f"{'  ' * (row % 3 > 0)}{label} {words}." if shape == "lines" else {"row": label, "note": words}
            made.append(self.lines.setdefault(label, line if shape == "lines" else json.dumps(line)))
        return made

    def _user(self, words, extra):
        (message,) = self.dialect.user(words)
        if extra != "image":
            return [message]
        key = "parts" if self.dialect is GEMINI else "content"
        block = {"type": "input_text" if self.dialect is RESPONSES else "text", "text": words}
        return [{**message, key: [*([block] if message[key] == words else message[key]), IMAGES[self.dialect]]}]

    def _step(self, work):
        dialect, texts, number = self.dialect, {}, next(self._numbers)
        for position, count in enumerate(work.results):
            rows = self._text("TOOL", count, work.shape)
            result = f'{{"rows": [{", ".join(rows)}]}}' if work.shape == "rows" else "\n".join(rows)
            if work.tool == "docs" and number % 2:
                result = documents([(12 * count, None), (30, None)], f"{number}-{position}") + "tail"
            texts[f"c{number}_{position}"] = result
        written = {"content": "\n".join(self._text("WRITTEN", work.written))} if work.written else {}
        calls = dialect.calls(list(texts), work.tool, {"query": f"orders {number % 7}", **written})
        said = dialect.saying("\n".join(self._text("MODEL", work.said)), calls)
        return (self._thinking(said, number) if work.thinks else said) + dialect.results(texts, work.tool)

    def _thinking(self, said, number):
        signature, words = f"c2lnbmVk{number}" * 4, prose(20, number)
        if self.dialect is CHAT:
            return [{**said[0], "reasoning_content": words}]
        if self.dialect is RESPONSES:
            return [{"type": "reasoning", "id": f"rs{number}", "summary": [], "encrypted_content": signature}, *said]
        if self.dialect is INTERACTIONS:
            return [{"type": "thought", "signature": signature}, *said]
        block = {
            ANTHROPIC: {"type": "thinking", "thinking": words, "signature": signature},
            CONVERSE: {"reasoningContent": {"reasoningText": {"text": words, "signature": signature}}},
        }.get(self.dialect)
        return [{**said[0], "content": [block, *said[0]["content"]]}] if block else said


_TOOL_KINDS = {"tool", "tool_result", "function_call_output", "function_result", "functionResponse", "toolResult"}
_CALL_KINDS = {"tool_calls", "tool_use", "function_call", "functionCall", "toolUse"}
_ROLES = {"user": "user", "user_input": "user", "assistant": "model", "model": "model", "model_output": "model"}


def by_role(value, role="system"):
    """Every string in a request, with the role in which a model reads it: system, user, model, call or result."""
    if isinstance(value, str):
        yield role, value
    elif isinstance(value, list):
        for each in value:
            yield from by_role(each, role)
    elif isinstance(value, dict):
        for key, each in value.items():
            kinds = [value.get("role"), value.get("type"), key]
            own = "result" if _TOOL_KINDS & {*kinds} else "call" if _CALL_KINDS & {*kinds} else None
            yield from by_role(each, own or _ROLES.get(kinds[0]) or _ROLES.get(kinds[1]) or role)
