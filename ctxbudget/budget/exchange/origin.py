"""What can be told of the program behind a request, which may have been given no tags."""

from ctxbudget.core.tree import fingerprint
from ctxbudget.counters.local import CountedRequest
from ctxbudget.formats.agents import is_summary_prompt, session_in_body

_ID_BYTES, _OPENING_MESSAGES = 6, 8


def conversation_of(request: CountedRequest, scope: str, session: str) -> str | None:
    """A name for the log, from the client's own id or else the opening. It is too weak to share a summary by."""
    if own := session or session_in_body(request.body):
        return fingerprint(f"{scope} {own}".encode(errors="replace"))[:_ID_BYTES].hex()
    if request.held:
        return None
    opening, start = [scope.encode()], request.conversation.dialogue_start
    for message in request.messages[start : start + _OPENING_MESSAGES]:
        if message.role == "model":
            break
        opening.append(message.identity)
    return fingerprint(b"".join(opening))[:_ID_BYTES].hex()


def has_summary_prompt(request: CountedRequest) -> bool:
    """Whether a request has a known agent's words for a summary, in its system prompt or its last message."""
    last = len(request.messages) - 1
    indexes = [*range(min(request.conversation.dialogue_start, last))]
    indexes += [] if request.conversation.is_tool_output(last) else [last]
    parts = (part for index in indexes for part in request.fmt.read(request.items[index]).parts)
    return any(part.kind == "text" and is_summary_prompt(part.text) for part in parts)
