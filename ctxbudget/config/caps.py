"""A cap on many calls, as a budget states it, and the calendar that resets it."""

import zoneinfo
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Annotated, Literal, Self

from pydantic import Field, StrictStr, field_validator, model_validator

from ctxbudget.config.fields import WHOLE, Table

Period = Literal["hour", "day", "week", "month"]
Unit = Literal["cost", "tokens", "calls"]
PER_KEY = "key"
"""As `per`, it stands for the caller's credential, and never for a tag."""

# Both keep a counter within the 64 bits that the stores have for it.
_Count = Annotated[int, Field(strict=True, ge=0, le=10**15), WHOLE]
_Dollars = Annotated[Decimal, Field(ge=0, le=10**9)]


class Cap(Table):
    """The most that many calls may spend together."""

    per: Annotated[StrictStr, Field(min_length=1)] | None = None
    """A tag, each of whose values gets this much, or "key" for the caller's credential. Left out, all calls."""
    period: Period | None = None
    """When it resets, by the calendar. A week begins on Monday. Left out, it never does."""
    timezone: StrictStr = "UTC"
    """That of the calendar, such as "Asia/Tokyo"."""
    max_cost: _Dollars | None = None
    """Dollars."""
    max_tokens: _Count | None = None
    """Of prompts and replies together, cached or not."""
    max_calls: _Count | None = None

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, name: str) -> str:
        try:
            return name if name == "UTC" else zoneinfo.ZoneInfo(name).key
        except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
            raise ValueError(f'{name!r:.60} is not known. Use an IANA name, such as "Asia/Tokyo".') from None

    @model_validator(mode="after")
    def _has_a_limit(self) -> Self:
        if not self.limits:
            raise ValueError("a cap needs max_cost, max_tokens or max_calls.")
        return self

    @property
    def limits(self) -> dict[Unit, Decimal | int]:
        """Those that are set."""
        stated: dict[Unit, Decimal | int | None] = {
            "cost": self.max_cost,
            "tokens": self.max_tokens,
            "calls": self.max_calls,
        }
        return {unit: limit for unit, limit in stated.items() if limit is not None}

    @property
    def within(self) -> dict[str, str]:
        """The tag that a call must have to count, if any."""
        return {}

    def next_reset(self, now: float) -> datetime | None:
        """The end of the period that a Unix time is in."""
        if self.period is None:
            return None
        local = datetime.fromtimestamp(now, UTC if self.timezone == "UTC" else zoneinfo.ZoneInfo(self.timezone))
        if self.period == "hour":  # Added in UTC, as a local hour may be skipped or repeated.
            return local.replace(minute=0, second=0, microsecond=0).astimezone(UTC) + timedelta(hours=1)
        midnight = local.replace(hour=0, minute=0, second=0, microsecond=0, fold=0)
        if self.period == "month":
            return (midnight.replace(day=1) + timedelta(days=31)).replace(day=1).astimezone(UTC)
        return (midnight + timedelta(days=1 if self.period == "day" else 7 - local.weekday())).astimezone(UTC)


class _CapOfATag(Cap):
    tag: tuple[str, str]

    @property
    def within(self) -> dict[str, str]:
        return dict([self.tag])


def caps_laid_over(general: Sequence[Cap], own: Sequence[Cap], tag: tuple[str, str] | None = None) -> list[Cap]:
    """Some caps with those of a tag, or of an override, over them.

    Each of their limits takes the place of a general one in the same unit with the same `per` and `period`, and goes
    on with its counter. So a tenant can be given more than the others, but no way around a cap on all calls.
    A tag's other caps count only that tag's calls.
    """
    zones, laid = {(cap.per, cap.period): cap.timezone for cap in general}, []
    for cap in own:
        keys = cap.model_dump(exclude_unset=True) | {"per": cap.per or (tag and tag[0])}
        if zone := zones.get((keys["per"], cap.period)):
            laid.append(Cap.model_validate({"timezone": zone} | keys))
        else:
            laid.append(_CapOfATag.model_validate(keys | {"tag": tag}) if tag else cap)
    replaced = {(cap.per, cap.period, unit) for cap in laid for unit in cap.limits}
    kept = (
        cap.model_copy(update={f"max_{unit}": None for unit in cap.limits if (cap.per, cap.period, unit) in replaced})
        for cap in general
    )
    return [*(cap for cap in kept if cap.limits), *laid]
