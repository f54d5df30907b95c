"""Chat with one document that is three times the room. Each question gets the passages that it is about."""

from offline import openai_client

import ctxbudget
from ctxbudget import retrieval

CLAUSES = {
    300: "The tenant may keep one cat or one small dog.",
    600: "To leave early, the tenant pays a termination fee of two months' rent.",
}
QUESTIONS = {"May I keep a dog?": 300, "What is the termination fee?": 600, "Quote that, please.": 600}
usual = "The parties shall review schedule {} each year, and record what they agree in writing."
lease = "\n".join(f"Clause {number}. {CLAUSES.get(number) or usual.format(number)}" for number in range(1, 1000))

client = ctxbudget.wrap(openai_client(), ctxbudget.Budget(window=9000, reserved_output=1000))
messages: list[dict[str, str]] = []
for question, clause in QUESTIONS.items():
    messages.append({"role": "user", "content": question if messages else f"{retrieval(lease)}\n\n{question}"})
    reply = client.chat.completions.create(model="gpt-5.6-terra", messages=messages)
    messages.append({"role": "assistant", "content": reply.choices[0].message.content})
    plan = ctxbudget.last_call().plan
    print(f"{question:30} {plan.before.tokens:,} tokens became {plan.after.tokens:,}.", end=" ")
    print(f"Clause {clause} was sent: {CLAUSES[clause] in str(plan.request)}")
