"""What ctxbudget adds to a request, or rewrites in it, obeys the server."""

import asyncio
import re

import openai
import pytest

from ctxbudget import compact, plan, wrap
from tests.conftest import room
from tests.support.dialects import CHAT, GEMINI, INTERACTIONS, chat, prose, text
from tests.support.provider import URL, Provider, send
from tests.support.rig import Rig
from tests.support.rules import CHECKS
from tests.support.scripts import IMAGES


def browsing(dialect, shape, steps):
    messages = dialect.user("Buy the cheapest kettle.")
    for number in range(steps):
        page = {"url": f"https://shop.example/{number}", "safety_acknowledgement": "true"}
        call, answer = dialect.step(f"c{number}", "", "click_at", {"x": number})
        if dialect is GEMINI:
            extra = {"parts": [IMAGES[GEMINI]]} if shape == "screenshot" else {}
            answer["parts"][0]["functionResponse"] |= {"response": page | {"text": prose(150, number)}, **extra}
        elif shape == "screenshot":
            answer["result"] = [{"type": "text", "text": text(page)}, IMAGES[INTERACTIONS]]
        else:
            answer["result"] = page | {"text": prose(300, number)}
        messages += [call, answer]
    return dialect.request(messages) | {
        "tools": [{"computerUse": {}} if dialect is GEMINI else {"type": "computer_use"}]
    }


@pytest.mark.parametrize("tokens", [5000, 25_000])
@pytest.mark.parametrize("shape", ["screenshot", "text"])
@pytest.mark.parametrize("dialect", [GEMINI, INTERACTIONS], ids=repr)
def test_a_result_of_computer_use_keeps_its_page_and_its_consent(dialect, shape, tokens):
    made = plan(browsing(dialect, shape, 150), room(tokens), dialect.api)
    CHECKS[dialect.api](made.request)
    sent = text(made.request)
    assert made.cuts
    assert sent.count("safety_acknowledgement") >= sent.count('"functionResponse"') + sent.count('"function_result"')


@pytest.mark.parametrize("dialect", [GEMINI, INTERACTIONS], ids=repr)
def test_a_recap_beside_those_fields_is_read_back_from_a_stored_history(dialect):
    whole, stored = browsing(dialect, "screenshot", 40), []
    for end in range(3, len(whole[dialect.key]) + 1, 2):
        stored += whole[dialect.key][end - 2 if stored else 0 : end]
        stored = compact(whole | {dialect.key: stored}, room(8000), dialect.api)[dialect.key]
    CHECKS[dialect.api](whole | {dialect.key: stored})
    assert text(stored).count("[Recap of") == 1
    listed, omitted = map(int, re.search(r"Recap of (\d+) of the (\d+)", text(stored)).groups())
    assert listed > 10
    assert omitted > 30


def on_azure(provider, is_async=False):
    kind = openai.AsyncAzureOpenAI if is_async else openai.AzureOpenAI
    return kind(api_key="dummy", api_version="1", azure_endpoint=URL, http_client=provider.http(is_async=is_async))


@pytest.mark.parametrize(
    ("is_azure", "model", "rejections"),
    [(True, "reasoner", 0), (True, "mistral-large", 1), (False, "reasoner", 1), (False, "mistral-large", 0)],
)
@pytest.mark.parametrize("keys", [{"caps": [{"max_tokens": 10**6}]}, {"summary_model": "same"}], ids=["cap", "summary"])
@pytest.mark.parametrize("is_async", [False, True])
def test_our_limit_on_a_reply_has_the_name_that_the_server_takes(is_azure, model, rejections, keys, is_async):
    provider, records = Provider(), []
    raw = on_azure(provider, is_async) if is_azure else provider.client(CHAT, is_async=is_async)
    client = wrap(raw, room(3000, **keys), on_call=records.append)
    for turns in (20, 40):
        reply = send(client, CHAT, CHAT.request(chat(CHAT, turns), model=model))
        assert asyncio.run(reply) if is_async else reply
    assert len(provider.rejections) == rejections
    assert [(each.status, each.events) for each in records] == [("ok", ())] * 2


def test_the_callers_own_name_for_it_is_left_alone():
    client = wrap((provider := Provider()).client(CHAT), room(3000, caps=[{"max_tokens": 10**6}]))
    with pytest.raises(openai.BadRequestError, match="max_tokens"):
        send(client, CHAT, CHAT.request(chat(CHAT, 1), max_tokens=50))
    assert len(provider.bodies) == 1


@pytest.mark.parametrize(("own", "sent"), [(127, 128), (128, 128)])
def test_recall_is_not_the_tool_that_is_one_too_many(own, sent):
    rig = Rig(CHAT, room(30_000, offer_recall=True))
    send(rig.client, CHAT, CHAT.request(CHAT.user("Hi"), tools=[f"tool_{number}" for number in range(own)]))
    assert len(rig.provider.bodies[0]["tools"]) == sent
    assert [event.partition(":")[0] for event in rig.records[0].events] == ["recall_not_offered"] * (own == sent)
