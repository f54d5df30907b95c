"""Recognise a call that runs a model in none of our formats, so that it does not pass without a word."""

import re
from typing import NamedTuple

_WRITES = re.compile(
    r"/(?:(?:chat/+)?completions?|complete|responses|v1/+messages|infill|generate(?:_stream)?|(?:api|v\d)/chat"
    r"|invoke[a-z-]*|converse[a-z-]*|batches|runs|submit_tool_outputs|(?:images|audio)/[a-z]+|videos)$|:[a-z]*(?:predict|generate)[a-z]*$",
    re.IGNORECASE,
)
_ONLY_READS = re.compile(
    r"/(?:embed(?:dings?)?|rerank|moderations)$|:[a-z]*embedContents?$|(?:embed|rerank)[^/]*(?:/invoke|:predict)$",
    re.IGNORECASE,
)
_RUNS_NO_MODEL = re.compile(
    r"[/:](?:count.?tokens(?::rawPredict)?|input_tokens|tokenize|apply-template|cachedContents|threads|conversations|files)$",
    re.IGNORECASE,
)
_HAS_A_PROMPT = re.compile(rb'\s*\{.*?"(?:messages|contents|prompt)"\s*:', re.DOTALL)
BYTES_LOOKED_AT = 1 << 16


class Unbudgeted(NamedTuple):
    """Such a call.

    Attributes:
        route: The end of its path. That is a word of the API's, and holds no id or key.
        writes: It is no embedding, ranking or moderation, which have no context to budget.
    """

    route: str
    writes: bool


def unbudgeted_call(path: str, opening: bytes) -> Unbudgeted | None:
    """What a POST is, by its path or else by the start of its body. None if it seems to run no model."""
    if _ONLY_READS.search(path):
        return Unbudgeted("embeddings and the like", writes=False)
    if _RUNS_NO_MODEL.search(path):
        return None
    if match := _WRITES.search(path):
        return Unbudgeted(match[0][:40], writes=True)
    return Unbudgeted("an unknown path", writes=True) if _HAS_A_PROMPT.match(opening, 0, BYTES_LOOKED_AT) else None
