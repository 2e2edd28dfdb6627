"""Runs the package's cases without far, with libfar.so alone or too old, and with a daemon."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from harness.cache import cached, prepare, torch_python
from harness.child import clean_environment
from harness.cluster import Cluster
from harness.setup import GIB, REPOSITORY, Setup

BUILD = Path(os.environ.get("FAR_BUILD", REPOSITORY / "build")).resolve()
LIBFAR = BUILD / "lib" / "libfar.so"
NUMPY_CASES = ["test_arrays.py", "test_rows.py"]
PYTEST = "pytest==8.4.2"
CONFIG = """
local = "1G"

[[section]]
name = "rows"
size = "16M"
line = "256"

[[section]]
name = "pages"
size = "8M"
prefetch = "none"
"""
# Goes before libfar.so, so that using a call of a later version is fatal.
VERSION_1 = """
int far_api_version(void) { return 1; }
int far_gather(void) { __builtin_trap(); }
int far_scatter(void) { __builtin_trap(); }
"""


@pytest.fixture
def setup(tmp_path_factory):
    folder = tmp_path_factory.mktemp("p")
    return Setup(BUILD, folder, folder / "log", smoke=True, fard_options=("--spin-us=0",))


@pytest.fixture(params=["numpy", "torch"])
def interpreter(request, setup):
    """The system's has the oldest NumPy that is supported, and the benchmark's a recent one."""
    if request.param == "numpy":
        return sys.executable, [], NUMPY_CASES
    if not shutil.which("micromamba"):
        pytest.skip("micromamba is missing, which installs PyTorch")
    if "FAR_TEST_SLOWDOWN" in os.environ:
        pytest.skip("the emulated guest has no network, from which to install PyTorch")
    python = torch_python(setup)
    install = [python, "-m", "pip", "install", "--quiet", PYTEST, "--target"]
    tools = cached("pytest", f"{python} {PYTEST}", lambda to: prepare(setup, [*install, to]))
    return python, [tools], [*NUMPY_CASES, "test_torch.py"]


def run_cases(setup, interpreter, name, prefix=(), **variables):
    python, paths, cases = interpreter
    variables |= {
        "TEST_ENVIRONMENT": name,
        "FAR_SOCKET": setup.scratch / "absent.sock",
        "FAR_TEST_SLOWDOWN": os.environ.get("FAR_TEST_SLOWDOWN", "1"),
        "PYTHONPATH": ":".join(map(str, [REPOSITORY / "python", *paths])),
        # Waiting threads would spin, on cores that other tests need.
        "OMP_WAIT_POLICY": "passive",
    }
    options = ["-q", "-p", "no:cacheprovider", f"--basetemp={setup.scratch / 'cases'}"]
    run = subprocess.run(
        [*prefix, python, "-B", "-m", "pytest", *options, *cases],
        cwd=Path(__file__).parent,
        env=clean_environment() | variables,
        stdout=subprocess.PIPE,
        text=True,
    )
    print(run.stdout)
    assert run.returncode == 0
    assert bool(re.search(r"\d+ skipped", run.stdout)) == (name != "daemon")


def test_without_far(setup, interpreter):
    run_cases(setup, interpreter, "plain")


def test_with_a_daemon(setup, interpreter):
    (config := setup.scratch / "far.toml").write_text(CONFIG)
    with Cluster(setup, GIB // 4) as cluster:
        flags = [f"--socket={cluster.socket}", f"--config={config}"]
        run_cases(setup, interpreter, "daemon", [setup.program("far"), "run", *flags, "--"])


@pytest.mark.parametrize("interpreter", ["numpy"], indirect=True)
def test_with_the_library_and_no_daemon(setup, interpreter):
    run_cases(setup, interpreter, "library", LD_PRELOAD=LIBFAR)


@pytest.mark.parametrize("interpreter", ["numpy"], indirect=True)
def test_with_a_library_that_cannot_gather(setup, interpreter):
    old = setup.scratch / "old.so"
    subprocess.run(["cc", "-shared", "-xc", "-", "-o", old], input=VERSION_1, text=True, check=True)
    run_cases(setup, interpreter, "old library", LD_PRELOAD=f"{old} {LIBFAR}")
