"""Programs that shut themselves in, or that replace a part of libc, run as they do natively."""

import sysconfig
from pathlib import Path

import pytest
from builds import built
from cluster import Cluster, Node
from harness import LIBFAR, MIB, await_pause, await_resident, paging, program, status_of, threads_of

LIBRARIES = Path("/usr/lib") / sysconfig.get_config_var("MULTIARCH")
LOCAL = "runs in local memory"


def sandboxed(steps):
    return [program("sandboxed"), *steps.split()]


@pytest.mark.parametrize(
    "steps",
    [
        "fill filter churn fill check",
        "mild-filter fill check",
        "fill mild-filter fill check",
        "fill keepcaps fill check",
        "thread keepcaps fill check",
        "pool fill check",
        "fill unshare fill check",
        "fill child unshare fill check",
        "thread unshare fill check",
        "deepbind fill deepbind check",
        "fill libc check",
    ],
)
def test_it_goes_on_paging(far, steps):
    far.plain(sandboxed(steps))
    run = far.run(sandboxed(steps), "8M", fard=far.fard())
    run.assert_paged(steps.count("fill") * 32 * MIB)
    assert run.stderr == ""


@pytest.mark.parametrize("steps", ["filter", "thread filter-all"])
def test_a_filter_before_the_attach_keeps_it_local_and_says_so(far, steps):
    words = sandboxed(f"{steps} churn fill check")
    run = far.plain(words, env=far.shim(far.fard(), "8M"))
    assert "seccomp filter" in run.stderr and LOCAL in run.stderr


def test_a_filter_for_every_thread_ends_the_evictor_and_loses_nothing(far):
    cluster = Cluster(far, [Node(far, "1G")])
    words = sandboxed("fill filter-all pause churn fill check")
    process = far.start(words, env=far.shim(cluster.fard, "8M"))
    pid = await_pause(process)
    await_resident(pid, 24 * MIB)
    assert list(threads_of(pid)) == ["sandboxed"]
    cluster.restart_fard()
    assert "cannot leave again" in far.finish(process, "\n").stderr


def test_a_program_that_starts_under_a_filter_makes_no_call_for_far(far):
    words = sandboxed(f"filter-exec {program('sandboxed')} churn fill check")
    far.plain(words)
    assert "sandboxed" not in far.plain(words, env=far.shim(far.fard())).stderr


@pytest.mark.parametrize(
    "steps", ["fill keepcaps dropcaps", "fill dropcaps", "fill unshare", "thread dropcaps"]
)
def test_the_shims_threads_keep_no_privilege_that_the_program_gave_up(far, steps):
    cluster = Cluster(far, [Node(far, "1G")])
    process = far.start(sandboxed(f"{steps} pause check"), env=far.shim(cluster.fard, "8M"))
    pid = await_pause(process)
    threads = [path.name for path in Path(f"/proc/{pid}/task").iterdir()]
    assert len(threads) == 2
    for field in ("Uid", "Gid", "CapPrm", "CapEff"):
        assert len({status_of(thread)[field] for thread in threads}) == 1, field
    cluster.restart_fard(keeper_too=True)
    far.finish(process, "\n")


def test_a_mapping_with_far_pages_can_go_to_the_programs_own_userfaultfd(far):
    far.plain(sandboxed("userfaultfd"))
    run = far.run(sandboxed("userfaultfd check"), "8M", fard=far.fard())
    run.assert_paged(100 * MIB)
    assert "serves some memory's faults itself" in run.stderr


@pytest.mark.parametrize(
    "words",
    [
        ["man", "--local-file", "--pager=cat", "page.1"],
        ["bwrap", "--ro-bind", "/", "/", "--tmpfs", "/dev/shm", "--unshare-all", "cat", "page.1"],
    ],
)
def test_small_sandboxed_helpers_need_no_daemon(far, words):
    (far.directory / "page.1").write_text(".TH LS 1\n.SH NAME\nls \\- list a folder\n")
    expected = far.plain(words)
    assert "list a folder" in expected.stdout
    fard = far.fard()
    for run in (far.run(words, fard=fard), far.plain(words, env=far.shim(fard))):
        assert (run.stdout, run.stderr) == (expected.stdout, expected.stderr)


@pytest.mark.parametrize("sanitizer", ["asan", "own-asan", "tsan"])
def test_a_program_with_a_sanitizer_runs_in_local_memory_and_says_so(far, sanitizer):
    path = built(f"hoard-{sanitizer}")
    # An old TSan cannot start where addresses are very random.
    words = ["setarch", "--addr-no-randomize", path, 20, "last"]
    run = far.plain(words, env=far.shim(far.fard(), "8M"), check=False)
    assert (run.returncode, run.stdout.split()[-3:]) == (7, [str(path), "0", "last"]), run.stderr
    assert run.stderr.count(LOCAL) == len(run.stderr.splitlines()) == 1


def test_a_program_with_its_own_copy_of_a_variable_of_the_loaders_starts(far):
    source = "extern void* __libc_stack_end; int main() { return __libc_stack_end == 0; }"
    far.plain(["gcc", "-no-pie", "-fno-pie", "-xc", "-", "-o", "copier"], source)
    far.plain(["./copier"], env=far.shim(far.fard()))


@pytest.mark.parametrize("tunables", [None, "glibc.malloc.check=0"])
def test_a_program_under_ld_audit_gets_far_memory(far, tunables):
    source = "unsigned la_version(unsigned version) { return version; }"
    far.plain(["gcc", "-shared", "-fPIC", "-xc", "-", "-o", "audit.so"], source)
    words = ["env", f"LD_AUDIT={far.directory}/audit.so", *paging("new:64M fill scan")]
    run = far.run(words, "8M", fard=far.fard(), env={"GLIBC_TUNABLES": tunables})
    run.assert_paged(32 * MIB)
    assert run.stderr == ""


@pytest.mark.parametrize("allocator", ["libjemalloc", "libtcmalloc_minimal", "libmimalloc"])
def test_another_allocator_attaches_while_a_second_thread_is_in_dlopen(far, allocator):
    library = next(LIBRARIES.glob(f"{allocator}.so.*"))
    fard = far.fard()
    for _ in range(5):
        env = far.shim(fard, "8M", LD_PRELOAD=f"{LIBFAR}:{library}")
        process = far.start(sandboxed("loader pause check"), env=env)
        await_resident(await_pause(process), 32 * MIB)
        far.finish(process, "\n")
