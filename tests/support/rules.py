"""What the providers reject, written apart from the code under test. Each check raises Rejected."""

import hashlib
import json

BINDING_MODELS = ("claude-opus-5-5", "claude-sonnet-5-5", "claude-fable-5-2")


class Rejected(Exception):
    pass


def need(condition, message):
    if not condition:
        raise Rejected(message)


def blocks(message):
    content = message.get("content")
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def nested(content, kind=None):
    for block in content if isinstance(content, list) else ():
        yield from nested(block.get("content"), kind)
        if kind in (None, block.get("type")):
            yield block


def check_chat(body):
    waiting = []
    for message in body["messages"]:
        if message["role"] == "tool":
            need(message["tool_call_id"] in waiting, "messages with role 'tool' must be a response to 'tool_calls'")
            waiting.remove(message["tool_call_id"])
        else:
            need(not waiting, "An assistant message with 'tool_calls' must be followed by tool messages")
            waiting = [call["id"] for call in message.get("tool_calls") or ()]
        need(message.get("content") != [], "content: empty array")
    need(not waiting, "An assistant message with 'tool_calls' must be followed by tool messages")


def check_responses(body, reasoned=None):
    """`reasoned` maps the id of an output item to that of the reasoning that came with it."""
    items = body["input"] if isinstance(body.get("input"), list) else []
    calls = {item["call_id"] for item in items if item.get("type") == "function_call"}
    outputs = {item["call_id"] for item in items if item.get("type") == "function_call_output"}
    held = body.get("previous_response_id") or any(item.get("type") == "item_reference" for item in items)
    need(calls <= outputs, "No tool output found for function call")
    need(outputs <= calls or held, "No tool call found for function call output")
    present = {item.get("id") for item in items}
    for item, following in zip(items, [*items[1:], {"role": "user"}], strict=False):
        if item.get("type") == "reasoning":
            need(following.get("role") != "user", "'reasoning' was provided without its required following item")
        if item.get("id") in (reasoned or {}):
            need(reasoned[item["id"]] in present, "was provided without its required 'reasoning' item")


def signature(body, messages):
    """Binds a thinking block to all that came before it, breakpoints aside."""

    def bare(value):
        if isinstance(value, list):
            return [bare(item) for item in value]
        return {k: bare(v) for k, v in value.items() if k != "cache_control"} if isinstance(value, dict) else value

    prefix = [body.get("system"), body.get("tools"), [(message["role"], blocks(message)) for message in messages]]
    return hashlib.sha256(json.dumps(bare(json.loads(json.dumps(prefix))), sort_keys=True).encode()).hexdigest()


def check_anthropic(body):
    messages = body["messages"]
    need(messages and messages[0]["role"] == "user", "first message must use the user role")
    waiting, sources = set(), {"document": 0, "search_result": 0}
    for index, message in enumerate(messages):
        content, role = blocks(message), message["role"]
        need(content, "messages must have non-empty content")
        for block in nested(content):
            need(block["type"] != "text" or block["text"].strip(), "text content blocks must be non-empty")
            need(block["type"] != "tool_result" or block.get("content") != [], "tool_result.content is empty")
            if block["type"] in sources:
                sources[block["type"]] += 1
            for citation in block.get("citations") or () if block["type"] == "text" else ():
                for kind, seen in sources.items():
                    need(citation.get(f"{kind}_index", -1) < seen, f"Could not find {kind} for citation index")
        if role == "system":
            need(messages[index - 1]["role"] == "user", "a system message must follow a user turn")
            need(index + 1 == len(messages) or messages[index + 1]["role"] == "assistant", "system must precede a reply")
            continue
        answered = [block["tool_use_id"] for block in content if block["type"] == "tool_result"]
        need(set(answered) <= waiting, "unexpected tool_use_id found in tool_result blocks")
        need(all(b["type"] == "tool_result" for b in content[: len(answered)]), "tool_result blocks must come first")
        waiting -= set(answered)
        need(not waiting or answered, "tool_use ids were found without tool_result blocks immediately after")
        waiting |= {block["id"] for block in content if block["type"] == "tool_use"}
    need(not waiting, "tool_use ids were found without tool_result blocks immediately after")
    marks = [b["cache_control"] for m in messages for b in nested(blocks(m)) if b.get("cache_control")]
    lifetimes = [mark.get("ttl", "5m") for mark in marks]
    need(len(marks) <= 4 and lifetimes == sorted(lifetimes), "at most 4 cache_control blocks, 1h before 5m")


def check_thinking(body):
    if body["model"] not in BINDING_MODELS:
        return
    messages = body["messages"]
    # A signature covers the earlier ones, so the last being valid shows that they are unchanged.
    thinking = [(i, b) for i, m in enumerate(messages) for b in blocks(m) if b["type"] == "thinking"]
    for index, block in thinking[:1] + thinking[-1:]:
        valid = block["signature"].startswith(signature(body, messages[:index]))
        need(valid, "Invalid `signature` in `thinking` block. The block is bound to a different conversation.")


def part(content, name):
    snake = {"functionCall": "function_call", "functionResponse": "function_response"}[name]
    return [each for each in content["parts"] if name in each or snake in each]


def check_gemini(body):
    contents = body["contents"]
    need(contents[-1].get("role") != "model", "Requests ending with a model turn are not supported")
    asked = max(i for i, c in enumerate(contents) if c.get("role") != "model" and not part(c, "functionResponse"))
    for index, content in enumerate(contents):
        need(content["parts"], "contents.parts must not be empty")
        calls, before = part(content, "functionCall"), contents[index - 1] if index else None
        if calls:
            need(before and before.get("role") != "model", "function call turn comes immediately after a user turn")
            answers = part(contents[index + 1], "functionResponse")
            need(len(answers) == len(calls), "number of function response parts is equal to the function call parts")
            signed = calls[0].get("thoughtSignature") or calls[0].get("thought_signature")
            need(signed or index < asked, "Function call is missing a thought_signature")
        if part(content, "functionResponse"):
            need(before and part(before, "functionCall"), "function response turn comes after a function call turn")


def check_interactions(body):
    steps = body["input"] if isinstance(body["input"], list) else []
    calls = [step["id"] for step in steps if step["type"] == "function_call"]
    results = [step["call_id"] for step in steps if step["type"] == "function_result"]
    need(sorted(calls) == sorted(results), "each function_call needs its function_result")
    need(not steps or steps[0]["type"] in ("user_input", "text"), "the input must begin with the user")


CHECKS = {
    "openai.chat": check_chat,
    "openai.responses": check_responses,
    "anthropic.messages": check_anthropic,
    "gemini.generate": check_gemini,
    "gemini.interactions": check_interactions,
}
