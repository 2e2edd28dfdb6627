"""pip installs the package as docs/python.md says, and that page's first example runs."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from harness.child import clean_environment
from harness.setup import REPOSITORY

BUILD = Path(os.environ.get("FAR_BUILD", REPOSITORY / "build")).resolve()
MANUAL = (REPOSITORY / "docs" / "python.md").read_text()

pytestmark = pytest.mark.skipif(
    "FAR_TEST_SLOWDOWN" in os.environ, reason="the emulated guest has no network, which pip needs"
)


def first_block(language):
    return re.search(rf"^```{language}\n(.*?)^```", MANUAL, re.M | re.S)[1]


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A repository of its own, so that what is not yet committed is tested too."""
    folder = tmp_path_factory.mktemp("checkout")
    shutil.copytree(REPOSITORY / "python", folder / "python")
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.org"]
    shutil.copy(REPOSITORY / ".gitignore", folder)
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "The package"]):
        subprocess.run([*git, *words], check=True)
    return folder


@pytest.mark.parametrize("source", ["{}/python", "git+file://{}#subdirectory=python"])
def test_an_installed_package_is_typed_and_runs_the_example(checkout, tmp_path, source):
    venv = tmp_path / "venv"
    # The system's NumPy saves a download.
    subprocess.run([sys.executable, "-m", "venv", "--system-site-packages", venv], check=True)
    subprocess.run([venv / "bin/pip", "install", "--quiet", source.format(checkout)], check=True)
    (package,) = venv.glob("lib/*/site-packages/far")
    assert (package / "py.typed").exists() and (package / "torch" / "__init__.py").exists()

    (tmp_path / "example.py").write_text(first_block("python"))
    (tmp_path / "far.toml").write_text(first_block("toml"))
    example = [venv / "bin/python", "-I", "example.py"]
    environment = clean_environment() | {"FAR_SOCKET": str(tmp_path / "absent.sock")}
    plain = subprocess.check_output(example, cwd=tmp_path, env=environment)
    flags = ["--local=128M", "--config=far.toml", "--spill-dir=.", "--stats=stats.json"]
    in_far = [BUILD / "bin/far", "run", *flags, "--", *example]
    assert subprocess.check_output(in_far, cwd=tmp_path, env=environment) == plain
    sections = json.loads((tmp_path / "stats.json").read_text())["sections"]
    (rows,) = (section for section in sections if section["name"] == "rows")
    assert rows["written_bytes"] and rows["fetched_bytes"]
