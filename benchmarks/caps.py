"""What a cap adds to a call, on each store. It starts a Redis of its own on loopback.

python -m benchmarks.caps
"""

import statistics
import tempfile
import time

import redis

from ctxbudget import Budget, Enforcer
from tests.support.dialects import CHAT
from tests.support.servers import free_port, serving

CALLS = 2000
CAPS = [{"per": "tenant", "period": "day", "max_cost": 1000}]


def added_milliseconds(store: str) -> float:
    """Calls with and without the cap take turns, on the same store."""
    enforcers = [
        Enforcer(Budget(reserved_output=100, caps=caps), store=store, on_call=lambda record: record.cost)
        for caps in (CAPS, [])
    ]
    seconds: list[list[float]] = [[], []]
    for number in range(CALLS):
        for enforcer, taken in zip(enforcers, seconds, strict=True):
            start = time.perf_counter()
            plan = enforcer.preflight(CHAT.request(CHAT.user(f"Question {number} {id(enforcer)}")))
            enforcer.reconcile(plan, {"prompt_tokens": plan.after.tokens, "completion_tokens": 9})
            taken.append(time.perf_counter() - start)
    capped, plain = map(statistics.median, seconds)
    return (capped - plain) * 1000


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, redis.Redis("127.0.0.1", port := free_port()) as client:
        print(f"SQLite: {added_milliseconds(f'sqlite:///{folder}/store.db'):.2f} ms")
        with serving(["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--dir", folder], client.ping):
            print(f"Redis: {added_milliseconds(f'redis://127.0.0.1:{port}'):.2f} ms")
