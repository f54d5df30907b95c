"""How close the counts come to recorded usage, beside LiteLLM's and LangChain's counters.

    python -m benchmarks.accuracy      # with the `bench` and `fit` extras

The sources are dealt into five folds, and each call is counted with terms fitted on the other four.
"""

import logging
import statistics
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from benchmarks.peers import offline_litellm
from ctxbudget import Budget, Enforcer
from ctxbudget.counters import cached, head, local, profile
from scripts import fit_frames, recordings

Call = dict[str, Any]
MAKERS = {"OpenAI": "openai", "Claude": "anthropic", "Gemini": "gemini"}
FOLDS = 5


def use(frames: dict[str, dict[str, float]]) -> None:
    """Count with these terms from now on."""
    profile._data()[1].update(frames)
    for clear in (profile._known.cache_clear, cached.message_cache.clear, head.head_cache.clear):
        clear()


def held_out(calls: list[Call]) -> Iterator[Call]:
    """Each countable call, at a moment when the terms in use were fitted without its source."""
    rows = fit_frames.traced(calls)
    sources = [source for source, _ in Counter(c["source"] for c in calls if c["input_tokens"] >= 200).most_common()]
    for fold in range(FOLDS):
        left_out = set(sources[fold::FOLDS])
        use(fit_frames.fit([row for row in rows if row.call["source"] not in left_out]))
        yield from (call for call in calls if call["source"] in left_out and call["countable"])


def next_call(earlier: Call, call: Call) -> int:
    """The count of a call by an enforcer that has seen only the one before it."""
    models = {call["model"]: {"window": 10**8}}
    enforcer = Enforcer(Budget(reserved_output=0, models=models))
    enforcer.reconcile(enforcer.preflight(earlier["request"], call["api"], call["model"]), earlier["usage"])
    return enforcer.preflight(call["request"], call["api"], call["model"]).after.tokens


def peer_counters() -> dict[str, Callable[[Call], int]]:
    """Both take Chat or Messages bodies. Media is left out, as LiteLLM would download what is remote."""
    from langchain_core.messages.utils import count_tokens_approximately

    litellm = offline_litellm()

    def messages(call: Call) -> list[Any]:
        system = call["request"].get("system")
        own = [{"content": "", **message} for message in call["request"]["messages"]]
        return [{"role": "system", "content": system}] * bool(system) + own

    return {
        "LiteLLM": lambda c: litellm.token_counter(
            model=c["model"], messages=messages(c), tools=c["request"].get("tools")
        ),
        "LangChain": lambda c: count_tokens_approximately(messages(c), tools=c["request"].get("tools")),
    }


def errors(pairs: list[tuple[float, Call]]) -> str:
    """Median and p95 of the relative error, and the number of calls."""
    found = sorted(abs(tokens / call["input_tokens"] - 1) for tokens, call in pairs)
    return f"{statistics.median(found):.2%} / {found[len(found) * 95 // 100]:.1%} ({len(found):,})" if found else "-"


def main() -> None:
    logging.disable(logging.WARNING)
    calls = recordings.load("calls")
    by_id, counts, chained = {call["id"]: call for call in calls}, [], []
    for call in held_out(calls):
        if call["input_tokens"] >= 200:
            counts.append((local.count(call["request"], call["api"], call["model"]), call))
        if call["input_tokens"] >= 500 and (earlier := by_id.get(call.get("prev"))):
            chained.append((next_call(earlier, call), call))
    print("Median / p95 error (calls)\n\n| |", " | ".join(MAKERS), "|\n|---|---|---|---|")
    table: dict[str, list[str]] = {}
    peers = peer_counters()
    for prefix in MAKERS.values():
        own = [(size, call) for size, call in counts if call["api"].startswith(prefix)]
        clear = [(size, call) for size, call in own if "opaque_reasoning" not in call["tags"]]
        text = [(size.tokens, call) for size, call in clear if not recordings.MEDIA & {*call["tags"]}]
        slack = [size.upper / call["input_tokens"] - 1 for size, call in clear if call["input_tokens"] >= 1000]
        cells = {
            "local, no media": errors(text),
            "local, with images": errors([(size.tokens, call) for size, call in clear if "image" in call["tags"]]),
            "local, opaque reasoning": errors([(s.tokens, c) for s, c in own if "opaque_reasoning" in c["tags"]]),
            "`upper` at least the actual": f"{statistics.mean(s.upper >= c['input_tokens'] for s, c in clear):.1%}",
            "median slack of `upper`": f"{statistics.median(slack):.1%}",
            "reconciled, next call": errors([pair for pair in chained if pair[1]["api"].startswith(prefix)]),
        }
        for name, counter in peers.items():
            counted = []
            for _, call in text:
                try:
                    counted.append((counter(call), call))
                except Exception:  # A peer that cannot read a body is measured on those that it can.
                    continue
            cells[f"{name}, no media"] = errors(counted)
        for name, cell in cells.items():
            table.setdefault(name, []).append(cell)
    for name, cells_of_row in table.items():
        print(f"| {name} |", " | ".join(cells_of_row), "|")
    print(f"\nReconciled, next call, all three: {errors(chained)}")


if __name__ == "__main__":
    main()
