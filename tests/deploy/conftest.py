"""scripts/test-deploy runs these tests, after fetching the tools that they need."""


import pytest

pytest.register_assert_rewrite("harness", "tools")

from harness import Far  # noqa: E402


@pytest.fixture
def far(tmp_path):
    with Far.open(tmp_path) as driver:
        yield driver
