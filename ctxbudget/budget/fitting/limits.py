"""What a budget allows one request, and the errors for what it does not."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from ctxbudget.budget.writing.deferral import why_tools_are_not_deferred
from ctxbudget.config.budget import Budget
from ctxbudget.config.catalog import listed_window
from ctxbudget.core.count import Count
from ctxbudget.core.errors import BudgetExceeded, InvalidBudget
from ctxbudget.core.size import AUDIO, DIALOGUE, NEVER_CUT, Size
from ctxbudget.counters.head import sizes_by_server, sizes_by_tool
from ctxbudget.counters.learned import LearnedLimit
from ctxbudget.counters.local import CountedRequest
from ctxbudget.formats.output_limit import output_limit_name
from ctxbudget.ledger.forecast import Terms, lifetimes_of

_SHRINK = {
    "system": "Shorten the system prompt or the pinned text",
    "tools": "Send fewer or smaller tool definitions",
    "memory": "Shorten the memory() text",
    "retrieval": "Retrieve less",
    "tool_results": "Return less from the newest or the protected tools",
    "history": "Shorten the newest user message or its attachments, or mark documents in it with retrieval()",
}
_TOOLS_NAMED = 3
_SERVER_HOLDS = (
    "The server holds most of this conversation, which cannot be cut from here. Have the server compact it, or send "
    "the whole history in place of a reference such as `previous_response_id`"
)
_RAISE = {
    "room": "make room with a larger `window`, or a smaller `reserved_output` and maximum output",
    "max_cost": "allow for it with a higher `max_cost`, or set a small enough maximum output in the request",
    "price_cliff": "turn off `stay_under_price_cliff`",
}
# A server that does not check the reply's length may be asked for nearly all of its window, or more.
# Such a figure says nothing about the reply, for which a fixed share is then kept.
_UNCHECKED_REPLY, _ASSUMED_REPLY = 0.9, 0.25
_SUMMARY_OF_ROOM, _SUMMARY_OF_LIMIT = 10, 5
"""A summary takes at most a tenth of the usual room, and a fifth of any limit that holds it."""
_RECALL_OF_ROOM, _RECALL_FACTOR = 5, 20
"""By default `recall_tokens` is this factor times the root of the room that system and tools leave, and at most a fifth
of that. It is paid for at each question, and a larger room needs fewer passages for its size."""
_SHORTEST_REPLY, _LONGEST_REPLY = 16, 128_000
"""The lowest limit that OpenAI takes, and the most that a model writes when it is given none."""
_SUMMARY_BOUND = 1.25
"""Its upper bound may be this many times its estimate."""


@dataclass(frozen=True)
class Limits:
    """A budget as it applies to one request.

    Attributes:
        room: The tokens that the prompt may have, and `cause` what set that.
        ceilings: By measure. With none for tool results, that of history is under DIALOGUE.
        summary: The most that a summary may add to the plain note.
        recall_tokens: The most that a new question may bring back.
        request: Which a remedy may have to describe.
    """

    budget: Budget
    room: int
    cause: str
    ceilings: dict[str, int]
    summary: Size
    recall_tokens: int
    terms: Terms
    request: CountedRequest = field(compare=False)

    @property
    def history_ceiling(self) -> int | None:
        """Whether or not tool results count against it."""
        return self.ceilings.get("history", self.ceilings.get(DIALOGUE))

    def over_ceilings(self, count: Count) -> list[tuple[str, int]]:
        """The measures in which a count passes its ceiling, each with its tokens."""
        sizes = {**count.sections, DIALOGUE: count.sections["history"] + count.sections["tool_results"]}
        return [(name, sizes[name]) for name, cap in self.ceilings.items() if sizes[name] > cap]

    def violation(self, request: CountedRequest, best: Count) -> BudgetExceeded | None:
        """The error for a request as it stands, if it is over a hard limit."""
        sections, messages = dict(request.count.sections), request.messages
        newest = request.conversation.newest_user_message
        # A user can type pins and memory, and must not have every later call refused by doing so.
        expired = {(each.message, each.piece) for due in request.conversation.expiries.values() for each in due}
        for index in (
            index for index in request.conversation.marked if index < newest and messages[index].role != "system"
        ):
            for piece in messages[index].pieces:
                if piece.kind in ("pinned", "memory") and (index, piece) not in expired:
                    sections[piece.section] -= piece.size.tokens
                    sections["history"] += piece.size.tokens
        if over := self.over_ceilings(replace(request.count, sections=sections)):
            return self.ceiling_error(*over[0])
        return self.room_error(best) if best.upper > self.room else None

    def room_error(self, count: Count) -> BudgetExceeded:
        """The error for a count that is over the room."""
        section = max(count.sections, key=count.sections.__getitem__)
        if self.request.held and section == "history":
            return BudgetExceeded(
                section, count.upper, self.room, f"{_SERVER_HOLDS}, or {_RAISE[self.cause]}.", self.cause
            )
        return BudgetExceeded(section, count.upper, self.room, self._remedy(section, _RAISE[self.cause]), self.cause)

    def unmeasured_file_error(self) -> BudgetExceeded | None:
        """The error for a file of unknown length, if one that filled the model's window would pass `max_cost`."""
        model = self.request.model
        most, quote = largest_prompt(model, self.budget), self.terms.quote(model, self.budget)
        if not (quote and self.budget.max_cost) or (worst := quote.worst(most)) <= self.budget.max_cost:
            return None
        remedy = (
            "A file that is given by URL or id, or that cannot be read, could fill the model's whole window. "
            f"Send it inline so that it can be measured, or raise `max_cost` to {math.ceil(worst * 100) / 100:g}."
        )
        return BudgetExceeded("history", most, quote.affordable(self.budget.max_cost, most), remedy, "max_cost")

    def ceiling_error(self, measure: str, tokens: int) -> BudgetExceeded:
        """The error for a section that is over its ceiling."""
        section = "history" if measure == DIALOGUE else measure
        remedy = self._remedy(section, f"raise `budget.{section}`")
        return BudgetExceeded(section, tokens, self.ceilings[measure], remedy, "ceiling")

    def _remedy(self, section: str, loosen: str) -> str:
        if self.budget.mode == "fail" and section not in NEVER_CUT:
            return f'Send less, set `mode` to "trim", or {loosen}.'
        if section == "tools":
            return _remedy_for_tools(self.request, self.budget, loosen)
        return f"{_SHRINK[section]}, or {loosen}."


def _remedy_for_tools(request: CountedRequest, budget: Budget, loosen: str) -> str:
    sizes = [each for each in sizes_by_tool(request.counter, request.settings) if each[1]]
    largest = ", ".join(f"{tool.name!r:.80} ({tokens:,} tokens)" for tool, tokens in sizes[:_TOOLS_NAMED])
    if servers := sizes_by_server(sizes)[:_TOOLS_NAMED]:
        largest += ". The largest servers are " + ", ".join(f"{name!r:.80} ({n:,} tokens)" for name, n in servers)
    if obstacle := why_tools_are_not_deferred(request, budget.replace(defer_tools=True, mode="trim")):
        deferring, largest = "", f"{largest}. `defer_tools` cannot help, since {obstacle}"
    elif budget.mode == "fail":
        deferring = 'set `defer_tools = true` and `mode` to "trim"'
    else:
        deferring = "" if budget.defer_tools else "set `defer_tools = true`"
    # Another model behind a compatible endpoint has none of the format's own ways.
    has_own_way = re.search(request.fmt.models, request.model.lower()) and not request.deferral
    own_way = request.fmt.deferral if has_own_way else ""
    ways = ", ".join(filter(None, (_SHRINK["tools"], deferring, own_way, f"or {loosen}")))
    return f"The largest tools are {largest}. {ways}." if largest else f"{ways}."


def limits_for(request: CountedRequest, budget: Budget, learned: Iterable[LearnedLimit] = ()) -> Limits:
    """The limits of a budget, and of what overflow errors have shown, for a request."""
    model, settings = request.model, request.settings
    terms, reply = _terms(request, budget), settings.max_output or budget.reserved_for(model)
    learned_rooms = [room for limit in learned for room in _rooms_under(limit, reply)]
    room, cause = min([budget.room(model, settings.max_output), *learned_rooms]), "room"
    if budget.max_cost or budget.stay_under_price_cliff:
        room, cause = _affordable(model, budget, terms, room)
    ceilings = budget.ceilings_for(model, room)
    holding = min(room, ceilings.get("history", room))
    if "history" in ceilings and "tool_results" not in ceilings:
        ceilings[DIALOGUE] = ceilings.pop("history")
    # The usual room does not move with the request's own maximum output, and so neither does the summary.
    summary = min(budget.summary_tokens, budget.room(model) // _SUMMARY_OF_ROOM, holding // _SUMMARY_OF_LIMIT)
    free = max(room - request.count.sections["system"] - request.count.sections["tools"], 0)
    usual = min(_RECALL_FACTOR * math.isqrt(free), free // _RECALL_OF_ROOM)
    recall = usual if budget.recall_tokens is None else budget.recall_tokens
    summary_size = Size.of("history", summary, int(summary * _SUMMARY_BOUND))
    return Limits(budget, room, cause, ceilings, summary_size, recall, terms, request)


def with_reply_limit(request: CountedRequest, budget: Budget) -> CountedRequest:
    """No limit on spending holds for a reply of any length, so a request with no maximum gets `reserved_output`."""
    if (
        not (budget.bounds_replies and budget.mode == "trim" and request.settings.takes_max_output)
        or request.settings.max_output
    ):
        return request
    tokens = max(budget.reserved_for(request.model), _SHORTEST_REPLY)
    name = output_limit_name(
        budget.known_as(request.model), request.settings.server, request.settings.learned_limit_name
    )
    body = request.fmt.with_max_output(request.body, tokens, name)
    return replace(request, body=body, settings=replace(request.settings, max_output=tokens))


def largest_prompt(model: str, budget: Budget) -> int:
    """The most that the server would take, which is all that bounds a prompt of unknown size."""
    limits = budget.limits_for(model)
    return limits.longest_prompt or max(listed_window(budget.known_as(model)) or 0, budget.room(model))


def _terms(request: CountedRequest, budget: Budget) -> Terms:
    settings, reserved = request.settings, budget.reserved_for(request.model)
    marks = [*settings.cache_marks, *request.conversation.cache_marks]
    unlimited = min(_LONGEST_REPLY, budget.limits_for(request.model).window or _LONGEST_REPLY)
    # Observe mode sends no maximum either, but asks what enforcing would do.
    is_bounded = budget.max_cost or (budget.bounds_replies and budget.mode != "observe")
    return Terms(
        max_output=settings.max_output or (unlimited if is_bounded else reserved),
        lifetimes=lifetimes_of(marks),
        expected_output=reserved,
        variant=settings.variant,
        replies=settings.replies,
        modalities=settings.modalities,
        other_runs=settings.other_runs,
        server=settings.server,
        predicted=request.counter.text(settings.prediction).upper if settings.prediction else 0,
        audio=request.conversation.size[AUDIO],
    )


def _rooms_under(limit: LearnedLimit, reply: int) -> list[int]:
    rooms = [limit.input_cap] if limit.input_cap else []
    if window := limit.window:
        rooms.append(window - (reply if reply < window * _UNCHECKED_REPLY else int(window * _ASSUMED_REPLY)))
    return rooms


def _affordable(model: str, budget: Budget, terms: Terms, room: int) -> tuple[int, str]:
    """The room that prices leave, and what set it."""
    cause = "room"
    if (prices := terms.quote(model, budget)) is None:
        if budget.max_cost:
            raise InvalidBudget(
                f"max_cost: the price of {model!r} is not known, on this server and with this request's tier and "
                "fallbacks. Give its `prices` under `models`."
            )
        return room, cause
    if budget.stay_under_price_cliff and prices.cliffs and prices.cliffs[0] < room:
        room, cause = prices.cliffs[0], "price_cliff"
    if budget.max_cost and (most := prices.affordable(budget.max_cost, room)) < room:
        room, cause = most, "max_cost"
    return room, cause
