"""Calls that have a shape of their own are read like any other."""

import pytest

from ctxbudget import Budget, CapReached, Enforcer, plan
from tests.conftest import room
from tests.support.dialects import CHAT, RESPONSES, text

SILENT = [{"stdout": "", "stderr": "", "outcome": {"type": "exit", "exit_code": 0}}]


def exchange(kind, arguments, output):
    def step(number, name):
        ids = {"id": f"i{number}", "call_id": f"c{number}"}
        answer = {"id": f"c{number}"} if kind == "local_shell_call" else {"call_id": f"c{number}"}
        return [{"type": kind, **ids, **arguments(name)}, {"type": f"{kind}_output", **answer, **output}]

    return RESPONSES, step


def in_chat(number, name):
    call = {"id": f"c{number}", "type": "shell", "shell": {"commands": [f"touch {name}"]}}
    return [{"role": "assistant", "tool_calls": [call]}, *CHAT.results({f"c{number}": "Done"})]


def patch(name):
    return {"operation": {"type": "update_file", "path": name, "diff": "@@\n-a\n+b"}}


KINDS = {
    "patch": exchange("apply_patch_call", patch, {"status": "completed", "output": "Done"}),
    "silent patch": exchange("apply_patch_call", patch, {"status": "completed"}),
    "shell": exchange("shell_call", lambda name: {"action": {"commands": [f"touch {name}"]}}, {"output": SILENT}),
    "local shell": exchange("local_shell_call", lambda name: {"action": {"command": ["rm", name]}}, {"output": "ok"}),
    "unknown": exchange("upload_call", lambda name: {"source": name, "target": "bucket"}, {"output": "Done"}),
    "unknown in chat": (CHAT, in_chat),
}


def request(kind, names):
    dialect, step = KINDS[kind]
    steps = [item for number, name in enumerate(names) for item in step(number, name)]
    return dialect.request(dialect.user("Rename the modules.") + steps + dialect.step("last", "Fine."))


@pytest.mark.parametrize("kind", KINDS)
def test_only_calls_with_the_same_arguments_are_a_loop(kind):
    enforcer, key = Enforcer(Budget(reserved_output=100, max_repeats=5)), KINDS[kind][0].key
    different, same = request(kind, [f"m{n}.py" for n in range(6)]), request(kind, ["m.py"] * 6)
    assert enforcer.preflight(different | {key: different[key][:-2]}).cuts == ()
    with pytest.raises(CapReached):
        enforcer.preflight(same | {key: same[key][:-2]})


@pytest.mark.parametrize("kind", KINDS)
def test_the_recap_says_what_each_did(kind):
    sent = text(plan(request(kind, [f"src/m{n}.py" for n in range(150)]), room(3000)).request)
    recap = sent.partition("[Recap of")[2].partition("[End of recap")[0]
    assert "made" not in recap
    assert recap.count("src/m") > 5
