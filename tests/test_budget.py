"""The budget file, its schema and the room that follows from it."""

import json
import pickle
import tomllib
from pathlib import Path

import jsonschema
import pydantic
import pytest

import ctxbudget
from ctxbudget import Budget, BudgetExceeded, InvalidBudget
from scripts.write_schemas import FOLDER, schemas

EXAMPLES = Path(__file__).parents[1] / "examples"
DESIGN = {
    "window": 200000,
    "reserved_output": 8000,
    "budget": {"system": 2000, "tools": 12000, "memory": 6000, "retrieval": 40000, "history": 90000},
    "compact_at": 0.8,
}
SCHEMA = json.loads((FOLDER / "budget.schema.json").read_text())
TOML = "window = 200000\nreserved_output = 8000\n[budget]\n" + "".join(
    f"{k} = {v}\n" for k, v in DESIGN["budget"].items()
)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(("name", "content"), [("b.json", json.dumps(DESIGN, indent=1)), ("b.TOML", TOML)])
def test_a_file_loads_however_it_was_saved(tmp_path, name, content, newline, encoding):
    (tmp_path / name).write_text(content, encoding, newline=newline)
    budget = Budget.load(tmp_path / name)
    assert budget.model_dump() == Budget(**DESIGN).model_dump()
    assert (budget.compact_to, budget.mode, budget.keep_tool_results, budget.ask_provider) == (0.44, "trim", 3, "auto")


@pytest.mark.parametrize(
    ("change", "message", "in_schema"),
    [
        ({"windw": 5}, "windw: unknown key. Did you mean 'window'", True),
        ({"budget": {"histroy": 5}}, "budget.histroy: unknown key. Did you mean 'history'", True),
        (
            {"models": {"m": {"prices": {"promt": 1}}}},
            "models.m.prices.promt: unknown key. Did you mean 'prompt'",
            True,
        ),
        ({"window": "200k"}, "window: must be a whole number", True),
        ({"window": True}, "window: must be a whole number", True),
        ({"budget": {"system": -1}}, "budget.system: must be a whole number of tokens", True),
        ({"budget": {"system": 1.5}}, "budget.system: must be .* or a share, such as 0.4; got 1.5", True),
        ({"models": {"m": {"budget": {"history": "40%"}}}}, "models.m.budget.history: must be .* a share", True),
        ({"models": {"m": {"window": 900, "reserved_output": 900}}}, "models.m.reserved_output: .* Lower it", False),
        ({"compact_at": 80}, "compact_at: must be less than or equal to 1", True),
        ({"compact_at": "high"}, "compact_at: must be a number", True),
        ({"mode": "cut"}, "mode: must be 'trim', 'fail' or 'observe'", True),
        ({"retrieval_tools": "search"}, "retrieval_tools: must be a list", True),
        ({"reserved_output": 200000}, "reserved_output: .* Lower it", False),
        ({"compact_to": 0.9}, "compact_to: 0.9 must be below compact_at", False),
        ({"retrieval_tools": ["a"], "protected_tools": ["a"]}, "protected_tools: 'a' is in retrieval_tools too", False),
    ],
)
def test_a_mistake_is_named_with_its_fix(change, message, in_schema):
    with pytest.raises(InvalidBudget, match=message) as caught:
        Budget(**DESIGN | change)
    assert "\n" not in str(caught.value)
    assert jsonschema.Draft202012Validator(SCHEMA).is_valid(DESIGN | change) != in_schema


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"{}", "reserved_output: is required"),
        (b"[]", "a budget is an object"),
        (b'{"reserved_output": 1,}', "not valid JSON.*line 1"),
        (b'{"reserved_output": 1, "reserved_output": 2}', "given twice"),
        (b'{"\xe9": 1}', "not UTF-8"),
        (b"[" * 100_000, "nested too deeply"),
        (None, "cannot be read"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, content, message):
    if content is not None:
        (tmp_path / "b.json").write_bytes(content)
    with pytest.raises(InvalidBudget, match=rf"b\.json: .*{message}"):
        Budget.load(tmp_path / "b.json")


def test_the_shipped_schemas_are_those_of_the_models():
    for name, schema in schemas().items():
        jsonschema.Draft202012Validator.check_schema(schema)
        assert json.loads((FOLDER / name).read_text()) == schema, "run python -m scripts.write_schemas"


@pytest.mark.parametrize(("name", "parse"), [("budget.json", json.loads), ("budget.toml", tomllib.loads)])
def test_the_examples_load_and_meet_the_schema(name, parse):
    jsonschema.validate(parse((EXAMPLES / name).read_text()), SCHEMA)
    assert Budget.load(EXAMPLES / name).reserved_output >= 2000


def test_a_whole_number_may_have_a_point():
    assert Budget(reserved_output=8000.0, window=2e5).room("mine") == 192_000


def test_a_budget_is_frozen():
    with pytest.raises(pydantic.ValidationError):
        Budget(**DESIGN).window = 1


@pytest.mark.parametrize(
    ("keys", "model", "max_output", "room"),
    [
        ({"window": 50_000}, "claude-haiku-4-5", 100, 49_000),
        ({}, "claude-haiku-4-5", 8192, 191_808),
        ({}, "us.anthropic.claude-sonnet-4-5-20250929-v1:0", None, 199_000),
        ({}, "claude-opus-5-6", None, 999_000),
        ({"window": 5_000_000}, "gpt-4o", None, 127_000),
        ({}, "gpt-5.4-mini", 1000, 272_000),
        ({}, "openai/gpt-6.1-sol", None, 922_000),
        ({}, "models/gemini-3.5-flash", 65_536, 1_048_576),
        ({}, "gemini-4-argon", 1_000_000, 1_048_576 - 65_536),
        ({"window": 8192}, "my-own", 2000, 6192),
        ({"models": {"gpt-4o": {"window": 9000}}}, "gpt-4o", None, 8000),
        ({"models": {"prod": {"like": "gpt-5.4-mini"}}}, "prod", None, 272_000),
    ],
)
def test_the_room_is_the_least_of_its_limits(keys, model, max_output, room):
    assert Budget(reserved_output=1000, **keys).room(model, max_output) == room


def test_an_unknown_model_needs_a_window():
    with pytest.raises(InvalidBudget, match=r"'my-own' is not known\. Set `window`"):
        Budget(reserved_output=1).room("my-own")


def test_errors_share_a_base_and_cross_processes():
    error = pickle.loads(pickle.dumps(BudgetExceeded("system", 9, 5, "Shorten it.", "ceiling")))
    assert isinstance(error, ctxbudget.CtxBudgetError)
    assert (error.section, error.tokens, error.limit, error.remedy) == ("system", 9, 5, "Shorten it.")


def test_a_snapshots_entry_is_laid_over_the_undated_one():
    undated = {"reserved_output": 900, "budget": {"retrieval": 3000, "history": 2000}}
    budget = Budget(
        reserved_output=100, models={"gpt-4": undated, "gpt-4-0613": {"window": 8000, "budget": {"history": 1000}}}
    )
    assert budget.reserved_for("gpt-4-0613") == 900
    assert budget.ceilings_for("gpt-4-0613", 7100) == {"retrieval": 3000, "history": 1000}
