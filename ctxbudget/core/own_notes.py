"""Know the texts of `notes.py` when they come back, in a history that `compact` gave an app to store.

Such histories must open in every later release, so a pattern here may be added to but not changed. Anyone can write
a text that matches. That changes how it is cut, but moves no word into another role.
"""

import re
from typing import NamedTuple

from ctxbudget.core import notes

_GAP = (
    r"\[(?:Earlier messages were omitted here to fit the context window: ([\d,]{1,12}) messages?"
    r"(?: with ([\d,]{1,12}) tool calls?)?|([\d,]{1,12}) messages? omitted"
    r"|Omitted|Excerpts from omitted messages follow)\.\]"
    r"|\[Names in what is omitted: [^\]\n]*\]"
)
_ONLY_NOTES = re.compile(
    rf"(?:(?:{_GAP})\s*){{1,4}}(?:\[An automatic summary [^\n]*\n<summary>\n(?P<summary>.*)\n</summary>)?", re.S
)
_CUT_RESULT = re.compile(r"\[(?:Result of [\d,]+ tokens(?: omitted|, cut to excerpts)|Recap of \d+ of the )")
_DIGEST_HEADING = re.compile(r"\A\[Result of [\d,]+ tokens, cut to excerpts[^\n]*\n")
_RECAP = re.compile(
    r"\[Recap of (\d{1,9}) of the (\d{1,9}) omitted[^\n]{0,200}((?=\n).*?)\n\[End of recap[^\n]*\n?(.*)", re.S
)
_CALL = re.compile(
    r"> (?P<tool>[^(\n]*)\((?P<arguments>.*)\) \[step (?P<step>\d{1,9})(?P<failed>; failed)?"
    r"(?:; made (?P<made>\d{1,9}) times, (?:at least )?(?P<alike>each|\d{1,9}) with this result)?[^\]\n]{0,40}\]"
)
_NAMES = re.compile(r"\n{0,2}\[Names in what is omitted: ([^\]\n]*)\]\Z")
_STEP = re.compile(r"(?:\A|\n\n)\[Step (\d{1,9})\] ")
_EXCERPTED = re.compile(r"\s{0,2}\[Excerpts from ([\d,]{1,12}) messages?\.\]\Z")
LINES_OMITTED = re.compile(r"\[([\d,]{1,12}) lines? omitted[^\]\n]{0,120}\]\s*\Z")
_LONGEST_CALL, _MOST_WRITTEN = 3000, 32
"""Characters in the line of a call, and its quoted arguments. No recap has more."""


class ListedCall(NamedTuple):
    """A call as an earlier recap showed it. It was `made` some times, and `alike` of those with this result."""

    step: int
    tool: str
    arguments: str
    written: dict[str, str]
    result: str
    failed: bool
    made: int
    alike: int


class EarlierRecap(NamedTuple):
    """What a recap said, and the `rest` of the result that it headed."""

    calls: list[ListedCall]
    unlisted: int
    names: list[str]
    rest: str


def is_note(text: str) -> bool:
    """Whether a message is nothing but notes on dropped history, with or without a summary."""
    return text.startswith("[") and _ONLY_NOTES.fullmatch(text) is not None


def summary_in(text: str) -> str:
    """The summary in such a message, or ""."""
    return (found["summary"] or "") if (found := _ONLY_NOTES.fullmatch(text)) else ""


def omitted_by(note: str) -> tuple[int, int]:
    """The messages and the tool calls that such a message stands for."""
    found = re.findall(_GAP, note.partition("<summary>")[0])
    return sum(number(first or further) for first, _, further in found), sum(number(calls) for _, calls, _ in found)


def excerpted_from(words: str) -> int:
    """The messages that a turn of a recap says that it stands for, or 0."""
    found = _EXCERPTED.search(words[-_LONGEST_CALL:])
    return number(found[1]) if found else 0


def number(digits: str) -> int:
    """A count as notes write it, or 0 for none."""
    return int(digits.replace(",", "") or 0)


def is_cut_result(text: str) -> bool:
    """Whether a result is a digest, or is headed by a recap."""
    return _CUT_RESULT.match(text) is not None


def has_recap(result: str) -> bool:
    """Whether a result is headed by a recap."""
    return result.startswith("[Recap of ")


def without_names(text: str) -> tuple[str, list[str]]:
    """A digest's or a turn's own lines, and the loose names after them."""
    text = _EXCERPTED.sub("", _DIGEST_HEADING.sub("", text)) if "[" in text else text
    start = text.rfind("[Names in")
    listed = _NAMES.search(text, max(start - 2, 0)) if start >= 0 else None
    return (text[: listed.start()], listed[1].split(", ")) if listed else (text, [])


def has_step_number(words: str) -> bool:
    """Whether a model's turn opens as those of a recap do."""
    return words.startswith("[Step ")


def steps_in(words: str) -> list[tuple[int | None, str]]:
    """What the model said, by the number of its step if a recap has given it one."""
    if not has_step_number(words):
        return [(None, words)]
    first, *rest = _STEP.split(words)
    return [(None, first)] * bool(first) + [(int(step), said) for step, said in zip(rest[::2], rest[1::2], strict=True)]


def recap_in(result: str) -> EarlierRecap | None:
    """The recap that heads a result."""
    if not (found := _RECAP.match(result)):
        return None
    listing, names = without_names(found[3])
    calls = [call for entry in listing.split("\n> ")[1:] if (call := _listed_call(f"> {entry}"))]
    return EarlierRecap(calls, max(int(found[2]) - sum(call.alike for call in calls), 0), names, found[4])


def _listed_call(entry: str) -> ListedCall | None:
    head, *lines = entry.split("\n")
    if len(head) > _LONGEST_CALL or not (call := _CALL.fullmatch(head)):
        return None
    name, quotations = "returned", dict[str, list[str]]()
    for line in lines:
        if line.startswith(notes.QUOTE):
            quotations.setdefault(name, []).append(line.removeprefix(notes.QUOTE))
        else:
            name = line.removesuffix(":")
    result, arguments = "\n".join(quotations.pop("returned", ())), call["arguments"]
    for name in list(quotations)[:_MOST_WRITTEN]:
        arguments = re.sub(rf"(?:^|, ){re.escape(name)}=\.\.\.(?=(?:, [^=]+=\.\.\.)*$)", "", arguments).removeprefix(
            ", "
        )
    made = int(call["made"] or 1)
    alike = made if call["alike"] in (None, "each") else int(call["alike"])
    written = {name: "\n".join(each) for name, each in quotations.items()}
    return ListedCall(int(call["step"]), call["tool"], arguments, written, result, bool(call["failed"]), made, alike)
