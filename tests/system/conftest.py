import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness")

from cluster import Node  # noqa: E402
from harness import Far  # noqa: E402


@pytest.fixture
def far(tmp_path):
    """Runs commands in `tmp_path`: far.run(...), far.plain(...), far.node(), far.fard()."""
    # Short, because a socket's path is, and open to tests that run as another user.
    with tempfile.TemporaryDirectory(prefix="far-test-", dir="/dev/shm") as state:
        Path(state).chmod(0o755)
        driver = Far(tmp_path, Path(state))
        yield driver
        driver.close()


@pytest.fixture
def relayed(far):
    node = Node(far, relayed=True)
    yield node
    node.relay.close()
