"""Logs for the reports to read."""

import contextlib
import functools
import json
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

from ctxbudget import BudgetExceeded, Enforcer, tags
from tests.conftest import room
from tests.support.dialects import ANTHROPIC, CHAT, agent, prose

HOSTILE = '</script><img src=x onerror="window.owned=1">[bold]\x1b[2J'


def write_log(path, budget=None):
    """Twenty answered calls, then a refused, a failed and an unpriced one."""
    enforcer, records = Enforcer(budget or room(4000, budget={"system": 500}), log=path), []
    for step in range(20):
        with tags(tenant="even" if step % 2 == 0 else "odd"):
            made = enforcer.preflight(CHAT.request(agent(CHAT, step), f"SECRET rules {step // 19}"))
        usage = {"prompt_tokens": made.after.tokens, "completion_tokens": 40}
        records.append(
            enforcer.reconcile(made, {**usage, "prompt_tokens_details": {"cached_tokens": made.after.tokens // 2}})
        )
    with contextlib.suppress(BudgetExceeded):
        enforcer.preflight(CHAT.request(CHAT.user("Q"), prose(600)))
    enforcer.reconcile(enforcer.preflight(CHAT.request(CHAT.user("Q"))), TimeoutError("SECRET"))
    with tags(**{HOSTILE: HOSTILE}):
        enforcer.reconcile(enforcer.preflight(CHAT.request(CHAT.user("Q"), model=HOSTILE)), {"prompt_tokens": 120})
    return records


def answer(enforcer, request, *, cached=None, **labels):
    """Make a call whose usage is its count. With `cached`, that share is read from a cache and the rest written."""
    with tags(**labels), contextlib.suppress(BudgetExceeded):
        made = enforcer.preflight(request)
        size = made.after.tokens
        read = int(size * (cached or 0))
        if made.api == CHAT.api:
            usage = {"prompt_tokens": size, "completion_tokens": 40, "prompt_tokens_details": {"cached_tokens": read}}
        else:
            rest = "input_tokens" if cached is None else "cache_creation_input_tokens"
            usage = {"input_tokens": 0, "output_tokens": 40, "cache_read_input_tokens": read, rest: size - read}
        return enforcer.reconcile(made, usage)


def chat(dialect, turns, seed=0, words=150):
    """A conversation that ends in the user's message."""
    messages = dialect.user(f"Hello from {seed}")
    for turn in range(turns):
        messages += dialect.reply(prose(words, seed + turn)) + dialect.user(f"Question {turn} of {seed}?")
    return messages


def rewrite(path, change):
    """Put each line of a log through a function of it and its number."""
    lines = [change(json.loads(line), number) for number, line in enumerate(path.read_text().splitlines())]
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))


def write_mixed_log(path):
    """Twelve conversations of three tenants on two models, with a call each hour.

    `initech` has a changing line in its prompt from its fifth turn on. `c-7` is cut most, and refused once.
    """
    path.write_text(_mixed_log())


@functools.cache
def _mixed_log():
    with tempfile.TemporaryDirectory() as folder:
        _make_mixed_calls(path := Path(folder, "calls.jsonl"))
        return path.read_text()


def _make_mixed_calls(path):
    enforcer = Enforcer(room(3000, models={ANTHROPIC.model: {"input_cap": 2000}}), log=path)
    for number in range(12):
        dialect, tenant = (CHAT, ANTHROPIC)[number % 2], ("acme", "globex", "initech")[number % 3]
        for turn in range(40 if number == 7 else 10):
            system = f"Be brief.\nIt is turn {turn if tenant == 'initech' and turn >= 4 else 0}."
            request = dialect.request(chat(dialect, turn, 100 * number), system)
            answer(enforcer, request, cached=0.5, tenant=tenant, conversation=f"c-{number}")
    answer(enforcer, ANTHROPIC.request(ANTHROPIC.user(prose(5000))), tenant="globex", conversation="c-7")
    start = datetime(2026, 12, 1, tzinfo=UTC)
    rewrite(path, lambda line, number: line | {"time": (start + timedelta(hours=number)).isoformat()})
