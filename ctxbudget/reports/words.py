"""Figures and names as a report writes them."""

import json
import zlib
from collections.abc import Sequence
from decimal import Decimal

from ctxbudget.core.money import dollars

UNTAGGED = "(untagged)"
_LONGEST_NAME, _NAME_END = 60, 16
_ESTIMATE_PLACES = 6


def percent(share: float | None) -> str:
    """A share, or a dash where it is not known."""
    return "-" if share is None else f"{share:.1%}"


def money(amount: str | Decimal | None) -> str:
    """Dollars, with enough digits to show a small amount."""
    if amount is None:
        return "unknown"
    value = Decimal(amount)
    return f"${value:,.{2 if value >= 10 or not value else 4 if value >= Decimal('0.01') else 6}f}"


def estimated(amount: float) -> str:
    """Dollars that were worked out and not billed, as decimal text for JSON."""
    return dollars(Decimal(f"{amount:.{_ESTIMATE_PLACES}f}") + 0)  # Adding turns -0 into 0.


def listed(items: Sequence[str]) -> str:
    """A list within a sentence."""
    return " and ".join(filter(None, (", ".join(items[:-1]), items[-1])))


def name(value: str | None) -> str:
    """A name from a log, short enough to show. No two names come out alike."""
    if value is None:
        return UNTAGGED
    if value in ("", UNTAGGED) or value.startswith('"') or value != " ".join(value.split()) or not value.isprintable():
        value = json.dumps(value, ensure_ascii=not value.isprintable())
    if len(value) <= _LONGEST_NAME:
        return value
    return f"{value[: _LONGEST_NAME - 2 * _NAME_END]}…{value[-_NAME_END:]} #{zlib.crc32(value.encode()):08x}"
