"""The fake provider's own count. It shares nothing with ctxbudget's, so the two can disagree as real ones do."""

import re

TOKEN = re.compile(r"[^\W\d_]{1,12}|\d{1,3}|[^\w\s]{1,2}")
UNREAD = {
    "id",
    "call_id",
    "tool_call_id",
    "tool_use_id",
    "toolUseId",
    "type",
    "role",
    "status",
    "cache_control",
    "index",
}
SIGNED = {"signature", "thoughtSignature", "thought_signature", "encrypted_content"}
MESSAGES = ("messages", "input", "contents")
OTHER_TEXT = ("system", "instructions", "systemInstruction", "system_instruction", "tools", "toolConfig")
FRAME, CALL, IMAGE, CLAUDES_TOOL_PROMPT = 4, 6, 250, 500
CITATIONS_PROMPT, CLAUDES_APIS = 300, ("anthropic.messages", "bedrock.converse")


def tokens(value, key=""):
    if key in UNREAD or key in SIGNED or value is None:
        return 0
    if isinstance(value, dict):
        is_call = "name" in value and value.keys() & {"arguments", "input", "args"}
        return CALL * bool(is_call) + sum(tokens(item, name) for name, item in value.items())
    if isinstance(value, list):
        return sum(tokens(item, key) for item in value)
    if key in ("data", "url", "image_url") and " " not in str(value):
        return IMAGE
    return len(TOKEN.findall(str(value)))


def prompt_size(body, api):
    messages = next((body[key] for key in MESSAGES if key in body), [])
    size = FRAME * (len(messages) + 1 if isinstance(messages, list) else 2) + tokens(messages)
    size += sum(tokens(body.get(key)) for key in OTHER_TEXT) + 25 * len(body.get("tools") or ())
    has_claudes_tools = bool(body.get("toolConfig" if api == "bedrock.converse" else "tools")) and api in CLAUDES_APIS
    return size + CLAUDES_TOOL_PROMPT * has_claudes_tools + CITATIONS_PROMPT * ("{'enabled': True}" in str(messages))
