"""What agents put into a request, beyond its format: a sign that it asks for a summary, and a conversation's id."""

import re
from collections.abc import Mapping

from ctxbudget.core.parts import JSON
from ctxbudget.core.tree import leaves, obj, string

_DOES = r"(?:summariz|summaris|distill?|condens|compact|compress)(?:e?s?|ing)"
_A_CONVERSATION = r"(?:[\w-]+ ){0,3}(?:conversation|context|chat|session|history|transcript)"
_AN_AGENT = r"(?:an?|the) (?:(?!for |of |to |and |named |called )[\w-]+ ){0,4}"
_GIVES_THE_JOB = re.compile(
    rf"\W*(?:(?:your (?:task|job) is to |you are {_AN_AGENT}(?:that|who|which|responsible for|tasked with) |you )?"
    rf"(?:\w+ly\W+)?(?:{_DOES}|(?:write|create|produce)s? an? (?:\w+ ){{0,2}}(?:summary|hand-?o\w+)) {_A_CONVERSATION}"
    rf"|you are (?:maintaining )?{_AN_AGENT}(?:summari[sz]ation|summari[sz]er|compaction|state summary))",
    re.IGNORECASE,
)
"""It has to be the prompt's first words, where an app does not put anything that its user typed."""
_FOR_AN_AGENT = re.compile(
    r"context[ -](?:summar|compact|compress|window|aware|limit)|state[ _](?:summary|snapshot)|partial conversation"
    r"|(?<!human )(?<!support )\b(?:agent|assistant|model|LLM)\b[^.]{0,60}"
    r"\b(?:continu|resum|go on|carry on|pick up|take over|memory)"
    r"|(?:continu|resum)\w+ (?:the|its|this) (?:work|task|conversation|session)",
    re.IGNORECASE,
)
"""An app that summarizes its users' texts for people says none of this, and is held to its window."""
_LOOKED_AT = 1000
"""Characters at the start of a system prompt."""
_CODEX_COMPACTS = re.compile(r'"request_kind":\s*"compaction"')
_SESSION_HEADERS = ("x-claude-code-session-id", "session_id", "session-id", "x-session-id", "x-session-affinity")


def is_summary_prompt(system: str) -> bool:
    """Whether a system prompt opens by giving the job of summarizing a conversation, for an agent to go on from."""
    opening = system[:_LOOKED_AT]
    return bool(_GIVES_THE_JOB.match(opening) and _FOR_AN_AGENT.search(opening))


def asks_for_summary(headers: Mapping[str, str]) -> bool:
    """Whether a client says so in a header, as GitHub Copilot's agent and Codex do."""
    is_copilots = headers.get("x-interaction-type") == "conversation-compaction"
    return is_copilots or _CODEX_COMPACTS.search(headers.get("x-codex-turn-metadata", "")) is not None


def session_in_headers(headers: Mapping[str, str]) -> str:
    """The client's own id for a conversation, or ""."""
    return next(filter(None, map(headers.get, _SESSION_HEADERS)), "")


def session_in_body(body: JSON) -> str:
    """The same from a request. Claude Code has its session in the id of its user."""
    user = string(obj(body.get("metadata")).get("user_id"))
    stored = next((text for _, text in leaves(body.get("conversation"))), "")
    return stored or string(body.get("prompt_cache_key")) or (user if "session" in user else "")
