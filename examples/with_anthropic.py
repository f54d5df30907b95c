"""Refuse instead of trimming, through Anthropic's SDK."""

from offline import anthropic_client
from shop import long_chat

import ctxbudget

client = ctxbudget.wrap(anthropic_client(), ctxbudget.Budget(window=8000, reserved_output=1000, mode="fail"))

try:
    client.messages.create(model="claude-sonnet-5-5", max_tokens=1000, messages=long_chat())
except ctxbudget.BudgetExceeded as error:
    print(error)
