"""Recorded provider traffic. It is kept outside the repository, and these tests skip without it."""

import httpx2
import pytest

from ctxbudget import Budget, BudgetExceeded, Enforcer, InvalidRequest, Usage, count, plan, wrap
from ctxbudget.core.size import GUESSED
from ctxbudget.core.tree import leaves
from ctxbudget.counters.local import read_request
from ctxbudget.formats import format_of
from ctxbudget.formats.rejections import TooLong, read_rejection
from tests.conftest import recorded, room
from tests.support.dialects import DIALECTS, text
from tests.support.provider import Chunks, Provider, comparable
from tests.support.rules import CHECKS, Rejected
from tests.support.scale import sized

BY_API = {dialect.api: dialect for dialect in DIALECTS}
EVERY = sized(20, 1)
"""At the smaller size, the tests that plan calls take one in so many."""
UNLIMITED = {"window": 10**8}
pytestmark = pytest.mark.xdist_group("recordings")


def test_a_request_that_fits_comes_out_equal_and_its_usage_is_read():
    calls = recorded("calls")[::EVERY]
    budget = Budget(reserved_output=0, models=dict.fromkeys((call["model"] for call in calls), UNLIMITED))
    for call in calls:
        assert plan(call["request"], budget, call["api"], call["model"]).request == call["request"], call["id"]
        if len(call["usage"].get("iterations") or ()) < 2:
            assert Usage.read(call["usage"], call["api"]).prompt == call["input_tokens"], call["id"]


def test_the_format_is_never_detected_wrongly():
    undecided = 0
    for call in recorded("calls"):
        try:
            assert format_of(call["request"], None, call["model"]).api == call["api"], call["id"]
        except InvalidRequest:
            undecided += 1
    assert undecided < 5


def is_valid(api, request):
    try:
        CHECKS[api](request)
    except (Rejected, LookupError, TypeError, AttributeError, ValueError):
        return False
    return True


def is_spoken(message):
    return message.get("role") == "user" and not any(s in text(message) for s in ('"tool_result"', 'esponse": {'))


def test_under_shrinking_budgets_each_conversation_fits_or_raises():
    trimmed = 0
    for call in recorded("calls")[::EVERY]:
        api, request, key = call["api"], call["request"], BY_API[call["api"]].key
        if not isinstance(request[key], list) or len(request[key]) < 3:
            continue
        size = count(request, api, call["model"]).upper
        whole = read_request(request, api, call["model"], None).conversation
        for share in (0.9, 0.6, 0.3):
            tokens = int(size * share) + 1
            try:
                result = plan(request, room(tokens, models={call["model"]: UNLIMITED}), api, call["model"])
            except BudgetExceeded:
                break
            sent, trimmed = result.request, trimmed + 1
            counted = read_request(sent, api, call["model"], None)
            assert counted.count.upper - counted.conversation.size[GUESSED] <= tokens, call["id"]
            assert is_valid(api, sent) or not is_valid(api, request), call["id"]
            assert {**sent, key: None} == {**request, key: None}, call["id"]
            kept = [m for m in request[key] if m.get("role") in ("system", "developer")]
            assert all(message in sent[key] for message in kept), call["id"]
            spoken = [m for n, m in enumerate(request[key], 1) if is_spoken(m) and not whole.is_tool_output(n)]
            for _, words in leaves(spoken[-1:]):  # It may have been joined to a note.
                assert text(words)[1:-1] in text(sent[key]), call["id"]
    assert trimmed * EVERY > 3000


def replay(client, record):
    request, stream = dict(record["request"]), record["stream"]
    if record["api"] == "gemini.generate":
        method = client.models.generate_content_stream if stream else client.models.generate_content
        reply = method(model=record["model"], contents="replaced", config={"http_options": {"extra_body": request}})
    else:
        resource = {"openai.chat": "chat", "openai.responses": "responses"}.get(record["api"], "messages")
        resource = client.chat.completions if resource == "chat" else getattr(client, resource)
        required = {key: request.pop(key) for key in ("messages", "input", "max_tokens", "stream") if key in request}
        reply = resource.create(**required, model=record["model"], extra_body=request, timeout=5)
    return list(map(comparable, reply)) if stream else comparable(reply)


@pytest.mark.filterwarnings("ignore")
def test_recorded_replies_give_the_caller_what_the_unwrapped_sdk_gives():
    for record in recorded("responses")[:: sized(4, 1)]:
        if "json_array_stream" in record["tags"]:
            continue
        provider, records, data = Provider(), [], record["response"].encode()
        for _ in range(2):
            body = Chunks([data[start : start + 97] for start in range(0, len(data), 97)])
            provider.queue.append(httpx2.Response(200, headers={"content-type": record["content_type"]}, stream=body))
        raw = provider.client(BY_API[record["api"]])
        budget = Budget(reserved_output=0, ask_provider="never", models={record["model"]: UNLIMITED})
        assert replay(wrap(raw, budget, on_call=records.append), record) == replay(raw, record), record["id"]
        assert [each.status for each in records] == ["ok" if record["input_tokens"] else "no_usage"], record["id"]
        if (usage := records[0].usage) and not usage.iterations:
            assert usage.prompt == record["input_tokens"], record["id"]


def test_overflows_are_told_from_other_errors():
    for record in recorded("errors"):
        overflow = record["kind"] == "context_length" and record["status"] == 400
        overflow |= "too many total text bytes" in text(record["error"])
        assert isinstance(read_rejection(record["status"], record["error"], {}), TooLong) == overflow, record["error"]


def test_no_recorded_call_is_taken_for_truncated():
    """The makers reject a prompt that is too long, so each of these would be a false alarm. No host is given."""
    alarms = []
    for call in recorded("calls")[::EVERY]:
        enforcer = Enforcer(Budget(window=10**7, reserved_output=0, mode="observe"))
        made = enforcer.preflight(call["request"], call["api"], call.get("model"))
        if "truncated_by_server" in enforcer.reconcile(made, call["usage"]).events:
            alarms.append((call["host"], call["model"]))
    assert alarms == []
