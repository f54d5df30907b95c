"""Tell what a person wrote from the other things that agents send in the user role.

Agents for models without tool calls have the model write a command as text, and send back its output as the user.
Others add reminders of their own. A message's appearance is read from it alone, and `Conversation.is_tool_output`
weighs that against the messages before it.
"""

import re
from typing import Literal

from ctxbudget.core import notes
from ctxbudget.core.own_notes import excerpted_from, is_cut_result, is_note, summary_in

Appearance = Literal[
    "", "command", "closing command", "note", "summary", "excerpts",
    "reminder", "output tag", "output label", "raw output", "long text", "attachment", "captioned",
]  # fmt: skip
"""A model's message may hold a `command`. A user message may be an agent's `reminder`, open with a tag or a label, be
lines that are not prose, or just be long. One with media is an `attachment` if it at most announces that, and is
otherwise `captioned`. Either may be a `note` of our own from a stored history, or one with a `summary`, and
the model's may be a recap's `excerpts`."""
NOT_A_QUESTION = ("reminder", "note", "summary")

_AGENTS_TAG = r"(?:[\w-]{0,30}(?:reminder|environment|notification|hook)|system[_-]|ide_|skill)[\w-]{0,30}"
_OUTPUT = r"(?:observation|result|output|return_?code|exit[ _]?code|stdout|stderr|(?:tool|function)[ _]?response)s?"
_OUTPUT_TAG = re.compile(rf"\s*<\|?\w*{_OUTPUT}\b", re.IGNORECASE)
_TAGGED = re.compile(rf"<({_AGENTS_TAG})[ >].*?(?:</\1>|\Z)", re.DOTALL)
_PERSONS_TAG = re.compile(
    r"\A\W*\[(?:ask_followup_question|attempt_completion|plan_mode_respond)\b.*<(?:answer|feedback|user_message)>", re.S
)
"""Cline and its kin send what the person answered as the result of the command that asked."""
_OBSERVATION = re.compile(r"\s*observation\s*\d*\s*:", re.IGNORECASE)
_OUTPUT_LABEL = re.compile(
    rf"\W*(?:\[[^\]\n]*\] |(?:command|tool|execution|code|shell|function|action) ){{0,2}}"
    rf"{_OUTPUT}(?: of \S+)?\W{{0,2}}[:\]=]",
    re.IGNORECASE,
)
_BARE_LABEL = re.compile(r"(?:Output|Result): [a-z]+ [a-z]+ [a-z]+")
"""People write this too, and go on in words."""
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


def appearance_of_model(text: str) -> Appearance:
    """What a model's text that calls no tool shows."""
    if is_note(text):
        return "note"
    if excerpted_from(text):
        return "excerpts"
    if _COMMAND_END.search(text[-_LOOKED_AT:]) or _ACTION.search(text):
        return "closing command"
    return "command" if _COMMAND.search(text) else ""


def appearance_of_user(text: str, *, has_media: bool) -> Appearance:
    """What a user message shows."""
    opening, last_line = text[:_LOOKED_AT], text[-_LOOKED_AT:].rstrip().rpartition("\n")[2]
    if is_note(text) and not has_media:
        return "summary" if summary_in(text) else "note"
    if _PERSONS_TAG.match(text[: 3 * _LOOKED_AT]):
        return ""
    if _OUTPUT_TAG.match(opening) or opening.startswith(notes.OUTPUT) or is_cut_result(opening):
        return "output tag"
    if is_reminder(text):
        return "reminder"
    if has_media and not _OBSERVATION.match(opening):
        return "attachment" if len(text) <= _CAPTION and _ANNOUNCEMENT.match(text) else "captioned"
    if _OUTPUT_LABEL.match(opening):
        return "long text" if _BARE_LABEL.match(opening) else "output label"
    # A person who pastes a log says something before it or after it.
    ends = opening.lstrip().partition("\n")[0], last_line
    if text.count("\n") >= _RAW_LINES and not any(map(_PROSE.match, ends)):
        return "raw output"
    return "long text" if len(text) >= _LONG else ""


def is_reminder(text: str) -> bool:
    """Whether a text stands wholly inside the tags that agents put around their own notes."""
    text = text.strip()
    return text.startswith("<") and text.endswith(">") and not _TAGGED.sub("", text).strip()


def pattern_of(text: str) -> str:
    """A screenshot's caption or a reminder without the ids and numbers that differ each time."""
    return " ".join(word for word in text.split() if not re.search(r"\d|^[a-f]{6}\W?$", word))
