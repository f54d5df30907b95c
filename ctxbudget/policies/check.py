"""The check of one call: refuse, meet the hard limits, compact, and give what is left to fresh content."""

from ctxbudget.policies import weights
from ctxbudget.policies.draft import Draft, Entry
from ctxbudget.policies.fitting import choose_chunks, shorten_results
from ctxbudget.policies.ladder import WITH_HISTORY, Ladder
from ctxbudget.policies.rules import Lean, Overflow, Reason, Rules
from ctxbudget.policies.weights import ALARM, TOKENS, UPPER, Weight, field

# Compaction also starts when the upper bound comes this near the room, or a model whose count is very
# uncertain would meet the hard limit first, on every call.
_NEAR = 0.95
_UNCUT = ("system", "tools", "memory")


class Limits:
    """The limits in force at one call, in local counts.

    Attributes:
        caps: The hard limits, by the name of a count. `hard` is their `bias`.
        alarm: The `bias` of those and of the start of compaction.
    """

    def __init__(self, rules: Rules, lean: Lean | None = None) -> None:
        room, share = (lean.room, lean.ceilings) if lean else (rules.room, 1)
        self.caps = {name: cap if name in _UNCUT else int(cap * share) for name, cap in rules.ceilings.items()}
        self.caps[UPPER] = room
        self.soft_room = min(room, rules.room)
        self.near = max(rules.compact_at, _NEAR) * room
        self.hard = self.alarm = weights.bias(self.caps)
        if rules.compacts:
            self.alarm = weights.bias(
                {**self.caps, TOKENS: int(rules.compact_at * self.soft_room), UPPER: int(self.near)}
            )

    def over(self, weight: Weight) -> list[str]:
        """The counts of a weight that are over a hard limit, ceilings first."""
        if not (weight + self.hard) & ALARM:
            return []
        return [name for name, cap in self.caps.items() if field(weight, name) > cap]


def _reason(name: str) -> Reason:
    return "room" if name == UPPER else "ceiling"


class Check:
    """Brings a draft within its limits at one call."""

    def __init__(self, ladder: Ladder, limits: Limits) -> None:
        self.ladder, self.limits = ladder, limits
        self.draft: Draft = ladder.draft
        self.rules = self.draft.rules

    def run(self, *, new_turn: bool) -> None:
        """Make this call's cuts, or set `Draft.overflow`."""
        draft, ladder, limits = self.draft, self.ladder, self.limits
        floor = ladder.floor()
        if over := limits.over(floor):
            draft.overflow = Overflow(over[0], floor)
            return
        self._set_fresh_aside()
        giants = self._shrink_giants(floor)
        self._relieve_all()
        compacted = self.rules.compacts and self._compact()
        self._bring_back_first()
        ladder.loose = 0
        self._fit_fresh(reopen=compacted or new_turn)
        self._relieve_all()  # What stands in for dropped chunks and history takes room too.
        if over := limits.over(draft.weight):
            draft.overflow = Overflow(over[0], draft.weight)
            return
        for reason, entries in giants.items():
            shorten_results(draft, entries, limits.hard, reason)

    def _set_fresh_aside(self) -> None:
        draft = self.draft
        self.ladder.loose = sum([draft.size(*entry) for entry in self.ladder.fresh if draft.action(*entry)])

    def _strained(self, name: str, weight: Weight) -> None:
        if name == UPPER:
            self.draft.strain = max(self.draft.strain or 0, weights.upper(weight))

    def _shrink_giants(self, floor: Weight) -> dict[Reason, list[Entry]]:
        """Hold a result that is too big on its own to a small share, so that no history goes for its sake.

        It grows again at the end, into whatever room is left.
        """
        draft, ladder, limits = self.draft, self.ladder, self.limits
        giants: dict[str, list[Entry]] = {}
        for entry in ladder.newest:
            if draft.action(*entry) and (over := limits.over(floor + draft.size(*entry))):
                giants.setdefault(over[0], []).append(entry)
        grown: dict[Reason, list[Entry]] = {}
        for name, entries in giants.items():
            self._strained(name, draft.weight)
            ladder.cut_retrieval(name, 0, _reason(name))
            ladder.cut_results(name, 0, _reason(name))
            share = (limits.caps[name] - field(floor, name)) // (8 * len(entries))
            shorten_results(draft, entries, limits.hard, _reason(name), share)
            grown.setdefault(_reason(name), []).extend(entries)
            self._set_fresh_aside()
        return grown

    def _depth(self, name: str, aside: Weight) -> float:
        """How far to cut once a hard limit is passed: as deeply as compaction does, so that the cut lasts."""
        cap, spared = self.limits.caps[name], field(aside, name)
        share = self.rules.compact_to / (1 if name == UPPER else self.rules.compact_at)
        return min(spared + share * (cap - spared), cap)

    def _relieve_all(self) -> None:
        for _ in range(2):  # Relieving one limit can add a note to the section of another.
            for name in self.limits.over(self.draft.weight - self.ladder.loose):
                if self.ladder.settled(name) > self.limits.caps[name]:
                    self._relieve(name)

    def _relieve(self, name: str) -> None:
        """Bring the settled content under one hard limit."""
        ladder, cap, reason = self.ladder, self.limits.caps[name], _reason(name)
        self._strained(name, self.draft.weight)
        _, aside = ladder.spared(kept=True)
        ladder.cut_retrieval(name, self._depth(name, aside), reason)
        if ladder.settled(name) <= cap:
            return
        ladder.cut_results(name, self._depth(name, aside), reason)
        kept_fit = ladder.settled(name) <= cap
        ladder.cut_results(name, cap, reason, kept=True)
        fits = ladder.settled(name) <= cap
        if not fits or (name in WITH_HISTORY and (kept_fit or name != UPPER)):
            spared, aside = ladder.spared(kept=fits)
            if not fits or self._worth_a_note(name, aside):
                ladder.cut_history(name, self._depth(name, aside), reason, spared)
        if ladder.settled(name) > cap:
            self._last_resorts(name)

    def _worth_a_note(self, name: str, aside: Weight) -> bool:
        return self.ladder.settled(name) - field(aside, name) > 2 * weights.upper(self.rules.note)

    def _last_resorts(self, name: str) -> None:
        draft, ladder, cap, reason = self.draft, self.ladder, self.limits.caps[name], _reason(name)
        spared = {unit for unit in (ladder.tail, *ladder.asking) if unit}
        if name in WITH_HISTORY:
            draft.reserve_summary(0)
        if ladder.settled(name) > cap:
            # Dropping a first message that is smaller than its note would only take room.
            if (
                ladder.first
                and not draft.drops
                and weights.upper(ladder.core([ladder.first])) <= weights.upper(self.rules.note)
            ):
                spared.add(ladder.first)
            ladder.cut_history(name, cap, reason, spared)
            draft.reserve_summary(0)
        if ladder.settled(name) > cap:
            newest = [e for e in ladder.newest if draft.action(*e) and field(e[1].weight, name)]
            shorten_results(draft, newest, weights.bias({name: cap}) - ladder.loose, reason)
            if ladder.loose:
                self._set_fresh_aside()
        if ladder.settled(name) > cap and ladder.tail and ladder.tail is not ladder.alive[-1]:
            ladder.loose = 0
            ladder.cut_history(name, cap, reason, ladder.asking)
            draft.reserve_summary(0)

    def _compact(self) -> bool:
        """Run the ladder early, if the settled content has passed `compact_at`."""
        ladder, limits, at, to = self.ladder, self.limits, self.rules.compact_at, self.rules.compact_to
        settled = ladder.settled(TOKENS)
        room = min(limits.soft_room, limits.near / at * settled / max(ladder.settled(UPPER), 1))
        if settled <= at * room:
            return False
        spared, aside = ladder.spared(kept=True)
        fixed = weights.tokens(aside)
        # When most of the room is set aside, wait until a cut would be deep enough to last.
        start = max(at * room, fixed + (at + to) / 2 * (room - fixed))
        if settled <= start or fixed >= room:
            return False
        before, target = self.draft.weight, fixed + to * (room - fixed)
        ladder.cut_retrieval(TOKENS, target, "compaction")
        # If old retrieval was enough, the rest stays: otherwise every few turns of it would move the history.
        if ladder.settled(TOKENS) > start:
            ladder.cut_results(TOKENS, target, "compaction")
            if self._worth_a_note(TOKENS, aside):
                ladder.cut_history(TOKENS, target, "compaction", spared)
        return self.draft.weight != before

    def _bring_back_first(self) -> None:
        """The task returns once the content that pushed it out has gone, on a call that is cutting anyway."""
        draft, ladder, first = self.draft, self.ladder, self.ladder.first
        if not first or first not in draft.drops or draft.drops[first][1] == draft.call:
            return
        cutting = next(reversed(draft.drops.values()))[1] == draft.call or any(
            edit.call == draft.call for edits in draft.edits.values() for edit in edits.values()
        )
        restored = draft.weight - ladder.loose + sum(draft.live[first.start : first.end]) + self.rules.note
        if cutting and not (restored + self.limits.alarm) & ALARM:
            draft.restore(first)
            ladder.alive.insert(0, first)

    def _fit_fresh(self, *, reopen: bool) -> None:
        """Give fresh retrieval the room that is left. Unless the choice is reopened, what was dropped stays so."""
        draft, ladder, limits = self.draft, self.ladder, self.limits
        wanted = {
            entry: entry[1].weight if reopen else draft.size(*entry)
            for entry in ladder.fresh
            if (action := draft.action(*entry)) and (reopen or action in ("whole", "shortened"))
        }
        if not wanted:
            return
        more = sum([weight - draft.size(*entry) for entry, weight in wanted.items()])
        over = limits.over(draft.weight + more)
        for name in over:
            self._strained(name, draft.weight + more)
            old = sum([draft.size(*entry) for entry in ladder.old_retrieval if draft.action(*entry)])
            ladder.loose = -more
            ladder.cut_retrieval(name, self._depth(name, draft.weight + more - old), _reason(name))
            ladder.loose = 0
        if over or more:
            choose_chunks(draft, wanted, limits.hard, _reason(over[0] if over else UPPER))
