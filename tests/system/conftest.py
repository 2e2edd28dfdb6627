import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness", "gather", "rows")

from cluster import Node  # noqa: E402
from harness import Far  # noqa: E402
from users import publish_programs  # noqa: E402


@pytest.fixture
def far(tmp_path):
    """Runs commands in `tmp_path`: far.run(...), far.plain(...), far.node(), far.fard()."""
    # Short, because a socket's path is, and open to tests that run as another user.
    with tempfile.TemporaryDirectory(prefix="far-test-", dir="/dev/shm") as state:
        Path(state).chmod(0o755)
        driver = Far(tmp_path, Path(state))
        yield driver
        driver.close()


@pytest.fixture(scope="module")
def public():
    """A copy of the programs that any user can run, wherever the build is."""
    with tempfile.TemporaryDirectory() as name:
        publish_programs(Path(name))
        yield Path(name)


@pytest.fixture
def relayed(far):
    node = Node(far, relayed=True)
    yield node
    node.relay.close()
