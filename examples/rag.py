"""Retrieve generously, and let the budget keep the best chunks that fit."""

from pathlib import Path

from offline import openai_client
from shop import search

import ctxbudget
from ctxbudget import memory, pinned, retrieval


def show(record: ctxbudget.CallRecord) -> None:
    use = record.sections["retrieval"]
    print(f"retrieval: asked for {use.requested:,}, sent {use.sent:,}, ceiling {use.budgeted:,}")


budget = ctxbudget.Budget.load(Path(__file__).with_name("budget.json"))
client = ctxbudget.wrap(openai_client(), budget, log="calls.jsonl", on_call=show, tags={"feature": "help-desk"})

messages = [{"role": "system", "content": f"Answer from the articles. {memory('The customer is on the annual plan.')}"}]
for question in [
    f"{pinned('My order is 48213.')} Where is it?",
    "Can I have the delivery charge back?",
    "Who approves it?",
]:
    articles = "\n".join(retrieval(text, score) for text, score in search(question))
    messages.append({"role": "user", "content": f"{articles}\n\n{question}"})
    reply = client.chat.completions.create(model="gpt-5.6-terra", messages=messages)
    messages.append({"role": "assistant", "content": reply.choices[0].message.content})
