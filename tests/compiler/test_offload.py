"""Loops that run on the nodes give what plain Clang's give, whatever happens there."""

import json
import signal

import pytest
from cluster import Node
from differential import PROGRAMS, build_fixture  # noqa: F401
from harness import MIB, QUIET, ROOT, program, read_line, wait_until
from scrape import METRICS, Scrape
from test_steps import Compiled

SOURCE = PROGRAMS / "offloaded.c"
HEADER = f"-I{ROOT}/preload/include"
SIZE = 64
SECTION = '[[section]]\nname = "data"\nmatch = { min_size = "32M" }\n'
CONFIG = SECTION + "offload = true\n"
ALLOW = ["--allow-offload", "--offload-memory=256M", *METRICS]


class Rig:
    def __init__(self, far, build):
        self.far, self.build = far, build

    def start(self, nodes=1, node_flags=ALLOW, flags=()):
        self.nodes = [Node(self.far, "256M", node_flags) for _ in range(nodes)]
        self.flags = [*QUIET, "--workers=1", *flags]
        return self.start_fard()

    def start_fard(self):
        self.fard = self.far.fard(self.nodes, self.flags, name="host")
        return self

    def compiled(self, *flags):
        return self.build.staged("offloaded.c", "-O2", HEADER, *flags)

    def expected(self, steps):
        reference = self.build.make("clang-19", "-O1", "-ffp-contract=off", HEADER, SOURCE, "-lm")
        return self.far.plain([reference, SIZE, *steps.split()], input="\n" * 4, check=False)

    def run(self, steps, config=CONFIG, built=None, loops="always", status=0):
        """Returns the counters of the array's section."""
        words = [built or self.compiled(), SIZE, *steps.split()]
        options = {"fard": self.fard, "env": {"FAR_LOOPS": loops}, "check": False}
        run = self.far.run(words, "8M", config, **options)
        expected = self.expected(steps)
        assert (run.stdout, run.returncode, status) == (
            expected.stdout,
            status,
            expected.returncode,
        )
        assert run.stats["written_bytes"] > SIZE * MIB / 2
        return run.section("data")

    def start_paused(self, steps):
        words = [self.compiled(), SIZE, *steps.split()]
        command = self.far.command_line(words, "8M", CONFIG, fard=self.fard)
        process = self.far.start(command, {"FAR_LOOPS": "always"})
        self.said = []
        while not self.said or self.said[-1] != "pause ":
            self.said.append(read_line(process.stdout))
            assert self.said[-1], process.stderr.read()
        return process

    def finish(self, process, steps):
        rest = self.far.finish(process, "\n").stdout.splitlines()
        assert self.said + rest == self.expected(steps).stdout.splitlines()

    def on_nodes(self, name):
        return [Scrape(node.daemon).one(f"far_memnode_offload_{name}_total") for node in self.nodes]


@pytest.fixture
def rig(far, build):
    return Rig(far, build)


@pytest.fixture(scope="module")
def report():
    return Compiled(SOURCE, HEADER, "-g").report


@pytest.mark.parametrize(
    ("loops", "remark"),
    [
        (
            "sum extremes dot find table heavy weighed rows",
            "can be offloaded, as a parallel reduction",
        ),
        ("filter positions records", "can be offloaded, as a parallel filter"),
        ("thirds", "can be offloaded, as a scan in order"),
        ("walk", "can be offloaded to one node, as a walk"),
        ("depth", "not offloaded: it is recursive"),
        ("widest", "not offloaded: it has a long double"),
        ("map", "not offloaded: it writes a new place in every iteration"),
        ("call", "not offloaded: it calls a function that is defined elsewhere"),
        ("scatter", "not offloaded: it stores, and does not only read in even steps"),
    ],
)
def test_the_report_says_what_can_be_offloaded_and_how(report, loops, remark):
    assert {loop: report(loop) for loop in loops.split() if remark not in report(loop)} == {}
    assert "offload" not in report("unmarked sum")


@pytest.mark.parametrize(
    "step",
    [
        "sum",
        "odd-sum",
        "extremes",
        "dot",
        "thirds",
        "filter",
        "positions",
        "records",
        "table",
        "weighed",
        "rows",
    ],
)
def test_a_scan_runs_on_the_node_and_few_of_its_bytes_come_back(rig, step):
    section = rig.start().run(f"{step} {step}")
    assert section["offloaded_bytes"] > 1.4 * SIZE * MIB and section["offload_failures"] == 0
    assert section["fetched_bytes"] < SIZE * MIB / 2


@pytest.mark.parametrize("step", ["find", "first-few"])
def test_a_search_ends_where_it_would_have(rig, step):
    assert rig.start().run(step)["offloaded_bytes"] / MIB > SIZE / 2


@pytest.mark.parametrize("flags", [("-O1",), ("-O3", "-march=native", "-g"), ("-fPIC", "-flto")])
def test_other_flags_give_the_same(rig, flags):
    steps = "sum extremes thirds filter positions records table"
    assert rig.start().run(steps, built=rig.compiled(*flags))["offloaded_bytes"] > 4 * SIZE * MIB


def test_the_node_rounds_as_the_program_does(rig):
    assert rig.start().run("thirds round-up thirds")["offloaded_bytes"] > 1.4 * SIZE * MIB


def test_with_fast_math_a_result_does_not_depend_on_where_the_loop_ran(far, rig):
    words = [rig.start().compiled("-ffast-math", "-march=native"), SIZE, "thirds", "ratios"]
    run = far.run(words, "8M", CONFIG, fard=rig.fard, env={"FAR_LOOPS": "always"})
    assert run.stats["offloaded_bytes"] > 1.4 * SIZE * MIB
    assert run.stdout == far.plain(words).stdout


def test_it_sees_every_write_and_discard_and_works_in_a_child(rig):
    section = rig.start().run("sum touch sum discard sum filter fork touch sum")
    assert section["offloaded_bytes"] > 3 * SIZE * MIB


def test_each_node_runs_the_parts_that_it_holds(rig):
    section = rig.start(3, flags=["--replicas=1", "--encrypt"]).run(
        "sum filter dot thirds extremes"
    )
    assert min(rig.on_nodes("runs")) >= 3 and rig.on_nodes("failures") == [0, 0, 0]
    assert section["offloaded_bytes"] > 2.5 * SIZE * MIB


def test_it_works_with_certificates(far, rig):
    far.plain([program("far"), "certs", "certs", "--node", "mem", "--host", "a"])
    certs = far.directory / "certs"
    rig.start(node_flags=[*ALLOW, "--tls", certs / "nodes/mem"], flags=["--tls", certs / "hosts/a"])
    assert rig.run("sum filter")["offloaded_bytes"] > 1.4 * SIZE * MIB


def test_a_walk_runs_on_the_node(rig):
    section = rig.start().run("link walk walk")
    assert section["offloaded_bytes"] >= 2 * SIZE * MIB and section["offload_failures"] == 0


@pytest.mark.parametrize("steps", ["in-place", "keep-most"])
def test_a_loop_that_reads_its_stores_or_stores_much_does_as_natively(rig, steps):
    rig.start().run(steps)
    assert rig.on_nodes("runs") > [0]


@pytest.mark.parametrize("steps", ["protect sum", "guard sum"])
def test_a_loop_faults_where_it_would_natively(rig, steps):
    assert rig.start().run(steps, status=-signal.SIGSEGV)["offloaded_bytes"] > 0


def test_a_loop_never_runs_on_values_that_it_would_have_replaced(rig):
    assert rig.start().run("sum divide")["offloaded_bytes"] > 0


def test_a_deep_recursion_and_many_short_searches_cost_no_more_than_natively(rig):
    assert rig.start().run("descend short-searches", loops="auto")["offloaded_bytes"] == 0


def test_a_handler_that_jumps_out_of_a_call_leaks_nothing(rig):
    assert rig.start().run("timeouts")["offloaded_bytes"] > SIZE * MIB


def test_a_function_that_computes_much_is_left_local(rig):
    assert rig.start().run("heavy", loops="auto")["offloaded_bytes"] == 0
    assert rig.on_nodes("runs") == [0]


@pytest.mark.parametrize(("config", "node_flags"), [(SECTION, ALLOW), (CONFIG, METRICS)])
def test_both_the_section_and_the_node_must_allow_it(rig, config, node_flags):
    assert rig.start(node_flags=node_flags).run("sum filter", config)["fetched_bytes"] > SIZE * MIB
    assert rig.on_nodes("runs") == [0]


def test_a_profile_picks_the_function_that_computes_little(far, rig):
    words = ["--local=8M", "--output=profile.json", "--", rig.compiled(), SIZE, "unmarked"]
    far.plain([program("far"), "profile", "--socket", rig.start().fard.address, *words])
    path = far.directory / "profile.json"
    profile = json.loads(path.read_text())
    # The two take turns at missing most.
    for function in profile["functions"]:
        function["share"] = max(function["share"], 0.1)
    path.write_text(json.dumps(profile))
    report = Compiled(SOURCE, HEADER, f"--far-profile={path}").report
    assert "can be offloaded" in report("unmarked sum")
    assert "it computes much" in report("unmarked heavy")
    section = rig.run("unmarked", built=rig.compiled(f"--far-profile={path}"))
    assert SIZE / 2 < section["offloaded_bytes"] / MIB <= SIZE + 1


def test_a_pointer_that_leaves_the_section_ends_the_run_there_and_nothing_else(rig):
    section = rig.start().run("link-out walk")
    assert (section["offloaded_bytes"], section["offload_failures"]) == (0, 1)
    assert "it got SIGSEGV" in rig.fard.log()


def test_a_walk_that_is_too_large_for_the_node_runs_here(rig):
    rig.start(node_flags=["--allow-offload", "--offload-memory=32M"])
    assert rig.run("link walk")["offloaded_bytes"] == 0
    assert "--offload-memory" in rig.fard.log()


@pytest.mark.parametrize("victim", ["node", "fard"])
def test_a_death_in_the_middle_changes_nothing(rig, victim):
    steps = "pause" + " sum filter" * 4
    process = rig.start(2).start_paused(steps)
    print(file=process.stdin, flush=True)
    node = rig.nodes[0]
    wait_until(lambda: rig.on_nodes("runs")[0] > 0, "the node has begun")
    if victim == "node":
        node.end()
    else:
        rig.fard.kill()
        rig.start_fard()
    rig.finish(process, steps)


def test_a_node_that_hangs_is_given_up_on(rig):
    steps = "sum pause sum"
    process = rig.start(2).start_paused(steps)
    assert min(rig.on_nodes("runs")) > 0
    rig.nodes[0].stop()
    rig.finish(process, steps)
