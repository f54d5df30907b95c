"""Gemini's thought signatures, where gateways put them in other formats.

A signed call may not be changed, unless its signature gives way to the value that Google's validator skips.
"""

from typing import Any

from ctxbudget.core.parts import JSON, Path
from ctxbudget.core.tree import obj, seq, string

UNSIGNED = "skip_thought_signature_validator"
"""Accepted in place of a signature (ai.google.dev/gemini-api/docs/thought-signatures, and in recorded traffic)."""
_IN_AN_ID = "__thought__"
"""LiteLLM's separator, for clients that drop unknown fields. It reads the id only if `_LITELLMS_FIELD` is missing."""
_LITELLMS_FIELD = ("provider_specific_fields", "thought_signature")
_FIELDS = (("extra_content", "google", "thought_signature"), _LITELLMS_FIELD, ("function", *_LITELLMS_FIELD))


def signature_in_id(call_id: Any) -> str:
    """That in the id of a call in any format, or ""."""
    return string(call_id).partition(_IN_AN_ID)[2]


def signature_of(call: JSON) -> str:
    """That of an entry of Chat's `tool_calls`, or ""."""
    return next(filter(None, (_text_at(call, field) for field in _FIELDS)), signature_in_id(call.get("id")))


def unsigning_patches(message: JSON, position: int) -> dict[Path, Any]:
    """What lets one of a Chat message's calls be changed. Its id stays, as its result has that too."""
    call, entry = message["tool_calls"][position], ("tool_calls", position)
    patches: dict[Path, Any] = {(*entry, *field): UNSIGNED for field in _FIELDS if _text_at(call, field)}
    if signature_in_id(call.get("id")) and not _text_at(call, _LITELLMS_FIELD):
        patches[*entry, _LITELLMS_FIELD[0]] = {**obj(call.get(_LITELLMS_FIELD[0])), _LITELLMS_FIELD[1]: UNSIGNED}
    details = message.get("reasoning_details")  # OpenRouter's.
    for number, detail in enumerate(map(obj, seq(details)) if isinstance(details, list) else ()):
        if (
            "gemini" in string(detail.get("format"))
            and detail.get("data")
            and detail.get("id") in (None, call.get("id"))
        ):
            patches["reasoning_details", number, "data"] = UNSIGNED
    return patches


def _text_at(value: Any, path: tuple[str, ...]) -> str:
    for key in path:
        value = obj(value).get(key)
    return string(value)
