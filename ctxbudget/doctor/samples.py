"""Made-up conversations about a warehouse, in any format."""

from ctxbudget.core import loading
from ctxbudget.core.parts import JSON, Part
from ctxbudget.core.recall import DESCRIPTION, SCHEMA, recall
from ctxbudget.formats.base import Format

TOOL = "look_up"
_SCHEMA: JSON = {"type": "object", "properties": {"order": {"type": "integer"}}, "required": ["order"]}
_SYSTEM = "You help at a warehouse. Answer in one short sentence."
_GOODS = ("kettles", "lamps", "garden chairs", "winter boots", "paper towels", "bicycle pumps", "oak shelves")
_PLACES = ("Aberdeen", "Bologna", "Cork", "Dresden", "Evora")
_ID = "{:09d}"
"""Mistral takes only ids of nine letters and digits."""


def lines(count: int, first: int = 0) -> str:
    """A page of a ledger. Each line has about 20 tokens."""
    return "\n".join(
        f"Order {1000 + n} of {n % 9 + 2} {_GOODS[n % len(_GOODS)]} left for {_PLACES[n % len(_PLACES)]} "
        f"on day {n % 28 + 1}, and it arrived in good order."
        for n in range(first, first + count)
    )


class Samples:
    """Writes messages and requests for one model."""

    def __init__(self, fmt: Format, model: str) -> None:
        self.fmt, self.model = fmt, model

    def request(self, messages: list[JSON], *, has_tools: bool = False, handbook: int = 0) -> JSON:
        """A request with no limit on its reply. Its system prompt has `handbook` lines of ledger."""
        fmt, system = self.fmt, f"{_SYSTEM}\n{lines(handbook, 500)}".strip()
        request = fmt.text_request(self.model, system, "-")
        request = fmt.assemble(request, [*fmt.items(request)[:-1], *messages])
        return fmt.with_tool(request, fmt.tool_definition(TOOL, "Look up an order.", _SCHEMA)) if has_tools else request

    def with_recall(self, messages: list[JSON]) -> JSON:
        """A request that has the recall tool, and ends in a ticket of it."""
        ticket = self.step(999, recall(query="order 1003"), "recall", {"query": "order 1003"})
        request = self.request(messages + ticket, has_tools=True)
        return self.fmt.with_tool(request, self.fmt.tool_definition("recall", DESCRIPTION, SCHEMA))

    def with_catalogue(self, tools: int, size: int) -> JSON:
        """A request that has loaded one of many tools, whose descriptions each have `size` lines."""
        names = [f"ledger__page_{number}" for number in range(tools)]
        load = self.step(999, "No such tool.", loading.NAME, {"names": names[:1]})
        request = self.request(self.user("Was any order late?") + load, has_tools=True)
        for number, name in enumerate(names):
            request = self.fmt.with_tool(request, self.fmt.tool_definition(name, lines(size, number * size), _SCHEMA))
        return request

    def user(self, text: str, cache_mark: JSON | None = None) -> list[JSON]:
        """A message of the person's."""
        return [self.fmt.note(text, cache_mark)]

    def reply(self, text: str) -> list[JSON]:
        """A message of the model's."""
        return [self.fmt.model_note(text, [])]

    def step(self, number: int, result: str, tool: str = TOOL, arguments: JSON | None = None) -> list[JSON]:
        """One call with its result."""
        item = self.fmt.call_item(_ID.format(number), tool, arguments or {"order": 1000 + number})
        return [item, *self.answers([item], result)]

    def answers(self, response: list[JSON], result: str) -> list[JSON]:
        """The same result for each call of a response. Empty if it makes none."""
        calls: list[Part] = [part for item in response for part in self.fmt.read(item).parts if part.kind == "call"]
        return self.fmt.result_items([(each, result) for each in calls]) if calls else []

    def agent(self, steps: int, size: int) -> list[JSON]:
        """A task, and steps whose results each have `size` lines."""
        work = [item for number in range(steps) for item in self.step(number, lines(size, number * size))]
        return self.user("Go through the ledger, and say whether any order was late.") + work

    def chat(self, turns: int, size: int) -> list[JSON]:
        """Answered questions, whose answers each have `size` lines."""
        asked = (self.user(f"Read me page {turn + 1}.") + self.reply(lines(size, turn * size)) for turn in range(turns))
        return [item for each in asked for item in each]

    def with_documents(self, turns: int, size: int) -> list[JSON]:
        """A chat in which each question brings a citable document. Empty for a format that has none."""
        fmt, messages = self.fmt, list[JSON]()
        for turn in range(turns) if fmt.sources else ():
            assert fmt.sources
            blocks = [
                fmt.sources.document(f"Page {turn + 1}", lines(size, turn * size)),
                fmt.text_block("Was any late?"),
            ]
            messages += [fmt.note("-") | {fmt.content_key: blocks}, *self.reply("No.")]
        return messages[:-1]
