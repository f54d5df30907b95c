"""What to cut, and what is left of it. Nothing here does I/O or knows the field names of a provider.

Cuts are chosen on sizes alone. Begin with `size.py`, `message.py` and `steps.py` in `core/`, and go on in this order:

rules.py, shares.py  the budget, and how it is shared out
draft.py             a conversation with cuts made in it
working_set.py       what a cut has to spare
rungs.py, ladder.py  what goes first, and how far a cut goes
history.py           the lowest rungs, which drop steps
cutter.py            the cuts of one call
replay.py            the calls of a conversation, each cut in turn
fresh.py             what only the last call decides

`forms/` then writes the text that stands in for each cut, within the size that was set aside for it.

room     the tokens that a prompt may have
floor    the part of a prompt that nothing can cut
space    the room less the floor
measure  what a limit is on: all tokens, their upper bound, one section, or media
step     a user message, or a response of the model with its results
piece    a part of a message that can be cut on its own. The rest of the message is its core
fresh    retrieval that has not been answered yet. All else is settled
digest   what is left of a piece
recap    what is left of dropped steps. Its list of calls heads one result, the host
"""
