"""Reach a server with its official SDK, so that a check takes the same path as an app's calls."""

import importlib
import os
from typing import Any

from ctxbudget.core.errors import CtxBudgetError
from ctxbudget.core.parts import JSON
from ctxbudget.core.tree import obj, plain, without

_TIMEOUT = 120
"""Seconds. A local model may be slow."""
_NO_KEY = "none"
"""The SDKs want some key, also for a server that takes any."""
_SDKS = {
    "openai": ("openai", "the `openai` extra of ctxbudget", ("OPENAI_API_KEY",)),
    "anthropic": ("anthropic", "the `anthropic` extra of ctxbudget", ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")),
    "gemini": (
        "google.genai",
        "the `gemini` extra of ctxbudget",
        ("GOOGLE_API_KEY", "GEMINI_API_KEY", "GOOGLE_CLOUD_PROJECT"),
    ),
    "bedrock": ("boto3", "boto3", ()),
}
"""By the first word of an `api`: the module, what installs it, and the variables in which it looks for a key."""


class CannotConnect(CtxBudgetError):
    """There is no SDK, no key or no usable address."""


def secrets() -> list[str]:
    """The keys that the SDKs may have found, so that they can be kept out of what is printed."""
    names = [name for *_, variables in _SDKS.values() for name in variables]
    names += ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_BEARER_TOKEN_BEDROCK"]
    return list(filter(None, map(os.environ.get, names)))


def connect(api: str, base_url: str | None) -> Any:
    """A client with the SDK's usual credentials and no retries of its own."""
    module, needed, variables = _SDKS[maker := api.partition(".")[0]]
    if base_url and not base_url.startswith(("http://", "https://")):
        raise CannotConnect("--base-url must begin with http:// or https://.")
    try:
        sdk = importlib.import_module(module)
    except ImportError:
        raise CannotConnect(f"To check {api}, install {needed}.") from None
    key = {"api_key": _NO_KEY} if variables and not any(map(os.environ.get, variables)) else {}
    if key and not base_url:
        raise CannotConnect(f"Set {variables[0]} to your key.")
    try:
        if maker == "bedrock":
            config = importlib.import_module("botocore.config").Config(
                retries={"total_max_attempts": 1}, read_timeout=_TIMEOUT
            )
            return sdk.client("bedrock-runtime", endpoint_url=base_url, config=config)
        if maker == "gemini":
            options = {"base_url": base_url, "timeout": _TIMEOUT * 1000, "retry_options": {"attempts": 1}}
            return sdk.Client(**key, http_options=options)
        kind = sdk.OpenAI if maker == "openai" else sdk.Anthropic
        return kind(**key, base_url=base_url, max_retries=0, timeout=_TIMEOUT)
    except Exception as error:  # Such as a missing region. Each SDK has its own classes for that.
        raise CannotConnect(f"The SDK cannot make a client: {error}") from None


def call(client: Any, api: str, model: str, body: JSON, *, stream: bool) -> JSON:
    """Send a wire body, and give the reply. A stream is read to its end, and gives nothing."""
    if api == "bedrock.converse":
        reply = client.converse_stream(**body)["stream"] if stream else client.converse(**body)
    elif api == "gemini.generate":
        method = client.models.generate_content_stream if stream else client.models.generate_content
        config = {"http_options": {"extra_body": body}, "automatic_function_calling": {"disable": True}}
        reply = method(model=model, contents="-", config=config)
    elif api == "gemini.interactions":
        reply = client.interactions.create(**body, stream=stream)
    elif api == "openai.responses":
        reply = client.responses.create(extra_body=body, stream=stream)
    else:
        create = client.chat.completions.create if api == "openai.chat" else client.messages.create
        named = {key: body[key] for key in ("model", "messages", "max_tokens") if key in body}
        reply = create(**named, extra_body=without(body, "messages"), stream=stream)
    if stream:
        list(reply)
    return {} if stream else obj(plain(reply))
