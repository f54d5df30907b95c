"""Read users' JSON and TOML files, and say what is wrong with them."""

import difflib
import io
import json
import tomllib
import typing
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from ctxbudget.core.errors import CtxBudgetError

MAX_FILE_BYTES = 256 << 20
_FIXES = {
    "int_type": "must be a whole number without quotes, such as 8000",
    "float_type": "must be a number without quotes, such as 0.8",
    "tuple_type": 'must be a list, such as ["search"]',
    "caps:tuple_type": "must be a list. In TOML, begin each cap with [[caps]]",
    "dict_type": "must be an object of keys and values",
    "model_type": "must be an object of keys and values",
}


def _read_bytes(path: Path, error: type[CtxBudgetError]) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as cause:
        raise error(f"{path}: cannot be read: {cause.strerror}.") from None
    if len(data) > MAX_FILE_BYTES:
        raise error(f"{path}: is over the limit of {MAX_FILE_BYTES >> 20} MB.")
    return data


def read_text(path: Path, error: type[CtxBudgetError]) -> str:
    """The text in a file, with its line ends as Python would read them."""
    data = _read_bytes(path, error)
    try:
        return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data)).read()
    except UnicodeDecodeError as cause:
        raise error(f"{path}: is not UTF-8 text (byte {cause.start}). Save it as UTF-8.") from None


def read_data(path: Path, error: type[CtxBudgetError]) -> Any:
    """The data in a JSON or TOML file."""
    language, data = "TOML" if path.suffix.lower() == ".toml" else "JSON", _read_bytes(path, error)
    try:
        if language == "TOML":
            return tomllib.loads(data.decode("utf-8-sig"))
        return json.loads(data, object_pairs_hook=_unique)
    except UnicodeDecodeError as cause:
        raise error(f"{path}: is not UTF-8 text (byte {cause.start}). Save it as UTF-8.") from None
    except RecursionError:
        raise error(f"{path}: is nested too deeply to read.") from None
    except ValueError as cause:
        problem = f"is not valid {language}: {cause}" if data.strip() else "is empty"
        raise error(f"{path}: {problem}.") from None


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for key, value in pairs:
        if result.setdefault(key, value) is not value and result[key] != value:
            raise ValueError(f"the key {key!r} is given twice")
    return result


def explain(error: ValidationError, model: type[BaseModel]) -> str:
    """One line for each mistake, with its key and its fix."""
    lines = []
    for mistake in error.errors():
        kind, location = mistake["type"], mistake["loc"]
        key = ".".join(map(str, location))
        if kind == "extra_forbidden":
            allowed = _keys(model, location[:-1])
            close = difflib.get_close_matches(str(location[-1]).lower(), allowed, 1)
            fix = f"Did you mean {close[0]!r}?" if close else f"The keys here are: {', '.join(allowed)}."
            lines.append(f"{key}: unknown key. {fix}")
        elif kind == "missing":
            lines.append(f"{key}: is required. Add it, for example with the value 8000.")
        elif kind == "value_error":
            lines.append(f"{key}: {mistake['ctx']['error']}".removeprefix(": "))
        elif kind != "default_factory_not_called":
            fix = _FIXES.get(f"{key}:{kind}") or _FIXES.get(kind) or mistake["msg"].replace("Input should", "must")
            lines.append(f"{key}: {fix}; got {mistake['input']!r:.60}.")
    return "\n".join(lines)


def _keys(model: type[BaseModel], location: tuple[int | str, ...]) -> list[str]:
    for step in location:
        if field := model.model_fields.get(str(step)):
            options = (field.annotation, *typing.get_args(field.annotation))
            model = next(o for o in options if isinstance(o, type) and issubclass(o, BaseModel))
    return [name for name, field in model.model_fields.items() if not field.alias]
