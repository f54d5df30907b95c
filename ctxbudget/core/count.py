"""The size of a request."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, TypeVar

from ctxbudget.core.size import UNBOUNDED, Size

K = TypeVar("K")
Level = Literal["local", "provider", "reconciled"]


@dataclass(frozen=True, slots=True)
class Count:
    """The size of a request's prompt.

    Attributes:
        tokens: The best estimate.
        upper: What the provider's own count should not exceed.
        sections: `tokens` by section. Above the local level, the total is apportioned by the local split.
        level: `local`, `provider` (its count endpoint) or `reconciled` (corrected by usage seen earlier).
        complete: False when the server adds context, or fetches a file, of a size that is not known.
    """

    tokens: int
    upper: int
    sections: dict[str, int]
    level: Level = "local"
    complete: bool = True

    @property
    def lower(self) -> int:
        """The truth is taken to lie no further below the estimate than the bound lies above it."""
        return 2 * self.tokens - self.upper

    @staticmethod
    def of(size: Size, *, complete: bool = True) -> "Count":
        """A local count."""
        return Count(size.tokens, size.upper, size.sections(), complete=complete and not size[UNBOUNDED])

    def corrected(self, tokens: int, upper: int, level: Level, *, held: bool = False, complete: bool = True) -> "Count":
        """This count with a better total. If the server `held` context, what was unseen counts as history."""
        if held and tokens > self.tokens:
            sections = {**self.sections, "history": self.sections["history"] + tokens - self.tokens}
        else:
            sections = apportion(self.sections, tokens)
        return Count(tokens, max(upper, tokens), sections, level, complete)


def apportion(sections: Mapping[K, int], total: int) -> dict[K, int]:
    """Split a total in the proportions of `sections`, so that the shares add up to it exactly."""
    whole = sum(sections.values())
    shares = {name: tokens * total // whole if whole else 0 for name, tokens in sections.items()}
    shares[max(reversed(shares), key=sections.__getitem__)] += total - sum(shares.values())
    return shares
