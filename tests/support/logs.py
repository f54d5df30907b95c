"""A log with every kind of call in it."""

import contextlib

from ctxbudget import BudgetExceeded, Enforcer, tags
from tests.conftest import room
from tests.support.dialects import CHAT, agent, prose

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
