"""How well cuts keep the prompt cache, over 200 calls into 40,000 tokens of room.

    python -m benchmarks.caching

Nothing here is timed, so the tests hold these figures too.
"""

import functools
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from ctxbudget import Budget, Plan, count, plan, retrieval
from ctxbudget.formats import format_named
from tests.support.dialects import CHAT, DIALECTS, agent, prose

Request = dict[str, Any]
READ, WRITE = 0.1, 1.25
SYSTEM = prose(400, 999)
_DOCUMENT = re.compile(r"(\[\[ctxbudget:[^\]]*\]\])?<doc>.*?(</doc>(\[\[ctxbudget:[^\]]*\]\])?|$)", re.DOTALL)


def agent_calls(dialect: Any, steps: int = 200) -> Iterator[Request]:
    """An agent that adds about 500 tokens a step."""
    size = count(dialect.request(agent(dialect, 21, 400)), dialect.api).tokens
    size -= count(dialect.request(agent(dialect, 1, 400)), dialect.api).tokens
    messages = agent(dialect, steps, 400 * 500 * 20 // size)
    return (dialect.request(messages[: 1 + 2 * step], SYSTEM) for step in range(1, steps + 1))


def rag_calls(*, keeps: bool, turns: int = 200) -> Iterator[Request]:
    """A chat of about 500 tokens a turn, with 600 to 9,600 tokens of new documents in each question."""
    history: list[Request] = []
    for turn in range(turns):
        question = prose(100, turn)
        documents = "".join(retrieval(f"<doc>{prose(600, turn * 20 + n)}</doc>") for n in range(1 + turn * 7 % 16))
        yield CHAT.request(history + CHAT.user(documents + question), SYSTEM)
        history += CHAT.user(documents * keeps + question) + CHAT.reply(prose(390, -turn))


@functools.lru_cache(maxsize=2048)
def _text_without_documents(text: str) -> str:
    return _DOCUMENT.sub("", text)


def _without_documents(request: Request) -> Request:
    if "<doc>" not in str(request.get("messages", [])[-1:]):
        return request
    return {
        **request,
        "messages": [{**m, "content": _text_without_documents(m["content"])} for m in request["messages"]],
    }


@dataclass
class Bill:
    """Retrieval's own tokens are left out of the first two figures, but a change in it still ends the prefix.

    Attributes:
        prefix_share: The share of all tokens sent that were a prefix of the call before.
        relative_cost: The bill over that of sending everything, with reads at 0.1 and writes at 1.25.
        room_used: The mean share of the room that was used, from the first cut of history or results on.
    """

    prefix_share: float
    relative_cost: float
    room_used: float

    @staticmethod
    def shared_tokens(earlier: Request, later: Request, api: str, model: str | None = None) -> int:
        """The tokens of the whole messages that two requests begin with."""
        key = format_named(api).messages_key
        pairs = zip(earlier[key], later[key], strict=False)
        same = next((n for n, (a, b) in enumerate(pairs) if a != b), len(earlier[key]))
        prefix = {**_without_documents(later)}
        return count({**prefix, key: prefix[key][:same]}, api, model).tokens

    @classmethod
    def of(cls, requests: Iterable[Request], planner: Callable[[Request], Plan]) -> "Bill":
        """Plan each request in turn, and price what was sent."""
        sent = cached = everything = cached_of_everything = 0
        used: list[float] = []
        previous: tuple[Request, Request] | None = None
        for request in requests:
            made = planner(request)
            sent += count(_without_documents(made.request), made.api, made.model).tokens
            everything += count(_without_documents(request), made.api, made.model).tokens
            if previous:
                cached += cls.shared_tokens(previous[0], made.request, made.api, made.model)
                cached_of_everything += cls.shared_tokens(previous[1], request, made.api, made.model)
            if any(cut.section != "retrieval" for cut in made.cuts):
                used.append(made.after.tokens / made.room)
            previous = made.request, request
        cost = cached * READ + (sent - cached) * WRITE
        untrimmed = cached_of_everything * READ + (everything - cached_of_everything) * WRITE
        return cls(cached / sent, cost / untrimmed, sum(used) / len(used))


def main() -> None:
    budget = Budget(window=48_000, reserved_output=8_000)
    runs = {f"agent, {dialect.api}": (agent_calls(dialect), dialect.api) for dialect in DIALECTS}
    runs["RAG, documents kept in the history"] = rag_calls(keeps=True), CHAT.api
    runs["RAG, documents sent once"] = rag_calls(keeps=False), CHAT.api
    print(
        "| conversation | prefix of the call before | bill against sending everything | room used |\n|---|---|---|---|"
    )
    for name, (requests, api) in runs.items():
        bill = Bill.of(requests, lambda request, api=api: plan(request, budget, api))
        print(f"| {name} | {bill.prefix_share:.1%} | {bill.relative_cost:.2f} | {bill.room_used:.0%} |")


if __name__ == "__main__":
    main()
