"""Keep a caller's prompt cache working where text is added that the next call will not have."""

from ctxbudget.core.parts import JSON
from ctxbudget.core.tree import dump, obj, without
from ctxbudget.formats.base import Format, Sourced

MOST_BREAKPOINTS = 4
"""In one request to Claude."""
_ITEMS_LOOKED_BACK = 4
"""For one that ends in a block which can take a breakpoint."""


def with_breakpoint_before(
    fmt: Format, body: JSON, sent: list[Sourced], position: int, *, may_move: bool = False
) -> list[Sourced]:
    """Items with a breakpoint just before a position, where the caller's own stand only after it.

    A cache is read only up to where one was written. With no breakpoint to spare, the caller's last moves there if it
    `may_move`.
    """
    marks = {place: mark for place in range(position, len(sent)) if (mark := fmt.cache_mark(sent[place][1]))}
    if not (mark := next(iter(marks.values()), body.get("cache_control"))):
        return sent
    places = range(position - 1, max(position - 1 - _ITEMS_LOOKED_BACK, 0), -1)
    marked = ((place, item) for place in places if (item := _marked(fmt, sent[place][1], mark)))
    if not (found := next(marked, None)) or fmt.cache_mark(sent[found[0]][1]):
        return sent
    others = without(body, fmt.messages_key)
    data = dump([others, [item for _, item in sent[1:] if fmt.cache_mark(item)]])
    changed = {found[0]: found[1]}
    if sum(data.count(f'"{key}":'.encode()) for key in {*fmt.breakpoint_keys, "cachePoint"}) >= MOST_BREAKPOINTS:
        if not (marks and may_move):
            return sent
        changed[max(marks)] = _unmarked(fmt, sent[max(marks)][1])
        if fmt.cache_mark(changed[max(marks)]):  # It stands deeper, where it is left alone.
            return sent
    return [(index, changed.get(place, item)) for place, (index, item) in enumerate(sent)]


def _marked(fmt: Format, item: JSON, mark: object) -> JSON | None:
    """A message with a breakpoint at its end, or None if it does not end in text or a result."""
    content, parts = item.get(fmt.content_key), fmt.read(item).parts
    if not content or not parts or parts[-1].kind not in ("text", "result") or parts[-1].path[:1] != (fmt.content_key,):
        return None
    if isinstance(content, str):
        is_plain = fmt.text_block("") == {"type": "text", "text": ""} or item.get("role") == "user"
        return item | {fmt.content_key: fmt.text_content(content, mark)} if is_plain else None
    return item | {fmt.content_key: [*content[:-1], obj(content[-1]) | fmt.as_breakpoint(mark)]}


def _unmarked(fmt: Format, item: JSON) -> JSON:
    content = item.get(fmt.content_key)
    blocks = [fmt.without_breakpoint(obj(each)) for each in content] if isinstance(content, list) else content
    return fmt.without_breakpoint(item) | ({fmt.content_key: blocks} if content else {})
