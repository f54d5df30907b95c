"""The window over time, in a bounded number of points."""

from datetime import UTC, datetime
from typing import Any

from ctxbudget.core.size import SECTIONS
from ctxbudget.ledger.line import Line

MAX_POINTS = 400
_CALLS, _COMPACTIONS, _REFUSALS, _ROOM, _THRESHOLD, _FIRST_SECTION = range(6)


class Timeline:
    """Sums calls into spans of time, which double in length whenever there are too many."""

    def __init__(self) -> None:
        self._shift = 0
        self._sums: dict[int, list[float]] = {}
        self._peaks: dict[int, int] = {}

    def add(self, line: Line, milliseconds: int, *, cut: bool) -> None:
        """Take in one call. A refused one sent nothing, and is only marked."""
        span = milliseconds >> self._shift
        if (sums := self._sums.get(span)) is None:
            sums = self._sums[span] = [0] * (_FIRST_SECTION + len(SECTIONS))
        sums[_COMPACTIONS] += cut
        sums[_REFUSALS] += line["refusal"] is not None
        if (sent := line["sent"]) and (room := line["room"]):
            sums[_CALLS] += 1
            sums[_ROOM] += room
            sums[_THRESHOLD] += room * line["compact_at"]
            sections = line["sections"]
            for position, name in enumerate(SECTIONS, _FIRST_SECTION):
                if use := sections.get(name):
                    sums[position] += use["actual"] or use["sent"] or 0
            if (size := line["actual"] or sent["tokens"]) > self._peaks.get(span, 0):
                self._peaks[span] = size
        while len(self._sums) > MAX_POINTS:
            self._widen()

    def _widen(self) -> None:
        sums, peaks, self._sums, self._peaks = self._sums, self._peaks, {}, {}
        self._shift += 1
        for span, values in sums.items():
            earlier = self._sums.get(span >> 1)
            self._sums[span >> 1] = [a + b for a, b in zip(earlier, values, strict=True)] if earlier else values
            self._peaks[span >> 1] = max(self._peaks.get(span >> 1, 0), peaks.get(span, 0))

    def points(self) -> list[dict[str, Any]]:
        """Each span that has calls, in order. Sizes are means over its calls, and `peak` is the largest."""
        points = []
        for span, sums in sorted(self._sums.items()):
            calls = sums[_CALLS]
            means = [round(value / calls) if calls else None for value in sums]
            points.append(
                {
                    "time": datetime.fromtimestamp((span << self._shift) / 1000, UTC).isoformat(
                        timespec="milliseconds"
                    ),
                    "calls": calls,
                    "compactions": sums[_COMPACTIONS],
                    "refusals": sums[_REFUSALS],
                    "room": means[_ROOM],
                    "compact_at": means[_THRESHOLD],
                    "peak": self._peaks.get(span) or None,
                    "sections": dict(zip(SECTIONS, means[_FIRST_SECTION:], strict=True)),
                }
            )
        return points
