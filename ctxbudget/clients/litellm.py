"""The seam for LiteLLM: its module, or a `Router`.

It stands above LiteLLM's translation, retries and fallbacks, so it sees one Chat request whoever the provider is.
"""

import importlib
import inspect
import re
from collections.abc import Callable
from typing import Any

from ctxbudget.budget.caps.allowances import key_fingerprints
from ctxbudget.budget.effects import Job
from ctxbudget.budget.enforcer import Enforcer
from ctxbudget.budget.exchange.context import Destination
from ctxbudget.budget.exchange.driver import Driver
from ctxbudget.budget.exchange.follower import Follower, Source, abandon_with
from ctxbudget.clients.litellm_other_calls import guarded
from ctxbudget.clients.litellm_routing import dearest_other_model, possible_deployments
from ctxbudget.clients.seam import ENFORCER, ORIGINAL, view
from ctxbudget.core.parts import JSON, Run
from ctxbudget.core.tree import obj, plain, seq, string
from ctxbudget.formats.base import Route
from ctxbudget.formats.call_terms import call_terms
from ctxbudget.ledger.tags import current_tags

_API = "openai.chat"
_OF_THE_REQUEST = {
    "model", "messages", "tools", "tool_choice", "functions", "function_call", "parallel_tool_calls", "prediction",
    "response_format", "max_tokens", "max_completion_tokens", "n", "modalities", "service_tier", "stream",
    "stream_options",
}  # fmt: skip
"""The other arguments, such as keys and clients, are LiteLLM's own. They stay out of the plan."""
_RAISE_THE_COST = ("n", "max_tokens", "max_completion_tokens", "service_tier")
"""In `extra_body` these beat the arguments."""
_ACCESS = {
    "api_key", "api_base", "base_url", "api_version", "client", "custom_llm_provider", "extra_headers", "headers",
    "organization", "default_headers", "deployment_id",
}  # fmt: skip
_OF_ACCESS = re.compile(
    r"^(?:aws|vertex|azure|watsonx|oci)_|key$|token$|secret|password|credential|^(?:client|tenant)_id$"
)
"""Other arguments that may say who calls, or where."""


class _StandIn:
    """Passes every other name on to the module or the router, neither of which can be subclassed."""

    def __getattr__(self, name: str) -> Any:
        return guarded(getattr(type(self), ORIGINAL)(self), name, getattr(type(self), ENFORCER))

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(getattr(type(self), ORIGINAL)(self), name, value)


def wrap(target: Any, enforcer: Enforcer) -> Any:
    """The module or a router, with a budget on `completion` and `acompletion`."""

    def completion(_: Any, *values: Any, **keywords: Any) -> Any:
        driver, job = _begin(enforcer, target, target.completion, _by_name(target.completion, values, keywords))
        return driver.run(job)

    async def acompletion(_: Any, *values: Any, **keywords: Any) -> Any:
        driver, job = _begin(enforcer, target, target.acompletion, _by_name(target.acompletion, values, keywords))
        return await driver.arun(job, plans=True)

    members = {"completion": completion, "acompletion": acompletion, ORIGINAL: lambda _: target, ENFORCER: enforcer}
    return type(type(target).__name__, (_StandIn,), members)()


def _by_name(function: Callable[..., Any], values: tuple[Any, ...], keywords: JSON) -> JSON:
    """A router's methods show no parameters, but begin as the module's functions do."""
    names = ("model", "messages", *(list(inspect.signature(function).parameters)[2:] if values[2:] else ()))
    return {"messages": [], **dict(zip(names[: len(values)], values, strict=True)), **keywords}


def _begin(enforcer: Enforcer, target: Any, forward: Callable[..., Any], arguments: JSON) -> tuple[Driver, Job[Any]]:
    body = {key: value for key, value in arguments.items() if key in _OF_THE_REQUEST and value is not None}
    body |= {key: value for key, value in obj(arguments.get("extra_body")).items() if key in _RAISE_THE_COST}
    if system := arguments.get("system"):  # It is passed on to Claude as it is.
        body["messages"] = [{"role": "system", "content": system}, *seq(body["messages"])]
    schema = body.get("response_format")
    if isinstance(schema, type):  # A pydantic model, which LiteLLM turns into its schema.
        body["response_format"] = {"json_schema": {"schema": getattr(schema, "model_json_schema", dict)()}}
    budget = enforcer.budget_for(current_tags())
    deployments = possible_deployments(budget, target, arguments)
    called = deployments[0]
    tightest = min(deployments, key=lambda each: budget.room(each.model)) if deployments[1:] else called
    bases = (
        source.get(key)
        for source in (arguments if tightest is called else {}, tightest.parameters)
        for key in ("api_base", "base_url")
    )
    server = string(next(filter(None, bases), ""))
    keys = key_fingerprints(arguments.get("api_key"))
    driver = enforcer.begin(Destination(Route(_API, tightest.model), server, keys=keys))
    own = {"response_format": schema} if isinstance(schema, type) else {}

    def send(sent: JSON) -> Any:
        if system:
            first, *rest = sent["messages"]
            sent = sent | {"system": first["content"], "messages": rest}
        return forward(**(arguments | sent | own))

    def ask(model: str, asked: JSON) -> Any:
        """Keys and addresses are for this call's provider, so another's model goes without them."""
        is_same = model in (called.model, tightest.model)  # A summary by the "same" model names the tightest.
        is_near = is_same or _provider_of(model) == _provider_of(called.parameters["model"])
        terms = {key: value for key, value in call_terms(arguments).items() if is_near or not _gives_access(key)}
        terms = {key: value for key, value in terms.items() if not key.endswith("fallbacks")}
        return forward(**(terms | asked | {"model": arguments["model"] if is_same else model}))

    driver.send, driver.ask = send, ask

    def call() -> Job[Any]:
        dearer = dearest_other_model(budget, tightest, deployments)
        reply = yield from driver.exchange.send(body, **({"other_runs": tuple(map(Run, dearer))} if dearer else {}))
        is_cached_stream = getattr(reply, "custom_llm_provider", None) == "cached_response"
        if is_cached_stream or obj(getattr(reply, "_hidden_params", None)).get("cache_hit"):
            driver.exchange.answered_from_cache()
        if arguments.get("stream"):
            return _followed(reply, driver, hides_usage=not obj(body.get("stream_options")).get("include_usage"))
        yield from driver.exchange.succeed(reply)
        return reply

    return driver, call()


def _gives_access(argument: str) -> bool:
    return argument in _ACCESS or _OF_ACCESS.search(argument) is not None


def _provider_of(model: str) -> object:
    """That to which LiteLLM would send a model's calls. For an unknown model, what equals no other."""
    try:
        return importlib.import_module("litellm").get_llm_provider(model)[1]
    except Exception:
        return object()


def _followed(chunks: Any, driver: Driver, *, hides_usage: bool) -> Any:
    """A stream of the same class, which records the call when it ends, is closed or is collected."""
    follower = Follower(driver, chunks, lambda each: Source(each, decode=plain))

    def is_shown(chunk: Any) -> bool:
        if not hides_usage or not getattr(chunk, "usage", None):
            return True
        choices = map(obj, seq(plain(chunk).get("choices")))
        return any(each.get("finish_reason") or any(obj(each.get("delta")).values()) for each in choices)

    def following(_: Any) -> Any:
        return next(filter(is_shown, follower))

    async def afollowing(_: Any) -> Any:
        with driver.recording_errors():
            async for chunk in follower:
                if is_shown(chunk):
                    return chunk
        raise StopAsyncIteration

    def closing(name: str) -> Callable[[Any], Any]:
        def close(_: Any) -> Any:
            # Not awaited: a stream is often closed as its task is being cancelled.
            driver.run(driver.exchange.abandon())
            return getattr(chunks, name)()

        return close

    itself = dict.fromkeys(("__iter__", "__aiter__"), lambda self: self)
    followed = view(
        chunks, __next__=following, __anext__=afollowing, close=closing("close"), aclose=closing("aclose"), **itself
    )
    abandon_with(followed, driver)
    return followed
