"""Divide a call's arguments into the small ones, which say what it did, and the large ones, which can go."""

import json
from typing import Any, NamedTuple

from ctxbudget.core.errors import InvalidRequest
from ctxbudget.core.parts import JSON, Part
from ctxbudget.core.tree import as_text, check_depth, leaves

LARGE = 400
"""Characters from which an argument is large. Paths, ids and most commands are shorter."""
_MOST_KEPT = 3 * LARGE
OMITTED_KEY = "omitted_from_history"
"""Where the note on removed arguments goes. A model that copied a note in the argument's own place would write it
into a file. One that copies this gets a validation error, and tries again."""


class Arguments(NamedTuple):
    """`small` is None for a call whose input is free text, which is then all in `large` under the name `input`."""

    small: JSON | None
    large: JSON

    def large_text(self) -> str:
        """The strings in the large ones, as the tool would read them."""
        texts = (value if isinstance(value, str) else _unpacked(value) for value in self.large.values())
        return "\n".join(texts)


def _unpacked(value: Any) -> str:
    strings = [text for _, text in leaves(value)]
    return "\n".join(strings) if any("\n" in text for text in strings) else as_text(value)


def split_arguments(call: Part) -> Arguments:
    """The arguments of a call."""
    value = call.value
    if value is None:
        try:
            value = json.loads(call.text)
            check_depth(value, call.text.encode(errors="replace"))
        except (ValueError, RecursionError, InvalidRequest):
            value = None
    if not isinstance(value, dict):
        return Arguments(None, {"input": call.text})
    small, large, kept = {}, {}, 0
    for key, argument in value.items():
        length = len(key) + len(as_text(argument))
        if length >= LARGE or kept + length > _MOST_KEPT:
            large[key] = argument
        else:
            small[key], kept = argument, kept + length
    return Arguments(small, large)


def with_note(call: Part, small: JSON | None, note: str) -> Part:
    """The call with a note in place of its large arguments."""
    if small is None:
        return Part("call", note, call.path, name=call.name)
    value = {**small, OMITTED_KEY: note} if note else small
    return Part("call", as_text(value), call.path, name=call.name, value=None if call.value is None else value)
