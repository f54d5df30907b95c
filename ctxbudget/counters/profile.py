"""How one model is counted: its row of `families.toml` and its fitted terms."""

import functools
import json
import re
import tomllib
from collections.abc import Callable, Sized
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ctxbudget.config.budget import Budget
from ctxbudget.config.models import base_name
from ctxbudget.core.errors import InvalidBudget
from ctxbudget.counters.text import DATA, TextCounter, text_counter

Tokenizer = str | Callable[[str], int | Sized]


@dataclass(frozen=True, eq=False)
class Profile:
    """`families.toml` explains the fields. `key` is equal for profiles that count alike."""

    key: object
    style: str
    frame: str
    text: TextCounter
    terms: dict[str, float]
    image: dict[str, Any]
    pdf: dict[str, Any]
    audio_rate: float
    video_rate: float
    carries_thinking: bool
    binds_thinking: bool = False
    bills_unstreamed_thinking: bool = True
    extra_margin: float = 0
    signature: tuple[int, float] = (0, 0)
    tool_prompt: tuple[int, int] = (0, 0)

    @property
    def known(self) -> bool:
        """Whether the model belongs to a family whose counting is known."""
        return self.style != "generic"


@functools.cache
def _data() -> tuple[list[dict[str, Any]], dict[str, dict[str, float]]]:
    rows = tomllib.loads((DATA / "families.toml").read_text("utf-8"))["rows"]
    return rows, json.loads((DATA / "frames.json").read_bytes())["frames"]


def profile_for(model: str, api: str, budget: Budget | None = None) -> Profile:
    """The profile of a model, with the budget's alias or tokenizer for it."""
    settings = budget.settings_for(model) if budget else None
    known = _known(base_name(settings.like if settings and settings.like else model), api)
    return _with_tokenizer(known, settings.tokenizer) if settings and settings.tokenizer else known


@functools.lru_cache(maxsize=512)
def _known(name: str, api: str) -> Profile:
    rows, frames = _data()
    # With no model named, the wire format is the best hint of who will read the request.
    name = name or {"anthropic": "claude", "gemini": "gemini"}.get(api.split(".")[0], "")
    matching = tuple(index for index, row in enumerate(rows) if re.match(row["pattern"], name))
    fields = {key: value for index in matching for key, value in rows[index].items() if key != "pattern"}
    if fields["style"] == "openai":
        fields["frame"] += ".responses" if api == "openai.responses" else ".chat"
    fields["text"] = text_counter(fields["text"])
    return Profile(hash((matching, api)), terms=frames.get(fields["frame"], {}), **fields)


@functools.lru_cache(maxsize=64)
def _with_tokenizer(known: Profile, tokenizer: Tokenizer) -> Profile:
    encode = _from_file(tokenizer) if isinstance(tokenizer, str) else tokenizer

    def text(value: str) -> tuple[float, float]:
        tokens = encode(value.encode(errors="replace").decode())
        return tokens if isinstance(tokens, int) else len(tokens), 0

    return replace(known, key=object(), text=text)


def _from_file(path: str) -> Callable[[str], Sized]:
    try:
        from tokenizers import Tokenizer
    except ImportError:
        raise InvalidBudget("A `tokenizer` file needs the `tokenizers` extra of ctxbudget.") from None
    try:
        settings = {**json.loads(Path(path).read_bytes()), "truncation": None, "padding": None}
        tokenizer: Any = Tokenizer.from_str(json.dumps(settings))
    except Exception as error:  # The library raises nothing narrower.
        raise InvalidBudget(f"tokenizer: {path} cannot be read as a tokenizer.json: {error}") from None
    if hasattr(tokenizer, "compile"):  # From tokenizers 1.0 on, only a compiled one encodes.
        tokenizer = tokenizer.compile()
    return lambda text: tokenizer.encode(text, add_special_tokens=False).ids
