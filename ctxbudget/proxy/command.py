"""Run another program with its SDKs pointed at a proxy."""

import asyncio
import contextlib
import os
import signal
from collections.abc import Mapping, Sequence

from ctxbudget.core.server import MAKERS
from ctxbudget.proxy.settings import CannotServe

OLD_OPENAI = "openai-api-base"
"""The upstream of programs that read OpenAI's old variable, which may point elsewhere than the new one."""
_VARIABLES = {
    "OPENAI_BASE_URL": ("openai", "/v1"),
    "OPENAI_API_BASE": (OLD_OPENAI, "/v1"),
    "ANTHROPIC_BASE_URL": ("anthropic", ""),
    "GOOGLE_GEMINI_BASE_URL": ("gemini", ""),
}
"""Each SDK's variable, with its upstream's name and what its default has after the maker's address."""
_WHERE_SET = (
    "COPILOT_PROVIDER_BASE_URL",  # GitHub Copilot CLI
    "LLM_BASE_URL",  # OpenHands
    "AIDER_OPENAI_API_BASE",
    "OPENAI_HOST", "ANTHROPIC_HOST",  # goose
    "GOOGLE_VERTEX_BASE_URL",  # Gemini CLI
    "ANTHROPIC_API_BASE", "GEMINI_API_BASE", "OPENROUTER_API_BASE",  # LiteLLM, and the agents on it
    "ANTHROPIC_API_URL",  # LangChain
)  # fmt: skip
"""Agents' own variables. To set one may switch an agent to another provider, so only those that are set count."""
_PASSED_ON = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")
_FROM_THE_KEYBOARD = ("SIGINT", "SIGQUIT")
_KILLED = 128
"""A shell reports a command that a signal ended as this plus the signal's number."""


def upstreams_in(environment: Mapping[str, str]) -> dict[str, str]:
    """Where the command's calls would have gone. OpenAI's old variable and its new one stand in for each other."""
    openai = environment.get("OPENAI_BASE_URL") or environment.get("OPENAI_API_BASE")
    for variable in _VARIABLES:
        if (url := environment.get(variable)) and not url.startswith(("http://", "https://")):
            raise CannotServe(f"{variable} must begin with http:// or https://.")
    return {_name_for(variable): environment[variable] for variable in _set_in(environment)} | {
        name: environment.get(variable)
        or (variable.startswith("OPENAI") and openai)
        or MAKERS[name.split("-")[0]] + path
        for variable, (name, path) in _VARIABLES.items()
    }


def pointed_at(url: str, environment: Mapping[str, str]) -> dict[str, str]:
    """The command's environment. Its calls to the proxy must not go by way of an HTTP proxy."""
    direct = ",".join(filter(None, (environment.get("no_proxy") or environment.get("NO_PROXY"), "127.0.0.1")))
    bases = {variable: f"{url}/{name}" for variable, (name, _) in _VARIABLES.items()}
    bases |= {variable: f"{url}/{_name_for(variable)}" for variable in _set_in(environment)}
    # Claude Code turns its tool search off behind any base URL, as most gateways do not pass it on. This one does.
    as_before = {} if environment.get("ANTHROPIC_BASE_URL") else {"ENABLE_TOOL_SEARCH": "true"}
    return {**as_before, **environment, **bases, "NO_PROXY": direct, "no_proxy": direct}


def _set_in(environment: Mapping[str, str]) -> list[str]:
    return [each for each in _WHERE_SET if environment.get(each, "").startswith(("http://", "https://"))]


def _name_for(variable: str) -> str:
    return variable.lower().replace("_", "-")


async def run_to_its_end(command: Sequence[str], environment: Mapping[str, str]) -> int:
    """Run a command, pass signals on to it, and give its exit status."""
    loop, received = asyncio.get_running_loop(), asyncio.Queue[signal.Signals]()
    for name in _PASSED_ON:
        loop.add_signal_handler(signal.Signals[name], received.put_nowait, signal.Signals[name])
    process = await asyncio.create_subprocess_exec(*command, env=environment)

    async def pass_signals_on() -> None:
        while number := await received.get():
            if number.name not in _FROM_THE_KEYBOARD or not _has_the_terminal():  # That tells the command itself.
                with contextlib.suppress(ProcessLookupError):
                    process.send_signal(number)

    passing = asyncio.create_task(pass_signals_on())
    status = await process.wait()
    passing.cancel()
    return status if status >= 0 else _KILLED - status


def _has_the_terminal() -> bool:
    with contextlib.suppress(OSError), open(os.ctermid(), "rb") as terminal:  # noqa: PTH123
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
