import pytest
from harness import Far


@pytest.fixture
def far(tmp_path):
    with Far.open(tmp_path) as driver:
        yield driver
