"""With `defer_tools`, put an index in the place of most tools, and answer the calls that load them."""

import re
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from ctxbudget.budget.writing.messages import MessageWriter
from ctxbudget.budget.writing.texts import Texts, remembered
from ctxbudget.budget.writing.tickets import answer_call, answered_calls, arguments_of
from ctxbudget.config.budget import Budget
from ctxbudget.core import loading
from ctxbudget.core.parts import JSON, Path
from ctxbudget.core.tree import leaves, patched, without
from ctxbudget.counters.head import sizes_by_tool
from ctxbudget.counters.local import CountedRequest
from ctxbudget.formats.edits import MessageEditor
from ctxbudget.policies.catalogue import Catalogue, Entry, Loaded

_NO_LIMIT = 10_000
"""The most tools that Claude defers. Formats that state no limit on their number get this one."""
_SPARE = 0.95
"""The tools' sizes one by one add up to a little more or less than their size together."""
_MOST_ASKED, _MOST_NAMED = 64, 4
_BYTES_PER_TOOL = 1000
_WORD = re.compile(r"[^\s,\[\]\"']+")
_CHOOSES = re.compile("choice|allowed", re.IGNORECASE)
_LOADED = "[Loaded: {}. If one is no longer among your tools, load it again.]"
_NOT_LOADED = " [There was no room for: {}. Ask for fewer at a time.]"
_NOTHING = "[No tool was loaded. Give names from the list, or other words.]"
_UNLOADED = "[The tools that were loaded here have made way for others. Load them again to use them.]"


class _Tools(NamedTuple):
    """What depends only on a request's tools and limits.

    Attributes:
        names: That of each entry, or "" for the provider's own tools and for functions that share a name.
        room: The tokens for the tools that are loaded.
    """

    names: list[str]
    loader: str
    catalogue: Catalogue
    room: int


class _Load(NamedTuple):
    """A call of the loader, by the place of its result, and what became of the tools that it asked for.

    Attributes:
        call: The place of the call itself.
        present, asked: Those that were never deferred, and the others.
        given: Those that were loaded, which may be fewer, or more of the same servers.
    """

    call: tuple[int, int]
    present: list[str]
    message: int
    position: int
    asked: list[str]
    given: list[str]


def with_deferred_tools(
    request: CountedRequest, budget: Budget, *, may_be_native: bool = True, is_for_storing: bool = False
) -> CountedRequest:
    """The request with only the tools that stay and those that its history has loaded, if it has too many.

    Args:
        request, budget: The call.
        may_be_native: The provider's own deferral is used, if it has one.
        is_for_storing: What is cut will be gone for good, so the calls that show what is loaded have to stay.
    """
    fmt = request.fmt
    is_native = may_be_native and fmt.defers_for(budget.known_as(request.model))
    if not _is_due(request, budget, is_native=is_native) or _obstacle_in(request):
        return request
    limit, most = _limits(request, budget)
    entries, keep = fmt.tool_entries(request.body), (*budget.protected_tools, request.recall_name)
    key = "tools", request.head.identity, request.counter.context, len(entries), limit, keep
    tools = remembered(
        key, lambda: _read(request, entries, limit, most, keep), lambda _: _BYTES_PER_TOOL * len(entries)
    )
    if not tools.catalogue.listed:
        return request
    return _Writer(request, budget, tools, entries, is_native=is_native).write(is_for_storing=is_for_storing)


def why_tools_are_not_deferred(request: CountedRequest, budget: Budget) -> str:
    """Why `defer_tools` leaves too many tools as they are, with what to do. "" if it does not."""
    is_native = request.fmt.defers_for(budget.known_as(request.model))
    return _obstacle_in(request) if _is_due(request, budget, is_native=is_native) else ""


def _limits(request: CountedRequest, budget: Budget) -> tuple[int, int]:
    """The most tokens that tools may take, and the most tools."""
    room = budget.room(request.model)
    tokens = min(budget.ceilings_for(request.model, room).get("tools", room), int(room * loading.OF_THE_ROOM))
    return tokens, min(request.fmt.tool_limits, default=_NO_LIMIT)


def _is_due(request: CountedRequest, budget: Budget, *, is_native: bool) -> bool:
    if not budget.defer_tools or budget.mode != "trim" or request.deferral:
        return False
    (limit, most), tokens = _limits(request, budget), request.overhead["tools"]
    return tokens > limit or len(request.head.functions) > most or (is_native and tokens >= loading.WORTH_DEFERRING)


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
    deferrable = {name: Entry(sized[name][1], sized[name][0].description) for name in free}
    fixed = max(request.overhead["tools"] - sum(each.tokens for each in deferrable.values()), 0)
    catalogue = Catalogue(deferrable, int(limit * _SPARE) - fixed, most - (len(sized) - len(deferrable)) - 1)
    index = request.counter.text(f"{loading.DESCRIPTION} {loading.schema_with(catalogue.index)}").tokens
    return _Tools(names, loader, catalogue, catalogue.room - index)


class _Writer:
    """Reads one request's history for what it has loaded, and writes its tools and the loader's results."""

    def __init__(
        self, request: CountedRequest, budget: Budget, tools: _Tools, entries: list[JSON], *, is_native: bool
    ) -> None:
        self._request, self._budget, self._tools, self._is_native = request, budget, tools, is_native
        self._entries, self._texts = list(zip(tools.names, entries, strict=True)), Texts(request, for_storing=True)
        self._chosen = [name for name in _chosen_in(request) if name in tools.catalogue.listed]
        self._loaded = Loaded(tools.catalogue, tools.room, self._chosen)
        self._loads: list[_Load] = []
        self._calls: dict[tuple[str, int], tuple[int, int]] = {}  # Of listed tools, by name and result's message.
        self._in_words: dict[int, dict[Path, str]] = {}
        self._follow_history()
        given = {(name, load.message) for load in self._loads for name in load.given}
        # With native deferral a reference loads a tool. Any other tool that is in use has to be in the list.
        since = self._loaded.since
        self._shown = {name: place for name, place in since.items() if not (is_native and (name, place) in given)}
        added_at = (place for name, place in self._shown.items() if name not in self._chosen)
        self._changed_at = max([self._loaded.unloaded_at, *added_at])

    def _follow_history(self) -> None:
        catalogue = self._tools.catalogue
        for (index, position), use in answered_calls(self._request).items():
            if use.call.name in catalogue.listed:
                # The chosen were all in the list already, and would lose the cache if they changed their order.
                self._loaded.use(self._chosen if use.call.name in self._chosen else [use.call.name], index)
                self._calls[use.call.name, index] = use.called_at, use.call.position
            elif use.call.name == self._tools.loader and position is not None:
                words = _words_in(arguments_of(self._texts, use).get("names"))
                present = [each for each in words if each in self._tools.names and each not in catalogue.listed]
                asked = self._named_by(tuple(each for each in words if each not in present))
                if self._is_native:  # A result with references can hold no word on what did not fit.
                    given = self._loaded.use(asked if self._loaded.fits(asked) else (), index)
                else:
                    given = self._loaded.use(catalogue.with_siblings(asked), index)
                self._loads.append(_Load((use.called_at, use.call.position), present, index, position, asked, given))

    def _named_by(self, asked: tuple[str, ...]) -> list[str]:
        catalogue = self._tools.catalogue
        return remembered(
            (catalogue, asked),
            lambda: list(dict.fromkeys(name for each in asked for name in catalogue.named_by(each))),
            lambda _: _BYTES_PER_TOOL,
        )

    def write(self, *, is_for_storing: bool) -> CountedRequest:
        request, listed = self._request, self._tools.catalogue.listed
        body = request.fmt.with_tool_entries(request.fmt.assemble(request.body, self._items()), self._tool_entries())
        result, loaded = request.with_body(body, self._budget), (*self._loaded.since, *self._chosen)
        last_response = max((n for n, each in enumerate(request.messages) if each.role == "model"), default=0)
        loads = (load.call for load in self._loads if self._loaded_by(load))
        first_calls = (self._calls[each] for each in self._loaded.since.items() if each in self._calls)
        newest = [load for load in self._loads if load.message > last_response]
        deferral = loading.Deferral(
            protected_calls=frozenset(loads if self._is_native or is_for_storing else ()),
            locked_calls=frozenset(first_calls if is_for_storing else ()),
            in_words=self._in_words,
            requested=request.count,
            deferred=tuple(name for name in listed if name not in self._loaded.since and name not in self._chosen),
            loaded=tuple(dict.fromkeys(loaded)),
            just_loaded=tuple(name for load in newest for name in load.asked if name in load.given) if newest else None,
            tokens=max(request.count.tokens - result.count.tokens, 0),
            is_first=not last_response,
            has_changed=self._changed_at > last_response,
        )
        return replace(result, deferral=deferral)

    def _loaded_by(self, load: _Load) -> list[str]:
        """The tools that are there now because of a call."""
        return [name for name in load.given if self._loaded.since.get(name) == load.message]

    def _tool_entries(self) -> list[JSON]:
        """Those that stay, the loader, and the loaded in their order. The loader takes a deferred tool's breakpoint."""
        fmt, tools = self._request.fmt, self._tools
        listed = {name: entry for name, entry in self._entries if name in tools.catalogue.listed}
        staying = [entry for name, entry in self._entries if name not in listed and name != tools.loader]
        moved = (entry for name, entry in self._entries if name in listed or name == tools.loader)
        mark = next(filter(None, map(fmt.own_cache_mark, moved)), None)
        definition = fmt.tool_definition(tools.loader, loading.DESCRIPTION, loading.schema_with(tools.catalogue.index))
        beside_others = fmt.with_tool(fmt.with_tool_entries({}, list(listed.values())), definition)  # It may be strict.
        loader = fmt.tool_entries(beside_others)[-1] | fmt.as_breakpoint(mark)
        shown = {name: fmt.without_breakpoint(listed[name]) for name in (*self._shown, *self._chosen)}
        hidden = (entry for name, entry in listed.items() if self._is_native and name not in shown)
        return [*staying, loader, *shown.values(), *map(fmt.deferred_entry, hidden)]

    def _items(self) -> list[JSON]:
        request, items = self._request, self._request.items.copy()
        for load in self._loads:
            items[load.message] = self._answered(items[load.message], load)
        for index, message in enumerate(request.messages[: self._changed_at] if request.binds_thinking else ()):
            if message.traits.thinking:  # It was signed beside other tools.
                items[index] = MessageWriter(self._texts, index).message({}, {}, without_thinking=True)
        return items

    def _answered(self, item: JSON, load: _Load) -> JSON:
        fmt, parts, since = self._request.fmt, self._texts.parts(load.message), self._loaded.since
        editor, result = MessageEditor(fmt, item, parts), parts[load.position]
        text = _LOADED.format(_listed(there)) if (there := load.present + load.given) else _NOTHING
        left_out = [name for name in load.asked if name not in load.given]
        text += _NOT_LOADED.format(_listed(left_out)) if left_out else ""
        is_unloaded = self._is_native and load.given and not any(name in since for name in load.given)
        answer_call(editor, result, _UNLOADED if is_unloaded else text)
        new = [name for name in self._loaded_by(load) if name not in self._chosen]
        if self._is_native and new:
            self._in_words.setdefault(load.message, {})[result.path] = text
            return dict(patched(editor.result(), fmt.reference_patches(item, result, new)))
        return editor.result()


def _words_in(argument: object) -> list[str]:
    """Some models give the list as text."""
    words = map(str, argument) if isinstance(argument, list) else _WORD.findall(str(argument or ""))
    return list(filter(None, map(str.strip, words)))[:_MOST_ASKED]


def _listed(names: list[str]) -> str:
    """A load's result may be exempt from cuts, so it has to be short."""
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more


def _chosen_in(request: CountedRequest) -> list[str]:
    """The words by which a request forces or allows tools, wherever its format has them."""
    fmt = request.fmt
    settings = without(fmt.with_tool_entries(request.body, []), fmt.messages_key)
    return list(dict.fromkeys(text for path, text in leaves(settings) if _CHOOSES.search(str(path))))
