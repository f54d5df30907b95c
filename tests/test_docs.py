"""The examples, and the snippets in the README and docs, run as written."""

import asyncio
import json
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import anthropic
import httpx2
import openai
import pytest
from starlette.applications import Starlette
from starlette.routing import Route

import ctxbudget
from ctxbudget.cli import _parser, main
from tests.support.dialects import ANTHROPIC, CHAT, prose
from tests.support.logs import write_log
from tests.support.provider import Provider
from tests.support.rig import Rig

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def snippets(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    for name in ("budget.json", "request.json"):
        shutil.copy(ROOT / "examples" / name, tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    ("name", "shows"),
    [
        ("agent", "cleared"),
        ("two_tenants", "acme made 30 of 30 calls"),
        ("rag", "ceiling 3,000"),
        ("long_document", "Clause 600 was sent: True"),
        ("with_openai", "paid $"),
        ("with_anthropic", "over the room"),
        ("with_gemini", "Prompt sizes"),
        ("many_tools", "Loaded: ['shop3__report_77']"),
        ("make_request", (ROOT / "examples/request.json").read_text()),
    ],
    ids=lambda value: value[:14],
)
def test_an_example_runs(folder, monkeypatch, capsys, name, shows):
    """In this process, which has the SDKs loaded already."""
    monkeypatch.syspath_prepend(ROOT / "examples")
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
    assert shows in capsys.readouterr().out


def test_the_readme_shows_real_output():
    output = subprocess.check_output([sys.executable, ROOT / "examples/before_and_after.py"], text=True)
    assert snippets(ROOT / "README.md", "text") == [output]


def test_the_example_page_shows_real_output():
    output = subprocess.check_output([sys.executable, ROOT / "examples/conversation.py"], text=True)
    assert "\n".join(snippets(ROOT / "docs/example.md", "text")) == output


@pytest.mark.parametrize("command", ["count", "plan", "replay", "report"])
def test_a_commands_output_in_the_docs_is_real(folder, monkeypatch, capsys, run, command):
    """But for times, and for prices, which come from another package."""

    def comparable(output):
        return re.sub(r"\$\d[\d.]*( \([\d.]+%\))?|(since |at )?\d{4}-.*? UTC| +$", "", output, flags=re.MULTILINE)

    shown = (each for page in PAGES for each in snippets(page, "console") if each.startswith(f"$ ctxbudget {command}"))
    line, _, output = next(shown).partition("\n")
    if command == "report":
        monkeypatch.syspath_prepend(ROOT / "examples")
        runpy.run_path(str(ROOT / "examples/agent.py"), run_name="__main__")
        capsys.readouterr()
    assert comparable(run(*line.split()[2:])).startswith(comparable(output.removesuffix("...\n")))


def test_the_meter_ends_a_stream_that_a_web_framework_reads():
    rig = Rig(CHAT)
    names = {"ctxbudget": ctxbudget, "client": rig.client}
    exec(next(each for each in snippets(ROOT / "docs/ledger.md", "python") if "meter" in each), names)
    app = Starlette(routes=[Route("/", lambda _: names["chat"](CHAT.user(prose(2000))))])

    async def get():
        async with httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://127.0.0.1") as browser:
            return (await browser.get("/")).text

    assert asyncio.run(get()).endswith(f"data: The window is {rig.provider.sizes[0] / 3000:.0%} full\n\n")


@pytest.mark.parametrize("page", [page for page in PAGES if page.stem != "frameworks"], ids=lambda page: page.name)
def test_a_pages_snippets_run(folder, monkeypatch, capsys, page):
    """The Python snippets of a page run in order, with the SDKs' clients on the fake provider."""
    provider, names = Provider(), {}
    clients = provider.client(ANTHROPIC), provider.client(CHAT)
    monkeypatch.setattr(anthropic, "Anthropic", lambda: clients[0])
    monkeypatch.setattr(openai, "OpenAI", lambda: clients[1])
    for snippet in snippets(page, "python"):
        exec(snippet, names)
    assert not provider.rejections
    assert page.stem != "trimming" or snippets(page, "text") == [capsys.readouterr().out]
    for keys in [*map(json.loads, snippets(page, "json")), *map(tomllib.loads, snippets(page, "toml"))]:
        ctxbudget.Budget(**keys)
    write_log(folder / "calls.jsonl")
    for command in re.findall(r"^ctxbudget (.*)$", "".join(snippets(page, "sh")), re.MULTILINE):
        words = shlex.split(command, comments=True)
        if words[0] in ("serve", "run"):  # These would not end, or need a program. test_proxy.py runs them.
            assert _parser().parse_args(words).budget.exists()
        elif words[0] == "check":  # The example request is over most budgets, which is what `check` is there to say.
            assert main(words) in (0, 1), command
        else:
            assert main(words) == 0, command


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, heading in re.findall(r"\]\((?!http)([^)#]*)(?:#([^)]+))?\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        assert not heading or f"# {heading.replace('-', ' ')}\n" in linked.read_text().lower().replace(",", "").replace(
            "'", ""
        ), heading


def test_every_public_name_and_budget_key_is_documented():
    docs = "".join(page.read_text() for page in PAGES)
    keys = [name for name, field in ctxbudget.Budget.model_fields.items() if not field.alias]
    assert [name for name in [*ctxbudget.__all__, *keys] if f"`{name}" not in docs] == []
    assert all(getattr(ctxbudget, name) for name in ctxbudget.__all__)
