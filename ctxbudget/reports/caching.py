"""How providers cache a prompt."""

import functools
import re
import tomllib
from pathlib import Path
from typing import Any

from ctxbudget.config.models import base_name


@functools.lru_cache(maxsize=256)
def cache_rule(model: str) -> dict[str, Any]:
    """A model's entry in `cache_rules.toml`."""
    rules = tomllib.loads(Path(__file__).with_name("cache_rules.toml").read_text("utf-8"))["rules"]
    return dict(next(rule for rule in rules if re.match(rule["pattern"], base_name(model))))
