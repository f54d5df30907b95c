"""What the policies may ask about a conversation's text. They work on sizes, and never see the text itself."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from ctxbudget.core.size import Size
from ctxbudget.policies.digests.search import Match


class Quotation(NamedTuple):
    """A message that is brought back: whole, or only the passage that best matches the question."""

    message: int
    is_whole: bool


class Reader(Protocol):
    """Answers depend only on the messages up to the one that is asked about, so that every replay gets the same."""

    def matches(self, question: int) -> Sequence[Match]:
        """The earlier user and assistant messages that share terms with a message, best first."""

    def passage_size(self, index: int, question: int) -> Size:
        """That of the passage in a message that best matches a later one."""

    def recordable_tokens(self, index: int) -> int:
        """About how much a record could usefully say about a message."""
