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
        names.update(message.calls)
        for (call, name), size in zip(message.answers, _result_sizes(message), strict=True):
            tokens[(call and names.get(call)) or name] += size
    return next((each for each in tokens.most_common() if _TOOL_NAME.fullmatch(each[0])), None)


def _result_sizes(message: Message) -> list[int]:
    """Those of a message's answers. A protected result is no piece of its own, so beside one all count alike."""
    if not (answers := len(message.answers)):
        return []
    sizes = [piece.size.tokens for piece in message.pieces if piece.kind == "result"]
    return sizes if len(sizes) == answers else [message.size.tokens // answers] * answers
