"""List a call's cuts for the plan and the log."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from ctxbudget.budget.writing.choice import Choice
from ctxbudget.budget.writing.rewrite import Outgoing, rewrite
from ctxbudget.budget.writing.texts import Texts
from ctxbudget.core.conversation import Conversation
from ctxbudget.core.count import Count, apportion
from ctxbudget.core.cut import Action, Cut, Reason
from ctxbudget.core.size import Size

_ORDER = ("retrieval", "tool_results", "history")


class Change(NamedTuple):
    """One way in which what is sent differs from the conversation.

    Attributes:
        tokens: About how many it took out.
        items: 0 for something that was added in place of cuts.
    """

    kind: tuple[str, Action, Reason]
    message: int
    tokens: int
    items: int = 1


def changes_in(choice: Choice) -> dict[Hashable, Change]:
    """The changes of a call, each under what it changed."""
    messages, cuts, found = choice.prompt.messages, choice.cuts, dict[Hashable, Change]()
    for (index, piece), (action, size, reason, asked) in cuts.edits.items():
        if (action or piece.section == "retrieval") and not choice.prompt.hides(index):
            kind = piece.section if piece.section in _ORDER else "history", action or "dropped", reason
            found[index, piece, asked] = Change(kind, index, piece.size.tokens - size.tokens)
    for index in cuts.unsigned:
        found[index] = Change(
            ("history", "thinking_removed", "prefix_changed"), index, messages[index].traits.thinking.tokens
        )
    for step, reason in ((step, drop.reason) for drop in cuts.drops for step in drop.steps if cuts.has_dropped(step)):
        for index, section in ((index, section) for index in step.own for section in _ORDER):
            if tokens := messages[index].size[section]:
                found[index, section] = Change((section, "dropped", reason), index, tokens)
    for drop in cuts.drops[:1]:
        found[cuts.stand_in, tuple(cuts.carried)] = Change(
            ("history", "dropped", drop.reason), drop.steps[0].start, 0, 0
        )
    return found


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


def list_cuts(
    texts: Texts, outgoing: Outgoing, cuts: list[Cut], before: Choice | None, summary: str | None
) -> tuple[Cut, ...]:
    """The cuts in force. Their tokens add up to what the request has lost, and the new ones to what this call took."""
    choice, request = outgoing.choice, texts.request
    total, removed = _removed(request.count, outgoing.count)
    if choice is None or before is None:
        return _in_order(_measured(cuts, total, removed, 0))
    passages = []
    if before.brought_back and before.brought_back != choice.brought_back:
        passages.append(Change(("history", "dropped", "room"), before.brought_back.question, 0, 0))
    if (brought := choice.brought_back) and brought.host and brought != before.brought_back:
        passages.append(Change(("history", "dropped", "room"), brought.host[0], 0, 0))
    if (is_same := choice.has_cuts_of(before)) and not passages:
        return _in_order(_measured(cuts, total, removed, None))
    now, then = changes_in(choice), changes_in(before)
    if not (new := passages if is_same else _new_changes(now, then) + passages):
        return _in_order(_measured(cuts, total, removed, None))
    # Only the previous prompt as it was written can say exactly what this call has taken from it.
    sent = rewrite(texts, before, summary)
    whole = request.conversation.with_messages(request.messages[: before.prompt.position])
    old_total, old_removed = _removed(Count.of(request.overhead + whole.size), sent.count)
    old = [change for key, change in then.items() if key in now or choice.drops(change.message)]
    old_total = min(old_total, total) if any(change.items for change in old) else 0
    new_removed = {name: tokens - old_removed[name] for name, tokens in removed.items()}
    made = _measured(
        by_kind(new), total - old_total, new_removed, _cache_lost(sent.conversation, outgoing.conversation)
    )
    return _in_order(_measured(by_kind(old), old_total, old_removed, None) + made)


def _new_changes(now: Mapping[Hashable, Change], before: Mapping[Hashable, Change]) -> list[Change]:
    """What was cut, cut further or given back between two calls."""
    made = [change for key, change in now.items() if before.get(key) != change]
    touched = {change.message for change in made}
    undone = [change for key, change in before.items() if key not in now and change.message not in touched]
    return made + [change._replace(tokens=0, items=0) for change in undone]


def _measured(cuts: list[Cut], total: int, removed: Mapping[str, int], cache_lost: int | None) -> list[Cut]:
    """Cuts with their tokens brought to what was taken out, in all and by section. Old ones have no `cache_lost`."""
    sections, exact = {cut.section: max(removed[cut.section], 1) for cut in cuts}, []
    for section, tokens in apportion(sections, total).items() if cuts else ():
        own = apportion({cut: max(cut.tokens, 1) for cut in cuts if cut.section == section}, tokens)
        exact += [replace(cut, tokens=own[cut], new=cache_lost is not None, cache_lost=cache_lost or 0) for cut in own]
    return exact


def _in_order(cuts: Iterable[Cut]) -> tuple[Cut, ...]:
    return tuple(sorted(cuts, key=lambda cut: (_ORDER.index(cut.section), cut.new, cut.first)))


def _removed(whole: Count, cut: Count) -> tuple[int, dict[str, int]]:
    """The tokens that cuts took out, in all and by section."""
    return max(whole.tokens - cut.tokens, 0), {name: n - cut.sections[name] for name, n in whole.sections.items()}


def _cache_lost(earlier: Conversation, later: Conversation) -> int:
    """The tokens of an earlier prompt from the first message on that a later one has changed."""
    pairs = enumerate(zip(earlier.identities, later.identities, strict=False))
    same = next((index for index, (old, new) in pairs if old != new), len(earlier.messages))
    return max(earlier.size.tokens - Size.total(each.size for each in earlier.messages[:same]).tokens, 0)
