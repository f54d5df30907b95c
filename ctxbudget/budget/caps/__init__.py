"""Limits on many calls together. Read `allowances`, `charges`, `meter` and `reservations`, in that order.

Cap          what the budget states, such as $50 per tenant per day
Allowance    one owner's part of that in one period, such as Acme's today. It names a counter in the store
Balance      what that counter holds. `CapUse` is the same in dollars, for people
Charge       what a request counts for, in every unit
Claim        what a request asks of one counter. A `Reservation` is all its claims
"""
