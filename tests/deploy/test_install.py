"""far, installed outside the checkout: by cmake, from its packages, and from a clone."""

import json
import os
import re
import shlex
import shutil
import zlib
from pathlib import Path

import pytest
from harness import BUILD, MIB, ROOT, Run, program, read_line
from tools import attempt, output_of, packages, prepared

# It proves that its pages have left, says "ready", and checks them once its input has ended.
READER = [program("compat"), "8M", "daemon/read_after_a_pause"]
PROGRAMS = ["far", "fard", "far-memnode"]
FLAG = r"(?<![\w-])--[a-z][-a-z]*"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("prefix")
    output_of("cmake", "--install", BUILD, "--prefix", prefix)
    return prefix


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    root = tmp_path_factory.mktemp("root")
    for package in packages().values():
        output_of("dpkg-deb", "--extract", package, root)
    return root / "usr"


@pytest.fixture(scope="module")
def clone():
    """Always at one path for this checkout, since paths are in the keys of the compiler's cache."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = cache / f"far/clone-{zlib.crc32(bytes(ROOT)):08x}"
    shutil.rmtree(folder, ignore_errors=True)
    output_of("git", "clone", ROOT.as_uri(), folder)
    # With LLVM out of sight, since the rest of far must build without it.
    hidden = ["-DFAR_LLVM_CONFIG=", "-DFAR_CLANG=", "-DFAR_CLANGXX="]
    usual = ["-GNinja", "-DFAR_TESTS=OFF", "-DFAR_BATCHES=ON"]
    said = output_of("cmake", "-S", folder, "-B", folder / "build", *usual, *hidden)
    assert "far-cc is left out" in said
    output_of(folder / "scripts/build")
    yield folder
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def from_clone(clone, tmp_path_factory):
    """Moved after its install, so that it can know neither its prefix nor its build folder."""
    home = tmp_path_factory.mktemp("home")
    output_of("cmake", "--install", clone / "build", "--prefix", home / "first")
    return (home / "first").rename(home / "second")


@pytest.fixture(params=["installed", "unpacked", "from_clone"])
def prefix(request):
    return request.getfixturevalue(request.param)


def test_far_run_pages_a_program_with_the_library_of_its_own_prefix(far, prefix):
    stats = far.directory / "stats.json"
    flags = ["--local", "8M", "--min-heap", "0", "--stats", stats]
    script = 'echo "$LD_PRELOAD"; exec "$@"'
    run = far.plain([prefix / "bin/far", "run", *flags, "--", "sh", "-c", script, "sh", *READER])
    assert run.stdout == f"{prefix}/lib/libfar.so\nready\npassed\n"
    Run(0, "", "", json.loads(stats.read_text())).assert_paged(4 * MIB)


def test_far_runahead_is_beside_fard_and_works(prefix):
    assert output_of(prefix / "bin/far-runahead", "--check") == ""


def test_a_bare_preload_pages_a_program(far, prefix):
    def start(name, *flags):
        return read_line(far.start([prefix / "bin" / name, *flags, "--ready-fd", 1]).stdout)

    node = start("far-memnode", "--listen", "127.0.0.1:0", "--capacity", "1G")
    socket = start("fard", "--socket", "fard.sock", "--state-dir", "state", "--memnode", node)
    library = {"LD_PRELOAD": "libfar.so", "LD_LIBRARY_PATH": prefix / "lib"}
    job = {"FAR_SOCKET": socket, "FAR_LOCAL": "8M", "FAR_MIN_HEAP": 0}
    run = far.plain(READER, env=library | job)
    assert (run.stdout, run.stderr) == ("ready\npassed\n", "")


def test_the_tests_build_with_catch2_3(clone):
    catch = prepared("FAR_DEPLOY_TOOLS") / "lib/cmake/Catch2"
    # That Catch2 needs a newer libstdc++ than the compiler's, and finds it beside itself when run.
    flags = [f"-DCatch2_DIR={catch}", "-DCMAKE_EXE_LINKER_FLAGS=-Wl,--allow-shlib-undefined"]
    output_of("cmake", "-S", clone, "-B", clone / "build", "-DFAR_TESTS=ON", *flags)
    output_of("cmake", "--build", clone / "build", "--target", "base_test")
    assert "All tests passed" in output_of(clone / "build/bin/base_test")
    assert re.search(r"version: +3\.", output_of(clone / "build/bin/base_test", "--libidentify"))
    # The others are only parsed, which finds as much in half the time.
    cached = os.environ | {"CCACHE_BASEDIR": str(clone), "CCACHE_NOHASHDIR": "1"}
    units = json.loads((clone / "build/compile_commands.json").read_text())
    commands = [unit["command"] for unit in units if str(catch.parents[2]) in unit["command"]]
    assert len(commands) > 10
    for command in commands:
        output_of("ccache", *shlex.split(command), "-fsyntax-only", cwd=clone / "build", env=cached)


def test_a_second_install_keeps_the_operators_settings(installed):
    config = installed / "etc/far/fard.conf"
    config.write_text("MEMNODES=mine:1\n")
    output_of("cmake", "--install", BUILD, "--prefix", installed)
    assert config.read_text() == "MEMNODES=mine:1\n"


@pytest.mark.parametrize("name", ["fard", "far-memnode"])
def test_units_name_their_own_prefix_and_are_well_sandboxed(installed, name):
    unit = installed / f"lib/systemd/system/{name}.service"
    assert f"ExecStart={installed}/bin/{name} " in unit.read_text()
    assert f"EnvironmentFile={installed}/etc/far/" in unit.read_text()
    verdict = attempt("systemd-analyze", "verify", "--man=no", unit)
    assert (verdict.returncode, verdict.stderr) == (0, "")
    output_of("systemd-analyze", "security", "--offline=true", "--threshold=35", unit)


def test_the_library_needs_only_the_glibc_that_the_docs_state(unpacked):
    symbols = output_of("objdump", "-T", unpacked / "lib/libfar.so")
    newest = max(int(minor) for minor in re.findall(r"GLIBC_2\.(\d+)", symbols))
    for page in ("docs/operations.md", "deploy/examples/pod.yaml"):
        assert f"glibc 2.{newest} or later" in (ROOT / page).read_text()
    depends = output_of("dpkg-deb", "--field", packages()["libfar"], "Depends")
    assert depends.strip() == f"libc6 (>= 2.{newest})"


@pytest.mark.parametrize("name", ["far-cc", "far-c++"])
def test_the_compilers_package_needs_only_clang_and_uses_its_own_plugin(tmp_path, name):
    package = packages()["far-cc"]
    depends = output_of("dpkg-deb", "--field", package, "Depends")
    assert "clang-19" in depends and "far" not in depends
    output_of("dpkg-deb", "--extract", package, tmp_path)
    words = [tmp_path / "usr/bin" / name, "-v", "-O2", "-xc", "-c", "-", "-o", tmp_path / "out.o"]
    run = attempt(*words, input="int main(void) { return 0; }")
    assert run.returncode == 0, run.stderr
    assert f"-fpass-plugin={tmp_path}/usr/lib/far/far-cc.so" in run.stderr
    page = attempt("man", "--warnings", "-M", tmp_path / "usr/share/man", name)
    assert (page.returncode, page.stderr) == (0, "")
    assert {"--far-report", "--far-profile"} <= set(re.findall(FLAG, page.stdout))


def help_of(prefix, *command):
    return output_of(prefix / "bin" / command[0], *command[1:], "--help")


def subcommands(prefix, *command):
    return re.findall(r"^  (\w+)", help_of(prefix, *command).partition("Subcommands:")[2], re.M)


def commands_below(prefix, *command):
    for word in subcommands(prefix, *command):
        yield (*command, word)
        yield from commands_below(prefix, *command, word)


def flags_of(prefix, *command):
    return set(re.findall(rf"^  (?:-h,)?({FLAG})", help_of(prefix, *command), re.M))


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_man_page_has_every_subcommand_and_flag(unpacked, name):
    run = attempt("man", "--warnings", "-M", unpacked / "share/man", name, env={"MANWIDTH": "200"})
    assert (run.returncode, run.stderr) == (0, "")
    assert flags_of(unpacked, name) <= set(re.findall(FLAG, run.stdout))
    for words in commands_below(unpacked, name):
        section = re.search(rf"^   {' '.join(words)}\n(.*?)^ {{0,3}}\S", run.stdout, re.M | re.S)
        assert flags_of(unpacked, *words) <= set(re.findall(FLAG, section[1]))


def completions(prefix, *words, **options):
    """What bash offers for the last of `words`."""
    script = """source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
        read -r _ _ _ _ handler _ < <(complete -p "$1")
        "$handler" "$1" "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[@]}" """
    file = prefix / "share/bash-completion/completions" / words[0]
    path = {"PATH": f"{prefix}/bin:/usr/bin:/bin"}
    return set(
        output_of(shutil.which("bash"), "-c", script, file, *words, env=path, **options).split()
    )


@pytest.mark.parametrize("name", PROGRAMS)
def test_bash_completes_every_subcommand_and_flag(unpacked, name):
    words = subcommands(unpacked, name)
    assert name != "far" or {"run", "status", "top", "set", "doctor"} <= set(words)
    assert completions(unpacked, name, "") == flags_of(unpacked, name) | set(words)
    for command in commands_below(unpacked, name):
        assert completions(unpacked, *command, "--") == flags_of(unpacked, *command)


def test_bash_completes_choices_and_files(unpacked, tmp_path):
    (tmp_path / "far.toml").touch()
    assert completions(unpacked, "fard", "--transport", "") == {"auto", "rdma", "tcp"}
    assert completions(unpacked, "far", "run", "--config", "f", cwd=tmp_path) == {"far.toml"}
    assert completions(unpacked, "far", "share", "put", "name", "f", cwd=tmp_path) == {"far.toml"}
    assert completions(unpacked, "far", "run", "--local", "") == set()
