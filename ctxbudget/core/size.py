"""Token counts by section, and limits on them."""

from collections.abc import Iterable, Mapping
from typing import final

SECTIONS = ("system", "tools", "memory", "retrieval", "tool_results", "history")
NEVER_CUT = ("system", "tools", "memory")

# A "measure" is the name of a section, or one of these.
TOKENS = "tokens"
"""The estimate of the whole."""
UPPER = "upper"
"""The upper bound of the whole."""
DIALOGUE = "dialogue"
"""History and tool results together, for a budget that gives tool results no ceiling of their own."""
# These describe attachments, and are no part of the whole.
MEDIA, MEDIA_BYTES = "media", "media_bytes"
"""How many images and pages there are, and the bytes of all inline media in base64."""
IMAGES, LARGE_IMAGES, DOCUMENTS, FILE_BYTES = "images", "large_images", "documents", "file_bytes"
"""Images alone, those over LARGE_SIDE pixels, Converse's documents, and the decoded bytes of all that is no image."""
LARGE_SIDE = 2000
CAPPED = (MEDIA, MEDIA_BYTES, IMAGES, DOCUMENTS, FILE_BYTES)
"""Those that `media_caps.toml` may limit."""
AUDIO = "audio"
"""Tokens of audio at most, which may have a price of their own."""
GUESSED = "guessed"
"""The part of the upper bound that is an allowance for media that cannot be measured."""
UNBOUNDED = "unbounded"
"""The part of the estimate that stands for such media where it could be of any length."""
_OF_MEDIA = (*CAPPED, LARGE_IMAGES, AUDIO, GUESSED, UNBOUNDED)

# The measures share one integer, so that adding a message to a conversation is one addition, and checking every
# limit is one more. Nothing outside this module knows that.
_BITS = 48
_MASK = (1 << _BITS) - 1
_LARGEST = _MASK >> 1
_SHIFT = {name: _BITS * position for position, name in enumerate((TOKENS, UPPER, *SECTIONS, DIALOGUE, *_OF_MEDIA))}
_ONE_TOKEN = {
    name: 1 | 1 << _SHIFT[name] | (name in ("history", "tool_results")) << _SHIFT[DIALOGUE] for name in SECTIONS
}
_TOP_BITS = sum(1 << shift + _BITS - 1 for shift in _SHIFT.values())


@final
class Size:
    """An immutable number of tokens in every measure. `Size()` is nothing.

    A difference may be negative in some measure. It can then be added to another size, but not read.

    >>> size = Size.of("history", 90, 100) + Size.of("system", 10, 12)
    >>> size.tokens, size.upper, size["history"]
    (100, 112, 90)
    """

    __slots__ = ("_packed",)

    def __init__(self, _packed: int = 0) -> None:
        self._packed = _packed

    @staticmethod
    def of(section: str, tokens: int, upper: int) -> "Size":
        """Some tokens in one section, and their upper bound."""
        return Size(tokens * _ONE_TOKEN[section] + (upper << _BITS))

    @staticmethod
    def of_media(amounts: Mapping[str, float]) -> "Size":
        """Amounts in the measures that describe attachments."""
        return Size(sum(round(amount) << _SHIFT[name] for name, amount in amounts.items()))

    @staticmethod
    def total(sizes: Iterable["Size"]) -> "Size":
        """The sum of sizes."""
        return Size(sum([size._packed for size in sizes]))

    @property
    def tokens(self) -> int:
        """The estimate."""
        return self._packed & _MASK

    @property
    def upper(self) -> int:
        """The upper bound."""
        return self._packed >> _BITS & _MASK

    def sections(self) -> dict[str, int]:
        """The estimate by section."""
        return {name: self._packed >> _SHIFT[name] & _MASK for name in SECTIONS}

    def moved_to(self, section: str) -> "Size":
        """The same tokens, counted in another section."""
        return Size.of(section, self.tokens, self.upper) + Size(self._packed >> _SHIFT[MEDIA] << _SHIFT[MEDIA])

    def shrunk_to(self, section: str, tokens: int) -> "Size":
        """The size of a part of the same text: its upper bound is in the same proportion."""
        return Size.of(section, tokens, max(int(self.upper * (tokens / max(self.tokens, 1))), tokens))

    def __getitem__(self, measure: str) -> int:
        return self._packed >> _SHIFT[measure] & _MASK

    def __add__(self, other: "Size") -> "Size":
        return Size(self._packed + other._packed)

    def __sub__(self, other: "Size") -> "Size":
        return Size(self._packed - other._packed)

    def __neg__(self) -> "Size":
        return Size(-self._packed)

    def __mul__(self, times: int) -> "Size":
        return Size(self._packed * times)

    def __bool__(self) -> bool:
        return self._packed != 0

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Size) and self._packed == other._packed

    def __hash__(self) -> int:
        return hash(self._packed)

    def __repr__(self) -> str:
        return f"Size({', '.join(f'{name}={self[name]}' for name in _SHIFT if self[name])})"


NOTHING = Size()


@final
class Caps:
    """The most that some measures may be."""

    __slots__ = ("_caps", "_headroom")

    def __init__(self, caps: Mapping[str, int]) -> None:
        self._caps = dict(caps)
        # Added to a size, this carries into the top bit of exactly the measures that are over.
        self._headroom = sum(_LARGEST - min(cap, _LARGEST) << _SHIFT[name] for name, cap in caps.items())

    def allow(self, size: Size) -> bool:
        """Whether a size is within every cap."""
        return not (size._packed + self._headroom) & _TOP_BITS

    def passed_by(self, size: Size) -> list[str]:
        """The measures in which a size is over, in the order that the caps were given."""
        return [] if self.allow(size) else [name for name, cap in self._caps.items() if size[name] > cap]

    def __getitem__(self, measure: str) -> int:
        return self._caps[measure]

    def __contains__(self, measure: str) -> bool:
        return measure in self._caps
