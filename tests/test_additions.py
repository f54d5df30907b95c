"""What ctxbudget adds to a request, or rewrites in it, obeys the server."""

import re

import pytest

from ctxbudget import compact, plan
from tests.conftest import room
from tests.support.dialects import GEMINI, INTERACTIONS, prose, text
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
