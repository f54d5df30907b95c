"""Set aside room for the recap and the summary of dropped steps, and choose the result that the recap heads."""

from collections.abc import Sequence
from dataclasses import replace

from ctxbudget.core.message import Placed
from ctxbudget.core.size import NOTHING, TOKENS, Size
from ctxbudget.core.steps import Step
from ctxbudget.policies import shares
from ctxbudget.policies.cuts import Cuts, StandIn, gaps_in, size_of_step, without_thinking_after
from ctxbudget.policies.ladder import Goal
from ctxbudget.policies.prompt import Prompt

_SMALLEST_RECAP = 100
"""Tokens. Less would hold little but the heading."""


def with_stand_in(prompt: Prompt, before: Cuts, cuts: Cuts, goal: Goal) -> Cuts:
    """New cuts with the summary, and as much of the goal's room as the recap can use, if they drop more than before."""
    if len(cuts.drops) == len(before.drops):
        return cuts
    dropped = [step for step in cuts.drops[-1].steps if step.kind == "model"]
    worth = cuts.stand_in.worth + sum(_recap_worth_of(prompt, before, step, goal) for step in dropped)
    has_calls = cuts.stand_in.has_calls or any(step.uses for step in dropped)
    tokens = _recap_tokens(prompt, cuts, goal, worth)
    host = _host(prompt, cuts) if tokens and has_calls else None
    in_result, text = tokens // 2 if host else 0, prompt.rules.notes.excerpt  # Half is for what tools said.
    recap = text.shrunk_to("tool_results", in_result) + text.shrunk_to("history", tokens - in_result)
    return _with(prompt, cuts, StandIn(recap, goal.summary, host, worth, has_calls, cuts.stand_in.stubs))


def without_recap(prompt: Prompt, cuts: Cuts) -> Cuts:
    """The cuts with no room for a recap."""
    return _with(prompt, cuts, cuts.stand_in._replace(recap=NOTHING, host=None)) if cuts.stand_in.recap else cuts


def without_summary(prompt: Prompt, cuts: Cuts) -> Cuts:
    """The cuts with no room for a summary."""
    return _with(prompt, cuts, cuts.stand_in._replace(summary=NOTHING)) if cuts.stand_in.summary else cuts


def _with(prompt: Prompt, cuts: Cuts, stand_in: StandIn) -> Cuts:
    """The recap is spread over all gaps and its host, so the prompt changes from the first of those on."""
    changed = [prompt.steps[gap.start].start - 1 for gap in gaps_in(cuts)[:1]] if prompt.rules.binds_thinking else []
    changed += [host[0] for host in (cuts.stand_in.host, stand_in.host) if host]
    return without_thinking_after(prompt, replace(cuts, stand_in=stand_in), min(changed, default=prompt.position))


def _recap_worth_of(prompt: Prompt, cuts: Cuts, step: Step, goal: Goal) -> float:
    is_work = step.has_results or (step.place > 0 and prompt.steps[step.place - 1].has_results)
    size = size_of_step(prompt, cuts, step) - _thinking(prompt, step.indexes)
    tokens = size["history" if goal.measure == "history" else TOKENS]
    return tokens * (shares.RECAP_OF_WORK if is_work else shares.RECAP_OF_TALK)


def _thinking(prompt: Prompt, indexes: Sequence[int]) -> Size:
    return Size.total([prompt.messages[index].traits.thinking for index in indexes if index not in prompt.expired])


def _recap_tokens(prompt: Prompt, cuts: Cuts, goal: Goal, worth: float) -> int:
    """The person's words among the dropped steps have the first claim on the room."""
    room, through, note = goal.recap_room, cuts.dropped_through, prompt.rules.notes.further_gap.tokens
    said = [step for step in cuts.kept if step.kind == "user" and step.end <= through and step not in goal.spared]
    words = Size.total([prompt.sizes[step.place] for step in said])["history"] + note * len(said)
    beside_words = room - min(words, goal.words) - goal.summary.tokens
    tokens = min(worth, room * shares.RECAP, max(beside_words, room * shares.LEAST_RECAP))
    return int(tokens) if tokens >= _SMALLEST_RECAP else 0


def _host(prompt: Prompt, cuts: Cuts) -> Placed | None:
    """What tools said stays in a result: the first after the dropped steps or, failing that, the last among them."""
    steps = [step for step in cuts.kept if step.has_results and not step.locked]
    later = [step for step in steps if step.start >= cuts.dropped_through]
    return next(filter(None, (prompt.host_in(step) for step in (*later, *reversed(steps)))), None)
