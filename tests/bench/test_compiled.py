"""The checks that the compiler's scenarios rely on."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from harness import compiling
from harness.scenarios import compiled
from harness.setup import REPOSITORY, BenchError, Setup

BUILD = Path(os.environ.get("FAR_BUILD", REPOSITORY / "build"))

pytestmark = pytest.mark.skipif(not shutil.which("clang++-19"), reason="needs clang++-19")


@pytest.fixture
def setup(tmp_path_factory):
    folder = tmp_path_factory.mktemp("b")
    return Setup(BUILD, folder, folder / "log", smoke=True)


@pytest.mark.parametrize(
    ("request_", "share", "complaint"),
    [("run 1001", 0.25, "differs"), ("run 1000", 2, "fetched nothing")],
)
def test_a_wrong_or_unpaged_run_gives_no_figure(setup, request_, share, complaint):
    work = compiled.EDGES.scaled(setup)
    native = compiled.run_native(setup, work, ["run 1000"])
    command = work.command(compiling.plain_build(setup, work.name))
    with pytest.raises(BenchError, match=complaint):
        compiled.run_paged(setup, command, [request_], native, int(native.heap * share))


def test_the_baseline_keeps_its_fastest_config(setup, monkeypatch):
    tried = []

    def run_paged(*arguments):
        tried.append(arguments[-1])
        return compiled.Paged({"": 2, "a": 1, "b": 3}[arguments[-1]], 1, None)

    monkeypatch.setattr(compiled, "run_paged", run_paged)
    work = replace(compiled.EDGES, configs=lambda _: {"quick": "a", "slow": "b"})
    for _ in range(2):
        assert compiled.run_baseline(setup, work, compiled.Native({}, {}, 0), 0)[0] == "quick"
    assert tried == ["", "a", "b", "a"]


def test_a_program_is_built_again_only_when_the_plugin_changes(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    driver, plugin = tmp_path / "bin" / "far-c++", tmp_path / "lib" / "far" / "far-cc.so"
    for file in (driver, plugin):
        file.parent.mkdir(parents=True)
        file.write_text("#!/bin/sh\n")
        file.chmod(0o755)
    setup = Setup(tmp_path, tmp_path, tmp_path / "log")
    first = compiling.far_build(setup, "edges")
    assert compiling.far_build(setup, "edges") == first
    plugin.write_text("another")
    assert compiling.far_build(setup, "edges") != first
    assert setup.log.read_text().count("edges.cpp") == 2
