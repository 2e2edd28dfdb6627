"""`far run` stands in for its command, and its private daemons last exactly as long as the job."""

import contextlib
import fcntl
import json
import os
import select
import shutil
import signal
import termios
from pathlib import Path

import pytest
from harness import LIBFAR, MIB, await_pause, paging, program, read_line, status_bytes, wait_until

PAGER = "new:64M fill pause scan"


def shell(script, *words):
    return ["sh", "-c", script, "sh", *words]


def stat_fields(pid):
    """Those of /proc/PID/stat from the state on; none if the process is gone."""
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return []


class Belongings:
    """The processes and the directory that a running `far run` has."""

    def __init__(self, process):
        self._processes = {}
        family = [process.pid]
        parents = {int(p.name): stat_fields(p.name)[1:2] for p in Path("/proc").glob("[0-9]*")}
        for member in family:
            family += [pid for pid, parent in parents.items() if parent == [str(member)]]
        for pid in family[1:]:
            words = Path(f"/proc/{pid}/cmdline").read_text().split("\0")
            self._processes[pid] = (words, os.pidfd_open(pid))
        words = self._processes[self.named("fard")[0]][0]
        self.directory = Path(words[words.index("--state-dir") + 1]).parents[1]
        assert self.directory.exists()

    def named(self, name):
        """Parents come before their children."""
        return [pid for pid, (words, _) in self._processes.items() if Path(words[0]).name == name]

    def running(self):
        return [w for w, fd in self._processes.values() if not select.select([fd], [], [], 0)[0]]

    def are_gone(self):
        return not self.running() and not self.directory.exists()


def start_pager(far, flags=(), **options):
    job = far.start(far.command_line(paging(PAGER), "8M", flags=flags), **options)
    pid = await_pause(job)
    assert status_bytes(pid, "VmRSS") < 40 * MIB
    return job, Belongings(job)


@pytest.fixture
def terminal(far):
    """Starts a command with a terminal of its own; gives the process and the terminal's far end."""
    outer, inner = os.openpty()
    modes = termios.tcgetattr(inner)
    modes[3] &= ~termios.ECHO
    termios.tcsetattr(inner, termios.TCSANOW, modes)
    with open(outer, "r+b", buffering=0) as screen, open(inner, "rb") as device:

        def start(command):
            streams = dict.fromkeys(("stdin", "stdout", "stderr"), device)
            process = far.start(
                command, preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0), **streams
            )
            return process, screen

        yield start


def read_until(screen, text):
    while text not in (line := read_line(screen)):
        pass
    return line


def test_streams_and_exit_status_pass_through(far):
    command = shell("cat; echo to-stderr >&2; exit 42")
    run = far.run(command, fard=far.fard(), input="to-stdin", check=False)
    assert (run.returncode, run.stdout, run.stderr) == (42, "to-stdin", "to-stderr\n")


@pytest.mark.parametrize("mark", [["--"], []])
def test_the_commands_words_arrive_as_typed(far, mark):
    words = ["--help", "[a,b]", "", "--", "run", "two words", "--local=x"]
    run = far.plain([program("far"), "run", "--local=8M", *mark, "printf", r"%s\n", *words])
    assert run.stdout.splitlines() == words


def test_the_command_inherits_what_it_would_without_far(far):
    fard = far.fard()
    report = ["sh", "-c", "ls /proc/$$/fd; exec grep -E 'Sig(Blk|Ign)' /proc/self/status"]
    odd_start = ["bash", "-c", 'trap "" HUP; exec "$@" <&- 7</dev/null', "-"]
    expected = far.plain([*odd_start, *report]).stdout
    assert far.plain([*odd_start, *far.command_line(report, fard=fard)]).stdout == expected


def test_the_command_gets_the_jobs_settings_and_keeps_its_own_preloads(far):
    (far.directory / "far.toml").write_text("")
    own = LIBFAR.with_name("libpaging_plugin.so")
    variables = {"LD_PRELOAD": own, "FAR_CONFIG": "far.toml", "FAR_LOCAL": "1G"}
    flags = ["--name", "my job", "--min-heap", "1.5m", "--wait", "7"]
    run = far.run(["env", "-0"], local="8M", flags=flags, env=variables)
    seen = dict(entry.split("=", 1) for entry in run.stdout.split("\0") if entry)
    assert seen["LD_PRELOAD"] == f"{LIBFAR}:{own}"
    assert seen["FAR_CONFIG"] == str(far.directory.resolve() / "far.toml")
    assert (seen["FAR_JOB"], seen["FAR_REQUIRE"], seen["FAR_WAIT"]) == ("my job", "1", "7")
    assert (int(seen["FAR_LOCAL"]), int(seen["FAR_MIN_HEAP"])) == (8 * MIB, 1.5 * MIB)


def test_variables_stand_in_for_flags(far):
    variables = {"FAR_LOCAL": "8m", "FAR_STATS": "figures", "FAR_TRANSPORT": "TCP"}
    variables["FAR_MEMNODE"] = f"{far.node().address},{far.node().address}"
    run = far.plain([program("far"), "run", *paging("new:64M fill scan")], env=variables)
    stats = json.loads((far.directory / "figures").read_text())
    assert (stats["local_budget_bytes"], stats["transport"], run.stderr) == (8 * MIB, "tcp", "")
    assert stats["written_bytes"] >= 48 * MIB


def test_a_config_may_be_a_pipe(far):
    words = [program("far"), "run", "--config=/dev/stdin", *paging("new:64M fill scan peak")]
    assert int(far.plain(words, input='local = "8M"').stdout) < 40 * MIB


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1])
def test_a_signal_reaches_the_command_and_far_run_ends_as_it_did(far, number):
    job, belongings = start_pager(far)
    job.send_signal(number)
    assert job.wait(60) == -number
    assert belongings.are_gone()


def test_a_command_may_handle_a_signal_and_go_on(far):
    script = 'trap "echo caught; exit 7" TERM; echo ready; while :; do sleep 0.05; done'
    job = far.start(far.command_line(shell(script)))
    assert read_line(job.stdout) == "ready"
    job.terminate()
    run = far.finish(job, check=False)
    assert (run.returncode, run.stdout) == (7, "caught\n")


def test_ctrl_c_reaches_the_command_once_and_spares_the_daemons(far, terminal):
    script = """if True:
        import signal
        data = b"far" * 20_000_000
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        print("ready", flush=True)
        signal.sigwait([signal.SIGINT])
        again = signal.sigtimedwait([signal.SIGINT], 0.3)
        print("result", data.count(b"far"), again)
    """
    job, screen = terminal(far.command_line(["/usr/bin/python3", "-c", script], "16M"))
    read_until(screen, "ready")
    screen.write(b"\x03")
    assert read_until(screen, "result") == "result 20000000 None"
    assert job.wait(60) == 0


def test_a_terminal_gets_a_summary_and_a_pipe_does_not(far, terminal):
    fard = far.fard()
    job, screen = terminal(far.command_line(paging(PAGER), "8M", fard=fard))
    read_until(screen, "paused")
    screen.write(b"\n")
    summary = read_line(screen)
    assert "local of 8 MiB allowed" in summary
    assert summary.endswith("over tcp")
    assert job.wait(60) == 0
    assert far.run(paging(PAGER), "8M", fard=fard).stderr == ""


def test_a_private_node_is_called_a_trial_and_only_far_log_shows_the_daemons(far):
    (notice,) = far.run(["true"]).stderr.splitlines()
    assert "trial" in notice
    assert "--memnode" in notice
    talkative = far.run(["true"], env={"FAR_LOG": "info"}).stderr
    assert "far-memnode: info: lending" in talkative
    assert "fard: info:" in talkative


def test_the_hosts_daemon_is_used_when_it_answers_and_each_run_is_its_own_job(far):
    fard = far.fard()
    first = far.run(paging("new:64M fill scan"), "8M", fard=fard)
    first.assert_paged(48 * MIB)
    assert first.stats["processes"] == 1
    assert far.run(["true"], fard=fard).stats["written_bytes"] == 0


def test_runs_of_one_name_share_a_budget(far):
    fard = far.fard()
    flags = ["--name", "shared"]
    first = far.start(far.command_line(paging("new:40M fill pause scan"), "64M", None, flags, fard))
    await_pause(first)
    second = far.run(paging("new:40M fill scan"), "64M", flags=flags, fard=fard)
    assert second.stats["processes"] == 2
    assert second.stats["written_bytes"] >= 12 * MIB
    far.finish(first, input="\n")


def test_nothing_is_left_when_far_run_returns(far):
    job, belongings = start_pager(far, ["--replicas=2"])
    assert len(belongings.named("far-memnode")) == 2
    os.kill(belongings.named("far-memnode")[0], signal.SIGKILL)
    far.finish(job, input="\n")
    assert belongings.are_gone(), belongings.running()


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
def test_nothing_is_left_when_far_run_is_killed(far, kill):
    job, belongings = start_pager(far)
    kill(job.pid, signal.SIGKILL)
    wait_until(belongings.are_gone, "the command, the daemons and their files are gone")


def test_a_killed_far_run_returns_its_leases(far):
    node = far.node()
    job, belongings = start_pager(far, ["--memnode", node.address])
    job.kill()
    wait_until(belongings.are_gone, "the command and fard are gone")
    assert "closed its session" in node.log()


def test_a_lost_page_is_explained_on_the_commands_standard_error(far):
    node = far.node()
    job, _ = start_pager(far, ["--memnode", node.address, "--outage-limit=1"])
    node.kill()
    run = far.finish(job, input="\n", check=False, timeout=40)
    assert run.returncode == -signal.SIGBUS
    assert node.address in run.stderr
    assert "far: warning:" in run.stderr


def test_the_next_run_clears_up_when_every_process_was_killed(far):
    job, belongings = start_pager(far)
    for pid in [job.pid, *belongings.named("far"), *belongings.named("fard")]:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not belongings.running(), "the processes are gone")
    far.run(["true"])
    assert belongings.are_gone()


def test_daemons_outlive_far_run_for_a_child_that_has_yet_to_attach(far):
    os.mkfifo(far.directory / "go")
    later = 'read _ <go; "$@" >result.tmp; mv result.tmp result'
    script = f"setsid sh -c '{later}' sh \"$@\" <&- >&- 2>&- & echo started; read _"
    job = far.start(far.command_line(shell(script, *paging("new:64M fill scan peak")), "8M"))
    assert read_line(job.stdout) == "started"
    belongings = Belongings(job)
    # This waits for the end of both pipes, so nothing that stays may hold them.
    far.finish(job, input="\n")
    assert not belongings.are_gone()

    (far.directory / "go").write_text("\n")
    wait_until(belongings.are_gone, "the job has ended")
    assert int((far.directory / "result").read_text()) < 40 * MIB


def test_a_killed_private_fard_is_replaced(far):
    job, belongings = start_pager(far)
    os.kill(belongings.named("fard")[0], signal.SIGKILL)
    assert "starting another" in far.finish(job, input="\n").stderr
    assert belongings.are_gone(), belongings.running()


def test_spilled_pages_go_to_a_file_that_has_no_name(far):
    spill = far.directory / "spill"
    spill.mkdir()
    job, belongings = start_pager(far, ["--spill-dir", "spill"])
    descriptors = Path(f"/proc/{belongings.named('far-memnode')[0]}/fd").iterdir()
    (file,) = (fd for fd in descriptors if os.readlink(fd).startswith(str(spill)))
    assert file.stat().st_blocks * 512 >= 48 * MIB
    assert not list(spill.iterdir())
    assert far.finish(job, input="\n").stderr == ""


def test_a_command_that_cannot_run_gets_the_shells_statuses(far):
    assert far.run(["no-such-command"], check=False).returncode == 127
    (far.directory / "text").write_text("")
    run = far.run(["./text"], check=False)
    assert run.returncode == 126
    assert "cannot run ./text: Permission denied" in run.stderr


@pytest.mark.parametrize("first_line", [None, "#!{setuid} -x", "#!/usr/bin/env other"])
def test_a_setuid_program_is_pointed_out_before_it_starts(far, first_line):
    command = setuid = Path(shutil.copy(shutil.which("true"), far.directory / "other"))
    os.chown(setuid, 65534, 65534)
    setuid.chmod(0o4755)
    if first_line:
        command = far.directory / "script"
        command.write_text(first_line.format(setuid=setuid) + "\n")
        command.chmod(0o755)
    path = {"PATH": f"{far.directory}:{os.environ['PATH']}"}
    assert f"{setuid} gains privilege" in far.run([command], env=path).stderr
