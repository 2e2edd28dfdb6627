"""Interpreters and generated inputs, made once and shared by every checkout."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from .child import Command, clean_environment
from .setup import REPOSITORY, BenchError, Setup

REQUIREMENTS = REPOSITORY / "bench" / "requirements.txt"
# PyPI's build of PyTorch brings gigabytes of CUDA.
TORCH = ["python=3.12", "pytorch-cpu=2.13", "transformers=5.17"]


def cached(name: str, recipe: str, make: Callable[[Path], None]) -> Path:
    """A folder that `make` has filled. Another recipe gets another folder."""
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "far" / "bench"
    root.mkdir(parents=True, exist_ok=True)
    folder = root / f"{name}-{hashlib.sha256(recipe.encode()).hexdigest()[:12]}"
    # A venv cannot be renamed, so a file says that the folder is whole.
    whole = Path(f"{folder}.whole")
    with Path(f"{folder}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (whole.exists() and folder.exists()):
            print(f"Making {folder}", file=sys.stderr)
            whole.unlink(missing_ok=True)
            shutil.rmtree(folder, ignore_errors=True)
            make(folder)
            whole.touch()
    return folder


def prepare(setup: Setup, command: Command, text: str = "") -> None:
    """Runs outside the slow link's namespace, since it may download."""
    with setup.log.open("a") as log:
        print("$", *command, file=log, flush=True)
        done = subprocess.run(
            command, input=text.encode(), stdout=log, stderr=log, env=clean_environment(), cwd="/"
        )
    if done.returncode:
        said = setup.log.read_text(errors="replace").strip().rpartition("\n")[2]
        raise BenchError(f"{Path(command[0]).name} ended with status {done.returncode}: {said}")


def packaged_python(setup: Setup) -> Path:
    """An interpreter with bench/requirements.txt."""

    def make(folder: Path) -> None:
        prepare(setup, [sys.executable, "-m", "venv", folder])
        prepare(setup, [folder / "bin" / "pip", "install", "--quiet", "-r", REQUIREMENTS])

    return cached("venv", sys.version + REQUIREMENTS.read_text(), make) / "bin" / "python"


def torch_python(setup: Setup) -> Path:
    def make(folder: Path) -> None:
        if not shutil.which("micromamba"):
            raise BenchError("install micromamba, or give a --python with torch and transformers")
        create = ["micromamba", "create", "--quiet", "--yes", f"--prefix={folder}"]
        prepare(setup, [*create, "--override-channels", "--channel=conda-forge", *TORCH])

    return Path(setup.python or cached("torch", " ".join(TORCH), make) / "bin" / "python")
