"""What a proxy is started with. None of it can be changed by a request."""

import functools
import ipaddress
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import urlsplit
from urllib.request import getproxies_environment, proxy_bypass

from ctxbudget.core.errors import CtxBudgetError
from ctxbudget.core.server import MAKERS
from ctxbudget.proxy.tokens import SHORTEST_TOKEN, Tokens

HEALTH = "health"
TOKEN_VARIABLE = "CTXBUDGET_TOKEN"


class CannotServe(CtxBudgetError):
    """The proxy cannot start as it was asked to."""


@dataclass(frozen=True)
class ProxySettings:
    """How to listen, and where calls go.

    Attributes:
        port: 0 takes a free one.
        upstreams: Base URLs by the first segment of the paths that lead to them.
        token: The operator's. Its holder chooses all tags, and may read the metrics.
        tokens: Those of tenants. If there is either kind, every request must carry one.
        metric_tags: Those that become labels.
        summary_models: By upstream. The one under "" is for all others.
        patience: Seconds that a client may take over its headers, over its body, or to take in more of a reply.
    """

    host: str = "127.0.0.1"
    port: int = 0
    upstreams: Mapping[str, str] = field(default_factory=MAKERS.copy)
    token: str = field(default="", repr=False)
    summary_models: Mapping[str, str] = field(default_factory=dict)
    patience: float = 60
    tokens: Tokens | None = None
    metric_tags: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not 0 <= self.port < 1 << 16:
            raise CannotServe(f"--port: {self.port} is not between 0 and 65535.")
        if (self.token or not (self.tokens or is_loopback(self.host))) and len(self.token) < SHORTEST_TOKEN:
            raise CannotServe(
                f"Set {TOKEN_VARIABLE} to a secret of at least {SHORTEST_TOKEN} characters. "
                "Without one or --tokens, only a loopback address may be served."
            )
        for name, url in self.upstreams.items():
            _check_upstream(name, url)
        if unknown := self.summary_models.keys() - {"", *self.upstreams}:
            raise CannotServe(f"--summary-model: there is no upstream named {min(unknown)!r}.")


def _check_upstream(name: str, url: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9][\w-]*", name, re.ASCII) or name == HEALTH:
        raise CannotServe(f"--upstream: {name!r} cannot be a name. Use letters, digits and dashes, and not {HEALTH!r}.")
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    # The URL is not quoted back, as it may hold a key.
    if not is_valid or "@" in parts.netloc or parts.query or parts.fragment:
        raise CannotServe(f"The upstream {name!r} needs an http or https URL with no credentials and no query.")
    if not (http_proxy_for(url) or "http").startswith("http"):
        raise CannotServe(
            f"The environment sends calls to {name!r} through a SOCKS proxy, which ctxbudget cannot use. "
            "Set HTTPS_PROXY to an HTTP proxy, or list the upstream's host in NO_PROXY."
        )


@functools.cache
def http_proxy_for(upstream: str) -> str | None:
    """What `HTTPS_PROXY` and its kin say, as the SDKs would heed it. aiohttp's own way also sends keys from .netrc."""
    parts = urlsplit(upstream)
    proxy = (proxies := getproxies_environment()).get(parts.scheme) or proxies.get("all")
    if not proxy or is_loopback(parts.hostname or "") or proxy_bypass(parts.netloc):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def is_loopback(host: str) -> bool:
    """Whether a host name or address can only be this machine."""
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
