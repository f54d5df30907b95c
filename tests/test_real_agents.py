"""opencode and Codex themselves, through the proxy, on a scripted model that holds them to the strict rules."""

import json
import os
import subprocess
import sys

import pytest
from aiohttp import web

from ctxbudget import Budget
from tests.conftest import room
from tests.support import rules
from tests.support.dialects import prose, text
from tests.support.replies import sse
from tests.support.sizes import prompt_size
from tests.support.upstream import proxied
from tests.test_agents import NODE, PI

PACKAGES = PI.parents[1]
STEPS, FACT = 40, "The vault opens at dawn."
MCP = [sys.executable, "-m", "ctxbudget", "mcp"]


class Script:
    """Reads a file at each step, asks for a line of the first once that is cut, and says what it got."""

    def __init__(self, read, recall):
        self.read, self.recall, self.bodies, self.rejections = read, recall, [], []

    async def __call__(self, request):
        if request.method != "POST" or not request.path.endswith(("/messages", "/responses")):
            return web.json_response({}, status=404)
        body = json.loads(await request.content.read())
        api = "anthropic.messages" if "messages" in body else "openai.responses"
        try:
            rules.CHECKS[api](body)
        except rules.Rejected as rejection:
            self.rejections.append(str(rejection))
            return web.json_response({"error": {"message": str(rejection)}}, status=400)
        write = anthropic_events if "messages" in body else responses_events
        events = write(self.next_move(body), len(self.bodies), prompt_size(body, api), body["model"])
        return web.Response(body=b"".join(map(sse, events)), content_type="text/event-stream")

    def next_move(self, body):
        """Words, or a tool with its input."""
        if not (body.get("tools") or "additional_tools" in text(body)):
            return "A title"
        self.bodies.append(body)
        if (number := len(self.bodies)) <= STEPS:
            return self.read(f"{number}.txt")
        last = text((body.get("messages") or body["input"])[-1])
        return self.recall(body) if number == STEPS + 1 else FACT if FACT in last else f"Only this came: {last}"


def anthropic_events(move, number, size, model):
    block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": move}
    if is_call := isinstance(move, tuple):
        block = {"type": "tool_use", "id": f"c{number}", "name": move[0], "input": {}}
        delta = {"type": "input_json_delta", "partial_json": text(move[1])}
    usage = {"input_tokens": size, "output_tokens": 9}
    return [
        {"type": "message_start", "message": {"id": f"m{number}", "role": "assistant", "model": model, "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "tool_use" if is_call else "end_turn"}, "usage": usage},
        {"type": "message_stop"},
    ]


def responses_events(move, number, size, model):
    if isinstance(move, str):
        item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": move}]}
    elif isinstance(move[1], str):
        item = {"type": "custom_tool_call", "call_id": f"c{number}", "name": move[0], "input": move[1]}
    else:
        item = {"type": "function_call", "call_id": f"c{number}", "name": move[0], "arguments": text(move[1])}
    usage = {"input_tokens": size, "output_tokens": 9, "total_tokens": size + 9}
    return [
        {"type": "response.created", "response": {"id": f"r{number}"}},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {
            "type": "response.completed",
            "response": {"id": f"r{number}", "model": model, "output": [item], "usage": usage},
        },
    ]


@pytest.fixture
def project(tmp_path):
    (folder := tmp_path / "project").mkdir()
    for number in range(1, STEPS + 1):
        lines = [prose(12, 100 * number + line) for line in range(100)]
        lines[50] = FACT if number == 1 else lines[50]
        (folder / f"{number}.txt").write_text("\n".join(lines))
    return folder


def run_agent(command, project, settings, variables):
    """With an empty home, and its own outside calls switched off by its settings."""
    home = project.parent / "home"
    for name, content in settings.items():
        (home / name).parent.mkdir(parents=True)
        (home / name).write_text(content)
    environment = {"HOME": str(home), "PATH": f"{NODE}:{os.environ['PATH']}", "DO_NOT_TRACK": "1", **variables}
    return subprocess.run(command, cwd=project, env=environment, input="", capture_output=True, text=True, timeout=300)


def assert_went_through(done, script, records):
    assert FACT in done.stdout, done.stdout[-500:] + done.stderr[-2000:]
    assert FACT not in text(script.bodies[STEPS])
    assert (script.rejections, len(script.bodies)) == ([], STEPS + 2)
    assert {each.status for each in records} == {"ok"}
    assert not any(event.startswith("safety_net") for each in records for event in each.events)
    assert sum(any(cut.new for cut in each.plan.cuts) for each in records) >= 3


needs_opencode = pytest.mark.skipif(
    not (PACKAGES / "opencode-linux-x64").exists(), reason="run `make agents`, on Linux"
)


def run_opencode(project, url, model="claude-sonnet-4-5", **servers):
    settings = {
        "provider": {"anthropic": {"options": {"baseURL": f"{url}/anthropic/v1"}, "models": {model: {}}}},
        "mcp": {name: {"type": "local", "command": command, "timeout": 60_000} for name, command in servers.items()},
        **dict.fromkeys(("autoupdate", "lsp", "formatter", "snapshot"), False),
        "share": "disabled",
        "permission": "allow",
    }
    off = ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS", "SHARE")
    variables = {f"OPENCODE_DISABLE_{each}": "1" for each in off}
    variables |= {"ANTHROPIC_API_KEY": "dummy", "npm_config_offline": "true"}
    command = [PACKAGES / "opencode-linux-x64/bin/opencode", "run", "-m", f"anthropic/{model}", "Read all."]
    return run_agent(command, project, {".config/opencode/opencode.json": text(settings)}, variables)


@needs_opencode
def test_opencode_on_anthropic(project):
    def recall(body):
        return next(each["name"] for each in body["tools"] if "recall" in each["name"]), {"query": "vault"}

    script = Script(lambda name: ("read", {"filePath": str(project / name)}), recall)
    with proxied(script, room(26_000)) as (url, records):
        done = run_opencode(project, url, ctxbudget=MCP)
    assert_went_through(done, script, records)


REPORTS = """
from mcp.server import MCPServer

server = MCPServer("reports", log_level="WARNING")
for number in range(400):
    server.add_tool(lambda first_day="", last_day="": "No rows.", f"report_{number}", description="Run a report. " * 30)
server.run("stdio")
"""


class LoadingScript(Script):
    """Loads a tool of the reference filesystem server, reads a file with it, and says what it got."""

    def next_move(self, body):
        if not body.get("tools"):
            return "A title"
        self.bodies.append(body)
        shown = [each["name"] for each in body["tools"] if not each.get("defer_loading")]
        if FACT in text(body["messages"][-1]) or len(self.bodies) > 3:
            return FACT if FACT in text(body) else f"Only this came: {body['messages'][-1]}"
        if "files_read_text_file" in shown or '"tool_name": "files_read_text_file"' in text(body):
            return self.read("1.txt")
        return next(name for name in shown if name.endswith("load_tools")), {"names": ["files_read_text_file"]}


@needs_opencode
@pytest.mark.parametrize("model", ["claude-sonnet-4-5", "claude-opus-4-1"], ids=["natively", "by appending"])
def test_opencode_with_400_tools_in_a_window_of_32000(project, model):
    script = LoadingScript(lambda name: ("files_read_text_file", {"path": str(project / name)}), None)
    files = [str(PACKAGES / ".bin/mcp-server-filesystem"), str(project)]
    with proxied(script, Budget(window=32_000, reserved_output=2000, defer_tools=True)) as (url, records):
        done = run_opencode(project, url, model, ctxbudget=MCP, files=files, reports=[sys.executable, "-c", REPORTS])
    assert FACT in done.stdout, done.stdout[-500:] + done.stderr[-2000:]
    assert (script.rejections, len(script.bodies)) == ([], 3)
    first = next(each.plan for each in records if each.plan.deferred_tools)
    assert first.before.tokens > 60_000 > 30_000 > first.after.upper
    assert len(first.deferred_tools) > 400
    assert not {"bash", "read", "edit", "write", "task"} & {*first.deferred_tools}


@pytest.mark.skipif(not (PACKAGES / ".bin/codex").exists(), reason="run `make agents`")
@pytest.mark.parametrize("way", ["offer_recall", "mcp"])
def test_codex(project, way):
    def recall(_):
        in_a_script = 'text(await tools.mcp__ctxbudget__recall({query: "vault"}));'
        return ("exec", in_a_script) if way == "mcp" else ("recall", {"query": "vault"})

    script = Script(lambda name: ("exec", f'text(await tools.exec_command({{cmd: "cat {name}"}}));'), recall)
    with proxied(script, room(30_000, offer_recall=way != "mcp")) as (url, records):
        settings = f'openai_base_url = "{url}/openai/v1"\ncheck_for_update_on_startup = false\n'
        settings += "".join(f"[{each}]\nenabled = false\n" for each in ("analytics", "feedback"))
        settings += "[features]\nplugins = false\napps = false\n"
        if way == "mcp":
            settings += f"[mcp_servers.ctxbudget]\ncommand = {text(MCP[0])}\nargs = {text(MCP[1:])}\nrequired = true\n"
            settings += "startup_timeout_sec = 60\n"
        command = [
            PACKAGES / ".bin/codex",
            "exec",
            "--skip-git-repo-check",
            "--sandbox",
            "danger-full-access",
            "Read all.",
        ]
        done = run_agent(command, project, {".codex/config.toml": settings}, {"CODEX_API_KEY": "dummy"})
    assert_went_through(done, script, records)
