"""What can be told of a tool call from its name, and of its result from its words."""

import functools
import re
from typing import Literal

Purpose = Literal["", "plan", "instructions", "answer"]
"""A call may set out the `plan` that replaces the last one, load `instructions`, or get an `answer` from the person."""

# Each matches the last words of a name, with nothing between them. Agents put prefixes before these.
_PURPOSES: dict[Purpose, str] = {
    "plan": r"todo(write|update|list)|(write|update|manage|set)todo(s|list)|(update|write|create|set|submit)plan"
    r"|exitplanmode|planningtool|tasktracker|tasklist|updatetasks",
    "instructions": r"(load|use|get|read|invoke|activate|run)skills?|skill(view|tool)"
    r"|taskcreate|fetch(rules|instructions)",
    "answer": r"ask(the)?(user|human|followup|question|(for)?clarif).*|(user|human)(input|feedback)",
}
_BY_WHOLE_NAME: dict[str, Purpose] = {
    "todo": "plan", "todos": "plan", "skill": "instructions", "skills": "instructions",
    "question": "answer", "human": "answer", "clarify": "answer",
}  # fmt: skip
_CHANGING = re.compile(
    "write|edit|replace|patch|insert|append|create|update|modify|delete|remove|move|rename|save|set|add|put|post|send"
    "|submit|commit|push|merge|deploy|install|upload|apply|book|cancel|refund|charge|pay|transfer|exchange|return"
)
_READING = re.compile("get|read|list|search|find|view|show|fetch|check|lookup|describe|count|retrieve|grep|docs?")
_ONLY_VIEWS = re.compile(r'(?:command|action|operation)"?[:=] ?"(?:view|read|list|get)"')
_INNER_TOOL = re.compile(r'tool_?name"?[:=] ?"([\w.-]+)"', re.IGNORECASE)
"""Some agents call every tool through one of their own."""
_CHANGE = re.compile(
    r'\bnew_?(?:str|string|text)"?[:=]|\*\*\* Begin Patch|\bsed -\w*i'
    r"|\b(?:cat|echo|printf)\b[^|&;\n]{0,200}(?<![2=-])> ?(?!/dev/)[\w/.~]"
    r"|(?:^|(?:command|cmd)\"?[:=] ?[\"'`]|[\n;|&]|\\n) ?(?:rm|mv|cp|mkdir|tee|patch|(?:pip|npm|apt|apt-get) install"
    r"|git (?:add|commit|apply|reset|push|merge|rebase|revert|checkout)) ",
    re.IGNORECASE,
)
"""The arguments of an edit, and the commands of a shell that write."""
_LONGEST_COMMAND = 2000
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_FIRST_TEXT = re.compile(r'":\s*"([^"]*)')
_SKILL_FILE = "SKILL.md"
_POINTS_BACK = re.compile(
    r"(?<!left )unchanged|not (?:been )?(?:changed|modified)|already (?:been )?(?:read|shown|loaded|in )|same as"
    r"|identical to|(?:see|refer to)\b.{0,40}\b(?:above|earlier|previous)",
    re.IGNORECASE,
)
_LONGEST_POINTER = 400
"""Characters. A longer result has something of its own to say."""

FAILURE_WORDS = (
    "error", "fail", "exception", "fatal", "panic", "denied", "declined", "refused", "rejected", "forbidden",
    "not found", "no such", "timed out", "cannot ", "could not", "unable to", "false", "exit",
    "returncode", "traceback",
)  # fmt: skip
"""Each line that reports a failure has one of these, in lower case. They are far quicker to find than `_FAILURE`."""
_FAILURE = re.compile(
    r"(?:Error|Exception):|AssertionError|[Ee]rror(?:\[\w+\]| \w+|\W{1,3})?:(?!\s*(?:null|false|None|0\b|\W{2}[,}]))"
    r"|ERROR|FAIL|FATAL|(?<!\b0 )[Ff]ailed\b|\bfatal:|\bpanic|\b(?:denied|declined|refused|rejected|[Ff]orbidden)\b"
    r"|[Nn]ot [Ff]ound|No such|timed out|^\W*(?:Cannot|Could not|Unable to) |\b(?:ok|succe\w+)\W{1,4}[Ff]alse"
    r"|(?i:exit(?:ed with)?[ _]?(?:code|status)|returncode)\W{1,4}[1-9]|Traceback \("
)
LONGEST_ROW = 600
"""Characters up to which a line, a block of code or an item of a list is shown whole or not at all."""
_DIVISION = re.compile(r"\n.|\\n|[.!?] |[\u3002\uff01\uff1f]|[\[{]\s*[\"\d]")
_LOOKED_AT = 300
"""Characters at each end of a result in which a failure is taken for its outcome."""


def purpose_of(name: str, arguments: str) -> Purpose:
    """What a call is for, if the agent goes on working from it. Some agents load a skill by reading its file."""
    return _purpose_by_name(name) or ("instructions" if _SKILL_FILE in arguments[:_LOOKED_AT] else "")


@functools.lru_cache(maxsize=1024)
def _purpose_by_name(name: str) -> Purpose:
    words = _own_words(name)
    endings = ["".join(words[start:]) for start in range(len(words))]
    found = (each for each, pattern in _PURPOSES.items() if any(re.fullmatch(pattern, end) for end in endings))
    return next(found, _BY_WHOLE_NAME.get("".join(words), ""))


def changes_something(name: str, arguments: str) -> bool:
    """Whether a call, or a command with no name, changes a file or the world, and does not only read."""
    opening = arguments[:_LONGEST_COMMAND]
    if _purpose_by_name(name) or _ONLY_VIEWS.search(opening):
        return False
    inner = _INNER_TOOL.search(opening)
    return _is_named_for_a_change(inner[1] if inner else name) or _CHANGE.search(opening) is not None


def only_reads(name: str, arguments: str) -> bool:
    """Whether a call surely changes nothing. One whose name does not say so may."""
    words = (word.lower() for word in _WORD.findall(name[-_LOOKED_AT:]))
    return any(map(_READING.fullmatch, words)) and not changes_something(name, arguments)


def is_a_verb(word: str) -> bool:
    """Whether a word of a tool's name says what it does."""
    return bool(_CHANGING.fullmatch(word.lower()) or _READING.fullmatch(word.lower()))


@functools.lru_cache(maxsize=1024)
def _is_named_for_a_change(name: str) -> bool:
    """The first verb decides, as in `get_order_update`."""
    return _CHANGING.fullmatch(next(filter(is_a_verb, _own_words(name)), "")) is not None


def _own_words(name: str) -> list[str]:
    """Those of a tool's name after any server's prefix, in lower case."""
    return [word.lower() for word in _WORD.findall(re.split(r"__|[.:/]", name[-_LOOKED_AT:])[-1])]


def target_of(arguments: str) -> str:
    """The first text among a call's arguments, which as a rule names what it reads."""
    first = _FIRST_TEXT.search(arguments, 0, _LOOKED_AT)
    return first[1] if first else ""


def points_back(result: str) -> bool:
    """Whether a result only says that an earlier one still holds."""
    return len(result) <= _LONGEST_POINTER and _POINTS_BACK.search(result) is not None


def is_one_line(result: str) -> bool:
    """Whether a result is too long to quote, and has no lines, sentences or rows into which to divide it."""
    return len(result) > LONGEST_ROW and _DIVISION.search(result) is None


def reports_failure(line: str) -> bool:
    """Whether a line or a row reads as the report of a failure."""
    lowered = line.lower()
    return any(map(lowered.__contains__, FAILURE_WORDS)) and _FAILURE.search(line) is not None


def ends_in_failure(result: str) -> bool:
    """Whether a result opens or closes with such a report."""
    return reports_failure(result[:_LOOKED_AT]) or reports_failure(result[-_LOOKED_AT:])
