"""scripts/suite and scripts/tidy skip only what has passed with the same inputs."""

import json
import shutil
import sys

import pytest
from harness import ROOT


class Checkout:
    """A repository with the two scripts, and a cache of its own."""

    def __init__(self, far):
        self._far = far
        self.root = far.directory / "checkout"
        for folder in "scripts", "build", "tests/a":
            (self.root / folder).mkdir(parents=True)
        for script in "suite", "tidy":
            shutil.copy(ROOT / "scripts" / script, self.root / "scripts")
        self.write(".gitignore", "build\n")
        self.write("build/CMakeCache.txt", "FAR_SANITIZE:STRING=\n")
        self.write("tests/a/test_one.py", "'test_two.py'")
        far.plain(["git", "init", self.root])

    def write(self, name, text):
        (self.root / name).write_text(text)

    def run(self, script, *words, **variables):
        variables["XDG_CACHE_HOME"] = self._far.directory / "cache"
        command = [self.root / "scripts" / script, *words]
        return self._far.plain(command, cwd=self.root, env=variables, check=False)

    def digest(self):
        return self.run("suite", "--digest").stdout.strip()

    def status_in_ci(self):
        return self.status(FAR_DIGEST=self.digest())

    def status_of_program(self, program):
        return self.run("suite", "unit", program, FAR_DIGEST=self.digest()).returncode

    def status(self, **variables):
        command = [sys.executable, self.root / "tests/a/test_one.py"]
        return self.run("suite", "one", *command, **variables).returncode


@pytest.fixture
def checkout(far):
    return Checkout(far)


def test_a_pass_is_skipped_in_ci_only_and_in_any_folder(checkout):
    assert [checkout.status_in_ci(), checkout.status_in_ci(), checkout.status()] == [0, 77, 0]
    checkout.root = checkout.root.rename(checkout.root.with_name("moved"))
    checkout.write("tests/a/test_other.py", "")
    checkout.write("notes.md", "")
    assert checkout.status_in_ci() == 77
    times = (checkout.root / "build/times").read_text().splitlines()
    assert [line.split()[2] for line in times] == ["passed", "skipped", "passed", "skipped"]


@pytest.mark.parametrize(
    "name", ["product.h", "tests/a/test_one.py", "tests/a/test_two.py", "build/CMakeCache.txt"]
)
def test_a_changed_input_runs_the_suite_again(checkout, name):
    assert checkout.status_in_ci() == 0
    checkout.write(name, "FAR_CHANGED = 1")
    assert checkout.status_in_ci() == 0


def test_a_test_program_runs_again_only_if_it_or_a_program_that_it_runs_changes(checkout):
    program, server = checkout.root / "build/unit_test", checkout.root / "build/server"
    program.write_text(f"#!/bin/sh\n# {server}\n")
    program.chmod(0o755)
    server.write_text("one")
    assert checkout.status_of_program(program) == 0
    checkout.write("unrelated.cpp", "")
    assert checkout.status_of_program(program) == 77
    for name in "build/server", "build/unit_test", "scripts/in-guest":
        checkout.write(name, "#!/bin/sh\n")
        assert [checkout.status_of_program(program) for _ in range(2)] == [0, 77]


def test_a_test_program_runs_again_if_a_library_that_it_links_changes(far, checkout):
    build = checkout.root / "build"
    program = build / "unit_test"

    def build_library(status):
        checkout.write("build/part.c", f"int part(void) {{ return {status}; }}")
        far.plain(["cc", "-shared", "-fPIC", "-o", "libpart.so", "part.c"], cwd=build)

    build_library(0)
    checkout.write("build/main.c", "int part(void); int main(void) { return part(); }")
    far.plain(["cc", "-o", program, "main.c", "-L.", "-lpart", f"-Wl,-rpath,{build}"], cwd=build)
    assert [checkout.status_of_program(program) for _ in range(2)] == [0, 77]
    build_library(1)
    assert checkout.status_of_program(program) == 1


@pytest.mark.parametrize(
    ("text", "status"),
    [("exit(77)", 1), ("'docs'", 0), ("open('product.h', 'w')", 0)],
    ids=["a failure", "a reader of the manual", "a run during an edit"],
)
def test_these_are_never_remembered(checkout, text, status):
    checkout.write("tests/a/test_one.py", text)
    assert checkout.status_in_ci() == status
    (checkout.root / "product.h").unlink(missing_ok=True)
    assert checkout.status_in_ci() == status


def test_tidy_checks_a_file_again_when_a_header_that_it_reaches_changes(checkout):
    source = checkout.root / "tests/a/main.cpp"
    source.write_text('#include "outer.h"\n')
    checkout.write("outer.h", '#include "inner.h"\n')
    checkout.write("inner.h", "")
    unit = {"file": str(source), "command": f"c++ -I{checkout.root} -o main.o"}
    checkout.write("build/compile_commands.json", json.dumps([unit]))

    def status(verdict):
        return checkout.run("tidy", "build", source, CLANG_TIDY=tool, VERDICT=verdict).returncode

    tool = checkout.root / "tool"
    tool.write_text("#!/bin/sh\nexit $VERDICT\n")
    tool.chmod(0o755)
    assert [status(1), status(1), status(0), status(1)] == [1, 1, 0, 0]
    checkout.write("inner.h", "int changed;\n")
    assert status(1) == 1
