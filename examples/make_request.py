"""Print request.json: a support agent's over-budget request, for `ctxbudget plan` and `ctxbudget replay`."""

import json

from shop import search, shipping_log

from ctxbudget import memory, retrieval

messages = [{"role": "user", "content": "Find out why yesterday's orders shipped late."}]
for page in range(40):
    call = {"type": "tool_use", "id": f"toolu_{page}", "name": "read_log", "input": {"page": page}}
    result = {"type": "tool_result", "tool_use_id": call["id"], "content": shipping_log(page)}
    messages += [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
question = "What do we owe the customers who were affected?"
articles = "\n".join(retrieval(text, score) for text, score in search(question, 12))
messages += [
    {"role": "assistant", "content": "The label printer at Leeds timed out, so orders missed the carrier's cut-off."},
    {"role": "user", "content": f"{articles}\n\n{question}"},
]
schema = {"type": "object", "properties": {"page": {"type": "integer"}}, "required": ["page"]}
request = {
    "model": "claude-sonnet-5-5",
    "max_tokens": 1024,
    "system": f"You investigate shipping problems for a shop. {memory('The Derby site opened in November.')}",
    "tools": [{"name": "read_log", "description": "Read one page of the shipping log.", "input_schema": schema}],
    "messages": messages,
}
print(json.dumps(request, indent=1))
