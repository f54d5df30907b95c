"""Memory over 20,000 calls, and a report on a million records. Linux only.

python -m benchmarks.scale
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

from ctxbudget import Budget, Enforcer
from tests.support.dialects import CHAT, agent, prose

RECORDS = 1_000_000


def resident_megabytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() >> 20


def main(folder: Path) -> None:
    enforcer = Enforcer(Budget(window=3000, reserved_output=100), log=folder / "calls.jsonl")
    steps = agent(CHAT, 12, 300)[1:]
    for number in range(20_001):
        request = CHAT.request(CHAT.user(f"{number // 12} {prose(50)}") + steps[: 2 * (number % 12)], "Be brief.")
        made = enforcer.preflight(request)
        enforcer.reconcile(made, {"prompt_tokens": made.after.tokens + number % 7, "completion_tokens": 30})
        if number % 5000 == 0:
            print(f"After {number:,} calls: {resident_megabytes()} MB")

    with (folder / "calls.jsonl").open() as calls:
        lines = [json.loads(next(calls)) for _ in range(1200)]
    with (folder / "million.jsonl").open("w") as log:
        for number in range(RECORDS):
            when = (datetime(2026, 12, 1, tzinfo=UTC) + timedelta(seconds=number)).isoformat()
            tags = {"conversation": f"c{number // 12}", "tenant": f"t{number // 12 % 40}"}
            log.write(
                json.dumps(
                    {**lines[number % 1200], "id": f"{number:016x}", "time": when, "tags": tags}, separators=(",", ":")
                )
                + "\n"
            )
    command = [sys.executable, "-m", "ctxbudget", "report", folder / "million.jsonl"]
    for output, options in (("the terminal", []), ("a page", ["--html", folder / "report.html"])):
        start = time.perf_counter()
        subprocess.run([*command, *options], check=True, stdout=subprocess.DEVNULL)
        peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss >> 10
        print(f"{RECORDS:,} records to {output}: {time.perf_counter() - start:.0f} s, at most {peak} MB")
    print(f"The page has {(folder / 'report.html').stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
