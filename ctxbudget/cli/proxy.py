"""The commands that start a proxy."""

import argparse
import asyncio
import contextlib
import gc
import os
import signal
from collections import Counter
from collections.abc import Callable
from decimal import Decimal

from ctxbudget.budget.enforcer import Enforcer
from ctxbudget.budget.fitting.fit import plan
from ctxbudget.cli.output import complain
from ctxbudget.config.budget import Budget
from ctxbudget.core.errors import CtxBudgetError
from ctxbudget.core.server import MAKERS
from ctxbudget.ledger.record import CallRecord
from ctxbudget.proxy.command import OLD_OPENAI, pointed_at, run_to_its_end, upstreams_in
from ctxbudget.proxy.settings import TOKEN_VARIABLE, CannotServe, ProxySettings
from ctxbudget.proxy.tokens import Tokens
from ctxbudget.proxy.watcher import Watcher

_OBJECTS_BETWEEN_COLLECTIONS = 50_000
"""One long request parses into thousands, none in a cycle, and Python would collect at every 700."""
_NOT_FOUND, _NOT_EXECUTABLE = 127, 126
"""A shell's statuses for a command that it cannot start."""


def _serving(
    enforcer: Enforcer, settings: ProxySettings, watcher: Watcher
) -> contextlib.AbstractAsyncContextManager[str]:
    try:
        from ctxbudget.proxy.server import serving
    except ImportError as error:
        raise CannotServe(f"The proxy needs the `proxy` extra of ctxbudget: {error.name} is missing.") from None
    return serving(enforcer, settings, watcher)


def _warm_up() -> None:
    """Load what the first call would stall others for, and keep the collector from walking all that again and again."""
    request = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hello"}]}
    _ = plan(request, Budget(reserved_output=0)).cost
    gc.freeze()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)


def _say(text: str) -> None:
    complain(f"ctxbudget: {text}")


def _reload(what: str, load: Callable[[], None]) -> None:
    try:
        load()
    except CtxBudgetError as error:
        _say(f"keeping the old {what}. {error}")
    else:
        _say(f"reloaded the {what}.")


def serve(arguments: argparse.Namespace) -> int:
    """Enforce a budget for any program, as an HTTP proxy."""
    upstreams, token = MAKERS | dict(arguments.upstream), os.environ.get(TOKEN_VARIABLE, "")
    tokens = Tokens(arguments.tokens) if arguments.tokens else None
    settings = ProxySettings(
        arguments.host,
        arguments.port,
        upstreams,
        token,
        dict(arguments.summary_model),
        tokens=tokens,
        metric_tags=tuple(arguments.metrics_tag),
    )
    enforcer = Enforcer(Budget.load(arguments.budget), log=arguments.log, store=arguments.store)

    def reload_budget() -> None:
        enforcer.budget = Budget.load(arguments.budget)

    def reload() -> None:
        _reload("budget", reload_budget)
        if tokens:
            _reload("tokens", tokens.reload)

    async def until_stopped() -> None:
        stop, loop = asyncio.Event(), asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, stop.set)
        loop.add_signal_handler(signal.SIGHUP, reload)
        async with _serving(enforcer, settings, Watcher(_say)) as url:
            complain(f"ctxbudget: listening on {url}")
            for name, upstream in upstreams.items():
                complain(f"  {url}/{name} -> {upstream}")
            await stop.wait()
            for number in (signal.SIGTERM, signal.SIGINT):  # A second signal does not wait for calls to end.
                signal.signal(number, signal.SIG_DFL)

    _warm_up()
    asyncio.run(until_stopped())
    return 0


def run(arguments: argparse.Namespace) -> int:
    """Run a command with its model calls going through a proxy."""
    models = dict(arguments.summary_model)
    models |= {OLD_OPENAI: models["openai"]} if "openai" in models else {}
    settings = ProxySettings(upstreams=upstreams_in(os.environ), summary_models=models)
    tally = _Tally()
    enforcer = Enforcer(
        Budget.load(arguments.budget), arguments.log, tally.add, store=arguments.store, tags=dict(arguments.tag)
    )

    async def through_the_proxy() -> int:
        async with _serving(enforcer, settings, watcher := Watcher(_say)) as url:
            waiting = asyncio.create_task(watcher.expect_a_call())
            try:
                return await run_to_its_end(arguments.command, pointed_at(url, os.environ))
            finally:
                waiting.cancel()

    try:
        status = asyncio.run(through_the_proxy())
    except OSError as error:
        complain(f"ctxbudget: cannot run {arguments.command[0]}: {error.strerror}.")
        return _NOT_FOUND if isinstance(error, FileNotFoundError) else _NOT_EXECUTABLE
    for line in tally.lines(is_observing=enforcer.budget_for({}).mode == "observe"):
        complain(f"ctxbudget: {line}")
    return status


class _Tally:
    """What a command's calls came to."""

    def __init__(self) -> None:
        self._statuses: Counter[str] = Counter()
        self._shortened = self._left_out = 0
        self._dollars, self._priced, self._unpriced = Decimal(0), 0, 0

    def add(self, record: CallRecord) -> None:
        self._statuses[f"{record.status} ({record.error})" if record.error else record.status] += 1
        if (plan := record.plan) and plan.cuts:
            self._shortened += 1
            self._left_out += plan.before.tokens - plan.after.tokens
        was_billed = record.status not in ("refused", "failed")
        for cost in [record.cost] * was_billed + [summary.cost for summary in record.summaries]:
            self._dollars += cost or 0
            self._priced += cost is not None
            self._unpriced += cost is None

    def lines(self, *, is_observing: bool) -> list[str]:
        if not self._statuses:
            return [
                "no model call came through. Either the command made none, or it ignores the SDKs' base URL variables."
            ]
        statuses = ", ".join(f"{times:,} {status}" for status, times in self._statuses.most_common())
        cut = f"{self._shortened:,} of those" + ("" if is_observing else f", by {self._left_out:,} tokens in all")
        spent = f"${self._dollars:.4f}" if self._priced or not self._unpriced else "not known"
        rest = f", and {self._unpriced:,} calls of unknown cost" if self._priced and self._unpriced else ""
        verb = "would have cut" if is_observing else "cut"
        return [f"calls: {statuses}", f"{verb}: {cut if self._shortened else 'nothing'}", f"spent: {spent}{rest}"]
