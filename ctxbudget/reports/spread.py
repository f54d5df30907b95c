"""Percentiles of millions of values in little memory."""

import math


class Spread:
    """Counts whole numbers, rounding large ones down to eleven bits. Percentiles are within 0.1%."""

    __slots__ = ("_counts", "count", "most")

    def __init__(self) -> None:
        self._counts: dict[int, int] = {}
        self.count = self.most = 0

    def add(self, value: int) -> None:
        """Take in a value of zero or more."""
        self.count += 1
        if value > self.most:
            self.most = value
        if value > 2047:
            shift = value.bit_length() - 11
            value = value >> shift << shift
        self._counts[value] = self._counts.get(value, 0) + 1

    def percentile(self, percent: float) -> int:
        """The value that this share of all values do not exceed. 0 if there are none."""
        left = math.ceil(self.count * percent / 100)
        if left >= self.count:
            return self.most
        return next(value for value in sorted(self._counts) if (left := left - self._counts[value]) <= 0)
