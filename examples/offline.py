"""Clients for the examples: the real SDKs, answered in this process so that no key or network is needed.

In your own program, make the client as you always have: `anthropic.Anthropic()`, `openai.OpenAI()`, `genai.Client()`.
The stand-in calls the first tool that it is offered, `steps` times. Its usage is ctxbudget's own count.
"""

import itertools
import json
from typing import Any

import httpx2

import ctxbudget

URL = "http://127.0.0.1:9"
TEXT = "The orders are late because the label printer in the Leeds warehouse keeps timing out."


def _http(steps: int = 0) -> httpx2.Client:
    numbers, previous = itertools.count(1), []

    def answer(request: httpx2.Request) -> httpx2.Response:
        body, number, path = json.loads(request.content), next(numbers), request.url.path
        if path.endswith(":countTokens"):
            return httpx2.Response(200, json={"totalTokens": ctxbudget.count(body["generateContentRequest"]).tokens})
        if "generateContent" in path:
            usage = {
                "promptTokenCount": ctxbudget.count(body, model="gemini-3.5-flash").tokens,
                "candidatesTokenCount": 18,
            }
            candidate = {"content": {"role": "model", "parts": [{"text": TEXT}]}, "finishReason": "STOP"}
            return httpx2.Response(200, json={"candidates": [candidate], "usageMetadata": usage})
        size = ctxbudget.count(body).tokens
        if path.endswith("/chat/completions"):
            choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": TEXT}}
            return httpx2.Response(
                200, json={"choices": [choice], "usage": {"prompt_tokens": size, "completion_tokens": 18}}
            )
        if path.endswith("/count_tokens"):
            return httpx2.Response(200, json={"input_tokens": size})
        same = list(itertools.takewhile(lambda pair: pair[0] == pair[1], zip(previous, body["messages"], strict=False)))
        cached = ctxbudget.count({**body, "messages": previous[: len(same)]}).tokens if same else 0
        previous[:] = body["messages"]
        block: dict[str, Any] = {"type": "text", "text": TEXT}
        if number <= steps:
            block = {
                "type": "tool_use",
                "id": f"toolu_{number}",
                "name": body["tools"][0]["name"],
                "input": {"page": number},
            }
        usage = {"input_tokens": 0, "cache_read_input_tokens": cached, "cache_creation_input_tokens": size - cached}
        stop = "tool_use" if number <= steps else "end_turn"
        reply = {"role": "assistant", "content": [block], "stop_reason": stop, "usage": {**usage, "output_tokens": 60}}
        return httpx2.Response(200, json=reply)

    return httpx2.Client(transport=httpx2.MockTransport(answer))


def anthropic_client(steps: int = 0) -> Any:
    import anthropic

    return anthropic.Anthropic(api_key="dummy", base_url=URL, http_client=_http(steps))


def openai_client() -> Any:
    import openai

    return openai.OpenAI(api_key="dummy", base_url=URL, http_client=_http())


def gemini_client() -> Any:
    from google import genai

    return genai.Client(api_key="dummy", http_options={"base_url": URL, "httpx_client": _http()})
