"""Read, copy and fingerprint JSON without changing the original."""

import contextlib
import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import orjson
from pydantic import BaseModel

from ctxbudget.core.errors import InvalidRequest
from ctxbudget.core.parts import JSON, Path

MAX_DEPTH = 200
REMOVE = object()
TOO_DEEP = f"The request is nested more than {MAX_DEPTH} levels deep, or contains itself."


def obj(value: Any) -> JSON:
    """The value if it is an object, else an empty one, so that a malformed field reaches the provider's own check."""
    return value if isinstance(value, dict) else {}


def seq(value: Any) -> list[Any]:
    """The value as a list: empty for null, of one for anything but an array."""
    return value if isinstance(value, list) else list(value) if isinstance(value, tuple) else [value] if value else []


def string(value: Any) -> str:
    """The value if it is text, else ""."""
    return value if isinstance(value, str) else ""


def number(value: Any) -> int:
    """The value if it is a count, else 0. Google's APIs, and servers built on pydantic, take one as text too."""
    if isinstance(value, str):
        with contextlib.suppress(ValueError):
            value = float(value)
    return int(value) if isinstance(value, int | float) and 0 < value < 1e15 else 0


def dump(value: Any, *, sort_keys: bool = False) -> bytes:
    """Bytes that are equal when the values are."""
    try:
        return orjson.dumps(value, option=orjson.OPT_SORT_KEYS if sort_keys else None)
    except TypeError:  # Lone surrogates, bytes, SDK objects and runaway nesting.
        data = json.dumps(plain(value), default=repr)
        return (json.dumps(json.loads(data), sort_keys=True) if sort_keys else data).encode()


def parsed(data: bytes | str | None) -> JSON:
    """The JSON object in a reply. Anything else is the SDK's to report, and is an empty one here."""
    try:
        return obj(json.loads(data or "{}"))
    except (ValueError, RecursionError):
        return {}


def short_name(data: bytes) -> str:
    """Twelve hex digits that stand for something in logs and counters."""
    return fingerprint(data)[:6].hex()


def fingerprint(data: bytes) -> bytes:
    """Sixteen bytes that can be neither forged nor reversed."""
    return hashlib.sha256(data).digest()[:16]


def plain(value: Any, depth: int = 0) -> Any:
    """Plain JSON data for a value that may hold SDK objects, tuples or subclasses of str."""
    if depth > MAX_DEPTH:
        raise InvalidRequest(TOO_DEEP)
    if isinstance(value, str):
        return str.__str__(value)
    if value is None or type(value) in (bool, int, float, bytes):
        return value
    if isinstance(value, BaseModel):
        unsent = getattr(value, "__api_exclude__", None)
        return value.model_dump(mode="json", by_alias=True, exclude_unset=True, exclude=unsent, warnings=False)
    if isinstance(value, Mapping):
        return {plain(key): plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    if isinstance(value, Iterable) and not isinstance(value, Iterator):
        return [plain(item, depth + 1) for item in value]
    raise InvalidRequest(f"The request holds a {type(value).__name__}, which is not JSON. Pass lists, dicts and text.")


def check_depth(value: Any, data: bytes) -> None:
    """Refuse a value that is too deep to walk. `data` is its dump, which settles most cases at once."""
    if len(data) < 2 * MAX_DEPTH or data.count(b"{") + data.count(b"[") <= MAX_DEPTH:
        return
    level = [value]
    for _ in range(MAX_DEPTH):
        children = (node.values() if isinstance(node, dict) else node for node in level)
        if not (level := [child for group in children for child in group if isinstance(child, dict | list | tuple)]):
            return
    raise InvalidRequest(TOO_DEEP)


def as_text(value: Any, *, spaced: bool = False) -> str:
    """Text as it is, and anything else as JSON."""
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, default=str) if spaced else dump(value).decode()


def at(value: Any, path: Path) -> Any:
    """What stands at a path."""
    for key in path:
        value = value[key]
    return value


def leaves(value: Any, path: Path = ()) -> Iterator[tuple[Path, str]]:
    """Every string in a value, with its path."""
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, (*path, key))


def patched(value: Any, patches: Mapping[Path, Any]) -> Any:
    """A copy with new values at some paths, and the entries gone whose new value is REMOVE. All else is shared.

    Paths are those of the original. Where one leads into another, the outer wins.
    """
    if () in patches:
        return patches[()]
    inner: dict[Any, dict[Path, Any]] = {}
    for path, new in patches.items():
        inner.setdefault(path[0], {})[path[1:]] = new
    if isinstance(value, dict):
        changed = value | {key: patched(value.get(key), below) for key, below in inner.items()}
        return {key: item for key, item in changed.items() if item is not REMOVE}
    entries = (patched(item, inner[index]) if index in inner else item for index, item in enumerate(value))
    return [item for item in entries if item is not REMOVE]


def without(value: JSON, key: str) -> JSON:
    """A copy of an object that lacks one key."""
    return {name: item for name, item in value.items() if name != key}
