"""What fills a prompt, in figures that a log may hold."""

import re
from collections import Counter
from collections.abc import Sequence

from ctxbudget.core.message import Message

_TOOL_NAME = re.compile(r"[A-Za-z_][\w.:-]{0,127}", re.ASCII)
"""What providers allow as a tool's name. Anything else is text that a model made up, and stays out of the log."""


def question_tokens(messages: Sequence[Message]) -> int | None:
    """The size of the newest user message without its retrieval, which is the part of history that is never cut."""
    return next((each.size["history"] for each in reversed(messages) if each.role == "user"), None)


def largest_tool(messages: Sequence[Message]) -> tuple[str, int] | None:
    """The tool whose results take the most tokens, and those."""
    names: dict[str, str] = {}
    tokens: Counter[str] = Counter()
    for message in messages:
        if message.calls:
            names.update(message.calls)
        for (call, name), size in _result_sizes(message) if message.answers else ():
            tokens[(call and names.get(call)) or name] += size
    return next((each for each in tokens.most_common() if _TOOL_NAME.fullmatch(each[0])), None)


def _result_sizes(message: Message) -> list[tuple[tuple[str, str], int]]:
    """A message's answers with their sizes. A protected result is no piece of its own, so beside one all are alike."""
    if len(answers := message.answers) == 1:
        return [(answers[0], message.size.tokens)]
    sizes = [piece.size.tokens for piece in message.pieces if piece.kind == "result"]
    if len(sizes) != len(answers):
        sizes = [message.size.tokens // len(answers)] * len(answers)
    return list(zip(answers, sizes, strict=True))
