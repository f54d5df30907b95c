"""Add up text and fitted terms into an estimate and its upper bound."""

from collections.abc import Iterable

from ctxbudget.core.size import NOTHING, Size
from ctxbudget.counters.profile import Profile


class Tally:
    """A running count.

    A term is a name for something that the provider writes into the prompt. `scripts/fit_frames.py` fits its size
    from recorded usage. Terms under `bound.` add only to the upper bound.

    Attributes:
        slack: How far the upper bound is above `tokens`, besides the model's margin on every token.
        media: What describes the attachments.
    """

    def __init__(self, profile: Profile) -> None:
        self.profile = profile
        self.tokens = self.slack = 0.0
        self.media = NOTHING
        self._margin = 1 + profile.terms.get("bound.token", 0) + profile.extra_margin
        self._counted: dict[str, tuple[float, float]] = {}

    def take(self, section: str) -> Size:
        """What was added since the last take."""
        tokens, upper = max(round(self.tokens), 0), round(self.tokens * self._margin + self.slack)
        self.tokens = self.slack = 0.0
        size = Size.of(section, tokens, max(tokens, upper))
        if self.media:
            size, self.media = size + self.media, NOTHING
        return size

    def add(self, term: str, times: float = 1) -> None:
        """Add a fitted term."""
        self.tokens += self.profile.terms.get(term, 0) * times

    def bound(self, term: str, times: float = 1) -> None:
        """Add a fitted allowance."""
        self.slack += self.profile.terms.get(term, 0) * times

    def text(self, text: str) -> float:
        """Add text, and give its size."""
        if not text:
            return 0
        tokens, slack = self._counted.get(text) or self.profile.text(text)
        self.tokens += tokens
        self.slack += slack
        return tokens

    def scaled(self, term: str, text: str) -> float:
        """Add text of which the provider reads a fitted share, and give its size."""
        if not text:
            return 0
        if text not in self._counted:
            self._counted[text] = self.profile.text(text)
        self.add(term, tokens := self._counted[text][0])
        return tokens

    def count_ahead(self, texts: Iterable[str]) -> None:
        """Count texts that are about to be added. In one go that is far quicker than between other work."""
        self._counted = {text: self.profile.text(text) for text in set(texts)}
