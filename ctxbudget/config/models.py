"""The built-in table of model limits, and the names that models go by."""

import functools
import re
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True, slots=True)
class ModelLimits:
    """A model's limits in tokens. `limits.toml` explains each."""

    window: int | None = None
    input_cap: int | None = None
    hop_output: int | None = None

    @property
    def longest_prompt(self) -> int | None:
        """The cap on input or, where there is none, the window."""
        return self.input_cap or self.window


@functools.lru_cache(maxsize=512)
def base_name(model: str) -> str:
    """A model's name without what a platform, a router or a fine-tune adds to it."""
    name = model.lower().rsplit("/", 1)[-1].removeprefix("ft:")
    name = re.sub(r"^([a-z-]+\.)?(anthropic|openai)\.", "", name)
    name = re.sub(r"(-v\d+)?:.*$|@.*$|\[.*$", "", name)
    return name.replace(".", "-") if name.startswith("claude") else name


@functools.cache
def _rows() -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = tomllib.loads(Path(__file__).with_name("limits.toml").read_text("utf-8"))["models"]
    return rows


@functools.lru_cache(maxsize=512)
def known_limits(model: str) -> ModelLimits:
    """The limits in the table. All are None for a model that it lacks."""
    for row in _rows():
        if re.match(row["pattern"], base_name(model)):
            return ModelLimits(row["window"], row.get("input_cap"), row.get("hop_output"))
    return ModelLimits()


def undated(model: str) -> str:
    """A model's base name without the date of its snapshot."""
    return re.sub(r"[-@](\d{4}(-?\d\d-?\d\d)?|latest)$", "", base_name(model))
