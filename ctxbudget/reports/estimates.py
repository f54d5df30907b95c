"""What each logged call would have cost the other way: whole if it was cut, and cut if it was only observed.

Tokens removed are not money saved. Most of them would have been read from the cache at a fraction of the price, and a
new cut makes the provider take in again what it had cached. So each conversation is followed call by call, to work out
how much of the other prompt would have been read. The cache is taken to work as well as it did on the calls that no cut
disturbed.
"""

import functools
from array import array
from collections.abc import Sequence
from typing import Literal, NamedTuple, get_args

from ctxbudget.config.budget import Budget
from ctxbudget.core.size import NEVER_CUT
from ctxbudget.reports.caching import cache_rule
from ctxbudget.reports.calls import Calls, CallTable
from ctxbudget.reports.entries import DOLLAR
from ctxbudget.reports.facts import CallKind
from ctxbudget.reports.rates import LoggedRates, Rates

Estimate = Literal[
    "saving",  # The dollars by which the whole prompt is dearer than the cut one.
    "has_saving",  # 1 where that could be worked out.
    "past_window",  # 1 where the whole prompt would not have fit the model's window.
    "missed",  # The dollars that reading the previous prompt from the cache would have saved.
]

_SHORTEST_LIFETIME = 5 * 60 * 1000
"""Milliseconds for which every provider keeps a prompt. A longer time is believed once the conversation has shown it:
what other conversations show would give the same calls another saving in another report."""
_INTO_THE_DIALOGUE = 0.25
"""A read that covers this share of the dialogue went past the oldest messages, which is where cuts fall."""
_SHORTEST_DIALOGUE = 500
"""Reads are rounded and the split by section is rough, so less than this does not show whether it was read."""


class _Call(NamedTuple):
    """One call, in the provider's tokens.

    Attributes:
        size: What was sent: `whole` in observe mode, and otherwise `trimmed`.
        removed_before: The part of their difference that is due to earlier calls' cuts.
        lost: What a new cut changes of the previous trimmed prompt.
        new: What the previous call had not sent, or 0 if the log does not say.
        deferred: The part of the difference that is tools, which stand before all else.
        head, dialogue: What is never cut, and the history with its tool results.
    """

    kind: CallKind
    time: int
    size: int
    read: int
    whole: int
    trimmed: int
    removed_before: int
    lost: int
    new: int
    deferred: int
    head: int
    dialogue: int

    @property
    def is_observed(self) -> bool:
        """Whether it went out whole, with its cuts only worked out."""
        return "observed" in self.kind.facts

    @property
    def minimum(self) -> int:
        """The shortest prompt that its model caches."""
        return int(cache_rule(self.kind.model)["minimum"])

    @property
    def largest(self) -> int:
        """The most that could have been sent: the model's window, where that is known."""
        return max(_window(self.kind.model) or self.whole, self.size)

    @property
    def has_breakpoints(self) -> bool:
        """Whether its model caches only where it is asked to, and charges for writing, as Claude does."""
        return "look_back" in cache_rule(self.kind.model)

    @property
    def asks_for_no_cache(self) -> bool:
        """With breakpoints, each long prompt is read or written."""
        return self.has_breakpoints and "uncached" in self.kind.facts and self.size >= self.minimum


@functools.lru_cache(maxsize=256)
def _window(model: str) -> int | None:
    return Budget(reserved_output=0).limits_for(model).longest_prompt


class _Past(NamedTuple):
    """A conversation's last call, and how its cache has done on the calls that no cut disturbed.

    Attributes:
        shortfall: The tokens of the previous prompt that even a hit did not read, such as documents sent only once.
        lifetime: The milliseconds for which its cache is taken to last.
    """

    call: _Call
    hits: int
    chances: int
    shortfall: int
    lifetime: int


def estimate(calls: Calls) -> dict[str, Sequence[float]]:
    """A column for each `Estimate`, given all calls of a table."""
    table, logged, conversations = calls.table, LoggedRates(calls), _Conversations()
    columns = {name: array("d", [0]) * len(calls) for name in get_args(Estimate)}
    for row in calls.having("has_usage").rows:
        call = _read_call(table, row)
        conversation, cut_before, cut_now = (
            table.columns[name][row] for name in ("conversation", "cut_before", "cut_now")
        )
        past = conversations.before(conversation, cut_before)
        read_other_way = _read_if_cut if call.is_observed else conversations.read_if_whole
        other_read = read_other_way(call, past) if call.whole > call.trimmed else None
        reusable = conversations.reusable(call, past)
        conversations.add(conversation, cut_before + cut_now, call, past)
        if (rates := logged.of(row)) is None:
            continue
        premium = (
            logged.write_premium(row, rates) if call.has_breakpoints and not table.columns["cache_write"][row] else 0
        )
        columns["missed"][row] = max(reusable - call.read, 0) * rates.miss
        if call.asks_for_no_cache:
            columns["missed"][row] -= (call.size - reusable) * premium
        elif premium and _is_hit(call, past):  # It had nothing new to write, but a changed prompt would have had.
            rates = rates._replace(fresh=rates.fresh + premium)
        if other_read is not None:
            columns["saving"][row] = _saving(table, row, call, other_read, rates, logged)
            columns["past_window"][row] = call.whole > call.largest
        columns["has_saving"][row] = 1
    return dict(columns)


def _read_call(table: CallTable, row: int) -> _Call:
    columns = table.columns
    kind, size, removed = table.kinds[columns["kind"][row]], columns["size"][row], columns["removed"][row]
    before, now = columns["cut_before"][row], columns["cut_now"][row]
    whole = size if "observed" in kind.facts else size + removed
    return _Call(
        kind=kind,
        time=columns["time"][row],
        size=size,
        read=min(columns["cache_read"][row], size),
        whole=whole,
        trimmed=max(whole - removed, 0),
        removed_before=removed * before // (before + now or 1),
        lost=columns["prefix_lost"][row] * removed // (before + now or 1),  # Scaled as `removed` is.
        new=columns["new"][row],
        deferred=min(max(columns["tools.requested"][row] - columns["tools.sent"][row], 0), removed),
        head=sum([columns[f"{section}.actual"][row] for section in NEVER_CUT]),
        dialogue=columns["history.actual"][row] + columns["tool_results.actual"][row],
    )


def _repeated(call: _Call, past: _Past) -> int:
    """How much of the whole prompt the previous call had too. Older logs show that only by that call's size."""
    return call.whole - call.new if call.new else min(past.call.trimmed + call.removed_before, call.whole)


def _repeated_as_sent(call: _Call, past: _Past) -> int:
    """The same, but for what earlier cuts had taken from both."""
    if not call.new:
        return min(past.call.size, call.size)
    return min(_repeated(call, past) - call.removed_before * (not call.is_observed), call.size)


def _repeated_dialogue(call: _Call, past: _Past) -> int:
    return min(call.dialogue, _repeated_as_sent(call, past) - call.head if call.new else past.call.dialogue)


def _is_hit(call: _Call, past: _Past | None) -> bool:
    """Whether the cache served the conversation, and not just the system prompt and tools."""
    dialogue = max(_repeated_dialogue(call, past), 0) if past else call.dialogue
    return call.read - call.head > _INTO_THE_DIALOGUE * dialogue


def _is_disturbed(call: _Call, past: _Past) -> bool:
    """Whether a call does not show how the cache works: a cut changed its prefix, or that was too short to cache."""
    return bool(call.lost and not call.is_observed) or _repeated_as_sent(call, past) < call.minimum


class _Conversations:
    """The latest calls of each conversation."""

    def __init__(self) -> None:
        self._latest: dict[int, _Past] = {}
        self._by_tokens_cut: dict[tuple[int, int], _Past] = {}
        self._last_to_model: dict[str, _Past] = {}

    def before(self, conversation: int, tokens_cut: int) -> _Past | None:
        """Conversations that open alike may share a name in the log. The tokens cut so far then tell them apart."""
        return self._by_tokens_cut.get((conversation, tokens_cut)) or self._latest.get(conversation)

    def _is_in_time(self, call: _Call, past: _Past) -> bool:
        return call.time - past.call.time <= past.lifetime

    def add(self, conversation: int, tokens_cut: int, call: _Call, past: _Past | None) -> None:
        """Take in what a call shows."""
        hits, chances, shortfall, lifetime = past[1:] if past else (0, 0, 0, _SHORTEST_LIFETIME)
        if past and not _is_disturbed(call, past) and _repeated_dialogue(call, past) >= _SHORTEST_DIALOGUE:
            if _is_hit(call, past):
                hits, shortfall = hits + 1, max(_repeated_as_sent(call, past) - call.read, 0)
                lifetime = max(lifetime, call.time - past.call.time)
            chances += call.time - past.call.time <= lifetime
        self._latest[conversation] = self._last_to_model[call.kind.model] = _Past(
            call, hits, chances, shortfall, lifetime
        )
        if tokens_cut:
            self._by_tokens_cut[conversation, tokens_cut] = self._latest[conversation]

    def reusable(self, call: _Call, past: _Past | None) -> int:
        """The tokens that a working cache would still have held of a call's prompt."""
        other = self._last_to_model.get(call.kind.model)
        if past and self._is_in_time(call, past):
            tokens = _repeated_as_sent(call, past)
        elif other and self._is_in_time(call, other):
            # Conversations share their head. A break shows that this one had a call before, under another name.
            tokens = call.size if "cache_break" in call.kind.facts and not past else call.head
        else:
            tokens = 0
        return tokens if tokens >= call.minimum else 0

    def read_if_whole(self, call: _Call, past: _Past | None) -> float:
        """The tokens that a call would have read from the cache if nothing had ever been cut."""
        is_hit = _is_hit(call, past)
        in_the_head = call.deferred if call.read else 0
        if past is None or not _is_disturbed(call, past):
            return call.read + max(is_hit * (call.removed_before + call.lost), in_the_head)
        if "cache_break" in call.kind.facts:  # The whole prompt would have been read no further.
            return call.read + max(is_hit * call.removed_before, in_the_head)
        if is_hit:
            chance = 1.0
        elif call.asks_for_no_cache or not self._is_in_time(call, past):
            chance = 0.0
        else:
            chance = past.hits / past.chances if past.chances else 1.0
        shared = _repeated(call, past) - past.shortfall
        return call.read + chance * max(shared - call.read, 0) if shared >= call.minimum else call.read


def _read_if_cut(call: _Call, past: _Past | None) -> float:
    """The tokens that an observed call would have read from the cache if the budget had been enforced."""
    read = call.read - call.removed_before - call.lost if _is_hit(call, past) else call.read
    if call.lost and call.has_breakpoints:  # Only the breakpoint after the head still matches.
        read = 0
    read = min(max(read, min(call.read, call.head)), call.trimmed)
    return read if read >= call.minimum else 0


def _saving(table: CallTable, row: int, call: _Call, other_read: float, rates: Rates, logged: LoggedRates) -> float:
    other_size = call.trimmed if call.is_observed else min(call.whole, call.largest)
    if other_size < call.whole and not call.is_observed:  # What would not have fit is taken off what was read.
        other_read = max(other_read - (call.whole - other_size), 0)
    reply = (table.columns["cost.output"][row] + table.columns["cost.reasoning"][row]) / DOLLAR
    paid = call.size * rates.fresh - call.read * rates.miss + reply
    if call.kind.just_loaded is not None:  # With all its tools, the model would not have needed this call.
        return -paid
    other = (other_size * rates.fresh - min(other_read, other_size) * rates.miss) * logged.tier_factor(
        row, "input", other_size, rates
    )
    other += reply * logged.tier_factor(row, "output", other_size, rates)
    return paid - other if call.is_observed else other - paid
