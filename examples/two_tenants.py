"""Two tenants share a client. One runs away and is stopped at its daily cap, and the other is not affected."""

import tempfile

from offline import openai_client

import ctxbudget

budget = ctxbudget.Budget(
    reserved_output=200,
    caps=[{"per": "tenant", "period": "day", "max_cost": "0.05"}],
    tags={"tenant": {"acme": {"caps": [{"period": "day", "max_cost": "0.50"}]}}},  # Acme pays for more.
)
messages = [{"role": "user", "content": "Why are these orders late? " + "A-4471, " * 300}]

with tempfile.TemporaryDirectory() as folder:
    enforcer = ctxbudget.Enforcer(budget, store=f"sqlite:///{folder}/ctxbudget.db")
    client = ctxbudget.wrap(openai_client(), enforcer)

    for tenant, calls in (("globex", 300), ("acme", 30)):
        with ctxbudget.tags(tenant=tenant), ctxbudget.capture() as records:
            try:
                for _ in range(calls):
                    client.chat.completions.create(model="gpt-5.6-terra", messages=messages)
            except ctxbudget.CapReached as error:
                print(error)
        print(f"{tenant} made {sum(record.status == 'ok' for record in records)} of {calls} calls.\n")

    for use in enforcer.spend():
        print(f"{use.owner['tenant']}: ${use.spent:.4f} spent, ${use.left:.4f} left")
