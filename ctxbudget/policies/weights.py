"""Token counts by section, packed into one integer.

The ladder replays a whole conversation on every call. With the counts packed, adding a message is one
addition, and checking every limit at once is one addition and one mask.
"""

from collections.abc import Mapping

Weight = int

SECTIONS = ("system", "tools", "memory", "retrieval", "tool_results", "history")
DIALOGUE = "dialogue"
"""History and tool results together, for a budget that gives tool results no ceiling of their own."""
TOKENS, UPPER = "tokens", "upper"

_BITS = 48
_MASK = (1 << _BITS) - 1
_SHIFT = {name: _BITS * position for position, name in enumerate((TOKENS, UPPER, *SECTIONS, DIALOGUE))}
_UNIT = {name: 1 | 1 << _SHIFT[name] | (name in ("history", "tool_results")) << _SHIFT[DIALOGUE] for name in SECTIONS}
ALARM = sum(1 << shift + _BITS - 1 for shift in _SHIFT.values())


def weigh(section: str, tokens: int, upper: int) -> Weight:
    """The weight of some tokens in one section."""
    return tokens * _UNIT[section] + (upper << _BITS)


def field(weight: Weight, name: str) -> int:
    """One count of a weight in which none is negative."""
    return weight >> _SHIFT[name] & _MASK


def tokens(weight: Weight) -> int:
    """The estimate."""
    return weight & _MASK


def upper(weight: Weight) -> int:
    """The upper bound."""
    return weight >> _BITS & _MASK


def sections(weight: Weight) -> dict[str, int]:
    """The estimate by section."""
    return {name: weight >> _SHIFT[name] & _MASK for name in SECTIONS}


def moved(weight: Weight, section: str) -> Weight:
    """The same tokens, counted in another section."""
    return weigh(section, tokens(weight), upper(weight))


def bias(caps: Mapping[str, int]) -> int:
    """A number such that `(weight + bias) & ALARM` is non-zero exactly when a count is over its cap."""
    return sum((_MASK >> 1) - min(cap, _MASK >> 1) << _SHIFT[name] for name, cap in caps.items())


def mask(name: str) -> int:
    """The bits of one count."""
    return _MASK << _SHIFT[name]
