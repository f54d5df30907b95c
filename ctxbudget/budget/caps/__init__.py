"""Limits on many calls together. Read `allowances`, `charges`, `meter` and `reservations`, in that order."""
