"""Whether the budget is holding, and if not, why."""

from typing import Any, Literal, NamedTuple

from ctxbudget.core.notes import counted
from ctxbudget.reports.calls import Calls
from ctxbudget.reports.facts import CallKind, Fact
from ctxbudget.reports.words import listed, name


class Trouble(NamedTuple):
    """Something that calls ran into, what it means for the verdict, and what to do about it.

    Attributes:
        reason: With `{calls}` for their number and `{causes}` for what was too large.
    """

    fact: Fact
    answer: Literal["no", "unknown"]
    reason: str
    remedy: str

    def said_of(self, calls: Calls) -> str:
        """The reason, for those of some calls that ran into it."""
        causes = {_cause(kind, self.fact) for kind, _ in calls.kinds if self.fact in kind.facts}
        return self.reason.format(calls=counted(calls.count(self.fact), "call"), causes=listed(sorted(causes)))


def _cause(kind: CallKind, fact: Fact) -> str:
    if fact == "over_ceiling" or not kind.refusal:
        return name(kind.over_ceiling)
    section, limit = kind.refusal
    return _OTHER_CAUSES.get(limit, f"the size of the {name(section)} section")


_OTHER_CAUSES = {
    "max_cost": "a cost above max_cost",
    "price_cliff": "passing the price cliff",
    "cap": "reaching a cap",
    "max_repeats": "reaching max_repeats",
    "store": "want of a store in which to check caps",
}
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
        "too_long_at_first",
        "no",
        "the server rejected {calls} as too long until cut further",
        "Set `window` to the server's real context size, so that no call has to be sent twice.",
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
        "{calls} went out over the ceiling on {causes}",
        'Set `mode` to "trim", or raise the ceiling if that much is needed.',
    ),
    Trouble("refused", "no", "the budget refused {calls} for {causes}", _TO_STOP_REFUSALS),
    Trouble(
        "would_refuse",
        "no",
        "enforcing would have refused {calls} for {causes}",
        _TO_STOP_REFUSALS,
    ),
    Trouble(
        "uncounted",
        "unknown",
        "{calls} went out uncounted",
        "The events say why. Give an unknown model a `window`, and use routes that the proxy can read.",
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
    found, observed, total = _verdict(calls), calls.count("observed"), calls.count("call")
    if observed:
        which = (
            "All calls were"
            if observed == total
            else f"{observed:,} of {counted(total, 'call')} {'was' if observed == 1 else 'were'}"
        )
        found["text"] += f" {which} in observe mode, which enforces nothing."
    return found


def _verdict(calls: Calls) -> dict[str, Any]:
    if calls and not calls.count("call"):
        reason = "this model only wrote summaries, to which no budget applies"
        return {"answer": "unknown", "reasons": [reason], "text": f"Not known: {reason}."}
    troubles = [trouble for trouble in TROUBLES if calls.count(trouble.fact)]
    reasons = [trouble.said_of(calls) for trouble in troubles]
    if troubles:
        answer, facts = troubles[0].answer, {each.fact for each in troubles if each.answer == troubles[0].answer}
        is_most = 2 * sum(number for kind, number in calls.kinds if facts & kind.facts) >= calls.count("call")
        usual, rare = ("No", "Not always") if answer == "no" else ("Not known", "Not known for every call")
        text = f"{usual if is_most else rare}: {'; '.join(reasons)}."
        return {"answer": answer, "reasons": reasons, "text": text}
    checked = sum(number for kind, number in calls.kinds if {"sent", "has_usage"} <= kind.facts)
    if 2 * checked <= calls.count("call"):  # Some failures and dropped streams are usual, and show nothing.
        reason = f"{checked:,} of {counted(calls.count('call'), 'call')} had both a count and the server's usage"
        return {"answer": "unknown", "reasons": [reason], "text": f"Not known: {reason}."}
    text = "Yes: no call was refused, and none went out over its limits."
    if summaries := calls.count("client_summary"):
        text = f"{text[:-1]} but {counted(summaries, 'call')} in which a client had its own history summarized."
    return {"answer": "yes", "reasons": [], "text": text}
