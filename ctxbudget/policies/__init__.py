"""What to cut, and what is left of it. Nothing here does I/O or knows the field names of a provider.

Cuts are chosen on sizes alone. To read how, go in this order:

draft.py        a conversation with cuts made in it
working_set.py  what a cut has to spare
ladder.py       what goes first, and how far a cut goes
cutter.py       the cuts of one call
replay.py       the calls of a conversation, each cut in turn
fresh.py        what only the last call decides

`forms/` then writes the text that stands in for each cut, within the size that was set aside for it.
"""
