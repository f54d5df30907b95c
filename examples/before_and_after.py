"""What a model is sent of a run that has outgrown its window. The README shows this output."""

import json

import ctxbudget


def step(name: str, arguments: dict[str, str], result: str, said: str = "") -> list[dict]:
    call = {"id": name, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    return [
        {"role": "assistant", "content": said, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": name, "content": result},
    ]


charges = "".join(f"charge {number} was settled by the bank without any remark\n" for number in range(200))
messages = [
    {"role": "user", "content": "Refund order A-4471. Never touch migrations/."},
    *step("read_charges", {"order": "A-4471"}, charges + "ERROR: charge 17 was made twice"),
    *step("refund", {"order": "A-4471"}, "Error: the card has expired.", "The order was charged twice."),
    *step("read_inbox", {}, "No reply yet.") * 100,
]
budget = ctxbudget.Budget(window=900, reserved_output=100)
plan = ctxbudget.plan({"model": "gpt-5.6-terra", "messages": messages}, budget)

print(f"{plan.before.tokens:,} tokens became {plan.after.tokens:,}, which begin:\n")
for message in plan.request["messages"][:5]:
    calls = [f"{call['function']['name']}({call['function']['arguments']})" for call in message.get("tool_calls", [])]
    lines = [*message["content"].splitlines(), *calls]
    print(f"{message['role']:10}" + "\n          ".join(lines))
