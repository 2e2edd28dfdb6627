import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness", "gather", "regions", "rows")

from cluster import Node  # noqa: E402
from harness import Far  # noqa: E402
from users import publish_programs  # noqa: E402


@pytest.fixture
def far(tmp_path):
    """Runs commands in `tmp_path`: far.run(...), far.plain(...), far.node(), far.fard()."""
    with Far.open(tmp_path) as driver:
        yield driver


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
