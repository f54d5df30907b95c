"""How the space is shared out at a cut.

The space is the room, or the history's ceiling, less all that cannot be cut. The shares were chosen with
`benchmarks/keeping.py`.
"""

RECENT = 0.12
"""For the newest results, and those before them that `keep_tool_results` spares."""
NEWEST, OVERSIZED = 2 / 3, 1 / 6
"""The newest step is oversized if it takes more than NEWEST. It can then push out history only for OVERSIZED, and
beyond that gets what is free."""
WORKING_SET = 0.4
"""For all that the agent is working from."""
STANDING, STANDING_FROM_TOOLS = 0.6, 0.2
"""For the working set and all that stands together, and for the part of that which tools returned."""
TASK = 0.8
"""For the task, when a message that may be the agent's own has come in the middle of it."""
WORDS = 1 / 3
"""For what the person wrote among the messages that have been dropped. An earlier message that is larger than this
on its own is a paste, and is shortened before any history is dropped."""
OF_A_PASTE, OF_LONG_WORDS = 1 / 2, 1 / 4
"""A paste is cut to OF_A_PASTE of the share of WORDS, and a long message to OF_LONG_WORDS of its length."""
RECAP, LEAST_RECAP = 0.95, 0.2
"""Of what a cut leaves beside the spared steps, for the recap of dropped ones. The person's words come first."""
RECAP_OF_WORK, RECAP_OF_TALK = 0.9, 0.15
"""The most that the recap takes of a dropped step with tools or of the report after it, and of other replies."""
HOST = 1 / 8
"""The most for the core of the last step with a result, which stays so that the recap has a result to head."""
RESULT_DIGEST = 0.33, 0.06
ARGUMENTS_DIGEST = 0.3, 0.08
"""The share of the original that a digest may take, and that of the space. What the model wrote itself is far more
likely to be needed again than what it only saw."""
FRESH, MOST_FOR_RETRIEVAL = 0.4, 0.7
"""Of the room. History makes way for the current question's chunks up to their ceiling or, with none, up to FRESH. With
what the question brings back, it leaves no more than MOST_FOR_RETRIEVAL."""
PINS = 0.5
"""Of the room, for pinned text and memory in earlier user messages. A user can type those markers, so without a
limit they could have every later call refused."""
SUPERSEDED_MEMORY = 1 / 16
"""For memory that a later message has replaced. That too may only have been typed, so the earlier does not just go."""
