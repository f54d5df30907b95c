"""The recipes that go through the proxy. They skip until `make recipes` has given them an environment of their own."""

import re
import subprocess
from pathlib import Path

import pytest

from ctxbudget.proxy.command import pointed_at
from tests.conftest import room
from tests.support.dialects import CHAT, chat
from tests.support.provider import Provider
from tests.support.upstream import handler_for, proxied

ROOT = Path(__file__).parents[1]
PYTHON = ROOT / ".cache/recipes/bin/python"
RECIPES = dict(re.findall(r"### ([^\n]+)\n\n```py\n(.*?)```", (ROOT / "docs/frameworks.md").read_text(), re.DOTALL))
OFFLINE = {
    "OPENAI_API_KEY": "dummy",
    "GOOGLE_API_KEY": "dummy",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "AWS_EC2_METADATA_DISABLED": "true",
    "OTEL_SDK_DISABLED": "true",
    "DO_NOT_TRACK": "1",
}


@pytest.mark.skipif(not PYTHON.exists(), reason="run `make recipes`")
@pytest.mark.parametrize(("name", "calls"), [("LlamaIndex", 2), ("DSPy", 1), ("instructor", 1), ("Google ADK", 21)])
def test_the_documented_recipe(name, calls, tmp_path):
    provider = Provider(tool_steps=name == "instructor")
    provider.text = '{"answer": "Done."}'  # The form that DSPy asks for.
    provider.tools_called[1] = "Search"
    vocabularies = next(PYTHON.parents[1].glob("lib/*/site-packages/llama_index/core/_static/tiktoken_cache"))
    environment = {**OFFLINE, "HOME": str(tmp_path), "TIKTOKEN_CACHE_DIR": str(vocabularies)}
    with proxied(handler_for(provider), room(1500)) as (url, records):
        script = f"history = {chat(CHAT, 20)!r}\n{RECIPES[name]}"
        done = subprocess.run(
            [PYTHON, "-"], input=script, env=pointed_at(url, environment), capture_output=True, text=True
        )
    assert done.returncode == 0, done.stderr[-1500:]
    assert [each.status for each in records] == ["ok"] * max(len(records), calls)
    assert max(provider.sizes) <= 1500 < records[-1].requested.tokens
