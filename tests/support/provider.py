"""A strict fake of all providers, behind the real SDKs. It is a mock transport: nothing leaves the process."""

import asyncio
import itertools
import json
import re

import anthropic
import httpx2
import openai
from google import genai

from tests.support import rules
from tests.support.replies import REPLIES, aws_frame, sse
from tests.support.sizes import prompt_size

URL = "http://127.0.0.1:9"
ROUTES = {
    r"/chat/completions$": "openai.chat",
    r"/responses(/input_tokens|/compact)?$": "openai.responses",
    r"/messages(/count_tokens)?$|/invoke$|[rR]awPredict$": "anthropic.messages",
    r":(generateContent|streamGenerateContent|countTokens)$": "gemini.generate",
    r"/converse(-stream)?$|/count-tokens$": "bedrock.converse",
    r"/interactions$": "gemini.interactions",
}
CREATE_ONLY = {"max_tokens", "stream", "metadata", "stop_sequences", "max_output_tokens", "store", "include"}
OVERFLOWS = {
    "openai.chat": "This model's maximum context length is {1} tokens. However, your messages resulted in {0} tokens.",
    "bedrock.converse": "Input is too long for requested model.",
    "openai.responses": "Your input exceeds the context window of this model.",
    "anthropic.messages": "prompt is too long: {0} tokens > {1} maximum",
    "gemini.generate": "The input token count ({0}) exceeds the maximum number of tokens allowed ({1}).",
    "gemini.interactions": "The input token count ({0}) exceeds the maximum number of tokens allowed ({1}).",
}


def error(status, message, *, is_converse=False):
    body = {"error": {"code": status, "type": "error", "message": message}}
    return httpx2.Response(status, json=body | {"message": message} if is_converse else body)


class Chunks(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    """A body that notes how much of it has been pulled. An exception among the chunks is raised there."""

    def __init__(self, chunks):
        self.chunks, self.pulled, self.closed = chunks, 0, False

    def __iter__(self):
        for chunk in self.chunks:
            if isinstance(chunk, Exception):
                raise chunk
            self.pulled += 1
            yield chunk

    async def __aiter__(self):
        for chunk in self:
            yield chunk

    def close(self):
        self.closed = True

    async def aclose(self):
        self.closed = True

    def response(self):
        return httpx2.Response(200, headers={"content-type": "text/event-stream"}, stream=self)


class Provider:
    """Counts in its own way, times `scale`, and calls the tool `search` in its first `tool_steps` replies.

    `queue` and `count_queue` hold responses, or exceptions, that are given before any of its own.
    `tools_called` names the tool that a step calls, if that is not `search`.
    `dislikes` has words that it rejects, each with its complaint.
    """

    def __init__(
        self, *, scale=1.0, limit=None, tool_steps=0, thinking=False, text="Done.", delay=0, alternating=False
    ):
        self.scale, self.limit, self.tool_steps, self.thinking = scale, limit, tool_steps, thinking
        self.text, self.delay, self.alternating = text, delay, alternating
        self.bodies, self.requests, self.counted, self.rejections, self.sizes = [], [], [], [], []
        self.queue, self.count_queue, self.streams = [], [], []
        self.tools_called, self.dislikes = {}, {}
        self.reasoned, self.threads, self.numbers = {}, {}, itertools.count(1)

    def size(self, body, api, model):
        if api == "anthropic.messages" and (tools := body.get("tools")):  # A deferred tool is billed once it is loaded.
            said = json.dumps(body.get("messages"))
            read = [each for each in tools if not each.get("defer_loading") or f'_name": "{each["name"]}"' in said]
            body = body | {"tools": read}
        return round(prompt_size(body, api) * self.scale)

    def __call__(self, request):
        path, body = request.url.path, json.loads(request.content)
        api = next(api for pattern, api in ROUTES.items() if re.search(pattern, path))
        model = body.get("model") or re.search(r"models?/(.+?)(:\w+|/invoke|/converse.*|/count-tokens)?$", path)[1]
        counting = re.search("count.?tokens|input_tokens", path, re.IGNORECASE)
        self.requests.append(request)
        (self.counted if counting else self.bodies).append(body)
        if queue := self.count_queue if counting else self.queue:
            if isinstance(queued := queue.pop(0), Exception):
                raise queued
            return queued
        try:
            return self.count(body, api, model) if counting else self.answer(body, api, model, path)
        except rules.Rejected as rejection:
            self.rejections.append(str(rejection))
            return error(400, str(rejection), is_converse=api == "bedrock.converse")

    def count(self, body, api, model):
        rules.need(not CREATE_ONLY & body.keys(), "Extra inputs are not permitted")
        counted = body["input"]["converse"] if api == "bedrock.converse" else body.get("generateContentRequest", body)
        key = {"gemini.generate": "totalTokens", "bedrock.converse": "inputTokens"}.get(api, "input_tokens")
        return httpx2.Response(200, json={key: self.size(counted, api, model)})

    def answer(self, body, api, model, path):
        if (thread := body.get("thread")) and thread["type"] == "continue":
            held = self.threads[thread["previous_message_id"]]
            body = {**held, **body, "messages": held["messages"] + body["messages"]}
        rules.CHECKS[api](body)
        rules.need(not self.alternating or rules.alternates(body), "Conversation roles must alternate")
        if api == "anthropic.messages":
            rules.check_thinking({**body, "model": model})
        if api == "openai.responses":
            rules.check_responses(body, self.reasoned)
        rules.need("[[ctxbudget:" not in json.dumps(body), "a marker reached the provider")
        for words, complaint in self.dislikes.items():
            rules.need(words not in json.dumps(body), complaint)
        size = self.size(body, api, model)
        rules.need(size <= (self.limit or size), OVERFLOWS[api].format(size, self.limit))
        self.sizes.append(size)
        number = next(self.numbers)
        call = self.tools_called.get(number, "search") if number <= self.tool_steps else None
        whole, events = REPLIES[api](body, number, size, call=call, thinking=self.thinking, text=self.text)
        if thread:
            said = {"role": "assistant", "content": whole["content"]}
            self.threads[whole["id"]] = {**body, "messages": [*body["messages"], said]}
        if self.thinking:
            self.reasoned |= {f"fc_{number}": f"rs_{number}", f"msg_{number}": f"rs_{number}"}
        if path.endswith("converse-stream"):
            frames = b"".join(aws_frame(*each) for each in events)
            return httpx2.Response(200, headers={"content-type": "application/vnd.amazon.eventstream"}, content=frames)
        if not (body.get("stream") or "streamGenerate" in path):
            return httpx2.Response(200, json=whole)
        self.streams.append(Chunks([sse(event) for event in events]))
        return self.streams[-1].response()

    async def later(self, request):
        await asyncio.sleep(self.delay)
        return self(request)

    def http(self, *, is_async=False):
        if is_async:
            return httpx2.AsyncClient(transport=httpx2.MockTransport(self.later))
        return httpx2.Client(transport=httpx2.MockTransport(self))

    def gemini(self, **keywords):
        options = {"base_url": URL, "httpx_client": self.http(), "httpx_async_client": self.http(is_async=True)}
        return genai.Client(api_key="dummy", http_options=options | keywords.pop("http_options", {}), **keywords)

    def client(self, dialect, *, is_async=False, max_retries=0):
        if dialect.api.startswith("gemini"):
            client = self.gemini()
            self.keep = client
            return client.aio if is_async else client
        classes = (
            (openai.OpenAI, openai.AsyncOpenAI)
            if "openai" in dialect.api
            else (anthropic.Anthropic, anthropic.AsyncAnthropic)
        )
        return classes[is_async](
            api_key="dummy", base_url=URL, http_client=self.http(is_async=is_async), max_retries=max_retries
        )


def send(client, dialect, body, *, stream=False):
    """Make the SDK call whose wire body is `body`. With an async client the result is awaitable."""
    if dialect.api == "gemini.generate":
        config = {key: body[key] for key in ("tools", "systemInstruction") if key in body}
        config["automaticFunctionCalling"] = {"disable": True}
        method = client.models.generate_content_stream if stream else client.models.generate_content
        return method(model=body["model"], contents=body["contents"], config=config)
    path = {"openai.chat": "chat.completions", "openai.responses": "responses", "anthropic.messages": "messages"}
    for name in path.get(dialect.api, "interactions").split("."):
        client = getattr(client, name)
    return client.create(**body, **({"stream": True} if stream else {}))


def comparable(reply):
    return reply.model_dump(exclude_unset=True, exclude={"sdk_http_response"}, warnings=False)
