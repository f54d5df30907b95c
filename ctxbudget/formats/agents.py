"""What agents put into a request, beyond its format: a sign that it asks for a summary, and a conversation's id."""

import re
from collections.abc import Mapping

from ctxbudget.core.parts import JSON
from ctxbudget.core.tree import leaves, obj, string

_SUMMARY_PROMPTS = re.compile(
    r"^\s{0,9}(?:You are a context summarization assistant\. Your task is to read a conversation"  # pi
    "|Your task is to create a detailed summary of the conversation so far, paying close"  # Claude Code and Cline
    "|You are performing a CONTEXT CHECKPOINT COMPACTION"  # Codex
    r"|You are a helpful AI assistant tasked with summarizing conversations\."  # opencode
    r"|\*Briefly\* summarize this partial conversation about programming"  # aider
    "|You are maintaining a context-aware state summary for an interactive"  # OpenHands
    "|You are a specialized system component responsible for distilling chat history)",  # Gemini CLI
    re.MULTILINE,
)
_LOOKED_AT = 1000
"""Characters at the start of a text."""
_SESSION_HEADERS = ("x-claude-code-session-id", "session_id", "session-id", "x-session-id", "x-session-affinity")


def is_summary_prompt(text: str) -> bool:
    """Whether a system prompt or a user message is that with which a known agent has its history summarized."""
    return _SUMMARY_PROMPTS.search(text, 0, _LOOKED_AT) is not None


def asks_for_summary(headers: Mapping[str, str]) -> bool:
    """Whether a client says so in a header, as GitHub Copilot's agent does."""
    return headers.get("x-interaction-type") == "conversation-compaction"


def session_in_headers(headers: Mapping[str, str]) -> str:
    """The client's own id for a conversation, or ""."""
    return next(filter(None, map(headers.get, _SESSION_HEADERS)), "")


def session_in_body(body: JSON) -> str:
    """The same from a request. Claude Code has its session in the id of its user."""
    user = string(obj(body.get("metadata")).get("user_id"))
    stored = next((text for _, text in leaves(body.get("conversation"))), "")
    return stored or string(body.get("prompt_cache_key")) or (user if "session" in user else "")
