"""Where the test data is, and what becomes of a test when something that it needs is absent."""

import os
from pathlib import Path

import pytest


def unavailable(reason):
    """Skip the test, or fail it under CI=true, where a skip would hide that nothing was checked."""
    __tracebackhide__ = True
    if os.environ.get("CI", "").lower() in ("true", "1"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def data_folder():
    return Path(os.environ.get("TRTX_TEST_DATA") or Path(__file__).parents[2] / "shared/data")
