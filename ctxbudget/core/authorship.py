"""Tell tool output in a user message from what a person wrote.

Agents for models without tool calls have the model write a command as text, and send back its output as the user.
The signs here are read from each message alone. `Conversation.is_tool_output` puts them together.
"""

import re
from typing import Literal

Sign = Literal[
    "", "command", "closing command", "output tag", "output label", "raw output", "long text", "attachment", "captioned"
]
"""A model's message may hold a `command`. A user message may open with a tag or a label, be lines that are not prose,
or just be long. One with media is an `attachment` if it at most announces that, and is otherwise `captioned`."""

_OUTPUT = r"(?:observation|result|output|return_?code|exit[ _]?code|stdout|stderr|(?:tool|function)[ _]?response)s?"
_OUTPUT_TAG = re.compile(rf"\s*<\|?\w*{_OUTPUT}\b", re.IGNORECASE)
_OBSERVATION = re.compile(r"\s*observation\s*\d*\s*:", re.IGNORECASE)
_OUTPUT_LABEL = re.compile(
    rf"\W*(?:\[[^\]\n]*\] |(?:command|tool|execution|code|shell|function|action) ){{0,2}}"
    rf"{_OUTPUT}(?: of \S+)?\W{{0,2}}[:\]=]",
    re.IGNORECASE,
)
_ANNOUNCEMENT = re.compile(r"\W*(?:\w+\W+){0,3}(?:file|image|screenshot|attach|tool|result)|\W*$", re.IGNORECASE)
_COMMAND = re.compile(r"```|</\w+>")
_ACTION = re.compile(r"^(?:Action|Calling tools)\b", re.MULTILINE)
_COMMAND_END = re.compile(r"(?:```|</\w+>|\})\s*$")
_PROSE = re.compile(
    r"\s*(?:[-*\u2022] |\d+[.)] )?[^\W\d_]+(?:[ ,'\u2019]+[^\W\d_]+){2}|.*[?\uff1f]\s*$|[\u2e80-\ud7af]"
)
_LOOKED_AT = 200
"""Characters at each end of a message."""
_RAW_LINES = 3
_LONG = 1000
"""Characters. People seldom type more, time after time."""
_CAPTION = 200
"""The most characters that a framework writes beside a screenshot."""


def sign_of_model(text: str) -> Sign:
    """What a model's text that calls no tool shows."""
    if _COMMAND_END.search(text[-_LOOKED_AT:]) or _ACTION.search(text):
        return "closing command"
    return "command" if _COMMAND.search(text) else ""


def sign_of_user(text: str, *, has_media: bool) -> Sign:
    """What a user message shows."""
    opening, last_line = text[:_LOOKED_AT], text[-_LOOKED_AT:].rstrip().rpartition("\n")[2]
    if _OUTPUT_TAG.match(opening):
        return "output tag"
    if has_media and not _OBSERVATION.match(opening):
        return "attachment" if len(text) <= _CAPTION and _ANNOUNCEMENT.match(text) else "captioned"
    if _OUTPUT_LABEL.match(opening):
        return "output label"
    # A person who pastes a log says something before it or after it.
    ends = opening.lstrip().partition("\n")[0], last_line
    if text.count("\n") >= _RAW_LINES and not any(map(_PROSE.match, ends)):
        return "raw output"
    return "long text" if len(text) >= _LONG else ""


def caption_pattern(text: str) -> str:
    """A screenshot's caption without the ids and numbers that differ each time."""
    return " ".join(word for word in text.split() if not re.search(r"\d|^[a-f]{6}\W?$", word))
