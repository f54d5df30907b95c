"""A long chat through OpenAI's SDK."""

from offline import openai_client
from shop import long_chat

import ctxbudget

records: list[ctxbudget.CallRecord] = []
client = ctxbudget.wrap(openai_client(), ctxbudget.Budget(window=8000, reserved_output=1000), on_call=records.append)

reply = client.chat.completions.create(model="gpt-5.6-terra", messages=long_chat())
print(reply.choices[0].message.content)
print(f"Asked for {records[0].requested.tokens:,} tokens, sent {records[0].actual:,}, paid ${records[0].cost:.4f}")
