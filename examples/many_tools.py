"""Give an agent 400 tools in a window of 32,000 tokens. It runs offline."""

from typing import Any

import ctxbudget

BUDGET = ctxbudget.Budget(window=32_000, reserved_output=1000, defer_tools=True)
ABOUT = "Run this report over a range of days, and give its rows with their totals, the newest first. " * 3
SCHEMA = {"type": "object", "properties": {"first_day": {"type": "string"}, "last_day": {"type": "string"}}}
TOOLS = [
    {"name": f"shop{number // 20}__report_{number}", "description": ABOUT, "input_schema": SCHEMA}
    for number in range(400)
]


def show(messages: list[dict[str, Any]]) -> None:
    """Plan a call, and print what became of its tools."""
    request = {"model": "claude-sonnet-5-5", "max_tokens": 1000, "tools": TOOLS, "messages": messages}
    plan = ctxbudget.plan(request, BUDGET)
    print(f"{plan.before.tokens:,} tokens become {plan.after.tokens:,}. Loaded: {list(plan.loaded_tools)}")


question = {"role": "user", "content": "Run report 77 for last week."}
call = {"type": "tool_use", "id": "toolu_1", "name": "load_tools", "input": {"names": ["shop3__report_77"]}}
unknown = {"type": "tool_result", "tool_use_id": "toolu_1", "content": "No such tool.", "is_error": True}
show([question])
show([question, {"role": "assistant", "content": [call]}, {"role": "user", "content": [unknown]}])
