"""Find the requests in a batch, be it inline or a file of JSON Lines."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from ctxbudget.core.errors import InvalidRequest
from ctxbudget.core.markers import PREFIX
from ctxbudget.core.parts import JSON, Path
from ctxbudget.core.tree import obj, string
from ctxbudget.formats import route_of

_HOLDERS = {"params": "anthropic.messages", "request": None, "body": None, "modelInput": None}
"""The key under which Anthropic, Google, OpenAI and Bedrock keep an entry's request, and the format if it says."""
_SIGN_OF_AN_ENTRY = re.compile(rb'"(?:custom_id|recordId)"\s*:|"request"\s*:\s*\{')
_OVERLAP = 32
"""Bytes. Neither a sign nor the start of a marker is longer."""
_OPENING = 1 << 20
"""A file that has no sign of an entry within so many bytes is no batch, unless it has a marker there too."""


class Batched(NamedTuple):
    """A request in a batch, and where it stands. An entry for embeddings or the like is no `conversation`."""

    path: Path
    body: JSON
    api: str | None = None
    is_conversation: bool = True


def request_in(entry: Any, path: Path = ()) -> Batched | None:
    """That of one entry, or None for anything else."""
    entry = obj(entry)
    if (key := next((key for key in _HOLDERS if isinstance(entry.get(key), dict)), None)) is None:
        return None
    body, route = entry[key], route_of(url) if (url := string(entry.get("url"))) else None
    is_conversation = bool(route) if url else bool(body.keys() & {"messages", "contents", "input"})
    return Batched((*path, key), body, route.api if route else _HOLDERS[key], is_conversation)


def requests_in(batch: Any, path: Path = ()) -> Iterator[Batched]:
    """Those of each entry, however deep the provider nests their list."""
    if isinstance(batch, dict):
        for key, value in batch.items():
            yield from requests_in(value, (*path, key))
    elif isinstance(batch, list | tuple) and path[-1:] == ("requests",):
        yield from filter(None, (request_in(entry, (*path, index)) for index, entry in enumerate(batch)))


class UploadGuard:
    """Watches the bytes of one upload. A file cannot be cut on its way, so a batch with markers in it is refused."""

    def __init__(self) -> None:
        self._tail, self._seen, self._is_batch, self._has_marker = b"", 0, False, False

    @property
    def is_harmless(self) -> bool:
        """Whether the rest need not be looked at."""
        return self._seen > _OPENING and not (self._is_batch or self._has_marker)

    def feed(self, chunk: bytes) -> None:
        """Look at more bytes before they are sent.

        Raises:
            InvalidRequest: They must not be.
        """
        if self.is_harmless:
            return
        data = self._tail + chunk
        self._tail, self._seen = data[-_OVERLAP:], self._seen + len(chunk)
        self._is_batch = self._is_batch or _SIGN_OF_AN_ENTRY.search(data) is not None
        self._has_marker = self._has_marker or PREFIX.encode() in data
        if self._is_batch and self._has_marker:
            raise InvalidRequest(
                "This batch file has text from retrieval(), memory() or pinned(), whose markers the model would read. "
                "Upload what `ctxbudget plan FILE --budget BUDGET -o OUT` writes."
            )
