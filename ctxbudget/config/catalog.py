"""Find a model, and the host that serves it, in the installed `genai-prices`. That is slow to import, so it waits."""

import functools
import re
from typing import TYPE_CHECKING

from ctxbudget.config.models import base_name
from ctxbudget.core.server import Server

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, Provider

_HOSTS = {"azure": "azure", "bedrock": "aws", "vertex": "google"}
_ONLY_FROM_ITS_MAKER = re.compile(r"claude|gemini|grok|(chat)?gpt-(?!oss)|o\d|codex|computer-use")
"""Nobody else can run these, so any server that offers one passes the call on, at the maker's price."""
_OPENAIS_OTHERS = re.compile(r"text-embedding-(3|ada)|tts-1|whisper-1$")
"""The same holds for these, whose names the catalog does not trace to their maker."""
_TAG = re.compile(r":(?!\d+$)")
"""As in `deepseek-r1:7b`, which names a local build. A bare number is a Bedrock version."""


def _providers() -> "list[Provider]":
    from genai_prices.data_snapshot import get_snapshot

    return get_snapshot().providers


@functools.lru_cache(maxsize=256)
def host_id(server: Server) -> str:
    """The catalog's name for the host at a server, or "" if it has none."""
    if server.platform or not server.url:
        return _HOSTS.get(server.platform, "")
    return next((host.id for host in _providers() if re.match(host.api_pattern, server.url)), "")


def _find(name: str, host: str | None) -> "ModelInfo | None":
    """With no host, the model's name has to show its maker."""
    from genai_prices.data_snapshot import get_snapshot

    try:
        return get_snapshot().find_provider_model(name, None, host, None)[1]
    except LookupError:
        return None


def listing(model: str, server: Server) -> "ModelInfo | None":
    """The entry that says what a model costs on a server."""
    host, base = host_id(server), base_name(model)
    if model.startswith("ft:"):
        return _find(":".join(model.split(":")[:2]), "openai")
    if host and (found := _find(model, host)):
        return found
    if _OPENAIS_OTHERS.match(base):
        return _find(base, "openai")
    if (host or not _TAG.search(model)) and (_ONLY_FROM_ITS_MAKER.match(base) or not server.url):
        return _find(model, None) or _find(base, None)
    return None


@functools.lru_cache(maxsize=512)
def listed_window(model: str) -> int | None:
    """A model's window by its maker's entry or, without one, the smallest that any host lists."""
    name = model.lower().removesuffix(":free")
    if not name or _TAG.search(name):  # A local server's window is whatever it was started with.
        return None
    if (own := _find(name, None) or _find(base_name(name), None)) and own.context_window:
        return own.context_window
    hosted = (host.find_model(name) for host in _providers())
    return min((each.context_window for each in hosted if each and each.context_window), default=None)
