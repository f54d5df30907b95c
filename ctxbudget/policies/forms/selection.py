"""Choose the excerpts and names that fit a size."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

from ctxbudget.core import notes
from ctxbudget.core.size import TOKENS, UPPER, Size
from ctxbudget.policies.forms.outline import Excerpt
from ctxbudget.policies.forms.priorities import names_in

T = TypeVar("T")
_MARK = 12
"""Characters that an excerpt costs besides its own, on average, for the mark of the gap beside it."""
_CHARACTERS_PER_TOKEN = 3.4
"""The first guess. Code and names are denser than prose."""
_CAREFUL_ATTEMPTS, _ATTEMPTS = 4, 16
# Each guess aims a little low. Where tokens are spread too unevenly for that to settle, it aims much lower.
_CAREFUL_AIM, _BLUNT_AIM = 0.97, 0.7
_CLOSE_ENOUGH, _NOT_WORTH_AN_ATTEMPT = 1.06, 15
"""A text is full enough within this factor of its size, or within this many tokens."""


def largest_that_fits(
    write: Callable[[float], T], measure: Callable[[T], Size], size: Size, measures: Iterable[str] = (TOKENS, UPPER)
) -> T:
    """The most that can be written within a size or, failing that, the least.

    Args:
        write: Gives a text with about this many characters of content.
    """
    characters, best = size.tokens * _CHARACTERS_PER_TOKEN, None
    for attempt in range(1, _ATTEMPTS + 1):
        if (text := write(characters)) == best:
            break
        found = measure(text)
        share = min(size[name] / found[name] if found[name] else 2 for name in measures)
        if share >= 1:
            best = text
            is_full = share < _CLOSE_ENOUGH or size.tokens - found.tokens < _NOT_WORTH_AN_ATTEMPT
            if is_full or attempt >= _CAREFUL_ATTEMPTS:
                break
        elif best is not None and attempt >= _CAREFUL_ATTEMPTS:
            break
        characters *= min(share, 2) * (_CAREFUL_AIM if attempt < _CAREFUL_ATTEMPTS else _BLUNT_AIM)
    return write(0) if best is None else best


def by_priority(priorities: Mapping[Excerpt, float]) -> list[Excerpt]:
    """The excerpts that are worth showing, best first. Of lines that are the same, that is only the first."""
    firsts: dict[object, Excerpt] = {}
    for excerpt in sorted(filter(priorities.get, priorities), key=priorities.__getitem__, reverse=True):
        firsts.setdefault(excerpt if excerpt.is_head else excerpt.text.strip() or excerpt, excerpt)
    return list(firsts.values())


def choose(
    ranked: list[Excerpt], characters: float, mark: int = _MARK, *, stops: bool = False, beside: Iterable[Excerpt] = ()
) -> tuple[set[Excerpt], float]:
    """The best excerpts that fit, each with all that it needs, and the characters that are left.

    Args:
        stops: The first that does not fit is the end, so that no small ones are picked from beyond it.
        beside: Those that are shown already.
    """
    shown = set(beside)
    for excerpt in ranked:
        if excerpt in shown or (len(excerpt.text) + mark > characters and not stops):
            continue
        together, cost = [excerpt], 0
        shown.add(excerpt)
        for each in together:  # It grows as it is read.
            if each.end:
                cost += len(each.text) + len(each.closing) + mark * bool(each.needs)
            for needed in each.needs:
                if needed not in shown:
                    shown.add(needed)
                    together.append(needed)
        if cost <= characters:
            characters -= cost
            continue
        shown.difference_update(together)
        if stops:
            break
    return shown, characters


def loose_names(names: Iterable[str], beside: str, characters: float = math.inf) -> str:
    """A labelled list of the first names that fit and that a text does not show, or "" if there are none."""
    listed, visible = [], set(names_in(beside, whole=True))
    characters -= len(notes.NAMES)
    for name in names:
        if name not in visible:
            if (characters := characters - len(name) - 2) < 0:
                break
            listed.append(name)
    return "\n" + notes.NAMES.format(", ".join(listed)) if listed else ""
