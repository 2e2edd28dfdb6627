"""Programs page under AlmaLinux 9's glibc 2.34. scripts/test-libraries fetches it."""

import os
import subprocess
from pathlib import Path

import pytest
from harness import MIB

HERE = Path(__file__).parent
SITES = """
[[section]]
name = "library"
size = "4M"
match = { site = "libtable", min_size = "8M" }

[[section]]
name = "function"
size = "4M"
match = { site = "load_own", min_size = "8M" }
"""


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    root = os.environ["FAR_OLD_GLIBC"]
    folder = tmp_path_factory.mktemp("programs")
    program, library = folder / "old_glibc", folder / "libtable.so"
    gcc = ["gcc", f"--sysroot={root}", f"-B{root}/usr/lib64", f"-L{root}/lib64"]
    loader = f"-Wl,--dynamic-linker={root}/lib64/ld-linux-x86-64.so.2,-rpath,{root}/lib64"
    subprocess.run([*gcc, loader, HERE / "old_glibc.c", "-o", program], check=True)
    subprocess.run([*gcc, "-shared", "-fPIC", HERE / "table.c", "-o", library], check=True)
    return [program, library]


def passing_run(far, command, **options):
    run = far.run(command, local="16M", flags=["--strict"], **options)
    assert run.stdout == "passed on 2.34\n"
    run.assert_paged(24 * MIB)
    return run


def test_a_program_pages(far, command):
    passing_run(far, command)


@pytest.mark.parametrize("how", [[], ["fork"]], ids=["alone", "forked with the list locked"])
def test_sites_are_found_in_the_executable_and_in_a_loaded_library(far, command, how):
    run = passing_run(far, command + how, config=SITES)
    for name in ("library", "function"):
        assert run.section(name)["written_bytes"] >= 16 * MIB
