"""Whether the prompt that is sent still holds what the model's real next step used.

    python -m benchmarks.keeping

It reads published agent runs, as Chat bodies in gzipped JSON Lines, from the folder that CTXBUDGET_CONVERSATIONS
names. Each is played call by call into a room of its opening and a third of the rest. No model is run.
"""

import gzip
import json
import os
import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ctxbudget import Budget, BudgetExceeded, count, plan
from ctxbudget.core.tree import leaves
from scripts.recordings import FOLDER as RECORDINGS

Messages = list[dict[str, Any]]
FOLDER = Path(os.environ.get("CTXBUDGET_CONVERSATIONS") or RECORDINGS.with_name("conversations"))
MODEL = "gpt-5"
READ, WRITE = 0.1, 1.25
SMALLEST_SPACE, SHORTEST_LINE = 2000, 30


def tokens(messages: Messages) -> int:
    return count({"model": MODEL, "messages": messages}, "openai.chat").tokens


def argument_text(message: dict[str, Any]) -> str:
    values = []
    for call in message.get("tool_calls") or ():
        try:
            parsed = json.loads(call["function"]["arguments"], parse_int=str, parse_float=str)
        except ValueError:
            parsed = call["function"]["arguments"]
        values += [value for _, value in leaves(parsed)]
    return "\n".join(values)


def readable(messages: Messages) -> str:
    return "\n".join(f"{message.get('content') or ''}\n{argument_text(message)}" for message in messages)


def copied_from_earlier(step: str, earlier: str, opening: str) -> set[str]:
    """The names and whole lines in a step that it can only have taken from the conversation after its opening."""
    names = {word for word in re.findall(r"\w[\w./:@-]{4,}\w", step) if re.search(r"[\d_/.]|[a-z][A-Z]", word)}
    lines = {line.strip() for line in step.splitlines() if len(line.strip()) >= SHORTEST_LINE}
    return {each for each in names | lines if each in earlier and each not in opening}


def budgeted(messages: Messages, opening: int, room: int) -> Messages:
    try:
        request = plan(
            {"model": MODEL, "messages": messages}, Budget(window=room, reserved_output=0), "openai.chat"
        ).request
    except BudgetExceeded:
        return []
    return list(request["messages"])


def sliding(messages: Messages, opening: int, room: int) -> Messages:
    """The opening, and as many of the newest messages as fit."""
    start, left = len(messages), room - tokens(messages[:opening])
    while start > opening and (left := left - tokens(messages[start - 1 : start])) >= 0:
        start -= 1
    while start < len(messages) and messages[start]["role"] == "tool":
        start += 1
    return messages[:opening] + messages[start:]


def price(prompt: Messages, previous: Messages) -> float:
    """In bytes, with the messages that the previous prompt began with read from the cache."""
    same = next((n for n, (a, b) in enumerate(zip(prompt, previous, strict=False)) if a != b), len(previous))
    return READ * len(json.dumps(prompt[:same])) + WRITE * len(json.dumps(prompt[same:]))


def play(run: dict[str, Any], trim: Callable[[Messages, int, int], Messages]) -> Counter[str]:
    messages, acts_in_text = run["request"]["messages"], run.get("observations_as_user")
    opening = [message["role"] for message in messages].index("user") + 1
    fixed = tokens(messages[:opening])
    room = fixed + max((tokens(messages) - fixed) // 3, SMALLEST_SPACE)
    totals: Counter[str] = Counter()
    last_whole: Messages = []
    last_sent: Messages = []
    for end in range(opening, len(messages)):
        if messages[end]["role"] != "assistant" or messages[end - 1]["role"] == "assistant":
            continue
        whole, sent = messages[:end], trim(messages[:end], opening, room)
        totals.update(bill=round(price(sent, last_sent)), untrimmed=round(price(whole, last_whole)), refused=not sent)
        last_whole, last_sent = whole, sent
        if tokens(whole) > room:
            step, shown = readable([messages[end]]) if acts_in_text else argument_text(messages[end]), readable(sent)
            if needs := copied_from_earlier(step, readable(whole), readable(whole[:opening])):
                totals.update(steps=1, served=all(need in shown for need in needs))
            said = [] if acts_in_text else [each["content"] for each in whole[opening:] if each["role"] == "user"]
            totals.update(said=len(said), kept=sum(words in shown for words in said))
    return totals


def row(name: str, ours: Counter[str], theirs: Counter[str]) -> str:
    served = ", ".join(f"{each['served'] / each['steps']:.0%}" for each in (ours, theirs))
    bills = ", ".join(f"{each['bill'] / each['untrimmed']:.2f}" for each in (ours, theirs))
    kept = f"{ours['kept'] / ours['said']:.1%}" if ours["said"] else "-"
    return f"| {name} | {ours['steps']:,} | {served} | {kept} | {bills} | {ours['refused']} |"


def main() -> None:
    print("| source | steps | served: ours, sliding | user messages kept | bill: ours, sliding | refused |")
    print("|---|---|---|---|---|---|")
    everything: list[Counter[str]] = [Counter(), Counter()]
    for path in sorted(FOLDER.glob("*.jsonl.gz")):
        runs = [
            run for run in map(json.loads, gzip.decompress(path.read_bytes()).splitlines()) if run["kind"] != "chat"
        ]
        if runs:
            totals = [sum((play(run, trim) for run in runs), Counter[str]()) for trim in (budgeted, sliding)]
            everything = [so_far + more for so_far, more in zip(everything, totals, strict=True)]
            print(row(runs[0]["source"], *totals))
    print(row("all", *everything))


if __name__ == "__main__":
    main()
