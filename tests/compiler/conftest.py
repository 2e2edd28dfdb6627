"""Lends these tests the modules of tests/system, such as `harness` and `cluster`."""

import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).resolve().parents[1] / "system"))
pytest.register_assert_rewrite("harness")

from harness import Far  # noqa: E402


@pytest.fixture
def far(tmp_path):
    """Runs commands in `tmp_path`: far.run(...), far.plain(...), far.node(), far.fard()."""
    with Far.open(tmp_path) as driver:
        yield driver
