"""Plan one call with all that is known: the pure plan, moved only as far as truer counts demand."""

import time
from dataclasses import dataclass, field

from ctxbudget.budget.breaks import CacheBreak
from ctxbudget.budget.plan import Plan, hypothetical, make_plan
from ctxbudget.budget.planner import Outgoing, Planner
from ctxbudget.budget.store import Store
from ctxbudget.budget.summaries import Summaries, SummaryCall
from ctxbudget.counters.count import Count
from ctxbudget.counters.learned import Limit, Thread, chain
from ctxbudget.counters.lesson import Lesson
from ctxbudget.counters.provider import Ask, Endpoints
from ctxbudget.counters.reconciled import Knowledge, seals
from ctxbudget.errors import BudgetExceeded
from ctxbudget.formats.rejections import TooLong
from ctxbudget.formats.usage import Reply
from ctxbudget.policies import weights
from ctxbudget.policies.draft import Draft
from ctxbudget.policies.rules import Lean
from ctxbudget.policies.weights import UPPER
from ctxbudget.steps import Job

_MAX_LEANS = 64
_ATTEMPTS = 4
_CUTTABLE = ("retrieval", "tool_results", "history", weights.DIALOGUE)
_BLIND_SHRINK = 0.7
"""How much of a prompt is sent again when the provider says only that it was too long."""


class NeedsHistory(Exception):
    """Asks a seam to have its SDK send the whole conversation, so that it can be checked and cut."""


@dataclass
class Trail:
    """What happened on the way to a plan, for its record. It holds no prompt text.

    Attributes:
        expects: The tokens that should be read from the cache, and the length of the conversation's last reply.
    """

    tags: dict[str, str]
    started: float = field(default_factory=time.time)
    seconds: float = 0
    events: list[str] = field(default_factory=list)
    summaries: list[SummaryCall] = field(default_factory=list)
    cache_break: CacheBreak | None = None
    expects: tuple[int, int | None] = (0, None)
    lesson: Lesson | None = None


@dataclass
class Services:
    """What outlives a call."""

    store: Store
    summaries: Summaries | None
    endpoints: Endpoints = field(default_factory=Endpoints)


class Preflight:
    """The planning of one call, which can be taken up again if the provider rejects it."""

    def __init__(self, planner: Planner, services: Services, trail: Trail, server: str, ask: Ask | None) -> None:
        self.planner, self.services, self.trail, self.counted = planner, services, trail, planner.counted
        self.knowledge = knowledge = Knowledge(self.counted, server, services.store.get_many)
        self.ask = ask if planner.budget.ask_provider != "never" else None
        self.position = len(self.counted.turns)
        self.asked: dict[str, int] = {}
        self.open_error = 0
        if knowledge.limit:
            self._lower_room(knowledge.limit)
        thread = knowledge.own_thread
        self.unbound = tuple(thread.unbound) if thread else ()
        self.leans: tuple[Lean, ...] = ()
        if thread and thread.room == planner.room:
            self.leans = tuple(Lean(*lean) for lean in thread.leans)
        elif knowledge.drift.scale > 1.1:
            self.leans = (Lean(0, int(planner.room / knowledge.drift.scale), 1 / knowledge.drift.scale),)

    def _lower_room(self, limit: Limit) -> None:
        planner, bounds = self.planner, [limit.input_cap]
        if limit.window:
            wanted = self.counted.envelope.max_output or planner.budget.reserved_output
            # A server that does not check the reply's length may be asked for more than its whole window.
            bounds.append(limit.window - (wanted if wanted < limit.window * 0.9 else limit.window // 4))
        if (room := min((bound for bound in bounds if bound), default=planner.room)) < planner.room:
            planner.room, planner.cause = room, "room"

    def run(self) -> Job[Plan]:
        """Make the plan, or raise `BudgetExceeded`."""
        planner, mode = self.planner, self.planner.budget.mode
        if self.counted.envelope.replayable and mode != "observe" and self._near_a_limit():
            raise NeedsHistory
        if planner.edits:
            outgoing, count = yield from self._trim()
            return self._plan(outgoing, count)
        outgoing = planner.outgoing(None)
        enforced = mode == "fail" and not self.counted.envelope.verbatim
        count = yield from self._measure(outgoing, decides=enforced)
        if enforced and (error := planner.violation(count)):
            raise error
        return self._plan(outgoing, count, **(hypothetical(planner) if mode == "observe" else {}))

    def _near_a_limit(self) -> bool:
        """Whether a conversation that the server holds may be about to need a cut. It errs on the early side."""
        planner, counted = self.planner, self.counted
        count, _ = self.knowledge.correct(counted.count, counted.conversation, counted.identities)
        ceilings = [cap for name, cap in planner.ceilings.items() if name in _CUTTABLE]
        nearest = min([planner.room * (1 if counted.envelope.managed else planner.budget.compact_at), *ceilings])
        return not count.complete or count.upper > 0.85 * nearest or bool(planner.over_ceilings(counted.count))

    def _trim(self) -> Job[tuple[Outgoing, Count]]:
        planner = self.planner
        draft = planner.decide(self.leans, self.unbound)
        if self.counted.envelope.resumes and not (draft and draft.overflow):
            outgoing = yield from self._write(draft)
            return outgoing, outgoing.count
        if draft and (room := self._worth_trying(draft)):
            leans = self._leaning(room)
            looser = planner.decide(leans, self.unbound)
            if not (looser and looser.overflow):
                fits = (yield from self._measure(planner.outgoing(looser))).upper <= planner.room
                if fits or (draft.overflow and self.knowledge.measured):
                    draft, self.leans = looser, leans
        return (yield from self._tighten(draft))

    def _worth_trying(self, draft: Draft) -> int | None:
        """A room in local counts that would spare this call its hard cuts or its refusal, if the truth may allow it."""
        overflow, count, room = draft.overflow, self.counted.count, self.planner.room
        if overflow and overflow.name != UPPER:
            return None
        count = Count.of(overflow.weight) if overflow else count
        needed = count.upper + 4 * weights.upper(draft.rules.note) if overflow else draft.strain
        if not needed or not (self._can_ask() or self.knowledge.informed):
            return None
        ratio = self.knowledge.ratio() or 1
        least = needed * ratio * (2 * count.tokens / max(count.upper, 1) - 1)
        if least > room + (needed - count.upper) * bool(overflow):
            return None
        return max(needed, int(room * count.upper / max(count.tokens * ratio, 1))) if overflow else needed

    def _tighten(self, draft: Draft | None) -> Job[tuple[Outgoing, Count]]:
        """Cut deeper until the best count fits too."""
        planner, room = self.planner, self.planner.room
        count = None
        for _ in range(_ATTEMPTS):
            if draft and draft.overflow:
                raise self._refusal(draft, count)
            outgoing = yield from self._write(draft)
            count, local = (yield from self._measure(outgoing)), outgoing.count
            if count.upper > room:
                if self.counted.envelope.managed and self.counted.held:
                    return outgoing, count  # We cannot cut what the server holds, and it has been asked to.
                unseen = max(count.tokens - local.tokens, 0) if self.counted.held else 0
                self.leans = self._leaning(
                    max(int(local.upper * (room - unseen) / max(count.upper - unseen, 1) * 0.98), 0)
                )
                draft = planner.decide(self.leans, self.unbound)
                continue
            if self.counted.held or not any(name in _CUTTABLE for name, _ in planner.over_ceilings(count)):
                return outgoing, count
            leans = self._leaning(ceilings=round(0.98 * local.tokens / count.tokens, 3))
            tighter = planner.decide(leans, self.unbound)
            if leans == self.leans or (tighter and tighter.overflow):
                return outgoing, count  # The split of a total is too rough to refuse on.
            draft, self.leans = tighter, leans
        if count and count.upper <= room:
            return outgoing, count
        raise planner.over_room(count or self.counted.count)

    def _refusal(self, draft: Draft, last: Count | None) -> BudgetExceeded:
        assert draft.overflow
        error = self.planner.refusal(draft.overflow)
        if error.tokens > error.limit:
            return error
        # It is a truer count, and not the local one, that does not fit.
        floor, lean = Count.of(draft.overflow.weight), self.leans[-1]
        if error.cause == "ceiling":
            return BudgetExceeded(
                error.section, int(error.tokens / lean.ceilings) + 1, error.limit, error.remedy, "ceiling"
            )
        if last and self.counted.held:
            return self.planner.over_room(last)
        tokens = max(floor.upper * self.planner.room // max(lean.room, 1), self.planner.room + 1)
        return self.planner.over_room(floor.corrected(tokens, tokens, "reconciled"))

    def _leaning(self, room: int | None = None, ceilings: float | None = None) -> tuple[Lean, ...]:
        """The leans, with other limits from this call on."""
        last = self.leans[-1] if self.leans else Lean(0, self.planner.room)
        lean = Lean(self.position, last.room if room is None else room, ceilings or last.ceilings)
        earlier = tuple(each for each in self.leans if each.position < self.position)
        return (*earlier, lean) if len(earlier) < _MAX_LEANS else (last._replace(position=0), lean)

    def _write(self, draft: Draft | None) -> Job[Outgoing]:
        """A draft as a request, with its summary, and with no reasoning that the last call shows to be invalid."""
        summary = None
        if draft and draft.summary and self.services.summaries:
            summary = yield from self.services.summaries.of(
                self.planner, draft, self.trail.summaries, self.trail.events
            )
        outgoing = self.planner.outgoing(draft, summary)
        if (index := self._first_unbound(outgoing)) is None or (index - 1, self.position) in self.unbound:
            return outgoing
        self.unbound += ((index - 1, self.position),)
        stripped = self.planner.decide(self.leans, self.unbound)
        return outgoing if stripped and stripped.overflow else (yield from self._write(stripped))

    def _first_unbound(self, outgoing: Outgoing) -> int | None:
        """The first message whose reasoning was written after another prefix than it has now."""
        thread = self.knowledge.own_thread
        if not thread or not thread.seals:
            return None
        valid = set(thread.seals)
        for position, checksum in seals(outgoing.conversation)[0].items():
            index = outgoing.sources[position]
            if index is not None and index <= self.knowledge.position and checksum not in valid:
                return index
        return None

    def _can_ask(self) -> bool:
        return self.ask is not None and self.services.endpoints.available(self.knowledge.model_key)

    def _measure(self, outgoing: Outgoing, *, decides: bool = True) -> Job[Count]:
        """The best count of a request. The provider is asked only if its answer could change the decision."""
        local, room, key = outgoing.count, self.planner.room, chain(outgoing.identities)
        count, self.open_error = self.knowledge.correct(local, outgoing.conversation, outgoing.identities)
        in_doubt = not count.complete or 2 * count.tokens - count.upper <= room < count.upper
        wanted = self.planner.budget.ask_provider == "always" or (decides and in_doubt)
        if wanted and key not in self.asked and self.ask and self._can_ask():
            body = self.counted.fmt.count_request(outgoing.request)
            endpoints, events = self.services.endpoints, self.trail.events
            if body and (tokens := (yield from endpoints.count(self.knowledge.model_key, self.ask, body, events))):
                self.asked[key] = tokens
                self.knowledge.measure(local.tokens, tokens)
        if key in self.asked:
            return local.corrected(self.asked[key], self.asked[key], "provider", held=self.counted.held)
        return count

    def _plan(self, outgoing: Outgoing, count: Count, **changes: object) -> Plan:
        planner, trail, requested = self.planner, self.trail, self.planner.requested
        trail.lesson = lesson = self._lesson(outgoing, count)
        if planner.edits and (self.leans or self.unbound or (outgoing.draft and lesson.thread.seals)):
            # The next call needs this even if no usage ever comes back.
            self.services.store.set_many({lesson.thread_key: lesson.thread.write()})
        if thread := self.knowledge.thread:
            extends = thread.cached and self.knowledge.extended(outgoing.identities)
            trail.expects = (thread.actual or 0) if extends else 0, thread.output
        removed = requested.tokens - outgoing.count.tokens
        if not removed and outgoing.draft is None:
            requested = count
        elif count.level != "local":
            ratio = 1 if self.counted.held else count.tokens / max(outgoing.count.tokens, 1)
            tokens = count.tokens + round(removed * ratio)
            upper = count.upper + round((requested.upper - outgoing.count.upper) * ratio)
            requested = requested.corrected(tokens, upper, "reconciled", held=self.counted.held)
        return make_plan(planner, outgoing, before=requested, after=count, trail=trail, **changes)

    def _lesson(self, outgoing: Outgoing, count: Count) -> Lesson:
        counted, knowledge, local = self.counted, self.knowledge, outgoing.count
        thread = Thread(
            head=counted.head.identity.hex(),
            room=self.planner.room,
            sent=len(outgoing.identities),
            digest=chain(outgoing.identities),
            tokens=local.tokens,
            upper=local.upper,
            leans=list(self.leans),
            unbound=list(self.unbound),
            open_error=self.open_error,
        )
        if counted.binds:
            before_each, whole = seals(outgoing.conversation)
            thread.seals = [*before_each.values(), whole]
        return knowledge.lesson(thread, count, outgoing.conversation, outgoing.identities)

    def after_overflow(self, error: TooLong) -> Job[Plan]:
        """Learn from the provider's refusal of the plan, and plan again."""
        assert self.trail.lesson
        planner, knowledge, store, sent = self.planner, self.knowledge, self.services.store, self.trail.lesson.thread
        room, expected = planner.room, self.trail.lesson.expected
        limit = Limit(time=time.time(), window=error.window, input_cap=error.input_cap)
        if (
            not (error.window or error.input_cap or error.in_bytes)
            and expected.complete
            and expected.upper < 1.5 * expected.tokens
        ):
            limit.input_cap = int(expected.upper * _BLIND_SHRINK)
        if limit.window or limit.input_cap:
            self._lower_room(limit)
            store.set_many({knowledge.key("limit"): limit.write()})
        if planner.room != room:
            self.leans = ()
        self.asked.clear()
        if error.tokens:
            store.set_many(self.trail.lesson.learn(Reply(size=error.tokens), store.get_many))
            knowledge.measure(sent.tokens, error.tokens)
        if (error.tokens or expected.upper) <= planner.room:
            # Nothing that was learned explains the error, so our count must be low by an unknown amount.
            self.leans = self._leaning(int(sent.upper * _BLIND_SHRINK))
        outgoing, count = yield from self._tighten(planner.decide(self.leans, self.unbound))
        return self._plan(outgoing, count)

    def after_unbound_thinking(self) -> Job[Plan]:
        """Plan again without any of the signed reasoning so far."""
        self.unbound += ((0, self.position),)
        outgoing, count = yield from self._tighten(self.planner.decide(self.leans, self.unbound))
        return self._plan(outgoing, count)
