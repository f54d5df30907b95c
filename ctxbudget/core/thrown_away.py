"""Notice that a program has thrown away a call of a tool that ctxbudget added, so that it cannot be answered."""

import re

from ctxbudget.core.parts import Content, Part

_RECALL_NAMED_AS_A_TOOL = re.compile(
    r"(?:tool|function)(?: call| name)?\W{1,4}(?:ctxbudget_)?recall\b|recall\W{1,3}(?:is not a|tool|not found)",
    re.IGNORECASE,
)
_NAME_ARGUMENT = re.compile(r'"(?:tool|tool_?name|name)": ?"([\w./:-]{1,100})"', re.IGNORECASE)
_IS_UNKNOWN = re.compile(r"unknown|invalid|unsupported|unavailable|error|\bno (?:such|tool)|\bnot\b|n't exist", re.I)
_LONGEST_COMPLAINT = 2000
"""Characters. Some agents list all their tools in one, or repeat how to call them."""


def is_an_argument(tool: str, call: Part) -> bool:
    """Whether a call of another tool names this one, under whatever prefix."""
    return any(name.lower().endswith(tool) for name in _NAME_ARGUMENT.findall(call.text))


def is_rejection(content: Content) -> bool:
    """Whether a message says that `recall` is no tool, in the place of a call of it or of the reply that made one."""
    if content.role == "user":
        texts = [part.text for part in content.parts if _RECALL_NAMED_AS_A_TOOL.search(part.text[:_LONGEST_COMPLAINT])]
    else:
        texts = [part.text for part in content.parts if part.kind == "call" and is_an_argument("recall", part)]
    return any(len(each) <= _LONGEST_COMPLAINT and _IS_UNKNOWN.search(each) for each in texts)
