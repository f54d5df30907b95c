"""Hold to the caps those of LiteLLM's functions that are not `completion`."""

import functools
import inspect
import re
from collections.abc import Callable
from typing import Any

from ctxbudget.budget.caps.allowances import key_fingerprints
from ctxbudget.budget.effects import Job
from ctxbudget.budget.enforcer import Enforcer
from ctxbudget.budget.exchange.context import Destination
from ctxbudget.budget.exchange.driver import Driver
from ctxbudget.clients.litellm_routing import possible_deployments
from ctxbudget.core.parts import JSON
from ctxbudget.core.tree import string
from ctxbudget.formats.base import OtherCall, OtherKind, Route
from ctxbudget.ledger.tags import current_tags

_METERED: dict[str, OtherKind] = {
    "embedding": "embeddings",
    "image_generation": "images",
    "speech": "speech",
    "transcription": "transcription",
}
_FREE = re.compile(
    r"list|retrieve|(?:^|_)a?get|delete|cancel|count|file|moderation|health|cache|status|video_content|close|cost"
)


def guarded(target: Any, name: str, enforcer: Enforcer) -> Any:
    """An attribute of the module or a router. A function calls a provider if it is async, or has an async twin."""
    value = getattr(target, name)
    is_async = inspect.iscoroutinefunction(value)
    calls_out = is_async or inspect.iscoroutinefunction(getattr(target, f"a{name}", None)) or "completion_" in name
    if not (calls_out and inspect.isroutine(value)) or name.startswith("_") or _FREE.search(name):
        return value
    other = OtherCall(_METERED.get(name.removeprefix("a"), "unknown"), f"LiteLLM's {name}")

    def begin(values: tuple[Any, ...], keywords: JSON) -> tuple[Driver, Job[Any]] | None:
        arguments = _by_name(value, values, keywords)
        route, keys = Route("", other=other), key_fingerprints(arguments.get("api_key"))
        if not enforcer.has_a_say_in(Destination(route, keys=keys)):
            return None
        if other.kind != "unknown" and arguments.get("model"):
            model = possible_deployments(enforcer.budget_for(current_tags()), target, arguments)[0].model
            route = route._replace(model=model.removeprefix("openai/"))
        driver = enforcer.begin(Destination(route, string(arguments.get("api_base")), keys=keys))
        driver.send = lambda _: value(*values, **keywords)
        return driver, _call(driver, arguments)

    @functools.wraps(value)
    def call(*values: Any, **keywords: Any) -> Any:
        begun = begin(values, keywords)
        return begun[0].run(begun[1]) if begun else value(*values, **keywords)

    @functools.wraps(value)
    async def acall(*values: Any, **keywords: Any) -> Any:
        begun = begin(values, keywords)
        return await (begun[0].arun(begun[1], plans=True) if begun else value(*values, **keywords))

    return acall if is_async else call


def _by_name(function: Callable[..., Any], values: tuple[Any, ...], keywords: JSON) -> JSON:
    """The async functions show no parameters, but most begin with these two."""
    names = [name for name in inspect.signature(function).parameters if name not in ("args", "kwargs")]
    return dict(zip(names or ("model", "input"), values, strict=False)) | keywords


def _call(driver: Driver, arguments: JSON) -> Job[Any]:
    reply = yield from driver.exchange.send(arguments)
    yield from driver.exchange.succeed(reply)
    return reply
