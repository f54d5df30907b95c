"""The largest cases run at a smaller size, unless CTXBUDGET_FULL_SIZE is set, as `.ci/release` does."""

import os


def sized(quick, full):
    return full if os.environ.get("CTXBUDGET_FULL_SIZE") else quick
