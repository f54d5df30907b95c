"""The provider's caps on the media in a request, from `media_caps.toml`."""

import functools
import re
import tomllib

from ctxbudget.config.models import base_name
from ctxbudget.core.size import LARGE_IMAGES
from ctxbudget.counters.local import CountedRequest
from ctxbudget.counters.text import DATA

_NAMED_ON = {"bedrock": r"bedrock|(^|[ ./])anthropic\.", "vertex": r"vertex|@", "azure": r"azure"}
"""How a format's provider, or a gateway's name for a model, shows the platform."""
_SENT_ON_BY_CONVERSE = re.compile(r"bedrock(_converse)?/(?!invoke/)")
"""The names of models for which LiteLLM calls Converse."""


def media_caps(request: CountedRequest, known_as: str) -> dict[str, int]:
    """By measure. `known_as` is the model's name in the tables."""
    named = (
        platform for platform, sign in _NAMED_ON.items() if re.search(sign, f"{request.fmt.provider} {request.model}")
    )
    platform = str(request.settings.server.platform) or next(named, "")
    api = "bedrock.converse" if _SENT_ON_BY_CONVERSE.match(request.model) else request.fmt.api
    return _caps(base_name(known_as), platform, api, bool(request.conversation.size[LARGE_IMAGES]))


@functools.lru_cache(maxsize=256)
def _caps(model: str, platform: str, api: str, has_large: bool) -> dict[str, int]:
    caps: dict[str, int] = {}
    for row in tomllib.loads((DATA / "media_caps.toml").read_text("utf-8"))["rows"]:
        facts = {"platform": platform, "api": api, "if_large": has_large}
        if re.match(row.get("model", ""), model) and all(row.get(key, fact) == fact for key, fact in facts.items()):
            caps |= {measure: min(cap, caps.get(measure, cap)) for measure, cap in row["caps"].items()}
    return caps
