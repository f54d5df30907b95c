"""Set aside room for the recap and the summary of dropped steps, and choose the result that the recap heads."""

from collections.abc import Callable

from ctxbudget.core.message import Placed
from ctxbudget.core.size import NOTHING, TOKENS, Size
from ctxbudget.core.steps import Step
from ctxbudget.policies import shares
from ctxbudget.policies.cuts import CutPrompt, StandIn
from ctxbudget.policies.ladder import Goal
from ctxbudget.policies.prompt import host_in

_SMALLEST_RECAP = 100
"""Tokens. Less would hold little but the heading."""


def stand_in_for(now: CutPrompt, goal: Goal, worth_of: Callable[[Step], float]) -> StandIn:
    """The summary, and as much of a goal's room as the recap can use, once more steps have been dropped."""
    earlier, dropped = now.cuts.stand_in, now.cuts.drops[-1].steps
    worth, has_calls = earlier.worth + sum(map(worth_of, dropped)), earlier.has_calls or any(s.uses for s in dropped)
    tokens = _recap_tokens(now, goal, worth)
    host = _host(now) if tokens and has_calls else None
    in_result, text = tokens // 2 if host else 0, now.prompt.rules.notes.excerpt  # Half is for what tools said.
    recap = text.shrunk_to("tool_results", in_result) + text.shrunk_to("history", tokens - in_result)
    return StandIn(recap, goal.summary, host, worth, has_calls, earlier.stubs)


def with_stand_in(now: CutPrompt, stand_in: StandIn) -> CutPrompt:
    """The recap is spread over all gaps and its host, so another one changes the prompt from the first of those on."""
    changed = [now.prompt.steps[gap.start].start - 1 for gap in now.cuts.gaps[:1]]
    changed += [host[0] for host in (now.cuts.stand_in.host, stand_in.host) if host]
    return now.changed(stand_in=stand_in).without_thinking_after(min(changed)) if changed else now


def without_recap(now: CutPrompt) -> CutPrompt:
    """The prompt with no room set aside for a recap."""
    stand_in = now.cuts.stand_in
    return with_stand_in(now, stand_in._replace(recap=NOTHING, host=None)) if stand_in.recap else now


def without_summary(now: CutPrompt) -> CutPrompt:
    """The prompt with no room set aside for a summary."""
    return with_stand_in(now, now.cuts.stand_in._replace(summary=NOTHING)) if now.cuts.stand_in.summary else now


def recap_worth(now: CutPrompt, goal: Goal, step: Step) -> float:
    """The most tokens that a recap could use for a step."""
    is_work = step.has_results or (step.place > 0 and now.prompt.steps[step.place - 1].has_results)
    tokens = now.with_pieces(step)["history" if goal.measure == "history" else TOKENS] * (step.kind == "model")
    return tokens * (shares.RECAP_OF_WORK if is_work else shares.RECAP_OF_TALK)


def _recap_tokens(now: CutPrompt, goal: Goal, worth: float) -> int:
    """The person's words among the dropped steps have the first claim on the room."""
    room, end, note = goal.recap_room, now.cuts.point.end, now.prompt.rules.notes.further_gap.tokens
    said = [step for step in now.steps if step.kind == "user" and step.end <= end and step not in goal.spared]
    words = Size.total([now.prompt.sizes[step.place] for step in said])["history"] + note * len(said)
    beside_words = room - min(words, goal.words) - goal.summary.tokens
    tokens = min(worth, room * shares.RECAP, max(beside_words, room * shares.LEAST_RECAP))
    return int(tokens) if tokens >= _SMALLEST_RECAP else 0


def _host(now: CutPrompt) -> Placed | None:
    """What tools said stays in a result: the first after the dropped steps or, failing that, the last among them."""
    steps = [step for step in now.steps if step.has_results and not step.locked]
    later = [step for step in steps if step.start >= now.cuts.point.end]
    return next(filter(None, map(host_in, (*later, *reversed(steps)))), None)
