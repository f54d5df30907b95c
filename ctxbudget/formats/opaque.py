"""Walk JSON of any provider, and pass over what is opaque in it: ids, signatures and encoded media."""

from typing import Any

from ctxbudget.core.markers import PREFIX, unmarked

_OPAQUE_KEYS = {
    "signature", "thoughtSignature", "thought_signature", "encrypted_content", "encrypted_index", "encrypted_stdout",
    "cache_control", "id", "call_id", "tool_use_id", "status", "type",
}  # fmt: skip
_MEDIA_KEYS = {"data", "file_data", "image_url", "b64_json"}
_SHORTEST_MEDIA = 256
"""Characters without a space from which a value is taken for base64."""


def readable(value: Any, key: str = "") -> str:
    """The words in a block of unknown shape, without its ids, signatures and encoded media."""
    if isinstance(value, dict):
        return " ".join(f"{k} {readable(item, k)}" for k, item in value.items() if k not in _OPAQUE_KEYS)
    if isinstance(value, list | tuple):
        return " ".join(readable(item, key) for item in value)
    text = "" if value is None else str(value)
    return "" if key in _MEDIA_KEYS and len(text) > _SHORTEST_MEDIA and " " not in text[:_SHORTEST_MEDIA] else text


def unmarked_json(value: Any) -> Any:
    """A copy of JSON data without markers. Signed thinking may not be changed, so it is left as it is."""
    if isinstance(value, str):
        return unmarked(value) if PREFIX in value else value
    if isinstance(value, dict):
        if value.get("signature") and value.get("type") in ("thinking", "reasoning.text"):
            return value
        return {unmarked_json(key): unmarked_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [unmarked_json(item) for item in value]
    return value
