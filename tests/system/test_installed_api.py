"""Programs that are built against an installed far.h, in the ways that docs/api.md gives."""

import re
import shlex
import subprocess

import pytest
from harness import BUILD, MIB, ROOT

EXAMPLE = ROOT / "deploy/examples/hints"
STRICT = ["-O1", "-Wall", "-Wextra", "-Wpedantic", "-Werror"]
TABLE = '[[section]]\nname = "table"\nsize = "16M"\nprefetch = "none"\n'
SUM = f"{sum((n * n * 2654435761 >> 8) % (1 << 18) for n in range(64 * 256))}\n"
USES_A_TABLE = """
#include <far.h>

int main() {
  far::table<double> table("table", 100);
  const short indexes[] = {7, 99, 7};
  double rows[] = {1, 2, 3};
  return table.scatter(indexes, 3, rows) || table.prefetch(indexes, 3) ||
         table.gather(indexes, 2, rows) || rows[0] != 3 || table.data()[99] != 2;
}
"""


def output_of(*command):
    return subprocess.check_output(command, text=True)


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Moved after its install, so that no file in it can rely on where it was put."""
    home = tmp_path_factory.mktemp("home")
    output_of("cmake", "--install", BUILD, "--component", "libfar", "--prefix", home / "first")
    return (home / "first").rename(home / "second")


@pytest.fixture(scope="module")
def flags(prefix):
    found = output_of("pkg-config", "--cflags", "--libs", prefix / "lib/pkgconfig/far.pc")
    return [*shlex.split(found), f"-Wl,-rpath,{prefix}/lib"]


@pytest.fixture(scope="module")
def by_pkg_config(flags, tmp_path_factory):
    built = tmp_path_factory.mktemp("pkg-config") / "lookups"
    output_of("cc", "-std=c99", *STRICT, EXAMPLE / "lookups.c", *flags, "-o", built)
    return built


@pytest.fixture(scope="module")
def by_cmake(prefix, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cmake")
    output_of("cmake", "-S", EXAMPLE, "-B", folder, "-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}")
    output_of("cmake", "--build", folder)
    return folder / "lookups"


@pytest.fixture(scope="module")
def through_a_library(flags, tmp_path_factory):
    """The loader then puts libfar.so after libc."""
    folder = tmp_path_factory.mktemp("library")
    library = folder / "liblookups.so"
    output_of("cc", "-shared", "-fPIC", EXAMPLE / "lookups.c", *flags, "-o", library)
    output_of("cc", library, "-o", folder / "lookups")
    return folder / "lookups"


@pytest.mark.parametrize("way", ["by_pkg_config", "by_cmake", "through_a_library"])
def test_the_example_pages_in_its_section_by_its_hints(far, request, way):
    run = far.run([request.getfixturevalue(way)], config=TABLE)
    assert run.stdout == SUM
    assert run.section("table")["written_bytes"] > 32 * MIB
    assert run.section("table")["prefetched_bytes"] > 0


def test_the_example_runs_without_a_daemon(far, prefix, by_pkg_config):
    assert f"libfar.so => {prefix}/lib/libfar.so" in output_of("ldd", by_pkg_config)
    run = far.plain([by_pkg_config])
    assert run.stdout == SUM
    assert run.stderr.endswith("lookups runs in local memory\n") and run.stderr.count("\n") == 1


def test_a_library_that_links_libfar_runs_locally_and_says_why(far, through_a_library):
    run = far.plain([through_a_library])
    assert run.stdout == SUM and "libfar.so is loaded after libc" in run.stderr


def test_the_header_and_its_table_are_cxx17_too_without_exceptions_or_rtti(far, flags):
    source, built = far.directory / "table.cpp", far.directory / "table"
    source.write_text(USES_A_TABLE)
    lean = ["-std=c++17", "-fno-exceptions", "-fno-rtti"]
    output_of("c++", *STRICT, *lean, source, *flags, "-o", built)
    far.plain([built])


def test_the_library_exports_all_of_the_header_and_nothing_of_its_own(prefix):
    listed = output_of("nm", "--dynamic", "--defined-only", "-j", prefix / "lib/libfar.so").split()
    libc = output_of("cc", "-print-file-name=libc.so.6").strip()
    in_libc = output_of("nm", "--dynamic", "--defined-only", "-j", libc).split()
    declared = re.findall(r"^\w+\*? (far_\w+)\(", (prefix / "include/far.h").read_text(), re.M)
    own = set(listed) - {name.partition("@")[0] for name in in_libc}
    # C23's, which Debian's libc lacks.
    own -= {"free_sized", "free_aligned_sized"}
    since = dict.fromkeys(declared, 1) | {"far_gather": 2, "far_scatter": 2}
    since |= {name: 3 for name in declared if name.startswith("far_share_")}
    api = {"FAR_1", "FAR_2", "FAR_3", *(f"{name}@@FAR_{since[name]}" for name in declared)}
    compiled = {"FAR_LOOPS", "far_loops_1@@FAR_LOOPS", "far_offload_1@@FAR_LOOPS"}
    # The last is for the loader: see preload/restart.cpp.
    assert own == api | compiled | {"far_early"}
