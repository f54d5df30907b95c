"""A coding agent's conversation, before and after a cut. docs/example.md shows this output."""

import json
from pathlib import Path

import ctxbudget

request = json.loads(Path(__file__).with_name("conversation.json").read_text("utf-8"))
plan = ctxbudget.plan(request, ctxbudget.Budget(window=2800, reserved_output=500))


def show(messages: list[dict]) -> None:
    for message in messages:
        lines = message["content"].splitlines()
        if message["role"] == "tool" and message in request["messages"]:
            lines = [f"({len(lines)} lines, whole)"]
        lines += [f"$ {json.loads(call['function']['arguments'])['command']}" for call in message.get("tool_calls", [])]
        print(f"{message['role']:10}" + "\n          ".join(filter(None, lines)))


print(f"Before: {plan.before.tokens:,} tokens")
show(request["messages"])
print(f"\nAfter: {plan.after.tokens:,} tokens")
show(plan.request["messages"])
