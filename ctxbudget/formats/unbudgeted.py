"""Sort the requests that are in none of our formats. Only what is known to cost nothing is taken to be free."""

import re
from urllib.parse import unquote

from ctxbudget.formats.base import OtherCall, OtherKind, Route

_ID = r"(?:/(?!runs$)[^/:]+)?"
_UPLOADS = re.compile(rf"/(?:files|uploads{_ID}(?:/parts|/complete)?)$|^/upload/")
_FREE = re.compile(
    r"[/:](?:count.?tokens(?::rawPredict)?|computeTokens|input_tokens|(?:de)?tokenize|apply-template|cancel|archive"
    r"|moderations|fetchPredictOperation|api/show)$|/files:register$"
    rf"|/(?:conversations{_ID}/items|threads{_ID}(?:/messages{_ID})?|assistants{_ID}|skills{_ID}(?:/versions)?"
    rf"|vector_stores{_ID}(?:/files{_ID}|/file_batches|/search)?)$|^(?:/v\d+)?/organizations?/",
    re.IGNORECASE,
)
"""Posts that count, cancel, moderate, or keep and look up the caller's own data."""
_ONLY_READ_OR_DELETE = ("GET", "HEAD", "OPTIONS", "DELETE")
_HELD_REPLY = re.compile(r"/(responses|interactions)/(?!compact$|input_tokens$)[^/:]+([/:]cancel)?$")
_APIS_OF_HELD_REPLIES = {"responses": "openai.responses", "interactions": "gemini.interactions"}
_KINDS: dict[OtherKind, str] = {
    "embeddings": r"/(?:embed(?:dings?)?|rerank)$|:(?:batch)?embedContents?$"
    r"|(?:embed|rerank)[^/]*(?:/invoke|:predict)$",
    "images": r"/images/(?:generations|edits|variations)$",
    "speech": r"/audio/speech$",
    "transcription": r"/audio/(?:transcriptions|translations)$",
    "conversation": rf"/conversations{_ID}$",
    "batch": r"/batches$|:batchGenerateContent$",
}
_WRITES = re.compile(
    r"/(?:(?:chat/+)?completions?|complete|responses|v1/+messages|infill|generate(?:_stream)?|(?:api|v\d)/chat"
    r"|invoke[a-z-]*|converse[a-z-]*|runs|submit_tool_outputs|videos)$|:[a-z]*(?:predict|generate)[a-z]*$",
    re.IGNORECASE,
)
_MODEL_IN_PATH = re.compile(r"/(?:models?|deployments)/([^/]+?)(?:/|:[A-Za-z]+$)")
_HAS_A_PROMPT = re.compile(rb'\s*\{.*?"(?:messages|contents|prompt)"\s*:', re.DOTALL)
BYTES_LOOKED_AT = 1 << 16
WEBSOCKET = Route("", other=OtherCall("unknown", "a websocket"))


def other_route(method: str, path: str) -> Route | None:
    """What a request is that runs no model in a format of ours, or None if it costs nothing and shows no bill."""
    method, path = method.upper(), "/" + path.partition("?")[0].strip("/")
    if (held := _HELD_REPLY.search(path)) and method == ("POST" if held[2] else "GET"):
        return Route(_APIS_OF_HELD_REPLIES[held[1]], other=OtherCall("fetch", held[1]))
    if method in _ONLY_READ_OR_DELETE or is_upload(path) or _FREE.search(path):
        return None
    model = unquote(named[1]) if (named := _MODEL_IN_PATH.search(path)) else None
    for kind, pattern in _KINDS.items():
        if method == "POST" and (match := re.search(pattern, path, re.IGNORECASE)):
            return Route("", model, other=OtherCall(kind, match[0] if kind == "batch" else kind))
    match = _WRITES.search(path)
    return Route("", model, other=OtherCall("unknown", match[0][:40] if match else "an unknown path"))


def is_upload(path: str) -> bool:
    """Whether a request to this path brings a file for the provider to keep."""
    return _UPLOADS.search(path) is not None


def seems_to_write(path: str, opening: bytes) -> bool:
    """Whether an unknown request has a model write, by its path or else by the start of its body."""
    return bool(_WRITES.search(path) or _HAS_A_PROMPT.match(opening, 0, BYTES_LOOKED_AT))
