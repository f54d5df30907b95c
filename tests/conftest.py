import functools
import gc
import json
import os
import shutil

import pytest
import redis
from hypothesis import HealthCheck, settings

from ctxbudget import Budget
from ctxbudget.cli import main
from scripts import recordings
from tests.support.dialects import DIALECTS
from tests.support.scale import sized
from tests.support.servers import free_port, serving

settings.register_profile(
    "quick",
    max_examples=sized(40, 100),
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile("thorough", settings.get_profile("quick"), derandomize=False, max_examples=3000)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


def pytest_collection_finish():
    """The SDKs and frameworks are millions of objects, which each full garbage collection would walk again."""
    gc.freeze()


def room(tokens, **keys):
    """A budget with exactly this much room."""
    return Budget(window=tokens + 100, reserved_output=100, **keys)


@pytest.fixture(params=DIALECTS, ids=repr)
def dialect(request):
    return request.param


@pytest.fixture
def run(capsys):
    """Runs a command, and gives its output: parsed, if it was asked for JSON."""

    def command(*arguments, status=0):
        assert main(list(map(str, arguments))) == status
        out, err = capsys.readouterr()
        return json.loads(out) if "--json" in arguments else out + err

    return command


@pytest.fixture
def log(tmp_path):
    return tmp_path / "calls.jsonl"


@functools.cache
def recorded(name):
    if not recordings.FOLDER.is_dir():
        pytest.skip("the recorded provider traffic is not in this repository; CTXBUDGET_RECORDINGS names its folder")
    loaded = recordings.load(name)
    gc.freeze()
    return loaded


@pytest.fixture
def redis_server(tmp_path):
    if not shutil.which("redis-server"):
        pytest.skip("redis-server is not installed")
    port = free_port()
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", "", "--dir", tmp_path]
    with redis.Redis("127.0.0.1", port) as client, serving(command, client.ping) as process:
        yield f"redis://127.0.0.1:{port}/0", client, process
