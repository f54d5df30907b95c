"""How the space is shared out at a cut.

The space is the room, or the history's ceiling, less all that cannot be cut. The shares were chosen with
`benchmarks/keeping.py`, whose figures move little when any one of them is changed by half.
"""

WORDS = 1 / 3
"""For what the person wrote among the messages that have been dropped. An earlier message that is larger than this
on its own is a paste, and is shortened before any history is dropped."""
RECORD = 0.75
"""Of what a cut leaves of the space, for the record of dropped calls. The person's words come first."""
LEAST_RECORD = 0.1
RESULT_DIGEST = 0.15, 0.04
ARGUMENTS_DIGEST = 0.3, 0.08
"""The share of the original that a digest may take, and that of the space. What the model wrote itself is far more
likely to be needed again than what it only saw."""
KEPT_RESULTS = 0.15
"""For the results that `keep_tool_results` spares, with their calls and with the newest."""
KEPT_ARGUMENTS = 0.25
"""For the latest large arguments, which stay whole for as long as their calls stay."""
PROTECTED = 0.5
"""Of the room, for pinned text and memory in earlier user messages. A user can type those markers, so without a
limit they could have every later call refused."""
SUPERSEDED_MEMORY = 1 / 16
"""For memory that a later message has replaced. That too may only have been typed, so the earlier does not just go."""

CALLS_TO_REPAY, DEEPEST = 26, 0.2
"""A cut writes what it leaves to the cache again, and later calls repay that by reading less. A conversation is
expected to go on in proportion to its length so far, so after N calls a cut leaves at most N / (N + CALLS_TO_REPAY) of
the space, but no less than DEEPEST."""
WORTH_A_DROP = 0.1
"""History is dropped ahead of need only if that frees this share of the space."""
