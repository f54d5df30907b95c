"""A Gemini chat, whose history grows past the window."""

from offline import gemini_client
from shop import shipping_log

import ctxbudget

records: list[ctxbudget.CallRecord] = []
client = ctxbudget.wrap(gemini_client(), ctxbudget.Budget(window=8000, reserved_output=1000), on_call=records.append)

chat = client.chats.create(model="gemini-3.5-flash")
for page in range(30):
    chat.send_message(f"Here is more of the log:\n{shipping_log(page)}")
print("Prompt sizes:", [record.actual for record in records])
