import functools
import os

import pytest
from hypothesis import HealthCheck, settings

from ctxbudget import Budget
from scripts import recordings
from tests.support.dialects import DIALECTS

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("thorough", settings.get_profile("quick"), derandomize=False, max_examples=3000)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


def room(tokens, **keys):
    """A budget with exactly this much room."""
    return Budget(window=tokens + 100, reserved_output=100, **keys)


@pytest.fixture(params=DIALECTS, ids=repr)
def dialect(request):
    return request.param


@functools.cache
def recorded(name):
    if not recordings.FOLDER.is_dir():
        pytest.skip("the recorded provider traffic is not in this repository; CTXBUDGET_RECORDINGS names its folder")
    return recordings.load(name)
