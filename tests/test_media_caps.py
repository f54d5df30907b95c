"""Caps on media, by platform and model, and errors that are known by their sense."""

import base64
import io
import random

import pytest
from PIL import Image

from ctxbudget import Budget, plan, wrap
from ctxbudget.counters.local import read_request
from ctxbudget.counters.media_caps import media_caps
from ctxbudget.formats.rejections import TooLong, read_rejection
from tests.conftest import room
from tests.support.dialects import ANTHROPIC, CHAT, CONVERSE, chat, text
from tests.support.provider import URL, Provider, error
from tests.support.rig import Rig
from tests.test_citations import source
from tests.test_converse import bedrock  # noqa: F401

BUDGET = Budget(reserved_output=100, ask_provider="never")


def png(width, height, noisy=False):
    pixels = random.Random(0).randbytes(width * height) if noisy else bytes(width * height)
    Image.frombytes("L", (width, height), pixels).save(data := io.BytesIO(), "PNG", compress_level=1)
    return data.getvalue()


def turns(dialect, blocks):
    question = {"text": "And this?"} | ({} if dialect is CONVERSE else {"type": "text"})
    messages = [
        each for block in blocks for each in ({"role": "user", "content": [block, question]}, *dialect.reply("Fine."))
    ]
    return messages[:-1]


def claudes_image(data):
    return {
        "type": "image",
        "source": {"type": "base64", "media_type": "image/png", "data": base64.b64encode(data).decode()},
    }


@pytest.mark.parametrize(("width", "is_cut"), [(2000, False), (2001, True)])
def test_claude_takes_only_twenty_images_once_one_is_large(width, is_cut):
    images = [claudes_image(png(width, 9))] + [claudes_image(png(9, 9))] * 24
    sent = text(plan(ANTHROPIC.request(turns(ANTHROPIC, images)), BUDGET).request).count("image/png")
    assert 0 < sent <= 20 if is_cut else sent == 25


@pytest.mark.parametrize(
    ("model", "is_cut"), [("claude-sonnet-4-6", False), ("bedrock/us.anthropic.claude-sonnet-4-6", True)]
)
def test_bedrock_takes_fewer_bytes(model, is_cut):
    images = [claudes_image(png(1500, 1500, noisy=True))] * 8
    assert (len(text(plan(ANTHROPIC.request(turns(ANTHROPIC, images), model=model), BUDGET).request)) < 20e6) == is_cut


def test_converse_is_held_to_five_documents_and_to_its_bytes_in_base64():
    documents = [source(CONVERSE, "document", f"d{n}", "A note.", cited=False) for n in range(6)]
    assert 0 < text(plan(CONVERSE.request(turns(CONVERSE, documents)), BUDGET).request).count('"document"') <= 5
    photos = [{"image": {"format": "png", "source": {"bytes": png(1500, 1500, noisy=True)}}}] * 7
    assert 0 < repr(plan(CONVERSE.request(turns(CONVERSE, photos)), BUDGET).request).count("'image'") < 7


def test_openai_is_held_to_its_total_for_files():
    file = {
        "type": "file",
        "file": {"filename": "a.docx", "file_data": "data:application/zip;base64," + "AAAA" * 6_000_000},
    }
    assert 0 < text(plan(CHAT.request(turns(CHAT, [file] * 3)), BUDGET).request).count("a.docx") < 3


def test_a_cap_that_only_an_error_shows_gets_the_retry_and_holds_for_the_conversation():
    rig, images = (
        Rig(ANTHROPIC, BUDGET),
        [{"type": "image", "source": {"type": "url", "url": f"{URL}/{n}.png"}} for n in range(41)],
    )
    rig.provider.queue.append(
        error(400, "image dimensions exceed max allowed size for many-image requests: 2000 pixels")
    )
    for length in (40, 41):
        rig.send(turns(ANTHROPIC, images[:length]))
    assert [text(body).count(".png") <= 20 for body in rig.provider.bodies] == [False, True, True]


def test_cited_documents_that_bedrock_refuses_go_without_citations(bedrock):  # noqa: F811
    bedrock.errors.append("You can't include more than 5 documents in a request.")
    documents = [source(CONVERSE, "document", f"d{n}", "A note.") for n in range(6)]
    wrap(bedrock.client, BUDGET, on_call=(records := []).append).converse(
        **CONVERSE.request(turns(CONVERSE, documents))
    )
    sent = text(records[0].plan.request)
    assert (sent.count('"document"') <= 5, '"enabled": true' in sent) == (True, False)
    assert set(records[0].events) == {"citations_off", "overflow_retried"}


@pytest.mark.parametrize(
    "message",
    [
        "Prompt has 5210 tokens, but the configured context size is 4000 tokens",
        "tokens in request more than max tokens allowed",
        "The conversation does not fit in the model's context",
        "Your prompt is 9,100 tokens and this deployment only supports 8,192",
        "Input is over the context limit",
        "Context window is full. Start a new chat.",
        "You have reached the maximum context for this model",
        "Number of input tokens (33000) has surpassed what the engine allows",
        "Too many tokens in the request",
        "The prompt was too large. Shorten it and try again later.",
        "The input you sent is too long for this model",
        "This model supports at most 4096 tokens",
        "Maximum context reached",
        "Input is over the limit",
        "Request Entity Too Large (load balancer)",
        "Input is too long. Please try again in a new conversation.",
        "输入内容超过了模型的最大上下文长度",
        "The total size of files exceeds the limit of 50 MB",
        "Too many images in request: 51, maximum allowed: 50",
    ],
)
def test_an_overflow_is_known_by_its_sense(message):
    assert isinstance(read_rejection(400, {"error": {"message": message}}, {}), TooLong)


@pytest.mark.parametrize(
    "message",
    [
        "Request too large for gpt-4o on tokens per min (TPM): Limit 30000, Requested 41000",
        "messages.1: max_tokens: 100000 > 64000, which is the maximum allowed number of output tokens",
        "Insufficient funds: request needs 5000 tokens but your account has only 1200",
        "Limit of 3000 tokens/min exceeded, requested 5000",
        "Token limit exceeded for this API key: used 100500 of 100000 tokens",
        "Free tier token limit reached. Resets at midnight UTC.",
        "The input token count is too low: must be more than 1024 tokens",
        "You have exceeded your daily token limit of 100000 tokens",
        "This request requires more credits. You requested up to 32000 tokens, but can only afford 1200",
        "Too many tokens, please wait before trying again.",
        "You exceeded your current quota of input tokens",
        "max_tokens: 100000 > 64000, which is the maximum allowed number of output tokens",
        "Invalid 'tools[0].function.name': string too long. Expected a string with maximum length 64",
        "Invalid 'messages[3].tool_calls[0].id': string too long",
        "`max_tokens` must be greater than `thinking.budget_tokens`",
        "context deadline exceeded",
        "temperature must be less than 2",
        "Your access token has expired",
    ],
)
def test_other_errors_are_not(message):
    assert read_rejection(400, {"error": {"message": message}}, {}) is None


def test_a_figure_in_an_unknown_wording_makes_one_retry_enough():
    rig = Rig(CHAT, room(32_000), provider=Provider(limit=4000))
    rig.provider.queue.append(error(400, "Prompt has 20100 tokens, but the configured context size is 4000 tokens"))
    rig.send(chat(CHAT, 100))
    assert (rig.records[0].status, rig.records[0].events) == ("ok", ("overflow_retried",))


def test_an_errors_code_is_not_taken_for_a_window():
    assert not read_rejection(400, {"error": {"message": "Error 1210: too many tokens in prompt"}}, {}).figures


def test_converses_caps_hold_behind_litellms_names():
    request = read_request(
        {"messages": [{"role": "user", "content": "Q"}]}, "openai.chat", "bedrock/amazon.nova-pro-v1:0", None
    )
    assert media_caps(request, request.model).items() >= {"images": 20, "documents": 5}.items()
