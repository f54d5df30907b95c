"""Whether the budget is holding, and if not, why."""

from typing import Any, Literal, NamedTuple

from ctxbudget.reports.calls import Calls
from ctxbudget.reports.facts import Fact
from ctxbudget.reports.words import counted, listed, name


class Trouble(NamedTuple):
    """Something that calls ran into, what it means for the verdict, and what to do about it.

    Attributes:
        reason: With `{calls}` for their number and `{sections}` for the sections concerned.
    """

    fact: Fact
    answer: Literal["no", "unknown"]
    reason: str
    remedy: str

    def said_of(self, calls: Calls) -> str:
        """The reason, for those of some calls that ran into it."""
        kinds = [kind for kind, _ in calls.kinds if self.fact in kind.facts]
        if self.fact == "over_ceiling":
            sections = {kind.over_ceiling for kind in kinds}
        else:
            sections = {kind.refusal and kind.refusal[0] for kind in kinds}
        return self.reason.format(
            calls=counted(calls.count(self.fact), "call"), sections=listed(sorted(map(name, sections)))
        )


_TO_STOP_REFUSALS = (
    "The system prompt, the tools and the newest user message are never cut, and in `fail` mode nothing is. Raise "
    "`window`, the ceiling or `max_cost`, or mark pasted documents with retrieval() so that they can be cut."
)
TROUBLES = (
    Trouble(
        "truncated",
        "no",
        "the server truncated the prompt of {calls}",
        "Set `window` to the server's real context size, or give the server a larger one.",
    ),
    Trouble(
        "too_long",
        "no",
        "the server rejected {calls} as too long",
        'Set `window` to the server\'s real context size, and `mode` to "trim".',
    ),
    Trouble(
        "over_room",
        "no",
        "{calls} went out over the room",
        'Set `mode` to "trim". If it is, the count was low: give the model its `tokenizer`, or set `ask_provider`.',
    ),
    Trouble(
        "over_ceiling",
        "no",
        "{calls} went out over the ceiling on {sections}",
        'Set `mode` to "trim", or raise the ceiling if that much is needed.',
    ),
    Trouble("refused", "no", "the budget refused {calls} for the size of the {sections} section", _TO_STOP_REFUSALS),
    Trouble(
        "would_refuse",
        "no",
        "enforcing would have refused {calls} for the size of the {sections} section",
        _TO_STOP_REFUSALS,
    ),
    Trouble(
        "uncounted",
        "unknown",
        "{calls} went out uncounted",
        "Give the model a `window`, in the budget or under `models`. The app's warnings name any other cause.",
    ),
    Trouble(
        "maybe_too_long",
        "unknown",
        "the server rejected {calls} as bad requests, perhaps as too long",
        "This log does not say why. If the app's errors speak of length, set `window` to the real context size.",
    ),
)


def verdict(calls: Calls) -> dict[str, Any]:
    """`answer` is `yes`, `no` or `unknown`, with its `reasons`. `text` says both."""
    troubles = [trouble for trouble in TROUBLES if calls.count(trouble.fact)]
    reasons = [trouble.said_of(calls) for trouble in troubles]
    if troubles:
        answer, facts = troubles[0].answer, {each.fact for each in troubles if each.answer == troubles[0].answer}
        is_most = 2 * sum(number for kind, number in calls.kinds if facts & kind.facts) >= calls.count("call")
        usual, rare = ("No", "Not always") if answer == "no" else ("Not known", "Not known for every call")
        text = f"{usual if is_most else rare}: {'; '.join(reasons)}."
        return {"answer": answer, "reasons": reasons, "text": text}
    if not any({"sent", "has_usage"} <= kind.facts for kind, _ in calls.kinds):
        reason = "no call was both counted and answered with its usage"
        return {"answer": "unknown", "reasons": [reason], "text": f"Not known: {reason}."}
    text = "Yes: no call was refused, and none went out over its limits."
    return {"answer": "yes", "reasons": [], "text": text}
