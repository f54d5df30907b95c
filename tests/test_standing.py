"""What stands, stays: a project's rules, the file that a request names, and an agent's open files."""

import pytest

from ctxbudget import Enforcer, plan
from ctxbudget.core.standing import appended_rules, instruction_files_in, is_rules
from tests.conftest import room
from tests.support.dialects import ANTHROPIC, CHAT, chat, prose, text
from tests.support.rules import CHECKS
from tests.support.scripts import by_role
from tests.test_keeping import CODE, working

RULES = "\n".join(f"- Rule {n}: run the tests of module {n} first, and keep its public names." for n in range(30))
BLOCKS = {
    "Codex": f"# AGENTS.md instructions for /p\n\n<INSTRUCTIONS>\n{RULES}\n</INSTRUCTIONS>",
    "Gemini CLI": f"<session_context>\n{prose(200)}\n--- Context from: /p/OUR.md ---\n{RULES}\n</session_context>",
    "Claude Code": f"<system-reminder>\nContents of /p/CLAUDE.md (project instructions):\n{RULES}\n</system-reminder>",
    "an unknown agent": f"<memo path='/p/.cursorrules'>\n{RULES}\n</memo>",
}
APPENDED = [
    f"\n\n--- Newly Discovered Project Context ---\n{RULES}\n--- End Project Context ---",
    f"\n\n<system-reminder>\nInstructions from: /p/src/AGENTS.md\n{RULES}\n</system-reminder>\n<note>\nHi.\n</note>",
]


def roles_with_rules(dialect, messages, tokens=7000):
    made = plan(dialect.request(messages), room(tokens), dialect.api)
    CHECKS[dialect.api](made.request)
    assert made.cuts
    return [role for role, each in by_role(made.request) if RULES in each]


@pytest.mark.parametrize("agent", BLOCKS)
def test_rules_in_the_user_role_outlast_the_persons_words(dialect, agent):
    assert roles_with_rules(dialect, dialect.user(BLOCKS[agent]) + chat(dialect, 80, 300)) == ["user"]


@pytest.mark.parametrize("rules", APPENDED, ids=["heading", "tag"])
def test_rules_that_come_with_a_result_stay_in_it(dialect, rules):
    messages = dialect.user("TASK") + dialect.step("r", CODE + rules) + working(dialect, 60)
    assert roles_with_rules(dialect, messages) == ["result"]


@pytest.mark.parametrize(("task", "path"), [("Do as manual.yaml says.", "/p/manual.yaml"), ("TASK", "/p/AGENTS.md")])
def test_a_file_of_instructions_stays_once_it_is_read(dialect, task, path):
    messages = dialect.user(task) + dialect.step("r", RULES, "read", {"path": path}) + working(dialect, 60)
    assert roles_with_rules(dialect, messages) == ["result"]


def test_also_where_commands_are_written_as_text():
    def command(line, output):
        return CHAT.reply(f"Next.\n```bash\n{line}\n```") + CHAT.user(f"<output>\n{output}\n</output>")

    work = [each for n in range(40) for each in command(f"cat m{n}.py", CODE[n:][:2000])]
    assert roles_with_rules(CHAT, CHAT.user("Follow docs/plan.md.") + command("cat docs/plan.md", RULES) + work)


def test_a_named_file_goes_when_other_work_begins():
    messages = CHAT.user("Follow manual.yaml.") + CHAT.step("r", RULES, "read", {"path": "manual.yaml"})
    assert not roles_with_rules(CHAT, messages + CHAT.reply("Done.") + CHAT.user(prose(200)) + working(CHAT, 60))


def test_text_from_tools_has_a_small_share_and_its_loss_is_an_event():
    reads = [
        each for n in range(12) for each in CHAT.step(f"r{n}", f"{n}\n{RULES}", "read", {"path": f"{n}/AGENTS.md"})
    ]
    enforcer = Enforcer(room(7000))
    made = enforcer.preflight(CHAT.request(CHAT.user("TASK") + reads + working(CHAT, 30)))
    assert 1 <= sum(RULES in each for _, each in by_role(made.request)) <= 2
    assert enforcer.reconcile(made, {}).events == ("instructions_cut",)


def test_rules_never_cause_a_refusal():
    messages = CHAT.user(BLOCKS["Codex"]) + CHAT.reply("Ok.") + CHAT.user(prose(1500))
    assert plan(CHAT.request(messages), room(2000)).after.upper <= 2000


def open_files(edits, lines=150):
    return CHAT.user(f"These are open.\n\nsrc/a.py\n```\n{CODE[: lines * 40]}{'# edit' * edits}\n```") + CHAT.reply(
        "Ok."
    )


def test_open_files_stay_whole_and_their_moving_does_not_move_the_cuts():
    previous, breaks = [], 0
    for turn in range(50):
        messages = chat(CHAT, turn, 200)[:-1] + open_files(turn) + CHAT.user(f"ASK{turn}: {prose(20)}")
        sent = plan(CHAT.request(messages, tools=()), room(6000, recall_tokens=0)).request["messages"]
        assert messages[-3]["content"] in sent[-3]["content"]
        breaks, previous = breaks + (sent[: len(previous)] != previous), sent[:-4]
    assert 0 < breaks <= 9


def test_open_files_never_cause_a_refusal():
    assert plan(CHAT.request(open_files(0) + CHAT.user(prose(3500))), room(4500)).cuts


def test_an_agents_reminder_goes_without_the_words_beside_it():
    def said(words, n):
        return ANTHROPIC.user(
            [{"type": "text", "text": each} for each in (words, f"<system-reminder>{prose(200, n)}</system-reminder>")]
        )

    turns = [said(f"ORDER{n}.", n) + ANTHROPIC.reply(prose(200, n)) for n in range(30)]
    sent = text(plan(ANTHROPIC.request([each for turn in turns for each in turn][:-1]), room(6000)).request)
    assert all(f"ORDER{n}." in sent for n in range(30))


def test_ordinary_text_does_not_stand():
    assert not any(
        map(is_rules, ["Please update AGENTS.md.", "# Bug\nWhy is CLAUDE.md ignored?", "<task>Fix it.</task>"])
    )
    assert not appended_rules("<html>\n<p>\nHello.\n</p>\n</html>")
    assert instruction_files_in("Bump the version in package.json, as NOTES.md says.") == ("NOTES.md",)
