"""Builds the programs of bench/compiled, with plain Clang and with far-c++."""

import hashlib
import resource
import shutil
from pathlib import Path

from .cache import cached, prepare
from .child import Command
from .setup import REPOSITORY, BenchError, Setup

SOURCES = REPOSITORY / "bench" / "compiled"
HEADERS = [
    SOURCES / "program.h",
    REPOSITORY / "bench" / "kit" / "random.h",
    REPOSITORY / "preload/include/far.h",
]


def clang(name: str = "clang++-19") -> Path:
    if path := shutil.which(name):
        return Path(path)
    raise BenchError(f"{name} is not installed; see scripts/packages")


def arguments_for(name: str) -> list[str]:
    """The same for both compilers."""
    optimise = ["-O3", "-march=native", "-ffast-math"] if name == "gpt2" else ["-O2"]
    return ["-std=c++20", *optimise, str(SOURCES / f"{name}.cpp")]


def built(setup: Setup, name: str, compiler: Path, parts: list[Path]) -> Path:
    """`parts` are the other files that decide what `compiler` makes."""
    command = [str(compiler), *arguments_for(name)]
    files = [SOURCES / f"{name}.cpp", *HEADERS, compiler, *parts]
    digests = [hashlib.sha256(file.read_bytes()).hexdigest() for file in files]

    def make(folder: Path) -> None:
        folder.mkdir()
        prepare(setup, [*command, "-o", folder / name])

    return cached(f"cc-{name}", " ".join(command + digests), make) / name


def plain_build(setup: Setup, name: str) -> Path:
    return built(setup, name, clang(), [])


def far_build(setup: Setup, name: str) -> Path:
    # The plugin and its runtime are among these.
    libraries = sorted(path for path in (setup.build / "lib" / "far").rglob("*") if path.is_file())
    return built(setup, name, setup.program("far-c++"), [clang(), *libraries])


def cpu_seconds_of(setup: Setup, command: Command) -> float:
    """With those of the processes that it waited for, as a driver does for its compiler."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    prepare(setup, command)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
