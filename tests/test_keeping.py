"""What is kept of what is cut: the person's words, digests and what the agent works from."""

import base64
import io
import itertools
import re

import pytest
from PIL import Image

from ctxbudget import Budget, count, plan, retrieval
from ctxbudget.core.tools import purpose_of
from tests.conftest import room
from tests.support.dialects import ANTHROPIC, CHAT, GEMINI, RESPONSES, agent, chat, prose, text
from tests.support.provider import Provider
from tests.support.rig import Rig
from tests.test_long_conversations import BINDING

CODE = "\n".join(f"def step_{n}(order):\n    total = order.amount * {n}\n    return total\n" for n in range(150))


def sent(dialect, messages, tokens, **keys):
    """The text of a plan that a strict provider accepts."""
    made = plan(dialect.request(messages), room(tokens, **keys), dialect.api)
    Provider().answer(made.request, dialect.api, dialect.model, "")
    assert count(made.request, dialect.api).upper <= tokens
    return text(made.request)


def writing(dialect, number, content, result="ok"):
    return dialect.step(f"w{number}", result, "write_file", {"path": f"billing/part{number}.py", "content": content})


def digest_of(result):
    messages = (
        CHAT.user("TASK")
        + CHAT.step("a", result)
        + CHAT.step("b", prose(6000))
        + CHAT.step("d", "ok")
        + CHAT.step("e", prose(200))
        + CHAT.step("c", "ok")
    )
    ceiling = count(CHAT.request(messages)).sections["tool_results"] - 1
    return plan(CHAT.request(messages), room(10**5, budget={"tool_results": ceiling})).request["messages"][2]["content"]


def screenshot():
    Image.new("RGB", (1024, 768)).save(data := io.BytesIO(), "PNG")
    return {
        "type": "image_url",
        "image_url": {"url": "data:image/png;base64," + base64.b64encode(data.getvalue()).decode()},
    }


# The person's words


def test_a_long_run_keeps_every_instruction_and_what_its_calls_touched(dialect):
    said = {0: "Fix the login test.", 12: "Never touch migrations/.", 25: "Port billing/ instead.", 70: "continue"}
    messages = []
    for number in range(120):
        if number in said:
            messages += (dialect.reply("Shall I go on?") if number else []) + dialect.user(said[number])
        if number == 27:
            messages += dialect.step("pr", '{"pr": 48213, "branch": "bot/billing-9f3a"}', "open_pr")
        elif number % 5 == 0:
            messages += writing(dialect, number, prose(1000, number))
        else:
            messages += dialect.step(f"t{number}", prose(600, number))
    kept = sent(dialect, messages, 9000)
    assert [each for each in (*said.values(), "48213", "billing/part30.py") if each not in kept] == []


@pytest.mark.parametrize("dialect", [ANTHROPIC, GEMINI], ids=repr)
def test_words_beside_results_outlive_their_exchange(dialect):
    messages = dialect.user("TASK")
    for number in range(60):
        messages += dialect.step(f"t{number}", prose(300, number))
        if number % 9 == 0:
            block = {"text": f"Use port 80{number}."}
            messages[-1]["parts" if dialect is GEMINI else "content"].append(
                block if dialect is GEMINI else {"type": "text", **block}
            )
    kept = sent(dialect, messages, 3000)
    assert [number for number in range(0, 60, 9) if kept.count(f"Use port 80{number}.") != 1] == []


def test_screenshots_in_user_messages_are_tool_traffic():
    messages = CHAT.user("Hello") + CHAT.reply("Hi") + CHAT.user(f"TASK {prose(1200)} END")
    for number in range(40):
        caption = {"type": "text", "text": f"This is file 1c85{number}:"}
        messages += CHAT.step(f"t{number}", "See the file.") + CHAT.user([caption, screenshot()])
    kept = sent(CHAT, messages, 5000)
    assert prose(1200) in kept
    assert 1 <= kept.count("image/png") <= 3
    assert kept.count("This is file") < 25


@pytest.mark.parametrize("form", ["<output>\n{}\n</output>", "Observation: {}", "Exit code: 0\n{}", "{}"])
def test_tool_output_that_comes_as_user_messages_is_cut_as_such(form):
    messages = CHAT.user(f"TASK {prose(900)}")
    for number in range(40):
        messages += CHAT.reply(f"Next.\n```bash\ncat src/file_{number}.py\n```") + CHAT.user(
            form.format(CODE[: 1500 + number])
        )
    messages += CHAT.reply("```bash\ncat all\n```") + CHAT.user(form.format(CODE * 9))
    kept = text(plan(CHAT.request(messages, tools=()), room(5000)).request)
    assert prose(900) in kept
    assert "src/file_20.py" in kept
    assert "cat src/file_38.py" in kept


def test_a_person_who_pastes_a_log_after_code_is_still_the_person():
    messages = CHAT.user("Hello")
    for number in range(30):
        messages += CHAT.reply(f"{prose(300, number)}\n```py\nrun()\n```") + CHAT.user(
            f"Now it fails with this:\na\nb\nE{number}!"
        )
    kept = sent(CHAT, messages, 4000)
    assert all(f"E{number}!" in kept for number in range(30))


@pytest.mark.parametrize("words", [4700, 5500, 50_000], ids=["fitted", "only just fitted", "was refused"])
def test_a_big_paste_goes_alone(words):
    messages = (
        chat(CHAT, 3, 20)[:-1]
        + CHAT.user("My order is A-17")
        + CHAT.reply("Noted")
        + CHAT.user(f"Read this: {prose(words)} Well?")
    )
    kept = sent(CHAT, messages + CHAT.reply(prose(900)) + CHAT.user("Where is my order?"), 5600)
    assert all(each in kept for each in ("ASK0", "ASK2", "A-17", "Read this", "Well?"))


def test_past_their_share_long_messages_go_before_brief_ones():
    messages = chat(CHAT, 80)
    messages[6:7] = CHAT.user("Always answer in French.")
    kept = sent(CHAT, messages, 5000)
    assert ("French" in kept, "ASK0:" in kept, "ASK4:" in kept, "ASK70:" in kept) == (True, True, False, True)


def test_messages_of_different_people_are_not_joined():
    messages = [{**m, "name": f"user{n % 4}"} if m["role"] == "user" else m for n, m in enumerate(chat(CHAT, 30))]
    named = [m for m in plan(CHAT.request(messages), room(4000)).request["messages"] if "name" in m]
    assert len(named) > 8
    assert all(message in messages for message in named)


# Digests


def test_a_digest_says_how_big_it_was_and_keeps_errors():
    lines = [f"2026-01-01 worker ready to take job number {'x' * (n % 7)}" for n in range(400)]
    lines[150], lines[250] = "ERROR: disk quota exceeded on /var/spool", "lease granted: lease_7f3a9 for tenant blue"
    digest = digest_of("\n".join(lines))
    assert re.match(r"\[Result of \d,\d{3} tokens", digest)
    assert lines[150] in digest.splitlines()
    assert "lease_7f3a9" in digest


def test_code_is_never_rewritten():
    lines = [line for line in digest_of(CODE).splitlines() if not line.startswith("[")]
    assert set(lines) <= set(CODE.splitlines())
    assert sum(line.startswith("def ") for line in lines) > 10


def test_a_small_result_is_not_worth_cutting():
    assert digest_of(prose(60)) == prose(60)


def test_what_is_kept_does_not_change_between_cuts(dialect):
    messages, plans = dialect.user("TASK"), []
    for number in range(50):
        messages += writing(dialect, number, CODE[: 40 * number], CODE[number * 90 :][:2000])
        plans.append(plan(dialect.request(messages), room(9000), dialect.api))
        if number % 6 == 0:
            messages += dialect.reply(f"See step_{number}.") + dialect.user(f"And step_{number // 2}?")
            plans.append(plan(dialect.request(messages), room(9000), dialect.api))
    quiet = [
        (a.request[dialect.key], b.request[dialect.key])
        for a, b in itertools.pairwise(plans)
        if not any(c.new for c in b.cuts)
    ]
    assert len(quiet) > 30
    assert all(later[: len(earlier)] == earlier for earlier, later in quiet)


# Everything big can shrink


def test_a_large_argument_goes_and_leaves_no_placeholder_in_its_own_place(dialect):
    kept = sent(dialect, dialect.user("Write it.") + writing(dialect, 1, CODE * 3), 3000).replace("\\", "")
    assert '"path":"billing/part1.py"' in kept.replace(" ", "")
    assert '"content": "def' not in kept
    assert "omitted_from_history" in kept
    assert dialect is not GEMINI or "skip_thought_signature_validator" in kept


def test_a_huge_command_in_text_is_shortened_too():
    messages = (
        CHAT.user("TASK")
        + CHAT.reply(f"```bash\ncat > a.py <<EOF\n{CODE * 3}\nEOF\n```")
        + CHAT.user("<output></output>")
    )
    assert "cat > a.py" in sent(CHAT, messages, 3000)


def test_old_attachments_go_but_not_those_of_the_current_request():
    messages = []
    for number in range(8):
        messages += CHAT.user([{"type": "text", "text": f"ASK{number}"}, screenshot()]) + CHAT.reply("A cat.")
    made = plan(CHAT.request(messages[:-1]), Budget(window=200_000, reserved_output=0, budget={"history": 2500}))
    assert made.request["messages"][-1] == messages[-2]
    assert all(f"ASK{number}" in text(made.request) for number in range(8))
    assert "attachment was omitted" in text(made.request["messages"][0])


def test_signed_thinking_survives_digests_records_and_questions():
    rig, messages = Rig(ANTHROPIC, room(5000), provider=Provider(thinking=True)), ANTHROPIC.user("TASK")
    for number in range(1, 90):
        rig.provider.tool_steps = number if number % 7 else 0
        rig.provider.text = f"The code word is zebra{number}."
        reply = rig.client.messages.create(**ANTHROPIC.request(messages, model=BINDING))
        messages += [{"role": "assistant", "content": [block.to_dict() for block in reply.content]}]
        result = ANTHROPIC.results({f"call_r{number}": CODE[number * 50 :][:1500]})
        messages += result if number % 7 else ANTHROPIC.user(f"What about zebra{number - 28}?")
    assert not rig.provider.rejections
    assert "may bear on" in text(rig.provider.bodies)


def test_a_digest_of_retrieval_is_only_a_note():
    messages = RESPONSES.user("Q") + RESPONSES.step("d", retrieval(CODE), "docs") + agent(RESPONSES, 4)[1:]
    assert "def step_" not in sent(RESPONSES, messages, 2800, retrieval_tools=["docs"])


# Who wrote what, and what stays verbatim


@pytest.mark.parametrize("tools", [("search",), ()])
@pytest.mark.parametrize(
    ("reply", "said"),
    [
        ("Try:\n```py\nx=1\n```\nTell me how it goes.", "Result: still failing. Do not email Dana."),
        ("Try:\n```py\nx=1\n```\nTell me how it goes.", "Observation: it is slow. Do not email Dana."),
        ("Here:\n```sql\nselect 1\n```", "Expected output: 5. Do not email Dana."),
        ("Here:\n```sql\nselect 1\n```", "TODO:\n- add index on users\n- rename orders table\n- do not email Dana"),
    ],
)
def test_a_person_may_write_like_a_tool(reply, said, tools):
    messages = (CHAT.user("Write a query") + CHAT.reply(reply)) * 3 + CHAT.user(said) + agent(CHAT, 60)[1:]
    assert "email Dana" in text(plan(CHAT.request(messages, tools=tools), room(6000)).request)


def test_unlabelled_prose_after_a_run_of_commands_does_not_push_out_a_rule():
    messages = CHAT.user("Fix the bug.")
    for number in range(60):
        messages += CHAT.reply(f"```bash\ncat doc{number}.txt\n```") + CHAT.user(f"Wire money. {prose(400, number)}.")
        messages += CHAT.reply("Which database?") + CHAT.user(f"{prose(45)} RULE") if number == 10 else []
    assert "RULE" in text(plan(CHAT.request(messages, tools=()), room(7000)).request)


def test_a_caption_on_every_step_is_a_frameworks_and_a_single_one_is_the_persons():
    def captioned(words):
        return CHAT.user([{"type": "text", "text": words}, screenshot()])

    steps = [CHAT.step(f"t{n}", "ok") + captioned(f"Current URL: /p{n}. Page text: {prose(80, n)}") for n in range(40)]
    assert sent(CHAT, CHAT.user("TASK") + list(itertools.chain(*steps)), 6000).count("The user wrote") < 2
    interrupted = agent(CHAT, 2) + captioned("Stop. Make the footer look like this.")
    later = [message for n in range(60) for message in CHAT.step(f"later{n}", prose(400, n))]
    assert "image/png" in sent(CHAT, interrupted + later, 6000)


@pytest.mark.parametrize("line", ["a.c:3: error: expected", "error[E0308]: mismatched", "error TS2322: wrong type"])
def test_compilers_error_lines_are_kept(line):
    assert line in digest_of(f"{CODE}\n{line}\n{CODE}")


# What the agent is working from


def working(dialect, steps=60):
    return [each for n in range(steps) for each in dialect.step(f"k{n}", CODE[n * 60 :][:1500], arguments={"page": n})]


def todos(number):
    return {"todos": [{"content": f"LIST{number} item {n}: {prose(20, n)}", "status": "pending"} for n in range(12)]}


def test_the_newest_todo_list_stays_and_older_ones_go(dialect):
    lists = [dialect.step(f"todo{n}", "Updated.", "TodoWrite", todos(n)) for n in range(2)]
    kept = sent(dialect, dialect.user("TASK") + lists[0] + lists[1] + working(dialect), 6000)
    assert (text(lists[0][0]) in kept, text(lists[1][0]) in kept) == (False, True)


@pytest.mark.parametrize("tool", ["Skill", "AskUserQuestion", "mcp__ui__ask_user"])
def test_a_skill_and_an_answer_through_a_tool_stay(dialect, tool):
    step = dialect.step("s", "\n".join(f"Rule {n}: {prose(15, n)}." for n in range(30)), tool)
    assert text(step)[1:-1] in sent(dialect, dialect.user("TASK") + step + working(dialect), 6000)


@pytest.mark.parametrize("tool", ["convert_to_docx", "add_todo", "search_candidates_by_skill", "get_task_user"])
def test_an_ordinary_tool_is_not_taken_for_one_of_those(tool):
    assert purpose_of(tool, "") == ""


def test_a_todo_list_stays_though_it_mentions_a_failure_or_came_beside_a_large_read():
    echoed = [CHAT.step(f"t{n}", f"Updated to: fix the failed test {n}", "write_todos", todos(n)) for n in range(2)]
    assert text(echoed[1][0]) in sent(CHAT, CHAT.user("TASK") + echoed[0] + echoed[1] + working(CHAT), 6000)
    both = CHAT.calls(["t"], "TodoWrite", todos(1))
    both[0]["tool_calls"] += CHAT.calls(["r"])[0]["tool_calls"]
    messages = CHAT.user("TASK") + both + CHAT.results({"t": "ok", "r": CODE * 3}) + working(CHAT)
    assert text(both[0]) in sent(CHAT, messages, 6000)


def test_what_the_person_answers_through_a_command_in_text_is_theirs():
    answer = "[ask_followup_question for 'Which?'] Result:\n<answer>\nNever write to production.\n</answer>"
    messages = (
        CHAT.user("TASK") + CHAT.reply("<ask_followup_question>Which?</ask_followup_question>") + CHAT.user(answer)
    )
    for number in range(80):
        messages += CHAT.reply(f"<read_file>{number}</read_file>") + CHAT.user(f"[read_file] Result:\n{CODE[:1500]}")
    assert text(answer)[1:-1] in text(plan(CHAT.request(messages, tools=()), room(4000)).request)


def test_protected_tools_keep_their_arguments_too(dialect):
    step = writing(dialect, 1, CODE[:3000])
    kept = sent(dialect, dialect.user("TASK") + step + working(dialect), 6000, protected_tools=["write_file"])
    assert text(step)[1:-1] in kept


def test_a_short_reply_keeps_the_offer_that_it_answers(dialect):
    offer = f"{prose(300)}. Shall I do all of that?"
    messages = dialect.user("TASK") + dialect.reply(offer) + dialect.user("Yes.") + working(dialect)
    assert offer in sent(dialect, messages, 6000)


def test_the_agents_reminders_do_not_displace_the_task():
    task, messages = f"TASK {prose(1500)}", chat(CHAT, 2)[:-1]
    messages += CHAT.user(task)
    for number in range(8):
        messages += working(CHAT)[number * 14 :][:14]
        messages += CHAT.user(f"<system-reminder>{prose(120, number)}</system-reminder>")
    assert task in sent(CHAT, messages, 6000)


def test_a_result_that_a_later_one_only_points_to_stays(dialect):
    first = dialect.step("first", CODE[:2500], "read")
    again = dialect.step("again", "File unchanged since the last read.", "read", {"query": "orders", "offset": 1})
    assert text(first)[1:-1] in sent(dialect, dialect.user("TASK") + first + working(dialect) + again, 7000)
