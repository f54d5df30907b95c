"""Made-up data for the examples: a shop's shipping log and its help articles."""

import random

EVENTS = [
    "INFO label printed for order {order} at {site}, carrier={carrier} weight_g={n}",
    "INFO order {order} picked at {site} in {n} ms",
    "WARN label printer at {site} timed out after {n} ms, order {order} requeued",
    "INFO carrier {carrier} collected order {order} from {site}",
    "ERROR order {order} missed the {carrier} cut-off at {site} by {n} s",
]
TOPICS = ["late deliveries", "refunds", "damaged parcels", "address changes", "gift cards", "customs fees"]
ADVICE = [
    "Check the order's status page before you promise a date.",
    "Offer a refund of the delivery charge once a parcel is more than two working days late.",
    "Ask the carrier to trace a parcel that has not been scanned for a day.",
    "Note what was agreed on the ticket, with the order number.",
    "A supervisor must approve any credit above the order's value.",
]


def shipping_log(page: int) -> str:
    """One page of the log: about 600 tokens."""
    rng, lines = random.Random(page), []
    for line in range(16):
        site, carrier = rng.choice(["Leeds", "Leeds", "Derby"]), rng.choice(["post", "courier"])
        event = rng.choice(EVENTS).format(order=rng.randrange(10**5), site=site, carrier=carrier, n=rng.randrange(9000))
        lines.append(f"2026-12-28T{page % 24:02}:{line * 3:02}:00Z {event}")
    return "\n".join(lines)


def search(question: str, hits: int = 20) -> list[tuple[str, float]]:
    """Articles of about 300 tokens each, with their scores."""
    rng = random.Random(question)
    return [
        (f"Article {n}, on {rng.choice(TOPICS)}: {' '.join(rng.choices(ADVICE, k=20))}", round(rng.random(), 2))
        for n in range(hits)
    ]


def long_chat() -> list[dict[str, str]]:
    """Forty pasted pages of the log, and a question."""
    messages = []
    for page in range(40):
        messages.append({"role": "user", "content": f"Here is more of the log:\n{shipping_log(page)}"})
        messages.append({"role": "assistant", "content": "Noted. Several orders were requeued at Leeds."})
    return [*messages, {"role": "user", "content": "Why are the orders late?"}]
