"""Check ctxbudget against a real server, with a few small calls of made-up text.

`samples.py` writes the conversations, `probes.py` finds the budget under which each shows one form, `examination.py`
sends them through a wrapped client from `sdks.py`, and judges what comes back.
"""
