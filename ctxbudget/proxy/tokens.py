"""Access tokens, each with the tags that its holder's calls get."""

import hashlib
from pathlib import Path
from typing import Any

from ctxbudget.config.files import read_data
from ctxbudget.core.errors import CtxBudgetError
from ctxbudget.core.tree import obj

SHORTEST_TOKEN = 16
_EXAMPLE = 'Write each as [[tokens]], with token = "..." and tags = { tenant = "acme" }.'


class InvalidTokens(CtxBudgetError, ValueError):
    """A file of tokens cannot be used. Its message never quotes one."""


class Tokens:
    """Those in a JSON or TOML file.

    Attributes:
        bound: The names of the tags that any of them has.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self.reload()

    def reload(self) -> None:
        """Read the file again. If it is wrong, nothing changes."""
        entries = obj(read_data(self._path, InvalidTokens)).get("tokens")
        if not isinstance(entries, list):
            raise InvalidTokens(f"{self._path}: has no list of tokens. {_EXAMPLE}")
        found: dict[bytes, dict[str, str]] = {}
        for number, entry in enumerate(entries):
            if mistake := _mistake_in(obj(entry)) or (_digest(entry["token"]) in found and "is listed twice."):
                raise InvalidTokens(f"{self._path}: tokens.{number}: {mistake}")
            found[_digest(entry["token"])] = {name: str(value) for name, value in entry["tags"].items()}
        self._tags, self.bound = found, frozenset(name for tags in found.values() for name in tags)

    def tags_of(self, token: str) -> dict[str, str] | None:
        """None for one that is not listed. It is looked up by its hash, so the time that takes gives nothing away."""
        return self._tags.get(_digest(token))


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="replace")).digest()


def _mistake_in(entry: dict[str, Any]) -> str:
    if entry.keys() != {"token", "tags"}:
        return f"needs the keys token and tags, and no others. {_EXAMPLE}"
    token, tags = entry["token"], entry["tags"]
    if not isinstance(token, str) or len(token) < SHORTEST_TOKEN or token != token.strip():
        return f"a token is text of at least {SHORTEST_TOKEN} characters, with no space at its ends."
    is_plain = isinstance(tags, dict) and all(type(value) in (str, int) for value in tags.values())
    return "" if is_plain else f"tags are names with text or whole numbers. {_EXAMPLE}"
