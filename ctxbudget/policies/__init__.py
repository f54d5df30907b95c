"""What to cut, and what is left of it. Nothing here does I/O or knows the field names of a provider.

Cuts are chosen on sizes alone. `docs/development.md` tells how, and defines the words that these files use. Begin with
`size.py`, `message.py` and `steps.py` in `core/`, and go on in this order:

rules.py, shares.py    the budget, and how it is shared out
prompt.py, intake.py   a conversation at one call, with no cuts
cuts.py                the cuts as a value, and the size of a prompt with them
working_set.py         what a cut has to spare, with `standing.py` for instructions that hold
ladder.py, history.py  the moves that could be made, in order
documents.py           large texts that a chat is about
stand_in.py            what is set aside for dropped steps
cutter.py              how many of those moves one call makes
replay.py              the calls of a conversation, each cut in turn, with `reminders.py` for repeated pins
fresh.py               what only the last call decides

`forms/` then writes the text that stands in for each cut, within the size that was set aside for it. `search/` finds
what a question is about.
"""
