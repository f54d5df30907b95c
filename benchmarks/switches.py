"""What summaries and the recall tool add to the bill of the runs in `keeping.py`, as `ctxbudget replay` prices it.

python -m benchmarks.switches
"""

import gzip
import json
from collections import Counter
from typing import Any

from benchmarks.keeping import FOLDER, MODEL, SMALLEST_SPACE, tokens
from ctxbudget import Budget, recall_tool
from ctxbudget.reports.simulate import simulate

SMALL_MODEL = "gpt-5-mini"
API = "openai.chat"


def bills(messages: list[dict[str, Any]]) -> dict[str, float]:
    """Dollars with caching, for each way."""
    fixed = tokens(messages[: [message["role"] for message in messages].index("user") + 1])
    budget = Budget(window=fixed + max((tokens(messages) - fixed) // 3, SMALLEST_SPACE) + 1000, reserved_output=1000)
    request = {"model": MODEL, "messages": messages}

    def dollars(body: dict[str, Any], **keys: Any) -> dict[str, float]:
        _, runs = simulate(body, budget.replace(**keys), API, None)
        return {run.name: float(run.dollars_cached or 0) for run in runs}

    return dollars(request) | {
        f"with summaries by {SMALL_MODEL}": dollars(request, summary_model=SMALL_MODEL)["with summaries"],
        "with the recall tool, unused": dollars(request | {"tools": [recall_tool(API)]})["this budget"],
    }


def main() -> None:
    totals = Counter[str]()
    for path in sorted(FOLDER.glob("*.jsonl.gz")):
        for run in map(json.loads, gzip.decompress(path.read_bytes()).splitlines()):
            totals.update(bills(run["request"]["messages"]) if run["kind"] != "chat" else {})
    print("| way | bill against sending everything |\n|---|---|")
    for name, total in totals.items():
        print(f"| {name} | {total / totals['untrimmed']:.2f} |")


if __name__ == "__main__":
    main()
