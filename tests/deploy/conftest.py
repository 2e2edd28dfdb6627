"""scripts/test-deploy runs these tests, after fetching the tools that they need."""

import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness", "tools")

from harness import Far  # noqa: E402


@pytest.fixture
def far(tmp_path):
    with tempfile.TemporaryDirectory(prefix="far-test-", dir="/dev/shm") as state:
        driver = Far(tmp_path, Path(state))
        yield driver
        driver.close()
