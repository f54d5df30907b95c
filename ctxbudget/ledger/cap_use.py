"""How much of a cap is used."""

from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal

from ctxbudget.config.caps import Period, Unit
from ctxbudget.core.money import dollars
from ctxbudget.ledger.line import CapLine


@dataclass(frozen=True, slots=True)
class CapUse:
    """One allowance under a cap, such as one tenant's dollars for today. Amounts are dollars, tokens or calls.

    Attributes:
        owner: The tags whose calls share it. None stands for calls without that tag. `key` is a fingerprint.
        reserved: What calls under way may still spend.
        resets: None if it never does.
    """

    unit: Unit
    per: str | None
    period: Period | None
    owner: dict[str, str | None]
    limit: Decimal | int
    spent: Decimal | int
    reserved: Decimal | int
    resets: datetime | None

    @property
    def name(self) -> str:
        """That of its cap, such as `cost per tenant per day`."""
        return " per ".join(filter(None, (self.unit, self.per, self.period)))

    @property
    def left(self) -> Decimal | int:
        """What is neither spent nor reserved."""
        return max(self.limit - self.spent - self.reserved, 0)

    @property
    def share(self) -> float:
        """That of the limit which is spent."""
        return float(self.spent / self.limit) if self.limit else 1

    @property
    def whose(self) -> str:
        """Its owner in words."""
        tags = [f"no {tag}" if value is None else f"{tag} {value!r}" for tag, value in self.owner.items()]
        return f"calls with {' and '.join(tags)}" if tags else "all calls"

    def written(self, amount: Decimal | int) -> str:
        """An amount in its unit, for people."""
        return f"${dollars(round(Decimal(amount), 6))}" if self.unit == "cost" else f"{amount:,}"

    def to_json(self) -> CapLine:
        """As it is logged."""
        return {
            "name": self.name,
            "unit": self.unit,
            "owner": self.owner,
            "limit": dollars(Decimal(self.limit)),
            "spent": dollars(Decimal(self.spent)),
            "left": dollars(Decimal(self.left)),
            "resets": self.resets.isoformat() if self.resets else None,
        }
