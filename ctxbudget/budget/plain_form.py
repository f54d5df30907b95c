"""The plainest form of a request that keeps to its budget. The safety net sends it when a server rejects our usual one.

Chunks and steps go whole, and one note says so. User messages that this brings together become one, since some servers
want turns to alternate. Nothing is digested, recapped, summarized or brought back, and the only tool that is added is
the loader of deferred ones. It shares none of the ladder's code, so that a fault there cannot be here as well.
"""

import math
from collections import deque
from collections.abc import Iterator

from ctxbudget.budget.fitting.calibration import Calibration
from ctxbudget.budget.fitting.limits import Limits, limits_for, with_reply_limit
from ctxbudget.budget.fitting.result import Fit
from ctxbudget.budget.writing.arrange import without_citations
from ctxbudget.budget.writing.deferral import with_deferred_tools
from ctxbudget.budget.writing.messages import MessageWriter
from ctxbudget.budget.writing.rewrite import rewrite
from ctxbudget.budget.writing.texts import Texts
from ctxbudget.budget.writing.tickets import without_tickets
from ctxbudget.config.budget import Budget
from ctxbudget.core import notes
from ctxbudget.core.authorship import NOT_A_QUESTION
from ctxbudget.core.cut import Cut
from ctxbudget.core.message import Placed
from ctxbudget.core.parts import JSON
from ctxbudget.core.size import NOTHING, UPPER, Caps, Size
from ctxbudget.core.steps import Step, StepReader
from ctxbudget.counters.local import CountedRequest
from ctxbudget.counters.media_caps import media_caps
from ctxbudget.formats.base import Sourced
from ctxbudget.ledger.diff import Rewrite
from ctxbudget.policies import shares
from ctxbudget.policies.cuts import Edit

_SHARES_OF_THE_LIMITS = (1, 0.9, 0.75, 0.6, 0.4)
"""Cuts are chosen on local counts. Each of these is tried in turn, until the best count fits too."""
_NOTE = Size.of("history", 40, 50)
"""At most what the note takes, with the frame of a message."""


def fit_plainly(request: CountedRequest, budget: Budget, calibration: Calibration) -> Fit | None:
    """A request as the caller made it, in the plain form. None if that cannot fit."""
    request = with_deferred_tools(with_reply_limit(request, budget), budget, may_be_native=False)
    if request.conversation.has_tickets:
        request = request.with_items(list(map(without_tickets, request.items)), budget)
    limits = limits_for(request, budget, calibration.limits)
    for share in _SHARES_OF_THE_LIMITS:
        fitted = _written(_Choice(request, limits, share), limits, calibration)
        if fitted.size.count.upper <= limits.room and not limits.over_ceilings(fitted.outgoing.count):
            return fitted
    return None


class _Choice:
    """What goes from one request.

    Attributes:
        dropped: The indexes of the messages that go.
        chunks: The retrieved chunks that go.
        pins: The pinned text and memory that stays, wherever its message is.
    """

    def __init__(self, request: CountedRequest, limits: Limits, share: float) -> None:
        self.request, self._budget, self._room = request, limits.budget, int(limits.room * share)
        self._steps = list(StepReader().read(request.conversation))
        self._sizes = [message.size for message in request.messages]
        self.dropped: set[int] = set()
        self.chunks: set[Placed] = set()
        expiries = [each for due in request.conversation.expiries.values() for each in due]
        for expiry in expiries:
            self._sizes[expiry.message] += expiry.change
        repeated = {(each.message, each.piece) for each in expiries}
        self.pins = [each for each in self._pieces("pinned", "memory") if each not in repeated]

        caps = media_caps(request, self._budget.known_as(request.model))
        self._caps = caps | {name: int(cap * share) for name, cap in limits.ceilings.items()} | {UPPER: self._room}
        self._size = request.overhead + request.conversation.size
        self._start = self._caps | {UPPER: int(self._room * self._budget.compact_at)}
        if not Caps(self._start).allow(self._size):
            self._choose()

    def _choose(self) -> None:
        """Old retrieval goes, then steps. The newest retrieval gets the room that is left, the best first."""
        self._size += _NOTE
        asked_at, chunks = self._request_start(), self._pieces("chunk")
        for index, chunk in chunks:
            self._sizes[index] -= chunk.size
            self._size -= chunk.size
        self.chunks.update(chunks)
        for index, pin in self.pins:
            self._sizes[index] -= pin.size
        self._drop_steps(self._spared(asked_at))
        is_system = [message.role == "system" for message in self.request.messages]
        fresh = [(index, chunk) for index, chunk in chunks if index >= asked_at or is_system[index]]
        for index, chunk in sorted(fresh, key=lambda each: math.inf if each[1].score is None else -each[1].score):
            if index not in self.dropped and Caps(self._caps).allow(self._size + chunk.size):
                self._size += chunk.size
                self.chunks.remove((index, chunk))

    def _pieces(self, *kinds: str) -> list[Placed]:
        indexes = (index for step in self._steps for index in step.indexes)
        pieces = ((index, piece) for index in indexes for piece in self.request.messages[index].pieces)
        return [(index, each) for index, piece in pieces for each in (piece, *piece.chunks) if each.kind in kinds]

    def _request_start(self) -> int:
        """The first of the person's newest run of messages."""
        start, messages = 0, self.request.messages
        for step in reversed(self._steps):
            if step.kind == "user" and (start or messages[step.start].appearance not in NOT_A_QUESTION):
                start = step.start
            elif start and step.kind == "model":
                break
        return start

    def _spared(self, asked_at: int) -> set[Step]:
        """The request, the newest response and the one that opens its turn, and all that the server or budget needs."""
        messages, since = self.request.messages, [step for step in self._steps if step.start >= asked_at]
        responses = [step for step in since if step.kind == "model"]
        opener = [step for step in responses[:1] if messages[step.start].traits.thinking]
        with_words = [
            step
            for step in responses
            if any(messages[n].role == "results" and messages[n].has_words for n in step.indexes)
        ]
        spared = {*responses[-1:], *opener, *with_words[-1:], *(step for step in since if step.kind == "user")}
        for step in self._steps:
            is_needed = any(use.is_open or use.call.name in self._budget.protected_tools for use in step.uses)
            if step.kind == "fixed" or step.locked or is_needed:
                spared.add(step)
        return spared.union(*(step.tied for step in spared))

    def _drop_steps(self, spared: set[Step]) -> None:
        """What has to go is rounded up to whole strides, so that the cut stays put and the cache holds."""
        targets, depth = {}, 1 - self._budget.compact_to / self._budget.compact_at
        for name, start in self._start.items():
            stride = max(int(start * depth), 1)
            targets[name] = self._size[name] - stride * math.ceil(max(self._size[name] - start, 0) / stride)
        for together, is_last_resort in self._in_order(spared):
            indexes = [
                n for step in together for n in step.indexes if self.request.messages[n].role not in ("system", "fixed")
            ]
            saved = Size.total(self._sizes[index] for index in indexes)
            if any(saved[name] for name in Caps(self._caps if is_last_resort else targets).passed_by(self._size)):
                self._size -= saved
                self.dropped.update(indexes)

    def _in_order(self, spared: set[Step]) -> Iterator[tuple[list[Step], bool]]:
        """The model's steps, oldest first, and the person's once they outgrow their share.

        The rest of the person's follow, with True: they go only to meet a hard limit.
        """
        first, passed, tokens = list[Step](), deque[Step](), 0
        for step in (each for each in self._steps if each not in spared):
            if step.kind == "model":
                if step is (together := step.tied or [step])[-1]:
                    yield together, False
            elif not first:
                first.append(step)
            else:
                passed.append(step)
                tokens += self._sizes[step.start].tokens
                while tokens > self._room * shares.WORDS:
                    tokens -= self._sizes[passed[0].start].tokens
                    yield [passed.popleft()], False
        yield from (([step], True) for step in (*passed, *first))


def _written(choice: _Choice, limits: Limits, calibration: Calibration) -> Fit:
    request, budget = choice.request, limits.budget
    is_cut = bool(choice.dropped or choice.chunks)
    # Signed reasoning stands behind a prefix that is now gone, be that only the recall tool.
    placed = _kept(
        choice, without_thinking=request.binds_thinking and (is_cut or budget.offer_recall or budget.defer_tools)
    )
    if is_cut:
        placed = request.fmt.repair(request.items, _joined(choice.request, _with_note(choice, placed)))
    cut = request.with_items([item for _, item in placed], budget)
    cut = without_citations(cut, budget) if is_cut else cut  # A source that goes would move the positions of the rest.
    outgoing = rewrite(Texts(cut), None)
    size = calibration.sizes.correct(cut, outgoing.count, outgoing.conversation)
    places = [index - 1 for index in (*choice.dropped, *(index for index, _ in choice.chunks))]
    lost = {name: tokens - outgoing.count.sections[name] for name, tokens in request.count.sections.items()}
    cuts = tuple(
        Cut(name, "dropped", "room", lost[name], _items_in(choice, name), min(places), max(places), new=False)
        for name in ("retrieval", "tool_results", "history")
        if is_cut and lost[name] > 0
    )
    diff = Rewrite(request.fmt.api, request.items, outgoing.items, [index for index, _ in placed]) if cuts else None
    return Fit(cut, limits, outgoing, size, cuts, rewrite=diff)


def _items_in(choice: _Choice, section: str) -> int:
    """How many chunks or messages of a section go."""
    messages = sum(bool(choice.request.messages[index].size[section]) for index in choice.dropped)
    return max(len(choice.chunks), messages) if section == "retrieval" else messages


def _kept(choice: _Choice, *, without_thinking: bool) -> list[Sourced]:
    """The messages that stay, without the chunks that go. They keep their markers until they have been counted."""
    texts, placed = Texts(choice.request, for_storing=True), list[Sourced]()
    for index, (item, message) in enumerate(zip(choice.request.items, choice.request.messages, strict=True)):
        pieces = (each for piece in message.pieces for each in (piece, *piece.chunks))
        edits = {each: Edit("dropped", NOTHING, "room") for each in pieces if (index, each) in choice.chunks}
        if index not in choice.dropped:
            is_edited = edits or (without_thinking and message.traits.thinking)
            edited = (
                MessageWriter(texts, index).message(edits, {}, without_thinking=without_thinking) if is_edited else item
            )
            placed.append((index, edited))
    return placed


def _with_note(choice: _Choice, placed: list[Sourced]) -> list[Sourced]:
    """With the note after the opening message. It carries the pins of the messages that go."""
    request, fmt, texts = choice.request, choice.request.fmt, Texts(choice.request, for_storing=True)
    carried = [MessageWriter(texts, index).carried(pin, None) for index, pin in choice.pins if index in choice.dropped]
    note = fmt.note("\n\n".join([notes.PLAIN, *carried]))
    roles = [request.messages[index or 0].role for index, _ in placed]
    dialogue = (n for n, (index, _) in enumerate(placed) if (index or 0) >= request.conversation.start)
    first = next((n for n in dialogue if roles[n] not in ("system", "fixed")), len(placed))
    place = first + (roles[first : first + 1] in (["user"], ["results"]))
    return [*placed[:place], (None, note), *placed[place:]]


def _joined(request: CountedRequest, placed: list[Sourced]) -> list[Sourced]:
    """With no two user messages side by side that were not so before."""
    fmt, roles = request.fmt, ["user" if index is None else request.messages[index].role for index, _ in placed]
    runs: list[tuple[int | None, list[JSON]]] = []
    for position, (index, item) in enumerate(placed):
        were_apart = position and (index is None or placed[position - 1][0] != index - 1)
        follows_user = were_apart and (roles[position - 1] == "user" or runs[-1][1][-1].get("role") == "user")
        if follows_user and roles[position] == "user" and fmt.can_join(runs[-1][1][-1], item):
            runs[-1] = index or runs[-1][0], runs[-1][1]
            runs[-1][1].append(item)
        else:
            runs.append((index, [item]))
    return [(index, fmt.joined(items) if items[1:] else items[0]) for index, items in runs]
