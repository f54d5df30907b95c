"""Keep track of the prefixes behind which signed reasoning was written.

The replay knows what its own cuts invalidate. This catches the rest: a budget that has changed, or a late summary.
If the provider still rejects a signature, `Planning.mend` removes all reasoning so far, and the call is sent again.

What a cut must respect, also behind a Chat endpoint:
- Claude 5.5 and later, and Fable 5.1 (but not Mythos 5.1): thinking after a cut is removed, and that before it stays.
- Older Claude with manual thinking: the response that opened the current turn stays.
- OpenAI: a response's reasoning, calls and outputs go together. A call that outlives its reasoning loses its `id`,
  and one that must have an `id` does not outlive it.
- Gemini: parallel responses stay together. A signed call that loses an argument gets the signature that Google's
  validator skips, and no other signed part is changed.
"""

from ctxbudget.budget.fitting.calibration import Calibration
from ctxbudget.budget.writing.rewrite import Outgoing
from ctxbudget.counters.local import CountedRequest


def first_invalid_thinking(request: CountedRequest, outgoing: Outgoing, calibration: Calibration) -> int | None:
    """The index of the first message whose reasoning was written after another prefix than it has now."""
    previous, conversation = calibration.previous_with_same_tools(request), outgoing.conversation
    if not previous or not previous.prefixes:
        return None
    valid, checksums = set(previous.prefixes), conversation.signed_prefixes()
    for position, index in enumerate(outgoing.sources):
        if (
            position in checksums
            and checksums[position] not in valid
            and index
            and index <= calibration.previous_length
        ):
            return index
    return None
