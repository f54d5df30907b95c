"""Bedrock Converse through a real boto3 client, which checks every request against the service's own model."""

import base64
import itertools
import json

import boto3
import pytest
from aiohttp import web
from botocore.exceptions import EventStreamError

from ctxbudget import Budget, BudgetExceeded, UnsupportedClient, count, plan, retrieval, summarize_with, wrap
from tests.conftest import room
from tests.support.dialects import ANTHROPIC, agent, prose, text
from tests.support.replies import aws_frame
from tests.support.upstream import in_thread, listening
from tests.test_media import encoded

MODEL = "us.anthropic.claude-sonnet-4-6"
POINT = {"cachePoint": {"type": "default"}}
USAGE = {"inputTokens": 2000, "cacheReadInputTokens": 100, "outputTokens": 7, "totalTokens": 2107}


def request(steps):
    messages = [{"role": "user", "content": [{"text": "TASK"}]}]
    for n in range(steps):
        call = {"toolUseId": f"t{n}", "name": "search", "input": {"query": "orders"}}
        result = {"toolUseId": f"t{n}", "content": [{"text": prose(450, n)}]}
        messages += [
            {"role": "assistant", "content": [{"toolUse": call}]},
            {"role": "user", "content": [{"toolResult": result}, *[POINT] * (n in (1, steps - 1))]},
        ]
    tool = ANTHROPIC.tool("search")
    spec = {"name": "search", "description": tool["description"], "inputSchema": {"json": tool["input_schema"]}}
    system, tools = [{"text": "Be brief."}, POINT], {"tools": [{"toolSpec": spec}, POINT]}
    return {"modelId": MODEL, "system": system, "messages": messages, "toolConfig": tools}


class Bedrock:
    def __init__(self):
        self.bodies, self.errors = [], []

    async def __call__(self, http):
        assert "Signature=" in http.headers["Authorization"]
        body = json.loads(await http.content.read())
        if http.path.endswith("count-tokens"):
            assert http.path == "/model/anthropic.claude-sonnet-4-6/count-tokens"
            return web.json_response({"inputTokens": 2100})
        self.bodies.append(body)
        if self.errors and http.path.endswith("stream"):
            return web.Response(body=aws_frame("validationException", {"message": self.errors.pop()}, "exception"))
        if self.errors:
            return web.json_response(
                {"message": self.errors.pop()}, status=400, headers={"x-amzn-ErrorType": "ValidationException"}
            )
        if http.path.endswith("stream"):
            events = {
                b"messageStart": {"role": "assistant"},
                b"messageStop": {"stopReason": "end_turn"},
                b"metadata": {"usage": USAGE},
            }
            return web.Response(body=b"".join(aws_frame(name.decode(), event) for name, event in events.items()))
        message = {"role": "assistant", "content": [{"text": "THE SUMMARY"}]}
        return web.json_response({"output": {"message": message}, "stopReason": "end_turn", "usage": USAGE})


def boto(service, url):
    keys = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy", "region_name": "us-east-1"}
    return boto3.client(service, endpoint_url=url, **keys)


@pytest.fixture
def bedrock(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    with in_thread(listening(server := Bedrock())) as url:
        server.client, server.url = boto("bedrock-runtime", url), url
        yield server


def test_it_counts_as_the_same_conversation_does_in_anthropics_format():
    same = ANTHROPIC.request(agent(ANTHROPIC, 5), "Be brief.", model="claude-sonnet-4-6")
    assert count(request(5)).tokens == pytest.approx(count(same).tokens, rel=0.02)
    assert plan(request(5), room(10**5)).request == request(5)


@pytest.mark.parametrize("steps", [8, 60])
@pytest.mark.parametrize("stream", [False, True])
def test_a_cut_request_is_valid_and_keeps_its_cache_points(bedrock, steps, stream):
    records = []
    client = wrap(bedrock.client, room(4000, ask_provider="always"), on_call=records.append)
    assert isinstance(client, type(bedrock.client))
    assert list(client.converse_stream(**request(steps))["stream"]) if stream else client.converse(**request(steps))
    [sent] = bedrock.bodies
    assert count({**sent, "modelId": MODEL}).upper <= 4000
    assert text(sent).count("cachePoint") == 4
    assert sent["messages"][0]["role"] == "user"
    for first, second in itertools.pairwise(sent["messages"]):
        assert first["role"] != second["role"]
        calls = [block["toolUse"]["toolUseId"] for block in first["content"] if "toolUse" in block]
        assert calls == [block["toolResult"]["toolUseId"] for block in second["content"] if "toolResult" in block]
    [record] = records
    assert (record.status, record.usage.prompt, record.plan.after.level) == ("ok", 2100, "provider")
    assert record.cost > 0


def test_media_markers_overflows_and_summaries(bedrock):
    image = {"image": {"format": "png", "source": {"bytes": base64.b64decode(encoded("PNG"))}}}
    body = request(40)
    body["messages"][0]["content"] += [image, {"text": retrieval("A document.")}]
    bedrock.errors.append("Input is too long for requested model.")
    wrap(bedrock.client, Budget(reserved_output=100, ask_provider="never")).converse(**body)
    assert len(text(bedrock.bodies[1])) < 0.7 * len(text(bedrock.bodies[0]))
    assert "[[ctxbudget" not in text(bedrock.bodies)
    wrap(bedrock.client, room(4000), summarizer=summarize_with(bedrock.client, MODEL)).converse(**request(60))
    assert "THE SUMMARY" in text(bedrock.bodies[-1])
    wrap(bedrock.client, room(4000, summary_model="same")).converse(**request(61))
    assert "THE SUMMARY" in text(bedrock.bodies[-1])


def test_refusals_closed_streams_and_other_services(bedrock):
    records = []
    with pytest.raises(BudgetExceeded):
        wrap(bedrock.client, room(100, ask_provider="never")).converse(**request(1))
    wrap(bedrock.client, room(4000), on_call=records.append).converse_stream(**request(1))["stream"].close()
    assert [each.status for each in records] == ["abandoned"]
    with pytest.raises(UnsupportedClient, match="bedrock-runtime"):
        wrap(boto("sts", bedrock.url), room(4000))


def test_prompt_variables_and_documents_given_as_text_are_counted():
    stored = {"modelId": "arn:aws:bedrock:us-east-1:1:prompt/A:1", "promptVariables": {"x": {"text": "word " * 9000}}}
    with pytest.raises(BudgetExceeded):
        plan(stored, room(3000))

    def size(data):
        document = {"document": {"name": "d", "format": "txt", "source": {"bytes": data}}}
        return count({"modelId": MODEL, "messages": [{"role": "user", "content": [document]}]}).tokens

    assert size("word " * 4000) == size(b"word " * 4000)


def test_an_overflow_inside_a_stream_gets_the_retry_once(bedrock):
    client = wrap(bedrock.client, room(40_000), on_call=(records := []).append)
    bedrock.errors.append("Input is too long for requested model.")
    assert [next(iter(event)) for event in client.converse_stream(**request(30))["stream"]] == [
        "messageStart",
        "messageStop",
        "metadata",
    ]
    bedrock.errors += ["Input is too long for requested model."] * 2
    with pytest.raises(EventStreamError):
        list(client.converse_stream(**request(20))["stream"])
    assert [(each.status, each.events) for each in records] == [
        ("ok", ("overflow_retried",)),
        ("failed", ("overflow_retried",)),
    ]
