"""far-cc and far-c++ are Clang to everyone who calls them, but for their own flags."""

import json
import os
import re
import shlex
import shutil
import signal

import pytest
from harness import BUILD, ROOT, program, wait_until

PLUGIN = BUILD / "lib/far/far-cc.so"
SOURCES = {
    "main.c": "int twice(int);\nint main(void) { return twice(21); }\n",
    "twice.c": "int twice(int n) { return 2 * n; }\n",
    "inlined.c": "static int one(void) { return 1; }\nint main(void) { return one(); }\n",
    "wrong.c": "int main(void) { return absent; }\n",
    "empty.s": "",
    "empty.S": "",
    "flags.rsp": "-O2 -c 'twice.c'\n",
    "inner.rsp": "-cc1 -version\n",
    "remarks.rsp": '-O2 "-Rpass=in"line\n',
}


@pytest.fixture(autouse=True)
def sources(tmp_path):
    for name, text in SOURCES.items():
        (tmp_path / name).write_text(text)


def cc(far, words, **options):
    return far.plain([program("far-cc"), *shlex.split(words)], **options)


def clang(far, words, **options):
    return far.plain(["clang-19", *shlex.split(words)], **options)


def save_profile(far, functions, name="profile.json"):
    profile = json.loads((ROOT / "tests/tuning/old_profile.json").read_text())
    (far.directory / name).write_text(json.dumps(profile | {"functions": functions}))


def function(misses, share, *symbols):
    name = "named" if symbols else ""
    place = {"module": "program", "offset": 0, "function": name}
    return place | {"misses": misses, "share": share, "symbols": symbols}


def chosen(far, words="", **options):
    """What Clang, and so the plugin, finds in its environment. A linker inherits the same."""
    linker = far.directory / "linker"
    linker.write_text('#!/bin/sh\nprintf %s "${FAR_CC_FUNCTIONS-(unset)}"\n')
    linker.chmod(0o755)
    return cc(far, f"--ld-path={linker} -lm {words}", **options).stdout.splitlines()


@pytest.mark.parametrize(
    "words",
    [
        "",
        "--version",
        "-v",
        "-print-search-dirs",
        "-dumpmachine",
        "-Werror -E twice.c",
        "-Werror -M twice.c",
        "-Werror -c empty.s empty.S",
        "-Werror -shared -lm",
        "-Werror @flags.rsp",
        "-Werror -c -- twice.c",
        "-c -- --far-report",
        "-c twice.c -lm",
        "-c twice.c -o",
        "-c wrong.c",
        "-c absent.c",
        "--no-such-flag",
        "-cc1 -version",
        "@inner.rsp",
        "-Xlinker --far-report -shared",
        "-Werror -c twice.c --start-no-unused-arguments -Rpass=none -lm",
    ],
)
def test_output_and_status_are_clangs(far, words):
    assert cc(far, f"--far-report {words}", check=False) == clang(far, words, check=False)


def test_a_signal_ends_it_as_it_would_clang(far):
    process = far.start([program("far-cc"), "-x", "c", "-c", "-"])
    wait_until(lambda: "clang" in os.readlink(f"/proc/{process.pid}/exe"), "it has become Clang")
    process.send_signal(signal.SIGTERM)
    assert far.finish(process, check=False).returncode == -signal.SIGTERM


def test_the_plugin_is_found_from_the_drivers_real_place(far, tmp_path):
    (tmp_path / "moved/bin").mkdir(parents=True)
    (tmp_path / "cc").symlink_to(shutil.copy(program("far-cc"), tmp_path / "moved/bin"))
    plugin = tmp_path / "moved/lib/far/far-cc.so"
    command = ["./cc", "-O2", "-c", "twice.c"]
    assert f"{plugin} is missing" in far.plain(command, check=False).stderr
    plugin.parent.mkdir(parents=True)
    plugin.write_text("no library")
    assert f"unable to load plugin '{plugin}'" in far.plain(command, check=False).stderr
    shutil.copy(PLUGIN, plugin)
    far.plain(command)


@pytest.mark.parametrize("flags", ["", "-flto -O2"])
def test_nothing_is_added_at_link_time(far, flags):
    words = f"-### {flags} -shared -lm"
    assert cc(far, words) == clang(far, words)


def test_switched_off_it_is_plain_clang(far):
    words = "-### -c twice.c"
    assert str(PLUGIN) in cc(far, words).stderr
    off = cc(far, f"--far-report --far-profile absent {words}", env={"FAR_CC": "off"})
    assert off == clang(far, words)


def test_its_objects_link_with_gccs(far):
    cc(far, "-O2 -c twice.c")
    far.plain(["gcc", "main.c", "twice.o", "-o", "by-gcc"])
    far.plain(["gcc", "-c", "twice.c"])
    cc(far, "-O2 main.c twice.o -o by-far-cc")
    for name in ("./by-gcc", "./by-far-cc"):
        assert far.plain([name], check=False).returncode == 42


@pytest.mark.parametrize(
    "words, done, missed",
    [
        ("--far-report", "far-cc", "far-cc"),
        ("-Rpass=a --far-report -Rpass=b|c", "far-cc|b|c", "far-cc"),
        ("-Rpass-missed=a -Rpass --far-report", "far-cc|.*", "far-cc|a"),
        ("--far-report -Rpass=a -Rno-pass", "far-cc", "far-cc"),
        ("--far-report @remarks.rsp", "far-cc|inline", "far-cc"),
    ],
)
def test_the_report_joins_the_users_remarks(far, words, done, missed):
    inner = cc(far, f"-### -c twice.c {words}").stderr
    assert dict(re.findall(r'"-R(?:no-)?(pass|pass-missed)(?:=(.*?))?"', inner)) == {
        "pass": done,
        "pass-missed": missed,
    }


def test_the_users_remarks_still_appear(far):
    said = cc(far, "--far-report -O2 -Rpass=inline -c inlined.c").stderr
    assert "'one' inlined into 'main'" in said


@pytest.mark.parametrize(
    "words, env, cause",
    [
        ("--far-reprot", {}, "unknown flag --far-reprot; far's are --far-report"),
        ("--far-profile", {}, "--far-profile needs a file"),
        ("--far-profile=", {}, "--far-profile needs a file"),
        ("--far-profile absent", {}, "cannot read absent: No such file"),
        ("", {"FAR_CC_PROFILE": "twice.c"}, "twice.c is not a usable profile"),
        ("--far-profile untraced.json", {}, "that takes perf events"),
        ("--far-profile stripped.json", {}, "profile a build that is not stripped"),
        ("", {"FAR_CC": "0"}, 'FAR_CC is "0"; it must be "on" or "off"'),
    ],
)
def test_a_mistake_is_named(far, words, env, cause):
    save_profile(far, [function(9, 1)], "stripped.json")
    save_profile(far, [], "untraced.json")
    run = cc(far, f"-c twice.c {words}", env=env, check=False)
    assert run.returncode == 1
    assert run.stderr.startswith("far-cc: error: ") and cause in run.stderr
    assert not (far.directory / "twice.o").exists()


@pytest.mark.parametrize(
    "functions, expected",
    [
        ([function(n, n / 1000, f"f{n}") for n in range(1, 31)], ["f28", "f29", "f30"]),
        ([function(2, 0.02, "less"), function(3, 0.03, "most")], ["most"]),
        ([function(90, 0.9, "a"), function(5, 0.05, "b"), function(4, 0.04, "c")], ["a", "b"]),
        ([function(9, 1, "_Z1fi", "_Z1fl.cold")], ["_Z1fi", "_Z1fl", "_Z1fl.cold"]),
        ([function(99, 0.99), function(1, 0.01, "rare")], []),
    ],
)
def test_a_profile_chooses_the_functions_that_miss_most(far, functions, expected):
    save_profile(far, functions)
    assert chosen(far, "--far-profile profile.json") == expected


def test_the_flag_overrides_the_variable(far):
    save_profile(far, [function(1, 1, "by_flag")], "flag.json")
    save_profile(far, [function(1, 1, "by_variable")], "variable.json")
    env = {"FAR_CC_PROFILE": "variable.json"}
    assert chosen(far) == ["(unset)"]
    assert chosen(far, env=env) == ["by_variable"]
    assert chosen(far, "--far-profile=flag.json", env=env) == ["by_flag"]


@pytest.mark.parametrize(
    "words, compiles",
    [
        ("-c twice.c", True),
        ("@flags.rsp", True),
        ("-c -x c empty.s", True),
        ("--version", False),
        ("-MM twice.c", False),
        ("-shared -lm -o named.c", False),
    ],
)
def test_only_compiling_leaves_a_stamp(far, words, compiles):
    cc(far, words, env={"FAR_CC_STAMP": "stamp"})
    assert (far.directory / "stamp").exists() == compiles


PROJECTS = {
    "CMakeLists.txt": (
        "cmake_minimum_required(VERSION 3.25)\nproject(p C CXX)\n"
        "add_executable(p main.cpp twice.c)\n",
        "cmake -G Ninja -B out && ninja -j1 -C out",
        "The CXX compiler identification is Clang 19",
    ),
    "meson.build": (
        "project('p', 'c', 'cpp')\nexecutable('p', 'main.cpp', 'twice.c')\n",
        "meson setup out && ninja -j1 -C out",
        "far-c++ (clang 19",
    ),
    "configure.ac": (
        "AC_INIT([p], [1])\nAC_PROG_CC\nAC_PROG_CXX\nAC_CONFIG_FILES([Makefile])\nAC_OUTPUT\n",
        "autoconf && mkdir out && cd out && ../configure && make",
        "far-c++ accepts -g... yes",
    ),
}
MAKEFILE = """VPATH = @srcdir@
CC = @CC@
CXX = @CXX@
CFLAGS = @CFLAGS@
p: main.o twice.o
\t$(CXX) -o $@ $^
"""
THROWS = """extern "C" int twice(int);
int main() try { throw 21; } catch (int n) { return twice(n); }
"""


@pytest.mark.parametrize("name", PROJECTS)
def test_a_build_system_accepts_them(far, tmp_path, name):
    text, command, recognition = PROJECTS[name]
    (tmp_path / "main.c").unlink()
    for file, content in {name: text, "Makefile.in": MAKEFILE, "main.cpp": THROWS}.items():
        (tmp_path / file).write_text(content)
    env = {"CC": program("far-cc"), "CXX": program("far-c++"), "CFLAGS": "--far-report"}
    assert recognition in far.plain(["sh", "-c", command], env=env).stdout
    assert far.plain(["out/p"], check=False).returncode == 42
