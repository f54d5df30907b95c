"""Node's own SDKs through the proxy. They skip until `make node` has installed those."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from ctxbudget import pinned, recall, retrieval
from ctxbudget.core.recall import read_ticket
from ctxbudget.proxy.command import pointed_at
from tests.conftest import room
from tests.support.provider import Provider
from tests.support.upstream import handler_for, proxied

FOLDER = Path(__file__).with_name("node")
pytestmark = pytest.mark.skipif(not (FOLDER / "node_modules").exists(), reason="run `make node`")


def node(*arguments, **options):
    done = subprocess.run(["node", *arguments], cwd=FOLDER, capture_output=True, text=True, timeout=90, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("way", ["whole", "stream"])
@pytest.mark.parametrize("sdk", ["openai", "anthropic", "gemini", "vercel"])
def test_an_over_budget_tool_loop(sdk, way):
    provider = Provider(tool_steps=8)
    with proxied(handler_for(provider), room(4000)) as (url, records):
        assert node("agent.mjs", sdk, way, env=pointed_at(url, {"PATH": os.environ["PATH"]})) == "Done.\n"
    assert [(each.status, each.usage.prompt) for each in records] == [("ok", size) for size in provider.sizes]
    assert len(records) == 9
    assert max(provider.sizes) <= 4000 < records[-1].requested.tokens


def test_the_documented_typescript_writes_markers_and_tickets():
    source = re.search(r"```ts\n(.*?)```", (FOLDER.parents[1] / "docs/proxy.md").read_text(), re.DOTALL)[1]
    source += (
        'console.log(JSON.stringify([mark("retrieval", "Größe 😀", 0.5), mark("pinned", "a"), recall("1f.2", "a b]")]))'
    )
    transpile = 'console.log(require("typescript").transpile(require("fs").readFileSync(0, "utf8"), {target: 99}))'
    script = node("--input-type=commonjs", "-e", transpile, input=source)
    chunk, pin, ticket = json.loads(node("--input-type=module", input=script))
    assert (chunk, pin) == (retrieval("Größe 😀", 0.5), pinned("a"))
    assert read_ticket(ticket) == read_ticket(recall("1f.2", "a b]"))
