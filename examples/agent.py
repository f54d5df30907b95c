"""An agent that reads several times more than its window holds. The loop knows nothing of the budget."""

from pathlib import Path

from offline import anthropic_client
from shop import shipping_log

import ctxbudget

TOOLS = [
    {
        "name": "read_log",
        "description": "Read one page of the shipping log.",
        "input_schema": {"type": "object", "properties": {"page": {"type": "integer"}}, "required": ["page"]},
    }
]


def show(record: ctxbudget.CallRecord) -> None:
    if record.plan and (cuts := [cut for cut in record.plan.cuts if cut.new]):
        made = ", ".join(f"{cut.action} {cut.count} in {cut.section}" for cut in cuts)
        print(
            f"asked for {record.plan.before.tokens:>6,}, sent {record.plan.after.tokens:>6,} of {record.room:,}: {made}"
        )


budget = ctxbudget.Budget.load(Path(__file__).with_name("budget.json"))
client = ctxbudget.wrap(anthropic_client(steps=90), budget, log="calls.jsonl", on_call=show)

messages = [{"role": "user", "content": "Find out why yesterday's orders shipped late."}]
with ctxbudget.tags(feature="log-agent"):
    while True:
        reply = client.messages.create(
            model="claude-sonnet-5-5",
            max_tokens=1024,
            system="You investigate shipping problems. Quote the log lines that support your answer.",
            tools=TOOLS,
            messages=messages,
            cache_control={"type": "ephemeral"},
        )
        if reply.stop_reason != "tool_use":
            break
        call = reply.content[-1]
        result = {"type": "tool_result", "tool_use_id": call.id, "content": shipping_log(call.input["page"])}
        messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": [result]}]
print(reply.content[0].text)
