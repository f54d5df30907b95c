"""What can be told of the program behind a request, which may have been given no tags."""

from ctxbudget.core.markers import own_words
from ctxbudget.core.tree import short_name, without
from ctxbudget.counters.local import CountedRequest
from ctxbudget.formats.agents import is_summary_prompt, session_in_body

_OPENING_MESSAGES = 8


def conversation_of(request: CountedRequest, scope: str, session: str) -> str | None:
    """A name for the log, from the client's own id or else the opening. It is too weak to share a summary by."""
    if own := session or session_in_body(request.body):
        return short_name(f"{scope} {own}".encode(errors="replace"))
    if request.held:
        return None
    opening, start = [scope.encode()], request.conversation.dialogue_start
    for message in request.messages[start : start + _OPENING_MESSAGES]:
        if message.role == "model":
            break
        opening.append(message.identity)
    return short_name(b"".join(opening))


def names_its_conversation(request: CountedRequest, session: str) -> bool:
    """Whether `conversation_of` is of this conversation alone. Many may share an opening, or a key for the cache."""
    return bool(session or session_in_body(without(request.body, "prompt_cache_key")))


def has_summary_prompt(request: CountedRequest) -> bool:
    """Whether a request is an agent's own for a summary: it offers no tools, and its system prompt gives that job.

    No user message has a say in this, since an end user could type anything there.
    """
    conversation = request.conversation
    if (request.settings.tools or conversation.defines) and request.settings.choice != "none":
        return False
    parts = (part for item in request.items[: conversation.dialogue_start] for part in request.fmt.read(item).parts)
    return is_summary_prompt("\n".join(own_words(part.text) for part in parts if part.kind == "text"))
