"""Decide whether a request may be served, and where it goes."""

import hashlib
import hmac
import re
from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import unquote

from aiohttp import web
from yarl import URL

from ctxbudget.budget.caps.allowances import key_fingerprints, keys_in_headers
from ctxbudget.config.budget import Budget
from ctxbudget.proxy.settings import ProxySettings, http_proxy_for, is_loopback

METRICS_PATH = "/metrics"
OWN_HEADERS = "x-ctxbudget-"
"""Headers that begin so are for the proxy, and go no further."""
TOKEN, _TAGS = f"{OWN_HEADERS}token", f"{OWN_HEADERS}tags"
_IDENTITY = re.compile(r"auth|key|token|secret|cookie|organization|project|workspace")
"""Headers and query parameters that may say who is calling. Gateways invent their own, so it errs on the wide side."""
_PER_CALL = re.compile(r"idempotency|max-tokens|cache-key")
_MOST_TAGS, _LONGEST_TAG = 20, 200


class Rejected(Exception):
    """The proxy answers this request itself, with an error."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Target:
    """An upstream, and the URL on it that a request is for."""

    name: str
    base: str
    url: URL

    @property
    def via(self) -> str | None:
        """The HTTP proxy by which it is reached, if any."""
        return http_proxy_for(self.base)


def check_caller(request: web.BaseRequest, settings: ProxySettings) -> Mapping[str, str] | None:
    """Turn away web pages, which can reach a loopback address too, and callers without a token.

    Returns:
        The tags that are bound to a tenant's token. None for the operator, as everyone is where there are no tokens.
    """
    if "Origin" in request.headers or request.headers.get("Sec-Fetch-Site", "none") != "none":
        raise Rejected(403, "Web pages may not use this proxy.")
    if not (settings.token or settings.tokens):
        if not is_loopback(re.sub(r":\d*$", "", request.headers.get("Host", "")).strip("[]")):
            raise Rejected(403, "Address this proxy as 127.0.0.1 or localhost.")  # A page's name may resolve to here.
        return None
    # Prometheus has its own setting for a bearer token. On other paths that header is the provider's.
    given = request.headers.get(TOKEN) or (_bearer(request) if request.path == METRICS_PATH else "")
    if settings.token and hmac.compare_digest(given.encode(errors="replace"), settings.token.encode(errors="replace")):
        return None
    if (bound := settings.tokens.tags_of(given) if settings.tokens else None) is None:
        raise Rejected(401, f"Send this proxy's token in the {TOKEN} header.")
    return bound


def _bearer(request: web.BaseRequest) -> str:
    return request.headers.get("Authorization", "").rpartition(" ")[2]


def keys_of(request: web.BaseRequest) -> tuple[str, ...]:
    """The fingerprints of a request's provider keys, for caps. Unlike its scope, no other header changes them."""
    return key_fingerprints(*keys_in_headers(request.headers.items()), *request.query.getall("key", ()))


def is_signed(request: web.BaseRequest) -> bool:
    """Whether its body is covered by a signature, so that no byte of it may change."""
    return request.headers.get("Authorization", "").startswith("AWS4-")


def target_of(request: web.BaseRequest, settings: ProxySettings) -> Target:
    """The first segment of the path names the upstream, and the rest is put after its URL as it came."""
    match = re.fullmatch(r"/([^/?#]+)(/[^?#]*)?(\?[^#]*)?", request.raw_path)
    if not match or match[1] not in settings.upstreams:
        raise Rejected(404, f"Begin the path with the name of an upstream: {', '.join(settings.upstreams)}.")
    name, path, query = match.groups("")
    if {".", ".."} & set(re.split(r"[/\\;]", unquote(unquote(path)))):
        raise Rejected(400, "A path may not have . or .. in it.")
    if request.headers.get("Upgrade", "").lower() == "websocket":
        raise Rejected(426, "Websockets cannot be budgeted. Use HTTP.")
    base = settings.upstreams[name].rstrip("/")
    return Target(name, base, URL(f"{URL(base)}".rstrip("/") + (path or "/") + query, encoded=True))


def scope_of(request: web.BaseRequest) -> str:
    """A fingerprint of the caller's credentials. Callers that differ in it share no summaries and nothing learned."""
    pairs = ((name.lower(), value) for name, value in (*request.headers.items(), *request.query.items()))
    identity = sorted(pair for pair in pairs if _IDENTITY.search(pair[0]) and not _PER_CALL.search(pair[0]))
    return hashlib.sha256(ascii(identity).encode()).hexdigest()


def tags_of(
    request: web.BaseRequest, bound: Mapping[str, str] | None, settings: ProxySettings, budget: Budget
) -> dict[str, str]:
    """A call's tags. A tenant cannot choose one that is bound to any token, or that selects keys of the budget."""
    chosen = _tags_in_header(request)
    if bound is None or settings.tokens is None:
        return chosen
    free = {
        name: value for name, value in chosen.items() if name not in settings.tokens.bound and name not in budget.tags
    }
    return free | dict(bound)


def _tags_in_header(request: web.BaseRequest) -> dict[str, str]:
    """The tags in a header such as `tenant=acme, conversation=c-17`, whose names and values are percent-encoded."""
    entries = [entry.strip() for header in request.headers.getall(_TAGS, ()) for entry in header.split(",")]
    pairs = [entry.encode(errors="replace").decode().partition("=") for entry in entries if entry]
    if len(pairs) > _MOST_TAGS or not all(
        name and equals and len(name + value) <= _LONGEST_TAG for name, equals, value in pairs
    ):
        raise Rejected(
            400, f"{_TAGS} takes up to {_MOST_TAGS} NAME=VALUE of {_LONGEST_TAG} characters, between commas."
        )
    return {unquote(name.strip()): unquote(value.strip()) for name, _, value in pairs}
