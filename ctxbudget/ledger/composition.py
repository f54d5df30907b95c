"""What fills a prompt, in figures that a log may hold."""

import re
from collections import Counter
from collections.abc import Sequence

from ctxbudget.core.message import Message

_TOOL_NAME = re.compile(r"[A-Za-z_][\w.:-]{0,127}", re.ASCII)
"""What providers allow as a tool's name. Anything else is text that a model made up, and stays out of the log."""


def largest_tool(messages: Sequence[Message]) -> tuple[str, int] | None:
    """The tool whose results take the most tokens, and those."""
    names: dict[str, str] = {}
    tokens: Counter[str] = Counter()
    for message in messages:
        for call in message.calls:
            names[call.id] = call.name
        for result in message.results:
            size = result.piece.size if result.piece and len(message.results) > 1 else None
            own = size.tokens if size else message.size.tokens // len(message.results)
            tokens[(result.id and names.get(result.id)) or result.name] += own
    return next((each for each in tokens.most_common() if _TOOL_NAME.fullmatch(each[0])), None)
