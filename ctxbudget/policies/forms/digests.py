"""What is left of one result, one call's arguments or one long text."""

import itertools
from collections.abc import Callable, Mapping, Sequence

from ctxbudget.core import notes
from ctxbudget.core.size import Size
from ctxbudget.policies.forms import priorities
from ctxbudget.policies.forms.outline import Outline, quoted
from ctxbudget.policies.forms.rows import as_rows
from ctxbudget.policies.forms.selection import by_priority, choose, largest_that_fits, loose_names

Measure = Callable[[str], Size]
_REACH = 8
"""Characters that are read at each end of a text, for each token that may be kept of it."""
_FOR_NAMES = 0.6
"""The share of a digest for names from lines that it leaves out."""
_START_SHARE = 3 / 5
_FOR_MATCHES = 0.7
"""The most of a shortened text that goes to what matches the question."""
_MATCH = 0.5
"""The priority that a match has at least. The first line, the last line and failures have 1."""
_SAMPLE = 4000
"""Characters from which a text's characters per token are judged."""


def result_digest(text: str, fields: tuple[int, str], size: Size, measure: Measure) -> str:
    """A heading that says how large a result was, its outcome, its best lines, and names from the rest.

    Args:
        fields: Its tokens, and `notes.REF` or "".
    """
    text = as_rows(text)
    names = sorted(priorities.names_in(text), key=lambda name: not priorities.is_id(name))
    outline = Outline(text, size.tokens * _REACH)
    outcome = priorities.rank_result(outline)
    priorities.rank_definitions(outline)
    ranked, first = (
        by_priority({each: each.priority for each in outline.excerpts}),
        sum(len(each.text) for each in outcome),
    )

    def write(characters: float) -> str:
        for_names = max(characters - first, 0) * _FOR_NAMES * bool(names)
        shown, left = choose(ranked, characters - for_names)
        is_whole = not outline.root.total and len(text) <= characters
        lines = f"\n{outline.show(shown)}" if shown or (is_whole and text) else ""
        lines += loose_names(names, lines, left + for_names)
        return (notes.RESULT_DIGEST if lines else notes.RESULT).format(*fields) + lines

    return largest_that_fits(write, measure, size)


def arguments_digest(heading: str, arguments: Mapping[str, str], size: Size, measure: Measure) -> str:
    """A heading, and quotations from a call's large arguments."""
    outlines = {name: Outline(text, size.tokens * _REACH, kind="argument") for name, text in arguments.items()}
    for name, outline in outlines.items():
        priorities.rank_written(outline.excerpts, name)
    ranked = by_priority({each: each.priority for outline in outlines.values() for each in outline.excerpts})
    names = priorities.names_in("\n".join(arguments.values()))

    def write(characters: float) -> str:
        shown, left = choose(ranked, characters * (1 - _FOR_NAMES))
        lines = "".join(
            f"\n{name}:\n{quoted(each.show(shown))}" for name, each in outlines.items() if each.root in shown
        )
        return heading + lines + loose_names(names, lines, left + characters * _FOR_NAMES)

    return largest_that_fits(write, measure, size)


def shortened(
    text: str, ref: str, size: Size, measure: Measure, wanted: Sequence[range] = (), *, is_models: bool = False
) -> str:
    """As much as fits of the `wanted` parts of a text, of its start and its end, and of any failures between them."""
    characters = size.tokens * len(text[:_SAMPLE]) / max(measure(text[:_SAMPLE]).tokens, 1) if wanted else 0
    totals = itertools.accumulate(map(len, wanted))
    wanted = [each for each, total in zip(wanted, totals, strict=True) if total - len(each) < characters * _FOR_MATCHES]
    outline = Outline(text, size.tokens * _REACH, wanted, kind="reply" if is_models else "result", divides_words=True)
    leaves = [each for each in outline.excerpts if not each.total]
    for_failures = size.tokens  # In characters, so about a quarter.
    for ordered, share in ((leaves, _START_SHARE), (leaves[::-1], 1 - _START_SHARE)):
        distance = 0
        for excerpt in ordered:
            excerpt.priority = max(excerpt.priority, 1 / (1 + distance / share))
            distance += len(excerpt.text)
    for excerpt in leaves:
        if excerpt.fails and (for_failures := for_failures - len(excerpt.text)) >= 0:
            excerpt.priority = 1
    for excerpt in (each for each in leaves if each.wanted):
        excerpt.priority = max(excerpt.priority, _MATCH + _MATCH / excerpt.wanted)
    ranked = sorted(leaves, key=lambda each: -each.priority)

    def write(characters: float) -> str:
        return outline.show(choose(ranked, characters, mark=0, stops=True)[0], notes.WHY + ref)

    return largest_that_fits(write, measure, size)
