"""Labels for metrics. Callers choose tags and name models, and each new value would be a series for good."""

from collections.abc import Iterable

from ctxbudget.core.errors import InvalidBudget
from ctxbudget.ledger.record import CallRecord

OTHER = "(other)"
MOST_MODELS, MOST_VALUES, MOST_COMBINATIONS = 50, 200, 1000
_LONGEST_VALUE = 128


class Labels:
    """Gives each call its model and chosen tags, with OTHER for those that come after the bounds are reached."""

    def __init__(self, tags: Iterable[str]) -> None:
        if isinstance(tags, str):
            raise InvalidBudget(f"tags: give a list of names, such as [{tags!r}].")
        self.tags = tuple(dict.fromkeys(tags))
        self._models: set[str] = set()
        self._values: dict[str, set[str]] = {tag: set() for tag in self.tags}
        self._combinations: set[tuple[str, ...]] = set()

    def model(self, name: str, *, is_real: bool = True) -> str:
        """A model's label. One that no server has taken gets none of its own, so that typos use up nothing."""
        return _admitted(name, self._models, MOST_MODELS if is_real else 0)

    def of(self, record: CallRecord) -> tuple[str, ...]:
        """The model, and then the value of each tag. One that the call lacks is ""."""
        is_real = record.status in ("ok", "abandoned") or bool(
            record.budget.limits_for(record.model).window and record.status == "refused"
        )
        values = (_admitted(record.tags.get(tag, ""), self._values[tag], MOST_VALUES) for tag in self.tags)
        labels = (self.model(record.model, is_real=is_real), *values)
        if len(self._combinations) < MOST_COMBINATIONS:
            self._combinations.add(labels)
        return labels if labels in self._combinations else (labels[0], *[OTHER] * len(self.tags))


def _admitted(value: str, known: set[str], most: int) -> str:
    if len(known) < most and 0 < len(value) <= _LONGEST_VALUE:
        known.add(value)
    return value.encode(errors="replace").decode() if value in known or not value else OTHER
