"""Find the budget for a call's tags quickly."""

import functools
from collections.abc import Mapping

from ctxbudget.config.budget import Budget

_COMBINATIONS_KEPT = 4096


class BudgetsByTag:
    """A budget, and what it comes to for each combination of tags. To work that out takes longer than a call may."""

    def __init__(self, whole: Budget) -> None:
        self.whole = whole
        self._matching = functools.lru_cache(_COMBINATIONS_KEPT)(lambda tags: whole.for_tags(dict(tags)))

    def of(self, tags: Mapping[str, str]) -> Budget:
        """That of a call with these tags."""
        return self._matching(self.whole.matching(tags)) if self.whole.tags else self.whole
