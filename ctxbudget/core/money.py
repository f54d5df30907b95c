"""Amounts of money as text."""

from decimal import Decimal


def dollars(value: Decimal) -> str:
    """An amount as plain digits, with no exponent and no trailing zeros."""
    return format(value.normalize(), "f")
