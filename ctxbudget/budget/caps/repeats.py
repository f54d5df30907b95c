"""Notice an agent that makes the same call, and gets the same result, step after step."""

import itertools
from collections.abc import Hashable, Iterator

from ctxbudget.budget.caps.meter import Meter
from ctxbudget.config.budget import Budget
from ctxbudget.core.authorship import NOT_A_QUESTION
from ctxbudget.core.conversation import Conversation
from ctxbudget.core.errors import CapReached

LONG_REPEAT = 10
"""From this many on, a repeat is an event. Agents' own detectors stop at three to six, and polling trips those."""


def check_repeats(conversation: Conversation, budget: Budget, meter: Meter) -> None:
    """Note a long repeat, and refuse one that has reached `max_repeats`."""
    most, steps = budget.max_repeats, _newest_steps(conversation)
    if (newest := next(steps, None)) is None:
        return
    earlier = itertools.islice(steps, max(most or 0, LONG_REPEAT) - 1)
    times = 1 + sum(1 for _ in itertools.takewhile(lambda step: step == newest, earlier))
    if times >= min(most or LONG_REPEAT, LONG_REPEAT):
        meter.events.append("repeating")
    if most and times >= most:
        message = (
            f"The newest {most} steps of this conversation made the same call and got the same result, which is "
            "`max_repeats`. A new user message lets it go on. If the agent is meant to poll, raise `max_repeats`."
        )
        meter.refuse_unless_observing(budget, CapReached(message, "max_repeats", most, most))


def _newest_steps(conversation: Conversation) -> Iterator[Hashable]:
    """The calls and results of each step, newest first, back to the person's last message. Ids and prose may differ."""
    messages = conversation.messages
    calls: list[int] = []
    results: list[int] = []
    for index in range(len(messages) - 1, 0, -1):
        message = messages[index]
        if message.role == "model":
            calls += [call.subject for call in message.calls]
            if conversation.response_starts_at(index):
                if not results:
                    return
                yield (*sorted(calls or [hash(message.identity)]), None, *sorted(results))  # A command may be text.
                calls, results = [], []
        elif message.role == "results":
            results += [result.checksum or hash(message.identity) for result in message.results]
        elif conversation.is_tool_output(index):
            results.append(hash(message.identity))
        elif message.role == "user" and message.appearance not in NOT_A_QUESTION:
            return
