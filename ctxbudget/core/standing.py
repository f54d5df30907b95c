"""Know the texts that stand: a project's rules, a file that a request names, and a block of open files."""

import re
import tomllib
from pathlib import Path

_AGENTS = tomllib.loads(Path(__file__).with_name("agents.toml").read_text(encoding="utf-8"))
_RULES_FILE = re.compile(rf"(?<![\w-])(?:{'|'.join(_AGENTS['rules_files'])})\b", re.IGNORECASE)
_HEADING = re.compile(rf"^ *(?:{'|'.join(_AGENTS['headings'])})", re.IGNORECASE | re.MULTILINE)
_OPENS_AS_A_BLOCK = re.compile(r"\s*(?:[<#\[]|---|===|[^\n.?!]{0,80}\.\w{2,3}\)?:\s*\n)")
_OPENING = 300
"""Characters in which a block says what it is."""
_CLOSING_TAG = re.compile(r"</([\w-]{1,40})>\s*\Z")
_MOST_APPENDED = 4
"""Blocks after one result that are looked at."""

_FILE = re.compile(
    r"(?<![\w.-])[\w.-]{1,80}\.(?:md|mdx|mdc|txt|rst|adoc|pdf|docx?|html?|ya?ml|json|toml|xml)\b", re.IGNORECASE
)
_DATA_FILE = (".yaml", ".yml", ".json", ".toml", ".xml", ".html", ".htm")
_TELLS_HOW = re.compile(
    r"follow|according|adher|compl[yi]|instruct|guid|manual|rule|spec|convention|polic|checklist|describ|steps|requir"
    r"|procedure|playbook|plan\b|\bper\b|следу|инструкц|согласно|правил|按照|根据|遵|说明|要求",
    re.IGNORECASE,
)
_AROUND_A_NAME, _LONGEST_REQUEST = 120, 20_000
"""Characters beside a file's name that may say what it is for, and those of a request in which names are looked for."""
_FILE_LISTING = re.compile(r"^\S{1,200}\.\w{1,8}\n```", re.MULTILINE)


def is_rules(text: str) -> bool:
    """Whether a user's text is a project's rules: a block that names their file, or has an agent's heading."""
    if not _OPENS_AS_A_BLOCK.match(text):
        return _HEADING.match(text) is not None
    is_tagged = text.lstrip().startswith("<")  # Other facts may come first in it.
    heading = text[:_OPENING] if is_tagged else text[:_OPENING].lstrip().partition("\n")[0]
    return bool(_RULES_FILE.search(heading) or _HEADING.search(text if is_tagged else text[:_OPENING]))


def appended_rules(result: str) -> str:
    """The end of a result, from where an agent has appended rules to it, or ""."""
    start, end = len(result), len(result)
    for _ in range(_MOST_APPENDED):
        closing = _CLOSING_TAG.search(result, max(end - _OPENING, 0), end)
        if not closing or (end := result.rfind(f"\n<{closing[1]}>", 0, end)) <= 0:
            break
        start = end if is_rules(result[end : closing.end()]) else start
    if (
        result.rstrip().endswith("---")
        and (heading := _HEADING.search(result, 1))
        and heading[0].lstrip().startswith("---")
    ):
        start = heading.start() - 1
    return result[start:]


def files_in(command: str) -> tuple[str, ...]:
    """The names, without their folders, of the documents that a call or a command opens with."""
    return tuple(_FILE.findall(command, 0, _OPENING)) + tuple(_RULES_FILE.findall(command, 0, _OPENING))


def instruction_files_in(request: str) -> tuple[str, ...]:
    """The files that a request names as its instructions: any prose, and data where its words say so."""

    def instructs(name: re.Match[str]) -> bool:
        around = request[max(name.start() - _AROUND_A_NAME, 0) : name.end() + _AROUND_A_NAME]
        return not name[0].endswith(_DATA_FILE) or _TELLS_HOW.search(around) is not None

    return tuple({name[0]: None for name in _FILE.finditer(request, 0, _LONGEST_REQUEST) if instructs(name)})


def is_rules_file(name: str) -> bool:
    """Whether a file of this name holds a project's rules."""
    return _RULES_FILE.fullmatch(name) is not None


def lists_files(text: str) -> bool:
    """Whether a message ends in the text of some files, each in a block of code under its name."""
    return "```" in text[-_OPENING:] and _FILE_LISTING.search(text) is not None
