"""Figures and names as a report writes them."""

import json
import re
import zlib
from collections.abc import Sequence
from decimal import Decimal

from ctxbudget.core.money import dollars

UNTAGGED = "(untagged)"
CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
"""What a terminal would act on, what breaks a line or turns its direction, and halves of a surrogate pair.

Other characters that leave no ink, such as joiners and wide spaces, are part of how names are spelt.
"""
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


def full_name(value: str | None) -> str:
    """A name from a log, with all that would not show written out."""
    if value is None:
        return UNTAGGED
    has_hidden_spaces = value != value.strip(" ") or "  " in value  # A page would not show those.
    if value in ("", UNTAGGED) or value.startswith('"') or has_hidden_spaces or CONTROLS.search(value):
        value = CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", json.dumps(value, ensure_ascii=False))
    return value


def name(value: str | None) -> str:
    """A name from a log, short enough to show. No two names come out alike."""
    if len(value := full_name(value)) <= _LONGEST_NAME:
        return value
    return f"{value[: _LONGEST_NAME - 2 * _NAME_END]}…{value[-_NAME_END:]} #{zlib.crc32(value.encode()):08x}"
