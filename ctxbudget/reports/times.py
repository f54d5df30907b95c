"""Times as logs have them, as numbers, and as people read them."""

from datetime import UTC, datetime, timedelta

_EPOCH, _MILLISECOND = datetime.fromtimestamp(0, UTC), timedelta(milliseconds=1)


def milliseconds(time: str) -> int:
    """Since 1970, for a time in any RFC 3339 form. Raises ValueError or OverflowError if there is no such time."""
    if time[17:19] == "60":  # A leap second, which Python does not have.
        time = f"{time[:17]}59{time[19:]}"
    return (datetime.fromisoformat(time.upper()).astimezone(UTC) - _EPOCH) // _MILLISECOND


def iso(time: int) -> str:
    """Milliseconds since 1970 as RFC 3339, in UTC."""
    return (_EPOCH + time * _MILLISECOND).isoformat(timespec="milliseconds")


def minute(time: str) -> str:
    """What `iso` gave, to the minute."""
    return time[:16].replace("T", " ")
