"""Notice that a program has thrown away a call of a tool that ctxbudget added, so that it cannot be answered."""

import re

from ctxbudget.core import loading
from ctxbudget.core.parts import Content, Part

ADDED_TOOLS = ("recall", loading.NAME)

_RECALL_NAMED_AS_A_TOOL = re.compile(
    r"(?:tool|function)(?: call| name)?\W{1,4}(?:ctxbudget_)?recall\b|recall\W{1,3}(?:is not a|tool|not found)",
    re.IGNORECASE,
)
_NAME_ARGUMENT = re.compile(r'"(?:tool|tool_?name|name)": ?"([\w./:-]{1,100})"', re.IGNORECASE)
_ERROR_ARGUMENT = re.compile(r'(?<!\\)"error": ?"')
"""An agent that puts a call of its own in the place of an unknown one gives the tool and the error as its arguments."""
_IS_UNKNOWN = re.compile(r"unknown|invalid|unsupported|unavailable|error|\bno (?:such|tool)|\bnot\b|n't exist", re.I)
_LONGEST_COMPLAINT = 2000
"""Characters of a user message. Some agents repeat in one how to call their tools."""


def is_an_argument(tool: str, call: Part) -> bool:
    """Whether a call of another tool names this one, under whatever prefix."""
    return any(re.search(rf"(?:^|[_./:-]){tool}$", name.lower()) for name in _NAME_ARGUMENT.findall(call.text))


def rejected_by(content: Content) -> tuple[str, ...]:
    """The added tools that a message calls unknown, in the place of a call of them or of the reply that made one.

    A person can type such words too. To withhold `load_tools` can get a request refused, so words alone do not do that.
    """
    if content.role == "user":
        short = (part.text for part in content.parts if len(part.text) <= _LONGEST_COMPLAINT)
        return ("recall",) * any(_RECALL_NAMED_AS_A_TOOL.search(each) and _IS_UNKNOWN.search(each) for each in short)
    complaints = [part for part in content.parts if part.kind == "call" and _ERROR_ARGUMENT.search(part.text)]
    return tuple(tool for tool in ADDED_TOOLS if any(is_an_argument(tool, each) for each in complaints))
