"""Count what stands before the messages: tools, the output schema and the request's own frame."""

from collections import Counter
from dataclasses import dataclass

from ctxbudget.core import loading, recall
from ctxbudget.core.cache import Cache
from ctxbudget.core.markers import unmarked
from ctxbudget.core.parts import Settings, Tool
from ctxbudget.core.size import Size
from ctxbudget.core.tool_prefixes import SEPARATORS, prefixes_of
from ctxbudget.core.tree import dump, fingerprint, obj, plain, seq
from ctxbudget.counters.cached import CachedCounter, check_text
from ctxbudget.counters.messages import MARKER_BYTES
from ctxbudget.counters.renderers.base import at_the_start
from ctxbudget.formats.opaque import unmarked_json


@dataclass(frozen=True, slots=True)
class Head:
    """A request's tools, output schema and frame, counted.

    Attributes:
        tools: A fingerprint of each definition.
        deferred: The size of each tool that is read only once a message loads it.
        builtin: Some tool is the provider's own.
        functions: The names of the tools that the caller runs, and of their namespaces.
        recall_tool, loader: The names under which it offers `ctxbudget.recall` and `ctxbudget.load_tools`, or "".
    """

    size: Size
    identity: bytes
    tools: tuple[bytes, ...]
    deferred: dict[str, Size]
    builtin: bool
    marked: bool
    functions: frozenset[str]
    recall_tool: str
    loader: str


head_cache: Cache[Head] = Cache(4 << 20)


def count_head(counter: CachedCounter, settings: Settings, *, system: bool, citations: bool) -> Head:
    """Count a head. Hidden prompts depend on whether there is a `system` prompt, and on `citations`."""
    options = (
        settings.choice,
        settings.chosen,
        settings.parallel,
        settings.thinking,
        settings.variables,
        system,
        citations,
    )
    data = dump((settings.tools, settings.schema, options))
    key = hash(data) ^ counter.context
    if head := head_cache.get(key):
        return head
    check_text(len(data))
    definitions, schema = unmarked_json(plain((seq(settings.tools), settings.schema)))
    tools, renderer, tally = list(counter.fmt.tools(definitions)), counter.renderer, counter.tally
    renderer.head(tools, schema, settings, system=system, citations=citations)
    size = tally.take("tools")
    renderer.request(settings)
    size += tally.take("history")
    size += counter.text(unmarked(settings.variables), "system")
    deferred = {}
    for tool in tools:
        if tool.deferred:
            renderer.definitions([tool])
            deferred[tool.name] = tally.take("tools")
    each = tuple(fingerprint(dump(counter.fmt.without_breakpoint(obj(entry)))) for entry in definitions)
    identity = fingerprint(b"".join(each) + dump(schema))
    functions = frozenset(tool.name for tool in tools if not tool.builtin)
    head = Head(
        size,
        identity,
        each,
        deferred,
        any(tool.builtin for tool in tools),
        MARKER_BYTES in data,
        functions,
        recall.name_among(tools),
        loading.name_among(tools),
    )
    head_cache.put(key, head, 600 + 350 * len(tools))
    return head


def sizes_by_server(sizes: list[tuple[Tool, int]]) -> list[tuple[str, int]]:
    """The tokens of the tools with each prefix, the largest first. Tools with none are left out."""
    totals, prefixes = Counter[str](), prefixes_of(tool.name for tool, _ in sizes)
    for tool, tokens in sizes:
        totals[prefixes[tool.name].rstrip(SEPARATORS)] += tokens
    return [(server, tokens) for server, tokens in totals.most_common() if server]


def sizes_by_tool(counter: CachedCounter, settings: Settings) -> list[tuple[Tool, int]]:
    """Each tool with the tokens that it takes before any is loaded, the largest first. Shared prompts are left out."""
    sizes = []
    for tool in counter.fmt.tools(unmarked_json(plain(seq(settings.tools)))):
        counter.renderer.definitions(at_the_start([tool]))
        sizes.append((tool, counter.tally.take("tools").tokens))
    return sorted(sizes, key=lambda each: -each[1])
