"""List a draft's cuts for the plan and the log."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from ctxbudget.core.count import apportion
from ctxbudget.core.cut import Action, Cut, Reason
from ctxbudget.policies.draft import Draft

_ORDER = ("retrieval", "tool_results", "history")


class Change(NamedTuple):
    """One way in which a draft differs from its conversation.

    Attributes:
        tokens: About how many it took out.
        items: 0 for something that was added in place of cuts.
    """

    kind: tuple[str, Action, Reason]
    message: int
    tokens: int
    items: int = 1


def changes_in(draft: Draft) -> dict[Hashable, Change]:
    """All of them, each under what it changed. Two drafts with the same changes are written alike."""
    found: dict[Hashable, Change] = {}
    for placed, (action, size, reason) in draft.edits.items():
        index, piece = placed
        if (index not in draft.gone or placed in draft.lasting) and (action or piece.section == "retrieval"):
            kind = "history" if placed in draft.demoted else piece.section, action or "dropped", reason
            found[placed] = Change(kind, index, piece.size.tokens - size.tokens)
    for index in draft.unsigned - draft.gone:
        tokens = draft.messages[index].traits.thinking.tokens
        found[index] = Change(("history", "thinking_removed", "prefix_changed"), index, tokens)
    for step, reason in draft.dropped.items():
        for index in filter(draft.dropped_messages.__contains__, step.indexes):
            for section in _ORDER:
                if tokens := draft.messages[index].size[section]:
                    found[index, section] = Change((section, "dropped", reason), index, tokens)
    if draft.dropped:
        first, reason = next(iter(draft.dropped.items()))
        carried = [placed for placed in draft.lasting if placed[0] in draft.gone]
        notes = draft.recap, draft.summary, draft.host, *carried
        found[notes] = Change(("history", "dropped", reason), first.start, 0, 0)
    return found


def new_changes(now: Mapping[Hashable, Change], before: Mapping[Hashable, Change]) -> list[Change]:
    """What was cut, cut further or given back between two calls."""
    made = [change for key, change in now.items() if before.get(key) != change]
    touched = {change.message for change in made}
    undone = [change for key, change in before.items() if key not in now and change.message not in touched]
    return made + [change._replace(tokens=0, items=0) for change in undone]


def by_kind(changes: Iterable[Change]) -> list[Cut]:
    """Changes added up by kind. Notes that were added count only if nothing was taken out."""
    kinds: dict[tuple[str, Action, Reason], list[Change]] = defaultdict(list)
    for change in changes:
        kinds[change.kind].append(change)
    cuts = []
    for kind, own in kinds.items():
        counted = [each for each in own if each.items]
        # Message 0 is the top-level system prompt, which is not in the caller's list.
        places = [each.message - 1 for each in counted or own]
        cuts.append(Cut(*kind, sum(each.tokens for each in own), len(counted), min(places), max(places), False))
    return [cut for cut in cuts if cut.count] or cuts


def measured(cuts: list[Cut], total: int, removed: Mapping[str, int], cache_lost: int | None) -> list[Cut]:
    """Cuts with their tokens brought to what was really taken out, in all and by section.

    Args:
        cache_lost: None if they are not new.
    """
    sections, exact = {cut.section: max(removed[cut.section], 1) for cut in cuts}, []
    for section, tokens in apportion(sections, total).items() if cuts else ():
        for cut, share in apportion(
            {cut: max(cut.tokens, 1) for cut in cuts if cut.section == section}, tokens
        ).items():
            exact.append(replace(cut, tokens=share, new=cache_lost is not None, cache_lost=cache_lost or 0))
    return exact


def in_order(cuts: Iterable[Cut]) -> tuple[Cut, ...]:
    """In the order of the ladder."""
    return tuple(sorted(cuts, key=lambda cut: (_ORDER.index(cut.section), cut.new, cut.first)))
