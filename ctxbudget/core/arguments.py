"""Divide a call's arguments into the small ones, which say what it did, and the large ones, which can go."""

import json
from typing import NamedTuple

from ctxbudget.core.errors import InvalidRequest
from ctxbudget.core.parts import JSON, Part
from ctxbudget.core.tree import as_text, check_depth

LARGE = 400
"""Characters from which an argument is large. Paths, ids and most commands are shorter."""
_MOST_KEPT, _MOST_SMALL, _MOST_LARGE = 3 * LARGE, 24, 8
"""The characters and the number of small arguments that stay, and how many large ones are told apart."""
OMITTED_KEY = "omitted_from_history"
"""Where the note on removed arguments goes. A model that copied a note in the argument's own place would write it
into a file. One that copies this gets a validation error, and tries again."""


class Arguments(NamedTuple):
    """`small` is None for a call whose input is free text, which is then all in `large` under the name `input`."""

    small: JSON | None
    large: JSON

    def large_texts(self) -> dict[str, str]:
        """The large ones as text, by name. Many that are each short stay together, as one object."""
        texts = {key: as_text(value) for key, value in self.large.items()}
        return texts if len(texts) <= _MOST_LARGE else {"other arguments": as_text(self.large)}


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
    small: JSON = {}
    large, kept = {}, 0
    for key, argument in value.items():
        length = len(key) + len(as_text(argument))
        if length >= LARGE or kept + length > _MOST_KEPT or len(small) == _MOST_SMALL:
            large[key] = argument
        else:
            small[key], kept = argument, kept + length
    return Arguments(small, large)


def with_note(call: Part, small: JSON | None, note: str) -> Part:
    """The call without its large arguments. Free text is left empty: it has no place for a note but its payload's."""
    if small is None:
        return Part("call", "", call.path, name=call.name)
    value = {**small, OMITTED_KEY: note} if note else small
    return Part("call", as_text(value), call.path, name=call.name, value=None if call.value is None else value)
