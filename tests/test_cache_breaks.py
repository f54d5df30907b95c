"""Changes in the caller's own prefix."""

import random

import pytest

from ctxbudget import CacheBreak, Enforcer
from tests.conftest import room
from tests.support.dialects import ANTHROPIC, CHAT, agent, chat, text


def found(*requests, api=None):
    enforcer = Enforcer(room(3000))
    return [enforcer.reconcile(enforcer.preflight(request, api), {}) for request in requests]


def test_a_timestamp_in_the_system_prompt_is_located_and_not_quoted(dialect):
    requests = [dialect.request(agent(dialect, n), f"Rules.\nMore.\nIt is 10:0{n}.") for n in range(3)]
    records = found(*requests, api=dialect.api)
    where = "messages[0], line 3" if dialect is CHAT else "system, line 3"
    assert [record.cache_break for record in records] == [None, *[CacheBreak("system", where, "changed")] * 2]
    assert "It is" not in text(records[1].to_json())


@pytest.mark.parametrize(("tools", "change"), [("acb", "reordered"), ("axc", "changed")])
def test_tools(tools, change):
    records = found(CHAT.request(agent(CHAT, 1), tools="abc"), CHAT.request(agent(CHAT, 2), tools=tools))
    assert records[1].cache_break == CacheBreak("tools", "tools[1]", change)


@pytest.mark.parametrize(("index", "section"), [(0, "history"), (2, "tool_results")])
def test_edited_history(index, section):
    edited = agent(CHAT, 3)
    edited[index]["content"] = "edited"
    records = found(CHAT.request(agent(CHAT, 2)), CHAT.request(edited))
    assert records[1].cache_break == CacheBreak(section, f"messages[{index}]", "changed")


def test_the_callers_own_sliding_window():
    messages = chat(ANTHROPIC, 9)
    records = found(ANTHROPIC.request(messages[:9]), ANTHROPIC.request(messages[2:11]))
    assert records[1].cache_break == CacheBreak("history", "messages[0]", "removed")


def test_separate_conversations_and_our_own_cuts_raise_no_alarm():
    """They open with the same words, differ only in their system prompts, and are interleaved."""
    rng, steps, requests = random.Random(0), [0] * 6, []
    for _ in range(80):
        tenant = rng.randrange(6)
        requests.append(CHAT.request(agent(CHAT, steps[tenant]), f"You work for tenant {tenant}."))
        steps[tenant] += 1
    records = found(*requests)
    assert any(record.plan.cuts for record in records)
    assert not any(record.cache_break for record in records)
