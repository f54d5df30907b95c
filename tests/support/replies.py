"""Replies in each wire format, whole and as events."""

import json
import zlib

from tests.support.rules import signature

OUTPUT = 7
ARGUMENTS = {"query": "orders"}


def chat(body, number, prompt, *, call, thinking, text):
    function = {"name": call, "arguments": json.dumps(ARGUMENTS)}
    message = {"role": "assistant", "content": None if call else text}
    if call:
        message["tool_calls"] = [{"index": 0, "id": f"call_r{number}", "type": "function", "function": function}]
    usage = {"prompt_tokens": prompt, "completion_tokens": OUTPUT, "total_tokens": prompt + OUTPUT}
    head = {"id": f"chatcmpl-{number}", "created": 1, "model": body.get("model", "")}
    end = {"index": 0, "finish_reason": "tool_calls" if call else "stop"}
    whole = {**head, "object": "chat.completion", "choices": [{**end, "message": message}], "usage": usage}
    counted = (body.get("stream_options") or {}).get("include_usage")
    head = {**head, "object": "chat.completion.chunk", **({"usage": None} if counted else {})}
    events = [{**head, "choices": [{"index": 0, "delta": message}]}, {**head, "choices": [{**end, "delta": {}}]}]
    return whole, [*events, *([{**head, "choices": [], "usage": usage}] if counted else []), "[DONE]"]


def responses(body, number, prompt, *, call, thinking, text):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    item = {"type": "message", "id": f"msg_{number}", "role": "assistant", "status": "completed", "content": content}
    if call:
        item = {"type": "function_call", "id": f"fc_{number}", "call_id": f"call_r{number}", "name": call}
        item["arguments"] = json.dumps(ARGUMENTS)
    reasoning = {"type": "reasoning", "id": f"rs_{number}", "summary": [], "encrypted_content": "e" * 1200}
    usage = {"input_tokens": prompt, "output_tokens": OUTPUT, "total_tokens": prompt + OUTPUT}
    usage |= {"input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 0}}
    head = {"id": f"resp_{number}", "object": "response", "created_at": 1, "model": body["model"]}
    whole = {**head, "status": "completed", "output": [reasoning] * thinking + [item], "usage": usage}
    return whole, [
        {"type": "response.created", "response": {**head, "status": "in_progress", "output": []}},
        {"type": "response.output_item.added", "output_index": 0, "item": item},
        {"type": "response.completed", "response": whole},
    ]


def anthropic(body, number, prompt, *, call, thinking, text):
    block = {"type": "text", "text": text}
    if call:
        block = {"type": "tool_use", "id": f"call_r{number}", "name": call, "input": ARGUMENTS}
    content = [block]
    if thinking:
        content.insert(
            0, {"type": "thinking", "thinking": "", "signature": signature(body, body["messages"]) + "s" * 500}
        )
    usage = {"input_tokens": prompt, "output_tokens": OUTPUT}
    stop = {"stop_reason": "tool_use" if call else "end_turn"}
    head = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": body.get("model", "")}
    return {**head, **stop, "content": content, "usage": usage}, [
        {"type": "message_start", "message": {**head, "content": [], "usage": {**usage, "output_tokens": 1}}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": stop, "usage": usage},
        {"type": "message_stop"},
    ]


def gemini(body, number, prompt, *, call, thinking, text):
    part = (
        {"functionCall": {"name": call, "args": ARGUMENTS}, "thoughtSignature": "c2ln" * 80} if call else {"text": text}
    )
    usage = {"promptTokenCount": prompt, "candidatesTokenCount": OUTPUT, "totalTokenCount": prompt + OUTPUT}
    candidate = {"content": {"role": "model", "parts": [part]}}
    whole = {"candidates": [{**candidate, "finishReason": "STOP"}], "usageMetadata": usage}
    opening = {"candidates": [{"content": {"role": "model", "parts": [{"text": ""}]}}]}
    return whole, [{**opening, "usageMetadata": {"promptTokenCount": 1}}, whole]


def interactions(body, number, prompt, *, call, thinking, text):
    step = {"type": "model_output", "content": [{"type": "text", "text": text}]}
    if call:
        step = {"type": "function_call", "id": f"call_r{number}", "name": call, "arguments": ARGUMENTS}
    head = {"id": f"int_{number}", "model": body["model"], "status": "completed"}
    usage = {"total_input_tokens": prompt, "total_output_tokens": OUTPUT}
    steps = [{"type": "thought", "signature": "c2ln" * 80}] * thinking + [step]
    return {**head, "steps": steps, "usage": usage}, [
        {"event_type": "interaction.created", "interaction": {**head, "status": "in_progress"}},
        {"event_type": "step.start", "index": 0, "step": step},
        {"event_type": "interaction.completed", "interaction": {**head, "usage": usage}},
    ]


def converse(body, number, prompt, *, call, thinking, text):
    block = {"toolUse": {"toolUseId": f"call_r{number}", "name": call, "input": ARGUMENTS}} if call else {"text": text}
    reasoning = {"reasoningContent": {"reasoningText": {"text": "So.", "signature": "s" * 500}}}
    usage = {"inputTokens": prompt, "outputTokens": OUTPUT, "totalTokens": prompt + OUTPUT}
    stop = {"stopReason": "tool_use" if call else "end_turn"}
    message = {"role": "assistant", "content": [reasoning] * thinking + [block]}
    return {"output": {"message": message}, **stop, "usage": usage}, [
        ("messageStart", {"role": "assistant"}),
        ("contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": text}}),
        ("messageStop", stop),
        ("metadata", {"usage": usage}),
    ]


REPLIES = {
    "bedrock.converse": converse,
    "openai.chat": chat,
    "openai.responses": responses,
    "anthropic.messages": anthropic,
    "gemini.generate": gemini,
    "gemini.interactions": interactions,
}


def sse(event):
    if isinstance(event, str):
        return f"data: {event}\n\n".encode()
    name = event.get("type") or event.get("event_type")
    return (f"event: {name}\n" * bool(name) + f"data: {json.dumps(event)}\n\n").encode()


def aws_frame(name, payload, kind="event"):
    """One message of AWS's event stream. An `exception` is named in the same way."""
    fields = {f":{kind}-type": name, ":message-type": kind, ":content-type": "application/json"}
    headers = b"".join(
        bytes([len(key), *key.encode(), 7, 0, len(value), *value.encode()]) for key, value in fields.items()
    )
    data = json.dumps(payload).encode()
    frame = (16 + len(headers) + len(data)).to_bytes(4) + len(headers).to_bytes(4)
    frame += zlib.crc32(frame).to_bytes(4) + headers + data
    return frame + zlib.crc32(frame).to_bytes(4)
