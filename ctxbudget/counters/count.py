"""The size of a request."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from ctxbudget.policies import weights

Level = Literal["local", "provider", "reconciled"]


@dataclass(frozen=True, slots=True)
class Count:
    """The size of a request's prompt.

    Attributes:
        tokens: The best estimate.
        upper: What the provider's own count should not exceed.
        sections: `tokens` by section. Above the local level, the total is apportioned by the local split.
        level: `local`, `provider` (its count endpoint) or `reconciled` (corrected by usage seen earlier).
        complete: False when the server adds context of a size that is not known, which no figure here includes.
    """

    tokens: int
    upper: int
    sections: dict[str, int]
    level: Level = "local"
    complete: bool = True

    @staticmethod
    def of(weight: weights.Weight, *, complete: bool = True) -> "Count":
        """A local count."""
        return Count(weights.tokens(weight), weights.upper(weight), weights.sections(weight), complete=complete)

    def corrected(self, tokens: int, upper: int, level: Level, *, held: bool = False) -> "Count":
        """This count with a better total. If the server `held` context, what was unseen counts as history."""
        if held and tokens > self.tokens:
            sections = {**self.sections, "history": self.sections["history"] + tokens - self.tokens}
        else:
            sections = apportion(self.sections, tokens)
        return Count(tokens, max(upper, tokens), sections, level)


def apportion(sections: Mapping[str, int], total: int) -> dict[str, int]:
    """Split a total in the proportions of `sections`, so that the shares add up to it exactly."""
    whole = sum(sections.values())
    shares = {name: tokens * total // whole if whole else 0 for name, tokens in sections.items()}
    shares[max(sections, key=sections.__getitem__) if whole else "history"] += total - sum(shares.values())
    return shares
