"""With `defer_tools`, put an index in the place of most tools, and answer the calls that load them."""

import re
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from ctxbudget.budget.writing.loads import Load, LoadHistory
from ctxbudget.budget.writing.messages import MessageWriter
from ctxbudget.budget.writing.texts import Texts, remembered
from ctxbudget.budget.writing.tickets import answer_call
from ctxbudget.config.budget import Budget
from ctxbudget.core import loading
from ctxbudget.core.parts import JSON
from ctxbudget.core.tree import leaves, patched, without
from ctxbudget.counters.head import sizes_by_tool
from ctxbudget.counters.local import CountedRequest
from ctxbudget.formats.edits import MessageEditor
from ctxbudget.policies.catalogue import Catalogue, Entry, Loaded

_MOST_TOOLS = 10_000
"""The most tools that Claude defers. Formats that state no limit on their number get this one."""
_SPARE = 0.95
"""The tools' sizes one by one add up to a little more or less than their size together."""
_BYTES_PER_TOOL = 1000
_CHOOSES = re.compile("choice|allowed", re.IGNORECASE)
_OF_WHAT_IS_LEFT = 2 / 3
"""Of the room that the system prompt leaves, the most that tools may take. The conversation needs the rest."""
_FOR_STEPS = 0.5
"""Of the room that tools and system prompt leave, the most that steps may take which stay for their tools' sake."""


class _Tools(NamedTuple):
    """What depends only on a request's tools and limits.

    Attributes:
        names: That of each entry, or "" for the provider's own tools and for functions that share a name.
        present: The names of the tools that are never deferred.
        room: The tokens for the tools that are loaded.
    """

    names: list[str]
    present: frozenset[str]
    loader: str
    catalogue: Catalogue
    room: int


def with_deferred_tools(
    request: CountedRequest, budget: Budget, *, may_be_native: bool = True, is_for_storing: bool = False
) -> CountedRequest:
    """The request with only the tools that stay and those that its history has loaded, if it has too many.

    Args:
        request, budget: The call.
        may_be_native: The provider's own deferral is used, if it has one.
        is_for_storing: What is cut will be gone for good, so the calls that show what is loaded have to stay.
    """
    if not _is_due(request, budget, may_be_native=may_be_native) or _obstacle_in(request):
        return request
    limit, most = _limits(request, budget)
    entries, keep = request.fmt.tool_entries(request.body), (*budget.protected_tools, request.recall_name)
    key = "tools", request.head.identity, request.counter.context, len(entries), limit, keep
    tools = remembered(
        key, lambda: _read(request, entries, limit, most, keep), lambda _: _BYTES_PER_TOOL * len(entries)
    )
    if not tools.catalogue.listed:
        return request
    is_native = may_be_native and _defers_natively(request, budget)
    return _Writer(request, budget, tools, is_native=is_native, is_for_storing=is_for_storing).write(entries)


def why_tools_are_not_deferred(request: CountedRequest, budget: Budget) -> str:
    """Why `defer_tools` leaves too many tools as they are, with what to do. "" if it does not."""
    return _obstacle_in(request) if _is_due(request, budget, may_be_native=True) else ""


def _defers_natively(request: CountedRequest, budget: Budget) -> bool:
    return request.fmt.defers_for(budget.known_as(request.model))


def _limits(request: CountedRequest, budget: Budget) -> tuple[int, int]:
    """The most tokens that tools may take, and the most tools. It is their upper bound that takes the room."""
    room = budget.room(request.model)
    share = _within_bound(request, room * loading.OF_THE_ROOM)
    tokens = min(budget.ceilings_for(request.model, room).get("tools", room), share)
    return tokens, next(iter(request.fmt.tool_limits), _MOST_TOOLS)


def _is_due(request: CountedRequest, budget: Budget, *, may_be_native: bool) -> bool:
    if not budget.defer_tools or budget.mode != "trim" or request.deferral:
        return False
    (limit, most), tokens = _limits(request, budget), request.overhead["tools"]
    is_worth_it = may_be_native and tokens >= loading.WORTH_DEFERRING and _defers_natively(request, budget)
    return tokens > limit or len(request.head.functions) > most or is_worth_it


def _obstacle_in(request: CountedRequest) -> str:
    if request.held:
        return "the server holds the history, which shows what is loaded. Send the whole history"
    if request.head.deferred:
        return "the request defers tools of its own. Mark more of them, or none"
    if loading.NAME in request.conversation.thrown_away and not request.head.loader:
        return (
            "the program throws away calls of a tool that it does not know. Add `ctxbudget mcp`, or "
            "`ctxbudget.load_tools`"
        )
    return ""


def _read(request: CountedRequest, entries: list[JSON], limit: int, most: int, keep: tuple[str, ...]) -> _Tools:
    read = [list(request.fmt.tools([entry])) for entry in entries]  # A function comes after its namespace.
    times = Counter(tool.name for each in read for tool in each)
    names = [each[-1].name if each and not each[-1].builtin and times[each[-1].name] == 1 else "" for each in read]
    sized = {tool.name: (tool, tokens) for tool, tokens in sizes_by_tool(request.counter, request.settings)}
    own_name = f"ctxbudget_{loading.NAME}" if loading.NAME in sized else loading.NAME
    loader = request.head.loader or own_name
    free = (name for name in names if name in sized and name and name not in (*keep, loader))
    namespaces = {each[-1].name: each[0].name for each in read if each[1:]}
    deferrable = {name: Entry(sized[name][1], sized[name][0].description, namespaces.get(name, "")) for name in free}
    fixed = max(request.overhead["tools"] - sum(each.tokens for each in deferrable.values()), 0)
    catalogue = Catalogue(deferrable, int(limit * _SPARE) - fixed, most - (len(sized) - len(deferrable)) - 1)
    index = request.counter.text(f"{loading.DESCRIPTION} {loading.schema_with(catalogue.index)}").tokens
    present = frozenset(each[-1].name for each in read if each).difference(catalogue.listed)
    return _Tools(names, present, loader, catalogue, catalogue.room - index)


class _Writer:
    """Writes one request's tools, and the loader's results."""

    def __init__(
        self, request: CountedRequest, budget: Budget, tools: _Tools, *, is_native: bool, is_for_storing: bool
    ) -> None:
        self._request, self._budget, self._tools = request, budget, tools
        self._is_native, self._is_for_storing = is_native, is_for_storing
        # Messages that are edited here are read again, so they have to keep their markers.
        self._texts, listed = Texts(request, for_storing=True), tools.catalogue.listed
        less, for_steps = _beside_the_system_prompt(request, budget)
        loaded = Loaded(tools.catalogue, tools.room - less, [name for name in _chosen_in(request) if name in listed])
        self._history = LoadHistory(self._texts, loaded, tools.loader, tools.present, for_steps, is_native=is_native)
        # A stored reference would be an error once its tool is no longer sent.
        self._references = {} if is_for_storing else self._history.references
        self._usable = dict.fromkeys((*loaded.last_used, *loaded.chosen))

    def write(self, entries: list[JSON]) -> CountedRequest:
        """The request as it is to be fitted, given the entries of all its tools."""
        request, history = self._request, self._history
        body = request.fmt.assemble(request.body, self._items())
        body = request.fmt.with_tool_entries(body, self._tool_entries(entries))
        result = request.with_body(body, self._budget)
        last_response = max((n for n, each in enumerate(request.messages) if each.role == "model"), default=0)
        uses = history.last_uses() if self._is_for_storing else [load.use for load in self._references.values()]
        needed = {(use.called_at, use.call.position): use.call.name for use in uses}
        newest = [load for load in history.loads if load.use.answered_at > last_response]
        deferral = loading.Deferral(
            protected_calls=frozenset(place for place, name in needed.items() if name == self._tools.loader),
            locked_calls=frozenset(needed),
            requested=request.count,
            deferred=tuple(name for name in self._tools.catalogue.listed if name not in self._usable),
            loaded=tuple(self._usable),
            just_loaded=tuple(name for load in newest for name in load.given) if newest else None,
            tokens=max(request.count.tokens - result.count.tokens, 0),
            is_first=not last_response,
            has_changed=history.changed_at > last_response,
        )
        return replace(result, deferral=deferral)

    def _tool_entries(self, given: list[JSON]) -> list[JSON]:
        """Those that stay, the loader, and the loaded in their order. The loader takes a deferred tool's breakpoint."""
        fmt, tools = self._request.fmt, self._tools
        entries = list(zip(tools.names, given, strict=True))
        listed = {name: entry for name, entry in entries if name in tools.catalogue.listed}
        staying = [entry for name, entry in entries if name not in listed and name != tools.loader]
        moved = (entry for name, entry in entries if name in listed or name == tools.loader)
        mark = next(filter(None, map(fmt.own_cache_mark, moved)), None)
        definition = fmt.tool_definition(tools.loader, loading.DESCRIPTION, loading.schema_with(tools.catalogue.index))
        beside_others = fmt.with_tool(fmt.with_tool_entries({}, list(listed.values())), definition)  # It may be strict.
        registered = next((entry for name, entry in entries if name == tools.loader), {})
        loader = fmt.in_namespace_of(registered, fmt.tool_entries(beside_others)[-1]) | fmt.as_breakpoint(mark)
        shown = {name: fmt.without_breakpoint(listed[name]) for name in self._usable if name not in self._references}
        hidden = (entry for name, entry in listed.items() if self._is_native and name not in shown)
        return [*staying, loader, *shown.values(), *map(fmt.deferred_entry, hidden)]

    def _items(self) -> list[JSON]:
        request, items = self._request, self._request.items.copy()
        for load in self._history.loads:
            items[load.use.answered_at] = self._answered(items[load.use.answered_at], load)
        for index, message in enumerate(request.messages[: self._history.changed_at] if request.binds_thinking else ()):
            if message.traits.thinking:  # It was signed beside other tools.
                items[index] = MessageWriter(self._texts, index).message({}, {}, without_thinking=True)
        return items

    def _answered(self, item: JSON, load: Load) -> JSON:
        fmt, parts = self._request.fmt, self._texts.parts(load.use.answered_at)
        editor, result = MessageEditor(fmt, item, parts), parts[load.position]
        answer_call(editor, result, self._history.answer_to(load))
        if names := [name for name in load.given if self._references.get(name) is load]:
            return dict(patched(editor.result(), fmt.reference_patches(item, result, names)))
        return editor.result()


def _beside_the_system_prompt(request: CountedRequest, budget: Budget) -> tuple[int, int]:
    """The tokens by which a long system prompt shrinks the room for loaded tools, and those that their steps may take.

    The index does not depend on these, so a prompt that changes with each call leaves it as it is.
    """
    room = budget.room(request.model)
    left = max(room - request.count.sections["system"], 0)
    for_tools = min(room * loading.OF_THE_ROOM, left * _OF_WHAT_IS_LEFT)
    for_history = min(left - for_tools, budget.ceilings_for(request.model, room).get("history", room))
    return max(_limits(request, budget)[0] - _within_bound(request, for_tools), 0), int(_FOR_STEPS * for_history)


def _within_bound(request: CountedRequest, upper: float) -> int:
    """How many tokens of a request's tools would have this upper bound."""
    return int(upper * request.overhead.tokens / max(request.overhead.upper, 1))


def _chosen_in(request: CountedRequest) -> list[str]:
    """The words by which a request forces or allows tools, wherever its format has them."""
    fmt = request.fmt
    settings = without(fmt.with_tool_entries(request.body, []), fmt.messages_key)
    return list(dict.fromkeys(text for path, text in leaves(settings) if _CHOOSES.search(str(path))))
