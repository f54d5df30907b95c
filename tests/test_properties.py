"""What holds for every conversation and every budget."""

import copy
import json
import re

from hypothesis import assume, given, settings
from hypothesis import strategies as st

from ctxbudget import BudgetExceeded, Enforcer, count, plan
from ctxbudget.core import notes
from ctxbudget.core.cache import clear_all
from ctxbudget.formats.opaque import unmarked_json
from tests.conftest import room
from tests.support.dialects import ANTHROPIC, CHAT, CONVERSE, DIALECTS, RESPONSES, prose, text
from tests.support.provider import Provider
from tests.support.rules import CHECKS, alternates, breakpoints
from tests.support.scale import sized
from tests.support.scripts import Script, Turn, Work, by_role, chunks, dialects, turns

NOTES = 400
"""Tokens beside what cannot be cut, for the notes in its gaps."""
above_floor = st.none() | st.integers(0, 3000)
shapes = st.fixed_dictionaries(
    {
        "share": st.floats(0, 0.9),
        "ceilings": st.fixed_dictionaries(
            {"retrieval": above_floor, "tool_results": above_floor, "history": above_floor}
        ),
        "compact_at": st.sampled_from([0.5, 0.8, 1.0]),
        "keep_tool_results": st.integers(0, 4),
        "protected_tools": st.sampled_from([[], ["ledger"]]),
    }
)


def drawn(dialect, turns, system_chunks, shape):
    """A script, and a budget between what cannot be cut and the whole."""
    keys = dict(shape)
    script = Script(dialect, turns, system_chunks, keys["protected_tools"])
    least = count(dialect.request(script.least, "SYSTEM rules END of rules", ("search", "docs", "ledger")), dialect.api)
    floor = least.upper + NOTES * (1 + text(script.least).count('"ledger"') // 4)
    tokens = floor + int(keys.pop("share") * max(count(script.request(), dialect.api).upper - floor, 0))
    ceilings = {name: more if more is None else floor + more for name, more in keys.pop("ceilings").items()}
    return script, room(tokens, budget=ceilings, retrieval_tools=["docs"], **keys)


def calls_of(script):
    """The request of each call in which a model's response follows, and the last."""
    roles = [
        {role for role, _ in by_role(each)} & {"model", "call"} or each.get("type") in ("reasoning", "thought")
        for each in script.messages
    ]
    ends = [end for end in range(1, len(roles)) if roles[end] and not roles[end - 1]]
    return [script.request(script.messages[:end]) for end in (*ends, len(roles))]


@given(dialects, turns, chunks, shapes)
def test_a_plan_fits_and_is_valid(dialect, turns, system_chunks, shape):
    script, budget = drawn(dialect, turns, system_chunks, shape)
    original = copy.deepcopy(request := script.request())
    result = plan(request, budget, dialect.api)
    assert request == original
    CHECKS[dialect.api](result.request)
    assert alternates(result.request) or not alternates(request)
    sent, sections, ceilings = text(result.request), result.after.sections, budget.budget
    assert all(each in sent for each in script.kept)
    assert "[[ctxbudget" not in sent
    assert all(result.request.get(key) == request.get(key) for key in ("tools", "toolConfig"))
    recount = count(result.request, dialect.api)
    assert abs(recount.tokens - result.after.tokens) <= 3 * sent.count("tail")
    assert max(result.after.upper, recount.upper - 3 * sent.count("tail")) <= result.room
    assert sum(sections.values()) == result.after.tokens
    assert sections["retrieval"] <= (ceilings.retrieval or 10**9)
    assert sections["tool_results"] <= (ceilings.tool_results or 10**9)
    assert sections["history"] + sections["tool_results"] * (not ceilings.tool_results) <= (ceilings.history or 10**9)
    if budget.protected_tools:
        assert sent.count('"ledger') == text(request).count('"ledger')
    assert bool(result.cuts) == (result.request != plan(request, room(10**6), dialect.api).request)
    assert sum(cut.tokens for cut in result.cuts) == max(result.before.tokens - result.after.tokens, 0)
    assert plan(json.loads(json.dumps(request)), budget, dialect.api).request == result.request


@given(dialects, turns, chunks, st.integers(300, 7000))
def test_any_room_gives_a_plan_within_it_or_a_refusal_with_true_figures(dialect, turns, system_chunks, tokens):
    try:
        made = plan(Script(dialect, turns, system_chunks).request(), room(tokens), dialect.api)
    except BudgetExceeded as error:
        made = error
    assert made.tokens > made.limit == tokens if isinstance(made, BudgetExceeded) else made.after.upper <= tokens


LABEL = re.compile(r"(PERSON|MODEL|TOOL|WRITTEN)(\d+)x(\d+)")
NAMES = re.compile(r"\[Names in [^\]]*\]")


def quoted(made):
    """Each text that is sent, with its role. Arguments that are sent as a string of JSON are read as such."""
    for role, each in by_role(made.request):
        yield from by_role(json.loads(each), role) if role == "call" and each.startswith("{") else [(role, each)]


@given(dialects, turns, shapes)
def test_every_word_stays_in_the_role_in_which_it_came(dialect, turns, shape):
    script, budget = drawn(dialect, turns, [], shape)
    allowed = {"PERSON": {"user"}, "MODEL": {"model"}, "TOOL": {"result"}, "WRITTEN": {"call", "result"}}
    asked = script.messages + dialect.reply("So.") + dialect.user(" ".join(list(script.lines)[::40]).lower())
    for request in (script.request(), script.request(asked)):
        for role, each in quoted(plan(request, budget, dialect.api)):
            assert all(role in allowed[speaker] for speaker, _, _ in LABEL.findall(each)), (role, each)


@given(dialects, turns, shapes)
def test_what_is_left_is_whole_lines_and_rows_in_order_with_each_gap_marked(dialect, turns, shape):
    script, budget = drawn(dialect, turns, [], shape)
    for _, each in quoted(plan(script.request(), budget, dialect.api)):
        each, last = NAMES.sub("", each), {}
        for match in LABEL.finditer(each):
            line = script.lines[match[0]]
            as_a_row = json.dumps([*json.loads(line).values()], separators=(",", ":")) if line[0] == "{" else line
            assert line in each or as_a_row in each
            row, (earlier, end) = int(match[3]), last.get(match[2], (-1, 0))
            if row <= earlier:  # Parallel calls have the same arguments.
                assert match[1] == "WRITTEN"
            elif row > earlier + 1:
                gap = _gap(row - earlier - 1, each[match.start() :])
                assert re.search(gap, each[end : match.start()]), each
            last[match[2]] = row, match.end()
        for number, (row, end) in last.items():
            missing = sum(LABEL.match(label)[2] == number for label in script.lines) - row - 1
            assert not missing or re.search(_gap(missing, each[end:]), each[end:]), each


def _gap(lines, rest):
    """The mark of so many missing lines. Passages that are brought back count their gaps in characters."""
    other = r"[\d,]+ character" if notes.BROUGHT_BACK_END in rest or notes.OLD_PASSAGES_END in rest else f"{lines} item"
    return rf"\[({other}|{lines} line)s? omitted"


@given(dialects, turns, chunks, shapes)
@settings(max_examples=settings.default.max_examples // 2)
def test_a_call_that_makes_no_new_cut_extends_the_one_before(dialect, turns, system_chunks, shape):
    script, budget = drawn(dialect, turns, system_chunks, shape)
    for number in range(6):
        script.messages += dialect.step(f"next{number}", prose(10, number))
    earlier, checked = None, 0
    for request in calls_of(script):
        try:
            later = plan(request, budget, dialect.api)
        except BudgetExceeded:  # An earlier question may be larger than the last.
            later = None
        if earlier and later and not any(cut.new for cut in later.cuts):
            sent = earlier.request[dialect.key]
            assert {**later.request, dialect.key: later.request[dialect.key][: len(sent)]} == earlier.request
            checked += bool(later.cuts)
        earlier = later
    assume(checked)  # Only an example that held cuts in place counts as one.


@given(dialects, turns, st.integers(0, 400))
def test_only_what_cannot_be_cut_is_a_reason_to_refuse(dialect, turns, spare):
    script = Script(dialect, turns)
    budget = room(count(script.request(script.least), dialect.api).upper + 250 + spare, retrieval_tools=["docs"])
    assert plan(script.request(), budget, dialect.api).after.upper <= budget.room("")


@given(st.sampled_from(DIALECTS), turns, chunks, shapes, st.sampled_from([0.8, 1, 1.3]))
@settings(max_examples=settings.default.max_examples // 2)
def test_an_enforcer_that_learns_sends_valid_requests_that_keep_what_must_stay(dialect, turns, found, shape, scale):
    whole, budget = drawn(dialect, turns, found, shape)
    enforcer, provider = Enforcer(budget), Provider(scale=scale, alternating=alternates(whole.request()))
    for length in range(1, len(turns) + 1):
        script = Script(dialect, turns[:length], found)
        try:
            made = enforcer.preflight(script.request(), dialect.api)
        except BudgetExceeded as error:
            made = error
        if isinstance(made, BudgetExceeded):
            assert made.tokens > made.limit
            continue
        assert made.after.upper <= made.room
        assert all(each in text(made.request) for each in script.kept)
        enforcer.reconcile(made, provider.answer(made.request, dialect.api, dialect.model, "").json())


def with_breakpoint(dialect, message):
    """A message with a cache breakpoint at its end, if its format and its shape can have one."""
    content, mark = message.get("content"), {"cache_control": {"type": "ephemeral"}}
    if dialect is CONVERSE:
        return {**message, "content": [*content, {"cachePoint": {"type": "default"}}]}
    if dialect not in (CHAT, RESPONSES, ANTHROPIC) or not content or message.get("role") == "system":
        return message
    block = {"type": "input_text" if dialect is RESPONSES else "text", "text": content}
    *others, last = [block] if isinstance(content, str) else content
    return {**message, "content": [*others, last | mark]}


def reversed_keys(value):
    if isinstance(value, dict):
        return {key: reversed_keys(value[key]) for key in reversed(value)}
    return list(map(reversed_keys, value)) if isinstance(value, list) else value


EDITS = {
    "none": lambda message: message,
    "other words of the same size": lambda message: json.loads(text(message).replace(" the ", " our ")),
    "another order of keys": reversed_keys,
    "no markers": unmarked_json,
}
edits = st.lists(st.tuples(st.sampled_from(list(EDITS)), st.integers(1, 5)), min_size=1, max_size=4)


@given(dialects, turns, chunks, shapes, edits, st.booleans())
@settings(max_examples=settings.default.max_examples // sized(3, 2))
def test_a_warm_process_sends_the_bytes_that_a_cold_one_would(dialect, turns, system_chunks, shape, edits, recalls):
    """The app moves a breakpoint to its newest message, and now and then edits old ones.

    The opening makes the conversation long enough to be remembered.
    """
    opening = [Turn(20, [(60, None)], "", [Work("search", [70], "rows", 1, 1)] * 4), *[Turn(1, [], "", [])] * 4]
    script, budget = drawn(dialect, [*opening, *turns], system_chunks, shape)
    budget, requests = budget.replace(offer_recall=recalls), []
    for number, request in enumerate(calls_of(script)[7:19]):
        (edit, every), (*old, newest) = edits[number // 2 % len(edits)], request[dialect.key]
        old = [EDITS[edit](each) if position % every == 0 else each for position, each in enumerate(old)]
        requests.append({**request, dialect.key: [*old, with_breakpoint(dialect, newest)]})

    def outcome(request):
        try:
            made = plan(request, budget, dialect.api)
        except BudgetExceeded as error:
            return str(error)
        for_passages = 2 * any(each in text(made.request) for each in (notes.BROUGHT_BACK, notes.OLD_PASSAGES))
        assert len(list(breakpoints(made.request))) <= len(list(breakpoints(request))) + for_passages
        return text(made.request), made.cuts, made.after

    for request, warm in zip(requests, list(map(outcome, requests)), strict=True):
        clear_all()
        assert outcome(request) == warm
