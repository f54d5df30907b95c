"""What every reducer provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from typing import ClassVar, NamedTuple

from ctxbudget.core.cut import Action
from ctxbudget.core.message import Piece
from ctxbudget.core.size import Size
from ctxbudget.policies.rules import Rules


class Original(NamedTuple):
    """A piece with its text.

    Attributes:
        measure: Gives the size of any other text in its place.
        ref: `notes.REF` for it, or "" if the request has no recall tool.
        used: The names that the model or the person used between it and its cut.
        label: The names of the arguments that it holds.
    """

    piece: Piece
    text: str
    measure: Callable[[str], Size]
    ref: str
    used: Collection[str]
    label: str = ""


class Reducer(ABC):
    """Says how much is left of a piece once it is cut, and later writes that.

    The two are apart because cuts are decided on sizes alone, and text is written only for those that are sent.

    Attributes:
        action: What its cut is called in a plan.
    """

    action: ClassVar[Action]

    @abstractmethod
    def least(self, piece: Piece, rules: Rules) -> Size:
        """The smallest that the piece can become."""

    def reduced(self, piece: Piece, rules: Rules, space: float) -> Size:
        """What it becomes when it is old, given the space that `shares.py` divides."""
        return self.least(piece, rules)

    @abstractmethod
    def write(self, original: Original, size: Size) -> str:
        """The text, within a size, that takes the piece's place. With none, the piece is taken out."""
