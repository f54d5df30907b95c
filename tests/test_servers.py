"""Requests, streams and errors beyond the three makers' usual ones."""

import base64
import json

import anthropic
import httpx2
import openai
import pytest

from ctxbudget import Budget, InvalidRequest, count, plan, wrap
from ctxbudget.formats.event_stream import AwsEventStream
from ctxbudget.formats.rejections import TooLong, read_rejection
from tests.conftest import room
from tests.support import replies
from tests.support.dialects import ANTHROPIC, CHAT, GEMINI, RESPONSES, agent, chat, prose, text
from tests.support.provider import URL, Chunks, Provider, error, send
from tests.support.replies import REPLIES, aws_frame
from tests.support.rig import Rig
from tests.test_keeping import screenshot

SIZED = TooLong(tokens=6400, window=4000)
CAPPED = TooLong(tokens=6400, input_cap=4000)


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("This model's maximum prompt length is 4000 but the request contains 6400 tokens.", CAPPED),
        ("Prompt contains 6400 tokens and 0 draft tokens, too large for model with 4000 maximum context length", SIZED),
        ("The input (6400 tokens) is longer than the model's context length (4000 tokens).", SIZED),
        ("Unable to submit request because the input token count is 6400 but model only supports up to 4000.", CAPPED),
        ("You passed 6400 input tokens. However, the model's context length is only 4000 tokens", TooLong(window=4000)),
        ("The number of tokens to keep from the initial prompt is greater than the context length", TooLong()),
        ("Please reduce the length of the messages or completion.", TooLong()),
        ("Your request exceeded model token limit: 8192", TooLong()),
        ("Request payload size exceeds the limit: 20971520 bytes.", TooLong()),
        ("At most 5 image(s) may be provided in one prompt.", TooLong()),
        ("too many total text bytes: 40000 > 20000", TooLong(share=0.5)),
        ("Too much media: 0 document pages + 200 images > 100", TooLong(share=0.5)),
        ("Request too large for model `x` on tokens per minute (TPM): Limit 6000, Requested 9000", None),
        ("max_tokens is too large: 100000. This model supports at most 16384 completion tokens", None),
        ("max_tokens: 100000 > 64000, which is the maximum allowed number of output tokens", None),
        ("max_tokens=50000 cannot be greater than max_model_len=32768. Please request fewer output tokens.", None),
        ("Requested max_tokens of 50000 exceeds the output token limit of 8192", None),
        ("The decoder prompt (length 5000) is longer than the maximum model length of 4096.", TooLong()),
        ("Input validation error: `inputs` must have less than 4096 tokens. Given: 5000", TooLong()),
        ("Prompt exceeds max length", TooLong()),
        ("Total image size is 60MB, which exceeds the allowed limit of 50MB.", TooLong()),
        ("You exceeded your current quota", None),
        ("Invalid 'tools[0].function.name': string too long.", None),
    ],
)
def test_overflows_are_known_by_kind(message, expected):
    assert read_rejection(400, {"error": {"message": message}}, {}) == expected


def test_a_413_is_an_overflow_unless_it_is_a_rate_limit():
    assert read_rejection(413, "<html>nginx</html>", {}) == TooLong()
    assert read_rejection(413, "Too large on tokens per minute (TPM)", {}) is None


@pytest.mark.parametrize(
    "body",
    [
        {"model": "claude", "messages": [{"role": "user", "content": [{"text": "Hi"}]}]},
        {"model": "claude-opus-5", "messages": [{"role": "assistant", "content": [{"toolUse": {"name": "x"}}]}]},
        {"model": "gpt-5", "messages": [{"role": "user", "parts": [{"type": "text", "text": "Hi"}]}]},
        {"model": "gpt-5", "messages": [{"type": "human", "content": "Hi"}]},
        {"model": "llama3", "messages": [{"role": "user", "content": "Hi"}], "options": {"num_ctx": 4096}},
        {"model": "gpt-3.5-turbo-instruct", "prompt": "Once"},
    ],
)
def test_a_body_of_another_api_is_refused(body):
    with pytest.raises(InvalidRequest, match="This looks like"):
        plan(body, room(1000))


def test_gemini_calls_with_and_without_ids():
    messages = chat(GEMINI, 1) + GEMINI.step("first", "ok")
    del messages[-2]["parts"][0]["functionCall"]["id"], messages[-1]["parts"][0]["functionResponse"]["id"]
    for number in range(40):
        messages += GEMINI.reply(prose(200)) + GEMINI.user("More") + GEMINI.step(f"c{number}", prose(100))
    assert plan(GEMINI.request(messages), room(4000), GEMINI.api).after.upper <= 4000


@pytest.mark.parametrize(
    "fields",
    [
        {"reasoning_details": [{"type": "reasoning.text", "text": "t", "signature": "S" * 900}], "reasoning": "t"},
        {"thinking_blocks": [{"type": "thinking", "thinking": "t", "signature": "S" * 900}]},
    ],
)
def test_signed_thinking_behind_chat_is_counted_and_goes_with_its_prefix(fields):
    bare = CHAT.request(agent(CHAT, 30), model="anthropic/claude-sonnet-5.5")
    signed = {**bare, "messages": [each | fields if "tool_calls" in each else each for each in bare["messages"]]}
    assert count(signed).tokens - count(bare).tokens == 30 * 126
    for end in range(3, len(signed["messages"]) + 1, 2):
        made = plan({**signed, "messages": signed["messages"][:end]}, room(7500), CHAT.api)
        if any(cut.new for cut in made.cuts):
            assert "SSS" not in text(made.request["messages"][3:])


def test_shell_and_computer_results_are_cut_in_their_own_shape():
    image, messages = {"type": "computer_screenshot", "image_url": screenshot()["image_url"]["url"]}, []
    for n in range(9):
        run = {"stdout": prose(9000 if n == 8 else 600, n), "stderr": "", "outcome": {"type": "exit", "exit_code": n}}
        messages += [
            {"type": "computer_call", "call_id": f"c{n}", "action": {"type": "screenshot"}},
            {"type": "computer_call_output", "call_id": f"c{n}", "output": image},
            {"type": "shell_call", "call_id": f"s{n}", "action": {"commands": ["cat log"]}},
            {"type": "shell_call_output", "call_id": f"s{n}", "output": [run]},
        ]
    made = plan(RESPONSES.request(RESPONSES.user("Go") + messages), room(10**5, budget={"tool_results": 4000}))
    assert made.after.sections["tool_results"] <= 4000
    outputs = {item["call_id"]: item["output"] for item in made.request["input"] if "output" in item}
    assert outputs["c7"]["type"] == "computer_screenshot"
    assert [outputs[f"s{n}"][0]["outcome"]["exit_code"] for n in (7, 8)] == [7, 8]


def test_the_definition_that_a_tool_search_found_stays():
    found = {"type": "tool_search_output", "call_id": "t", "tools": [RESPONSES.tool("refund")]}
    search = [{"type": "tool_search_call", "call_id": "t", "arguments": {}}, found]
    messages = RESPONSES.user("Go") + search + agent(RESPONSES, 60)[1:] + RESPONSES.step("r", "ok", "refund")
    assert found in plan(RESPONSES.request(messages), room(3000)).request["input"]


def test_history_before_a_server_compaction_is_read_only_without_context_management():
    summary = {"type": "compaction", "encrypted_content": "e" * 1500}
    request = RESPONSES.request([*RESPONSES.user(prose(2000)), summary, *RESPONSES.user("Go on")], tools=())
    assert count(request).tokens > 2000
    assert count({**request, "context_management": [{"type": "compaction"}]}).tokens < 200


def test_bedrock_is_counted_and_its_stream_is_followed_frame_by_frame():
    events = REPLIES[ANTHROPIC.api]({}, 1, 9, call=None, thinking=False, text="Hi")[1]
    frames = [aws_frame("chunk", {"bytes": base64.b64encode(json.dumps(event).encode()).decode()}) for event in events]

    def server(request):
        if "count" in request.url.path:
            return httpx2.Response(200, json={"inputTokens": 9})
        return httpx2.Response(
            200, headers={"content-type": "application/vnd.amazon.eventstream"}, stream=Chunks(frames)
        )

    keys, records = {"aws_access_key": "dummy", "aws_secret_key": "dummy", "aws_region": "us-east-1"}, []
    raw = anthropic.AnthropicBedrock(
        **keys, base_url=URL, http_client=httpx2.Client(transport=httpx2.MockTransport(server))
    )
    client = wrap(raw, Budget(reserved_output=99, ask_provider="always"), on_call=records.append)
    stream = client.messages.create(
        model="anthropic.claude-sonnet-4-6", max_tokens=99, messages=CHAT.user("Hi"), stream=True
    )
    assert [event.type for event in stream] == [event["type"] for event in events]
    assert (records[0].status, records[0].plan.after.level, records[0].usage.output) == ("ok", "provider", 7)
    framing = AwsEventStream()
    assert [each for byte in b"".join(frames) for each in framing.feed(bytes([byte]))] == frames
    assert framing.decode(aws_frame("throttlingException", {"message": "Slow down"}, "exception"))["error"] == {
        "message": "Slow down"
    }


def test_configurable_fields_keep_the_budget():
    from tests.test_frameworks import chat_openai

    field = pytest.importorskip("langchain_core.runnables").ConfigurableField(id="t")
    model = wrap(chat_openai(provider := Provider()), room(2000)).configurable_fields(temperature=field)
    model.with_config(configurable={"t": 0.5}).invoke(chat(CHAT, 40))
    assert provider.sizes[0] <= 2000


@pytest.mark.parametrize(
    "message",
    [
        "The maximum tokens you requested exceeds the model limit of 10000. Try again with a value lower than 10000.",
        "max_tokens: 90000 > 64000, which is the maximum allowed number of output tokens for this model",
        "Malformed input request: #/max_tokens: 90000 is greater than 4096, please reformat your input and try again.",
        "Input validation error: `max_new_tokens` must be <= 4096. Given: 90000",
        "Invalid input: max_tokens 9000 exceeds the limit of 4096 tokens",
        "You asked for 90000 tokens, but at most 8192 tokens can come back",
        "Image too large: 9000 tokens exceeds the per-image limit of 4096 tokens",
        "Requested output length 90000 exceeds the limit of 8192 tokens",
        "This model's maximum context length is 8192 tokens. However, you requested 90000 output tokens",
        "messages.0.content.1.image.source.base64: image exceeds 5 MB maximum: 5316852 bytes > 5242880 bytes",
        "At least one of the image dimensions exceed max allowed size: 8000 pixels",
        "Image too large: 26000000 bytes, but the limit is 20971520 bytes",
        "The maximum document size is 4.5 MB, and this one has 6000000 bytes, which exceeds it",
    ],
)
@pytest.mark.parametrize("status", [400, 413])
def test_a_limit_on_the_reply_or_on_one_attachment_is_no_overflow(message, status):
    rig = Rig(CHAT, Budget(window=200_000, reserved_output=100))
    rig.provider.queue.append(error(status, message))
    with pytest.raises(openai.APIStatusError):
        send(rig.client, CHAT, CHAT.request(agent(CHAT, 30), max_completion_tokens=90_000))
    assert (len(rig.provider.bodies), rig.records[0].events, rig.records[0].too_long) == (1, (), False)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("said", ["", "No."])
def test_an_empty_reply_gets_an_event(dialect, stream, said, monkeypatch, caplog):
    monkeypatch.setattr(replies, "OUTPUT", 1)
    rig = Rig(dialect, provider=Provider(text=said))
    for _ in range(2):
        reply = rig.send(dialect.user("Hi"), stream=stream)
        assert list(reply) if stream else reply
    assert [each.events for each in rig.records] == [() if said else ("empty_reply",)] * 2
    assert caplog.text.count("empty reply") == (not said)
