"""Mistakes are explained, start nothing, and harm nobody else."""

import random
import shutil
import socket
import tempfile
from pathlib import Path

import pytest
from harness import LIBFAR, MIB, PATIENCE, await_pause, paging, program
from users import message

NOBODY = {"user": 65534, "group": 65534, "extra_groups": [], "cwd": "/"}


def assert_refused(far, run, *explanations):
    assert run.returncode == 2
    for explanation in explanations:
        assert explanation in run.stderr
    assert "trial" not in run.stderr
    assert not (far.directory / "started").exists()


@pytest.mark.parametrize(
    ("flags", "explanation"),
    [
        (["--locl", "1G"], "unknown flag --locl; did you mean --local?"),
        (["--local", "12 parsecs"], '--local: "12 parsecs" is not a size'),
        (["--local", "96"], "below the smallest budget"),
        (["--transport", "rmda"], 'did you mean "rdma"?'),
        (["--memnode", "localhost"], "is not HOST:PORT"),
        (["--replicas", "0"], "from 1 to 4"),
        (["--name", "n" * 256], "up to 255 bytes"),
        (["--config", "absent.toml"], "absent.toml: No such file"),
        (["--config", "."], "Is a directory"),
        (["--config", "/dev/zero"], "up to 64 KiB"),
        (["--stats", "absent/stats.json"], "cannot write the stats to absent/stats.json"),
        (["--spill-dir", "absent"], "is not a directory"),
        (["--local", "1\x1b[2J"], r"1\x1b[2J"),
    ],
)
def test_a_wrong_flag_starts_nothing(far, flags, explanation):
    run = far.plain([program("far"), "run", *flags, "--", "touch", "started"], check=False)
    assert_refused(far, run, explanation)


def test_a_wrong_variable_is_named(far):
    run = far.run(["touch", "started"], local=None, env={"FAR_LOCAL": "much"}, check=False)
    assert_refused(far, run, 'FAR_LOCAL: "much" is not a size')


@pytest.mark.parametrize(
    ("program_name", "words", "explanation"),
    [
        ("far", ["rnu"], 'did you mean "run"?'),
        ("far", [], "a command is required"),
        ("far", ["run"], "no command to run"),
        ("far-memnode", ["--capacity", "1G"], "--listen HOST:PORT is required"),
        ("fard", ["--memnod", "x"], "did you mean --memnode?"),
    ],
)
def test_each_program_explains_its_command_line(far, program_name, words, explanation):
    assert_refused(far, far.plain([program(program_name), *words], check=False), explanation)
    assert far.plain([program(program_name), "--version"]).stdout.startswith(program_name + " ")
    assert "Usage:" in far.plain([program(program_name), "--help"]).stdout


@pytest.mark.parametrize(
    ("setting", "explanations"),
    [
        ('prefech = "none"', ["prefech", "prefetch"]),
        ('prefetch = "leep"', ["leep", "leap"]),
        ('line = "3000"', ["line", "power of two"]),
        ('size = "64M"', ["size", "32 MiB"]),
        ("line = = 4", []),
    ],
)
def test_a_wrong_config_names_the_file_line_and_key(far, setting, explanations):
    config = f'[[section]]\nname = "edges"\n{setting}\n'
    run = far.run(["touch", "started"], config=config, check=False)
    assert_refused(far, run, "config.toml:3", *explanations)


def test_a_config_as_people_type_it_works(far):
    config = '\ufefflocal = "0.5g"\r\n[[section]]\r\nname = "default"\r\nline = "64kib"\r\n'
    run = far.run(paging("new:32M fill"), local=None, config=config)
    assert run.stats["local_budget_bytes"] == 512 * MIB
    assert run.section("default")["line_bytes"] == 64 * 1024


def test_a_wrong_config_stops_a_bare_program_that_requires_far_memory(far):
    (far.directory / "far.toml").write_text('[[section]]\nname = "a"\nprefetch = "leep"\n')
    shim = far.shim(far.fard(), FAR_CONFIG="far.toml")
    run = far.plain(["touch", "started"], env=shim, check=False)
    assert run.returncode != 0
    assert "far.toml:3" in run.stderr
    assert not (far.directory / "started").exists()


def test_with_no_daemon_a_program_says_so_in_one_line_and_runs_locally(far):
    run = far.plain(paging("new:64M fill new:64M fill scan"), env={"LD_PRELOAD": LIBFAR})
    (line,) = run.stderr.splitlines()
    assert "absent.sock" in line
    assert "local memory" in line


def test_with_no_daemon_a_program_that_requires_one_does_not_start(far):
    run = far.plain(["touch", "started"], env={"LD_PRELOAD": LIBFAR, "FAR_REQUIRE": 1}, check=False)
    assert run.returncode != 0
    assert "absent.sock" in run.stderr
    assert not (far.directory / "started").exists()


@pytest.fixture
def public():
    """A copy of the programs that any user can run, wherever the build is."""
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        root.chmod(0o755)
        for folder in ("bin", "lib"):
            (root / folder).mkdir()
        for path in map(program, ("far", "fard", "paging")):
            shutil.copy(path, root / "bin")
        for path in (LIBFAR, LIBFAR.with_name("libpaging_plugin.so")):
            shutil.copy(path, root / "lib")
        yield root


def test_without_root_far_run_gives_the_administrators_step(far, public):
    run = far.plain([public / "bin/far", "run", "echo", "started"], check=False, **NOBODY)
    assert (run.returncode, run.stdout) == (125, "")
    assert "needs root" in run.stderr
    assert "usermod -aG far nobody" in run.stderr
    assert f"{public}/bin/fard --memnode" in run.stderr


def test_without_permission_for_the_socket_a_program_says_so(far, public):
    fard = far.fard()
    Path(fard.address).chmod(0o600)
    shim = far.shim(fard, LD_PRELOAD=public / "lib/libfar.so", LD_LIBRARY_PATH=public / "lib")
    command = [public / "bin/paging", "new:64M", "fill", "scan"]
    assert far.plain(command, env=shim, check=False, **NOBODY).returncode != 0
    (line,) = far.plain(command, env=shim | {"FAR_REQUIRE": None}, **NOBODY).stderr.splitlines()
    assert fard.address in line
    assert "permi" in line.lower()


def test_a_process_that_changes_its_user_still_gets_far_memory(far, public):
    as_nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
    command = [*as_nobody, public / "bin/paging", "new:96M", "fill", "scan", "peak"]
    shutil.copy(program("far-memnode"), public / "bin")
    words = [public / "bin/far", "run", "--local=16M", *command]
    assert int(far.plain(words, env={"LD_LIBRARY_PATH": public / "lib"}).stdout) <= 48 * MIB


def malformed_messages():
    generator = random.Random(1)
    yield from (b"\0", b"GET / HTTP/1.1\r\n\r\n", message(1), message(1, version=99), message(999))
    yield message(1) + bytes(150_000)
    # An Attach with no Hello and no descriptor, a Resume with no such token, and a stray AskStats.
    yield from (message(4) + bytes(16), message(5) + bytes(16), message(8))
    for _ in range(50):
        yield message(generator.randrange(10)) + generator.randbytes(generator.randrange(1, 64))


def test_a_malformed_message_closes_that_connection_only(far):
    fard = far.fard()
    job = far.start(paging("new:64M fill pause scan peak"), env=far.shim(fard, local="8M"))
    await_pause(job)
    for malformed in malformed_messages():
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
            connection.settimeout(PATIENCE / 10)
            connection.connect(fard.address)
            connection.send(malformed)
            answer = connection.recv(MIB)
            if answer:
                assert answer.startswith(message(3)), f"{malformed[:16]!r} was not refused"
                assert connection.recv(MIB) == b""
    assert int(far.finish(job, input="\n").stdout) <= 40 * MIB
    assert fard.process.poll() is None
