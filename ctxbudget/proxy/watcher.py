"""Tell whoever started the proxy what its clients will not: agents put their own words in place of a refusal."""

import asyncio
import time
from collections.abc import Callable, Hashable

_QUIET_SECONDS = 60
"""A refusal of one kind is not printed again for this long. Agents retry."""
_FIRST_CALL_SECONDS = 10


class Watcher:
    """Says what is wrong, while there is time to stop.

    Attributes:
        calls: How many model calls have begun.
    """

    def __init__(self, say: Callable[[str], None]) -> None:
        self._say, self.calls = say, 0
        self._quiet_until: dict[Hashable, float] = {}

    def refused(self, kind: Hashable, error: Exception) -> None:
        """Give the cause of a refusal, and its remedy."""
        self._say_once_a_while(kind, f"refused a call. {error}")

    def passed_unbudgeted(self, reason: str) -> None:
        """Say that a model call went through as it was."""
        self._say_once_a_while(reason, f"a model call went through with no budget, since {reason}.")

    def _say_once_a_while(self, kind: Hashable, text: str) -> None:
        if (now := time.monotonic()) >= self._quiet_until.get(kind, now):
            self._quiet_until = {each: until for each, until in self._quiet_until.items() if until > now}
            self._quiet_until[kind] = now + _QUIET_SECONDS
            self._say(text)

    async def expect_a_call(self) -> None:
        """Say so if none has come after a little while."""
        await asyncio.sleep(_FIRST_CALL_SECONDS)
        if not self.calls:
            self._say(
                f"no model call has come through in {_FIRST_CALL_SECONDS} seconds. If the command has made one, it has "
                "no budget: it takes its address from its own settings. Point those at `ctxbudget serve`."
            )
